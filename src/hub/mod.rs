//! Models named `hf:OWNER/NAME` and `hf:OWNER/NAME/FILE`, downloaded into the Hugging Face cache.

mod cache;
mod client;
mod connections;
mod download;
mod failure;
mod name;
mod settings;
mod snapshot;
mod wait;

use std::path::PathBuf;

use eggfuse_formats::checkpoint::CONFIG;

use crate::Result;
use crate::error::invalid;
use crate::load::Purpose;
use cache::Cache;
use client::Client;
use failure::Failure;
use name::Name;
use snapshot::{Snapshot, Supply, cannot_get, not_cached};

/// The place in the cache of `OWNER/NAME[@REVISION][/FILE]`, with all that it needs downloaded.
pub(crate) fn fetch(name: &str, purpose: Purpose) -> Result<PathBuf> {
    let name = &Name::parse(name).ok_or_else(|| {
        let message = format!(
            "expected hf:OWNER/NAME or hf:OWNER/NAME/FILE, for an .onnx or .gguf file, found \"hf:{name}\""
        );
        invalid(message)
    })?;
    let (revision, first_file) = (&*name.revision, name.file.unwrap_or(CONFIG));
    let cache = &Cache::of(name.repository)?;
    let known_commit = cache.reference(revision);
    let from_cache = |reason: String| match &known_commit {
        Some(commit) => Snapshot { name, commit, cache, supply: Supply::Nowhere(reason) }.model(purpose),
        None => Err(not_cached(name, first_file, reason)),
    };
    if let Some(switch) = settings::offline_switch() {
        return from_cache(format!("{switch} is set"));
    }

    let client = &Client::new(name.repository)?;
    let cached = from_cache("the hub has not been asked".into()).ok();
    // The hub says which commit a revision stands for when it is asked about any file.
    let answer = match cached {
        Some(_) if known_commit.as_deref() == Some(revision) => Ok(revision.to_owned()),
        Some(_) => client.describe(revision, first_file).map(|remote| remote.commit),
        None => client.describe_patiently(revision, first_file).map(|remote| remote.commit),
    };
    let commit = &match answer {
        Ok(commit) => commit,
        Err(Failure::NotFound) => return Err(cannot_get(name, first_file, Failure::NotFound)),
        Err(failure) => return cached.map_or_else(|| from_cache(failure.to_string()), Ok),
    };
    let supply = match cached.filter(|_| known_commit.as_ref() == Some(commit)) {
        // A file that is only run has none beside it that it can do without.
        Some(path) if name.file.is_some() && purpose == Purpose::Running => return Ok(path),
        Some(_) => Supply::HubIfReady(client),
        None => Supply::Hub(client),
    };
    let path = Snapshot { name, commit, cache, supply }.model(purpose)?;
    // Last, so that an update which is interrupted leaves the older snapshot in use.
    cache.set_reference(revision, commit)?;
    Ok(path)
}
