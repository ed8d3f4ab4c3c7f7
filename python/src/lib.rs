//! `eggfuse._native`: a thin layer over the Rust library. The interface that users see is written in Python.

#![cfg(feature = "python")]

mod call;
mod fuse;
mod generate;
mod ir;
mod ports;
mod sentences;
mod session;
mod stopping;

use std::ffi::OsString;
use std::path::PathBuf;

use eggfuse::{Cause, ErrorKind};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

/// A model as a caller names it.
#[derive(FromPyObject)]
enum PathOrBytes {
    Onnx(PyBackedBytes),
    Path(PathBuf),
}

impl PathOrBytes {
    fn into_module(self) -> eggfuse::Result<eggfuse::ir::Module> {
        match self {
            PathOrBytes::Path(path) => eggfuse::ir::Module::load(path),
            PathOrBytes::Onnx(bytes) => eggfuse::ir::Module::from_onnx_bytes(&*bytes),
        }
    }
}

mod errors {
    pyo3::import_exception!(eggfuse._errors, Fail);
    pyo3::import_exception!(eggfuse._errors, InvalidArgument);
    pyo3::import_exception!(eggfuse._errors, InvalidGraph);
    pyo3::import_exception!(eggfuse._errors, InvalidProtobuf);
    pyo3::import_exception!(eggfuse._errors, NoSuchFile);
    pyo3::import_exception!(eggfuse._errors, NotImplemented);
    pyo3::import_exception!(eggfuse._errors, UnreadablePart);
}

fn raise(error: eggfuse::Error) -> PyErr {
    let message = error.to_string();
    match (error.kind(), error.fault()) {
        (ErrorKind::Io, Cause::Io) => errors::UnreadablePart::new_err(message),
        (ErrorKind::Io, _) => errors::NoSuchFile::new_err(message),
        (ErrorKind::Input | ErrorKind::Usage, _) => errors::InvalidArgument::new_err(message),
        (ErrorKind::OutOfMemory, _) => PyMemoryError::new_err(message),
        (ErrorKind::Model, Cause::Format) => errors::InvalidProtobuf::new_err(message),
        (ErrorKind::Model, Cause::Unsupported) => errors::NotImplemented::new_err(message),
        (ErrorKind::Model, _) => errors::InvalidGraph::new_err(message),
        _ => errors::Fail::new_err(message),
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
    fusion: Vec<(String, bool)>,
    shares_threads: bool,
}

impl Choices {
    fn options(&self) -> PyResult<eggfuse::Options> {
        let options =
            with_rules(&self.rules).map_err(raise)?.threads(self.threads).skip_padding(self.skip_padding);
        let options = self.fusion.iter().fold(options, |options, (name, is_on)| options.fusion(name, *is_on));
        let options = options.shares_threads(self.shares_threads);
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
        call::Call,
        eggfuse_main,
        fuse::fuse_model,
        generate::{Generator, Text},
        ir::{Builder, Module, Size, Value},
        ir_opt_main,
        sentences::{Embedder, Reranker, text_model_files},
        session::{Model, Tensor, shards},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
