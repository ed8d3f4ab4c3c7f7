//! The half of the plan that depends on sizes: an offset in the arena for each temporary.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use eggfuse_dialects::loops::BufferId;

/// A cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// A temporary in one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub buffer: BufferId,
    pub bytes: usize,
    pub live: RangeInclusive<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub blocks: Vec<Block>,
    /// One for each block.
    pub offsets: Vec<usize>,
    /// The highest end offset.
    pub arena_bytes: usize,
    /// The largest sum of blocks live at one step, which no layout can beat.
    pub peak_live_bytes: usize,
}

/// Blocks with the greater key are placed first.
type Priority<'a> = &'a dyn Fn(&Block) -> (usize, usize);

impl Block {
    fn padded(&self) -> usize {
        self.bytes.next_multiple_of(ALIGNMENT)
    }
}

impl Layout {
    /// Tries a few orders of greedy placement, until one reaches the lower bound.
    pub fn new(blocks: Vec<Block>) -> Layout {
        let steps = blocks.iter().map(|block| block.live.end() + 1).max().unwrap_or(0);
        let mut load = vec![0; steps];
        for block in &blocks {
            load[block.live.clone()].iter_mut().for_each(|bytes| *bytes += block.padded());
        }
        let peak_live_bytes = load.iter().copied().max().unwrap_or(0);
        let length = |block: &Block| block.live.clone().count();
        let busiest = |block: &Block| load[block.live.clone()].iter().copied().max().unwrap_or(0);
        let priorities: [Priority<'_>; 3] =
            [&|block| (block.bytes, length(block)), &|block| (length(block), block.bytes), &|block| {
                (busiest(block), length(block))
            }];
        let (mut offsets, mut arena_bytes) = (Vec::new(), usize::MAX);
        for priority in priorities {
            let mut order: Vec<usize> = (0..blocks.len()).collect();
            order.sort_by_cached_key(|&index| Reverse(priority(&blocks[index])));
            let placed = place(&blocks, &order, steps);
            let end =
                placed.iter().zip(&blocks).map(|(offset, block)| offset + block.padded()).max().unwrap_or(0);
            if end < arena_bytes {
                (offsets, arena_bytes) = (placed, end);
            }
            if arena_bytes == peak_live_bytes {
                break;
            }
        }
        Layout { blocks, offsets, arena_bytes, peak_live_bytes }
    }

    /// Each block with the bytes of the arena that it takes.
    pub fn placements(&self) -> impl Iterator<Item = (&Block, Range<usize>)> {
        self.blocks.iter().zip(&self.offsets).map(|(block, &offset)| (block, offset..offset + block.bytes))
    }
}

/// Puts each block, in `order`, at the lowest offset that is free while it is live.
fn place(blocks: &[Block], order: &[usize], steps: usize) -> Vec<usize> {
    let mut offsets = vec![0; blocks.len()];
    // What is taken at each step, sorted, with touching ranges joined so that the lists stay short.
    let mut taken: Vec<Vec<Range<usize>>> = vec![Vec::new(); steps];
    for &index in order.iter().filter(|&&index| blocks[index].bytes > 0) {
        let (during, bytes) = (&mut taken[blocks[index].live.clone()], blocks[index].padded());
        let mut offset = 0;
        while let Some(end) = during
            .iter()
            .flatten()
            .filter(|r| r.start < offset + bytes && offset < r.end)
            .map(|r| r.end)
            .max()
        {
            offset = end;
        }
        for ranges in during {
            ranges.insert(ranges.partition_point(|range| range.start < offset), offset..offset + bytes);
            ranges.dedup_by(|next, previous| {
                let touches = previous.end == next.start;
                previous.end = if touches { next.end } else { previous.end };
                touches
            });
        }
        offsets[index] = offset;
    }
    offsets
}
