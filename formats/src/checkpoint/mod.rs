//! Hugging Face checkpoints and GGUF files, as decoders and encoders in `prim`.

mod config;
mod decoder;
mod encoder;
mod families;
mod gguf;
mod layers;
mod rope;
mod settings;
mod shards;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eggfuse_dialects::nn;
use eggfuse_ir::{Attr, Function, Module, OpKind, Result, WeightSource};

pub use config::Config;
pub use gguf::{gguf_parts, has_gguf_name, is_gguf};
pub use layers::{ATTENTION_MASK, INPUT_IDS, TOKEN_TYPE_IDS};
pub(crate) use layers::{Activation, Layers, activate, last_token};
pub(crate) use settings::whole_number;
pub use settings::{Settings, read_text};
pub(crate) use shards::Shards;
pub use shards::{INDEX, WEIGHTS, shard_names};

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
/// The tokenizer, its settings, its special tokens and its chat template.
pub const TOKENIZER_FILES: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"];
/// What the oldest BERT models have in place of the first of those.
pub const WORD_LIST: &str = "vocab.txt";
/// The module attribute that lists the fusions which `config.json` switches off, so that they stay off in text.
pub const UNFUSED: &str = "unfused";

/// Whether each implementation of attention is a fused one.
const ATTENTIONS: &[(&str, bool)] = &[
    ("npu_fusion_attention", true),
    ("sdpa", true),
    ("flash_attention_2", true),
    ("flash_attention_3", true),
    ("flex_attention", true),
    ("eager", false),
];

/// A folder with `config.json` and safetensors files, or a GGUF file. The weights stay in their files.
pub struct Checkpoint {
    pub architecture: Architecture,
    /// That of a GGUF file, which holds its tokenizer.
    pub metadata: Option<Arc<Settings>>,
    shards: Shards,
}

/// What `config.json` says.
pub struct Architecture {
    stack: Stack,
    /// How many classes it tells apart, if it is a classifier of whole texts.
    labels: Result<usize, String>,
    /// The fusions that are switched off.
    unfused: Vec<OpKind>,
}

enum Stack {
    Decoder(Box<Config>),
    Encoder(encoder::Config),
}

/// What follows the last layer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    None,
    Classifier,
}

impl Architecture {
    pub fn read(folder: &Path) -> Result<Architecture> {
        let file = Settings::read(&folder.join(CONFIG))?.ok_or_else(|| {
            format!("{}: expected a checkpoint's folder, found no {CONFIG} in it", folder.display())
        })?;
        for key in ["quantization_config", "per_layer_config", "attention_chunk_size"] {
            if file.get(key).is_some_and(|value| value.as_object().is_none_or(|object| !object.is_empty())) {
                return Err(file.refuse(key, "nothing, since it is not supported").into());
            }
        }
        let stack = match file.choice("model_type", None, encoder::FAMILIES) {
            Ok(family) => Stack::Encoder(encoder::Config::read(&file, family)?),
            Err(_) => {
                let generation = Settings::read(&folder.join(GENERATION_CONFIG))?.unwrap_or_default();
                Stack::Decoder(Config::read(&file, generation)?.into())
            }
        };
        let switches: [(OpKind, bool); 2] = [
            (&nn::ATTENTION, file.choice("_attn_implementation", Some(true), ATTENTIONS)?),
            (&nn::RMS_NORM, file.flag("use_npu_rms_norm", true)?),
        ];
        let unfused = switches.into_iter().filter(|&(_, is_on)| !is_on).map(|(op, _)| op).collect();
        Ok(Architecture { stack, labels: labels(&file), unfused })
    }

    /// The most tokens in a text.
    pub fn context(&self) -> usize {
        match &self.stack {
            Stack::Decoder(config) => config.context,
            Stack::Encoder(config) => config.context(),
        }
    }

    /// Its settings, if it generates text.
    pub fn into_decoder(self) -> Option<Config> {
        if let Stack::Decoder(config) = self.stack { Some(*config) } else { None }
    }
}

fn labels(file: &Settings) -> Result<usize, String> {
    if !file.architecture().is_some_and(|name| name.ends_with("ForSequenceClassification")) {
        return Err(file.refuse("architectures", "a model for sequence classification"));
    }
    let named = file.object("id2label")?.keys().count();
    file.size("num_labels", if named == 0 { 2 } else { named })
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Checkpoint> {
        if !is_gguf(path) {
            return Ok(Checkpoint {
                architecture: Architecture::read(path)?,
                metadata: None,
                shards: Shards::open(path)?,
            });
        }
        let (config, metadata, shards) = gguf::open(path)?;
        let labels = Err(format!("{}: expected a classifier, found a language model", path.display()));
        let architecture = Architecture { stack: Stack::Decoder(config.into()), labels, unfused: Vec::new() };
        Ok(Checkpoint { architecture, metadata: Some(metadata.into()), shards })
    }

    /// The files that it is read from, of which some may not exist.
    pub fn files(&self) -> Vec<PathBuf> {
        let settings = [CONFIG, GENERATION_CONFIG, INDEX].map(|name| self.shards.place.join(name));
        [settings.into(), self.shards.files.paths()].concat()
    }

    pub fn weights(&self) -> Arc<dyn WeightSource> {
        self.shards.files.clone()
    }

    /// For a language model, `input_ids: [batch, sequence]` to `logits: [batch, sequence, vocabulary]`. Any other
    /// is as [on a padded batch](Checkpoint::on_padded_batch), with its classifier if it has one.
    pub fn whole_sequence(&self) -> Result<Module> {
        match (&self.architecture.stack, &self.architecture.labels) {
            (_, Ok(_)) => self.on_padded_batch(Head::Classifier),
            (Stack::Encoder(_), _) => self.on_padded_batch(Head::None),
            (Stack::Decoder(config), _) => {
                decoder::whole_sequence(config, &self.shards).map(|own| self.module(own))
            }
        }
    }

    /// From a tokenizer's outputs to the last hidden states, or to `logits: [batch, labels]`.
    pub fn on_padded_batch(&self, head: Head) -> Result<Module> {
        let labels = (head == Head::Classifier).then(|| self.architecture.labels.clone()).transpose()?;
        let function = match &self.architecture.stack {
            Stack::Decoder(config) => decoder::on_padded_batch(config, &self.shards, labels)?,
            Stack::Encoder(config) => config.function(&self.shards, labels)?,
        };
        Ok(self.module(function))
    }

    /// Adds tokens to a cache, and gives the logits after the last.
    ///
    /// The parameters are `input_ids: [1, sequence]`, the count of tokens in the cache, the length that the
    /// text has once the whole prompt is in, and then the keys and the values of each layer, each of
    /// [`Config::cache_sizes`]. The outputs are the logits and then the cache, tied to its parameters.
    pub fn cached_step(&self) -> Result<Module> {
        let (Stack::Decoder(config), Err(_)) = (&self.architecture.stack, &self.architecture.labels) else {
            let place = self.shards.place.join(CONFIG);
            return Err(format!(
                "{}: expected a model that generates text, found an encoder or a classifier",
                place.display()
            )
            .into());
        };
        decoder::cached_step(config, &self.shards).map(|function| self.module(function))
    }

    fn module(&self, function: Function) -> Module {
        let mut module = Module::from(function);
        if !self.architecture.unfused.is_empty() {
            let names = self.architecture.unfused.iter().map(|op| op.mnemonic());
            module.attrs.insert(UNFUSED.into(), Attr::list(names));
        }
        module
    }
}
