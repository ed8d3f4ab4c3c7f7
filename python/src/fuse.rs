//! From a model to a fused ONNX model.

use std::path::PathBuf;

use eggfuse::OnnxOptions;
use pyo3::prelude::*;

use crate::stopping::interruptible;
use crate::{PathOrBytes, Rules, with_rules};

/// The model unless it went to a file, the summary, and the notes in it.
type Fused = (Option<Vec<u8>>, String, Vec<String>);

#[pyfunction]
pub(crate) fn fuse_model(
    py: Python<'_>,
    source: PathOrBytes,
    target: &str,
    opset: Option<u32>,
    fallback: bool,
    output: Option<PathBuf>,
    rules: Rules,
) -> PyResult<Fused> {
    let work = || -> eggfuse::Result<Fused> {
        let options = OnnxOptions::new().target(target.parse()?).fallback(fallback);
        let options = opset.into_iter().fold(options, OnnxOptions::opset);
        let mut module = source.into_module()?;
        module.run_passes_with("fuse", &with_rules(&rules)?)?;
        let (bytes, report) = match output {
            Some(path) => (None, module.save_onnx_with_report(path, &options)?),
            None => module.to_onnx_with_report(&options).map(|(bytes, report)| (Some(bytes), report))?,
        };
        Ok((bytes, report.to_string(), report.notes()))
    };
    interruptible(py, work)
}
