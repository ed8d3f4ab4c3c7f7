//! Attention for a few queries against a long cache.
//!
//! A task takes one segment of the keys for a whole group of heads that share them, so the cache is
//! read from memory once. It leaves a partial softmax for each query, and a second step joins those.

use std::ops::Range;

use super::softmax::{kept, normalise, weight};
use super::{Attention, AttentionShape, Head};
use crate::copy::ReadAsF32;
use crate::prefetch::prefetch_row;
use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::split::EvenSplit;
use crate::view::AssertSync;
use crate::{Cpu, Pool};

/// With more queries than this, it pays to give each a lane.
pub(super) const MAX_QUERIES: usize = 4;
/// A block's keys and values stay in L1 while each query of the group visits them.
const BLOCK_KEYS: usize = 64;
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
    pool.run_sized(heads / group * segments, shape.vector_operations(cpu).saturating_mul(4), &|index, _| {
        cpu.isa.dispatch(Segment {
            job: job.get(),
            first_head: index / segments * group,
            segment: index % segments,
        });
    });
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
}

impl Kernel for Segment<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Segment { job, first_head, segment } = self;
        let (attention, heads, keys) =
            (job.attention, first_head..first_head + job.group, job.segments.range(segment));
        for head in heads.clone() {
            for partial in (0..attention.shape.queries).map(|query| job.partial(head, query, segment)) {
                // SAFETY: see `Job`.
                unsafe {
                    partial.max.write_bytes(0, partial_floats(&attention.shape));
                    partial.max.write(f32::NEG_INFINITY);
                }
            }
        }
        let ahead = EvenSplit::new(BLOCK_KEYS, job.group);
        for first in keys.clone().step_by(BLOCK_KEYS) {
            let end = keys.end.min(first + BLOCK_KEYS);
            for index in heads.clone() {
                let head = attention.head(index);
                for key in
                    ahead.range(index - first_head).map(|key| end + key).take_while(|&key| key < keys.end)
                {
                    prefetch_row(head.k.at(key, 0), attention.shape.depth);
                    prefetch_row(head.v.at(key, 0), attention.shape.value_depth);
                }
                for query in 0..attention.shape.queries {
                    let keys = first..end.min(attention.visible_keys(query));
                    if !keys.is_empty() {
                        Block { attention, head: &head, query, keys }
                            .attend(simd, job.partial(index, query, segment));
                    }
                }
            }
        }
    }
}

/// One query and at most [`BLOCK_KEYS`] keys that it sees.
struct Block<'a> {
    attention: &'a Attention<'a>,
    head: &'a Head,
    query: usize,
    keys: Range<usize>,
}

