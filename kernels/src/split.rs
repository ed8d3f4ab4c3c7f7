//! Cutting a range into parts of nearly equal length.

use std::ops::Range;

/// Cuts `0..len` into `parts` ranges whose lengths differ by at most one.
#[derive(Clone, Copy)]
pub(crate) struct EvenSplit {
    pub(crate) parts: usize,
    shortest: usize,
    longer_parts: usize,
}

impl EvenSplit {
    pub(crate) fn new(len: usize, parts: usize) -> EvenSplit {
        let parts = parts.max(1);
        EvenSplit { parts, shortest: len / parts, longer_parts: len % parts }
    }

    /// The fewest parts, at least one, that are no longer than `longest`.
    pub(crate) fn at_most(len: usize, longest: usize) -> EvenSplit {
        EvenSplit::new(len, len.div_ceil(longest))
    }

    #[inline]
    pub(crate) fn start(&self, part: usize) -> usize {
        part * self.shortest + part.min(self.longer_parts)
    }

    #[inline]
    pub(crate) fn range(&self, part: usize) -> Range<usize> {
        self.start(part)..self.start(part + 1)
    }
}
