//! The steps of a running softmax that both paths share.

use super::ZeroRows;
use crate::math::exp_nonpositive;
use crate::simd::Simd;

/// `e^(score - max)` for a `max` that is no less than `score`, unless that is NaN.
///
/// While every score is `-inf`, so is `max`, and the weight must be 0 rather than NaN.
#[inline(always)]
pub(super) fn weight<S: Simd>(simd: S, score: S::V, max: S::V) -> S::V {
    exp_nonpositive(&simd, simd.sub(score, simd.max(max, simd.splat(f32::MIN))))
}

/// The largest of `max` and of `rows` vectors that lie `stride` apart, ignoring NaN.
///
/// # Safety
/// Those vectors are readable.
#[inline(always)]
pub(super) unsafe fn column_max<S: Simd>(
    simd: S,
    first: *const f32,
    stride: usize,
    rows: usize,
    max: S::V,
) -> S::V {
    // Independent chains hide the latency. The last row may count more than once.
    let mut chains = [max; 4];
    for row in (0..rows).step_by(chains.len()) {
        for (index, chain) in chains.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *chain = simd.max(unsafe { simd.load(first.add((row + index).min(rows - 1) * stride)) }, *chain);
        }
    }
    simd.max(simd.max(chains[0], chains[1]), simd.max(chains[2], chains[3]))
}

/// Replaces `rows` vectors of scores that lie `stride` apart by their [`weight`]s, and gives their sum.
///
/// # Safety
/// Those vectors are readable and writable.
#[inline(always)]
pub(super) unsafe fn weigh_column<S: Simd>(
    simd: S,
    first: *mut f32,
    stride: usize,
    rows: usize,
    max: S::V,
) -> S::V {
    let mut total = simd.zero();
    // SAFETY: the caller's promise.
    unsafe {
        for row in (1..rows).step_by(2) {
            let at = [first.add((row - 1) * stride), first.add(row * stride)];
            // Two at a time, since each is one long chain of dependent operations.
            let (a, b) = (simd.load(at[0]), simd.load(at[1]));
            let (a, b) = (weight(simd, a, max), weight(simd, b, max));
            simd.store(at[0], a);
            simd.store(at[1], b);
            total = simd.add(total, simd.add(a, b));
        }
        if rows % 2 == 1 {
            let at = first.add((rows - 1) * stride);
            let last = weight(simd, simd.load(at), max);
            simd.store(at, last);
            total = simd.add(total, last);
        }
    }
    total
}

/// `weighted / total`, or 0 for the `zeroed` rows. A total is 0 where no key had any weight.
#[inline(always)]
pub(super) fn normalise<S: Simd>(simd: S, weighted: S::V, total: S::V, zeroed: ZeroRows) -> S::V {
    let reciprocal = simd.div(simd.splat(1.0), total);
    let (zero, result) = (simd.zero(), simd.mul(weighted, reciprocal));
    match zeroed {
        ZeroRows::None => result,
        ZeroRows::Masked => simd.select(simd.eq(total, zero), zero, result),
        ZeroRows::Nan => simd.select(simd.lt(zero, total), result, zero),
    }
}

/// 0 where `keep` is 0, and `product` elsewhere.
#[inline(always)]
pub(super) fn kept<S: Simd>(simd: S, product: S::V, keep: S::V) -> S::V {
    simd.select(simd.eq(keep, simd.zero()), simd.zero(), product)
}
