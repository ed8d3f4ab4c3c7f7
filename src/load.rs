//! From a model in any of its forms to a verified module.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eggfuse_dialects::loops::Program;
use eggfuse_dialects::{DIALECTS, prim};
use eggfuse_formats::checkpoint::{Checkpoint, is_gguf};
use eggfuse_formats::{WeightFiles, onnx};
use eggfuse_ir::{Cause, Diagnostic, Function, Module, WeightSource};

use crate::error::invalid;
use crate::read_files::ReadFiles;
use crate::{Error, Result, references};

/// A module, and what it was read from.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub module: Module,
    pub source: NamedText,
    pub weights: Arc<dyn WeightSource>,
}

impl Loaded {
    /// The function that runs.
    pub(crate) fn entry(&self) -> Result<&Function> {
        self.module
            .entry()
            .ok_or_else(|| invalid(format!("{}: expected a function, found none", self.source.name)))
    }

    /// The module as it is to be printed. Text that was read keeps the fingerprints that it has, and gets no others.
    pub(crate) fn printable(&self) -> Module {
        let mut module = self.module.clone();
        if self.source.text.is_empty() {
            references::add_fingerprints(&mut module, &*self.weights);
        }
        module
    }
}

/// What errors need in order to quote a model, and the files that it came from.
#[derive(Clone, Debug)]
pub(crate) struct NamedText {
    pub name: String,
    /// Empty unless the model is IR text.
    pub text: String,
    pub files: ReadFiles,
}

impl NamedText {
    pub(crate) fn new(name: String, text: String) -> NamedText {
        NamedText { name, text, files: ReadFiles::default() }
    }

    /// For a model that is not text.
    pub(crate) fn named(name: impl ToString) -> NamedText {
        NamedText::new(name.to_string(), String::new())
    }

    pub(crate) fn read(path: &Path) -> Result<NamedText> {
        let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path.display(), cause))?;
        Ok(NamedText {
            files: ReadFiles::of_model(path),
            ..NamedText::decode(path.display().to_string(), bytes)?
        })
    }

    /// For a file that is not a model, and holds `what`.
    pub(crate) fn read_as(path: &Path, what: &str) -> Result<NamedText> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).map_err(|cause| Error::io("read", &name, cause))?;
        NamedText::decode_as(name, bytes, Cause::Model, &format!("{what} in UTF-8, found other bytes"))
    }

    pub(crate) fn decode(name: String, bytes: Vec<u8>) -> Result<NamedText> {
        let expected =
            "IR text in UTF-8, found other bytes; an ONNX model is read from a regular file, whole";
        NamedText::decode_as(name, bytes, Cause::Format, expected)
    }

    fn decode_as(name: String, bytes: Vec<u8>, cause: Cause, expected: &str) -> Result<NamedText> {
        match String::from_utf8(bytes) {
            Ok(text) => Ok(NamedText::new(name, text)),
            Err(error) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|&byte| byte == b'\n').count();
                Err(invalid(Diagnostic::new(cause, format!("{name}:{line}: expected {expected}"))))
            }
        }
    }

    /// An error of the model's, which quotes the line that `diagnostic` points to.
    pub(crate) fn error(&self, diagnostic: Diagnostic) -> Error {
        self.quote(invalid(diagnostic))
    }

    pub(crate) fn quote(&self, error: Error) -> Error {
        error.with_source(&self.name, &self.text)
    }

    /// Parses the text. Relative paths of weights start from the folder of `file`, if the text came from one.
    pub(crate) fn parse(mut self, file: Option<&Path>) -> Result<Loaded> {
        let parsed = eggfuse_ir::parse(&self.text, &self.name, DIALECTS).and_then(|mut module| {
            let weight_files = references::anchor(&mut module, file)?;
            module.functions.iter().try_for_each(Program::verify_loops_in)?;
            module.functions.iter().try_for_each(check_defaults)?;
            Ok((module, weight_files))
        });
        let (module, weight_files) = parsed.map_err(|error| self.error(error))?;
        self.files = self.files.with(weight_files);
        Ok(Loaded { module, source: self, weights: Arc::new(WeightFiles::new()) })
    }
}

/// What a model is wanted for, which decides the files that it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Running,
    #[cfg_attr(
        not(any(feature = "tokenizer", feature = "hub")),
        expect(dead_code, reason = "only an embedder or a reranker has it")
    )]
    Texts,
}

/// Where a model is on this machine. One named `hf:...` is downloaded first.
pub(crate) fn locate(path: &Path) -> Result<PathBuf> {
    locate_for(path, Purpose::Running)
}

#[cfg_attr(not(feature = "hub"), expect(unused_variables))]
pub(crate) fn locate_for(path: &Path, purpose: Purpose) -> Result<PathBuf> {
    match path.to_str().and_then(|name| name.strip_prefix("hf:")) {
        None => Ok(path.into()),
        #[cfg(feature = "hub")]
        Some(name) => crate::hub::fetch(name, purpose),
        #[cfg(not(feature = "hub"))]
        Some(name) => Err(crate::error::usage(format!("hf:{name} needs eggfuse's feature `hub`"))),
    }
}

pub(crate) fn is_checkpoint(path: &Path) -> bool {
    path.is_dir() || is_gguf(path)
}

/// Loads IR text, an ONNX file, a checkpoint's folder or a GGUF file.
pub(crate) fn model(path: &Path) -> Result<Loaded> {
    if is_checkpoint(path) {
        let checkpoint = open_checkpoint(path)?;
        let module = checkpoint.whole_sequence().map_err(invalid)?;
        let files = ReadFiles::default().with(checkpoint.files());
        let source = NamedText { files, ..NamedText::named(path.display()) };
        return Ok(Loaded { module, source, weights: checkpoint.weights() });
    }
    if !onnx::is_model(path) {
        return NamedText::read(path)?.parse(Some(path));
    }
    let (model, source) = named_onnx(path)?;
    Ok(Loaded { module: model.import_with_defaults().map_err(invalid)?, source, weights: model.weights() })
}

/// A path that leads nowhere is a file error, and not the fault of a model.
pub(crate) fn expect_present(path: &Path) -> Result<()> {
    std::fs::metadata(path).map(drop).map_err(|cause| Error::io("read", path.display(), cause))
}

pub(crate) fn open_onnx(path: &Path) -> Result<onnx::Model> {
    expect_present(path)?;
    onnx::Model::open(path).map_err(invalid)
}

pub(crate) fn named_onnx(path: &Path) -> Result<(onnx::Model, NamedText)> {
    let model = open_onnx(path)?;
    let files =
        ReadFiles::of_model(path).with(model.files().iter().filter(|&file| Some(&**file) != model.path()));
    Ok((model, NamedText { files, ..NamedText::named(path.display()) }))
}

pub(crate) fn open_checkpoint(path: &Path) -> Result<Checkpoint> {
    expect_present(path)?;
    if !is_checkpoint(path) {
        return Err(invalid(format!(
            "{}: expected a checkpoint's folder, found a file that is not GGUF",
            path.display()
        )));
    }
    Checkpoint::open(path).map_err(invalid)
}

fn check_defaults(function: &Function) -> eggfuse_ir::Result<()> {
    let has_defaults = function.params.iter().any(|param| param.default.is_some());
    if has_defaults { prim::apply_defaults(&mut function.clone(), |_| false) } else { Ok(()) }
}
