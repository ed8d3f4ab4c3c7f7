//! The half of the memory plan that holds for every shape: which temporaries there are, and when each is live.

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Inst, Program, Step, Storage, Store, Touch, Toucher, View, Work};
use rustc_hash::FxHashSet;

use crate::{access, usage};

pub(crate) fn plan_lifetimes(program: &mut Program) {
    program.add_scratch();
    let shared = in_place_pairs(program);
    program.rewrite_blocks(|steps, _| {
        steps.iter_mut().for_each(|step| rename(step, &|id| shared[id].unwrap_or(id)))
    });
    let uses = program.uses();
    for (id, buffer) in &mut program.buffers {
        if let Storage::Arena { live } = &mut buffer.storage {
            live.clone_from(&uses[id]);
        }
    }
}

/// For each temporary that can overwrite another as that one is read for the last time, the one to use instead.
fn in_place_pairs(program: &Program) -> SecondaryMap<BufferId, Option<BufferId>> {
    let (steps, uses, usage) = (program.all_steps(), program.uses(), usage::usage(program));
    // Calls and conditions name whole buffers, whose declared shapes matter.
    let touches = steps.iter().flat_map(|step| step.work.touches());
    let shaped: FxHashSet<BufferId> =
        touches.filter(|touch| touch.range.is_none()).map(|touch| touch.buffer).collect();
    let is_free = |id: BufferId| program.buffers[id].storage == Storage::UNPLANNED && !shaped.contains(&id);
    let contents = |id: BufferId| (program.buffers[id].ty.elem(), program.buffers[id].ty.element_count());

    let mut shared = SecondaryMap::<BufferId, Option<BufferId>>::new();
    for (position, step) in steps.iter().enumerate() {
        let Some((body, extents)) = step.work.body() else { continue };
        let (touches, reads) = (step.work.touches(), usage::reads(&step.work));
        let mut taken = Vec::new();
        for Store { view: target, .. } in &body.stores {
            let (_, count) = contents(target.buffer);
            let fills = access::dense_order(&target.access, extents, &count).is_some();
            let is_new = usage[target.buffer].writers == 1 && !reads.contains(&target.buffer);
            if !fills || !is_new || !is_free(target.buffer) {
                continue;
            }
            let stored = touches.iter().find(|touch| touch.buffer == target.buffer).map(|touch| &touch.range);
            let loads_what_is_stored =
                |touch: &Touch| Some(&touch.range) == stored && !touch.writes && touch.by != Toucher::Step;
            let is_replaceable = |id: BufferId| {
                is_free(id)
                    && contents(id) == contents(target.buffer)
                    && uses[id].as_ref().is_some_and(|span| *span.end() == position)
                    && touches.iter().filter(|touch| touch.buffer == id).all(loads_what_is_stored)
            };
            let mut sources = body.loads().map(|(view, _)| view.buffer);
            if let Some(source) = sources.find(|&id| !taken.contains(&id) && is_replaceable(id)) {
                taken.push(source);
                shared[target.buffer] = Some(shared[source].unwrap_or(source));
            }
        }
    }
    shared
}

fn rename(step: &mut Step, new: &impl Fn(BufferId) -> BufferId) {
    let rename_view = |view: &mut View| view.buffer = new(view.buffer);
    if let Work::Kernel(call) = &mut step.work {
        call.views.iter_mut().for_each(rename_view);
    }
    if let Some(body) = step.work.body_mut() {
        let renamed = body.rebuild(|body, mut node| {
            if let Inst::Load { view, .. } = &mut node.inst {
                rename_view(view);
            }
            Some(body.add(node))
        });
        *body = renamed.expect("every node is placed");
        body.stores.iter_mut().for_each(|store| rename_view(&mut store.view));
    }
}
