//! A nest joins the one before it if it reads that one's results point by point.
//!
//! This covers a value that must reach memory anyway, such as a residual sum that is both kept and normalised.

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{Body, BufferId, Inst, Nest, Program, Step, Work};

use super::Buffers;
use super::append::{absorb, appended, can_write_early};
use crate::usage::{self, Usage};

pub(crate) fn merge_loops(program: &mut Program) {
    let mut usage = usage::usage(program);
    program.rewrite_blocks(|steps, buffers| {
        for step in std::mem::take(steps) {
            let joined = match (steps.last(), &step.work) {
                (Some(Step { work: Work::Nest(first), .. }), Work::Nest(second)) => {
                    join(first, second, buffers, &usage)
                }
                _ => None,
            };
            match steps.last_mut().zip(joined) {
                Some((host, body)) => absorb(host, &step, body, buffers, &mut usage),
                None => steps.push(step),
            }
        }
    });
}

fn join(
    first: &Nest,
    second: &Nest,
    buffers: &Buffers,
    usage: &SecondaryMap<BufferId, Usage>,
) -> Option<Body> {
    let store_to = |id: BufferId| first.body.stores.iter().find(|store| store.view.buffer == id);
    let stored = first.body.stores.iter().chain(&second.body.stores).map(|store| store.view.buffer);
    // Beside a reduction, an index would be checked even for a row that is empty.
    let checks = first.body.nodes().any(|(_, node)| matches!(node.inst, Inst::CheckIndex { .. }));
    if first.extents != second.extents
        || checks
        || !stored.into_iter().all(|id| can_write_early(id, buffers, usage))
        || !second.body.loads().any(|(view, _)| store_to(view.buffer).is_some())
    {
        return None;
    }
    appended(&first.body, &second.body, buffers, usage)
}
