//! The steps of a running softmax that both paths share.

use super::{Weighting, ZeroRows};
use crate::math::exp_nonpositive;
use crate::simd::Simd;

/// `max` as what is subtracted from scores. While every score is `-inf`, so is `max`, and a weight must be 0 rather
/// than NaN.
#[inline(always)]
pub(super) fn shift<S: Simd>(simd: S, max: S::V) -> S::V {
    simd.max(max, simd.splat(f32::MIN))
}

/// `e^(score - max)` for a `max` that is no less than `score`, unless that is NaN.
#[inline(always)]
pub(super) fn weight<S: Simd>(simd: S, score: S::V, max: S::V) -> S::V {
    exp_nonpositive(&simd, [simd.sub(score, shift(simd, max))])[0]
}

/// What turns a row's weighted sum of values into its result.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Times(f32),
    /// Its weights count as 0, whatever was summed.
    NoWeights,
}

impl Ending {
    /// For a row whose weights, relative to `max`, sum to `total`. That is 0 if no key had any weight.
    #[inline(always)]
    pub(super) fn new<S: Simd>(
        simd: S,
        weighting: Weighting,
        [max, total]: [f32; 2],
        sink: Option<f32>,
    ) -> Ending {
        let Weighting::Softmax(zeroed) = weighting else { return Ending::Times(1.0) };
        let (decay, total) = match sink {
            Some(sink) => {
                let overall = simd.splat(max.max(sink));
                let decay = simd.to_array(weight(simd, simd.splat(max), overall))[0];
                (decay, total * decay + simd.to_array(weight(simd, simd.splat(sink), overall))[0])
            }
            None => (1.0, total),
        };
        match zeroed {
            ZeroRows::Masked | ZeroRows::Nan if total == 0.0 => Ending::Times(1.0),
            ZeroRows::Nan if total.is_nan() => Ending::NoWeights,
            _ => Ending::Times(decay / total),
        }
    }

    #[inline(always)]
    pub(super) fn apply<S: Simd>(self, simd: S, weighted: S::V, weightless: impl FnOnce() -> S::V) -> S::V {
        match self {
            Ending::Times(factor) => simd.mul(weighted, simd.splat(factor)),
            Ending::NoWeights => weightless(),
        }
    }
}
