//! Attention for many queries.
//!
//! A [`task`] takes a few hundred queries of one head through its keys, a block at a time. It copies each block for the
//! microkernel ([`pack`]), and then takes one tile of queries after another through a [`step`] of the running softmax.
//! A query is a row of the scores, and the keys lie in the lanes.

mod pack;
mod step;
mod task;
mod upcoming;

use std::sync::OnceLock;

use super::outline::TILE_QUERIES;
use super::{Attention, AttentionShape};
use crate::microkernel::{Encoding, MAX_PANEL_COLS};
use crate::scratch::Layout;
use crate::simd::MAX_LANES;
use crate::split::EvenSplit;
use crate::view::AssertSync;
use crate::{Cpu, Pool};
use task::Task;

/// The keys in a block. A tile's scores should stay in L1, and a task's other buffers in L2.
const BLOCK_KEYS: usize = 256;
/// The distance between rows of scores, which keeps them from competing for a few sets of the cache.
const SCORE_STRIDE: usize = BLOCK_KEYS + MAX_LANES;
const MAX_TASK_TILES: usize = 12;
/// Copying a block takes about as long as multiplying it with this many queries.
const PACKING_COST: usize = 8;

/// Offsets into one worker's scratch, in floats.
#[derive(Clone, Copy)]
struct Buffers {
    /// For each query of the task: itself, scaled; the weighted sum of the values so far; and a vector whose lanes sum
    /// to the total of the weights.
    queries: usize,
    weighted: usize,
    totals: usize,
    /// The distances between the rows of the first two.
    query_stride: usize,
    value_stride: usize,
    /// A block, as panels.
    keys: usize,
    values: usize,
    /// Of one tile. Keys pass through `staging` on their way to bf16, or if some are absent.
    scores: usize,
    staging: usize,
    floats: usize,
}

impl Buffers {
    fn new(shape: &AttentionShape<'_>) -> Buffers {
        let rows = shape.queries.min(MAX_TASK_TILES * TILE_QUERIES);
        let [query_stride, value_stride] =
            [shape.depth, shape.value_depth].map(|depth| depth.next_multiple_of(MAX_LANES));
        let mut layout = Layout::default();
        Buffers {
            queries: layout.add(rows * query_stride),
            weighted: layout.add(rows * value_stride),
            totals: layout.add(rows * MAX_LANES),
            query_stride,
            value_stride,
            keys: layout.add(BLOCK_KEYS * shape.depth),
            values: layout.add(BLOCK_KEYS * value_stride),
            scores: layout.add(TILE_QUERIES * SCORE_STRIDE),
            staging: layout.add(MAX_PANEL_COLS * query_stride),
            floats: layout.floats(),
        }
    }
}

/// Each worker's [`Buffers`], and then for each head the length of its longest key.
pub(super) fn scratch_floats(shape: &AttentionShape<'_>, threads: usize) -> usize {
    Buffers::new(shape).floats * threads
        + shape.matrices() * size_of::<OnceLock<f32>>().div_ceil(size_of::<f32>())
}

/// # Safety
/// As for [`Attention::run`]; `scratch` holds [`scratch_floats`].
pub(super) unsafe fn run(attention: &Attention<'_>, cpu: &Cpu, pool: &Pool, scratch: *mut f32) {
    let (shape, threads) = (&attention.shape, pool.threads());
    let (buffers, heads, tiles) = (Buffers::new(shape), shape.matrices(), shape.tiles());
    let task_time = |parts| shape.queries.div_ceil(parts) + PACKING_COST;
    let split = EvenSplit::quickest(tiles, MAX_TASK_TILES, threads, heads, task_time);
    let parts = split.parts;
    // SAFETY: the scratch has aligned room for these after the buffers.
    let longest_keys = unsafe {
        let cells = scratch.add(buffers.floats * threads).cast::<OnceLock<f32>>();
        (0..heads).for_each(|head| cells.add(head).write(OnceLock::new()));
        std::slice::from_raw_parts(cells, heads)
    };
    let encoding =
        if shape.multiplies_bf16(attention.precision, cpu) { Encoding::Bf16Pairs } else { Encoding::F32 };
    // SAFETY: tasks write disjoint rows of the output, and workers disjoint parts of the scratch.
    let shared = unsafe { AssertSync::new((attention, scratch)) };
    pool.run_sized(heads * parts, shape.vector_operations(cpu), &|index, worker| {
        let (&(attention, scratch), matrix) = (shared.get(), index / parts);
        // Later queries mostly see more keys, and the short tasks should come last.
        let tiles_of = |index: usize| split.range(parts - 1 - index % parts);
        let (tiles, next) = (tiles_of(index), (index + 1) % (heads * parts));
        cpu.isa.dispatch(Task {
            attention,
            matrix,
            head: attention.head(matrix),
            queries: tiles.start * TILE_QUERIES..shape.queries.min(tiles.end * TILE_QUERIES),
            next: (attention.head(next / parts), tiles_of(next).start * TILE_QUERIES),
            encoding,
            buffers: &buffers,
            scratch: scratch.wrapping_add(worker * buffers.floats),
            longest_key: &longest_keys[shape.first_alike(matrix, |axis| attention.shares_keys(axis))],
            worker,
        });
    });
}
