//! The files that a command reads, which none of its outputs may replace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::usage;

#[derive(Clone, Debug, Default)]
pub(crate) struct ReadFiles {
    /// The model's own, which an output in the same format may take the place of.
    own: Option<PathBuf>,
    others: BTreeSet<PathBuf>,
}

impl ReadFiles {
    pub(crate) fn of_model(path: &Path) -> ReadFiles {
        ReadFiles { own: Some(absolute(path)), others: BTreeSet::new() }
    }

    pub(crate) fn with(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> ReadFiles {
        self.others.extend(files.into_iter().map(|file| absolute(file.as_ref())));
        self
    }

    /// For an output that is the model again, in the format that it was read in.
    pub(crate) fn without_own(self) -> ReadFiles {
        ReadFiles { own: None, ..self }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter().chain(&self.others)
    }

    /// The one that `path` is, under any name or link.
    pub(crate) fn find(&self, path: &Path) -> Option<&PathBuf> {
        // A device or a pipe is not replaced, and opening one could block.
        let is_same =
            |file: &&PathBuf| file.is_file() && same_file::is_same_file(file, path).unwrap_or(false);
        path.is_file().then(|| self.iter().find(is_same))?
    }

    pub(crate) fn refuse(&self, output: &Path) -> Result<()> {
        let Some(file) = self.find(output) else { return Ok(()) };
        let (output, file) = (output.display(), file.display());
        Err(usage(format!("cannot write {output}: it would replace the input {file}")))
    }
}

/// The working directory may change before anything is written.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}
