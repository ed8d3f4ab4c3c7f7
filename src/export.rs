//! Writing a module as an ONNX model.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use eggfuse_formats::onnx::export::{Export, Fallback, Report, makes_assumptions};
use eggfuse_formats::onnx::{self, ImportError};
use eggfuse_ir::Module;
use eggfuse_passes::FusionOptions;

use crate::error::{invalid, usage};
use crate::export_report::counted;
use crate::load::{Loaded, NamedText};
use crate::options::choices;
use crate::replace::{self, Replacement};
use crate::{Error, OnnxReport, Result, pipeline};

/// Weights of more than this go to external data.
const MAX_EMBEDDED_BYTES: usize = 256 << 20;

choices! {
    /// Which operators an exported model may use.
    OnnxTarget {
        /// ONNX's own, for any runtime or toolchain.
        #[default]
        Standard "standard",
        /// Also those of the domain `com.microsoft`, where ONNX Runtime's CPU provider runs them faster.
        OnnxRuntime "onnxruntime",
    }
}

/// Choices for writing a module as ONNX.
///
/// ```
/// use eggfuse::{OnnxOptions, OnnxTarget};
///
/// let options = OnnxOptions::new().target("onnxruntime".parse::<OnnxTarget>()?).opset(20);
/// # Ok::<(), eggfuse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OnnxOptions {
    target: OnnxTarget,
    opset: Option<i64>,
    fallback: bool,
}

impl Default for OnnxOptions {
    fn default() -> OnnxOptions {
        OnnxOptions { target: OnnxTarget::default(), opset: None, fallback: true }
    }
}

impl OnnxOptions {
    /// The defaults: standard operators, at the lowest opset that has every one needed.
    pub fn new() -> OnnxOptions {
        OnnxOptions::default()
    }

    /// Which operators may be used.
    pub fn target(self, target: OnnxTarget) -> OnnxOptions {
        OnnxOptions { target, ..self }
    }

    /// The highest opset to write, 7 or more. A fused op that it has no operator for is written as its expansion.
    pub fn opset(self, opset: u32) -> OnnxOptions {
        OnnxOptions { opset: Some(opset.into()), ..self }
    }

    /// Whether the model gets nodes for the shapes that its fused operators cannot take, as it does by default.
    /// Without them it is smaller, and a run on such shapes fails.
    pub fn fallback(self, fallback: bool) -> OnnxOptions {
        OnnxOptions { fallback, ..self }
    }
}

/// Is given a finished model under a temporary name.
type Check<'a> = Box<dyn FnOnce(&Path) -> Result<()> + 'a>;

/// A module that is to be written as ONNX.
pub(crate) struct Exportable {
    pub loaded: Loaded,
    /// The model that it was imported from.
    pub origin: Option<onnx::Model>,
    options: onnx::export::Options,
    /// The size of what was read, with its unit.
    before: String,
    /// What the passes warned of.
    pub warnings: Vec<String>,
}

impl Exportable {
    pub(crate) fn new(loaded: Loaded, options: &OnnxOptions) -> Result<Exportable> {
        let lowest = *onnx::export::OPSETS.start();
        if let Some(opset) = options.opset.filter(|&opset| opset < lowest) {
            return Err(usage(format!("expected an opset of {lowest} or more, found {opset}")));
        }
        let for_onnx_runtime = options.target == OnnxTarget::OnnxRuntime;
        let options =
            onnx::export::Options { for_onnx_runtime, opset: options.opset, fallback: options.fallback };
        let before = counted(loaded.entry()?.all_ops().count(), "op");
        Ok(Exportable { loaded, origin: None, options, before, warnings: Vec::new() })
    }

    /// Imports `model` so that whatever is not fused can be written back as it was. `fusion` is how it will be fused.
    pub(crate) fn import(
        model: &onnx::Model,
        source: NamedText,
        options: &OnnxOptions,
        fusion: &FusionOptions,
    ) -> Result<Exportable> {
        let fusion = &FusionOptions { explain: false, draw: false, ..fusion.clone() };
        let origin = model
            .for_export(options.opset)
            .map_err(invalid)?
            .with_fusable_nodes_opened(|module| fused(module, fusion));
        let exportable = |module, origin: onnx::Model| -> Result<Exportable> {
            let loaded = Loaded { module, source: source.clone(), weights: origin.weights() };
            let before = counted(origin.proto().graph.as_ref().map_or(0, |graph| graph.node_count()), "node");
            Ok(Exportable { origin: Some(origin), before, ..Exportable::new(loaded, options)? })
        };
        let exact = || {
            let origin = origin.exact();
            exportable(origin.import(&Default::default()).map_err(invalid)?, origin)
        };
        let assuming = match origin.import(&Default::default()) {
            Err(ImportError::Misguessed(_)) => return exact(),
            module => exportable(module.map_err(invalid)?, origin.clone())?,
        };
        if makes_assumptions(assuming.loaded.entry()?)
            && let Ok(exact) = exact()
            && exact.trial(fusion).is_some_and(|report| !assuming.is_better_than(&report, fusion))
        {
            return Ok(exact);
        }
        Ok(assuming)
    }

