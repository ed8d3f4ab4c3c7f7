//! `eggfuse embed`.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use eggfuse_formats::arrays::npy_header;
use eggfuse_ir::Elem;

use super::ModelArgs;
use super::lines::Lines;
use crate::cli::output;
use crate::{Embedder, Error, Result};

const EXAMPLES: &str = "\
Examples:
  eggfuse embed hf:sentence-transformers/all-MiniLM-L6-v2 lines.txt -o vectors.npy
  echo 'What is a compiler?' | eggfuse embed hf:intfloat/e5-small-v2 --prompt 'query: '";

/// Turn each line of a text into a vector
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("model", |model| model.index(1).help(super::TEXT_MODEL)))]
pub(super) struct Embed {
    #[command(flatten)]
    model: ModelArgs,
    /// One text a line, in UTF-8; standard input without it
    #[arg(index = 2)]
    file: Option<PathBuf>,
    /// Write float32[lines, width] in NumPy's format; without it, each vector is printed as a line of JSON
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,
    /// Put TEXT before each line, in place of the model's default prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The same, for one of the model's own prompts, such as query
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,
}

impl Embed {
    pub(super) fn run(self) -> Result<()> {
        let lines = Lines::open(self.file.as_ref())?;
        let embedder = Embedder::load_with(&self.model.model, &self.model.options_for_text()?)?;
        let embedder = match (&self.prompt, &self.prompt_name) {
            (Some(prompt), _) => embedder.with_prompt(prompt),
            (None, Some(name)) => embedder.with_prompt_name(name)?,
            (None, None) => embedder,
        };
        let Some(path) = self.output.filter(|path| path != Path::new("-")) else {
            return lines.through(&embedder.engine, embedder.request(), &mut |_, values| {
                print(values, embedder.width())
            });
        };
        let read =
            embedder.engine.model.source.files.clone().with([&lines.path]).with(&self.model.fusions.rules);
        output::fill_file(&path, &read, |file| save(lines, &embedder, file, &path))
    }
}

fn print(values: &[f32], width: usize) -> Result<bool> {
    let line = |vector: &[f32]| serde_json::to_string(vector).expect("numbers can be written") + "\n";
    output::offer(values.chunks(width.max(1)).map(line).collect::<String>().as_bytes())
}

/// The header is written again once the lines have been counted. That does not change its length.
fn save(lines: Lines, embedder: &Embedder, mut file: &File, path: &Path) -> Result<()> {
    let failed = |cause: io::Error| Error::io("write", path.display(), cause);
    let (header, mut count) = (|count| npy_header(Elem::F32, &[count, embedder.width()]), 0);
    file.write_all(&header(0)).map_err(failed)?;
    lines.through(&embedder.engine, embedder.request(), &mut |texts, values| {
        count += texts.len();
        file.write_all(bytemuck::cast_slice(values)).map(|()| true).map_err(failed)
    })?;
    file.rewind().and_then(|()| file.write_all(&header(count))).map_err(failed)
}
