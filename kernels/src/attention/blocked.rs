//! Attention for many queries, one panel of them to a task.
//!
//! Everything is held transposed, with a query to a lane: `scores' = K * Q'` and `output' = V' * weights'`.
//! So K and V are the microkernel's left operands, which it reads in place, and the softmax needs no
//! operation across lanes.

use std::ops::Range;
use std::ptr::null;

use super::softmax::{kept, normalise, prefetch_row, weight};
use super::{Attention, AttentionShape, Head, Matrix, skip};
use crate::copy::{Source, Target, copy_block};
use crate::microkernel::{EvenSplit, MAX_PANEL_COLS, Panel, STRIP_ROWS, Strip, panel_cols};
use crate::scratch::Layout;
use crate::simd::{Kernel, Simd};
use crate::view::AssertSync;
use crate::{Cpu, FloatType, Pool};

/// The most keys in a block: its scores should stay in L1.
const BLOCK_KEYS: usize = 96;

/// Offsets into one worker's scratch, in floats. Each buffer is made of rows one panel wide.
pub(super) struct Buffers {
    queries: usize,
    scores: usize,
    /// A block of `bias` or of `keep`.
    mask: usize,
    weighted: usize,
    /// One row each: the largest score so far, and the sum of the weights relative to it.
    max: usize,
    total: usize,
    pub(super) floats: usize,
}

impl Buffers {
    pub(super) fn new(shape: &AttentionShape<'_>) -> Buffers {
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

/// # Safety
/// As for [`Attention::run`]; `scratch` holds [`Buffers`] for each of the pool's threads.
pub(super) unsafe fn run(attention: &Attention<'_>, cpu: &Cpu, pool: &Pool, scratch: *mut f32) {
    let shape = &attention.shape;
    let buffers = Buffers::new(shape);
    let panels = EvenSplit::at_most(shape.queries.div_ceil(cpu.lanes()), panel_cols(cpu.isa) / cpu.lanes());
    // SAFETY: tasks write disjoint rows of the output, and workers disjoint parts of the scratch.
    let shared = unsafe { AssertSync::new((attention, scratch)) };
    pool.run_sized(shape.matrices() * panels.parts, shape.vector_operations(cpu), &|index, worker| {
        let &(attention, scratch) = shared.get();
        let vectors = panels.range(index % panels.parts);
        cpu.isa.dispatch(Task {
            attention,
            head: attention.head(index / panels.parts),
            queries: vectors.start * cpu.lanes()..shape.queries.min(vectors.end * cpu.lanes()),
            vectors: vectors.len(),
            width: vectors.len() * cpu.lanes(),
            buffers: &buffers,
            scratch: scratch.wrapping_add(worker * buffers.floats),
        });
    });
}

/// Every `unsafe` block below stays within what [`run`] was promised: these queries, keys that one
/// of them sees, and this worker's buffers.
struct Task<'a> {
    attention: &'a Attention<'a>,
    head: Head,
    queries: Range<usize>,
    /// The vectors, and the floats, in a row of each buffer.
    vectors: usize,
    width: usize,
    buffers: &'a Buffers,
    scratch: *mut f32,
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let shape = &self.attention.shape;
        self.transpose_in(simd, self.head.q, 0..shape.depth, self.buffers.queries);
        self.fill(simd, self.buffers.max, 1, f32::NEG_INFINITY);
        self.fill(simd, self.buffers.total, 1, 0.0);
        self.fill(simd, self.buffers.weighted, shape.value_depth, 0.0);

        let visible = self.attention.visible_keys(self.queries.end - 1);
        let unmasked = match self.head.bias {
            // SAFETY: see `Task`.
            Some(bias) => unsafe { skip::unmasked_keys(simd, bias, self.queries.clone(), visible) },
            None => 0..visible,
        };
        self.attend(simd, unmasked.clone());
        for masked in [0..unmasked.start, unmasked.end..visible] {
            if !masked.is_empty() && !self.can_skip(simd, masked.clone()) {
                self.attend(simd, masked);
            }
        }
        self.finish(simd);
    }
}

