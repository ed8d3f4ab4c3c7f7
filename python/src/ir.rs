//! Modules, and the builder that the tracer calls.

use std::collections::HashMap;

use eggfuse::TensorView;
use eggfuse::ir::{self, Attribute};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::session::bytes_of;
use crate::stopping::interruptible;
use crate::{Choices, PathOrBytes, raise};

#[pyclass(frozen, module = "eggfuse._native")]
pub struct Module(pub(crate) ir::Module);

#[pymethods]
impl Module {
    #[staticmethod]
    fn parse(py: Python<'_>, text: &str) -> PyResult<Module> {
        interruptible(py, || ir::Module::parse(text)).map(Module)
    }

    #[staticmethod]
    fn load(py: Python<'_>, source: PathOrBytes) -> PyResult<Module> {
        interruptible(py, || source.into_module()).map(Module)
    }

    fn after_passes(&self, py: Python<'_>, pipeline: &str, choices: Choices) -> PyResult<Module> {
        let (mut module, options) = (self.0.clone(), choices.options()?);
        interruptible(py, || module.run_passes_with(pipeline, &options))?;
        Ok(Module(module))
    }

    fn explain(&self, py: Python<'_>, choices: Choices) -> PyResult<String> {
        let options = choices.options()?;
        interruptible(py, || self.0.explain(&options))
    }

    fn __str__(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.to_string())
    }
}

/// A size that has symbols. One that has none is a Python `int`.
#[pyclass(frozen, eq, hash, from_py_object, module = "eggfuse._native")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Size(ir::Size);

#[derive(Clone, FromPyObject, IntoPyObject)]
enum AnySize {
    Fixed(i64),
    Symbolic(Size),
}

impl From<AnySize> for ir::Size {
    fn from(size: AnySize) -> ir::Size {
        match size {
            AnySize::Fixed(size) => size.into(),
            AnySize::Symbolic(size) => size.0,
        }
    }
}

impl From<ir::Size> for AnySize {
    fn from(size: ir::Size) -> AnySize {
        size.as_fixed().map_or(AnySize::Symbolic(Size(size)), AnySize::Fixed)
    }
}

#[pymethods]
impl Size {
    #[new]
    fn new(name: &str) -> Size {
        Size(ir::Size::symbol(name))
    }

    fn symbols(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.0.0.visit_symbols(&mut |symbol| names.push(symbol.to_string()));
        names
    }

    fn substitute(&self, values: HashMap<String, AnySize>) -> AnySize {
        ir::Size(self.0.0.substitute(&|symbol| Some(ir::Size::from(values.get(&**symbol)?.clone()).0))).into()
    }

    fn __add__(&self, other: AnySize) -> AnySize {
        (self.0.clone() + other).into()
    }

    fn __radd__(&self, other: AnySize) -> AnySize {
        self.__add__(other)
    }

    fn __sub__(&self, other: AnySize) -> AnySize {
        (self.0.clone() - other).into()
    }

    fn __rsub__(&self, other: AnySize) -> AnySize {
        (ir::Size::from(other) - self.0.clone()).into()
    }

    fn __mul__(&self, other: AnySize) -> AnySize {
        (self.0.clone() * other).into()
    }

    fn __rmul__(&self, other: AnySize) -> AnySize {
        self.__mul__(other)
    }

    fn __floordiv__(&self, other: AnySize) -> AnySize {
        (self.0.clone() / other).into()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, from_py_object, module = "eggfuse._native")]
#[derive(Clone)]
pub struct Value(ir::Value);

#[pymethods]
impl Value {
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    fn shape(&self) -> Vec<AnySize> {
        self.0.shape().into_iter().map(AnySize::from).collect()
    }
}

#[derive(FromPyObject)]
enum AnyAttribute {
    Bool(bool),
    Int(AnySize),
    Text(String),
    List(Vec<AnyAttribute>),
}

impl From<AnyAttribute> for Attribute {
    fn from(attribute: AnyAttribute) -> Attribute {
        match attribute {
            AnyAttribute::Bool(value) => Attribute::Bool(value),
            AnyAttribute::Int(size) => Attribute::Int(size.into()),
            AnyAttribute::Text(text) => Attribute::Text(text),
            AnyAttribute::List(items) => Attribute::List(items.into_iter().map(Into::into).collect()),
        }
    }
}

#[pyclass(module = "eggfuse._native")]
pub struct Builder(ir::Builder);

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Builder {
        Builder(ir::Builder::new())
    }

    fn locate(&mut self, file: &str, line: u32, column: u32) {
        self.0.locate(file, line, column);
    }

    fn input(&mut self, name: &str, dtype: &str, shape: Vec<AnySize>) -> PyResult<Value> {
        dtype.parse().and_then(|dtype| self.0.input(name, dtype, &sizes(shape))).map(Value).map_err(raise)
    }

    fn constant(&mut self, dtype: &str, shape: Vec<usize>, data: PyBuffer<u8>) -> PyResult<Value> {
        let tensor = dtype.parse().and_then(|dtype| TensorView::from_bytes(dtype, &shape, bytes_of(&data)));
        tensor.and_then(|tensor| self.0.constant(tensor)).map(Value).map_err(raise)
    }

    /// An op with one result, whose type is given if the op needs it.
    fn op(
        &mut self,
        name: &str,
        operands: Vec<Value>,
        attributes: HashMap<String, AnyAttribute>,
        result: Option<(String, Vec<AnySize>)>,
    ) -> PyResult<Value> {
        let operands = Vec::from_iter(operands.iter().map(|value| &value.0));
        let (names, values): (Vec<_>, Vec<_>) = attributes.into_iter().unzip();
        let attributes =
            Vec::from_iter(names.iter().map(String::as_str).zip(values.into_iter().map(Into::into)));
        let Some((dtype, shape)) = result else {
            return self.0.op(name, &operands, &attributes).map(Value).map_err(raise);
        };
        let ty = (dtype.parse().map_err(raise)?, &sizes(shape)[..]);
        Ok(Value(self.0.op_with_types(name, &operands, &attributes, &[ty]).map_err(raise)?.remove(0)))
    }

    fn finish(&mut self, outputs: Vec<(String, Value)>) -> PyResult<Module> {
        let outputs = Vec::from_iter(outputs.iter().map(|(name, value)| (&**name, &value.0)));
        std::mem::take(&mut self.0).finish(&outputs).map(Module).map_err(raise)
    }
}

fn sizes(shape: Vec<AnySize>) -> Vec<ir::Size> {
    shape.into_iter().map(Into::into).collect()
}
