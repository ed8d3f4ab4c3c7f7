//! What a model takes and gives.

use std::fmt;

use eggfuse_formats::onnx;
use eggfuse_ir::{Dim, Elem, Form, Function, Type};

use crate::DType;

/// One of a model's inputs or outputs. It displays as `float32[batch, 384]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    name: String,
    dtype: DType,
    shape: Option<Vec<Dimension>>,
}

/// The size of an axis, as far as it is known before a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// The same in every run.
    Fixed(usize),
    /// A symbol such as `batch`, or an expression in symbols.
    Symbolic(String),
}

pub(crate) struct Signature {
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
}

impl Signature {
    pub(crate) fn of(function: &Function) -> Signature {
        let info = |name: &str, ty: &Type| {
            TensorInfo::new(
                name,
                ty.elem(),
                matches!(ty.form(), Form::Tensor | Form::Buffer).then(|| ty.shape()),
            )
        };
        Signature {
            inputs: function.typed_params().map(|(param, ty)| info(&param.name, ty)).collect(),
            outputs: function.typed_outputs().map(|(output, ty)| info(&output.name, ty)).collect(),
        }
    }

    /// What the model declares, with the gaps in its outputs filled from `imported`.
    pub(crate) fn of_onnx(model: &onnx::Model, imported: Option<&Function>) -> Signature {
        let info = |port: &onnx::Port| {
            TensorInfo::new(&port.name, port.elem.unwrap_or(Elem::F32), port.dims.as_deref())
        };
        let mut outputs: Vec<_> = model.outputs().iter().map(info).collect();
        let inferred = imported.map_or(Vec::new(), |function| Signature::of(function).outputs);
        for (output, inferred) in outputs.iter_mut().zip(inferred) {
            if let Some(shape) = inferred.shape {
                output.dtype = inferred.dtype;
                output.shape.get_or_insert(shape);
            }
        }
        Signature { inputs: model.inputs().iter().map(info).collect(), outputs }
    }
}

impl TensorInfo {
    fn new(name: &str, elem: Elem, dims: Option<&[Dim]>) -> TensorInfo {
        let dimension =
            |dim: &Dim| dim.as_usize().map_or_else(|| Dimension::Symbolic(plain(dim)), Dimension::Fixed);
        let shape = dims.map(|dims| dims.iter().map(dimension).collect());
        TensorInfo { name: name.into(), dtype: DType::of(elem), shape }
    }

    /// The name that the model gives it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its axes, unless the model does not even say how many there are.
    pub fn shape(&self) -> Option<&[Dimension]> {
        self.shape.as_deref()
    }

    /// Whether a tensor of this type and shape could be this one.
    pub(crate) fn admits(&self, dtype: DType, sizes: &[usize]) -> bool {
        let fits =
            |(dimension, size): (&Dimension, &usize)| !matches!(dimension, Dimension::Fixed(n) if n != size);
        dtype == self.dtype
            && self
                .shape()
                .is_none_or(|shape| shape.len() == sizes.len() && shape.iter().zip(sizes).all(fits))
    }
}

/// A lone symbol without the quotes that IR text may need.
fn plain(dim: &Dim) -> String {
    dim.as_symbol().map_or_else(|| dim.to_string(), |symbol| symbol.to_string())
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dimension::Fixed(size) => size.fmt(f),
            Dimension::Symbolic(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shape() {
            Some(shape) => {
                let axes: Vec<_> = shape.iter().map(Dimension::to_string).collect();
                write!(f, "{}[{}]", self.dtype, axes.join(", "))
            }
            None => write!(f, "{} of any rank", self.dtype),
        }
    }
}
