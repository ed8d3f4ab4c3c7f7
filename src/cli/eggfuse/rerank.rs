//! `eggfuse rerank`.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::ModelArgs;
use super::lines::Lines;
use crate::cli::output;
use crate::{Error, Reranker, Result};

const EXAMPLES: &str = "\
Example:
  eggfuse rerank hf:cross-encoder/ms-marco-MiniLM-L6-v2 --query 'What is a compiler?' passages.txt --json";

/// Sort the lines of a text by how well they answer a query
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("model", |model| model.index(1).help(super::TEXT_MODEL)))]
pub(super) struct Rerank {
    #[command(flatten)]
    model: ModelArgs,
    /// One passage a line, in UTF-8; standard input without it
    #[arg(index = 2)]
    file: Option<PathBuf>,
    /// What the passages are scored against
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: String,
    /// Print [{"index", "score", "text"}] in place of those three with tabs between them; the index counts from 0
    #[arg(long)]
    json: bool,
}

/// A passage, whose text waits in a temporary file until its turn comes.
struct Scored {
    index: usize,
    score: f32,
    start: u64,
    bytes: usize,
}

impl Rerank {
    pub(super) fn run(self) -> Result<()> {
        let lines = Lines::open(self.file.as_ref())?;
        let reranker = Reranker::load_with(&self.model.model, &self.model.options_for_text()?)?;
        let failed = |cause: io::Error| Error::io("use", "a temporary file", cause);
        let (mut spool, mut scored, mut start) = (tempfile::tempfile().map_err(failed)?, Vec::new(), 0);
        lines.through(&reranker.engine, reranker.request(&self.query), &mut |texts, scores| {
            for (text, &score) in texts.iter().zip(scores) {
                scored.push(Scored { index: scored.len(), score, start, bytes: text.len() });
                start += text.len() as u64;
            }
            spool.write_all(texts.concat().as_bytes()).map(|()| true).map_err(failed)
        })?;
        let rank = |passage: &Scored| passage.score.max(f32::NEG_INFINITY);
        scored.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        for (place, passage) in scored.iter().enumerate() {
            let mut text = String::new();
            spool.seek(SeekFrom::Start(passage.start)).map_err(failed)?;
            (&spool).take(passage.bytes as u64).read_to_string(&mut text).map_err(failed)?;
            if !output::offer(self.entry(passage, &text, place == 0).as_bytes())? {
                return Ok(());
            }
        }
        output::print(match (self.json, scored.is_empty()) {
            (false, _) => b"",
            (true, true) => b"[]\n",
            (true, false) => b"\n]\n",
        })
    }

    fn entry(&self, &Scored { index, score, .. }: &Scored, text: &str, is_first: bool) -> String {
        if !self.json {
            return format!(
                "{index}\t{score:.6}\t{}\n",
                text.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}")
            );
        }
        format!(
            "{}\n  {}",
            if is_first { "[" } else { "," },
            json!({"index": index, "score": score, "text": text})
        )
    }
}
