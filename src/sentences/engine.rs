//! From texts to padded batches, and from a model's outputs back to the order of the texts.

use std::path::Path;
use std::sync::OnceLock;

use eggfuse_formats::checkpoint::{ATTENTION_MASK, INPUT_IDS, TOKEN_TYPE_IDS};
use eggfuse_formats::sentences::{PROMPT_LENGTH, Recipe, Task, TextModel};

use super::tokens::{Cutter, Tokenized};
use crate::error::{invalid, misfit};
use crate::host::shielded;
use crate::load::{self, Loaded, NamedText, Purpose};
use crate::read_files::ReadFiles;
use crate::{Dimension, Model, Options, Result, Tensor, TensorInfo, tokenizer};

/// How many texts are tokenised together, and sorted by length.
const WINDOW: usize = 1024;
/// The tokens in a batch, with its padding: enough rows to keep a matmul busy, and few enough to stay in the cache.
const BATCH_TOKENS: usize = 1536;

pub(crate) struct Engine {
    pub model: Model,
    pub recipe: Recipe,
    /// How many numbers a text gives.
    pub width: usize,
    cutter: Cutter,
}

/// What goes with each of some texts.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub prompt: &'a str,
    pub query: Option<&'a str>,
}

pub(crate) struct Outcome {
    pub values: Vec<f32>,
    /// The positions of the texts that were too long.
    pub cut: Vec<usize>,
}

impl Engine {
    pub(super) fn load(path: &Path, task: Task, options: &Options) -> Result<Engine> {
        shielded(|| {
            let found = load::locate_for(path, Purpose::Texts)?;
            load::expect_present(&found)?;
            let TextModel { module, weights, recipe, context, metadata, files } =
                TextModel::open(&found, task).map_err(invalid)?;
            let cutter =
                Cutter::new(&tokenizer::Files::of(&recipe.backbone, metadata)?, &recipe, context, task)?;
            let source =
                NamedText { files: ReadFiles::default().with(files), ..NamedText::named(path.display()) };
            let model =
                Model::from_loaded(Loaded { module, source, weights }, &options.clone().skip_padding(false))?;
            let Some(&[_, Dimension::Fixed(width)]) = model.outputs()[0].shape() else {
                let found = &model.outputs()[0];
                return Err(invalid(format!(
                    "{}: expected vectors of one width, found {found}",
                    path.display()
                )));
            };
            Ok(Engine { model, recipe, width, cutter })
        })
    }

    pub(crate) fn max_tokens(&self) -> usize {
        self.cutter.limit
    }

    pub(crate) fn run(&self, request: Request<'_>, texts: &[&str]) -> Result<Outcome> {
        let prepared = self.cutter.prepare(request)?;
        let mut outcome = Outcome { values: vec![0.0; texts.len() * self.width], cut: Vec::new() };
        for (first, texts) in (0..).step_by(WINDOW).zip(texts.chunks(WINDOW)) {
            let cells = Vec::from_iter(texts.iter().map(|_| OnceLock::new()));
            self.model.compiler.machine().pool.run(texts.len(), &|at, _| {
                cells[at].get_or_init(|| self.cutter.tokens(&prepared, texts[at]));
            });
            let numbered = (first..).zip(cells.into_iter().filter_map(OnceLock::into_inner));
            let mut rows = numbered.map(|(at, tokens)| Ok((at, tokens?))).collect::<Result<Vec<_>>>()?;
            outcome.cut.extend(rows.iter().filter(|(_, tokens)| tokens.was_cut).map(|&(at, _)| at));
            rows.sort_by_key(|(_, tokens)| std::cmp::Reverse(tokens.ids.len()));
            let mut rest = &rows[..];
            while let Some((_, longest)) = rest.first() {
                let length = longest.ids.len().max(1);
                let batch;
                (batch, rest) = rest.split_at((BATCH_TOKENS / length).clamp(1, rest.len()));
                let values = self.run_batch(batch, length, prepared.prompt_length)?;
                for (&(at, _), row) in batch.iter().zip(values.as_slice()?.chunks(self.width.max(1))) {
                    outcome.values[at * self.width..][..self.width].copy_from_slice(row);
                }
            }
        }
        Ok(outcome)
    }

    fn run_batch(&self, batch: &[(usize, Tokenized)], length: usize, prompt_length: usize) -> Result<Tensor> {
        let input = |info: &TensorInfo| {
            let element = |at: usize| {
                let (tokens, position) = (&batch[at / length].1, at % length);
                match info.name() {
                    INPUT_IDS => i64::from(*tokens.ids.get(position).unwrap_or(&self.cutter.padding)),
                    TOKEN_TYPE_IDS => tokens.types.get(position).map_or(0, |&own| own.into()),
                    ATTENTION_MASK => i64::from(position < tokens.ids.len()),
                    PROMPT_LENGTH => prompt_length as i64,
                    _ => position as i64,
                }
            };
            let sizes = if info.name() == PROMPT_LENGTH { &[1][..] } else { &[batch.len(), length] };
            Tensor::from_ir(
                eggfuse_ir::Tensor::from_fn(info.dtype().elem(), sizes, element).map_err(misfit)?.view(),
            )
        };
        let tensors = self.model.inputs().iter().map(input).collect::<Result<Vec<_>>>()?;
        let inputs =
            self.model.inputs().iter().zip(&tensors).map(|(info, tensor)| (info.name(), tensor.view()));
        Ok(self.model.run(&Vec::from_iter(inputs))?.remove(0))
    }
}
