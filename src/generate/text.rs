//! Text in and out of a generator.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use eggfuse_formats::checkpoint::Checkpoint;

use super::pieces::Pieces;
use super::stops::Stops;
use super::{Finish, Generator, Sampling, Tokens};
use crate::error::{invalid, misfit, usage};
use crate::host::shielded;
use crate::tokenizer::{Files, Message, Tokenizer};
use crate::{Error, Result};

/// Parsed when text is first needed, since tokens alone need none.
pub(super) type LazyTokenizer = LazyLock<Result<Tokenizer>, Box<dyn FnOnce() -> Result<Tokenizer> + Send>>;

impl Tokenizer {
    /// Reads the files at once, since later they may be another model's.
    pub(super) fn read(folder: &Path, checkpoint: &Checkpoint) -> LazyTokenizer {
        let files = Files::of(folder, checkpoint.metadata.clone());
        LazyLock::new(Box::new(move || shielded(|| files?.parse())))
    }

    fn ids(&self, text: &str, adds_special_tokens: bool) -> Result<Vec<u32>> {
        Ok(self.encode(text, adds_special_tokens)?.get_ids().to_vec())
    }

    /// Refuses a text that is surely longer than `context`. Tokenising takes a hundred times a text's own memory, so a
    /// long one is counted a part at a time, and only as far as it takes.
    fn expect_within(&self, text: &str, context: usize) -> Result<()> {
        const PART_BYTES: usize = 1 << 16;
        // Far more tokens than a cut can add, by splitting a word or a special token.
        const SLACK: usize = 128;
        let (mut rest, mut least) = (text, 0);
        while rest.len() > PART_BYTES {
            let part;
            (part, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            least += self.encode(part, false)?.len().saturating_sub(SLACK);
            if least > context {
                let found = format!("{} bytes and at least {least} tokens", text.len());
                return Err(misfit(format!(
                    "the prompt has {found}, but the model's context holds {context}"
                )));
            }
        }
        Ok(())
    }
}

/// These need the feature `tokenizer`, and a `tokenizer.json` in the checkpoint unless that is GGUF.
impl Generator {
    /// The answer to a conversation, which the checkpoint's chat template turns into a prompt.
    ///
    /// ```no_run
    /// use eggfuse::{Generator, Message, Sampling};
    ///
    /// let generator = Generator::load("hf:HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// for piece in generator.chat(&[Message::user("What is a compiler?")], &Sampling::new())? {
    ///     print!("{}", piece?);
    /// }
    /// # Ok::<(), eggfuse::Error>(())
    /// ```
    pub fn chat(&self, messages: &[Message], sampling: &Sampling) -> Result<Text> {
        Ok(Text::new(Tokens::new(self, &self.chat_prompt(messages)?, sampling)?, &[]))
    }

    /// The same model, whose chat template sees the variable `name`, such as `enable_thinking` or `tools`. `json` is its
    /// value in JSON. It is an error if the template does not use it.
    pub fn with_template_variable(&self, name: &str, json: &str) -> Result<Generator> {
        if name == "messages"
            || !self.tokenizer()?.template.as_ref().is_some_and(|template| template.mentions(name))
        {
            return Err(usage(format!(
                "{name:?} would have no effect: {} has no chat template that takes it",
                self.decoder.name
            )));
        }
        let value =
            serde_json::from_str(json).map_err(|cause| usage(format!("{name}: expected JSON: {cause}")))?;
        let mut generator = self.clone();
        Arc::make_mut(&mut generator.variables).insert(name.into(), value);
        Ok(generator)
    }

    /// The text that follows `prompt`, with no chat template.
    pub fn complete(&self, prompt: &str, sampling: &Sampling) -> Result<Text> {
        self.tokenizer()?.expect_within(prompt, self.context_length())?;
        let prompt = self.encode(prompt)?;
        Ok(Text::new(Tokens::new(self, &prompt, sampling)?, &prompt))
    }

    /// Whether the checkpoint has the template that [`Generator::chat`] needs.
    pub fn has_chat_template(&self) -> Result<bool> {
        Ok(self.tokenizer()?.template.is_some())
    }

    /// The tokens of `text`, with any that the tokenizer puts around a text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer()?.ids(text, true)
    }

    /// The prompt for the answer to a conversation.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        // The template writes the special tokens itself.
        self.tokenizer()?.ids(&self.render(messages)?, false)
    }

    /// The text of `tokens`, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let text = self.tokenizer()?.codec.decode(tokens, true);
        text.map_err(|cause| misfit(format!("cannot turn the tokens into text: {cause}")))
    }

    /// As [`Generator::encode_chat`], for a conversation that has to fit in the context.
    fn chat_prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let (tokenizer, text) = (self.tokenizer()?, self.render(messages)?);
        tokenizer.expect_within(&text, self.context_length())?;
        tokenizer.ids(&text, false)
    }

    fn render(&self, messages: &[Message]) -> Result<String> {
        let template = self.tokenizer()?.template.as_ref();
        let template =
            template.ok_or_else(|| invalid(format!("{} has no chat template", self.decoder.name)))?;
        shielded(|| template.render(messages, true, &self.variables)).map_err(misfit)
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.decoder.tokenizer.as_ref().map_err(Error::clone)
    }
}

/// Generated text, piece by piece as it is computed. A piece is never empty, and never splits a character.
pub struct Text {
    tokens: Tokens,
    pieces: Pieces,
    stops: Stops,
}

impl Text {
    /// `before` is the text that it continues.
    fn new(tokens: Tokens, before: &[u32]) -> Text {
        Text { pieces: Pieces::after(before), stops: Stops::new(&tokens.sampler.settings.stops), tokens }
    }

    /// The tokens behind the text: how many there are, and why they ended.
    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    /// Goes on to the answer to a longer conversation. Its earlier turns are not computed again.
    pub fn restart(&mut self, messages: &[Message]) -> Result<()> {
        self.tokens.restart(&self.tokens.generator().chat_prompt(messages)?)?;
        (self.pieces, self.stops) = (Pieces::after(&[]), Stops::new(&self.tokens.sampler.settings.stops));
        Ok(())
    }

    fn next_piece(&mut self) -> Result<Option<String>> {
        while self.tokens.finish != Some(Finish::StopString) {
            let token = self.tokens.next().transpose()?;
            let piece = self.pieces.push(token, |tokens| self.tokens.generator().decode(tokens))?;
            let is_end = piece.is_none() && token.is_none();
            let (shown, is_stopped) =
                self.stops.push((!is_end).then_some(piece.as_deref().unwrap_or_default()));
            if is_stopped {
                self.tokens.finish = Some(Finish::StopString);
            }
            if !shown.is_empty() || is_end {
                return Ok(Some(shown).filter(|shown| !shown.is_empty()));
            }
        }
        Ok(None)
    }
}

impl Iterator for Text {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        self.next_piece().transpose()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Text").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}
