//! Finds keys that a bias masks so firmly that leaving them out changes nothing.
//!
//! If every product is below 1e27 in size, a bias of at most [`MASKED`] puts a score far more than
//! 1e29 under a row maximum above [`UNMASKED`]. Its weight is then exactly 0, and so is that weight's
//! product with a finite value.

use std::ops::Range;

use super::Matrix;
use crate::copy::Source;
use crate::simd::Simd;

const MASKED: f32 = -1e30;
pub(super) const UNMASKED: f32 = -1e29;
/// The bound on each of a product's three factors: a query's element, a key's, and `scale * depth`.
pub(super) const MODEST: f32 = 1e9;

/// The part of `0..keys` outside which `bias` masks every one of `queries`, in whole vectors.
///
/// # Safety
/// Those elements of `bias` are readable.
#[inline(always)]
pub(super) unsafe fn unmasked_keys<S: Simd>(
    simd: S,
    bias: Matrix<f32>,
    queries: Range<usize>,
    keys: usize,
) -> Range<usize> {
    let vectors = keys.div_ceil(S::LANES);
    let (mut start, mut end) = (vectors, 0);
    // The last query usually sees the most, which leaves the least to scan for the others.
    for query in queries.rev().take(if bias.stride == 0 { 1 } else { usize::MAX }) {
        let row = bias.at(query, 0);
        // SAFETY: the caller's promise.
        unsafe {
            let mut first = 0;
            while first < start && is_masked(simd, row, first, keys) {
                first += 1;
            }
            let mut last = vectors;
            while last > end && is_masked(simd, row, last - 1, keys) {
                last -= 1;
            }
            (start, end) = (first, last);
        }
        if end == vectors && start == 0 {
            break;
        }
    }
    if start < end { start * S::LANES..keys.min(end * S::LANES) } else { 0..keys }
}

#[inline(always)]
unsafe fn is_masked<S: Simd>(simd: S, row: *const f32, vector: usize, keys: usize) -> bool {
    let (key, limit) = (vector * S::LANES, simd.splat(MASKED));
    // SAFETY: as in `unmasked_keys`.
    let bias = unsafe {
        if key + S::LANES <= keys {
            simd.load(row.add(key))
        } else {
            simd.select(simd.first_lanes(keys - key), simd.load_partial(row.add(key), keys - key), limit)
        }
    };
    simd.all(simd.le(bias, limit))
}

/// Whether the first `cols` elements of these `rows` are all below [`MODEST`] in size, and none is NaN.
///
/// # Safety
/// Those elements are readable.
#[inline(always)]
pub(super) unsafe fn is_modest<S: Simd>(
    simd: S,
    matrix: Matrix<f32>,
    rows: Range<usize>,
    cols: usize,
) -> bool {
    // A sum of sizes bounds each of them, and unlike a maximum it keeps a NaN.
    let mut total = simd.zero();
    for row in rows {
        let mut sum = simd.zero();
        for col in (0..cols).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            let values = unsafe { f32::load_lanes(simd, matrix.at(row, col), S::LANES.min(cols - col)) };
            sum = simd.add(sum, simd.abs(values));
        }
        total = simd.add(total, sum);
    }
    simd.all(simd.lt(total, simd.splat(MODEST)))
}
