//! Concrete tensors: row-major, little-endian bytes with a shape.

use std::fmt;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::{Bindings, Cause, Diagnostic, Elem, Result, Scalar, Type, element_count};

pub type Sizes = SmallVec<[usize; 8]>;

/// An immutable tensor, cheap to clone. Its bytes may be unaligned.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    elem: Elem,
    sizes: Sizes,
    data: Bytes,
}

/// A borrowed tensor.
#[derive(Clone, Copy, Debug)]
pub struct TensorRef<'a> {
    pub elem: Elem,
    pub sizes: &'a [usize],
    pub data: &'a [u8],
}

/// A tensor to be written.
#[derive(Debug)]
pub struct TensorMut<'a> {
    pub elem: Elem,
    pub sizes: &'a [usize],
    pub data: &'a mut [u8],
}

/// Zeroed bytes, or an error where `vec!` would abort.
pub fn allocate_bytes(bytes: usize) -> Result<Vec<u8>> {
    let refusal =
        |()| Diagnostic::new(Cause::Memory, format!("out of memory: cannot allocate {bytes} bytes"));
    bytemuck::try_zeroed_vec(bytes).map_err(refusal)
}

impl Tensor {
    pub fn new(elem: Elem, sizes: &[usize], data: impl Into<Bytes>) -> Result<Tensor, String> {
        let data = data.into();
        let expected = element_count(elem, sizes)? * elem.bytes();
        if data.len() != expected {
            return Err(format!("{sizes:?} {elem} takes {expected} bytes, found {}", data.len()));
        }
        Ok(Tensor { elem, sizes: sizes.into(), data })
    }

    /// A tensor that starts as zeros and is written by `fill`.
    pub fn build(
        elem: Elem,
        sizes: &[usize],
        fill: impl FnOnce(&mut TensorMut<'_>) -> Result<(), String>,
    ) -> Result<Tensor> {
        let length = element_count(elem, sizes)? * elem.bytes();
        let mut data = allocate_bytes(length)?;
        fill(&mut TensorMut { elem, sizes, data: &mut data })?;
        Ok(Tensor::new(elem, sizes, data)?)
    }

    /// As [`Tensor::build`], for a tensor of each of `types`.
    pub fn build_all(
        types: &[Type],
        bindings: &Bindings,
        fill: impl FnOnce(&mut [TensorMut<'_>]) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let mut parts = SmallVec::<[_; 2]>::new();
        for ty in types {
            let (elem, sizes) = (ty.elem(), ty.sizes(bindings)?);
            parts.push((elem, allocate_bytes(element_count(elem, &sizes)? * elem.bytes())?, sizes));
        }
        let targets = parts.iter_mut().map(|(elem, data, sizes)| TensorMut { elem: *elem, sizes, data });
        fill(&mut targets.collect::<SmallVec<[_; 2]>>())?;
        parts.into_iter().map(|(elem, data, sizes)| Ok(Tensor::new(elem, &sizes, data)?)).collect()
    }

    /// A tensor whose element at each flat index is `element(index)`, converted to `elem`.
    pub fn from_fn<T: Into<Scalar>>(
        elem: Elem,
        sizes: &[usize],
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Tensor> {
        Tensor::build(elem, sizes, |out| {
            (0..out.len()).for_each(|index| out.set(index, element(index).into()));
            Ok(())
        })
    }

    /// A tensor of `values`, converted to `elem`.
    pub fn from_values<T: Into<Scalar> + Copy>(elem: Elem, sizes: &[usize], values: &[T]) -> Result<Tensor> {
        let count = element_count(elem, sizes)?;
        if values.len() != count {
            return Err(format!("{sizes:?} has {count} elements, found {}", values.len()).into());
        }
        Tensor::from_fn(elem, sizes, |index| values[index])
    }

    pub fn elem(&self) -> Elem {
        self.elem
    }

    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }

    pub fn len(&self) -> usize {
        self.view().len()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn ty(&self) -> Type {
        Type::tensor(self.elem, self.sizes.iter().copied())
    }

    pub fn view(&self) -> TensorRef<'_> {
        TensorRef { elem: self.elem, sizes: &self.sizes, data: &self.data }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Scalar {
        self.elem.read(&self.data, index)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether it has elements, and all have the same bits.
    pub fn is_splat(&self) -> bool {
        let mut elements = self.data.chunks(self.elem.bytes());
        elements.next().is_some_and(|first| elements.all(|element| element == first))
    }

    pub fn convert(&self, elem: Elem) -> Result<Tensor> {
        if elem == self.elem {
            Ok(self.clone())
        } else {
            Tensor::from_fn(elem, &self.sizes, |index| self.get(index))
        }
    }
}

impl TensorRef<'_> {
    pub fn len(&self) -> usize {
        self.data.len() / self.elem.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Scalar {
        self.elem.read(self.data, index)
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut data = allocate_bytes(self.data.len())?;
        data.copy_from_slice(self.data);
        Ok(Tensor::new(self.elem, self.sizes, data)?)
    }
}

impl TensorMut<'_> {
    pub fn len(&self) -> usize {
        self.data.len() / self.elem.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Scalar {
        self.elem.read(self.data, index)
    }

    /// Writes an element, converting it to the tensor's type.
    #[inline]
    pub fn set(&mut self, index: usize, value: Scalar) {
        self.elem.write(self.data, index, value);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let values: Vec<_> = self.iter().take(SHOWN).map(|value| value.to_string()).collect();
        write!(f, "{} [{}{}]", self.ty(), values.join(", "), if self.len() > SHOWN { ", ..." } else { "" })
    }
}
