//! A vector or a score for each text.

use std::path::PathBuf;

use eggfuse_formats::sentences::{Task, TextModel};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::session::Tensor;
use crate::stopping::interruptible;
use crate::{Choices, raise};

#[pyclass(frozen, module = "eggfuse._native")]
pub struct Embedder(eggfuse::Embedder);

#[pymethods]
impl Embedder {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, choices: Choices) -> PyResult<Embedder> {
        let options = choices.options()?;
        interruptible(py, || eggfuse::Embedder::load_with(path, &options)).map(Embedder)
    }

    fn width(&self) -> usize {
        self.0.width()
    }

    fn max_tokens(&self) -> usize {
        self.0.max_tokens()
    }

    fn embed(
        &self,
        py: Python<'_>,
        texts: Vec<PyBackedStr>,
        prompt: Option<String>,
        name: Option<&str>,
    ) -> PyResult<Tensor> {
        let embedder = match (prompt, name) {
            (Some(prompt), _) => self.0.with_prompt(prompt),
            (None, Some(name)) => self.0.with_prompt_name(name).map_err(raise)?,
            (None, None) => self.0.clone(),
        };
        interruptible(py, || embedder.embed(&texts)).map(Tensor::new)
    }
}

#[pyclass(frozen, module = "eggfuse._native")]
pub struct Reranker(eggfuse::Reranker);

#[pymethods]
impl Reranker {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, choices: Choices) -> PyResult<Reranker> {
        let options = choices.options()?;
        interruptible(py, || eggfuse::Reranker::load_with(path, &options)).map(Reranker)
    }

    fn max_tokens(&self) -> usize {
        self.0.max_tokens()
    }

    fn score(&self, py: Python<'_>, query: &str, passages: Vec<PyBackedStr>) -> PyResult<Vec<f32>> {
        interruptible(py, || self.0.score(query, &passages))
    }
}

/// The files that an embedder or a reranker is read from.
#[pyfunction]
pub(crate) fn text_model_files(path: PathBuf, reranks: bool) -> PyResult<Vec<PathBuf>> {
    let model = TextModel::open(&path, if reranks { Task::Rerank } else { Task::Embed });
    let files = model.map_err(|error| PyRuntimeError::new_err(error.to_string()))?.files;
    Ok(files.into_iter().filter(|file| file.is_file()).collect())
}
