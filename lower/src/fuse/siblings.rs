//! Matmuls that share their left-hand side, such as Q, K and V or gate and up, become one.
//!
//! They then run as one parallel region. Those of one width also read the left-hand side once, and one epilogue sees
//! all their products. So they merge before epilogues are fused, and the others only after.

use eggfuse_dialects::loops::{BufferId, Inst, KernelCall, MAX_SIDES, Program, Step, View, Work};
use eggfuse_ir::{Attrs, Dim, Elem, Location, OpKind, Shape};
use rustc_hash::FxHashMap;

use super::{Buffers, fits};
use crate::usage;

/// What must be equal for two matmuls to merge.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    kernel: OpKind,
    /// The depth among them.
    attrs: Attrs,
    lhs: Vec<View>,
    /// The batch axes and the rows.
    rows: Shape,
    /// `None` where it may differ.
    width: Option<Dim>,
    rhs_elem: Elem,
    /// Constant right-hand sides are packed at load, and others in each run.
    rhs_is_constant: bool,
}

impl Key {
    fn of(matmul: &KernelCall, buffers: &Buffers, any_width: bool) -> Key {
        let (lhs, sides) = matmul.views.split_at(matmul.def.views.len());
        let rhs = &buffers[sides[0].buffer];
        Key {
            kernel: &matmul.def.op,
            attrs: matmul.attrs.filtered(|name, _| name != "widths"),
            lhs: lhs.into(),
            rows: matmul.shape(&["m"]),
            width: (!any_width).then(|| matmul.size("n").clone()),
            rhs_elem: rhs.ty.elem(),
            rhs_is_constant: rhs.storage.is_constant(),
        }
    }
}

pub(crate) fn merge_matmuls(program: &mut Program) {
    merge_siblings(program, false);
}

pub(crate) fn join_matmuls(program: &mut Program) {
    merge_siblings(program, true);
}

fn merge_siblings(program: &mut Program, any_width: bool) {
    let usage = usage::usage(program);
    program.rewrite_blocks(|steps, buffers| {
        // Positions in `steps`: of the latest matmul with each key, and of the latest write to each buffer.
        let mut hosts = FxHashMap::<Key, usize>::default();
        let mut written_at = FxHashMap::<BufferId, usize>::default();
        for step in std::mem::take(steps) {
            let (reads, writes) = (usage::reads(&step.work), usage::writes_within(&step.work));
            let mut position = steps.len();
            if let Work::Kernel(matmul) = &step.work
                && matmul.def.has_matrix_sides()
                && !step.work.runs_at_load(buffers)
            {
                let can_move = !reads.iter().chain(&writes).any(|&id| usage[id].is_mutable)
                    && writes.iter().all(|&id| usage[id].writers == 1);
                let is_ready_at =
                    |host: usize| reads.iter().all(|id| written_at.get(id).is_none_or(|&at| at < host));
                let key = Key::of(matmul, buffers, any_width);
                if let Some(&host) = hosts.get(&key)
                    && can_move
                    && is_ready_at(host)
                    && merge(&mut steps[host], matmul, &step.loc).is_some()
                {
                    position = host;
                }
                hosts.insert(key, position);
            }
            written_at.extend(writes.into_iter().map(|id| (id, position)));
            if position == steps.len() {
                steps.push(step);
            }
        }
    });
}

fn merge(host: &mut Step, guest: &KernelCall, loc: &Location) -> Option<()> {
    let Work::Kernel(matmul) = &mut host.work else { return None };
    let (sides, mut epilogue) = (matmul.sides().len(), matmul.epilogue.clone()?);
    let stores = epilogue.splice(guest.epilogue.as_ref()?, |body, mut node| {
        if let Inst::Accumulator(side) = &mut node.inst {
            *side += sides;
        }
        Some(body.add(node))
    })?;
    epilogue.stores.extend(stores);
    let widths = [matmul.widths(), guest.widths()].concat();
    if widths.len() > MAX_SIDES || !fits(&epilogue) {
        return None;
    }
    let differing = widths.iter().any(|width| *width != widths[0]).then_some(&widths[..]);
    let merged = KernelCall {
        attrs: matmul.attrs.clone().with_optional("widths", differing),
        views: matmul.views.iter().chain(guest.sides().flatten()).cloned().collect(),
        epilogue: Some(epilogue),
        extents: matmul.extents.clone(),
        score: None,
        ..**matmul
    };
    merged.checked_parts().ok()?;
    **matmul = merged;
    host.loc = Location::fuse([&host.loc, loc]);
    Some(())
}
