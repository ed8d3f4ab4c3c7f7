//! `eggfuse`: runs, times and describes models.

mod bench;
mod compare;
mod embed;
mod generate;
mod inputs;
mod inspect;
mod lines;
mod profile;
mod rerank;
mod run;
mod seeded;
mod token_rates;
mod widen;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use eggfuse_passes::Numerics;
use eggfuse_runtime::Machine;

pub(super) use compare::compare;
pub(super) use inputs::InputArgs;
use inputs::Inputs;

use super::switches::FusionArgs;
use super::{choice, output};
use crate::error::usage;
use crate::options::MAX_THREADS;
use crate::{Backend, Model, Options, Precision, Result};

const EXAMPLES: &str = "\
Examples:
  eggfuse run examples/llama_block.mlir --check
  eggfuse run model.onnx --input input_ids=ids.npy --input attention_mask=mask.npy --output-dir out
  eggfuse bench model.onnx --dim batch=1 --dim sequence=128
  eggfuse generate hf:HuggingFaceTB/SmolLM2-135M-Instruct
  eggfuse embed hf:sentence-transformers/all-MiniLM-L6-v2 lines.txt -o vectors.npy
  eggfuse inspect model.onnx

EGGFUSE_ISA=scalar|avx2|avx2-vnni|avx512|avx512-vnni|amx|neon|neon-dot caps the instruction set.
The exit code is 0 on success, 1 for bad input and 2 for bad usage.";

const TEXT_MODEL: &str = "A model's folder, an .onnx file in one, a .gguf file, or hf:OWNER/NAME[/FILE]";

/// Compiles transformers and runs them on the CPU.
#[derive(Parser)]
#[command(name = "eggfuse", version, after_help = EXAMPLES, args_override_self = true)]
enum Tool {
    Run(run::Run),
    Bench(bench::Bench),
    Generate(generate::Generate),
    Embed(embed::Embed),
    Rerank(rerank::Rerank),
    Inspect(inspect::Inspect),
    /// Print a shell's completions for eggfuse and ir-opt
    #[command(after_help = "Example:\n  source <(eggfuse completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// The model, and how to compile it.
#[derive(Args)]
struct ModelArgs {
    /// IR text, an .onnx or .gguf file, a checkpoint's folder or hf:OWNER/NAME[/FILE]
    model: PathBuf,
    /// What runs the model; all but native are slow, and exist to check it against
    #[arg(long, default_value_t, value_parser = choice::<Backend>(Backend::WORDS))]
    backend: Backend,
    /// With bf16 or int8, products with weights may round their operands [default: f32, but int8 for the activations that meet GGUF's quantised weights]
    #[arg(long, value_parser = choice::<Precision>(Precision::WORDS))]
    precision: Option<Precision>,
    /// The default is one for each physical core
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_THREADS)))]
    threads: Option<u16>,
    #[command(flatten)]
    fusions: FusionArgs,
}

impl ModelArgs {
    /// The model, its inputs, and the time that loading the model took.
    fn load_with_inputs(&self, inputs: &InputArgs) -> Result<(Model, Inputs, Duration)> {
        let start = Instant::now();
        let model = Model::load_with(&self.model, &self.options()?.typical_sizes(inputs.dims.given()))?;
        let loading = start.elapsed();
        model.warnings().for_each(|warning| output::note(format_args!("warning: {warning}")));
        let inputs = inputs.read(&model)?;
        Ok((model, inputs, loading))
    }

    /// What runs the model: `avx512, 2 threads`.
    fn describe(&self, machine: &Machine) -> String {
        match (self.backend, machine.threads()) {
            (Backend::Native, 1) => format!("{}, 1 thread", machine.cpu().isa),
            (Backend::Native, threads) => format!("{}, {threads} threads", machine.cpu().isa),
            (backend, _) => backend.to_string(),
        }
    }

    /// For a command that takes text, and so has no padding in its outputs.
    fn options_for_text(&self) -> Result<Options> {
        if self.fusions.skip_padding {
            output::note("note: --skip-padding has no effect, since this command never computes padding");
        }
        Ok(self.options()?.skip_padding(false))
    }

    fn options(&self) -> Result<Options> {
        let options = self.fusions.options()?;
        for rule in options.rules.iter().filter(|rule| rule.numerics == Numerics::Approximate) {
            let name = &rule.name;
            output::note(format_args!(
                "warning: the rule `{name}` is approximate, so only `ir-opt --approximate` uses it"
            ));
        }
        let options = self.precision.into_iter().fold(options, Options::precision);
        Ok(options.backend(self.backend).threads(self.threads.map_or(0, usize::from)))
    }
}

/// Runs `eggfuse` and gives its exit code. The first argument is the program's name.
pub fn eggfuse(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    super::run(Tool::command(), args.into_iter().map(Into::into).collect(), main)
}

fn main(matches: &ArgMatches) -> Result<()> {
    match Tool::from_arg_matches(matches).map_err(|error| usage(error.to_string()))? {
        Tool::Run(run) => run.run(),
        Tool::Bench(bench) => bench.run(),
        Tool::Generate(generate) => generate.run(),
        Tool::Embed(embed) => embed.run(),
        Tool::Rerank(rerank) => rerank.run(),
        Tool::Inspect(inspect) => inspect.run(),
        Tool::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Tool::command(), "eggfuse", &mut script);
            clap_complete::generate(shell, &mut super::ir_opt::command(), "ir-opt", &mut script);
            output::print(&script)
        }
    }
}
