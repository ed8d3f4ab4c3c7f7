//! The types of values.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Bindings, Dim, Elem, Result, Sizes};

pub const MAX_RANK: usize = 16;
/// The largest single tensor: 64 GiB.
pub const MAX_TENSOR_BYTES: usize = 1 << 36;

pub type Shape = SmallVec<[Dim; 4]>;

/// What a value is, apart from its element type and shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Form {
    /// An immutable array: `tensor<batch x 4 x f32>`.
    Tensor,
    /// Memory that holds an array in row-major order: `buffer<4 x f32>`.
    Buffer,
    /// One element inside a loop: `f32`.
    Scalar,
    /// A tensor of unknown rank, out of an opaque op: `tensor<* x f32>`.
    Unranked,
    /// A value of which nothing is known, out of an opaque op: `opaque`.
    Opaque,
    /// A kernel's working memory, whose size the back end decides: `scratch`.
    Scratch,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Type {
    form: Form,
    elem: Elem,
    shape: Arc<[Dim]>,
}

impl Type {
    pub fn tensor(elem: Elem, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Type {
        Type { form: Form::Tensor, elem, shape: shape.into_iter().map(Into::into).collect() }
    }

    pub fn buffer(elem: Elem, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Type {
        Type { form: Form::Buffer, ..Type::tensor(elem, shape) }
    }

    /// A type with no axes.
    fn shapeless(form: Form, elem: Elem) -> Type {
        Type { form, elem, shape: Arc::default() }
    }

    pub fn scalar(elem: Elem) -> Type {
        Type::shapeless(Form::Scalar, elem)
    }

    pub fn unranked(elem: Elem) -> Type {
        Type::shapeless(Form::Unranked, elem)
    }

    pub fn opaque() -> Type {
        Type::shapeless(Form::Opaque, Elem::U8)
    }

    pub fn scratch() -> Type {
        Type::shapeless(Form::Scratch, Elem::U8)
    }

    pub fn form(&self) -> Form {
        self.form
    }

    pub fn elem(&self) -> Elem {
        self.elem
    }

    /// Empty for anything but a ranked tensor or a buffer.
    pub fn shape(&self) -> &[Dim] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn is_tensor(&self) -> bool {
        self.form == Form::Tensor
    }

    pub fn element_count(&self) -> Dim {
        self.shape.iter().product()
    }

    /// The shape, if it has no symbols.
    pub fn static_sizes(&self) -> Option<Sizes> {
        self.shape.iter().map(Dim::as_usize).collect()
    }

    /// The shape in one call, refused if it is negative or too large.
    pub fn sizes(&self, bindings: &Bindings) -> Result<Sizes, String> {
        let sizes = self.shape.iter().map(|dim| bindings.size(dim)).collect::<Result<Sizes, _>>()?;
        element_count(self.elem, &sizes)?;
        Ok(sizes)
    }

    /// Refuses a type that no call could hold.
    pub fn check_limits(&self) -> Result<()> {
        if self.rank() > MAX_RANK {
            return Err(format!("rank {} is above the limit of {MAX_RANK}", self.rank()).into());
        }
        if let Some(dim) = self.shape.iter().find(|dim| dim.as_constant().is_some_and(|size| size < 0)) {
            return Err(format!("{self} has the negative dimension {dim}").into());
        }
        Dim::check_product_limits(&self.shape)?;
        Ok(element_count(self.elem, &self.shape.iter().filter_map(Dim::as_usize).collect::<Sizes>())
            .map(drop)?)
    }

    pub fn with_form(&self, form: Form) -> Type {
        Type { form, ..self.clone() }
    }

    pub fn with_elem(&self, elem: Elem) -> Type {
        Type { elem, ..self.clone() }
    }

    pub fn with_shape(&self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Type {
        Type { form: self.form, ..Type::tensor(self.elem, shape) }
    }

    /// The same type with one axis resized.
    pub fn with_dim(&self, axis: usize, size: impl Into<Dim>) -> Type {
        self.resized(axis, size.into())
    }

    fn resized(&self, axis: usize, size: Dim) -> Type {
        let mut shape = Shape::from(self.shape());
        shape[axis] = size;
        self.with_shape(shape)
    }
}

/// The number of elements in a shape, refused above 64 GiB. The other axes of an empty
/// tensor are held to the limit too, so that its strides cannot overflow.
pub fn element_count(elem: Elem, sizes: &[usize]) -> Result<usize, String> {
    match sizes.iter().try_fold(elem.bytes(), |bytes, &size| bytes.checked_mul(size.max(1))) {
        Some(bytes) if bytes <= MAX_TENSOR_BYTES => Ok(sizes.iter().product()),
        _ => {
            Err(format!("a tensor of {sizes:?} {elem} is above the limit of {} GiB", MAX_TENSOR_BYTES >> 30))
        }
    }
}

/// A shape for a message: `[batch, 4]`.
pub fn show_shape(shape: &[Dim]) -> String {
    format!("{shape:?}")
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form {
            Form::Scalar => return write!(f, "{}", self.elem),
            Form::Unranked => return write!(f, "tensor<* x {}>", self.elem),
            Form::Opaque => return f.write_str("opaque"),
            Form::Scratch => return f.write_str("scratch"),
            Form::Tensor => f.write_str("tensor<")?,
            Form::Buffer => f.write_str("buffer<")?,
        }
        for dim in self.shape() {
            if dim.terms().count() > 1 { write!(f, "({dim}) x ")? } else { write!(f, "{dim} x ")? }
        }
        write!(f, "{}>", self.elem)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
