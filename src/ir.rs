//! Parsing, transforming and printing the IR, as `ir-opt` does.

use std::fmt;
use std::path::Path;

use crate::load::{self, Loaded, Source};
use crate::{ErrorKind, Options, Result, pipeline};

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
pub struct Module(pub(crate) Loaded);

impl Module {
    /// Reads IR text. Relative paths of weights start from the working directory.
    pub fn parse(text: &str) -> Result<Module> {
        Source { name: "<text>".into(), text: text.into() }.parse(None).map(Module)
    }

    /// Reads a model as [`Model::load`](crate::Model::load) does. Relative paths of weights start from its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Module> {
        load::model(&load::locate(path.as_ref())?).map(Module)
    }

    /// Runs passes, named as for `ir-opt --pass-pipeline`: `"canonicalize,cse"`, `"fuse,lower"`.
    /// After an error the module is as it was.
    pub fn run_passes(&mut self, pipeline: &str) -> Result<()> {
        let fusion = Options::new().over(&self.0.module)?.fusion_options()?;
        let passes = pipeline::parse(pipeline, &pipeline::fusion(fusion))?;
        let mut module = self.0.module.clone();
        module.run_passes(&passes, |_| ()).map_err(|error| self.0.source.error(ErrorKind::Model, error))?;
        self.0.module = module;
        Ok(())
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.module.fmt(f)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("source", &self.0.source.name).finish_non_exhaustive()
    }
}
