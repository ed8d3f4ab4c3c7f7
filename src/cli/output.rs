//! Writing that survives a closed pipe and a full disk.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;

use crate::read_files::ReadFiles;
use crate::replace::{Replacement, followed};
use crate::{Error, Result};

/// Writes to standard output. A reader that has gone away, as `head` does, is no error.
pub(super) fn print(bytes: &[u8]) -> Result<()> {
    offer(bytes).map(drop)
}

/// As [`print`], and says whether the reader is still there.
pub(super) fn offer(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", "standard output", cause))
        }
        written => Ok(written.is_ok()),
    }
}

/// Writes a line to standard error. If that fails there is nobody left to tell.
pub(super) fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Replaces the file at `path` in one step, so that a failure leaves what was there. It may not be one of `read`.
pub(super) fn write_file(path: &Path, bytes: &[u8], read: &ReadFiles) -> Result<()> {
    fill_file(path, read, |mut file| {
        file.write_all(bytes).map_err(|cause| Error::io("write", path.display(), cause))
    })
}

/// The same, with what `fill` writes.
pub(super) fn fill_file(path: &Path, read: &ReadFiles, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    read.refuse(path)?;
    let failed = |cause| Error::io("write", path.display(), cause);
    // A device or a pipe must be written to, not replaced.
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        let (mut device, mut whole) =
            (File::create(path).map_err(failed)?, tempfile::tempfile().map_err(failed)?);
        fill(&whole)?;
        return whole.rewind().and_then(|()| io::copy(&mut whole, &mut device)).map(drop).map_err(failed);
    }
    let replacement = Replacement::new(&followed(path)).map_err(failed)?;
    fill(replacement.file())?;
    replacement.commit().map_err(failed)
}
