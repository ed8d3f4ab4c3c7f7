//! The files that a model needs of a repository at one commit.

use std::fmt;
use std::path::PathBuf;

use eggfuse_formats::checkpoint::{self, CONFIG, Config, GENERATION_CONFIG, INDEX, WEIGHTS};

use super::cache::{Cache, is_plain_path};
use super::client::Client;
use super::download::download;
use super::failure::Failure;
use super::name::Name;
use crate::{Error, ErrorKind, Result, load};

const TEXT_FILES: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"];

pub(super) struct Snapshot<'a> {
    pub name: &'a Name<'a>,
    pub commit: &'a str,
    pub cache: &'a Cache,
    pub supply: Supply<'a>,
}

/// Where the files come from that the cache lacks.
pub(super) enum Supply<'a> {
    Hub(&'a Client),
    /// The cache has enough to run the model, so a hub that does not answer is not waited for.
    HubIfReady(&'a Client),
    /// For this reason.
    Nowhere(String),
}

impl Snapshot<'_> {
    /// The model's place in the cache, once all that it needs is there.
    pub(super) fn model(mut self) -> Result<PathBuf> {
        match self.name.file {
            Some(file) => self.onnx_model(file),
            None => self.checkpoint(),
        }
    }

    fn checkpoint(&mut self) -> Result<PathBuf> {
        let folder = self.cache.snapshot(self.commit);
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

    fn onnx_model(&mut self, file: &str) -> Result<PathBuf> {
        let path = self.required(file)?;
        let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        for location in load::open_onnx(&path)?.external_files() {
            self.required(&format!("{folder}{}", location.trim_start_matches("./")))?;
        }
        Ok(path)
    }

    fn required(&mut self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| self.missing(file))
    }

    fn missing(&self, file: &str) -> Error {
        match &self.supply {
            Supply::Nowhere(reason) => not_cached(self.name, file, reason),
            _ => cannot_get(self.name, file, Failure::NotFound),
        }
    }

    /// A file that is missing is asked for each time, since a mirror may only have lacked it for a while.
    fn optional(&mut self, file: &str) -> Result<Option<PathBuf>> {
        if !is_plain_path(file) {
            return Err(cannot_get(self.name, file, "its name does not lie within the repository"));
        }
        let path = self.cache.snapshot(self.commit).join(file);
        if path.is_file() {
            return Ok(Some(path));
        }
        let (client, answer) = match self.supply {
            Supply::Hub(client) => (client, client.describe_patiently(self.commit, file)),
            Supply::HubIfReady(client) => (client, client.describe(self.commit, file)),
            Supply::Nowhere(_) => return Ok(None),
        };
        let remote = match answer {
            Ok(remote) => remote,
            Err(Failure::NotFound) => return Ok(None),
            Err(failure) if matches!(self.supply, Supply::HubIfReady(_)) => {
                self.supply = Supply::Nowhere(failure.to_string());
                return Ok(None);
            }
            Err(failure) => return Err(cannot_get(self.name, file, failure)),
        };
        self.cache.store(self.commit, file, &remote.etag, |partial| {
            download(client, &remote, file, partial).map_err(|cause| cannot_get(self.name, file, cause))
        })?;
        Ok(Some(path))
    }
}

pub(super) fn cannot_get(name: &Name<'_>, file: &str, reason: impl fmt::Display) -> Error {
    let (file, repository) = (file.escape_debug(), name.repository);
    Error::new(ErrorKind::Io, format!("cannot get {file} of hf:{repository}: {reason}"))
}

pub(super) fn not_cached(name: &Name<'_>, file: &str, reason: impl fmt::Display) -> Error {
    cannot_get(name, file, format!("it is not in the cache, and {reason}"))
}
