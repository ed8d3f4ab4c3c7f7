//! Shapes each nest for the machine: rows as long as possible, in tasks that fit the cache.

use eggfuse_dialects::loops::{Inst, Nest, Program, Work};
use eggfuse_ir::Dim;

use crate::{Target, access};

pub(crate) fn tile_loops(program: &mut Program, target: &Target) {
    program.rewrite_blocks(|steps, buffers| {
        for step in steps {
            if let Some(body) = step.work.body_mut() {
                // A store rounds anyway.
                for index in 0..body.stores.len() {
                    let store = &body.stores[index];
                    match body[store.value].inst {
                        Inst::Round(to, x) if to == buffers[store.view.buffer].ty.elem() => {
                            body.stores[index].value = x
                        }
                        _ => {}
                    }
                }
                *body = body.rebuild(|body, node| Some(body.add(node))).expect("every node is placed");
            }
            if let Work::Nest(nest) = &mut step.work {
                (nest.body, nest.extents) =
                    access::coalesce(&nest.body, &nest.extents, &Vec::from_iter(0..nest.extents.len()));
                let views = nest
                    .body
                    .loads()
                    .map(|(view, _)| view)
                    .chain(nest.body.stores.iter().map(|store| &store.view));
                let streamed = views
                    .filter(|view| !view.access.is_uniform())
                    .map(|view| buffers[view.buffer].ty.elem().bytes());
                nest.tile = task_points(nest, streamed.sum(), target);
            }
        }
    });
}

/// A task streams about twice the L1 cache: enough to hide the cost of claiming it, and few enough points that a
/// slowed core holds nobody up. `None` for a nest too small to share.
fn task_points(nest: &Nest, bytes_per_point: usize, target: &Target) -> Option<usize> {
    let points = (2 * target.l1_bytes / bytes_per_point.max(4)).next_multiple_of(4 * target.lanes);
    (!nest.extents.iter().product::<Dim>().is_at_most(&points.into())).then_some(points)
}
