//! A vector or a score for each text.

mod engine;
mod tokens;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use eggfuse_formats::sentences::Task;
use eggfuse_ir::closest;

use crate::error::usage;
use crate::{Options, Result, Tensor};
pub(crate) use engine::{Engine, Request};

/// Turns texts into vectors, as sentence-transformers does. Any number of threads may use it at once, and a clone is
/// cheap.
///
/// ```no_run
/// let embedder = eggfuse::Embedder::load("hf:sentence-transformers/all-MiniLM-L6-v2")?;
/// let vectors = embedder.embed(&["A cat sat on the mat.", "Invoice 7 is due."])?;
/// assert_eq!(vectors.shape(), [2, embedder.width()]);
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Embedder {
    pub(crate) engine: Arc<Engine>,
    pub(crate) prompt: String,
}

/// Scores passages against a query with a cross-encoder. Any number of threads may use it at once, and a clone is cheap.
///
/// ```no_run
/// let reranker = eggfuse::Reranker::load("hf:cross-encoder/ms-marco-MiniLM-L6-v2")?;
/// let scores = reranker.score("Where is the cat?", &["A cat sat on the mat.", "Invoice 7 is due."])?;
/// assert!(scores[0] > scores[1]);
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Reranker {
    pub(crate) engine: Arc<Engine>,
}

impl Embedder {
    /// Loads a model's folder, an ONNX file in one, or a GGUF file. With the feature `hub`, `hf:OWNER/NAME` and
    /// `hf:OWNER/NAME/FILE` download it first.
    pub fn load(path: impl AsRef<Path>) -> Result<Embedder> {
        Embedder::load_with(path, &Options::new())
    }

    /// As [`Embedder::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Embedder> {
        let engine = Arc::new(Engine::load(path.as_ref(), Task::Embed, options)?);
        Ok(Embedder { prompt: engine.recipe.default_prompt.clone(), engine })
    }

    /// The same model, with `prompt` before each text in place of the model's default.
    pub fn with_prompt(&self, prompt: impl Into<String>) -> Embedder {
        Embedder { engine: Arc::clone(&self.engine), prompt: prompt.into() }
    }

    /// The same, for the prompt that the model has under `name`, such as `"query"`.
    pub fn with_prompt_name(&self, name: &str) -> Result<Embedder> {
        let prompts = &self.engine.recipe.prompts;
        prompts.get(name).map(|prompt| self.with_prompt(prompt)).ok_or_else(|| {
            let (known, hint) =
                (Vec::from_iter(prompts.keys()), closest(name, prompts.keys().map(String::as_str)));
            usage(format!("expected one of the model's prompts, {known:?}, found {name:?}{hint}"))
        })
    }

    /// The length of a vector.
    pub fn width(&self) -> usize {
        self.engine.width
    }

    /// A longer text is cut to this many tokens.
    pub fn max_tokens(&self) -> usize {
        self.engine.max_tokens()
    }

    /// `float32[texts, width]`, in the order of `texts`.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        let outcome = self.engine.run(self.request(), &Vec::from_iter(texts.iter().map(AsRef::as_ref)))?;
        Tensor::new(&[texts.len(), self.width()], &outcome.values)
    }

    pub(crate) fn request(&self) -> Request<'_> {
        Request { prompt: &self.prompt, query: None }
    }
}

impl Reranker {
    /// As [`Embedder::load`], for a classifier with one label.
    pub fn load(path: impl AsRef<Path>) -> Result<Reranker> {
        Reranker::load_with(path, &Options::new())
    }

    /// As [`Reranker::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Reranker> {
        Engine::load(path.as_ref(), Task::Rerank, options).map(|engine| Reranker { engine: Arc::new(engine) })
    }

    /// A query and a passage that are longer together are cut to this many tokens, the longer one first.
    pub fn max_tokens(&self) -> usize {
        self.engine.max_tokens()
    }

    /// A score for each passage, in their order. The higher, the better it answers the query.
    pub fn score(&self, query: &str, passages: &[impl AsRef<str>]) -> Result<Vec<f32>> {
        let passages = Vec::from_iter(passages.iter().map(AsRef::as_ref));
        self.engine.run(self.request(query), &passages).map(|outcome| outcome.values)
    }

    pub(crate) fn request<'a>(&'a self, query: &'a str) -> Request<'a> {
        Request { prompt: &self.engine.recipe.default_prompt, query: Some(query) }
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").field("source", &self.engine.model.source.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reranker").field("source", &self.engine.model.source.name).finish_non_exhaustive()
    }
}
