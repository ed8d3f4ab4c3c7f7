//! Hugging Face checkpoints of the Llama, Qwen2 and InternLM2 families, as decoders in `prim`.

mod config;
mod decoder;
mod rope;
mod settings;
mod shards;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eggfuse_ir::{Attr, Function, Module, Result, WeightSource};

pub use config::{CONFIG, Config, GENERATION_CONFIG};
pub use settings::{Settings, read_text};
use shards::Shards;
pub use shards::{INDEX, WEIGHTS, shard_names};

/// The module attribute that lists the fusions which `config.json` switches off, so that they stay off in text.
pub const UNFUSED: &str = "unfused";

/// A folder with `config.json` and safetensors files. The weights stay in their files.
pub struct Checkpoint {
    pub config: Config,
    shards: Shards,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Checkpoint> {
        Ok(Checkpoint { config: Config::read(folder)?, shards: Shards::open(folder)? })
    }

    /// The files that it is read from, of which some may not exist.
    pub fn files(&self) -> Vec<PathBuf> {
        let settings = [CONFIG, GENERATION_CONFIG, INDEX].map(|name| self.shards.folder.join(name));
        [settings.into(), self.shards.files.paths()].concat()
    }

    pub fn weights(&self) -> Arc<dyn WeightSource> {
        self.shards.files.clone()
    }

    /// `input_ids: [batch, sequence]` to `logits: [batch, sequence, vocabulary]`.
    pub fn whole_sequence(&self) -> Result<Module> {
        decoder::whole_sequence(&self.config, &self.shards).map(|function| self.module(function))
    }

    /// Adds tokens to a cache, and gives the logits after the last.
    ///
    /// The parameters are `input_ids: [1, sequence]`, the count of tokens in the cache, the length that the
    /// text has once the whole prompt is in, and then the keys and the values of each layer, each of
    /// [`Config::cache_sizes`]. The outputs are the logits and then the cache, tied to its parameters.
    pub fn cached_step(&self) -> Result<Module> {
        decoder::cached_step(&self.config, &self.shards).map(|function| self.module(function))
    }

    fn module(&self, function: Function) -> Module {
        let mut module = Module::from(function);
        if !self.config.unfused.is_empty() {
            let names = self.config.unfused.iter().map(|op| op.mnemonic());
            module.attrs.insert(UNFUSED.into(), Attr::list(names));
        }
        module
    }
}