    /// Assumptions cost a fallback, so they have to buy a fusion that the `exact` import lacks.
    fn is_better_than(&self, exact: &Report, fusion: &FusionOptions) -> bool {
        let is_better =
            |own: Report| own.fuses_more_than(exact) && !matches!(own.fallback, Fallback::Impossible(_));
        self.trial(fusion).is_some_and(is_better)
    }

    /// What would become of it once fused; `None` if it could not be written.
    fn trial(&self, fusion: &FusionOptions) -> Option<Report> {
        let module = fused(self.loaded.module.clone(), fusion)?;
        let export = Export::new(module.entry()?, &*self.loaded.weights, self.origin.as_ref(), self.options);
        Some(export.ok()?.report)
    }

    fn report(&self, export: Export<'_>) -> OnnxReport {
        OnnxReport { before: self.before.clone(), report: export.report, warnings: self.warnings.clone() }
    }

    fn export(&self) -> Result<Export<'_>> {
        let export =
            Export::new(self.loaded.entry()?, &*self.loaded.weights, self.origin.as_ref(), self.options);
        export.map_err(|error| self.loaded.source.error(error))
    }

    pub(crate) fn to_bytes(&self) -> Result<(Vec<u8>, OnnxReport)> {
        let (export, mut bytes) = (self.export()?, Vec::new());
        let written = export.write_model(None, &mut bytes).map_err(invalid)?;
        written.map_err(|cause| Error::io("write", "the model", cause))?;
        Ok((bytes, self.report(export)))
    }

    /// If `check` fails, nothing is written.
    pub(crate) fn save(&self, path: &Path, check: Check<'_>) -> Result<Saved> {
        let read = self.loaded.source.files.clone();
        (if self.origin.is_some() { read.without_own() } else { read }).refuse(path)?;
        let export = self.export()?;
        let failed = |cause| Error::io("write", path.display(), cause);
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(failed(io::Error::other("not a regular file")));
        }
        let stage = |target: &Path, write: &dyn Fn(&mut dyn Write) -> eggfuse_ir::Result<io::Result<()>>| {
            let file = Replacement::new(target).map_err(failed)?;
            file.fill(write).map_err(invalid)?.map(|()| file).map_err(failed)
        };
        let had_external_data =
            self.origin.as_ref().is_some_and(|origin| !origin.external_files().is_empty());
        if export.weight_bytes() <= MAX_EMBEDDED_BYTES && !had_external_data {
            let model = stage(&replace::followed(path), &|out| export.write_model(None, out))?;
            check(model.path())?;
            model.commit().map_err(failed)?;
            return Ok(Saved { report: self.report(export), data: None });
        }

        let model_with = |data: &Path| {
            let name = data.file_name().and_then(|name| name.to_str());
            let name = name.ok_or_else(|| failed(io::Error::other("external data needs a name in UTF-8")))?;
            stage(path, &|out| export.write_model(Some(name), out))
        };
        let data_path = self.data_path(path);
        let data = stage(&data_path, &|out| export.write_data(out))?;
        let (interim, model) = (model_with(data.path())?, model_with(&data_path)?);
        check(interim.path())?;
        replace::uninterrupted(|| commit_pair(model, interim, data, &data_path)).map_err(failed)?;
        Ok(Saved { report: self.report(export), data: Some(data_path) })
    }

    /// `model.onnx.data`, unless that holds the weights of a model which is not being replaced.
    fn data_path(&self, model: &Path) -> PathBuf {
        let own = self.origin.as_ref().and_then(onnx::Model::path);
        let replaces_input =
            !model.is_symlink() && own.is_some_and(|own| replace::followed(own) == replace::followed(model));
        let numbered = (1..).map(|number| model.with_added_extension(format!("{number}.data")));
        let mut paths = [model.with_added_extension("data")].into_iter().chain(numbered);
        let is_free = |path: &PathBuf| replaces_input || self.loaded.source.files.find(path).is_none();
        paths.find(is_free).expect("the names are endless")
    }
}

/// What fusion makes of `module`; `None` if it fails.
fn fused(mut module: Module, fusion: &FusionOptions) -> Option<Module> {
    module.run_passes(&pipeline::fuse(fusion.clone()), |_| ()).ok()?;
    Some(module)
}

/// What [`Exportable::save`] wrote.
pub(crate) struct Saved {
    pub report: OnnxReport,
    /// The file of external data.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows it"))]
    pub data: Option<PathBuf>,
}

/// Replaces a model and its external data, such that at every moment the model there has the data that it refers to.
/// `interim` is `model`, but refers to `data` by its temporary name.
fn commit_pair(
    model: Replacement,
    interim: Replacement,
    data: Replacement,
    data_path: &Path,
) -> io::Result<()> {
    data.sync()?;
    if fs::symlink_metadata(data_path).is_err() {
        data.commit()?;
        return model.commit().inspect_err(|_| drop(fs::remove_file(data_path)));
    }
    interim.commit()?;
    let data = data.keep()?;
    fs::remove_file(data_path)?;
    fs::hard_link(&data, data_path).or_else(|_| fs::copy(&data, data_path).map(drop))?;
    model.commit()?;
    fs::remove_file(data)
}
