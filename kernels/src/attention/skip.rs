//! Finds the parts of a bias that need no work: zeros, and keys masked so firmly that leaving them out
//! changes nothing.
//!
//! If every product is below 1e27 in size, a bias of at most [`MASKED`] puts a score far more than
//! 1e29 under a row maximum above [`UNMASKED`]. Its weight is then exactly 0, and so is that weight's
//! product with a finite value.

use std::ops::Range;
use std::sync::OnceLock;

use super::Matrix;
use crate::copy::ReadAsF32;
use crate::simd::Simd;

const MASKED: f32 = -1e30;
pub(super) const UNMASKED: f32 = -1e29;
/// The bound on each of a product's three factors: a query's element, a key's, and `scale * depth`.
pub(super) const MODEST: f32 = 1e9;

/// What scans have found, for the tasks that would otherwise repeat them.
#[derive(Default)]
pub(super) struct Findings {
    /// Of the bias of one panel of queries.
    pub(super) bias: OnceLock<BiasOutline>,
    /// Of one head.
    pub(super) keys_and_values_are_modest: OnceLock<bool>,
}

/// What a bias does to some queries' keys.
#[derive(Clone)]
pub(super) struct BiasOutline {
    /// The keys outside this are masked for every query.
    pub(super) unmasked: Range<usize>,
    /// Here the bias is 0 for every query.
    pub(super) zero: Range<usize>,
}

impl BiasOutline {
    pub(super) fn without_bias(keys: usize) -> BiasOutline {
        BiasOutline { unmasked: 0..keys, zero: 0..keys }
    }

    /// Scans whole vectors of keys inwards from both ends, so the outline errs towards more work.
    ///
    /// # Safety
    /// The first `keys` elements of these rows of `bias` are readable.
    #[inline(always)]
    pub(super) unsafe fn scan<S: Simd>(
        simd: S,
        bias: Matrix<f32>,
        queries: Range<usize>,
        keys: usize,
    ) -> Self {
        let queries = if bias.stride == 0 { queries.start..queries.start + 1 } else { queries };
        let (vectors, masked) = (keys.div_ceil(S::LANES), [f32::NEG_INFINITY, MASKED]);
        let (mut start, mut end, mut zero_end) = (vectors, 0, vectors);
        // SAFETY: the caller's promise.
        unsafe {
            for row in queries.clone().map(|query| bias.at(query, 0)) {
                start = first_outside(simd, row, keys, 0..start, masked).unwrap_or(start);
                end =
                    first_outside(simd, row, keys, (end..vectors).rev(), masked).map_or(end, |last| last + 1);
            }
            if start >= end {
                (start, end) = (0, vectors);
            }
            for row in queries.map(|query| bias.at(query, 0)) {
                zero_end = first_outside(simd, row, keys, start..zero_end, [0.0; 2]).unwrap_or(zero_end);
            }
        }
        let up_to = |end: usize| start * S::LANES..keys.min(end * S::LANES);
        BiasOutline { unmasked: up_to(end), zero: up_to(zero_end) }
    }
}

/// The first of `vectors` in `row` that holds a value outside `low..=high`, or NaN.
#[inline(always)]
unsafe fn first_outside<S: Simd>(
    simd: S,
    row: *const f32,
    keys: usize,
    vectors: impl Iterator<Item = usize>,
    [low, high]: [f32; 2],
) -> Option<usize> {
    let (low, high) = (simd.splat(low), simd.splat(high));
    for vector in vectors {
        let key = vector * S::LANES;
        // SAFETY: as in `BiasOutline::scan`.
        let bias = unsafe {
            if key + S::LANES <= keys {
                simd.load(row.add(key))
            } else {
                simd.select(simd.first_lanes(keys - key), simd.load_partial(row.add(key), keys - key), high)
            }
        };
        if !simd.all(simd.eq(bias, simd.min(high, simd.max(low, bias)))) {
            return Some(vector);
        }
    }
    None
}

/// True only if the first `cols` elements of these `rows` are all below [`MODEST`] in size.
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
