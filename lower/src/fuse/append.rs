//! Making a later step part of an earlier one that runs over the same points.

use eggfuse_dialects::loops::{Body, BufferId, Inst, Step, Storage};
use eggfuse_ir::Location;

use super::{Buffers, fits, forward, store_to};
use crate::usage::{self, Usages};

/// `host` and then `guest`. `None` if the guest loads anything that the host stores at another point.
pub(super) fn appended(host: &Body, guest: &Body, buffers: &Buffers, usage: &Usages) -> Option<Body> {
    let mut joined = host.clone();
    let added = joined.splice(guest, |body, node| {
        let Inst::Load { view, gather } = &node.inst else { return Some(body.add(node)) };
        let Some(store) = store_to(host, view.buffer) else { return Some(body.add(node)) };
        if store.view != *view || gather.is_some() {
            return None;
        }
        let buffer = &buffers[view.buffer];
        // An earlier guest may have seen it, and is no longer counted as a reader.
        let is_used = host.nodes().any(|(_, node)| node.operands().contains(&store.value));
        let is_shared = is_used || usage[view.buffer].readers > 1 || buffer.storage != Storage::UNPLANNED;
        Some(forward(body, store.value, buffer.ty.elem(), is_shared, guest))
    })?;
    joined.stores.extend(added);
    fits(&joined).then_some(joined)
}

/// Gives `host` the `body` that includes `guest`, less the stores that only the guest read.
pub(super) fn absorb(host: &mut Step, guest: &Step, mut body: Body, buffers: &Buffers, usage: &mut Usages) {
    let (already_read, written) = (usage::reads(&host.work), usage::writes(&host.work));
    for id in usage::reads(&guest.work) {
        if already_read.contains(&id) || written.contains(&id) {
            usage[id].readers -= 1;
        }
    }
    body.stores.retain(|store| {
        usage[store.view.buffer].readers > 0 || buffers[store.view.buffer].storage != Storage::UNPLANNED
    });
    host.loc = Location::fuse([&host.loc, &guest.loc]);
    *host.work.body_mut().expect("the host has a body") = body;
}

/// Writes to a mutable buffer, or to one that other steps write too, must keep their order.
pub(super) fn can_write_early(id: BufferId, buffers: &Buffers, usage: &Usages) -> bool {
    let is_unshared = matches!(buffers[id].storage, Storage::Output | Storage::Arena { live: None });
    is_unshared && usage[id].writers == 1 && !usage[id].is_mutable
}
