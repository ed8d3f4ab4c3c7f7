//! Shapes each nest for the machine: rows as long as possible, in tasks that fit the cache.

use eggfuse_dialects::loops::{Body, Inst, Nest, Program, Work};
use eggfuse_ir::Dim;

use crate::{Buffers, Target, access};

pub(crate) fn tile_loops(program: &mut Program, target: &Target) {
    program.rewrite_blocks(|steps, buffers| {
        for step in steps {
            if let Some(body) = step.work.body_mut() {
                leave_rounding_to_stores(body, buffers);
            }
            if let Work::Nest(nest) = &mut step.work {
                let axes: Vec<usize> = (0..nest.extents.len()).collect();
                (nest.body, nest.extents) = access::coalesce(&nest.body, &nest.extents, &axes);
                if let Some(order) = with_longer_rows(nest) {
                    (nest.body, nest.extents) = access::coalesce(&nest.body, &nest.extents, &order);
                }
                nest.tile = task_points(nest, streamed_bytes(&nest.body, buffers), target);
            }
        }
    });
}

/// The loops with the last two swapped, if a row is a few elements and there are many. Strided accesses then cost less
/// than starting each row.
fn with_longer_rows(nest: &Nest) -> Option<Vec<usize>> {
    const SHORT: usize = 3;
    const MANY: usize = 32;
    let [outer @ .., rows, lanes] = &nest.extents[..] else { return None };
    let gains = lanes.is_at_most(&SHORT.into()) && Dim::from(MANY).is_at_most(rows) && !nest.body.reduces();
    gains.then(|| (0..outer.len()).chain([outer.len() + 1, outer.len()]).collect())
}

/// A store rounds to its buffer's type anyway.
fn leave_rounding_to_stores(body: &mut Body, buffers: &Buffers) {
    for index in 0..body.stores.len() {
        let store = &body.stores[index];
        if let Inst::Round(to, unrounded) = body[store.value].inst
            && to == buffers[store.view.buffer].ty.elem()
        {
            body.stores[index].value = unrounded;
        }
    }
    *body = body.rebuild(|body, node| Some(body.add(node))).expect("every node is placed");
}

/// What each point loads and stores, apart from what is the same for a whole row.
fn streamed_bytes(body: &Body, buffers: &Buffers) -> usize {
    let views = body.loads().map(|(view, _)| view).chain(body.stores.iter().map(|store| &store.view));
    views.filter(|view| !view.access.is_uniform()).map(|view| buffers[view.buffer].ty.elem().bytes()).sum()
}

/// A task streams about twice the L1 cache: enough to hide the cost of claiming it, and few enough points that a
/// slowed core holds nobody up. `None` for a nest too small to share.
fn task_points(nest: &Nest, bytes_per_point: usize, target: &Target) -> Option<usize> {
    let points = (2 * target.l1_bytes / bytes_per_point.max(4)).next_multiple_of(4 * target.lanes);
    (!nest.extents.iter().product::<Dim>().is_at_most(&points.into())).then_some(points)
}
