//! Bias, activation, gating and residual run on a matmul's tile while it is still in the cache.

use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{Access, Body, BufferId, Inst, Matmul, Nest, Program, Step, Storage, Work};
use eggfuse_ir::{Dim, Location};

use super::{Buffers, fits, forward, is_state};
use crate::access;
use crate::usage::{self, Usage};

pub(crate) fn fuse_epilogues(program: &mut Program) {
    let mut usage = usage::usage(program);
    program.rewrite_blocks(|steps, buffers| {
        let mut written_at = HashMap::<BufferId, usize>::new();
        for step in std::mem::take(steps) {
            // The nest moves up to the step that writes the last of its inputs.
            let host = usage::reads(&step.work).iter().filter_map(|id| written_at.get(id).copied()).max();
            let host = host.filter(|&host| absorb(&mut steps[host], &step, buffers, &mut usage));
            for id in usage::writes_within(&step.work) {
                let at = written_at.entry(id).or_default();
                *at = host.unwrap_or(steps.len()).max(*at);
            }
            if host.is_none() {
                steps.push(step);
            }
        }
    });
}

/// Makes `guest` part of the epilogue of `host`, if they are a nest and a matmul that allow it.
fn absorb(
    host: &mut Step,
    guest: &Step,
    buffers: &Buffers,
    usage: &mut SecondaryMap<BufferId, Usage>,
) -> bool {
    let (Work::Matmul(matmul), Work::Nest(nest)) = (&host.work, &guest.work) else { return false };
    let Some(mut epilogue) = extended_epilogue(matmul, nest, buffers, usage) else { return false };
    let (already_read, written) = (usage::reads(&host.work), usage::writes(&host.work));
    for id in
        usage::reads(&guest.work).into_iter().filter(|id| already_read.contains(id) || written.contains(id))
    {
        usage[id].readers -= 1;
    }
    epilogue.stores.retain(|store| {
        usage[store.view.buffer].readers > 0 || buffers[store.view.buffer].storage != Storage::UNPLANNED
    });
    host.loc = Location::fuse([&host.loc, &guest.loc]);
    *host.work.body_mut().expect("the host is a matmul") = epilogue;
    true
}

fn extended_epilogue(
    matmul: &Matmul,
    nest: &Nest,
    buffers: &Buffers,
    usage: &SecondaryMap<BufferId, Usage>,
) -> Option<Body> {
    let stores = &matmul.epilogue.stores;
    let store_to = |id: BufferId| stores.iter().find(|store| store.view.buffer == id);
    let is_plain =
        !nest.body.nodes().any(|(_, node)| matches!(node.inst, Inst::Reduce(..) | Inst::CheckIndex { .. }));
    let can_move = !nest.body.loads().any(|(view, _)| is_state(buffers, view.buffer))
        && nest.body.stores.iter().all(|store| can_write_early(store.view.buffer, buffers, usage));
    if !is_plain || !can_move {
        return None;
    }
    // The nest's loops, in the order in which it reads the product, are the matmul's loops reshaped.
    let (product, _) = nest.body.loads().find(|(view, _)| store_to(view.buffer).is_some())?;
    let order = access::dense_order(&product.access, &nest.extents, &matmul.extents.iter().product())?;
    let extents = access::select(&nest.extents, &order);
    let moved =
        nest.body.map_accesses(|own| access::reshape(&own.select_axes(&order), &extents, &matmul.extents))?;
    let is_contiguous = |access: &Access| access.strides.last() == Some(&Dim::ONE);
    if !moved.stores.iter().all(|store| is_contiguous(&store.view.access))
        || !moved.accesses().all(|access| is_contiguous(access) || access.is_uniform())
    {
        return None;
    }
    let mut epilogue = matmul.epilogue.clone();
    let added = epilogue.splice(&moved, |body, node| match &node.inst {
        Inst::Load { view, .. } => match store_to(view.buffer) {
            Some(store) if store.view != *view => None,
            Some(store) => Some(forward(body, store.value, buffers[view.buffer].ty.elem(), &moved)),
            None => Some(body.add(node)),
        },
        _ => Some(body.add(node)),
    })?;
    epilogue.stores.extend(added);
    fits(&epilogue).then_some(epilogue)
}

/// Writes to state, or to a buffer that other steps write too, must keep their order.
fn can_write_early(id: BufferId, buffers: &Buffers, usage: &SecondaryMap<BufferId, Usage>) -> bool {
    usage[id].writers == 1 && matches!(buffers[id].storage, Storage::Output | Storage::Arena { live: None })
}
