//! A model, and the arrays that go in and out of it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use eggfuse::TensorView;
use eggfuse_formats::checkpoint;
use pyo3::buffer::{PyBuffer, PyUntypedBuffer};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::errors::InvalidArgument;
use crate::ir::Module;
use crate::ports::{self, Metadata, Port};
use crate::stopping::{interruptible, terminable};
use crate::{Choices, PathOrBytes};

#[pyclass(frozen, module = "eggfuse._native")]
pub struct Model {
    pub(crate) model: eggfuse::Model,
    runs_in_progress: AtomicUsize,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, source: PathOrBytes, choices: Choices) -> PyResult<Model> {
        let options = choices.options()?;
        let model = interruptible(py, || match source {
            PathOrBytes::Path(path) => eggfuse::Model::load_with(path, &options),
            PathOrBytes::Onnx(bytes) => eggfuse::Model::from_onnx_bytes(&*bytes, &options),
        })?;
        Ok(Model { model, runs_in_progress: AtomicUsize::new(0) })
    }

    #[staticmethod]
    fn of_module(py: Python<'_>, module: &Module, choices: Choices) -> PyResult<Model> {
        let options = choices.options()?;
        let model = interruptible(py, || eggfuse::Model::from_module(&module.0, &options))?;
        Ok(Model { model, runs_in_progress: AtomicUsize::new(0) })
    }

    fn inputs(&self) -> Vec<Port> {
        ports::described(self.model.inputs(), self.model.onnx().map(|model| &model.graph().input[..]))
    }

    fn outputs(&self) -> Vec<Port> {
        ports::described(self.model.outputs(), self.model.onnx().map(|model| &model.graph().output[..]))
    }

    fn defaults(&self) -> Vec<Port> {
        self.model.onnx().map_or(Vec::new(), ports::defaults)
    }

    fn metadata(&self) -> Option<Metadata<'_>> {
        self.model.onnx().map(Metadata::of)
    }

    /// The files that it was read from, if it was loaded from the file `path`.
    fn files(&self, path: PathBuf) -> Vec<PathBuf> {
        match self.model.onnx() {
            Some(model) => model.files(),
            None if checkpoint::is_gguf(&path) => checkpoint::gguf_parts(&path),
            None => vec![path],
        }
    }

    fn warnings(&self) -> Vec<&str> {
        self.model.warnings().collect()
    }

    fn is_running(&self) -> bool {
        self.runs_in_progress.load(SeqCst) > 0
    }

    /// Each input is its name, its element type, its shape and its bytes.
    fn run(
        &self,
        py: Python<'_>,
        inputs: Vec<(String, String, Vec<usize>, PyBuffer<u8>)>,
        run_options: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Tensor>> {
        let mut views = Vec::with_capacity(inputs.len());
        for (name, dtype, shape, buffer) in &inputs {
            let view = dtype.parse().and_then(|dtype| TensorView::from_bytes(dtype, shape, bytes_of(buffer)));
            views.push((
                &**name,
                view.map_err(|error| InvalidArgument::new_err(format!("input {name:?}: {error}")))?,
            ));
        }
        self.runs_in_progress.fetch_add(1, SeqCst);
        let outputs = terminable(py, run_options.as_ref(), || self.model.run(&views));
        self.runs_in_progress.fetch_sub(1, SeqCst);
        Ok(outputs?.into_iter().map(Tensor::new).collect())
    }
}

/// The files that a checkpoint's index lists, relative to its folder.
#[pyfunction]
pub(crate) fn shards(folder: PathBuf) -> PyResult<Vec<String>> {
    let names = checkpoint::shard_names(&folder.join(checkpoint::INDEX))
        .map_err(|error| PyRuntimeError::new_err(error.into_message()))?;
    Ok(names.into_iter().flatten().collect())
}

/// Empty unless the buffer is contiguous, which the length check that follows then refuses.
#[expect(unsafe_code)]
pub(crate) fn bytes_of(buffer: &PyUntypedBuffer) -> &[u8] {
    if buffer.len_bytes() == 0 || !buffer.is_c_contiguous() {
        return &[];
    }
    // SAFETY: the exporter keeps these bytes in place while the buffer is held. That no other thread writes to
    // an input during a run is a documented condition, as it is for NumPy's own functions.
    unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast(), buffer.len_bytes()) }
}

/// An output. NumPy wraps its memory without a copy, and keeps it alive.
#[pyclass(frozen, module = "eggfuse._native")]
pub struct Tensor {
    tensor: eggfuse::Tensor,
    address: usize,
}

impl Tensor {
    pub fn new(mut tensor: eggfuse::Tensor) -> Tensor {
        Tensor { address: tensor.as_bytes_mut().as_mut_ptr().expose_provenance(), tensor }
    }
}

#[pymethods]
impl Tensor {
    #[getter]
    fn dtype(&self) -> String {
        self.tensor.dtype().to_string()
    }

    /// The elements are opaque here, since the protocol has no name for bfloat16.
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", PyTuple::new(py, self.tensor.shape())?)?;
        interface.set_item("typestr", format!("<u{}", self.tensor.dtype().bytes()))?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}
