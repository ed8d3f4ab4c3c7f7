//! A few queries that share their keys and values, against one block of those.
//!
//! All the queries use each piece of the block while it is in L1, and meanwhile fetch the next block bit by bit. So the
//! cache streams from memory without a pause.

use std::ops::Range;

use super::Partial;
use crate::attention::softmax::weight;
use crate::attention::{Attention, AttentionShape, Head, Outline, Weighting};
use crate::copy::ReadAsF32;
use crate::prefetch::prefetch_row;
use crate::simd::{MAX_LANES, Simd};

pub(super) const BLOCK_KEYS: usize = 64;
pub(super) const MAX_ROWS: usize = 8;

/// One query. Every `unsafe` block of its methods stays within what [`run`](super::run) was promised: keys that it
/// sees, and its own partial result.
pub(super) struct Row<'a> {
    attention: &'a Attention<'a>,
    head: Head,
    outline: Option<&'a Outline>,
    matrix: usize,
    query: usize,
    worker: usize,
    /// It sees no key from here on.
    end: usize,
    partial: Partial,
}

/// Adds at most [`BLOCK_KEYS`] keys to the partial result of each of at most [`MAX_ROWS`] rows.
#[inline(always)]
pub(super) fn attend<S: Simd>(simd: S, rows: &[Row<'_>], keys: Range<usize>) {
    let (AttentionShape { depth, value_depth, .. }, Head { k, v, .. }) =
        (rows[0].attention.shape, rows[0].head);
    let (mut scores, mut decays) = ([[0.0; BLOCK_KEYS]; MAX_ROWS], [simd.splat(1.0); MAX_ROWS]);
    let seen = |row: &Row<'_>| keys.start..row.end.clamp(keys.start, keys.end);
    // The rows take turns to prefetch, and each phase fetches what it will itself need.
    for first in keys.clone().step_by(S::LANES) {
        for (turn, (row, scores)) in rows.iter().zip(&mut scores).enumerate() {
            let mut key = first + turn;
            while key < first + S::LANES {
                prefetch_row(k.at(key + BLOCK_KEYS, 0), depth);
                key += rows.len();
            }
            let products = match seen(row).end.saturating_sub(first) {
                0 => continue,
                // With a constant count the products stay in registers.
                count if count >= S::LANES => row.products(simd, first, S::LANES),
                count => row.products(simd, first, count),
            };
            // SAFETY: a block is whole vectors.
            unsafe { simd.store(scores.as_mut_ptr().add(first - keys.start), products) };
        }
    }
    for ((row, scores), decay) in rows.iter().zip(&mut scores).zip(&mut decays) {
        let (keys, scores) = (seen(row), scores.as_mut_ptr());
        // SAFETY: see `Row`; the scores are whole vectors.
        unsafe {
            let place = [&(row.query..row.query + 1), &keys];
            row.attention.score(row.outline, [row.matrix, row.worker], place, (scores, BLOCK_KEYS));
            if row.attention.weighting != Weighting::Direct {
                *decay = row.weigh(simd, scores, keys.len());
            }
        }
    }
    let mut col = 0;
    while col < value_depth {
        let width =
            if col + 4 * S::LANES <= value_depth { 4 * S::LANES } else { S::LANES.min(value_depth - col) };
        for (mut turn, row) in rows.iter().enumerate() {
            let (weights, decay) = (&scores[turn][..seen(row).len()], decays[turn]);
            let ahead = |index| {
                if index == turn {
                    prefetch_row(v.at(keys.start + BLOCK_KEYS + index, col), width);
                    turn += rows.len();
                }
            };
            match width > S::LANES {
                true => row.add_values::<S, 4>(simd, (weights, decay), [keys.start, col, S::LANES], ahead),
                false => row.add_values::<S, 1>(simd, (weights, decay), [keys.start, col, width], ahead),
            }
        }
        col += width;
    }
}

impl<'a> Row<'a> {
    pub(super) fn new(
        attention: &'a Attention<'a>,
        [matrix, query, worker]: [usize; 3],
        partial: Partial,
    ) -> Row<'a> {
        let (head, outline) = (attention.head(matrix), attention.scoring.map(|own| own.outline(matrix, 0)));
        Row { attention, head, outline, matrix, query, worker, end: attention.visible_keys(query), partial }
    }

    /// Turns the block's scores into weights, and gives what the earlier ones are to be multiplied by.
    #[inline(always)]
    unsafe fn weigh<S: Simd>(&self, simd: S, scores: *mut f32, count: usize) -> S::V {
        let (partial, keys) = (self.partial, (0..count).step_by(S::LANES));
        // SAFETY: see `Row`; the caller gives whole vectors.
        unsafe {
            let old_max = simd.splat(*partial.max);
            let mut max = old_max;
            for key in keys.clone() {
                max = simd.max(simd.load(scores.add(key)), max);
            }
            *partial.max = simd.reduce_max(max);
            let max = simd.splat(*partial.max);
            let (decay, mut total) = (weight(simd, old_max, max), simd.zero());
            for key in keys {
                let weight = weight(simd, simd.load(scores.add(key)), max);
                simd.store(scores.add(key), weight);
                total = simd.add(total, weight);
            }
            *partial.total = *partial.total * simd.reduce_max(decay) + simd.reduce_sum(total);
            decay
        }
    }

    /// The scaled products of `count` keys from `first`, then `-inf`.
    #[inline(always)]
    fn products<S: Simd>(&self, simd: S, first: usize, count: usize) -> S::V {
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
        simd.select(simd.first_lanes(count), scores, simd.splat(f32::NEG_INFINITY))
    }

    /// Adds `lanes` features' products, from `col`, for one key from `first` to each of `sums`.
    #[inline(always)]
    fn add_products<S: Simd>(&self, simd: S, sums: &mut [S::V], first: usize, col: usize, lanes: usize) {
        // SAFETY: see `Row`.
        unsafe {
            let query = f32::load_lanes(simd, self.head.q.at(self.query, col), lanes);
            for (key, sum) in sums.iter_mut().enumerate() {
                *sum = simd.fma(query, f32::load_lanes(simd, self.head.k.at(first + key, col), lanes), *sum);
            }
        }
    }

    /// Decays `VECTORS` vectors of the weighted sum from `col`, and adds the values from key `first` by their `weights`,
    /// `lanes` to a vector. Calls `ahead` with the index of each.
    #[inline(always)]
    fn add_values<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        (weights, decay): (&[f32], S::V),
        [first, col, lanes]: [usize; 3],
        mut ahead: impl FnMut(usize),
    ) {
        let mut sums = [simd.zero(); VECTORS];
        // SAFETY: see `Row`.
        unsafe {
            for (index, &weight) in weights.iter().enumerate() {
                ahead(index);
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let values =
                        f32::load_lanes(simd, self.head.v.at(first + index, col + vector * S::LANES), lanes);
                    *sum = simd.fma(simd.splat(weight), values, *sum);
                }
            }
            for (vector, &sum) in sums.iter().enumerate() {
                let to = self.partial.weighted.add(col + vector * S::LANES);
                simd.store(to, simd.fma(simd.load(to), decay, sum));
            }
        }
    }
}
