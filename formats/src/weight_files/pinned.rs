//! A file that gives the bytes which it had when it was opened, or else an error.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use eggfuse_ir::{Interrupt, Result, allocate_bytes};
use positioned_io::ReadAt;
use twox_hash::XxHash3_64;

use super::cannot_read;

pub(crate) struct PinnedFile {
    pub(super) path: PathBuf,
    /// An open file outlives its deletion, and another being renamed over it. Without one, each read opens `path`.
    held: Option<Held>,
    opened: Metadata,
    sample: u64,
}

impl PinnedFile {
    pub(super) fn open(path: &Path) -> Result<PinnedFile> {
        let open = || {
            let file = open_regular(path)?;
            let opened = file.metadata()?;
            let sample = sample(&file, opened.len())?;
            Ok(PinnedFile { path: std::path::absolute(path)?, held: Held::new(file), opened, sample })
        };
        open().map_err(|cause| cannot_read(path, cause))
    }

    pub(crate) fn len(&self) -> usize {
        usize::try_from(self.opened.len()).unwrap_or(usize::MAX)
    }

    pub(crate) fn read(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = allocate_bytes(length)?;
        self.copy(offset, &mut bytes).map(|()| bytes)
    }

    /// Fills `part` from `offset` on, which must be within [`PinnedFile::len`].
    pub(crate) fn copy(&self, offset: usize, part: &mut [u8]) -> Result<()> {
        /// Few enough that a slow disk does not hold up a cancellation.
        const BYTES_AT_ONCE: usize = 16 << 20;
        part.chunks_mut(BYTES_AT_ONCE).enumerate().try_for_each(|(index, piece)| {
            Interrupt::CURRENT.check()?;
            self.copy_at_once(offset + index * BYTES_AT_ONCE, piece)
        })
    }

    fn copy_at_once(&self, offset: usize, part: &mut [u8]) -> Result<()> {
        let mut copy_from = |file: &File| {
            let copied = file.read_exact_at(offset as u64, part);
            // Asked afterwards, since a write marks the file before it changes the bytes.
            if self.is_unchanged(file)? {
                copied
            } else {
                Err(io::Error::other("it has changed since the model was loaded; load the model again"))
            }
        };
        let copied = match &self.held {
            Some(Held(file)) => copy_from(file),
            None => open_regular(&self.path).and_then(|file| copy_from(&file)),
        };
        copied.map_err(|cause| cannot_read(&self.path, cause))
    }

    fn is_unchanged(&self, file: &File) -> io::Result<bool> {
        let (then, now) = (&self.opened, file.metadata()?);
        if (now.len(), now.modified().ok()) != (then.len(), then.modified().ok()) {
            return Ok(false);
        }
        // A new name or mode changes the status, and so does a writer that puts the old time back, as `cp -p` may.
        Ok(status_time(&now) == status_time(then) || sample(file, now.len())? == self.sample)
    }
}

/// One of the process's file descriptors, which are few, while a model may have a file for each tensor.
struct Held(File);

static HELD: AtomicUsize = AtomicUsize::new(0);

impl Held {
    fn new(file: File) -> Option<Held> {
        const MOST: usize = 128;
        HELD.fetch_update(Relaxed, Relaxed, |count| (count < MOST).then_some(count + 1)).ok()?;
        Some(Held(file))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

fn open_regular(path: &Path) -> io::Result<File> {
    // Asked before opening, which would block on a pipe.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path)
}

/// A hash of a few blocks from all over the file.
fn sample(file: &File, length: u64) -> io::Result<u64> {
    const BLOCKS: u64 = 32;
    let mut block = [0; 4096];
    let stride = length.div_ceil(BLOCKS).max(block.len() as u64);
    (0..length.div_ceil(stride)).try_fold(0, |hash, index| {
        let count = file.read_at(index * stride, &mut block)?;
        Ok(XxHash3_64::oneshot_with_seed(hash, &block[..count]))
    })
}

#[cfg(unix)]
fn status_time(metadata: &Metadata) -> Option<(i64, i64)> {
    use std::os::unix::fs::MetadataExt;
    Some((metadata.ctime(), metadata.ctime_nsec()))
}

#[cfg(not(unix))]
fn status_time(_: &Metadata) -> Option<(i64, i64)> {
    None
}
