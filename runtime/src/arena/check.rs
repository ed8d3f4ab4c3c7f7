//! An independent check of a layout. It trusts neither the planner nor the lifetimes written in the IR.

use std::collections::BTreeMap;

use eggfuse_dialects::loops::{BufferId, Uses};

use super::layout::{ALIGNMENT, Layout};

/// Walks through the steps, and gives the first block that is misplaced or that overlaps another in use.
pub(crate) fn check_layout(layout: &Layout, uses: &Uses) -> Result<(), (BufferId, String)> {
    let mut events = Vec::new();
    for (block, range) in layout.placements().filter(|(block, _)| block.bytes > 0) {
        if range.start % ALIGNMENT != 0 || range.end > layout.arena_bytes {
            return Err((block.buffer, format!("bytes {range:?} are misaligned or outside the arena")));
        }
        if let Some(span) = &uses[block.buffer] {
            events.push((*span.start(), false, range.start, range.end, block.buffer));
            events.push((*span.end(), true, range.start, range.end, block.buffer));
        }
    }
    // At each step, what starts there is claimed before anything is released.
    events.sort_unstable();
    // The end of each block in use, by its start. They are disjoint, so only the nearest can overlap a new one.
    let mut in_use = BTreeMap::new();
    for (step, is_release, start, end, buffer) in events {
        if is_release {
            in_use.remove(&start);
        } else if in_use.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > start) {
            return Err((buffer, format!("at step {step} it overlaps another buffer that is still in use")));
        } else {
            in_use.insert(start, end);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cranelift_entity::EntityRef;

    use super::super::Block;
    use super::*;

    fn chain() -> (Vec<Block>, Uses) {
        let (mut blocks, mut spans) = (Vec::new(), Uses::new());
        for (index, bytes) in [100, 4000, 64, 4000, 900].into_iter().enumerate() {
            blocks.push(Block { buffer: BufferId::new(index), bytes, live: index..=index + 1 });
            spans[BufferId::new(index)] = Some(index..=index + 1);
        }
        (blocks, spans)
    }

    #[test]
    fn a_chain_reuses_memory_and_passes() {
        let (blocks, uses) = chain();
        let layout = Layout::new(blocks);
        assert_eq!((layout.arena_bytes, layout.peak_live_bytes), (4032 + 960, 4032 + 960));
        assert_eq!(check_layout(&layout, &uses), Ok(()));
    }

    #[test]
    fn many_blocks_that_are_live_at_once_are_placed_in_good_time() {
        const COUNT: usize = 200_000;
        let (mut blocks, mut spans) = (Vec::new(), Uses::new());
        for index in 0..COUNT {
            let (buffer, last) = (BufferId::new(index), index + index * 7919 % (COUNT / 4));
            blocks.push(Block { buffer, bytes: index * 31 % 1000, live: index..=last });
            spans[buffer] = Some(index..=last);
        }
        let layout = Layout::new(blocks);
        assert_eq!(check_layout(&layout, &spans), Ok(()));
        assert!(layout.arena_bytes <= layout.peak_live_bytes * 5 / 4);
    }

    #[test]
    fn a_lifetime_that_ends_too_early_is_caught() {
        let (blocks, mut uses) = chain();
        uses[BufferId::new(1)] = Some(1..=3);
        assert_eq!(check_layout(&Layout::new(blocks), &uses).unwrap_err().0, BufferId::new(3));
    }
}
