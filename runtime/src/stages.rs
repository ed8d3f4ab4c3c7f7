//! A program is cut where it binds a symbol, since the steps after that cannot be fitted before it has run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use eggfuse_dialects::loops::{BufferId, Buffers, Storage, Uses};

use crate::step::Step;

/// Steps that are fitted together. Each stage but the last ends with a `loop.bind`.
pub(crate) struct Stage {
    pub steps: Range<usize>,
    /// The buffers that it is the first to use.
    pub buffers: Vec<BufferId>,
    /// The temporaries among them that a later stage needs, each with its slot. The arena is laid out anew for each
    /// stage, so they lie outside it. Those that are never live together share a slot.
    pub carried: Vec<(BufferId, usize)>,
}

pub(crate) fn stages(steps: &[Step], buffers: &Buffers, uses: &Uses) -> Vec<Stage> {
    let ends = (1..).zip(steps).filter(|(_, step)| step.work.bound_symbol().is_some()).map(|(end, _)| end);
    let (mut stages, mut start) = (Vec::new(), 0);
    for end in ends.chain([steps.len()]) {
        let steps = std::mem::replace(&mut start, end)..end;
        stages.push(Stage { steps, buffers: Vec::new(), carried: Vec::new() });
    }
    let stage_of = |stages: &[Stage], position| stages.partition_point(|stage| stage.steps.end <= position);
    for (id, buffer) in buffers {
        let first = match (&buffer.storage, &uses[id]) {
            (Storage::Param { .. }, _) => 0,
            (_, Some(span)) => stage_of(&stages, *span.start()),
            (_, None) => stages.len() - 1,
        };
        stages[first].buffers.push(id);
    }
    // Each slot, by the last step that needs what it holds.
    let mut slots = BinaryHeap::new();
    for stage in &mut stages {
        for &id in stage.buffers.iter().filter(|&&id| matches!(buffers[id].storage, Storage::Arena { .. })) {
            let Some(last) =
                uses[id].as_ref().map(|span| *span.end()).filter(|&last| last >= stage.steps.end)
            else {
                continue;
            };
            let is_free = slots.peek().is_some_and(|&Reverse((end, _))| end < stage.steps.start);
            let free = if is_free { slots.pop() } else { None };
            let slot = free.map_or(slots.len(), |Reverse((_, slot))| slot);
            slots.push(Reverse((last, slot)));
            stage.carried.push((id, slot));
        }
    }
    stages
}
