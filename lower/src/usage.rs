//! Which steps read and write each buffer.

use cranelift_entity::SecondaryMap;
use eggfuse_dialects::loops::{BufferId, Program, Work};

/// How many steps of the whole program read and write each buffer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub readers: usize,
    pub writers: usize,
}

pub(crate) fn usage(program: &Program) -> SecondaryMap<BufferId, Usage> {
    let mut usage = SecondaryMap::<BufferId, Usage>::new();
    for step in program.all_steps() {
        reads(&step.work).into_iter().for_each(|buffer| usage[buffer].readers += 1);
        writes(&step.work).into_iter().for_each(|buffer| usage[buffer].writers += 1);
    }
    usage
}

/// The buffers that a step itself reads, each once.
pub(crate) fn reads(work: &Work) -> Vec<BufferId> {
    touched(work, false)
}

/// The buffers that a step itself writes, each once.
pub(crate) fn writes(work: &Work) -> Vec<BufferId> {
    touched(work, true)
}

/// The buffers that a step writes, or that the steps in its arms do.
pub(crate) fn writes_within(work: &Work) -> Vec<BufferId> {
    match work {
        Work::Branch(branch) => {
            branch.arms.iter().flatten().flat_map(|step| writes_within(&step.work)).collect()
        }
        _ => writes(work),
    }
}

fn touched(work: &Work, writes: bool) -> Vec<BufferId> {
    let mut buffers: Vec<_> =
        work.touches().iter().filter(|t| t.writes == writes).map(|t| t.buffer).collect();
    buffers.sort_unstable();
    buffers.dedup();
    buffers
}
