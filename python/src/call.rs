//! Runs at one set of shapes, for callers to whom each microsecond matters.

use eggfuse::{TensorView, TensorViewMut};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::raise;
use crate::session::{Model, bytes_of};
use crate::stopping::interruptible;

/// A model, and the shapes of its inputs and of its outputs.
#[pyclass(frozen, module = "eggfuse._native")]
pub struct Call {
    model: Py<Model>,
    shapes: [Vec<Vec<usize>>; 2],
}

#[pymethods]
impl Call {
    #[new]
    fn new(model: Py<Model>, inputs: Vec<Vec<usize>>, outputs: Vec<Vec<usize>>) -> Call {
        Call { model, shapes: [inputs, outputs] }
    }

    /// Each array is contiguous. Those in `outputs` are new, so nothing else refers to their memory.
    fn run(&self, py: Python<'_>, inputs: &Bound<'_, PyList>, outputs: &Bound<'_, PyList>) -> PyResult<()> {
        let buffers = |arrays: &Bound<'_, PyList>| -> PyResult<Vec<_>> {
            arrays.iter().map(|array| PyUntypedBuffer::get(&array)).collect()
        };
        let (model, inputs, mut outputs) = (&self.model.get().model, buffers(inputs)?, buffers(outputs)?);
        let views = model.inputs().iter().zip(&self.shapes[0]).zip(&inputs).map(|((info, shape), buffer)| {
            Ok((info.name(), TensorView::from_bytes(info.dtype(), shape, bytes_of(buffer))?))
        });
        let places = model.outputs().iter().zip(&self.shapes[1]).zip(&mut outputs);
        let places = places
            .map(|((info, shape), buffer)| TensorViewMut::from_bytes(info.dtype(), shape, writable(buffer)));
        let views = views.collect::<eggfuse::Result<Vec<_>>>().map_err(raise)?;
        let mut places = places.collect::<eggfuse::Result<Vec<_>>>().map_err(raise)?;
        interruptible(py, || model.run_into(&views, &mut places))
    }
}

/// Empty unless the buffer is contiguous and writable, which the length check that follows then refuses.
#[expect(unsafe_code)]
fn writable(buffer: &mut PyUntypedBuffer) -> &mut [u8] {
    if buffer.len_bytes() == 0 || !buffer.is_c_contiguous() || buffer.readonly() {
        return &mut [];
    }
    // SAFETY: the exporter keeps these bytes in place while the buffer is held, and the one caller has just made the array.
    unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.len_bytes()) }
}
