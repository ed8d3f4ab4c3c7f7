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

    /// The parts, no longer than `longest`, that `threads` finish soonest if each part is `tasks` tasks. More parts
    /// balance the threads better, but repeat some work: `task_time` gives the time of one for a number of parts.
    pub(crate) fn quickest(
        len: usize,
        longest: usize,
        threads: usize,
        tasks: usize,
        task_time: impl Fn(usize) -> usize,
    ) -> EvenSplit {
        let fewest = len.div_ceil(longest);
        let time = |&parts: &usize| (tasks * parts).div_ceil(threads) * task_time(parts);
        EvenSplit::new(len, (fewest..=len.min(fewest + threads - 1)).min_by_key(time).unwrap_or(fewest))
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
