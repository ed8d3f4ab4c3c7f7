//! The exponential.

use std::f32::consts::LOG2_E;

use super::{LN_2_HIGH, LN_2_LOW, ROUNDER, polynomial};
use crate::simd::Arith;

/// `e^x`, within 2 ulp, with gradual underflow, overflow to infinity and NaN for NaN.
#[inline(always)]
pub fn exp<A: Arith>(a: &A, x: A::V) -> A::V {
    // Beyond these bounds the result rounds to 0 or to infinity. NaN passes as the second operand.
    let x = a.min(a.splat(89.0), a.max(a.splat(-104.0), x));
    let (fraction, exponent) = split_exp(a, x);
    a.ldexp(fraction, exponent)
}

/// `e^x` for a softmax's `x <= 0` or NaN. It is 0 below -64, which a sum with the largest term,
/// `e^0`, cannot notice, and which keeps slow subnormal numbers out of later products.
#[inline(always)]
pub fn exp_nonpositive<A: Arith>(a: &A, x: A::V) -> A::V {
    let negligible = a.lt(x, a.splat(-64.0));
    let (fraction, exponent) = split_exp(a, a.max(a.splat(-64.0), x));
    a.select(negligible, a.splat(0.0), a.mul(fraction, a.pow2(exponent)))
}

/// `(f, n)` with `e^x = f * 2^n` and `n` whole.
#[inline(always)]
fn split_exp<A: Arith>(a: &A, x: A::V) -> (A::V, A::V) {
    let n = a.sub(a.fma(x, a.splat(LOG2_E), a.splat(ROUNDER)), a.splat(ROUNDER));
    let r = a.fma(n, a.splat(-LN_2_LOW), a.fma(n, a.splat(-LN_2_HIGH), x));
    (exp_near_zero(a, r), n)
}

/// A minimax fit of `e^r` on `|r| <= ln(2) / 2`.
#[inline(always)]
pub(super) fn exp_near_zero<A: Arith>(a: &A, r: A::V) -> A::V {
    polynomial(a, r, [0.0013814563, 0.008368739, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0])
}
