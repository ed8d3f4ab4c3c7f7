//! One repository's folder in the cache, laid out as `huggingface_hub` lays it out, so that each reads the other's.
//!
//! ```text
//! models--OWNER--NAME/blobs/ETAG              a file's contents, once they are complete
//!                     snapshots/COMMIT/FILE   a link to its blob
//!                     refs/REVISION           the commit that a branch or a tag stood for
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::{settings, wait};
use crate::{Error, Result};

/// Whether `path` can only lead down from the folder that it is joined to, on any system.
pub(super) fn is_plain_path(path: &str) -> bool {
    let is_odd = |letter: char| letter.is_control() || matches!(letter, '\\' | ':');
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(is_odd))
}

/// Whether a commit or an entity tag can be the name of a file.
pub(super) fn is_plain_name(name: &str) -> bool {
    is_plain_path(name) && !name.contains('/')
}

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn of(repository: &str) -> Result<Cache> {
        let root = settings::cache_folder()?;
        let name = format!("models--{}", repository.replace('/', "--"));
        Ok(Cache { folder: root.join(&name), locks: root.join(".locks").join(name) })
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The commit that `revision` last stood for, or is.
    pub(super) fn reference(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.folder.join("refs").join(revision));
        let commit = named.as_deref().unwrap_or(revision).trim();
        (is_plain_name(commit) && self.snapshot(commit).is_dir()).then(|| commit.to_owned())
    }

    /// Writes nothing if it would change nothing, so a cache may be read-only.
    pub(super) fn set_reference(&self, revision: &str, commit: &str) -> Result<()> {
        if self.reference(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let _lock = self.lock("refs")?;
        let path = self.folder.join("refs").join(revision);
        let partial = self.folder.join("refs.incomplete");
        create(&path, |path| fs::write(&partial, commit).and_then(|()| fs::rename(&partial, path)))
    }

    /// Adds `file` to a snapshot. Unless its blob is there, `complete` appends what an earlier try left out.
    pub(super) fn store(
        &self,
        commit: &str,
        file: &str,
        etag: &str,
        complete: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let _lock = self.lock(etag)?;
        let path = self.snapshot(commit).join(file);
        // Another process may have been first.
        if path.is_file() {
            return Ok(());
        }
        let blob = self.folder.join("blobs").join(etag);
        if !blob.is_file() {
            let incomplete = blob.with_file_name(format!("{etag}.incomplete"));
            let partial = create(&incomplete, open)?;
            complete(&partial)?;
            create(&blob, |blob| {
                wait::for_call(move || partial.sync_all())??;
                fs::rename(&incomplete, blob)
            })?;
        }
        // Python's tools would go on believing a note that the file is missing.
        let _ = fs::remove_file(self.folder.join(".no_exist").join(commit).join(file));
        let target = format!("{}blobs/{etag}", "../".repeat(2 + file.matches('/').count()));
        create(&path, |path| {
            // A link may dangle.
            let _ = fs::remove_file(path);
            if settings::makes_symlinks() && symlink(&target, path).is_ok() {
                return Ok(());
            }
            // A blob may itself be a link, into the folder that repositories share, and then must not move.
            fs::hard_link(blob.canonicalize()?, path)
                .or_else(|cause| if blob.is_symlink() { Err(cause) } else { fs::rename(&blob, path) })
        })
    }

    /// Waits for other processes, Python's too. The lock is held until the file is dropped.
    fn lock(&self, name: &str) -> Result<File> {
        create(&self.locks.join(format!("{name}.lock")), |path| {
            let file = open(path)?;
            loop {
                match file.try_lock() {
                    Ok(()) => return Ok(file),
                    Err(TryLockError::WouldBlock) => wait::sleep(wait::POLL)?,
                    Err(TryLockError::Error(cause)) => return Err(cause),
                }
            }
        })
    }
}

/// Makes the folders on the way to `path`, and then the file.
fn create<'a, T>(path: &'a Path, make: impl FnOnce(&'a Path) -> io::Result<T>) -> Result<T> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(path));
    made.map_err(|cause| Error::io("write", path.display(), cause))
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).read(true).write(true).open(path)
}

#[cfg(not(unix))]
fn symlink(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
