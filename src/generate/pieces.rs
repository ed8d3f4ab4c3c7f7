//! Decoding tokens as they come.
//!
//! A token has no text of its own: it may hold part of a character, and a decoder drops the space before the
//! first word. So new tokens are decoded behind the last ones that gave text, and the difference is the piece.

use crate::Result;

pub(super) struct Pieces {
    /// The tokens of the last piece, and then those that wait for more.
    window: Vec<u32>,
    shown: usize,
}

impl Pieces {
    pub(super) fn after(prompt: &[u32]) -> Pieces {
        Pieces { window: prompt.to_vec(), shown: prompt.len() }
    }

    /// The text that `token` completes. `None` is the end, which gives out whatever still waits.
    pub(super) fn push(
        &mut self,
        token: Option<u32>,
        decode: impl Fn(&[u32]) -> Result<String>,
    ) -> Result<Option<String>> {
        self.window.extend(token);
        let (old, all) = (decode(&self.window[..self.shown])?, decode(&self.window)?);
        let piece = match all.strip_prefix(&old) {
            Some(piece) => piece.to_owned(),
            // A stray byte spoils a whole run of byte tokens, those already shown too.
            None => decode(&self.window[self.shown..])?,
        };
        if piece.is_empty() || (token.is_some() && piece.ends_with(char::REPLACEMENT_CHARACTER)) {
            return Ok(None);
        }
        self.window.drain(..self.shown);
        self.shown = self.window.len();
        Ok(Some(piece))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each token is a byte, and a leading space is dropped, as SentencePiece drops it.
    fn pieces(prompt: &[u8], generated: &[u8]) -> Vec<String> {
        let decode = |tokens: &[u32]| {
            let bytes: Vec<u8> = tokens.iter().map(|&token| token as u8).collect();
            Ok(String::from_utf8_lossy(bytes.strip_prefix(b" ").unwrap_or(&bytes)).into_owned())
        };
        let mut pieces = Pieces::after(&prompt.iter().map(|&byte| byte.into()).collect::<Vec<_>>());
        let tokens = generated.iter().map(|&byte| Some(byte.into())).chain([None, None]);
        tokens.filter_map(|token| pieces.push(token, decode).unwrap()).collect()
    }

    #[test]
    fn a_character_waits_for_its_last_byte() {
        assert_eq!(pieces(b"", "é 語🦀".as_bytes()), ["é", " ", "語", "🦀"]);
        assert_eq!(pieces(b"", b"a\xffb\xe8"), ["a", "\u{fffd}b", "\u{fffd}"]);
    }

    #[test]
    fn only_the_start_of_a_text_loses_its_space() {
        assert_eq!(pieces(b"", b" a  b").concat(), "a  b");
        assert_eq!(pieces(b"x", b" a").concat(), " a");
    }
}
