//! From byte offsets to lines and columns.

use std::sync::Arc;

use super::TextError;
use crate::{Diagnostic, Location};

pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Counts on from the last offset asked for, so that asking in order takes linear time even on one long line.
pub(super) struct Positions<'t> {
    file: Arc<str>,
    text: &'t str,
    offset: usize,
    line: u32,
    column: u32,
}

impl<'t> Positions<'t> {
    pub(super) fn new(file: &str, text: &'t str) -> Positions<'t> {
        Positions { file: file.into(), text, offset: 0, line: 1, column: 1 }
    }

    pub(super) fn location(&mut self, offset: usize) -> Location {
        if offset < self.offset {
            (self.offset, self.line, self.column) = (0, 1, 1);
        }
        for character in self.text[self.offset..offset].chars() {
            (self.line, self.column) = match character {
                '\n' => (self.line.saturating_add(1), 1),
                _ => (self.line, self.column.saturating_add(1)),
            };
        }
        self.offset = offset;
        Location::Source { file: self.file.clone(), line: self.line, column: self.column }
    }

    pub(super) fn diagnostic(&mut self, error: TextError) -> Diagnostic {
        Diagnostic::at(&self.location(error.at), error.message)
    }
}
