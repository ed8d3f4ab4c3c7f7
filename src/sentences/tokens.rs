//! The tokens of a text, cut to what a model takes.

use std::borrow::Cow;

use eggfuse_formats::sentences::{Recipe, Task};
use serde_json::Value;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{Encoding, PostProcessor, TruncationDirection, TruncationParams};

use super::Request;
use crate::Result;
use crate::error::{invalid, misfit};
use crate::tokenizer::{Files, Message, Template, Tokenizer, cannot_tokenise};

/// Far more tokens than cutting a text short can change, by splitting a word or a special token.
const SLACK: usize = 128;
/// More bytes than most tokens have.
const TOKEN_BYTES: usize = 16;
/// A text is cut at about this length even if it has few tokens, as one of blanks or of one endless word does.
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Cutter {
    tokenizer: Tokenizer,
    pub limit: usize,
    pub padding: u32,
    /// The end at which a long text loses tokens.
    side: TruncationDirection,
    has_types: bool,
    /// What lays each text out as a message.
    template: Option<Template>,
}

/// What all the texts of a request share.
pub(super) struct Prepared<'a> {
    prompt: &'a str,
    query: Option<Encoding>,
    /// The tokens up to the end of the prompt.
    pub prompt_length: usize,
    /// How many tokens a chat template puts after a text. They outlast a cut.
    closing: usize,
}

pub(super) struct Tokenized {
    pub ids: Vec<u32>,
    pub types: Vec<u32>,
    pub was_cut: bool,
}

impl Cutter {
    pub(super) fn new(files: &Files, recipe: &Recipe, context: Option<usize>, task: Task) -> Result<Cutter> {
        let (mut tokenizer, settings) = (files.parse()?, &files.settings);
        if recipe.lowercases {
            let steps = [Lowercase.into()].into_iter().chain(tokenizer.codec.get_normalizer().cloned());
            tokenizer.codec.with_normalizer(Some(Sequence::new(steps.collect()))).map_err(cannot_tokenise)?;
        }
        // A tokenizer with no limit is saved with one of 10^30.
        let own = settings.get("model_max_length").and_then(Value::as_f64).filter(|&limit| limit < 1e9);
        let limit = recipe.max_tokens.or(own.map(|limit| limit as usize)).into_iter().chain(context).min();
        let limit =
            limit.ok_or_else(|| invalid(settings.refuse("model_max_length", "the most tokens in a text")))?;
        let sides = [("right", TruncationDirection::Right), ("left", TruncationDirection::Left)];
        let inputs = settings.get("model_input_names").and_then(Value::as_array);
        let cutter = Cutter {
            limit,
            padding: files
                .named_token("pad_token")
                .and_then(|text| tokenizer.codec.token_to_id(text))
                .unwrap_or(0),
            side: settings.choice("truncation_side", Some(sides[0].1), &sides).map_err(invalid)?,
            has_types: inputs.is_none_or(|names| names.iter().any(|name| name == "token_type_ids")),
            template: tokenizer.template.take().filter(|_| recipe.is_conversation && task == Task::Embed),
            tokenizer,
        };
        if limit <= cutter.special_tokens(task == Task::Rerank) {
            let folder = recipe.backbone.display();
            return Err(invalid(format!("{folder}: a limit of {limit} tokens leaves no room for a text")));
        }
        Ok(cutter)
    }

    fn special_tokens(&self, is_pair: bool) -> usize {
        self.tokenizer.codec.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    pub(super) fn prepare<'a>(&self, Request { prompt, query }: Request<'a>) -> Result<Prepared<'a>> {
        let query = query.map(|query| self.enough_of(prompt, query)).transpose()?;
        let mut prepared = Prepared { prompt, query, prompt_length: 0, closing: 0 };
        if let Some(template) = &self.template {
            let [a, b] = [self.as_message(template, prompt, "a")?, self.as_message(template, prompt, "1")?];
            let from_end = a.get_ids().iter().rev().zip(b.get_ids().iter().rev());
            prepared.closing = from_end.take_while(|(a, b)| a == b).count().min(self.limit);
        } else if !prompt.is_empty() {
            let (alone, added) =
                (self.tokens(&prepared, "")?.ids, self.tokenizer.codec.get_added_tokens_decoder());
            let is_closed = alone.last().and_then(|last| added.get(last)).is_some_and(|token| token.special);
            prepared.prompt_length = alone.len() - usize::from(is_closed);
        }
        Ok(prepared)
    }

    pub(super) fn tokens(&self, prepared: &Prepared<'_>, text: &str) -> Result<Tokenized> {
        if let Some(template) = &self.template {
            let text = self.long_enough(text, TruncationDirection::Right)?.0;
            let mut ids = self.as_message(template, prepared.prompt, text)?.get_ids().to_vec();
            let excess = ids.len().saturating_sub(self.limit);
            let kept = (ids.len() - excess).saturating_sub(prepared.closing);
            ids.drain(kept..kept + excess);
            return Ok(Tokenized { ids, types: Vec::new(), was_cut: excess > 0 });
        }
        let (first, second) = match &prepared.query {
            Some(query) => (query.clone(), Some(self.enough_of("", text)?)),
            None => (self.enough_of(prepared.prompt, text)?, None),
        };
        let room = self.limit - self.special_tokens(second.is_some());
        let was_cut = first.len() + second.as_ref().map_or(0, Encoding::len) > room;
        let limits =
            TruncationParams { max_length: room, direction: self.side, ..TruncationParams::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &limits).map_err(cannot_tokenise)?;
        first.take_overflowing();
        if let Some(second) = &mut second {
            second.take_overflowing();
            second.set_type_ids(vec![1; second.len()]);
        }
        let whole = self.tokenizer.codec.post_process(first, second, true).map_err(cannot_tokenise)?;
        let types = if self.has_types { whole.get_type_ids().into() } else { Vec::new() };
        Ok(Tokenized { ids: whole.get_ids().into(), types, was_cut })
    }

    fn as_message(&self, template: &Template, prompt: &str, text: &str) -> Result<Encoding> {
        let messages =
            (!prompt.is_empty()).then(|| Message::system(prompt)).into_iter().chain([Message::user(text)]);
        self.tokenizer.encode(
            &template.render(&Vec::from_iter(messages), false, &Default::default()).map_err(misfit)?,
            false,
        )
    }

    /// The tokens of `prompt` and `text`, of which those past the limit may be missing.
    fn enough_of(&self, prompt: &str, text: &str) -> Result<Encoding> {
        let whole: Cow<'_, str> =
            if prompt.is_empty() { text.into() } else { [prompt, text].concat().into() };
        self.long_enough(&whole, self.side).map(|(_, tokens)| tokens)
    }

    /// All of `text`, or a part of it that is surely too long. Tokenising takes a hundred times a text's own memory.
    fn long_enough<'t>(&self, text: &'t str, side: TruncationDirection) -> Result<(&'t str, Encoding)> {
        let mut bytes = (self.limit + SLACK) * TOKEN_BYTES;
        loop {
            let part = match side {
                TruncationDirection::Right => &text[..text.floor_char_boundary(bytes)],
                TruncationDirection::Left => {
                    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
                }
            };
            let tokens = self.tokenizer.encode(part, false)?;
            if part.len() == text.len() || tokens.len() > self.limit + SLACK || bytes >= MAX_BYTES {
                return Ok((part, tokens));
            }
            bytes *= 4;
        }
    }
}
