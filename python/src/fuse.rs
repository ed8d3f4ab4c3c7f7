//! From a model to a fused ONNX model.

use std::path::PathBuf;

use eggfuse::OnnxOptions;
use eggfuse::ir::Module;
use pyo3::prelude::*;

use crate::{PathOrBytes, raise};

fn fused(source: PathOrBytes, target: &str, opset: Option<u32>) -> eggfuse::Result<(Module, OnnxOptions)> {
    let options = OnnxOptions::new().target(target.parse()?);
    let mut module = match source {
        PathOrBytes::Path(path) => Module::load(path)?,
        PathOrBytes::Onnx(bytes) => Module::from_onnx_bytes(&*bytes)?,
    };
    module.run_passes("fuse")?;
    Ok((module, opset.into_iter().fold(options, OnnxOptions::opset)))
}

#[pyfunction]
pub fn fuse_to_bytes(
    py: Python<'_>,
    source: PathOrBytes,
    target: &str,
    opset: Option<u32>,
) -> PyResult<Vec<u8>> {
    py.detach(|| fused(source, target, opset).and_then(|(module, options)| module.to_onnx(&options)))
        .map_err(raise)
}

#[pyfunction]
pub fn fuse_to_file(
    py: Python<'_>,
    source: PathOrBytes,
    target: &str,
    opset: Option<u32>,
    path: PathBuf,
) -> PyResult<()> {
    let save = || fused(source, target, opset).and_then(|(module, options)| module.save_onnx(path, &options));
    py.detach(save).map_err(raise)
}
