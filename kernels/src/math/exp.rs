//! The exponential.

use std::f32::consts::{LN_2, LOG2_E};

use super::{LN_2_HIGH, LN_2_LOW, ROUNDER, polynomial};
use crate::simd::Arith;

/// `e^x`, within 2 ulp, with gradual underflow, overflow to infinity and NaN for NaN.
#[inline(always)]
pub fn exp<A: Arith>(a: &A, x: A::V) -> A::V {
    // Beyond these bounds the result rounds to 0 or to infinity. NaN passes as the second operand.
    let x = a.min(a.splat(89.0), a.max(a.splat(-104.0), x));
    let n = a.sub(a.fma(x, a.splat(LOG2_E), a.splat(ROUNDER)), a.splat(ROUNDER));
    a.ldexp(exp_near_zero(a, remainder(a, x, n)), n)
}

/// `e^x` for a softmax's `x <= 0` or NaN, within 4 ulp of the largest term, `e^0`. It is 0 below -64, which a sum with
/// that term cannot notice, and which keeps slow subnormal numbers out of later products.
///
/// Each is one long chain of dependent operations, so several are interleaved.
#[inline(always)]
pub fn exp_nonpositive<A: Arith, const N: usize>(a: &A, x: [A::V; N]) -> [A::V; N] {
    const COEFFICIENTS: [f32; 5] = [0.04189809, 0.16667637, 0.49999148, 0.9999997, 1.0];
    let (mut biased, mut rest, mut result) = (x, x, [a.splat(0.008290272); N]);
    for at in 0..N {
        // The lowest bits of `biased` are the exponent field of 2^n. Below the bound it holds anything.
        biased[at] = a.fma(x[at], a.splat(LOG2_E), a.splat(ROUNDER + 127.0));
        rest[at] = a.fma(a.sub(biased[at], a.splat(ROUNDER + 127.0)), a.splat(-LN_2), x[at]);
    }
    for coefficient in COEFFICIENTS {
        for at in 0..N {
            result[at] = a.fma(result[at], rest[at], a.splat(coefficient));
        }
    }
    for at in 0..N {
        result[at] =
            a.select(a.lt(x[at], a.splat(-64.0)), a.splat(0.0), a.mul(result[at], a.shl(biased[at], 23)));
    }
    result
}

/// `x - n ln(2)` for a whole `n`, so that `e^x` is `2^n` times its exponential.
#[inline(always)]
fn remainder<A: Arith>(a: &A, x: A::V, n: A::V) -> A::V {
    a.fma(n, a.splat(-LN_2_LOW), a.fma(n, a.splat(-LN_2_HIGH), x))
}

/// A minimax fit of `e^r` on `|r| <= ln(2) / 2`.
#[inline(always)]
fn exp_near_zero<A: Arith>(a: &A, r: A::V) -> A::V {
    polynomial(a, r, [0.0013814563, 0.008368739, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0])
}
