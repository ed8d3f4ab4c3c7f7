//! Receiving one file, with a progress bar, from wherever an earlier try stopped.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::client::{Client, Remote, header};
use super::is_switched_on;

const STYLE: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";

/// Completes `partial`. A connection that breaks is taken up again, for as long as each try gets further.
pub(super) fn download(
    client: &Client,
    remote: &Remote,
    name: &str,
    partial: &mut File,
) -> Result<(), String> {
    // Standard error shows it only if that is a terminal.
    let is_hidden = is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS");
    let target = if is_hidden { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
    let style = ProgressStyle::with_template(STYLE).expect("the style is well formed").progress_chars("=> ");
    let bar =
        ProgressBar::with_draw_target(remote.size, target).with_style(style).with_message(name.to_owned());
    let mut reached = partial.seek(SeekFrom::End(0)).map_err(|cause| cause.to_string())?;
    loop {
        let outcome = receive(client, remote, partial, &bar, reached);
        let length = partial.stream_position().map_err(|cause| cause.to_string())?;
        if outcome.is_ok() || length <= reached || remote.size.is_none_or(|size| length >= size) {
            return outcome.map_err(|cause| format!("the download stopped after {length} bytes: {cause}"));
        }
        reached = length;
    }
}

fn receive(
    client: &Client,
    remote: &Remote,
    partial: &mut File,
    bar: &ProgressBar,
    had: u64,
) -> io::Result<()> {
    let wanted = if remote.size.is_some_and(|size| had < size) { had } else { 0 };
    let response = client.get(remote, wanted).map_err(io::Error::other)?;
    let range = header(&response, "content-range").unwrap_or_default();
    let start = match response.status().as_u16() {
        200 => 0,
        206 if range.starts_with(&format!("bytes {wanted}-")) => wanted,
        status => return Err(io::Error::other(format!("expected the file, found status {status} {range}"))),
    };
    // Without a length, a broken connection would look like the end of the file.
    if remote.size.is_none()
        && ["content-length", "transfer-encoding"].iter().all(|name| header(&response, name).is_none())
    {
        return Err(io::Error::other("the server does not say how long the file is"));
    }
    partial.set_len(start)?;
    partial.seek(SeekFrom::Start(start))?;
    bar.set_position(start);
    bar.reset_eta();
    // One byte too many shows that the file is too long, without filling the disk.
    let most = remote.size.map_or(u64::MAX, |size| (size - start).saturating_add(1));
    let mut body =
        BufReader::with_capacity(1 << 18, bar.wrap_read(response.into_body().into_reader().take(most)));
    let length = start + io::copy(&mut body, partial)?;
    match remote.size {
        Some(size) if size != length => Err(io::Error::other(format!("expected {size} bytes"))),
        _ => Ok(()),
    }
}
