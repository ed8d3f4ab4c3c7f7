//! Loop fusion: passing values in registers that would otherwise go through memory.

mod adjacent;
mod append;
mod epilogue;
mod inline;
mod siblings;

use eggfuse_dialects::loops::{Body, BufferId, Inst, MAX_BODY_NODES, NodeId, Store};
use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::Elem;

use crate::Buffers;
use crate::usage::Usages;
pub(crate) use adjacent::merge_loops;
pub(crate) use epilogue::fuse_epilogues;
pub(crate) use inline::{fuse_elementwise, fuse_masks, fuse_reductions};
pub(crate) use siblings::{join_matmuls, merge_matmuls};

/// Beyond this many memory streams, a loop runs out of address registers and gains little more.
const MAX_STREAMS: usize = 12;

fn fits(body: &Body) -> bool {
    body.len() <= MAX_BODY_NODES / 2 && body.loads().count() + body.stores.len() <= MAX_STREAMS
}

/// The store of `body` to a buffer, of which there is at most one.
fn store_to(body: &Body, id: BufferId) -> Option<&Store> {
    body.stores.iter().find(|store| store.view.buffer == id)
}

fn loads_mutable(body: &Body, usage: &Usages) -> bool {
    body.loads().any(|(view, _)| usage[view.buffer].is_mutable)
}

/// What `consumer` sees in place of loading `value` from a buffer of `stored`. 16-bit floats stay unrounded
/// unless the consumer could turn that small difference into a large one, or the value `is_shared`: all of its
/// readers must see the same number, or `x - mean(x)` would not cancel.
fn forward(body: &mut Body, value: NodeId, stored: Elem, is_shared: bool, consumer: &Body) -> NodeId {
    let is_discontinuous = |inst: &Inst| {
        matches!(
            inst,
            Inst::Cast(_)
                | Inst::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign | Unary::IsNan, _)
                | Inst::Binary(Binary::Eq | Binary::Lt | Binary::Le | Binary::Rem, ..)
        )
    };
    if stored.is_half() && (is_shared || consumer.nodes().any(|(_, node)| is_discontinuous(&node.inst))) {
        return body.push(Elem::F32, Inst::Round(stored, value));
    }
    value
}
