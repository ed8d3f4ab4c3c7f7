//! Models named `hf:OWNER/NAME` and `hf:OWNER/NAME/FILE`, downloaded into the Hugging Face cache.

mod cache;
mod client;
mod download;

use std::path::{Path, PathBuf};

use eggfuse_formats::checkpoint::{self, CONFIG, Config, GENERATION_CONFIG, INDEX, WEIGHTS};

use crate::{Error, ErrorKind, Result, load};
use cache::{Cache, is_plain_path};
use client::{Client, Failure};

const TEXT_FILES: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"];

/// The place in the cache of `OWNER/NAME[@REVISION][/FILE]`, with all that it needs downloaded.
pub(crate) fn fetch(name: &str) -> Result<PathBuf> {
    let (repository, revision, file) = parse(name).ok_or_else(|| {
        let message = format!("expected hf:OWNER/NAME or hf:OWNER/NAME/FILE.onnx, found \"hf:{name}\"");
        Error::new(ErrorKind::Model, message)
    })?;
    let snapshot = Snapshot::find(repository, revision, file.unwrap_or(CONFIG))?;
    let path = match file {
        Some(file) => snapshot.onnx_model(file)?,
        None => snapshot.checkpoint()?,
    };
    // Last, so that an update which is interrupted leaves the older snapshot in use.
    snapshot.cache.set_reference(revision, &snapshot.commit)?;
    Ok(path)
}

fn parse(name: &str) -> Option<(&str, &str, Option<&str>)> {
    let name = name.trim_end_matches('/');
    let (head, file) = match name.match_indices('/').nth(1) {
        Some((at, _)) => (&name[..at], Some(&name[at + 1..])),
        None => (name, None),
    };
    let (repository, revision) = head.split_once('@').unwrap_or((head, "main"));
    let is_valid = repository.contains('/')
        && [repository, revision].into_iter().chain(file).all(is_plain_path)
        && file.is_none_or(|file| load::is_onnx(Path::new(file)));
    is_valid.then_some((repository, revision, file))
}

/// A variable of the environment, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_ascii_lowercase()))
}

/// The files of a repository at one commit.
struct Snapshot<'a> {
    repository: &'a str,
    commit: String,
    cache: Cache,
    /// Or the reason that there is only the cache.
    client: Result<Client, String>,
}

impl<'a> Snapshot<'a> {
    /// Asks the hub what `revision` stands for, by way of `file`. Without the hub, the cache's answer holds.
    fn find(repository: &'a str, revision: &str, file: &str) -> Result<Snapshot<'a>> {
        let cache = Cache::of(repository)?;
        let fail = |reason: &str| failure(repository, file, reason);
        let reason = if is_switched_on("HF_HUB_OFFLINE") {
            "HF_HUB_OFFLINE is set".to_owned()
        } else {
            let client = Client::new(repository);
            match client.describe(revision, file) {
                Ok(remote) => {
                    return Ok(Snapshot { repository, commit: remote.commit, cache, client: Ok(client) });
                }
                Err(Failure::Unreachable(reason)) => reason,
                Err(refusal) => return Err(fail(&refusal.to_string())),
            }
        };
        let commit = cache
            .reference(revision)
            .ok_or_else(|| fail(&format!("it is not in the cache, and {reason}")))?;
        Ok(Snapshot { repository, commit, cache, client: Err(reason) })
    }

    fn checkpoint(&self) -> Result<PathBuf> {
        let folder = self.cache.snapshot(&self.commit);
        self.required(CONFIG)?;
        // A model that cannot run is refused before its weights are downloaded.
        Config::read(&folder).map_err(load::invalid)?;
        for file in [GENERATION_CONFIG].into_iter().chain(TEXT_FILES) {
            self.optional(file)?;
        }
        if self.optional(WEIGHTS)?.is_none() {
            let index =
                self.optional(INDEX)?.ok_or_else(|| self.missing(&format!("{WEIGHTS} or {INDEX}")))?;
            for shard in checkpoint::shard_names(&index).map_err(load::invalid)?.unwrap_or_default() {
                self.required(&shard)?;
            }
        }
        Ok(folder)
    }

    fn onnx_model(&self, file: &str) -> Result<PathBuf> {
        let path = self.required(file)?;
        let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        for location in load::open_onnx(&path)?.external_files() {
            self.required(&format!("{folder}{}", location.trim_start_matches("./")))?;
        }
        Ok(path)
    }

    fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| self.missing(file))
    }

    fn missing(&self, file: &str) -> Error {
        let reason = match &self.client {
            Ok(_) => Failure::NotFound.to_string(),
            Err(reason) => format!("it is not in the cache, and {reason}"),
        };
        failure(self.repository, file, &reason)
    }

    fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let fail = |reason: &str| failure(self.repository, file, reason);
        if !is_plain_path(file) {
            return Err(fail("its name does not lie within the repository"));
        }
        let path = self.cache.snapshot(&self.commit).join(file);
        if path.is_file() {
            return Ok(Some(path));
        }
        let Ok(client) = &self.client else { return Ok(None) };
        if self.cache.is_absent(&self.commit, file) {
            return Ok(None);
        }
        let remote = match client.describe(&self.commit, file) {
            Ok(remote) => remote,
            Err(Failure::NotFound) => {
                self.cache.note_absent(&self.commit, file);
                return Ok(None);
            }
            Err(other) => return Err(fail(&other.to_string())),
        };
        self.cache.store(&self.commit, file, &remote.etag, |partial| {
            download::download(client, &remote, file, partial).map_err(|reason| fail(&reason))
        })?;
        Ok(Some(path))
    }
}

fn failure(repository: &str, file: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Io, format!("cannot get {} of hf:{repository}: {reason}", file.escape_debug()))
}
