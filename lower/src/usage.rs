//! Which steps read and write each buffer.

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Program, Storage, Work};

/// How many steps of the whole program read and write each buffer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub readers: usize,
    pub writers: usize,
    /// Whether steps may see different contents, so that one that touches it must keep its place. That is so
    /// of state, and of a buffer that is written once it has been read.
    pub is_mutable: bool,
}

/// For each buffer.
pub(crate) type Usages = SecondaryMap<BufferId, Usage>;

pub(crate) fn usage(program: &Program) -> Usages {
    let mut usage = Usages::new();
    for (id, buffer) in &program.buffers {
        usage[id].is_mutable = buffer.storage == Storage::Param { tied: true };
    }
    for step in program.all_steps() {
        for id in reads(&step.work) {
            usage[id].readers += 1;
        }
        for id in writes(&step.work) {
            usage[id].writers += 1;
            usage[id].is_mutable |= usage[id].readers > 0;
        }
    }
    usage
}

/// The buffers that a step itself reads, each once.
pub(crate) fn reads(work: &Work) -> Vec<BufferId> {
    work.buffers(false)
}

/// The buffers that a step itself writes, each once.
pub(crate) fn writes(work: &Work) -> Vec<BufferId> {
    work.buffers(true)
}

/// The buffers that a step writes, or that the steps in it do.
pub(crate) fn writes_within(work: &Work) -> Vec<BufferId> {
    let inner = work.blocks().iter().flatten().flat_map(|step| writes_within(&step.work));
    writes(work).into_iter().chain(inner).collect()
}
