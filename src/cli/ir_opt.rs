//! `ir-opt`: reads a model, runs passes and prints the IR.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser};
use eggfuse_formats::onnx;
use eggfuse_ir::{Pass, PassReport, PrintOptions};

use super::export::{ExportArgs, Original};
use super::fusion::{Fusion, RuleArgs};
use super::switches::FusionArgs;
use super::{STANDARD_INPUT, expectations, memory_plan, output};
use crate::error::{invalid, usage};
use crate::load::{self, Loaded, NamedText};
use crate::pipeline::Configured;
use crate::read_files::ReadFiles;
use crate::{Error, Result, pipeline};

const EXAMPLES: &str = "\
Examples:
  ir-opt model.onnx                       print a model as IR
  ir-opt model.onnx --fuse -o fused.mlir  see what fuses
  ir-opt model.onnx --fuse -o fused.onnx  fuse for another runtime
  ir-opt model.onnx --fuse --explain -o /dev/null
  ir-opt examples/gelu.mlir --fuse --lower --print-ir-after-all
  ir-opt --pass-pipeline='builtin.module(canonicalize,cse)' < in.mlir
  ir-opt in.mlir --print-generic | mlir-opt --allow-unregistered-dialect | ir-opt -

The exit code is 0 on success, 1 for bad input and 2 for bad usage.";

const SEPARATOR: &str = "// -----";
const PASS_PIPELINE: &str = "pass-pipeline";

/// Reads a model, runs passes on it in the order given, and prints its IR.
#[derive(Parser)]
#[command(name = "ir-opt", version, after_help = EXAMPLES, args_override_self = true)]
struct Options {
    /// IR text, an .onnx or .gguf file, a checkpoint's folder or hf:OWNER/NAME[/FILE]; - reads IR text from standard input
    #[arg(default_value = "-")]
    model: PathBuf,
    /// Write to FILE instead of standard output; as an ONNX model if its name ends in .onnx
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print MLIR's generic syntax
    #[arg(long)]
    print_generic: bool,
    /// Print where each op came from
    #[arg(long)]
    print_locations: bool,
    /// Print the IR to standard error after each pass
    #[arg(long)]
    print_ir_after_all: bool,
    /// Print the time of each step to standard error
    #[arg(long)]
    timing: bool,
    /// Treat the parts between `// -----` lines as separate inputs
    #[arg(long)]
    split_input_file: bool,
    /// Succeed if the errors are those in `// expected-error {{...}}` comments
    #[arg(long)]
    verify_diagnostics: bool,
    /// Print the arena instead of the IR: where each temporary lies, and when
    #[arg(long, value_name = "STYLE", num_args = 0..=1, require_equals = true, default_missing_value = "text")]
    print_memory_plan: Option<memory_plan::Style>,
    #[command(flatten)]
    fusions: FusionArgs,
    #[command(flatten)]
    export: ExportArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

/// Runs `ir-opt` and gives its exit code. The first argument is the program's name.
pub fn ir_opt(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    super::run(command(), args.into_iter().map(Into::into).collect(), main)
}

fn main(matches: &ArgMatches) -> Result<()> {
    let options = Options::from_arg_matches(matches).map_err(|error| usage(error.to_string()))?;
    let choices = options.fusions.options()?.typical_sizes(options.export.inputs.dims.given());
    let fusion = Fusion::new(&options.rules, &choices);
    if let Some(list) = fusion.rule_list() {
        return output::print(list.as_bytes());
    }
    // Bad usage is reported before the model is read.
    fusion
        .expect_among(&requested_passes(matches, &fusion.passes(&choices)?)?, options.fusions.skip_padding)?;
    Driver { options, choices, matches, fusion, times: Vec::new(), read: ReadFiles::default() }.run()
}

/// The flags that ask for passes. The value of each is a pipeline, which for all but the last is its own name.
fn pass_flags() -> Vec<Arg> {
    let flag = |name: &'static str, doc: &'static str, heading: &'static str| {
        Arg::new(name).long(name).help(doc).help_heading(heading).action(ArgAction::Append)
    };
    let bare = |name, doc, heading| flag(name, doc, heading).num_args(0).default_missing_value(name);
    let pipelines = pipeline::PIPELINES.iter().map(|pipeline| bare(pipeline.name, pipeline.doc, "Pipelines"));
    let passes =
        pipeline::all(&Configured::default()).into_iter().map(|pass| bare(pass.name, pass.doc, "Passes"));
    let listed =
        flag(PASS_PIPELINE, "Run passes and pipelines by name, with commas between them", "Pipelines");
    pipelines.chain(passes).chain([listed.value_name("NAMES")]).collect()
}

