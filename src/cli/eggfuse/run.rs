//! `eggfuse run`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::{Args, ValueEnum};
use eggfuse_formats::arrays;

use super::inputs::InputArgs;
use super::{ModelArgs, compare, profile};
use crate::cli::output;
use crate::{Backend, Error, Model, Result, Tensor};

const EXAMPLES: &str = "\
Examples:
  eggfuse run examples/llama_block.mlir --dim sequence=128 --check
  eggfuse run model.onnx --input inputs.npz --output-dir out
  eggfuse run model.onnx --profile --trace trace.json";

/// Run a model once, and print or save its outputs
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Run {
    #[command(flatten)]
    model: ModelArgs,
    /// Write the outputs to DIR as output_0, output_1 and so on
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// NumPy's format, or ONNX's TensorProto
    #[arg(long, value_enum, default_value_t = Format::Npy)]
    output_format: Format,
    /// Compare the outputs with those of the reference back end
    #[arg(long)]
    check: bool,
    /// Print the time, GFLOP/s and GB/s of each kernel in a warm run
    #[arg(long)]
    profile: bool,
    /// Write that run's timeline to FILE, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    inputs: InputArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Npy,
    Pb,
}

impl Run {
    pub(super) fn run(self) -> Result<()> {
        let is_profiled = self.profile || self.trace.is_some();
        if is_profiled && self.model.backend == Backend::Reference {
            return Err(crate::cli::usage("the reference back end has no kernels to profile"));
        }
        let (model, inputs, loading) = self.model.load_with_inputs(&self.inputs)?;
        let inputs = inputs.views();
        let start = Instant::now();
        let outputs = model.run(&inputs)?;
        let running = start.elapsed();
        if let Some(folder) = &self.output_dir {
            self.save(folder, &model, &outputs)?;
        }

        let mut report = String::new();
        for (info, tensor) in model.outputs().iter().zip(&outputs) {
            let _ = writeln!(report, "{} = {tensor:?}", info.name().escape_debug());
        }
        if self.model.backend != Backend::Reference {
            let fused = model.with_run(&inputs, |run| Ok(run.compiled.fusions.to_string()))?;
            let _ = writeln!(report, "fused: {fused}");
        }
        let (loading, running) = (1e3 * loading.as_secs_f64(), 1e3 * running.as_secs_f64());
        let _ = writeln!(
            report,
            "time: {loading:.1} ms to load, {running:.2} ms for the first run ({})",
            self.model.describe(model.compiler.machine())
        );
        output::print(report.as_bytes())?;

        if self.check {
            let reference =
                Model::load_with(&self.model.model, &self.model.options().backend(Backend::Reference))?;
            let agreement =
                compare::compare(model.outputs(), &reference.run(&inputs)?, &outputs, self.model.precision)?;
            output::print(format!("check: agrees with the reference; {agreement}\n").as_bytes())?;
        }
        if is_profiled {
            let steps = profile::measure(&model, &inputs)?;
            if self.profile {
                output::print(profile::table(&steps).as_bytes())?;
            }
            if let Some(path) = &self.trace {
                output::write_file(path, profile::trace(&steps).as_bytes())?;
            }
        }
        Ok(())
    }

    fn save(&self, folder: &Path, model: &Model, outputs: &[Tensor]) -> Result<()> {
        std::fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder.display(), cause))?;
        for (index, (info, tensor)) in model.outputs().iter().zip(outputs).enumerate() {
            let (extension, bytes) = match self.output_format {
                Format::Npy => ("npy", arrays::npy_bytes(tensor.as_ir())),
                Format::Pb => ("pb", arrays::proto_bytes(info.name(), tensor.as_ir())),
            };
            output::write_file(&folder.join(format!("output_{index}.{extension}")), &bytes)?;
        }
        Ok(())
    }
}
