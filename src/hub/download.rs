//! Receiving one file, with a progress bar, from wherever an earlier try stopped.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::iter;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use ring::digest::{Context, SHA256};

use super::client::{Client, Remote, header};
use super::failure::{Failure, Retries};
use super::{settings, wait};

const STYLE: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
const CHUNK_BYTES: usize = 1 << 17;

/// Completes `partial`, and checks it against the hub's SHA-256 if there is one. If that differs, it is emptied.
pub(super) fn download(client: &Client, remote: &Remote, name: &str, partial: &File) -> io::Result<()> {
    // Standard error shows it only if that is a terminal.
    let target =
        if settings::shows_progress() { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
    let style = ProgressStyle::with_template(STYLE).expect("the style is well formed").progress_chars("=> ");
    let bar =
        ProgressBar::with_draw_target(remote.size, target).with_style(style).with_message(name.to_owned());
    Download { client, remote, partial, bar }.verified()
}

struct Download<'a> {
    client: &'a Client,
    remote: &'a Remote,
    partial: &'a File,
    bar: ProgressBar,
}

impl Download<'_> {
    fn verified(&self) -> io::Result<()> {
        let had = self.length()?;
        if self.remote.size != Some(had) || self.remote.sha256.is_none() {
            self.complete()?;
        }
        let Some(expected) = &self.remote.sha256 else { return Ok(()) };
        let found = sha256(self.partial)?;
        if found.eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        self.partial.set_len(0)?;
        // The fault may lie in what an earlier try left.
        if had > 0 {
            return self.verified();
        }
        Err(io::Error::other(format!(
            "expected the SHA-256 {expected}, found {found}, so the download was discarded"
        )))
    }

    /// A connection that breaks or falls silent is taken up again, for as long as each try gets further.
    fn complete(&self) -> io::Result<()> {
        let (mut reached, mut retries) = (self.length()?, Retries::default());
        while let Err(failure) = self.receive() {
            let length = self.length()?;
            if length > reached && matches!(failure, Failure::Broken(_) | Failure::Unreachable(_)) {
                (reached, retries) = (length, Retries::default());
            } else if let Err(failure) = retries.after(failure) {
                return Err(io::Error::other(format!(
                    "the download stopped after {length} bytes: {failure}"
                )));
            }
        }
        Ok(())
    }

    fn receive(&self) -> Result<(), Failure> {
        let Download { client, remote, mut partial, ref bar } = *self;
        let had = self.length()?;
        let wanted = if remote.size.is_some_and(|size| had < size) { had } else { 0 };
        let response = client.get(remote, wanted)?;
        let range = header(&response, "content-range").unwrap_or_default();
        let start = match response.status().as_u16() {
            200 => 0,
            206 if range.starts_with(&format!("bytes {wanted}-")) => wanted,
            status => {
                return Err(Failure::Nonsense(format!("expected the file, found status {status} {range}")));
            }
        };
        // Without a length, a broken connection would look like the end of the file.
        if remote.size.is_none()
            && ["content-length", "transfer-encoding"].iter().all(|name| header(&response, name).is_none())
        {
            return Err(Failure::Nonsense("it does not say how long the file is".into()));
        }
        partial.set_len(start)?;
        partial.seek(SeekFrom::Start(start))?;
        bar.set_position(start);
        bar.reset_eta();
        // One byte too many shows that the file is too long, without filling the disk.
        let most = remote.size.map_or(u64::MAX, |size| (size - start).saturating_add(1));
        for chunk in wait::for_items(chunks(response.into_body().into_reader().take(most)))? {
            let chunk = chunk.map_err(|cause| client.body_failure(cause))?;
            partial.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        match (remote.size, self.length()?) {
            (Some(size), length) if length < size => Err(Failure::Broken(format!("expected {size} bytes"))),
            (Some(size), length) if length > size => {
                Err(io::Error::other(format!("expected {size} bytes")).into())
            }
            _ => Ok(()),
        }
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.partial.metadata()?.len())
    }
}

/// What each read gives.
fn chunks(mut reader: impl Read) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut buffer = vec![0; CHUNK_BYTES];
    iter::from_fn(move || match reader.read(&mut buffer) {
        Ok(0) => None,
        read => Some(read.map(|length| buffer[..length].to_vec())),
    })
}

/// In hexadecimal.
fn sha256(mut file: &File) -> io::Result<String> {
    let mut digest = Context::new(&SHA256);
    file.rewind()?;
    for chunk in chunks(file) {
        wait::check()?;
        digest.update(&chunk?);
    }
    Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
