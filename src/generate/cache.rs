//! The keys and values of one text, and the steps that add to them.

use std::iter;

use eggfuse_ir::{Elem, TensorRef};
use memmap2::{MmapMut, MmapOptions};

use super::Generator;
use crate::run::Arguments;
use crate::{Error, ErrorKind, Result};

/// The most tokens in one step: enough rows to keep a matmul busy, and few enough to keep the arena small.
const CHUNK: usize = 256;

pub(crate) struct Cache {
    pub(super) generator: Generator,
    /// Room for the whole context, so that it never moves. A page takes up memory once a token reaches it.
    memory: MmapMut,
    /// The tokens whose keys and values it holds.
    ids: Vec<i64>,
    /// Whether those were computed for a [long](eggfuse_formats::checkpoint::Config::is_long) text.
    is_long: bool,
    /// Those that follow the last of `ids`.
    pub(super) logits: Vec<f32>,
}

impl Cache {
    pub(crate) fn new(generator: &Generator) -> Result<Cache> {
        let config = &generator.decoder.config;
        let bytes = 2 * config.layers() * config.cache_sizes().iter().product::<usize>() * size_of::<f32>();
        let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().map_err(|cause| {
            let message =
                format!("cannot reserve {bytes} bytes for a context of {} tokens: {cause}", config.context);
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        // The first token would otherwise take a huge page for every head. A refusal only costs memory.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::NoHugePage);
        Ok(Cache {
            generator: generator.clone(),
            memory,
            ids: Vec::new(),
            is_long: false,
            logits: Vec::new(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn truncate(&mut self, length: usize) {
        self.ids.truncate(length);
    }

    /// Forgets everything but the tokens that `prompt` starts with. Its last is always left to be read again,
    /// for the sake of the logits.
    pub(super) fn rewind_to(&mut self, prompt: &[u32]) {
        let shared = iter::zip(&self.ids, prompt).take_while(|&(&id, &token)| id == i64::from(token)).count();
        self.ids.truncate(shared.min(prompt.len().saturating_sub(1)));
    }

    /// Reads `tokens`, and leaves the logits of the next.
    pub(crate) fn extend(&mut self, tokens: &[u32]) -> Result<()> {
        let length = self.ids.len() + tokens.len();
        if self.generator.decoder.config.is_long(length) != self.is_long {
            self.is_long = !self.is_long;
            let all = Vec::from_iter(self.ids.drain(..).map(|id| id as u32).chain(tokens.iter().copied()));
            return self.extend(&all);
        }
        // Chunks of one size share a plan, and leave no short one that reads all the weights for little.
        let steps = tokens.len().div_ceil(CHUNK).max(1);
        for tokens in tokens.chunks(tokens.len().div_ceil(steps).max(1)) {
            let past = self.ids.len();
            self.ids.extend(tokens.iter().map(|&token| i64::from(token)));
            self.step(past, length).inspect_err(|_| self.ids.truncate(past))?;
        }
        Ok(())
    }

    /// Reads the ids from `past` on, of a text that will have `length` when all its chunks are read.
    fn step(&mut self, past: usize, length: usize) -> Result<()> {
        let decoder = &self.generator.decoder;
        let (id_sizes, cache_sizes) = ([1, self.ids.len() - past], decoder.config.cache_sizes());
        let counts = [past, length].map(|count| (count as i64).to_ne_bytes());
        let ids =
            TensorRef { elem: Elem::I64, sizes: &id_sizes, data: bytemuck::cast_slice(&self.ids[past..]) };
        let mut inputs = Arguments::from_slice(&[ids]);
        inputs.extend(counts.iter().map(|data| TensorRef { elem: Elem::I64, sizes: &[], data }));
        self.logits.resize(decoder.config.vocabulary, 0.0);
        let logits = bytemuck::cast_slice_mut(&mut self.logits);
        decoder.step.run_with_state(&inputs, logits, &mut self.memory, &cache_sizes)
    }
}
