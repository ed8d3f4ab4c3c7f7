//! The files that weights refer to, mapped into memory.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use eggfuse_ir::{WeightRef, WeightSource};
use memmap2::Mmap;

/// Serves weights from files, each mapped when it is first asked for.
#[derive(Default)]
pub struct WeightFiles {
    files: Mutex<HashMap<Arc<str>, Contents>>,
}

#[derive(Clone)]
struct Contents {
    bytes: Bytes,
    map: Option<SharedMap>,
}

#[derive(Clone)]
struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl WeightFiles {
    pub fn new() -> WeightFiles {
        WeightFiles::default()
    }

    /// Makes `name` stand for bytes that are in memory.
    pub(crate) fn insert(&self, name: impl Into<Arc<str>>, bytes: Bytes) {
        self.files().insert(name.into(), Contents { bytes, map: None });
    }

    /// Maps a file. Gives the name by which weights refer to it, which is its absolute path, and its bytes.
    pub(crate) fn open(&self, path: &Path) -> Result<(Arc<str>, Bytes), String> {
        let absolute = std::path::absolute(path).map_err(|cause| cannot_read(path, cause))?;
        let name: Arc<str> = absolute.to_string_lossy().into();
        let bytes = self.contents(&name, path)?;
        Ok((name, bytes))
    }

    fn contents(&self, name: &Arc<str>, path: &Path) -> Result<Bytes, String> {
        let mut files = self.files();
        if !files.contains_key(name) {
            let map = SharedMap(Arc::new(map(path).map_err(|cause| cannot_read(path, cause))?));
            files.insert(name.clone(), Contents { bytes: Bytes::from_owner(map.clone()), map: Some(map) });
        }
        Ok(files[name].bytes.clone())
    }

    fn files(&self) -> MutexGuard<'_, HashMap<Arc<str>, Contents>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl WeightSource for WeightFiles {
    fn read(&self, weight: &WeightRef) -> Result<Bytes, String> {
        let WeightRef { file, offset, length } = weight;
        let bytes = self.contents(file, Path::new(&**file))?;
        let size = bytes.len();
        if let Some(end) = offset.checked_add(*length).filter(|&end| end <= size) {
            return Ok(bytes.slice(*offset..end));
        }
        refuse_lfs_pointer(file, &bytes)?;
        Err(format!("expected {length} bytes at offset {offset} of {file}, which has only {size}"))
    }

    #[cfg(unix)]
    #[allow(unsafe_code)]
    fn release(&self, weight: &WeightRef) {
        let Some(SharedMap(map)) = self.files().get(&weight.file).and_then(|file| file.map.clone()) else {
            return;
        };
        if weight.offset.checked_add(weight.length).is_some_and(|end| end <= map.len()) {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range is inside a read-only mapping of a file, so a dropped page is read back from
            // the file unchanged, and no reference sees its bytes change.
            // A refusal only leaves the pages in memory.
            let _ = unsafe { map.unchecked_advise_range(advice, weight.offset, weight.length) };
        }
    }
}

/// Cloning a repository without Git LFS leaves a short text in place of each large file.
pub(crate) fn refuse_lfs_pointer(name: &str, bytes: &[u8]) -> Result<(), String> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(format!(
            "{name} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
        ));
    }
    Ok(())
}

pub(crate) fn cannot_read(path: &Path, cause: std::io::Error) -> String {
    format!("cannot read {}: {cause}", path.display())
}

#[allow(unsafe_code)]
fn map(path: &Path) -> std::io::Result<Mmap> {
    // Asked before opening, which would block on a pipe.
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    let file = File::open(path)?;
    // SAFETY: the mapping is read-only, and nothing here writes to a model's files in place. That no other
    // process does while the model is loaded is a condition of use, as for any program that maps its weights.
    unsafe { Mmap::map(&file) }
}
