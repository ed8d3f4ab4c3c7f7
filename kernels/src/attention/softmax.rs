//! The steps of a running softmax that both paths share.

use crate::math::exp_nonpositive;
use crate::microkernel::{CACHE_LINE, prefetch};
use crate::simd::Simd;

/// `e^(score - max)` for a `max` that is no less than `score`, unless that is NaN.
///
/// While every score is `-inf`, so is `max`, and the weight must be 0 rather than NaN.
#[inline(always)]
pub(super) fn weight<S: Simd>(simd: S, score: S::V, max: S::V) -> S::V {
    exp_nonpositive(&simd, simd.sub(score, simd.max(max, simd.splat(f32::MIN))))
}

/// `weighted / total`, or `masked` where no key had any weight.
#[inline(always)]
pub(super) fn normalise<S: Simd>(simd: S, weighted: S::V, total: S::V, masked: f32) -> S::V {
    let reciprocal = simd.div(simd.splat(1.0), total);
    simd.select(simd.eq(total, simd.zero()), simd.splat(masked), simd.mul(weighted, reciprocal))
}

/// 0 where `keep` is 0, and `product` elsewhere.
#[inline(always)]
pub(super) fn kept<S: Simd>(simd: S, product: S::V, keep: S::V) -> S::V {
    simd.select(simd.eq(keep, simd.zero()), simd.zero(), product)
}

#[inline(always)]
pub(super) fn prefetch_row(row: *const f32, len: usize) {
    for line in 0..(len * size_of::<f32>()).div_ceil(CACHE_LINE) {
        prefetch(row.wrapping_byte_add(line * CACHE_LINE));
    }
}
