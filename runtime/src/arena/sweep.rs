//! Placement in one walk through the steps, in `n log n` time however many blocks are live at once.

use std::collections::{BTreeMap, BTreeSet};

use super::Block;

/// Gives each block, as it comes to life, the smallest gap that holds it.
pub(super) fn place_in_step_order(blocks: &[Block]) -> Vec<usize> {
    let mut events = Vec::new();
    for (index, block) in blocks.iter().enumerate().filter(|(_, block)| block.bytes > 0) {
        events.push((*block.live.start(), Event::Claim, index));
        events.push((*block.live.end(), Event::Release, index));
    }
    events.sort_unstable();
    let mut gaps = Gaps::default();
    gaps.insert(0, usize::MAX);
    let mut offsets = vec![0; blocks.len()];
    for (_, event, index) in events {
        match event {
            Event::Claim => offsets[index] = gaps.claim(blocks[index].padded()),
            Event::Release => gaps.release(offsets[index], blocks[index].padded()),
        }
    }
    offsets
}

/// What happens to a block at a step, in the order in which it happens.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Claim,
    Release,
}

/// The free parts of an endless arena. No two touch.
#[derive(Default)]
struct Gaps {
    length_at: BTreeMap<usize, usize>,
    /// The length and the start of each.
    by_length: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn claim(&mut self, bytes: usize) -> usize {
        let &(length, start) = self.by_length.range((bytes, 0)..).next().expect("the last gap is endless");
        self.remove(start);
        if length > bytes {
            self.insert(start + bytes, length - bytes);
        }
        start
    }

    fn release(&mut self, mut start: usize, bytes: usize) {
        let mut length = bytes + self.remove(start + bytes);
        if let Some((&before, &its_length)) = self.length_at.range(..start).next_back()
            && before + its_length == start
        {
            length += self.remove(before);
            start = before;
        }
        self.insert(start, length);
    }

    fn insert(&mut self, start: usize, length: usize) {
        self.length_at.insert(start, length);
        self.by_length.insert((length, start));
    }

    /// Gives the length of the gap at `start`, or 0 if there was none.
    fn remove(&mut self, start: usize) -> usize {
        let length = self.length_at.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }
}
