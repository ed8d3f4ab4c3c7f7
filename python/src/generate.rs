//! Text from a checkpoint.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use eggfuse::{Message, Sampling};
use pyo3::prelude::*;

use crate::stopping::interruptible;
use crate::{Choices};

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
    seed: Option<u64>,
}

impl Settings {
    fn sampling(self) -> Sampling {
        let sampling = self.max_tokens.into_iter().fold(Sampling::new(), Sampling::max_tokens);
        let sampling = self.temperature.into_iter().fold(sampling, Sampling::temperature);
        let sampling = self.top_k.into_iter().fold(sampling, Sampling::top_k);
        let sampling = self.top_p.into_iter().fold(sampling, Sampling::top_p);
        self.seed.into_iter().fold(sampling, Sampling::seed)
    }
}

#[pymethods]
impl Generator {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        choices: Choices,
    ) -> PyResult<Generator> {
        let options = choices.options()?;
        interruptible(py, || eggfuse::Generator::load_with(path, &options)).map(Generator)
    }

    fn has_chat_template(&self, py: Python<'_>) -> PyResult<bool> {
        interruptible(py, || self.0.has_chat_template())
    }

    fn start(&self, py: Python<'_>, prompt: Prompt, settings: Settings) -> PyResult<Text> {
        let text = interruptible(py, || match prompt {
            Prompt::Raw(text) => self.0.complete(&text, &settings.sampling()),
            Prompt::Chat(turns) => {
                let messages: Vec<_> =
                    turns.into_iter().map(|(role, content)| Message::new(role, content)).collect();
                self.0.chat(&messages, &settings.sampling())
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
