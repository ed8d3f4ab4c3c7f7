//! The iterator over generated tokens.

use std::fmt;

use super::sampling::Sampler;
use super::{Cache, Generator, Sampling};
use crate::Result;
use crate::error::{invalid, misfit};
use crate::host::shielded;

/// The tokens that follow a prompt, up to but without the one that ends the text. It owns their KV cache,
/// and ends after an error.
pub struct Tokens {
    cache: Cache,
    pub(super) sampler: Sampler,
    /// The prompt and the tokens so far. The cache holds a prefix of it.
    text: Vec<u32>,
    prompt_length: usize,
    pub(super) finish: Option<Finish>,
}

/// Why generation stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose an `eos_token_id`.
    EndToken,
    /// [`Sampling::max_tokens`] was reached.
    MaxTokens,
    /// The text no longer fits in [`Generator::context_length`].
    ContextFull,
    /// The last item was an error.
    Error,
    /// The text reached a [`Sampling::stop`].
    StopString,
}

impl Tokens {
    pub(super) fn new(generator: &Generator, prompt: &[u32], sampling: &Sampling) -> Result<Tokens> {
        let (sampler, cache) = (Sampler::new(sampling)?, Cache::new(generator)?);
        let mut tokens = Tokens { cache, sampler, text: Vec::new(), prompt_length: 0, finish: None };
        tokens.restart(prompt)?;
        Ok(tokens)
    }

    /// Goes on to the tokens that follow another prompt. As far as that starts like the text so far, it is not
    /// computed again. After an error nothing has changed.
    pub fn restart(&mut self, prompt: &[u32]) -> Result<()> {
        let (context, vocabulary) = (self.generator().context_length(), self.generator().vocabulary_size());
        if prompt.is_empty() {
            return Err(misfit("expected a prompt of at least one token, found none"));
        }
        if prompt.len() > context {
            let found = prompt.len();
            return Err(misfit(format!(
                "the prompt has {found} tokens, but the model's context holds {context}"
            )));
        }
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(misfit(format!(
                "the prompt has the token {token}, but the vocabulary has {vocabulary}"
            )));
        }
        self.cache.rewind_to(prompt);
        self.text = prompt.to_vec();
        self.prompt_length = prompt.len();
        self.finish = None;
        Ok(())
    }

    /// The logits that the latest token was chosen from. Empty before the first.
    pub fn logits(&self) -> &[f32] {
        &self.cache.logits
    }

    /// How many tokens the prompt has.
    pub fn prompt_length(&self) -> usize {
        self.prompt_length
    }

    /// The tokens so far, without the prompt.
    pub fn generated(&self) -> &[u32] {
        &self.text[self.prompt_length..]
    }

    /// Why there are no more tokens, once the iterator has ended.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    pub(super) fn generator(&self) -> &Generator {
        &self.cache.generator
    }

    fn limit_reached(&self) -> Option<Finish> {
        if self.generated().len() == self.sampler.settings.max_tokens {
            Some(Finish::MaxTokens)
        } else if self.text.len() > self.generator().context_length() {
            Some(Finish::ContextFull)
        } else {
            None
        }
    }

    fn choose(&mut self) -> Result<u32> {
        self.cache.extend(&self.text[self.cache.len()..])?;
        self.sampler.choose(&self.cache.logits, &self.text).ok_or_else(|| {
            let (name, length) = (&self.generator().decoder.name, self.text.len());
            invalid(format!("{name}: the logits after {length} tokens are not finite"))
        })
    }
}

impl Iterator for Tokens {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        if self.finish.is_none() {
            self.finish = self.limit_reached();
        }
        if self.finish.is_some() {
            return None;
        }
        match shielded(|| self.choose()) {
            Ok(token) if self.generator().decoder.config.end_tokens.contains(&token) => {
                self.finish = Some(Finish::EndToken);
                None
            }
            Ok(token) => {
                self.text.push(token);
                Some(Ok(token))
            }
            Err(error) => {
                self.finish = Some(Finish::Error);
                Some(Err(error))
            }
        }
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Tokens");
        fields.field("generated", &self.generated()).field("finish", &self.finish).finish_non_exhaustive()
    }
}