impl Task<'_> {
    #[inline(always)]
    fn at<S: Simd>(&self, buffer: usize, row: usize, vector: usize) -> *mut f32 {
        self.scratch.wrapping_add(buffer + row * self.width + vector * S::LANES)
    }

    #[inline(always)]
    fn fill<S: Simd>(&self, simd: S, buffer: usize, rows: usize, value: f32) {
        for vector in 0..rows * self.vectors {
            // SAFETY: see `Task`.
            unsafe { simd.store(self.at::<S>(buffer, 0, vector), simd.splat(value)) };
        }
    }

    /// Copies these `cols` of the queries' rows in `matrix` to rows of `buffer`.
    fn transpose_in<S: Simd, T: Source>(
        &self,
        simd: S,
        matrix: Matrix<T>,
        cols: Range<usize>,
        buffer: usize,
    ) {
        let to = Target::scratch(self.at::<S>(buffer, 0, 0), self.width, cols.len(), self.queries.len());
        // SAFETY: see `Task`.
        unsafe { copy_block(simd, matrix.at(self.queries.start, cols.start), [1, matrix.stride], to) };
    }

    /// Whether `keys`, which the bias masks, are sure to add nothing to what has been summed.
    #[inline(always)]
    fn can_skip<S: Simd>(&self, simd: S, keys: Range<usize>) -> bool {
        let (Attention { shape, scale, .. }, Head { q, k, v, .. }) = (self.attention, self.head);
        // SAFETY: see `Task`.
        unsafe {
            let maxima = std::slice::from_raw_parts(self.at::<S>(self.buffers.max, 0, 0), self.queries.len());
            maxima.iter().all(|&max| max > skip::UNMASKED)
                && scale.abs() * (shape.depth as f32) < skip::MODEST
                && skip::is_modest(simd, q, self.queries.clone(), shape.depth)
                && skip::is_modest(simd, k, keys.clone(), shape.depth)
                && skip::is_modest(simd, v, keys, shape.value_depth)
        }
    }

    fn attend<S: Simd>(&self, simd: S, keys: Range<usize>) {
        let Buffers { queries, scores, weighted, .. } = *self.buffers;
        let (shape, Head { k, v, .. }) = (&self.attention.shape, self.head);
        for first in keys.clone().step_by(BLOCK_KEYS) {
            let block = first..keys.end.min(first + BLOCK_KEYS);
            let keys_in =
                Operand { data: k.at(first, 0), strides: [k.stride, 1], size: [block.len(), shape.depth] };
            self.multiply(simd, keys_in, queries, scores, false);
            simd.vectorize(
                #[inline(always)]
                || {
                    self.finish_scores(simd, &block);
                    self.weigh(simd, &block);
                },
            );
            let size = [shape.value_depth, block.len()];
            self.multiply(
                simd,
                Operand { data: v.at(first, 0), strides: [1, v.stride], size },
                scores,
                weighted,
                true,
            );
        }
    }

    /// Multiplies `left` with the buffer `right`, and stores or adds the product to the buffer `to`.
    fn multiply<S: Simd>(&self, simd: S, left: Operand, right: usize, to: usize, accumulate: bool) {
        let (right, stride) = (self.at::<S>(right, 0, 0).cast_const().cast(), self.width as isize);
        let strips = EvenSplit::at_most(left.size[0], STRIP_ROWS);
        for rows in (0..strips.parts).map(|strip| strips.range(strip)) {
            let to = self.at::<S>(to, rows.start, 0);
            let strip = Strip {
                rows: rows.len(),
                vectors: self.vectors,
                depth: left.size[1],
                a: left.data.wrapping_offset(rows.start as isize * left.strides[0]),
                a_strides: left.strides,
                b: Panel {
                    data: right,
                    element: FloatType::F32,
                    row_bytes: stride * size_of::<f32>() as isize,
                },
                from: if accumulate { to } else { null() },
                from_stride: stride,
                to,
                to_stride: stride,
                ahead: right,
                ahead_step: 0,
            };
            // SAFETY: see `Task`.
            unsafe { strip.multiply(simd) };
        }
    }

    /// Turns a block's dot products into scores.
    #[inline(always)]
    fn finish_scores<S: Simd>(&self, simd: S, keys: &Range<usize>) {
        let scores = self.at::<S>(self.buffers.scores, 0, 0);
        let mask = self.at::<S>(self.buffers.mask, 0, 0);
        let lanes = (0..keys.len() * self.vectors).map(|vector| vector * S::LANES);
        let scale = simd.splat(self.attention.scale);
        // SAFETY: see `Task`.
        unsafe {
            for lane in lanes.clone() {
                simd.store(scores.add(lane), simd.mul(simd.load(scores.add(lane)), scale));
            }
            if let Some(keep) = self.head.keep {
                self.transpose_in(simd, keep, keys.clone(), self.buffers.mask);
                for lane in lanes.clone() {
                    simd.store(
                        scores.add(lane),
                        kept(simd, simd.load(scores.add(lane)), simd.load(mask.add(lane))),
                    );
                }
            }
            if let Some(bias) = self.head.bias {
                self.transpose_in(simd, bias, keys.clone(), self.buffers.mask);
                for lane in lanes {
                    simd.store(
                        scores.add(lane),
                        simd.add(simd.load(scores.add(lane)), simd.load(mask.add(lane))),
                    );
                }
            }
            if let Some(offset) = self.attention.causal_offset {
                for key in keys.start.max(self.attention.visible_keys(self.queries.start))..keys.end {
                    let blind_queries = (key as isize - offset) as usize - self.queries.start;
                    for vector in 0..blind_queries.div_ceil(S::LANES) {
                        let score = self.at::<S>(self.buffers.scores, key - keys.start, vector);
                        let blind = simd.first_lanes(blind_queries - vector * S::LANES);
                        simd.store(
                            score,
                            simd.select(blind, simd.splat(f32::NEG_INFINITY), simd.load(score)),
                        );
                    }
                }
            }
        }
    }

    /// Turns a block's scores into weights, and rescales the earlier sums to the new maximum.
    #[inline(always)]
    fn weigh<S: Simd>(&self, simd: S, keys: &Range<usize>) {
        let (shape, buffers) = (&self.attention.shape, self.buffers);
        for vector in 0..self.vectors {
            let at = |buffer, row| self.at::<S>(buffer, row, vector);
            // SAFETY: see `Task`.
            unsafe {
                let old_max = simd.load(at(buffers.max, 0));
                let mut max = old_max;
                for row in 0..keys.len() {
                    max = simd.max(simd.load(at(buffers.scores, row)), max);
                }
                let mut total = simd.zero();
                for row in 0..keys.len() {
                    if vector == 0 {
                        prefetch_row(self.head.v.at(keys.start + row, 0), shape.value_depth);
                    }
                    if vector + 1 == self.vectors {
                        prefetch_row(self.head.k.at(keys.end + row, 0), shape.depth);
                    }
                    let weight = weight(simd, simd.load(at(buffers.scores, row)), max);
                    simd.store(at(buffers.scores, row), weight);
                    total = simd.add(total, weight);
                }
                let decay = weight(simd, old_max, max);
                simd.store(at(buffers.max, 0), max);
                simd.store(at(buffers.total, 0), simd.fma(simd.load(at(buffers.total, 0)), decay, total));
                for row in 0..shape.value_depth {
                    simd.store(
                        at(buffers.weighted, row),
                        simd.mul(simd.load(at(buffers.weighted, row)), decay),
                    );
                }
            }
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S) {
        let (value_depth, masked) = (self.attention.shape.value_depth, self.attention.masked_result());
        let Buffers { weighted, total, .. } = *self.buffers;
        let to = Target {
            data: self.head.output.at(self.queries.start, 0).cast_mut(),
            row_stride: self.head.output.stride,
            rows: self.queries.len(),
            cols: value_depth,
            padded: false,
        };
        // SAFETY: see `Task`.
        unsafe {
            for vector in 0..self.vectors {
                let total = simd.load(self.at::<S>(total, 0, vector));
                for row in 0..value_depth {
                    let weighted = self.at::<S>(weighted, row, vector);
                    simd.store(weighted, normalise(simd, simd.load(weighted), total, masked));
                }
            }
            copy_block(simd, self.at::<S>(weighted, 0, 0), [1, self.width as isize], to);
        }
    }
}

/// A block of K, or of V transposed; `strides` and `size` are for its rows, then its columns.
struct Operand {
    data: *const f32,
    strides: [isize; 2],
    size: [usize; 2],
}
