//! `ir-opt -o FILE.onnx`: its flags, its check and its summary.

use std::path::Path;

use clap::Args;

use super::eggfuse::{InputArgs, compare};
use super::{choice, output, usage};
use crate::export::{Exportable, Saved};
use crate::load::{self, Loaded};
use crate::{Backend, Error, ErrorKind, Model, OnnxOptions, OnnxTarget, Options, Precision, Result, ir};

#[derive(Args)]
#[command(next_help_heading = "Writing ONNX (-o FILE.onnx)")]
pub(super) struct ExportArgs {
    /// Which operators to use [default: standard]
    #[arg(long, value_name = "TARGET", value_parser = choice::<OnnxTarget>(OnnxTarget::WORDS))]
    onnx_target: Option<OnnxTarget>,
    /// The highest opset to write; a fused op that it has no operator for is expanded
    #[arg(long, value_name = "N")]
    opset: Option<u32>,
    /// Run the model and its export, and write nothing unless they agree
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    pub inputs: InputArgs,
}

/// A model as it was read.
pub(super) enum Original<'a> {
    Onnx(&'a Path),
    Module(Loaded),
}

impl ExportArgs {
    pub(super) fn validate(&self, writes_onnx: bool) -> Result<()> {
        if !writes_onnx && (self.onnx_target.is_some() || self.opset.is_some() || self.check) {
            return Err(usage("--onnx-target, --opset and --check need an output whose name ends in .onnx"));
        }
        if self.inputs.names_files() && !self.check {
            return Err(usage("--input and --inputs need --check"));
        }
        Ok(())
    }

    pub(super) fn read(&self, original: &Original<'_>) -> Result<Exportable> {
        let mut options = OnnxOptions::new().target(self.onnx_target.unwrap_or_default());
        if let Some(opset) = self.opset {
            options = options.opset(opset);
        }
        match original {
            Original::Onnx(path) => {
                let (model, source) = load::named_onnx(path)?;
                Exportable::import(&model, source, &options)
            }
            Original::Module(loaded) => Exportable::new(loaded.clone(), &options),
        }
    }

    pub(super) fn write(&self, original: Original<'_>, transformed: &Exportable, path: &Path) -> Result<()> {
        let before = match (&original, &transformed.origin) {
            (Original::Module(loaded), _) => format!("{} ops", loaded.entry()?.all_ops().count()),
            (_, origin) => {
                let graph = origin.as_ref().and_then(|origin| origin.proto().graph.as_ref());
                format!("{} nodes", graph.map_or(0, |graph| graph.node_count()))
            }
        };
        let saved = transformed
            .save(path, |written| if self.check { self.agree(original, written) } else { Ok(()) })?;
        output::note(summary(&before, &saved, path));
        Ok(())
    }

    /// Both run on the reference back end, which fuses nothing.
    fn agree(&self, original: Original<'_>, written: &Path) -> Result<()> {
        let options = Options::new().backend(Backend::Reference);
        let unchecked = |error: Error| match error.kind() {
            ErrorKind::Model => {
                Error::new(ErrorKind::Model, format!("--check cannot run the model: {error}"))
            }
            _ => error,
        };
        let original = match original {
            Original::Onnx(path) => Model::load_with(path, &options),
            Original::Module(loaded) => Model::from_module(&ir::Module::new(loaded), &options),
        };
        let original = original.map_err(unchecked)?;
        let inputs = self.inputs.read(&original)?;
        let expected = original.run(&inputs.views()).map_err(unchecked)?;
        let found = Model::load_with(written, &options).and_then(|export| export.run(&inputs.views()));
        let found =
            found.map_err(|error| Error::new(ErrorKind::Model, format!("the check failed: {error}")))?;
        let agreement = compare(&original, &inputs.views(), &expected, &found, Precision::F32)?;
        output::note(format_args!("check: the export agrees with the original; {agreement}"));
        Ok(())
    }
}

fn summary(before: &str, Saved { report, data }: &Saved, path: &Path) -> String {
    let files = match data {
        Some(data) => format!("{} and {}", path.display(), data.display()),
        None => path.display().to_string(),
    };
    let fused: Vec<_> = report.fused.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let mut lines = vec![
        format!("wrote {files}: {before} before, {} nodes after, opset {}", report.nodes, report.opset),
        format!("fused: {}", if fused.is_empty() { "nothing".into() } else { fused.join(", ") }),
    ];
    lines.extend(
        report.expanded.iter().map(|((kind, why), count)| format!("expanded: {count} {kind}, since {why}")),
    );
    if !report.guards.is_empty() {
        let guards: Vec<_> = report.guards.iter().map(ToString::to_string).collect();
        lines.push(format!("a run fails unless: {}", guards.join(", ")));
    }
    lines.join("\n")
}
