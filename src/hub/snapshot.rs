//! The files that a model needs of a repository at one commit.

use std::fmt;
use std::path::{Path, PathBuf};

use eggfuse_formats::checkpoint::{
    self, Architecture, CONFIG, GENERATION_CONFIG, INDEX, TOKENIZER_FILES, WEIGHTS, WORD_LIST,
};
use eggfuse_formats::sentences::{self, ONNX_FILES};

use super::cache::{Cache, is_plain_path};
use super::client::Client;
use super::download::download;
use super::failure::Failure;
use super::name::Name;
use crate::error::invalid;
use crate::load::Purpose;
use crate::{Error, ErrorKind, Result, load};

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
    pub(super) fn model(mut self, purpose: Purpose) -> Result<PathBuf> {
        let folder = self.cache.snapshot(self.commit);
        if let Some(file) = self.name.file.map(Path::new).filter(|file| checkpoint::has_gguf_name(file)) {
            for part in checkpoint::gguf_parts(file) {
                self.required(&part.to_string_lossy())?;
            }
            return Ok(folder.join(file));
        }
        if purpose == Purpose::Texts {
            self.text_settings(&folder)?;
        }
        if let Some(file) = self.name.file {
            return self.onnx_model(file);
        }
        self.required(CONFIG)?;
        // A model that cannot run is refused before its weights are downloaded.
        let refusal = match Architecture::read(&folder) {
            Ok(_) if self.has_checkpoint()? => return Ok(folder),
            Ok(_) => self.missing(&format!("{WEIGHTS} or {INDEX}")),
            Err(error) => invalid(error),
        };
        for file in ONNX_FILES.into_iter().filter(|_| purpose == Purpose::Texts) {
            if self.optional(file)?.is_some() {
                return self.onnx_model(file);
            }
        }
        Err(refusal)
    }

    fn has_checkpoint(&mut self) -> Result<bool> {
        for file in [GENERATION_CONFIG].into_iter().chain(TOKENIZER_FILES) {
            self.optional(file)?;
        }
        if self.optional(WEIGHTS)?.is_none() {
            let Some(index) = self.optional(INDEX)? else { return Ok(false) };
            for shard in checkpoint::shard_names(&index).map_err(invalid)?.unwrap_or_default() {
                self.required(&shard)?;
            }
        }
        Ok(true)
    }

    /// All but the backbone's weights. They come first, so that a snapshot which has the weights has them too.
    fn text_settings(&mut self, folder: &Path) -> Result<()> {
        for file in [CONFIG].into_iter().chain(sentences::SETTINGS_FILES).chain(TOKENIZER_FILES) {
            self.optional(file)?;
        }
        if !folder.join(TOKENIZER_FILES[0]).is_file() {
            self.optional(WORD_LIST)?;
        }
        sentences::module_files(folder)
            .map_err(invalid)?
            .iter()
            .try_for_each(|file| self.required(file).map(drop))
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