pub(super) fn command() -> Command {
    Options::command().args(pass_flags())
}

fn requested_passes(matches: &ArgMatches, configured: &Configured) -> Result<Vec<Pass>> {
    let mut requests = Vec::new();
    for flag in pass_flags() {
        let id = flag.get_id().as_str();
        if let (Some(positions), Some(values)) = (matches.indices_of(id), matches.get_many::<String>(id)) {
            requests.extend(positions.zip(values));
        }
    }
    requests.sort();
    let pipelines: Result<Vec<_>> =
        requests.iter().map(|(_, names)| pipeline::parse(names, configured)).collect();
    Ok(pipelines?.concat())
}

struct Driver<'a> {
    options: Options,
    /// The rules and the switches.
    choices: crate::Options,
    matches: &'a ArgMatches,
    fusion: Fusion,
    times: Vec<(&'static str, Duration)>,
    /// What the output may not replace.
    read: ReadFiles,
}

impl Driver<'_> {
    fn run(mut self) -> Result<()> {
        let destination = self.options.output.take().filter(|path| path != Path::new("-"));
        self.options.export.validate(destination.as_deref().is_some_and(onnx::has_model_name))?;
        let model = load::locate(&self.options.model)?;
        match destination {
            Some(path) if onnx::has_model_name(&path) => self.export(&model, &path)?,
            Some(path) => {
                let text = self.printed(&model)?;
                let read = std::mem::take(&mut self.read).with(&self.options.fusions.rules);
                output::write_file(&path, text.as_bytes(), &read)?;
            }
            None => output::print(self.printed(&model)?.as_bytes())?,
        }
        self.fusion.report();
        if self.options.timing {
            self.report_times();
        }
        Ok(())
    }

    fn printed(&mut self, model: &Path) -> Result<String> {
        let text = if onnx::is_model(model) || load::is_checkpoint(model) {
            self.imported(model)?
        } else {
            self.text(model)?
        };
        Ok(self.fusion.drawing().unwrap_or(text))
    }

    fn export(&mut self, model: &Path, path: &Path) -> Result<()> {
        let Options { split_input_file, verify_diagnostics, print_memory_plan, .. } = self.options;
        if split_input_file || verify_diagnostics || print_memory_plan.is_some() || self.fusion.draws() {
            return Err(usage(
                "--split-input-file, --verify-diagnostics, --print-memory-plan and --dot do not write ONNX",
            ));
        }
        let start = Instant::now();
        let original = match model {
            _ if onnx::is_model(model) => Original::Onnx(model),
            _ if model == Path::new("-") => Original::Module(read_stdin()?.parse(None)?),
            _ => Original::Module(load::model(model)?),
        };
        let mut exportable = self.options.export.read(&original, &self.fusion.options(&self.choices)?)?;
        let files = &mut exportable.loaded.source.files;
        *files = files.clone().with(&self.options.fusions.rules).with(self.options.export.inputs.files());
        self.times.push(("(read)", start.elapsed()));
        self.run_passes(&mut exportable.loaded)?;
        let start = Instant::now();
        self.options.export.write(original, &exportable, path)?;
        self.times.push(("(write)", start.elapsed()));
        Ok(())
    }

    fn imported(&mut self, path: &Path) -> Result<String> {
        if self.options.split_input_file || self.options.verify_diagnostics {
            return Err(usage("--split-input-file and --verify-diagnostics need IR text"));
        }
        self.transform(|| load::model(path))
    }

    /// Every part is tried, so that one run shows each part's error.
    fn text(&mut self, path: &Path) -> Result<String> {
        let file = (path != Path::new("-")).then_some(path);
        let source = file.map_or_else(read_stdin, NamedText::read)?;
        if !self.options.split_input_file {
            return self.part(source, file);
        }
        let (mut printed, mut failed) = (Vec::new(), 0);
        for part in split(&source) {
            match self.part(part, file) {
                Ok(text) => printed.push(text),
                Err(error) => {
                    output::note(error.report());
                    failed += 1;
                }
            }
        }
        if failed > 0 {
            let message =
                format!("{failed} of the {} parts of {} failed", failed + printed.len(), source.name);
            return Err(invalid(message));
        }
        Ok(printed.join(&format!("{SEPARATOR}\n")))
    }

    fn part(&mut self, source: NamedText, file: Option<&Path>) -> Result<String> {
        if !self.options.verify_diagnostics {
            return self.transform(|| source.parse(file));
        }
        let outcome = self.transform(|| source.clone().parse(file));
        expectations::check(&source, outcome.as_ref().err().cloned())?;
        Ok(outcome.unwrap_or_default())
    }

    /// Loads, runs the passes and prints.
    fn transform(&mut self, load: impl FnOnce() -> Result<Loaded>) -> Result<String> {
        // Fingerprints come before the passes, so that what is printed after each has them too.
        let read = || load().map(|loaded| Loaded { module: loaded.printable(), ..loaded });
        let loaded = self.timed("(read)", read)?;
        self.transform_loaded(loaded)
    }

    fn transform_loaded(&mut self, mut loaded: Loaded) -> Result<String> {
        let prints_ir = self.options.print_memory_plan.is_none() && !self.fusion.draws();
        let (files, is_text) = (loaded.source.files.clone(), !loaded.source.text.is_empty());
        let files = if is_text && prints_ir { files.without_own() } else { files };
        self.read = std::mem::take(&mut self.read).with(files.iter());
        self.run_passes(&mut loaded)?;
        if let Some(style) = self.options.print_memory_plan {
            return memory_plan::render(
                loaded,
                self.choices.padding(),
                &self.options.export.inputs.dims,
                style,
            );
        }
        let style = self.style();
        Ok(self.timed("(print)", || eggfuse_ir::print(&loaded.module, style)))
    }

    fn style(&self) -> PrintOptions {
        PrintOptions { locations: self.options.print_locations, generic: self.options.print_generic }
    }

    fn run_passes(&mut self, Loaded { module, source, .. }: &mut Loaded) -> Result<()> {
        let style = self.style();
        let mut verifying = Duration::ZERO;
        let dims = &self.options.export.inputs.dims;
        let configured = self.fusion.passes(&self.choices.over(module)?)?;
        // A memory plan and a check refuse such a name themselves.
        if self.options.print_memory_plan.is_none() && !self.options.export.check {
            let mistakes: Option<Vec<_>> =
                module.functions.iter().map(|function| dims.bindings(function).err()).collect();
            mistakes
                .iter()
                .flatten()
                .take(1)
                .for_each(|mistake| output::note(format_args!("warning: {mistake}")));
        }
        let passes = requested_passes(self.matches, &configured)?;
        let observe = |report: PassReport<'_>| {
            self.times.push((report.pass.name, report.running));
            verifying += report.verifying;
            if self.options.print_ir_after_all {
                let text = eggfuse_ir::print(report.module, style);
                output::note(format_args!(
                    "// -----// IR Dump After {} //----- //\n{text}",
                    report.pass.name
                ));
            }
        };
        let failure = |error| source.error(error);
        module.run_passes(&passes, observe).map_err(failure)?;
        if let Some(pass) = self.fusion.foresight(configured, &passes) {
            module.clone().run_passes(&[pass], |_| ()).map_err(failure)?;
        }
        self.times.push(("(verify)", verifying));
        Ok(())
    }

    fn timed<T>(&mut self, step: &'static str, run: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = run();
        self.times.push((step, start.elapsed()));
        result
    }

    fn report_times(&self) {
        let total: Duration = self.times.iter().map(|&(_, time)| time).sum();
        for (step, time) in self.times.iter().chain([&("total", total)]) {
            let (milliseconds, percent) = (1e3 * time.as_secs_f64(), 1e2 * time.div_duration_f64(total));
            output::note(format_args!("{milliseconds:10.3} ms {percent:5.1}%  {step}"));
        }
    }
}

fn read_stdin() -> Result<NamedText> {
    if io::stdin().is_terminal() {
        output::note("note: reading IR text from standard input; see --help");
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|cause| Error::io("read", "standard input", cause))?;
    let files = ReadFiles::of_model(Path::new(STANDARD_INPUT));
    Ok(NamedText { files, ..NamedText::decode("<stdin>".into(), bytes)? })
}

/// The parts between separators, each after as many empty lines as keep its line numbers.
fn split(source: &NamedText) -> impl Iterator<Item = NamedText> {
    let mut lines = source.text.split_inclusive('\n').enumerate().peekable();
    std::iter::from_fn(move || {
        let mut text = "\n".repeat(lines.peek()?.0);
        text.extend(lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != SEPARATOR));
        Some(NamedText { name: source.name.clone(), text, files: source.files.clone() })
    })
}
