//! One panel of queries against all of its keys.

use std::ops::Range;
use std::sync::OnceLock;

use super::{BLOCK_KEYS, Buffers, Place};
use crate::attention::skip::{self, BiasOutline};
use crate::attention::softmax::{column_max, normalise, weigh_column, weight};
use crate::attention::{Attention, Head, Matrix};
use crate::copy::{ReadAsF32, Target, copy_block};
use crate::simd::{Kernel, Simd};
use crate::split::EvenSplit;

/// Every `unsafe` block of its methods stays within what [`run`](super::run) was promised: these queries,
/// keys that one of them sees, and this worker's buffers.
pub(super) struct Task<'a> {
    pub(super) attention: &'a Attention<'a>,
    pub(super) head: Head,
    pub(super) queries: Range<usize>,
    /// The task that this worker most likely takes next.
    pub(super) next: Place,
    /// The vectors, and the floats, in a row of each buffer.
    pub(super) vectors: usize,
    pub(super) width: usize,
    pub(super) buffers: &'a Buffers,
    pub(super) scratch: *mut f32,
    pub(super) bias_outline: &'a OnceLock<BiasOutline>,
    pub(super) keys_and_values_are_modest: &'a OnceLock<bool>,
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let shape = &self.attention.shape;
        self.transpose_in(simd, self.head.q, 0..shape.depth, self.buffers.queries);
        for vector in 0..self.vectors {
            self.scale(simd, self.buffers.queries, shape.depth, vector, simd.splat(self.attention.scale));
        }
        self.fill(simd, self.buffers.max, 1, f32::NEG_INFINITY);
        self.fill(simd, self.buffers.total, 1, 0.0);
        self.fill(simd, self.buffers.weighted, shape.value_depth, 0.0);

        let visible = self.attention.visible_keys(self.queries.end - 1);
        let outline = match self.head.bias {
            Some(bias) => find(
                simd,
                self.bias_outline,
                #[inline(always)]
                || {
                    // SAFETY: see `Task`.
                    unsafe { BiasOutline::scan(simd, bias, self.queries.clone(), visible) }
                },
            ),
            None => BiasOutline::without_bias(visible),
        };
        let BiasOutline { unmasked, zero } = outline;
        self.attend(simd, unmasked.clone(), &zero);
        if unmasked.len() < visible && !self.can_skip_masked_keys(simd) {
            self.attend(simd, 0..unmasked.start, &zero);
            self.attend(simd, unmasked.end..visible, &zero);
        }
        self.finish(simd);
    }
}

impl Task<'_> {
    #[inline(always)]
    pub(super) fn at<S: Simd>(&self, buffer: usize, row: usize, vector: usize) -> *mut f32 {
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
    pub(super) fn transpose_in<S: Simd, T: ReadAsF32>(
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

    /// Multiplies one vector of each of a buffer's first `rows` by `factor`.
    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, buffer: usize, rows: usize, vector: usize, factor: S::V) {
        let mut at = self.at::<S>(buffer, 0, vector);
        for _ in 0..rows {
            // SAFETY: see `Task`.
            unsafe { simd.store(at, simd.mul(simd.load(at), factor)) };
            at = at.wrapping_add(self.width);
        }
    }

    /// Whether the keys that the bias masks are sure to add nothing to what has been summed.
    #[inline(always)]
    fn can_skip_masked_keys<S: Simd>(&self, simd: S) -> bool {
        let (Attention { shape, scale, .. }, Head { q, k, v, .. }) = (self.attention, self.head);
        let keys = self.attention.visible_keys(shape.queries - 1);
        // SAFETY: see `Task`; the head's last query sees these keys.
        unsafe {
            let maxima = std::slice::from_raw_parts(self.at::<S>(self.buffers.max, 0, 0), self.queries.len());
            maxima.iter().all(|&max| max > skip::UNMASKED)
                && scale.abs() * (shape.depth as f32) < skip::MODEST
                && skip::is_modest(simd, q, self.queries.clone(), shape.depth)
                && find(
                    simd,
                    self.keys_and_values_are_modest,
                    #[inline(always)]
                    || {
                        skip::is_modest(simd, k, 0..keys, shape.depth)
                            && skip::is_modest(simd, v, 0..keys, shape.value_depth)
                    },
                )
        }
    }

    /// Adds `keys` to the running softmax. Those that are `unbiased` have a bias of 0.
    fn attend<S: Simd>(&self, simd: S, keys: Range<usize>, unbiased: &Range<usize>) {
        let blocks = EvenSplit::at_most(keys.len(), BLOCK_KEYS);
        for block in (0..blocks.parts).map(|block| blocks.range(block)).filter(|block| !block.is_empty()) {
            let block = keys.start + block.start..keys.start + block.end;
            let is_last = block.end == keys.end;
            self.score(simd, &block, is_last);
            simd.vectorize(
                #[inline(always)]
                || {
                    self.mask(simd, &block, unbiased);
                    self.weigh(simd, &block);
                },
            );
            self.add_values(simd, &block, is_last);
        }
    }

    /// Turns a block's scores into weights, and rescales the earlier sums to the new maximum.
    #[inline(always)]
    fn weigh<S: Simd>(&self, simd: S, keys: &Range<usize>) {
        let (shape, buffers, width) = (self.attention.shape, self.buffers, self.width);
        for vector in 0..self.vectors {
            let [scores, max_at, total_at] =
                [buffers.scores, buffers.max, buffers.total].map(|buffer| self.at::<S>(buffer, 0, vector));
            // SAFETY: see `Task`.
            unsafe {
                let old_max = simd.load(max_at);
                let max = column_max(simd, scores, width, keys.len(), old_max);
                let total = weigh_column(simd, scores, width, keys.len(), max);
                let (decay, old_total) = (weight(simd, old_max, max), simd.load(total_at));
                simd.store(max_at, max);
                simd.store(total_at, simd.fma(old_total, decay, total));
                if !simd.all(simd.eq(old_total, simd.zero())) {
                    self.scale(simd, buffers.weighted, shape.value_depth, vector, decay);
                }
            }
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S) {
        let (value_depth, zeroed) = (self.attention.shape.value_depth, self.attention.zeroed_rows());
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
                    simd.store(weighted, normalise(simd, simd.load(weighted), total, zeroed));
                }
            }
            copy_block(simd, self.at::<S>(weighted, 0, 0), [1, self.width as isize], to);
        }
    }
}

/// The finding in `cell`, from `scan` if no other task has made it yet.
fn find<S: Simd, T: Clone>(simd: S, cell: &OnceLock<T>, scan: impl FnOnce() -> T) -> T {
    cell.get().cloned().unwrap_or_else(|| {
        let finding = simd.vectorize(scan);
        cell.get_or_init(|| finding).clone()
    })
}
