//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

/// A file that is written under another name, and takes its own in one step. Dropping it leaves what was there.
pub(crate) struct Replacement {
    temporary: NamedTempFile,
    target: PathBuf,
    _listed: Listed,
}

impl Replacement {
    /// The file that it replaces gives it its permissions. It has that file's extension meanwhile.
    pub(crate) fn new(target: &Path) -> io::Result<Replacement> {
        let target = std::path::absolute(target)?;
        let suffix =
            target.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
        // Created like any other file, since a temporary one is for its owner alone.
        let create = |path: &Path| File::create_new(path);
        let mut unfinished = lock(&UNFINISHED);
        let temporary =
            tempfile::Builder::new().suffix(&suffix).make_in(target.parent().unwrap_or(&target), create)?;
        unfinished.push(temporary.path().into());
        drop(unfinished);
        let listed = Listed(temporary.path().into());
        if let Ok(existing) = fs::metadata(&target) {
            temporary.as_file().set_permissions(existing.permissions())?;
        }
        Ok(Replacement { temporary, target, _listed: listed })
    }

    /// Where it is until [`Replacement::commit`].
    pub(crate) fn path(&self) -> &Path {
        self.temporary.path()
    }

    pub(crate) fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Has `write` give the contents. The outer error is its own, and the inner one the file's.
    pub(crate) fn fill<E>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<io::Result<()>, E>,
    ) -> Result<io::Result<()>, E> {
        let mut out = BufWriter::new(self.file());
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
        self.file().sync_all()
    }

    /// Leaves it under its temporary name.
    pub(crate) fn keep(self) -> io::Result<PathBuf> {
        self.temporary.keep().map(|(_, path)| path).map_err(|failure| failure.error)
    }
}

/// The temporary name of every replacement, for a process that is about to be killed.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
/// Held while one file refers to another by its temporary name.
static COMMITTING: Mutex<()> = Mutex::new(());

/// An entry of [`UNFINISHED`].
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&UNFINISHED).retain(|path| *path != self.0);
    }
}

/// For commits that belong together. [`abandon_all`] waits for them.
pub(crate) fn uninterrupted<T>(commits: impl FnOnce() -> T) -> T {
    let _committing = lock(&COMMITTING);
    commits()
}

/// Removes every unfinished file, and lets no other be started until `die` returns.
#[cfg(all(unix, feature = "cli"))]
pub(crate) fn abandon_all(die: impl FnOnce()) {
    let (_committing, unfinished) = (lock(&COMMITTING), lock(&UNFINISHED));
    unfinished.iter().for_each(|path| drop(fs::remove_file(path)));
    die();
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The file that `path` links to, so that the link survives its replacement.
pub(crate) fn followed(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}
