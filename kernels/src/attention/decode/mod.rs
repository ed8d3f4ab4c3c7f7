//! Attention for a few queries against a long cache.
//!
//! A task takes one segment of the keys for a whole group of heads that share them, so the cache is
//! read from memory once. It leaves a partial softmax for each query, and a second step joins those.

mod block;

use super::softmax::{Ending, weight};
use super::{Attention, AttentionShape};
use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::split::EvenSplit;
use crate::view::AssertSync;
use crate::{Cpu, Pool};
use block::{BLOCK_KEYS, MAX_ROWS, Row, attend};

/// With more queries than this, it pays to give each a lane.
pub(super) const MAX_QUERIES: usize = 4;
const MIN_SEGMENT_KEYS: usize = 64;
/// Keys are split only until there are this many partial results. The thread count must have no say.
const ENOUGH_PARTIALS: usize = 128;

/// A partial result is a vector's room that holds its largest score and total weight, then its weighted values.
fn partial_floats(shape: &AttentionShape<'_>) -> usize {
    MAX_LANES + shape.value_depth.next_multiple_of(MAX_LANES)
}

pub(super) fn scratch_floats(shape: &AttentionShape<'_>) -> usize {
    (shape.matrices() * shape.queries).max(ENOUGH_PARTIALS) * partial_floats(shape)
}

/// Every `unsafe` block below stays within what [`run`] was promised: visible keys, and the partial
/// results that are the task's own.
struct Job<'a> {
    attention: &'a Attention<'a>,
    /// The number of consecutive heads that share keys and values.
    group: usize,
    segments: EvenSplit,
    scratch: *mut f32,
}

/// # Safety
/// As for [`Attention::run`]; `scratch` holds [`scratch_floats`].
pub(super) unsafe fn run(attention: &Attention<'_>, cpu: &Cpu, pool: &Pool, scratch: *mut f32) {
    let shape = &attention.shape;
    let shared_axes = (0..shape.batch.len()).rev().take_while(|&axis| attention.shares_keys(axis));
    let group = shared_axes.map(|axis| shape.batch[axis]).product();
    let (heads, keys) = (shape.matrices(), attention.visible_keys(shape.queries - 1));
    // A power of two divides evenly among the usual thread counts.
    let segments =
        1 << (ENOUGH_PARTIALS / (heads * shape.queries)).min(keys / MIN_SEGMENT_KEYS).max(1).ilog2();
    // SAFETY: tasks write disjoint partial results, and then disjoint rows of the output.
    let job = unsafe {
        AssertSync::new(Job { attention, group, segments: EvenSplit::new(keys, segments), scratch })
    };

    // With so little reuse, an operation mostly waits for memory.
    pool.run_sized(
        heads / group * segments,
        shape.vector_operations(cpu).saturating_mul(4),
        &|index, worker| {
            cpu.isa.dispatch(Segment {
                job: job.get(),
                first_head: index / segments * group,
                segment: index % segments,
                worker,
            });
        },
    );
    let joining = heads * shape.queries * segments * partial_floats(shape) / cpu.lanes();
    pool.run_sized(heads, joining, &|head, _| cpu.isa.dispatch(Join { job: job.get(), head }));
}

#[derive(Clone, Copy)]
struct Partial {
    max: *mut f32,
    total: *mut f32,
    weighted: *mut f32,
}

impl Job<'_> {
    fn partial(&self, head: usize, query: usize, segment: usize) -> Partial {
        let shape = &self.attention.shape;
        let index = (head * shape.queries + query) * self.segments.parts + segment;
        let max = self.scratch.wrapping_add(index * partial_floats(shape));
        Partial { max, total: max.wrapping_add(1), weighted: max.wrapping_add(MAX_LANES) }
    }
}

struct Segment<'a> {
    job: &'a Job<'a>,
    first_head: usize,
    segment: usize,
    worker: usize,
}

impl Kernel for Segment<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Segment { job, first_head, segment, worker } = self;
        let (attention, heads, keys) =
            (job.attention, first_head..first_head + job.group, job.segments.range(segment));
        for head in heads.clone() {
            for partial in (0..attention.shape.queries).map(|query| job.partial(head, query, segment)) {
                // SAFETY: see `Job`.
                unsafe {
                    partial.max.write_bytes(0, partial_floats(&attention.shape));
                    partial.max.write(attention.weighting.hidden());
                }
            }
        }
        let queries = attention.shape.queries;
        for first in (0..job.group * queries).step_by(MAX_ROWS) {
            let count = MAX_ROWS.min(job.group * queries - first);
            let rows: [_; MAX_ROWS] = std::array::from_fn(|index| {
                let row = first + index.min(count - 1);
                let (matrix, query) = (first_head + row / queries, row % queries);
                Row::new(attention, [matrix, query, worker], job.partial(matrix, query, segment))
            });
            for start in keys.clone().step_by(BLOCK_KEYS) {
                attend(simd, &rows[..count], start..keys.end.min(start + BLOCK_KEYS));
            }
        }
    }
}

/// Joins one head's partial results into its output.
struct Join<'a> {
    job: &'a Job<'a>,
    head: usize,
}

impl Kernel for Join<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Join { job, head } = self;
        let (Attention { shape, weighting, .. }, operands) = (job.attention, job.attention.head(head));
        for query in 0..shape.queries {
            let partials = (0..job.segments.parts).map(|segment| job.partial(head, query, segment));
            // SAFETY: see `Job`; the first step has finished.
            unsafe {
                let max = partials.clone().fold(f32::NEG_INFINITY, |max, partial| max.max(*partial.max));
                let mut total = 0.0;
                for partial in partials.clone() {
                    // From here on, the place of its maximum holds its share.
                    *partial.max = simd.to_array(weight(simd, simd.splat(*partial.max), simd.splat(max)))[0];
                    total += *partial.max * *partial.total;
                }
                let ending = Ending::new(simd, *weighting, [max, total], operands.sink(query));
                for col in (0..shape.value_depth).step_by(S::LANES) {
                    let mut weighted = simd.zero();
                    for partial in partials.clone() {
                        weighted = simd.fma(
                            simd.splat(*partial.max),
                            simd.load(partial.weighted.add(col)),
                            weighted,
                        );
                    }
                    let (to, lanes) =
                        (operands.output.at(query, col).cast_mut(), S::LANES.min(shape.value_depth - col));
                    let weightless = || job.attention.weightless(simd, operands.v, query, col);
                    simd.store_partial(to, lanes, ending.apply(simd, weighted, weightless));
                }
            }
        }
    }
}
