//! `eggfuse bench`.

use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use super::ModelArgs;
use super::inputs::InputArgs;
use super::token_rates::TokenRates;
use crate::cli::output;
use crate::{Result, Tensor};

const EXAMPLES: &str = "\
Examples:
  eggfuse bench model.onnx --dim batch=1 --dim sequence=128
  eggfuse bench model.onnx --inputs test_data_set_0 --threads 2 --runs 100 --json
  eggfuse bench SmolLM2-135M-Instruct --prompt-tokens 256 --new-tokens 64";

/// More timings than this would only take memory.
const MOST_RUNS: usize = 1_000_000;

/// Time a model
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Bench {
    #[command(flatten)]
    model: ModelArgs,
    /// Run for about this long, and at least five times
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Run exactly N times
    #[arg(long, value_name = "N", conflicts_with = "seconds", value_parser = clap::value_parser!(u32).range(1..=MOST_RUNS as i64))]
    runs: Option<u32>,
    /// Print the figures as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    token_rates: TokenRates,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds")
}

fn milliseconds(time: Duration) -> f64 {
    1e3 * time.as_secs_f64()
}

impl Bench {
    pub(super) fn run(self) -> Result<()> {
        if self.token_rates.are_wanted() {
            let report = self.token_rates.report(&self.model, self.runs, self.json)?;
            return output::print(format!("{report}\n").as_bytes());
        }
        let (model, inputs, loading) = self.model.load_with_inputs(&self.inputs)?;
        let inputs = inputs.views();
        let start = Instant::now();
        let mut outputs = model.run(&inputs)?;
        let first_result = loading + start.elapsed();

        let mut places: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
        let times = self.time(|| model.run_into(&inputs, &mut places))?;
        let (arena, peak_live) = model.with_run(&inputs, |run| run.arena_use())?;
        let [median, least] = [times[times.len() / 2], times[0]].map(milliseconds);
        let report = if self.json {
            let machine = model.compiler.machine();
            json!({
                "median_ms": median,
                "min_ms": least,
                "runs": times.len(),
                "first_result_ms": milliseconds(first_result),
                "arena_bytes": arena,
                "peak_live_bytes": peak_live,
                "threads": machine.threads(),
                "isa": machine.cpu().isa.name(),
            })
            .to_string()
        } else {
            format!(
                "median {median:.3} ms, least {least:.3} ms, in {} runs ({})\nfirst result after {:.1} ms\n\
                 arena {arena} bytes, of which at most {peak_live} are live at once",
                times.len(),
                self.model.describe(model.compiler.machine()),
                milliseconds(first_result),
            )
        };
        output::print(format!("{report}\n").as_bytes())
    }

    /// The times of repeated calls, sorted.
    fn time(&self, mut call: impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
        const LEAST_RUNS: usize = 5;
        let (begun, mut times) = (Instant::now(), Vec::with_capacity(self.runs.unwrap_or(0) as usize));
        let is_done = |count: usize| match self.runs {
            Some(runs) => count == runs as usize,
            None => count == MOST_RUNS || (count >= LEAST_RUNS && begun.elapsed() >= self.seconds),
        };
        while !is_done(times.len()) {
            let start = Instant::now();
            call()?;
            times.push(start.elapsed());
        }
        times.sort_unstable();
        Ok(times)
    }
}
