//! What `keep`, `bias` and causality do to a block's scores.

use std::ops::Range;

use super::Task;
use crate::attention::softmax::kept;
use crate::simd::Simd;

impl Task<'_> {
    /// Those of the `keys` that are `unbiased` have a bias of 0.
    #[inline(always)]
    pub(super) fn mask<S: Simd>(&self, simd: S, keys: &Range<usize>, unbiased: &Range<usize>) {
        if let Some(keep) = self.head.keep {
            self.transpose_in(simd, keep, keys.clone(), self.buffers.mask);
            self.apply_mask(
                simd,
                0..keys.len(),
                #[inline(always)]
                |score, keep| kept(simd, score, keep),
            );
        }
        let first_biased = if unbiased.contains(&keys.start) { unbiased.end } else { keys.start };
        if let Some(bias) = self.head.bias
            && first_biased < keys.end
        {
            self.transpose_in(simd, bias, first_biased..keys.end, self.buffers.mask);
            self.apply_mask(
                simd,
                first_biased - keys.start..keys.len(),
                #[inline(always)]
                |score, bias| simd.add(score, bias),
            );
        }
        if let Some(offset) = self.attention.causal_offset {
            self.hide_later_keys(simd, keys, offset);
        }
    }

    /// Combines these `rows` of the scores with the first rows of the mask's buffer.
    #[inline(always)]
    fn apply_mask<S: Simd>(&self, simd: S, rows: Range<usize>, combine: impl Fn(S::V, S::V) -> S::V) {
        for vector in 0..rows.len() * self.vectors {
            let score = self.at::<S>(self.buffers.scores, rows.start, vector);
            let mask = self.at::<S>(self.buffers.mask, 0, vector);
            // SAFETY: see `Task`.
            unsafe { simd.store(score, combine(simd.load(score), simd.load(mask))) };
        }
    }

    #[inline(always)]
    fn hide_later_keys<S: Simd>(&self, simd: S, keys: &Range<usize>, offset: isize) {
        let seen_by_all = self.attention.visible_keys(self.queries.start);
        for key in keys.start.max(seen_by_all)..keys.end {
            let blind_queries = (key as isize - offset) as usize - self.queries.start;
            for vector in 0..blind_queries.div_ceil(S::LANES) {
                let score = self.at::<S>(self.buffers.scores, key - keys.start, vector);
                let blind = simd.first_lanes(blind_queries - vector * S::LANES);
                // SAFETY: see `Task`; the last query sees this key, so the blind ones lie in the row.
                unsafe {
                    simd.store(score, simd.select(blind, simd.splat(f32::NEG_INFINITY), simd.load(score)))
                };
            }
        }
    }
}
