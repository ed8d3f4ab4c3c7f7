//! `ir-opt -o FILE.onnx`: its flags, its check and its summary.

use std::path::Path;

use clap::Args;
use eggfuse_passes::FusionOptions;

use super::eggfuse::{InputArgs, compare};
use super::{choice, output};
use crate::error::{invalid, usage};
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
    /// Write no nodes for the shapes that the fused operators cannot take; a run on those fails
    #[arg(long)]
    no_fallback: bool,
    /// Run the model and its export, and write nothing unless they agree
    #[arg(long)]
    pub check: bool,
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
        if !writes_onnx
            && (self.onnx_target.is_some() || self.opset.is_some() || self.no_fallback || self.check)
        {
            return Err(usage(
                "--onnx-target, --opset, --no-fallback and --check need an output whose name ends in .onnx",
            ));
        }
        if self.inputs.names_files() && !self.check {
            return Err(usage("--input and --inputs need --check"));
        }
        Ok(())
    }

    pub(super) fn read(&self, original: &Original<'_>, fusion: &FusionOptions) -> Result<Exportable> {
        let mut options =
            OnnxOptions::new().target(self.onnx_target.unwrap_or_default()).fallback(!self.no_fallback);
        if let Some(opset) = self.opset {
            options = options.opset(opset);
        }
        match original {
            Original::Onnx(path) => {
                let (model, source) = load::named_onnx(path)?;
                Exportable::import(&model, source, &options, fusion)
            }
            Original::Module(loaded) => Exportable::new(loaded.clone(), &options),
        }
    }

    pub(super) fn write(&self, original: Original<'_>, transformed: &Exportable, path: &Path) -> Result<()> {
        let Saved { report, data } = transformed.save(
            path,
            Box::new(|written| if self.check { self.agree(original, written) } else { Ok(()) }),
        )?;
        let data = data.map_or(String::new(), |data| format!(" and {}", data.display()));
        output::note(format_args!("wrote {}{data}: {report}", path.display()));
        Ok(())
    }

    /// Both run on the reference back end, which fuses nothing.
    fn agree(&self, original: Original<'_>, written: &Path) -> Result<()> {
        let options = Options::new().backend(Backend::Reference);
        let unchecked = |error: Error| match error.kind() {
            ErrorKind::Model => invalid(format!("--check cannot run the model: {error}")),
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
        let found = found.map_err(|error| invalid(format!("the check failed: {error}")))?;
        let agreement = compare(&original, &inputs.views(), &expected, &found, Precision::F32)?;
        output::note(format_args!("check: the export agrees with the original; {agreement}"));
        Ok(())
    }
}
