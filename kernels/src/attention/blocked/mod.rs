//! Attention for many queries, a panel or two of them to a task.
//!
//! Everything is held transposed, with a query to a lane: `scores' = K * Q'` and `output' = V' * weights'`.
//! So K and V are the microkernel's left operands, which it reads in place, and the softmax needs no
//! operation across lanes.

mod mask;
mod products;
mod task;

use std::ops::Range;

use super::skip::Findings;
use super::{Attention, AttentionShape, Head};
use crate::microkernel::{MAX_PANEL_COLS, panel_cols};
use crate::scratch::Layout;
use crate::split::EvenSplit;
use crate::view::AssertSync;
use crate::{Cpu, Isa, Pool};
use task::Task;

/// The most keys in a block: its scores should stay in L1.
const BLOCK_KEYS: usize = 64;

/// Two narrow panels share each load of K and V, whose strided rows often collide in L1.
const fn task_queries(isa: Isa) -> usize {
    if 2 * panel_cols(isa) <= MAX_PANEL_COLS { 2 * panel_cols(isa) } else { panel_cols(isa) }
}

/// Offsets into one worker's scratch, in floats. Each buffer's rows have a lane for each of a task's queries.
struct Buffers {
    queries: usize,
    scores: usize,
    /// A block of `bias` or of `keep`.
    mask: usize,
    /// The weighted sum of the values so far.
    weighted: usize,
    /// One row each: the largest score so far, and the sum of the weights relative to it.
    max: usize,
    total: usize,
    floats: usize,
}

impl Buffers {
    fn new(shape: &AttentionShape<'_>) -> Buffers {
        let mut layout = Layout::default();
        let mut rows = |count: usize| layout.add(count * MAX_PANEL_COLS);
        Buffers {
            queries: rows(shape.depth),
            scores: rows(BLOCK_KEYS),
            mask: rows(BLOCK_KEYS),
            weighted: rows(shape.value_depth),
            max: rows(1),
            total: rows(1),
            floats: layout.floats(),
        }
    }
}

/// Each worker's [`Buffers`], then [`Findings`] for as many tasks as the narrowest panels make.
pub(super) fn scratch_floats(shape: &AttentionShape<'_>, threads: usize) -> usize {
    let tasks = shape.matrices() * shape.queries.div_ceil(task_queries(Isa::Scalar));
    Buffers::new(shape).floats * threads + tasks * size_of::<Findings>().div_ceil(size_of::<f32>())
}

/// # Safety
/// As for [`Attention::run`]; `scratch` holds [`scratch_floats`].
pub(super) unsafe fn run(attention: &Attention<'_>, cpu: &Cpu, pool: &Pool, scratch: *mut f32) {
    let shape = &attention.shape;
    let buffers = Buffers::new(shape);
    let panels = EvenSplit::at_most(shape.queries.div_ceil(cpu.lanes()), task_queries(cpu.isa) / cpu.lanes());
    let tasks = shape.matrices() * panels.parts;
    // SAFETY: the scratch has aligned room for these after the buffers.
    let findings = unsafe {
        let findings = scratch.add(buffers.floats * pool.threads()).cast::<Findings>();
        (0..tasks).for_each(|task| findings.add(task).write(Findings::default()));
        std::slice::from_raw_parts(findings, tasks)
    };
    // SAFETY: tasks write disjoint rows of the output, and workers disjoint parts of the scratch.
    let shared = unsafe { AssertSync::new((attention, scratch)) };
    pool.run_sized(tasks, shape.vector_operations(cpu), &|index, worker| {
        let &(attention, scratch) = shared.get();
        let (head, panel) = (index / panels.parts, index % panels.parts);
        let place = |index: usize| {
            let vectors = panels.range(index % panels.parts);
            let queries = vectors.start * cpu.lanes()..shape.queries.min(vectors.end * cpu.lanes());
            Place { head: attention.head(index / panels.parts), queries }
        };
        let same_bias =
            attention.bias.map_or(0, |bias| shape.first_alike(head, |axis| bias.is_broadcast(axis)));
        let same_keys = shape.first_alike(head, |axis| attention.shares_keys(axis));
        let vectors = panels.range(panel).len();
        let own = place(index);
        cpu.isa.dispatch(Task {
            attention,
            head: own.head,
            queries: own.queries,
            next: place((index + 1) % tasks),
            vectors,
            width: vectors * cpu.lanes(),
            buffers: &buffers,
            scratch: scratch.wrapping_add(worker * buffers.floats),
            bias_outline: &findings[same_bias * panels.parts + panel].bias,
            keys_and_values_are_modest: &findings[same_keys].keys_and_values_are_modest,
        });
    });
}

/// What one task works on.
struct Place {
    head: Head,
    queries: Range<usize>,
}
