//! Bias, activation, gating and residual run on a kernel's tile while it is still in the cache.

use eggfuse_dialects::loops::{Access, Body, BufferId, KernelCall, Nest, Program, Work};
use eggfuse_ir::Dim;
use rustc_hash::FxHashMap;

use super::append::{absorb, appended, can_write_early};
use super::{Buffers, loads_mutable, store_to};
use crate::access;
use crate::usage::{self, Usages};

pub(crate) fn fuse_epilogues(program: &mut Program) {
    let mut usage = usage::usage(program);
    program.rewrite_blocks(|steps, buffers| {
        let mut written_at = FxHashMap::<BufferId, usize>::default();
        for step in std::mem::take(steps) {
            // The nest moves up to the step that writes the last of its inputs.
            let host = usage::reads(&step.work).iter().filter_map(|id| written_at.get(id).copied()).max();
            let host = host.filter(|&host| !steps[host].work.runs_at_load(buffers)).and_then(|host| {
                let (Work::Kernel(call), Work::Nest(nest)) = (&steps[host].work, &step.work) else {
                    return None;
                };
                let epilogue = extended_epilogue(call, nest, buffers, &usage)?;
                absorb(&mut steps[host], &step, epilogue, buffers, &mut usage);
                Some(host)
            });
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

fn extended_epilogue(call: &KernelCall, nest: &Nest, buffers: &Buffers, usage: &Usages) -> Option<Body> {
    let epilogue = call.epilogue.as_ref().filter(|_| !call.has_several_widths())?;
    let can_move = !loads_mutable(&nest.body, usage)
        && nest.body.stores.iter().all(|store| can_write_early(store.view.buffer, buffers, usage));
    if !nest.body.can_be_epilogue() || !can_move {
        return None;
    }
    // The nest's loops, in the order in which it reads the product, are the kernel's loops reshaped.
    let (product, _) = nest.body.loads().find(|(view, _)| store_to(epilogue, view.buffer).is_some())?;
    let order = access::dense_order(&product.access, &nest.extents, &call.extents.iter().product())?;
    let extents = access::select(&nest.extents, &order);
    let moved =
        nest.body.map_accesses(|own| access::reshape(&own.select_axes(&order), &extents, &call.extents))?;
    let is_contiguous = |access: &Access| access.strides.last() == Some(&Dim::ONE);
    if !moved.stores.iter().all(|store| is_contiguous(&store.view.access))
        || !moved.accesses().all(|access| is_contiguous(access) || access.is_uniform())
    {
        return None;
    }
    appended(epilogue, &moved, buffers, usage)
}
