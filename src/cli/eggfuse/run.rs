//! `eggfuse run`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::{Args, ValueEnum};
use eggfuse_formats::arrays;

use super::inputs::InputArgs;
use super::{ModelArgs, compare, profile};
use crate::cli::output;
use crate::error::usage;
use crate::read_files::ReadFiles;
use crate::{Backend, Error, Model, Options, Precision, Result, Tensor};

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
            return Err(usage("the reference back end has no kernels to profile"));
        }
        let (model, inputs, loading) = self.model.load_with_inputs(&self.inputs)?;
        let inputs = inputs.views();
        let read = model.source.files.clone().with(self.inputs.files()).with(&self.model.fusions.rules);
        let saved = self.output_dir.iter().flat_map(|folder| self.output_paths(folder, &model));
        saved.chain(self.trace.clone()).try_for_each(|path| read.refuse(&path))?;
        if self.check && model.general.as_ref().is_some_and(|compiled| compiled.was_loops) {
            return Err(usage(
                "--check compares loops with the graph that they came from, and loop IR has none; check the model \
                 before it is lowered, or compare the outputs of --backend interp",
            ));
        }
        let start = Instant::now();
        let outputs = model.run(&inputs)?;
        let running = start.elapsed();
        if let Some(folder) = &self.output_dir {
            self.save(folder, &model, &outputs, &read)?;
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

        if self.check && self.model.backend == Backend::Reference {
            output::note("note: --check has no effect, since it compares with the reference back end");
        } else if self.check {
            let reference = Model::load_with(
                &self.model.model,
                &Options::new().backend(Backend::Reference).skip_padding(self.model.fusions.skip_padding),
            )?;
            let expected = reference.run(&inputs)?;
            let has_blocks = model.with_run(&inputs, |run| Ok(run.compiled.fusions.has_blocks()))?;
            let precision =
                self.model.precision.unwrap_or(if has_blocks { Precision::Int8 } else { Precision::F32 });
            let agreement = compare::compare(&reference, &inputs, &expected, &outputs, precision)?;
            output::print(format!("check: agrees with the reference; {agreement}\n").as_bytes())?;
        }
        if is_profiled {
            let steps = profile::measure(&model, &inputs)?;
            if self.profile {
                output::print(profile::table(&steps, model.compiler.machine()).as_bytes())?;
            }
            if let Some(path) = &self.trace {
                output::write_file(path, profile::trace(&steps).as_bytes(), &read)?;
            }
        }
        Ok(())
    }

    fn output_paths(&self, folder: &Path, model: &Model) -> Vec<PathBuf> {
        let extension = match self.output_format {
            Format::Npy => "npy",
            Format::Pb => "pb",
        };
        (0..model.outputs().len()).map(|index| folder.join(format!("output_{index}.{extension}"))).collect()
    }

    fn save(&self, folder: &Path, model: &Model, outputs: &[Tensor], read: &ReadFiles) -> Result<()> {
        std::fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder.display(), cause))?;
        for ((info, tensor), path) in
            model.outputs().iter().zip(outputs).zip(self.output_paths(folder, model))
        {
            let bytes = match self.output_format {
                Format::Npy => arrays::npy_bytes(tensor.as_ir()),
                Format::Pb => arrays::proto_bytes(info.name(), tensor.as_ir()),
            };
            output::write_file(&path, &bytes, read)?;
        }
        Ok(())
    }
}
