//! One tile of queries against some keys of the block that is packed.

use std::ops::Range;
use std::ptr::null;

use super::pack::panel_parts;
use super::task::Progress;
use super::upcoming::Upcoming;
use super::{Buffers, SCORE_STRIDE, Task};
use crate::attention::Weighting;
use crate::attention::softmax::{shift, weight};
use crate::math::exp_nonpositive;
use crate::microkernel::{STRIP_ROWS, Strip};
use crate::prefetch::Ahead;
use crate::simd::{MAX_LANES, Simd};
use crate::split::EvenSplit;

/// The vectors of weights that are computed side by side.
const TOGETHER: usize = 4;

impl Task<'_> {
    pub(super) fn step<S: Simd>(
        &self,
        simd: S,
        tile: &mut Progress<'_>,
        keys: Range<usize>,
        upcoming: &mut Upcoming,
    ) {
        self.multiply_keys(simd, tile, &keys);
        // SAFETY: see `Task`.
        unsafe {
            let (place, scores) = ([&tile.queries, &keys], (self.scores(0), SCORE_STRIDE));
            self.attention.score(tile.sweep.outline, [self.matrix, self.worker], place, scores);
        }
        simd.vectorize(
            #[inline(always)]
            || {
                let vectors = keys.len().div_ceil(S::LANES);
                self.hide_later_keys(simd, tile, &keys);
                match self.attention.weighting {
                    Weighting::Softmax(_) if self.is_in_pairs::<S>() => {
                        self.weigh::<S, true>(simd, tile, vectors)
                    }
                    Weighting::Softmax(_) => self.weigh::<S, false>(simd, tile, vectors),
                    Weighting::Direct => self.keep_scores(simd, tile, vectors),
                }
            },
        );
        self.add_values(simd, tile, &keys, upcoming);
        tile.has_started = true;
    }

    /// A row of the tile's scores, from the step's first key on.
    #[inline(always)]
    fn scores(&self, row: usize) -> *mut f32 {
        self.scratch.wrapping_add(self.buffers.scores + row * SCORE_STRIDE)
    }

    fn multiply_keys<S: Simd>(&self, simd: S, tile: &Progress<'_>, keys: &Range<usize>) {
        let Buffers { queries, query_stride, .. } = *self.buffers;
        for part in panel_parts::<S>(keys) {
            let b = self.key_panel::<S>(part.start);
            let product = Strip {
                rows: tile.queries.len(),
                vectors: part.len().div_ceil(S::LANES),
                depth: self.encoding.depth(self.attention.shape.depth),
                a: self.row(queries, query_stride, tile.queries.start),
                a_strides: [query_stride as isize, 1],
                b,
                from: null(),
                from_stride: 0,
                to: self.scores(0).wrapping_add(part.start - keys.start),
                to_stride: SCORE_STRIDE as isize,
                ahead: Ahead::idle(b.data),
            };
            // SAFETY: see `Task`.
            unsafe { multiply_in_strips(simd, &product, || None) };
        }
    }

    fn add_values<S: Simd>(
        &self,
        simd: S,
        tile: &Progress<'_>,
        keys: &Range<usize>,
        upcoming: &mut Upcoming,
    ) {
        let Buffers { weighted, value_stride, .. } = *self.buffers;
        for cols in self.value_columns::<S>() {
            let b = self.value_panel(keys.start, &cols);
            let to = self.row(weighted, value_stride, tile.queries.start).wrapping_add(cols.start);
            let product = Strip {
                rows: tile.queries.len(),
                vectors: cols.len() / S::LANES,
                depth: self.encoding.depth(keys.len()),
                a: self.scores(0),
                a_strides: [SCORE_STRIDE as isize, 1],
                b,
                from: if tile.has_started { to } else { null() },
                from_stride: value_stride as isize,
                to,
                to_stride: value_stride as isize,
                ahead: Ahead::idle(b.data),
            };
            // SAFETY: see `Task`.
            unsafe { multiply_in_strips(simd, &product, || upcoming.take()) };
        }
    }

    /// Takes all weight from the keys that causality hides, and from the lanes past the last key.
    #[inline(always)]
    fn hide_later_keys<S: Simd>(&self, simd: S, tile: &Progress<'_>, keys: &Range<usize>) {
        let hidden = simd.splat(self.attention.weighting.hidden());
        for (row, query) in tile.queries.clone().enumerate() {
            let seen = self.attention.visible_keys(query).clamp(keys.start, keys.end) - keys.start;
            for vector in seen / S::LANES..keys.len().div_ceil(S::LANES) {
                let at = self.scores(row).wrapping_add(vector * S::LANES);
                let is_seen = simd.first_lanes(seen.saturating_sub(vector * S::LANES));
                // SAFETY: see `Task`.
                unsafe { simd.store(at, simd.select(is_seen, simd.load(at), hidden)) };
            }
        }
    }

    /// Turns the scores into weights, and rescales the earlier sums to the new maxima.
    #[inline(always)]
    fn weigh<S: Simd, const IN_PAIRS: bool>(&self, simd: S, tile: &mut Progress<'_>, vectors: usize) {
        let (Buffers { weighted, totals, value_stride, .. }, mut decays) = (*self.buffers, tile.maxima);
        // SAFETY: see `Task`; the maxima are whole vectors.
        unsafe {
            for (row, max) in tile.maxima[..tile.queries.len()].iter_mut().enumerate() {
                *max = row_max(simd, self.scores(row), vectors, *max);
            }
            for row in (0..tile.queries.len()).step_by(S::LANES) {
                let (at, max) = (decays.as_mut_ptr().add(row), simd.load(tile.maxima.as_ptr().add(row)));
                simd.store(at, weight(simd, simd.load(at), max));
            }
            for (row, query) in tile.queries.clone().enumerate() {
                let (total_at, decay) = (self.row(totals, MAX_LANES, query), simd.splat(decays[row]));
                let mut total = weigh_row::<S, IN_PAIRS>(simd, self.scores(row), vectors, tile.maxima[row]);
                if tile.has_started {
                    total = simd.fma(simd.load(total_at), decay, total);
                    let sums = self.row(weighted, value_stride, query);
                    for col in (0..self.attention.shape.value_depth).step_by(S::LANES) {
                        simd.store(sums.add(col), simd.mul(simd.load(sums.add(col)), decay));
                    }
                }
                simd.store(total_at, total);
            }
        }
    }

    /// Readies the scores to be the weights.
    #[inline(always)]
    fn keep_scores<S: Simd>(&self, simd: S, tile: &Progress<'_>, vectors: usize) {
        for (row, query) in tile.queries.clone().enumerate() {
            let scores = self.scores(row);
            // SAFETY: see `Task`; each store lies behind the loads that are still to come.
            unsafe {
                simd.store(self.row(self.buffers.totals, MAX_LANES, query), simd.zero());
                for key in (0..vectors * S::LANES).step_by(S::LANES).filter(|_| self.is_in_pairs::<S>()) {
                    simd.store_halves(
                        scores.cast::<u16>().add(key),
                        simd.narrow_bf16(simd.load(scores.add(key))),
                    );
                }
            }
        }
    }
}

