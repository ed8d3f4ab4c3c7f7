//! Building, parsing, walking, transforming and printing the IR.

mod builder;
mod op;
mod pass;
mod size;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, mpsc};

use eggfuse_formats::onnx::{self, ImportError};
use eggfuse_passes::FusionOptions;

use crate::error::{invalid, usage};
use crate::export::Exportable;
use crate::host::shielded;
use crate::load::{self, Loaded, NamedText};
use crate::pipeline::{self, Configured};
use crate::{OnnxOptions, OnnxReport, Options, Result};
pub use builder::Builder;
pub use op::{Attribute, Op, Value};
pub use pass::Pass;
pub use size::Size;

/// A verified module, at any level. It displays as IR text that [`Module::parse`] reads back.
///
/// ```
/// let mut module = eggfuse::ir::Module::parse(
///     "func.func @main(%x: tensor<n x f32>) {
///        %unused = prim.exp %x
///        %y = prim.neg %x
///        return %y
///      }",
/// )?;
/// module.run_passes("dce")?;
/// assert!(module.to_string().contains("%0 = prim.neg %x : tensor<n x f32>"));
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    pub(crate) loaded: Loaded,
    origin: Option<Origin>,
    /// What the passes so far warned of.
    warnings: Vec<String>,
}

/// The ONNX model that a module was read from, and the passes since.
#[derive(Clone)]
struct Origin {
    model: onnx::Model,
    passes: Vec<eggfuse_ir::Pass>,
    /// What the fusions among them were given.
    fusion: FusionOptions,
}

impl Module {
    /// Reads IR text. Relative paths of weights start from the working directory.
    pub fn parse(text: &str) -> Result<Module> {
        shielded(|| NamedText::new("<text>".into(), text.into()).parse(None).map(Module::new))
    }

