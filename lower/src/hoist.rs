//! Expressions over weights alone, such as `1 + w`, `w + a b` or a fixed mask, are computed once, at load.
//!
//! Their steps go to the front of their block, so that none stands between two steps that could fuse.

use eggfuse_dialects::loops::{Buffers, Program, Step, Storage, Work, kernels};
use rustc_hash::FxHashMap;

use crate::usage::{self, Usages};

pub(crate) fn hoist_constants(program: &mut Program) {
    let usage = usage::usage(program);
    program.rewrite_placed_blocks(|steps, buffers, is_in_branch| {
        mark_globals(steps, buffers, &usage, is_in_branch);
        move_to_front(steps, buffers, &usage);
    });
}

fn mark_globals(steps: &[Step], buffers: &mut Buffers, usage: &Usages, is_in_branch: bool) {
    // A buffer is constant once all of its writers have turned out to be, within one block.
    let mut constant_writers = FxHashMap::default();
    for Step { work, .. } in steps {
        let results = usage::writes(work);
        let can_be_global = |&id: &_| {
            let (buffer, usage) = (&buffers[id], usage[id]);
            buffer.storage == Storage::UNPLANNED
                && buffer.ty.static_sizes().is_some()
                && !usage.is_mutable
                // A step's results become globals together or not at all.
                && (results.len() == 1 || usage.writers == 1)
        };
        let is_constant = usage::reads(work).iter().all(|&id| buffers[id].storage.is_constant())
            && results.iter().all(can_be_global)
            && work.can_run_at_load()
            && !(is_in_branch && can_fail(work));
        for result in results.into_iter().filter(|_| is_constant) {
            let count = constant_writers.entry(result).or_insert(0);
            *count += 1;
            if *count == usage[result].writers {
                buffers[result].storage = Storage::Global;
            }
        }
    }
}

/// Such a step must wait until its branch is taken.
fn can_fail(work: &Work) -> bool {
    match work {
        Work::Nest(nest) => nest.body.checks_indices(),
        Work::Kernel(call) => call.is(&kernels::CALL),
        _ => true,
    }
}

/// The steps that lead to one operand of a call stay together, so the loader holds few intermediates at once.
fn move_to_front(steps: &mut Vec<Step>, buffers: &Buffers, usage: &Usages) {
    // For each buffer, the position of the first step of a call that depends on it.
    let mut needed_at = FxHashMap::default();
    let (end, mut keyed) = (steps.len(), Vec::new());
    for (position, step) in std::mem::take(steps).into_iter().enumerate().rev() {
        let (touches, runs_at_load) = (step.work.touches(), step.work.runs_at_load(buffers));
        let ordered = touches.iter().filter(|touch| touch.writes || usage[touch.buffer].is_mutable);
        let deadline = ordered.filter_map(|touch| needed_at.get(&touch.buffer).copied()).min();
        let deadline = if runs_at_load { deadline.unwrap_or(end) } else { position };
        for touch in &touches {
            let at = needed_at.entry(touch.buffer).or_insert(deadline);
            *at = deadline.min(*at);
        }
        keyed.push(((!runs_at_load, deadline, position), step));
    }
    keyed.sort_by_key(|&(key, _)| key);
    steps.extend(keyed.into_iter().map(|(_, step)| step));
}
