//! An offset in the arena for each temporary.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use eggfuse_dialects::loops::BufferId;

use super::sweep::place_in_step_order;

/// A cache line, and the widest vector.
pub(super) const ALIGNMENT: usize = 64;

/// Greedy placement visits each block at each step of its life, which is quadratic if many are live at once.
const GREEDY_VISITS_PER_STEP: usize = 64;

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
    pub(super) fn padded(&self) -> usize {
        self.bytes.next_multiple_of(ALIGNMENT)
    }

    fn steps(&self) -> usize {
        self.live.clone().count()
    }
}

impl Layout {
    /// Places the blocks so that no two overlap while both are live.
    pub fn new(blocks: Vec<Block>) -> Layout {
        let load = load_at_each_step(&blocks);
        let peak_live_bytes = load.iter().copied().max().unwrap_or(0);
        let visits: usize = blocks.iter().map(Block::steps).sum();
        let offsets = if visits <= GREEDY_VISITS_PER_STEP * load.len().max(1024) {
            place_greedily(&blocks, &load, peak_live_bytes)
        } else {
            place_in_step_order(&blocks)
        };
        Layout { arena_bytes: highest_end(&blocks, &offsets), blocks, offsets, peak_live_bytes }
    }

    /// Each block with the bytes of the arena that it takes.
    pub fn placements(&self) -> impl Iterator<Item = (&Block, Range<usize>)> {
        self.blocks.iter().zip(&self.offsets).map(|(block, &offset)| (block, offset..offset + block.bytes))
    }
}

/// The bytes that are live at each step.
fn load_at_each_step(blocks: &[Block]) -> Vec<usize> {
    let steps = blocks.iter().map(|block| block.live.end() + 1).max().unwrap_or(0);
    let (mut starting, mut ending) = (vec![0; steps], vec![0; steps]);
    for block in blocks {
        starting[*block.live.start()] += block.padded();
        ending[*block.live.end()] += block.padded();
    }
    let (mut load, mut carried) = (Vec::with_capacity(steps), 0);
    for (starting, ending) in starting.into_iter().zip(ending) {
        load.push(carried + starting);
        carried = carried + starting - ending;
    }
    load
}

fn highest_end(blocks: &[Block], offsets: &[usize]) -> usize {
    blocks.iter().zip(offsets).map(|(block, offset)| offset + block.padded()).max().unwrap_or(0)
}

/// Tries a few orders, until one reaches the lower bound, and gives the offsets of the best.
fn place_greedily(blocks: &[Block], load: &[usize], lower_bound: usize) -> Vec<usize> {
    let peak_during = |block: &Block| load[block.live.clone()].iter().copied().max().unwrap_or(0);
    let largest: Priority<'_> = &|block| (block.bytes, block.steps());
    let longest: Priority<'_> = &|block| (block.steps(), block.bytes);
    let busiest: Priority<'_> = &|block| (peak_during(block), block.steps());
    let (mut best, mut best_end) = (Vec::new(), usize::MAX);
    for priority in [largest, longest, busiest] {
        let mut order: Vec<usize> = (0..blocks.len()).collect();
        order.sort_by_cached_key(|&index| Reverse(priority(&blocks[index])));
        let offsets = place(blocks, &order, load.len());
        let end = highest_end(blocks, &offsets);
        if end < best_end {
            (best, best_end) = (offsets, end);
        }
        if best_end == lower_bound {
            break;
        }
    }
    best
}

/// Puts each block, in `order`, at the lowest offset that is free while it is live.
fn place(blocks: &[Block], order: &[usize], steps: usize) -> Vec<usize> {
    let mut offsets = vec![0; blocks.len()];
    // What is taken at each step, sorted, with touching ranges joined so that the lists stay short.
    let mut taken: Vec<Vec<Range<usize>>> = vec![Vec::new(); steps];
    for &index in order.iter().filter(|&&index| blocks[index].bytes > 0) {
        let bytes = blocks[index].padded();
        let during = &mut taken[blocks[index].live.clone()];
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
                if touches {
                    previous.end = next.end;
                }
                touches
            });
        }
        offsets[index] = offset;
    }
    offsets
}
