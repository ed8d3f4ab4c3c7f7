//! The tensors that go into and come out of a model. All are in row-major order.

use std::fmt;
use std::sync::{Arc, Weak};

use eggfuse_ir::{Elem, Sizes, TensorRef, allocate_bytes, element_count};

use crate::error::{misfit, usage};
use crate::spares::{LEAST_BYTES, Spares};
use crate::{DType, Element, Result};

/// Vector loads and stores are fastest when they do not cross a cache line.
const ALIGNMENT: usize = 64;

/// A tensor that owns its elements.
///
/// ```
/// let tensor = eggfuse::Tensor::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.as_slice::<f32>()?[2], 3.0);
/// assert!(tensor.as_slice::<i64>().is_err());
/// # Ok::<(), eggfuse::Error>(())
/// ```
pub struct Tensor {
    elem: Elem,
    shape: Sizes,
    /// The elements, from `start` to the end.
    storage: Vec<u8>,
    start: usize,
    /// Where `storage` goes when the tensor is dropped.
    home: Weak<Spares>,
}

/// A tensor that borrows its elements: a model's input.
#[derive(Clone, Debug)]
pub struct TensorView<'a> {
    elem: Elem,
    shape: Sizes,
    data: &'a [u8],
}

/// A tensor that borrows its elements in order to write them: a place for a model's output.
#[derive(Debug)]
pub struct TensorViewMut<'a> {
    pub(crate) elem: Elem,
    pub(crate) shape: Sizes,
    pub(crate) data: &'a mut [u8],
}

fn aligned_start(storage: &[u8]) -> usize {
    storage.as_ptr().addr().wrapping_neg() % ALIGNMENT
}

fn byte_count(elem: Elem, shape: &[usize]) -> Result<usize> {
    Ok(element_count(elem, shape).map_err(misfit)? * elem.bytes())
}

fn expect_length(dtype: DType, shape: &[usize], found: usize) -> Result<()> {
    let expected = byte_count(dtype.elem(), shape)?;
    if expected == found {
        return Ok(());
    }
    let (count, size) = (expected / dtype.bytes(), dtype.bytes());
    let found =
        if found.is_multiple_of(size) { (found / size).to_string() } else { format!("{found} bytes") };
    Err(misfit(format!("expected {count} elements for the shape {shape:?}, found {found}")))
}

impl Tensor {
    /// A copy of `values`, which must number the product of `shape`.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Tensor> {
        TensorView::new(shape, values)?.to_tensor()
    }

    /// A tensor of zeros, if there is memory for it.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let length = byte_count(dtype.elem(), shape)?;
        let mut storage = allocate_bytes(length + ALIGNMENT)?;
        let start = aligned_start(&storage);
        storage.truncate(start + length);
        Ok(Tensor { elem: dtype.elem(), shape: shape.into(), storage, start, home: Weak::new() })
    }

    /// Places for the outputs of a run that writes every element. Until then they may hold earlier outputs.
    pub(crate) fn recycled<'a>(
        types: impl Iterator<Item = (Elem, &'a [usize])>,
        home: &Arc<Spares>,
    ) -> Result<Vec<Tensor>> {
        let mut spares = home.take();
        let place = |(elem, shape): (Elem, &[usize])| {
            let length = byte_count(elem, shape)?;
            let fits = |storage: &Vec<u8>| storage.len() == aligned_start(storage) + length;
            let mut tensor = match spares.iter().position(fits).map(|at| spares.swap_remove(at)) {
                Some(storage) => {
                    let start = aligned_start(&storage);
                    Tensor { elem, shape: shape.into(), storage, start, home: Weak::new() }
                }
                None => Tensor::zeros(DType::of(elem), shape)?,
            };
            if length >= LEAST_BYTES {
                tensor.home = Arc::downgrade(home);
            }
            Ok(tensor)
        };
        types.map(place).collect()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.elem)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let values =
            bytemuck::checked::try_cast_slice(self.as_bytes()).ok().filter(|_| T::DTYPE == self.dtype());
        values.ok_or_else(|| usage(format!("expected a tensor of {}, found {}", T::DTYPE, self.dtype())))
    }

    /// The elements' little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.storage[self.start..]
    }

    /// The elements' bytes, to be written. [`Tensor::as_slice`] refuses a boolean that is not 0 or 1.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }

    /// The tensor as an input.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { elem: self.elem, shape: self.shape.clone(), data: self.as_bytes() }
    }

    /// The tensor as a place for an output.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut { elem: self.elem, shape: self.shape.clone(), data: &mut self.storage[self.start..] }
    }

    pub(crate) fn from_ir(tensor: TensorRef<'_>) -> Result<Tensor> {
        let mut copy = Tensor::zeros(DType::of(tensor.elem), tensor.sizes)?;
        copy.as_bytes_mut().copy_from_slice(tensor.data);
        Ok(copy)
    }

    pub(crate) fn as_ir(&self) -> TensorRef<'_> {
        TensorRef { elem: self.elem, sizes: &self.shape, data: self.as_bytes() }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.keep(std::mem::take(&mut self.storage));
        }
    }
}

impl Clone for Tensor {
    fn clone(&self) -> Tensor {
        Tensor::from_ir(self.as_ir()).expect("out of memory")
    }
}

/// Two tensors are equal if their types, their shapes and the bits of their elements are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        (self.elem, self.shape(), self.as_bytes()) == (other.elem, other.shape(), other.as_bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        let tensor = self.as_ir();
        write!(f, "{}{:?} [", self.dtype(), self.shape())?;
        for index in 0..tensor.len().min(SHOWN) {
            let separator = if index > 0 { ", " } else { "" };
            let value = tensor.get(index);
            match self.elem.widened() {
                Elem::F32 => write!(f, "{separator}{:?}", value.to_f32())?,
                _ => write!(f, "{separator}{value}")?,
            }
        }
        f.write_str(if tensor.len() > SHOWN { ", ...]" } else { "]" })
    }
}

impl<'a> TensorView<'a> {
    /// Borrows `values`, which must number the product of `shape`.
    pub fn new<T: Element>(shape: &[usize], values: &'a [T]) -> Result<TensorView<'a>> {
        TensorView::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Borrows little-endian bytes, which need no alignment.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: &'a [u8]) -> Result<TensorView<'a>> {
        expect_length(dtype, shape, data.len())?;
        if dtype == DType::Bool
            && let Some(byte) = data.iter().find(|&&byte| byte > 1)
        {
            return Err(misfit(format!("expected booleans to be 0 or 1, found {byte}")));
        }
        Ok(TensorView { elem: dtype.elem(), shape: shape.into(), data })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.elem)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A copy that owns its elements.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Tensor::from_ir(self.as_ir())
    }

    pub(crate) fn as_ir(&self) -> TensorRef<'_> {
        TensorRef { elem: self.elem, sizes: &self.shape, data: self.data }
    }
}

impl<'a> TensorViewMut<'a> {
    /// Borrows `values`, which must number the product of `shape`. Booleans go in a [`Tensor`] or in bytes.
    pub fn new<T: Element + bytemuck::Pod>(
        shape: &[usize],
        values: &'a mut [T],
    ) -> Result<TensorViewMut<'a>> {
        TensorViewMut::from_bytes(T::DTYPE, shape, bytemuck::cast_slice_mut(values))
    }

    /// Borrows room for little-endian bytes, which needs no alignment.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: &'a mut [u8]) -> Result<TensorViewMut<'a>> {
        expect_length(dtype, shape, data.len())?;
        Ok(TensorViewMut { elem: dtype.elem(), shape: shape.into(), data })
    }
}
