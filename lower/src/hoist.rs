//! Expressions over weights alone, such as `1 + w` or a fixed mask, are computed once, at load.

use std::collections::HashMap;

use eggfuse_dialects::loops::{Program, Storage, Work};

use crate::usage;

pub(crate) fn hoist_constants(program: &mut Program) {
    let usage = usage::usage(program);
    // Every block but the first is an arm of a branch.
    let mut is_in_branch = false;
    program.rewrite_blocks(|steps, buffers| {
        // A buffer is constant once all of its writers have turned out to be, within one block.
        let mut constant_writers = HashMap::new();
        for step in steps.iter() {
            let [result] = usage::writes(&step.work)[..] else { continue };
            let is_constant = usage::reads(&step.work).iter().all(|&id| buffers[id].storage.is_constant())
                && buffers[result].storage == Storage::UNPLANNED
                && !usage[result].is_mutable
                && buffers[result].ty.static_sizes().is_some()
                && step.work.can_run_at_load()
                && !(is_in_branch && can_fail(&step.work));
            let count = constant_writers.entry(result).or_insert(0);
            *count += usize::from(is_constant);
            if *count == usage[result].writers {
                buffers[result].storage = Storage::Global;
            }
        }
        is_in_branch = true;
    });
}

/// Such a step must wait until its branch is taken.
fn can_fail(work: &Work) -> bool {
    !matches!(work, Work::Nest(nest) if !nest.body.checks_indices())
}