impl Block<'_> {
    #[inline(always)]
    fn attend<S: Simd>(&self, simd: S, partial: Partial) {
        let mut block = [0.0; BLOCK_KEYS];
        let weights = block.as_mut_ptr();
        // SAFETY: see `Job`; `block` holds whole vectors.
        unsafe {
            let old_max = simd.splat(*partial.max);
            let mut max = old_max;
            for key in (0..self.keys.len()).step_by(S::LANES) {
                let (first, count) = (self.keys.start + key, self.keys.len() - key);
                // With a constant count the products stay in registers.
                let scores = if count >= S::LANES {
                    self.scores(simd, first, S::LANES)
                } else {
                    self.scores(simd, first, count)
                };
                simd.store(weights.add(key), scores);
                max = simd.max(scores, max);
            }
            *partial.max = simd.reduce_max(max);
            let max = simd.splat(*partial.max);
            let decay = weight(simd, old_max, max);
            let mut total = simd.zero();
            for key in (0..self.keys.len()).step_by(S::LANES) {
                let weight = weight(simd, simd.load(weights.add(key)), max);
                simd.store(weights.add(key), weight);
                total = simd.add(total, weight);
            }
            *partial.total = *partial.total * simd.reduce_max(decay) + simd.reduce_sum(total);

            let (value_depth, mut col) = (self.attention.shape.value_depth, 0);
            while col + 4 * S::LANES <= value_depth {
                self.add_values::<S, 4>(simd, weights, decay, partial.weighted, col, S::LANES);
                col += 4 * S::LANES;
            }
            for col in (col..value_depth).step_by(S::LANES) {
                self.add_values::<S, 1>(
                    simd,
                    weights,
                    decay,
                    partial.weighted,
                    col,
                    S::LANES.min(value_depth - col),
                );
            }
        }
    }

    /// The scores of `count` keys from `first`, then `-inf`.
    #[inline(always)]
    fn scores<S: Simd>(&self, simd: S, first: usize, count: usize) -> S::V {
        let depth = self.attention.shape.depth;
        let mut products = [simd.zero(); MAX_LANES];
        for vector in 0..depth / S::LANES {
            self.add_products(simd, &mut products[..count], first, vector * S::LANES, S::LANES);
        }
        let rest = depth % S::LANES;
        if rest > 0 {
            self.add_products(simd, &mut products[..count], first, depth - rest, rest);
        }
        simd.transpose(&mut products);
        let mut scores = products[0];
        for &product in &products[1..S::LANES] {
            scores = simd.add(scores, product);
        }
        scores = simd.mul(scores, simd.splat(self.attention.scale));
        // SAFETY: see `Job`.
        unsafe {
            if let Some(keep) = self.head.keep {
                scores = kept(simd, scores, u8::load_lanes(simd, keep.at(self.query, first), count));
            }
            if let Some(bias) = self.head.bias {
                scores = simd.add(scores, f32::load_lanes(simd, bias.at(self.query, first), count));
            }
        }
        simd.select(simd.first_lanes(count), scores, simd.splat(f32::NEG_INFINITY))
    }

    /// Adds `lanes` features' products, from `col`, for one key from `first` to each of `sums`.
    #[inline(always)]
    fn add_products<S: Simd>(&self, simd: S, sums: &mut [S::V], first: usize, col: usize, lanes: usize) {
        // SAFETY: see `Job`.
        unsafe {
            let query = f32::load_lanes(simd, self.head.q.at(self.query, col), lanes);
            for (key, sum) in sums.iter_mut().enumerate() {
                *sum = simd.fma(query, f32::load_lanes(simd, self.head.k.at(first + key, col), lanes), *sum);
            }
        }
    }

    /// Decays `VECTORS` vectors of `weighted` from `col`, and adds the block's values, `lanes` to a vector.
    #[inline(always)]
    unsafe fn add_values<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        weights: *const f32,
        decay: S::V,
        weighted: *mut f32,
        col: usize,
        lanes: usize,
    ) {
        let mut sums = [simd.zero(); VECTORS];
        // SAFETY: see `Job`; the caller gives a weight for each key.
        unsafe {
            for (index, key) in self.keys.clone().enumerate() {
                let weight = simd.splat(*weights.add(index));
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let values = f32::load_lanes(simd, self.head.v.at(key, col + vector * S::LANES), lanes);
                    *sum = simd.fma(weight, values, *sum);
                }
            }
            for (vector, &sum) in sums.iter().enumerate() {
                let to = weighted.add(col + vector * S::LANES);
                simd.store(to, simd.fma(simd.load(to), decay, sum));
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
        let (shape, zeroed) = (&job.attention.shape, job.attention.zeroed_rows());
        let output = job.attention.output.matrix(shape.batch, head);
        for query in 0..shape.queries {
            let partials = (0..job.segments.parts).map(|segment| job.partial(head, query, segment));
            // SAFETY: see `Job`; the first step has finished.
            unsafe {
                let max = simd
                    .splat(partials.clone().fold(f32::NEG_INFINITY, |max, partial| max.max(*partial.max)));
                for col in (0..shape.value_depth).step_by(S::LANES) {
                    let (mut weighted, mut total) = (simd.zero(), simd.zero());
                    for partial in partials.clone() {
                        let share = weight(simd, simd.splat(*partial.max), max);
                        weighted = simd.fma(share, simd.load(partial.weighted.add(col)), weighted);
                        total = simd.fma(share, simd.splat(*partial.total), total);
                    }
                    let (to, lanes) =
                        (output.at(query, col).cast_mut(), S::LANES.min(shape.value_depth - col));
                    simd.store_partial(to, lanes, normalise(simd, weighted, total, zeroed));
                }
            }
        }
    }
}
