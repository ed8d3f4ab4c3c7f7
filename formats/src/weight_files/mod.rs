//! The files that weights refer to.
//!
//! They are read and never mapped: a mapping shows whatever is later written to its file, and kills the process
//! if the file shrinks.

mod fingerprint;
mod pinned;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use eggfuse_ir::{Cause, Diagnostic, Result, WeightRef, WeightSource, Whereabouts};

pub use fingerprint::fingerprint;
pub(crate) use pinned::PinnedFile;

/// Serves weights from files, each as it was when it was first asked for.
#[derive(Default)]
pub struct WeightFiles {
    files: Mutex<HashMap<Arc<str>, Contents>>,
}

#[derive(Clone)]
enum Contents {
    Memory(Bytes),
    File(Arc<PinnedFile>),
}

impl WeightFiles {
    pub fn new() -> WeightFiles {
        WeightFiles::default()
    }

    /// Makes `name` stand for bytes that are in memory.
    pub(crate) fn insert(&self, name: impl Into<Arc<str>>, bytes: Bytes) {
        self.files().insert(name.into(), Contents::Memory(bytes));
    }

    /// Gives the name by which weights refer to a file, which is its absolute path, and the file.
    pub(crate) fn open(&self, path: &Path) -> Result<(Arc<str>, Arc<PinnedFile>)> {
        let absolute = std::path::absolute(path).map_err(|cause| cannot_read(path, cause))?;
        let name: Arc<str> = absolute.to_string_lossy().into();
        match self.contents(&name, path)? {
            Contents::File(file) => Ok((name, file)),
            Contents::Memory(_) => unreachable!("bytes in memory are not named by a path"),
        }
    }

    /// The files that have been opened, sorted.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let path = |contents: &Contents| match contents {
            Contents::Memory(_) => None,
            Contents::File(file) => Some(file.path.clone()),
        };
        let mut paths: Vec<_> = self.files().values().filter_map(path).collect();
        paths.sort();
        paths
    }

    fn contents(&self, name: &Arc<str>, path: &Path) -> Result<Contents> {
        let mut files = self.files();
        if !files.contains_key(name) {
            let file = PinnedFile::open(path)?;
            refuse_lfs_pointer(
                &path.display().to_string(),
                &file.read(0, file.len().min(LFS_POINTER.len()))?,
            )?;
            files.insert(name.clone(), Contents::File(Arc::new(file)));
        }
        Ok(files[name].clone())
    }

    fn files(&self) -> MutexGuard<'_, HashMap<Arc<str>, Contents>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl WeightSource for WeightFiles {
    fn find(&self, weight: &WeightRef) -> Result<Whereabouts<'_>> {
        let WeightRef { ref file, offset, length, .. } = *weight;
        let contents = self.contents(file, Path::new(&**file))?;
        let size = match &contents {
            Contents::Memory(bytes) => bytes.len(),
            Contents::File(file) => file.len(),
        };
        let end = offset.checked_add(length).filter(|&end| end <= size).ok_or_else(|| {
            format!("expected {length} bytes at offset {offset} of {file}, which has only {size}")
        })?;
        let found = match contents {
            Contents::Memory(bytes) => Whereabouts::Memory(bytes.slice(offset..end)),
            Contents::File(file) => Whereabouts::File(Box::new(move |at, part| file.copy(offset + at, part))),
        };
        fingerprint::check(weight, &found)?;
        Ok(found)
    }
}

/// Whether `path` is a regular file that starts with `magic`. A pipe is not read, since it would lose those bytes.
pub(crate) fn has_magic(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == magic
}

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Cloning a repository without Git LFS leaves a short text in place of each large file.
pub(crate) fn refuse_lfs_pointer(name: &str, bytes: &[u8]) -> Result<(), String> {
    if bytes.starts_with(LFS_POINTER) {
        return Err(format!(
            "{name} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
        ));
    }
    Ok(())
}

pub(crate) fn cannot_read(path: &Path, cause: std::io::Error) -> Diagnostic {
    Diagnostic::new(Cause::Io, format!("cannot read {}: {cause}", path.display()))
}
