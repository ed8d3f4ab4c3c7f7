//! Text to tokens and back, as transformers does it.

mod classes;
mod gguf;
mod python;
mod template;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eggfuse_formats::checkpoint::{CONFIG, Settings, TOKENIZER_FILES, WORD_LIST, read_text};
use tokenizers::Encoding;

use crate::Result;
use crate::error::{invalid, misfit};
use crate::host::shielded;
pub use template::Message;
pub(crate) use template::{Template, Variables};

const TOKENIZER: &str = TOKENIZER_FILES[0];

/// A tokenizer's files as they were read. Parsing them takes much longer.
#[derive(Default)]
pub(crate) struct Files {
    /// That of a GGUF file, which has no others.
    metadata: Option<Arc<Settings>>,
    folder: PathBuf,
    json: Option<String>,
    word_list: Option<String>,
    pub settings: Settings,
    special_tokens: Settings,
    model_type: Option<String>,
    template: Option<String>,
}

pub(crate) struct Tokenizer {
    pub codec: tokenizers::Tokenizer,
    pub template: Option<Template>,
}

impl Files {
    /// Those in `folder`, unless the model is a GGUF file with this `metadata`.
    pub(crate) fn of(folder: &Path, metadata: Option<Arc<Settings>>) -> Result<Files> {
        if let Some(metadata) = metadata {
            return Ok(Files {
                settings: gguf::settings(&metadata),
                metadata: Some(metadata),
                ..Files::default()
            });
        }
        let read = || {
            let (text, settings) =
                (|name| read_text(&folder.join(name)), |name| Settings::read(&folder.join(name)));
            let [_, own, special_tokens, template] = TOKENIZER_FILES;
            let json = text(TOKENIZER)?;
            Ok::<_, eggfuse_ir::Diagnostic>(Files {
                metadata: None,
                folder: folder.into(),
                word_list: if json.is_none() { text(WORD_LIST)? } else { None },
                json,
                settings: settings(own)?.unwrap_or_default(),
                special_tokens: settings(special_tokens)?.unwrap_or_default(),
                model_type: settings(CONFIG)?
                    .and_then(|config| Some(config.get("model_type")?.as_str()?.into())),
                template: text(template)?,
            })
        };
        read().map_err(invalid)
    }

    pub(crate) fn parse(&self) -> Result<Tokenizer> {
        let codec = match &self.metadata {
            Some(metadata) => gguf::codec(metadata).map_err(|cause| invalid(cause.to_string()))?,
            None => self.codec()?,
        };
        Ok(Tokenizer { codec, template: Template::of(self).map_err(invalid)? })
    }

    fn codec(&self) -> Result<tokenizers::Tokenizer> {
        let path = self.folder.join(TOKENIZER);
        let malformed = |cause| invalid(format!("{}: expected a tokenizer: {cause}", path.display()));
        let mut codec = match (&self.json, &self.word_list) {
            // Unlike `from_bytes`, this does not compile the deserialiser once more.
            (Some(json), _) => json.parse().map_err(malformed)?,
            (None, Some(words)) => classes::word_pieces(words).map_err(malformed)?,
            (None, None) => {
                let folder = self.folder.display();
                return Err(invalid(format!("{folder}: text needs a {TOKENIZER}, and there is none")));
            }
        };
        // Settings left over from training would silently cut a text short, or pad it.
        codec.with_padding(None).with_truncation(None).map_err(malformed)?;
        classes::configure(&mut codec, self).map_err(malformed)?;
        Ok(codec)
    }

    pub(crate) fn named_token(&self, name: &str) -> Option<&str> {
        content(self.named_tokens().get(name)?)
    }

    /// `bos_token` and its like, each as a text or as an object with its `content`.
    fn named_tokens(&self) -> indexmap::IndexMap<&str, &serde_json::Value> {
        fn named(file: &Settings) -> impl Iterator<Item = (&str, &serde_json::Value)> {
            let own = file
                .keys()
                .filter(|key| key.ends_with("_token"))
                .filter_map(|key| Some((key, file.get(key)?)));
            let extra =
                file.get("extra_special_tokens").and_then(|tokens| tokens.as_object()).into_iter().flatten();
            own.chain(extra.map(|(name, token)| (name.as_str(), token)))
                .filter(|(_, token)| content(token).is_some())
        }
        // The older file prevails until the newer one lists the added tokens.
        let mut files = [&self.settings, &self.special_tokens];
        if self.settings.get("added_tokens_decoder").is_some() {
            files.reverse();
        }
        files.into_iter().flat_map(named).collect()
    }
}

fn content(token: &serde_json::Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

impl Tokenizer {
    pub(crate) fn encode(&self, text: &str, adds_special_tokens: bool) -> Result<Encoding> {
        shielded(|| self.codec.encode_fast(text, adds_special_tokens)).map_err(cannot_tokenise)
    }
}

pub(crate) fn cannot_tokenise(cause: tokenizers::Error) -> crate::Error {
    misfit(format!("cannot tokenise the text: {cause}"))
}
