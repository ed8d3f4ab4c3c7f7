//! The exponential.

use std::f32::consts::LOG2_E;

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
    // The first part of ln 2 is short, so that its product with `n` is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    // A minimax fit of e^r on |r| <= ln(2) / 2, highest power first.
    const POLYNOMIAL: [f32; 7] = [0.0013814563, 0.008368739, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0];
    // Adding 1.5 * 2^23 rounds to a whole number.
    let rounder = a.splat(12_582_912.0);

    let n = a.sub(a.fma(x, a.splat(LOG2_E), rounder), rounder);
    let r = a.fma(n, a.splat(-LN_2_LOW), a.fma(n, a.splat(-LN_2_HIGH), x));
    let mut fraction = a.splat(POLYNOMIAL[0]);
    for &coefficient in &POLYNOMIAL[1..] {
        fraction = a.fma(fraction, r, a.splat(coefficient));
    }
    (fraction, n)
}