    /// Reads a model as [`Model::load`](crate::Model::load) does. Relative paths of weights start from its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Module> {
        shielded(|| {
            let path = &load::locate(path.as_ref())?;
            if onnx::is_model(path) {
                let (model, source) = load::named_onnx(path)?;
                return Module::import(model, source);
            }
            load::model(path).map(Module::new)
        })
    }

    /// Reads an ONNX model that has no external data.
    pub fn from_onnx_bytes(bytes: impl Into<Vec<u8>>) -> Result<Module> {
        shielded(|| {
            let model = onnx::Model::from_bytes(bytes.into()).map_err(invalid)?;
            Module::import(model, NamedText::named("<bytes>"))
        })
    }

    pub(crate) fn new(loaded: Loaded) -> Module {
        Module { loaded, origin: None, warnings: Vec::new() }
    }

    fn import(model: onnx::Model, source: NamedText) -> Result<Module> {
        let loaded = match model.import_with_defaults() {
            Ok(module) => Loaded { module, source, weights: model.weights() },
            Err(ImportError::Invalid(error)) => return Err(invalid(error)),
            // The nodes whose shapes depend on the inputs stay opaque, so that the model can still be written back.
            Err(_) => {
                Exportable::import(&model, source, &OnnxOptions::new(), &FusionOptions::default())?.loaded
            }
        };
        Ok(Module {
            origin: Some(Origin { model, passes: Vec::new(), fusion: FusionOptions::default() }),
            ..Module::new(loaded)
        })
    }

    /// Runs passes, named as for `ir-opt --pass-pipeline`: `"canonicalize,cse"`, `"fuse{approximate=true},lower"`.
    /// After an error the module is as it was.
    pub fn run_passes(&mut self, pipeline: &str) -> Result<()> {
        self.run_passes_with(pipeline, &Options::new())
    }

    /// As [`Module::run_passes`], with the rules and the fusion switches of `options`.
    pub fn run_passes_with(&mut self, pipeline: &str, options: &Options) -> Result<()> {
        self.run_passes_among(pipeline, options, &[])
    }

    /// As [`Module::run_passes_with`], and the pipeline may name passes of one's `own`. It must name each.
    pub fn run_passes_among(&mut self, pipeline: &str, options: &Options, own: &[Pass]) -> Result<()> {
        let (sender, warnings) = mpsc::channel();
        let of_padding = sender.clone();
        // Nobody listens when the passes run again for an export.
        let configured = Configured {
            on_fusion: Arc::new(move |function, report| {
                drop(sender.send(pipeline::warning(&function.name, &report)))
            }),
            on_padding: Arc::new(move |_, (_, warning)| drop(of_padding.send(warning))),
            own: own.iter().map(|pass| pass.0.clone()).collect(),
            ..Configured::of(&options.over(&self.loaded.module)?)?
        };
        let passes = pipeline::parse(pipeline, &configured)?;
        if let Some(idle) = own.iter().find(|own| passes.iter().all(|pass| pass.name != own.0.name)) {
            let message = format!("the pass pipeline `{pipeline}` does not name `{}`", idle.0.name);
            return Err(usage(message));
        }
        let used = configured.fusion;
        self.loaded.module = transformed(&self.loaded, &passes)?;
        self.warnings.extend(warnings.try_iter().flatten());
        if let Some(origin) = &mut self.origin {
            if passes.iter().any(|pass| pass.name == pipeline::FUSION) {
                let rules = [&origin.fusion.rules[..], &used.rules].concat();
                origin.fusion = FusionOptions { rules, ..used };
            }
            origin.passes.extend(passes);
        }
        Ok(())
    }

    /// Every op of every function, those in regions too.
    pub fn ops(&self) -> impl Iterator<Item = Op> {
        self.loaded.module.functions.iter().flat_map(|function| {
            let owner = op::Owner::new();
            function.all_ops().map(move |op| owner.op(function, op))
        })
    }

    /// What `ir-opt --fuse --explain` would say: what fuses, by which rules, and why near misses do not.
    /// The text is for people, and may change.
    pub fn explain(&self, options: &Options) -> Result<String> {
        let (sender, reports) = mpsc::channel();
        let mut configured = Configured::of(&options.over(&self.loaded.module)?)?;
        configured.fusion.explain = true;
        configured.on_fusion = Arc::new(move |_, report| {
            drop(sender.send(report.explanation.map(|explanation| explanation.to_string())))
        });
        transformed(&self.loaded, &pipeline::parse("fuse", &configured)?)?;
        Ok(reports.try_iter().flatten().collect())
    }

    /// The module as a self-contained ONNX model. It is an error if that takes more than 2 GB, or if the module has
    /// been lowered. A module that was read from ONNX keeps that model's interface and metadata.
    ///
    /// ```
    /// use eggfuse::OnnxOptions;
    /// use eggfuse::ir::Module;
    ///
    /// let mut module = Module::parse(
    ///     "func.func @main(%x: tensor<n x f32>) {
    ///        %gate = prim.sigmoid %x
    ///        %y = prim.mul %x, %gate
    ///        return %y
    ///      }",
    /// )?;
    /// module.run_passes("fuse")?;
    /// let bytes = module.to_onnx(&OnnxOptions::new())?;
    /// assert!(Module::from_onnx_bytes(bytes)?.to_string().contains("nn.silu"));
    /// # Ok::<(), eggfuse::Error>(())
    /// ```
    pub fn to_onnx(&self, options: &OnnxOptions) -> Result<Vec<u8>> {
        self.to_onnx_with_report(options).map(|(bytes, _)| bytes)
    }

    /// As [`Module::to_onnx`], with what `ir-opt` would report.
    pub fn to_onnx_with_report(&self, options: &OnnxOptions) -> Result<(Vec<u8>, OnnxReport)> {
        shielded(|| self.exportable(options)?.to_bytes())
    }

    /// Writes the module as an ONNX file, which appears whole or not at all. It may be the ONNX file that the module
    /// was read from, but no other file that it was.
    /// Large weights go to a second file, named as the first with `.data` added.
    ///
    /// ```no_run
    /// use eggfuse::{OnnxOptions, OnnxTarget};
    ///
    /// let mut module = eggfuse::ir::Module::load("model.onnx")?;
    /// module.run_passes("fuse")?;
    /// module.save_onnx("fused.onnx", &OnnxOptions::new().target(OnnxTarget::OnnxRuntime))?;
    /// # Ok::<(), eggfuse::Error>(())
    /// ```
    pub fn save_onnx(&self, path: impl AsRef<Path>, options: &OnnxOptions) -> Result<()> {
        self.save_onnx_with_report(path, options).map(drop)
    }

    /// As [`Module::save_onnx`], with what `ir-opt` would report.
    pub fn save_onnx_with_report(&self, path: impl AsRef<Path>, options: &OnnxOptions) -> Result<OnnxReport> {
        shielded(|| Ok(self.exportable(options)?.save(path.as_ref(), Box::new(|_| Ok(())))?.report))
    }

    /// An import for running loses what an export must keep, such as which weights a caller may override. So the
    /// passes run again, on an import that is for export.
    fn exportable(&self, options: &OnnxOptions) -> Result<Exportable> {
        let mut exportable = match &self.origin {
            Some(origin) => {
                Exportable::import(&origin.model, self.loaded.source.clone(), options, &origin.fusion)?
            }
            None => Exportable::new(self.loaded.clone(), options)?,
        };
        let passes = self.origin.as_ref().map_or(&[][..], |origin| &origin.passes);
        exportable.loaded.module = transformed(&exportable.loaded, passes)?;
        exportable.warnings.clone_from(&self.warnings);
        Ok(exportable)
    }
}

fn transformed(loaded: &Loaded, passes: &[eggfuse_ir::Pass]) -> Result<eggfuse_ir::Module> {
    let mut module = loaded.module.clone();
    shielded(|| module.run_passes(passes, |_| ())).map_err(|error| loaded.source.error(error))?;
    Ok(module)
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        shielded(|| self.loaded.printable().fmt(f))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("source", &self.loaded.source.name).finish_non_exhaustive()
    }
}
