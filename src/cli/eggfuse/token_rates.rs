//! `eggfuse bench CHECKPOINT --prompt-tokens N --new-tokens N`.

use std::time::Instant;

use clap::Args;
use serde_json::json;

use super::ModelArgs;
use crate::error::misfit;
use crate::generate::Cache;
use crate::{Generator, Result};

const RUNS: u32 = 3;

#[derive(Args)]
#[command(next_help_heading = "Token rates of a checkpoint, without sampling")]
#[command(group(clap::ArgGroup::new("rates").args(["prompt_tokens", "new_tokens"]).multiple(true)))]
pub(super) struct TokenRates {
    /// Time reading a prompt of N tokens
    #[arg(long, value_name = "N", conflicts_with_all = ["seconds", "InputArgs"])]
    prompt_tokens: Option<usize>,
    /// Time generating N tokens
    #[arg(long, value_name = "N", conflicts_with_all = ["seconds", "InputArgs"])]
    new_tokens: Option<usize>,
    /// Start each with N tokens in the cache
    #[arg(long, value_name = "N", default_value_t, requires = "rates")]
    depth: usize,
}

impl TokenRates {
    pub(super) fn are_wanted(&self) -> bool {
        self.prompt_tokens.or(self.new_tokens).is_some()
    }

    pub(super) fn report(&self, model: &ModelArgs, runs: Option<u32>, as_json: bool) -> Result<String> {
        let start = Instant::now();
        let generator = Generator::load_with(&model.model, &model.options_for_text()?)?;
        let loading = 1e3 * start.elapsed().as_secs_f64();
        let [prompt, new] = [self.prompt_tokens, self.new_tokens].map(Option::unwrap_or_default);
        let runs = runs.unwrap_or(RUNS);
        let (context, longest) = (generator.context_length(), self.depth.saturating_add(prompt.max(new)));
        if longest > context {
            return Err(misfit(format!("cannot time {longest} tokens: the model's context holds {context}")));
        }
        let tokens: Vec<u32> = (0..generator.vocabulary_size() as u32).cycle().take(longest).collect();
        let (past, tokens) = tokens.split_at(self.depth);
        let mut cache = Cache::new(&generator)?;
        cache.extend(past)?;
        let mut rate = |count, at_once| rate(&mut cache, self.depth, &tokens[..count], at_once, runs);
        let (prompt_rate, new_rate) = (rate(prompt, prompt)?, rate(new, 1)?);
        let machine = generator.decoder.compiler.machine();
        if as_json {
            let figures = json!({
                "prompt_tokens_per_s": prompt_rate,
                "generated_tokens_per_s": new_rate,
                "prompt_tokens": prompt,
                "new_tokens": new,
                "depth": self.depth,
                "runs": runs,
                "load_ms": loading,
                "threads": machine.threads(),
                "isa": machine.cpu().isa.name(),
            });
            return Ok(figures.to_string());
        }
        let line = |what, count, rate: Option<f64>| {
            rate.map_or(String::new(), |rate| format!("{what} of {count} tokens: {rate:.1} tokens/s\n"))
        };
        let (prompt, new) = (line("prompt", prompt, prompt_rate), line("generation", new, new_rate));
        Ok(format!(
            "{prompt}{new}medians of {runs} runs ({}); loaded in {loading:.1} ms",
            model.describe(machine)
        ))
    }
}

/// The median rate of reading `tokens` after the first `depth` of a cache, `at_once` at a time, after one step to warm up.
fn rate(cache: &mut Cache, depth: usize, tokens: &[u32], at_once: usize, runs: u32) -> Result<Option<f64>> {
    if tokens.is_empty() {
        return Ok(None);
    }
    let mut time = |tokens: &[u32]| {
        cache.truncate(depth);
        let start = Instant::now();
        tokens.chunks(at_once).try_for_each(|tokens| cache.extend(tokens)).map(|()| start.elapsed())
    };
    time(&tokens[..at_once])?;
    let mut times = (0..runs).map(|_| time(tokens)).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(Some(tokens.len() as f64 / times[times.len() / 2].as_secs_f64()))
}
