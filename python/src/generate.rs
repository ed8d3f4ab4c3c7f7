//! Text from a checkpoint.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use eggfuse::{Message, Sampling};
use pyo3::prelude::*;

use crate::Choices;
use crate::stopping::interruptible;

#[pyclass(frozen, module = "eggfuse._native")]
pub struct Generator(eggfuse::Generator);

#[derive(FromPyObject)]
enum Prompt {
    Raw(String),
    /// Roles and contents.
    Chat(Vec<(String, String)>),
}

/// What is `None` keeps the library's default.
#[derive(FromPyObject)]
struct Settings {
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    stop: Vec<String>,
    seed: Option<u64>,
    recommended_sampling: bool,
}

impl Settings {
    fn sampling(self, generator: &eggfuse::Generator) -> Result<Sampling, eggfuse::Error> {
        let defaults =
            if self.recommended_sampling { generator.recommended_sampling()? } else { Sampling::new() };
        let sampling = self.max_tokens.into_iter().fold(defaults, Sampling::max_tokens);
        let sampling = self.temperature.into_iter().fold(sampling, Sampling::temperature);
        let sampling = self.top_k.into_iter().fold(sampling, Sampling::top_k);
        let sampling = self.top_p.into_iter().fold(sampling, Sampling::top_p);
        let sampling = self.min_p.into_iter().fold(sampling, Sampling::min_p);
        let sampling = self.repetition_penalty.into_iter().fold(sampling, Sampling::repetition_penalty);
        let sampling = self.stop.into_iter().fold(sampling, Sampling::stop);
        Ok(self.seed.into_iter().fold(sampling, Sampling::seed))
    }
}

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, choices: Choices) -> PyResult<Generator> {
        let options = choices.options()?;
        interruptible(py, || eggfuse::Generator::load_with(path, &options)).map(Generator)
    }

    fn has_chat_template(&self, py: Python<'_>) -> PyResult<bool> {
        interruptible(py, || self.0.has_chat_template())
    }

    /// The values of `variables` are JSON.
    fn start(
        &self,
        py: Python<'_>,
        prompt: Prompt,
        settings: Settings,
        variables: Vec<(String, String)>,
    ) -> PyResult<Text> {
        let text = interruptible(py, || {
            let sampling = settings.sampling(&self.0)?;
            let generator = variables
                .iter()
                .try_fold(self.0.clone(), |own, (name, json)| own.with_template_variable(name, json))?;
            match prompt {
                Prompt::Raw(text) => generator.complete(&text, &sampling),
                Prompt::Chat(turns) => {
                    let messages: Vec<_> =
                        turns.into_iter().map(|(role, content)| Message::new(role, content)).collect();
                    generator.chat(&messages, &sampling)
                }
            }
        });
        Ok(Text(Mutex::new(text?)))
    }
}

#[pyclass(frozen, module = "eggfuse._native")]
pub struct Text(Mutex<eggfuse::Text>);

#[pymethods]
impl Text {
    fn next_piece(&self, py: Python<'_>) -> PyResult<Option<String>> {
        interruptible(py, || self.0.lock().unwrap_or_else(PoisonError::into_inner).next().transpose())
    }
}