/// Each strip prefetches what `ahead` gives it.
///
/// # Safety
/// As for [`Strip::multiply`], but with any number of rows.
unsafe fn multiply_in_strips<S: Simd>(simd: S, product: &Strip, mut ahead: impl FnMut() -> Option<Ahead>) {
    let strips = EvenSplit::at_most(product.rows, STRIP_ROWS);
    for rows in (0..strips.parts).map(|strip| strips.range(strip)) {
        let first = rows.start as isize;
        let to = product.to.wrapping_offset(first * product.to_stride);
        let strip = Strip {
            rows: rows.len(),
            a: product.a.wrapping_offset(first * product.a_strides[0]),
            from: if product.from.is_null() { null() } else { to },
            to,
            ahead: ahead().unwrap_or(product.ahead),
            ..*product
        };
        // SAFETY: the caller's promise.
        unsafe { strip.multiply(simd) };
    }
}

/// The largest of `max` and of a row of `vectors`, ignoring NaN.
///
/// # Safety
/// They are readable, and there is at least one.
#[inline(always)]
unsafe fn row_max<S: Simd>(simd: S, row: *const f32, vectors: usize, max: f32) -> f32 {
    // SAFETY: the caller's promise.
    unsafe {
        // Two chains hide the latency. The last vector may count twice.
        let mut even = simd.splat(max);
        let mut odd = simd.max(simd.load(row.add((vectors - 1) * S::LANES)), even);
        for pair in 0..vectors / 2 {
            even = simd.max(simd.load(row.add(2 * pair * S::LANES)), even);
            odd = simd.max(simd.load(row.add((2 * pair + 1) * S::LANES)), odd);
        }
        simd.reduce_max(simd.max(even, odd))
    }
}

/// Replaces a row of scores by their weights, and gives lanes that sum to the total of those.
///
/// # Safety
/// Its `vectors` are readable and writable.
#[inline(always)]
unsafe fn weigh_row<S: Simd, const IN_PAIRS: bool>(simd: S, row: *mut f32, vectors: usize, max: f32) -> S::V {
    let (shift, mut total) = (shift(simd, simd.splat(max)), simd.zero());
    let whole = vectors / TOGETHER * TOGETHER;
    // SAFETY: the caller's promise.
    unsafe {
        for first in (0..whole).step_by(TOGETHER) {
            total = simd.add(total, weigh_vectors::<S, IN_PAIRS, TOGETHER>(simd, row, first, shift));
        }
        for first in whole..vectors {
            total = simd.add(total, weigh_vectors::<S, IN_PAIRS, 1>(simd, row, first, shift));
        }
    }
    total
}

/// The same for `N` vectors of the row, from `first` on.
#[inline(always)]
unsafe fn weigh_vectors<S: Simd, const IN_PAIRS: bool, const N: usize>(
    simd: S,
    row: *mut f32,
    first: usize,
    shift: S::V,
) -> S::V {
    let mut scores = [shift; N];
    // SAFETY: as in `weigh_row`; each store lies behind the loads that are still to come.
    unsafe {
        for (at, score) in scores.iter_mut().enumerate() {
            *score = simd.sub(simd.load(row.add((first + at) * S::LANES)), shift);
        }
        let weights = exp_nonpositive(&simd, scores);
        let mut total = weights[0];
        for (at, &weight) in weights.iter().enumerate() {
            let key = (first + at) * S::LANES;
            total = if at == 0 { total } else { simd.add(total, weight) };
            match IN_PAIRS {
                // Ties round up, and a NaN shows in the total.
                true => {
                    let rounded = simd.add_bits(weight, simd.splat_bits(0x8000));
                    simd.store_halves(row.cast::<u16>().add(key), simd.upper_halves(rounded));
                }
                false => simd.store(row.add(key), weight),
            }
        }
        total
    }
}
