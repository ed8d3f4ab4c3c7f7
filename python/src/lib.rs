//! `eggfuse._native`: a thin layer over the Rust library. The interface that users see is written in Python.

mod fuse;
mod generate;
mod sentences;
mod session;
mod stopping;

use std::ffi::OsString;
use std::path::PathBuf;

use eggfuse::ErrorKind;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

/// A model as a caller names it.
#[derive(FromPyObject)]
enum PathOrBytes {
    Onnx(PyBackedBytes),
    Path(PathBuf),
}

fn raise(error: eggfuse::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Io => PyOSError::new_err(error.to_string()),
        ErrorKind::Input | ErrorKind::Usage => PyValueError::new_err(error.to_string()),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The name and the contents of each rule file.
type Rules = Vec<(String, String)>;

fn with_rules(rules: &Rules) -> eggfuse::Result<eggfuse::Options> {
    rules.iter().try_fold(eggfuse::Options::new(), |options, (name, text)| options.rules_text(name, text))
}

#[derive(FromPyObject)]
struct Choices {
    threads: usize,
    precision: Option<String>,
    rules: Rules,
    skip_padding: bool,
}

impl Choices {
    fn options(&self) -> PyResult<eggfuse::Options> {
        let options =
            with_rules(&self.rules).map_err(raise)?.threads(self.threads).skip_padding(self.skip_padding);
        let precision = self.precision.as_deref().map(str::parse).transpose().map_err(raise)?;
        Ok(precision.into_iter().fold(options, eggfuse::Options::precision))
    }
}

#[pyfunction]
fn eggfuse_main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| eggfuse::cli::eggfuse(args))
}

#[pyfunction]
fn ir_opt_main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| eggfuse::cli::ir_opt(args))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        eggfuse_main,
        fuse::fuse_model,
        generate::{Generator, Text},
        ir_opt_main,
        sentences::{Embedder, Reranker, text_model_files},
        session::{Model, Tensor, external_data, shards},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
