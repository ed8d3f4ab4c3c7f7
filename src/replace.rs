//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A file that is written under another name, and takes its own in one step. Dropping it leaves what was there.
pub(crate) struct Replacement {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    /// The file that it replaces gives it its permissions. It has that file's extension meanwhile.
    pub(crate) fn new(target: &Path) -> io::Result<Replacement> {
        let target = std::path::absolute(target)?;
        let suffix =
            target.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
        // Created like any other file, since a temporary one is for its owner alone.
        let create = |path: &Path| File::create_new(path);
        let temporary =
            tempfile::Builder::new().suffix(&suffix).make_in(target.parent().unwrap_or(&target), create)?;
        if let Ok(existing) = fs::metadata(&target) {
            temporary.as_file().set_permissions(existing.permissions())?;
        }
        Ok(Replacement { temporary, target })
    }

    /// Where it is until [`Replacement::commit`].
    pub(crate) fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// Has `write` give the contents. The outer error is its own, and the inner one the file's.
    pub(crate) fn fill<E>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<io::Result<()>, E>,
    ) -> Result<io::Result<()>, E> {
        let mut out = BufWriter::new(self.temporary.as_file());
        Ok(write(&mut out)?.and_then(|()| out.flush()))
    }

    pub(crate) fn commit(self) -> io::Result<()> {
        // After a crash, the name must not be left on contents that never reached the disk.
        if self.target.exists() {
            self.sync()?;
        }
        self.temporary.persist(self.target).map(drop).map_err(|failure| failure.error)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.temporary.as_file().sync_all()
    }

    /// Leaves it under its temporary name.
    pub(crate) fn keep(self) -> io::Result<PathBuf> {
        self.temporary.keep().map(|(_, path)| path).map_err(|failure| failure.error)
    }
}

/// The file that `path` links to, so that the link survives its replacement.
pub(crate) fn followed(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}
