//! The S-shaped functions. Each is one division, which runs beside the multiplications, and has no branch.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E};

use super::{LN_2_HIGH, LN_2_LOW, ROUNDER, polynomial};
use crate::simd::Arith;

/// `1 / (1 + e^-x)`, within 5 ulp; results below the least normal number may be 0.
#[inline(always)]
pub fn sigmoid<A: Arith>(a: &A, x: A::V) -> A::V {
    // At the lower bound `scale` is infinite. NaN passes as the second operand.
    let x = a.min(a.splat(20.0), a.max(a.splat(-89.0), x));
    // e^-x = e^-r 2^n, and the lowest bits of `biased` are the exponent field of 2^n.
    let biased = a.fma(x, a.splat(-LOG2_E), a.splat(ROUNDER + 127.0));
    let (n, scale) = (a.sub(biased, a.splat(ROUNDER + 127.0)), a.shl(biased, 23));
    let r = a.fma(n, a.splat(LN_2_LOW), a.fma(n, a.splat(LN_2_HIGH), x));
    let fraction = polynomial(a, r, [-0.008290283, 0.041898098, -0.16667637, 0.49999148, -0.9999997, 1.0]);
    a.div(a.splat(1.0), a.fma(fraction, scale, a.splat(1.0)))
}

/// The error function, within 8 ulp, and exactly ±1 from ±4 on.
#[inline(always)]
pub fn erf<A: Arith>(a: &A, x: A::V) -> A::V {
    let numerator = [2.0259117e-6, 0.0002846879, 0.0038081587, 0.052875437, 0.19155021, FRAC_2_SQRT_PI];
    let denominator = [3.7831847e-5, 0.0011707256, 0.015055084, 0.11455959, 0.5030896, 1.0];
    saturating_ratio(a, x, 3.95, numerator, denominator)
}

/// The hyperbolic tangent, within 7 ulp, and exactly ±1 from ±9.1 on.
#[inline(always)]
pub fn tanh<A: Arith>(a: &A, x: A::V) -> A::V {
    let numerator = [1.33547005e-8, 2.0609114e-5, 0.00349559, 0.13381027, 1.0];
    let denominator = [7.776575e-7, 0.0003285638, 0.02587699, 0.46714342, 1.0];
    saturating_ratio(a, x, 9.0, numerator, denominator)
}

/// `x P(x²) / Q(x²)`, a minimax fit up to `end`. From there it goes on in a straight line, cut off at ±1.
#[inline(always)]
fn saturating_ratio<A: Arith, const N: usize>(a: &A, x: A::V, end: f32, p: [f32; N], q: [f32; N]) -> A::V {
    let square = a.min(a.mul(x, x), a.splat(end * end));
    let ratio = a.div(a.mul(x, polynomial(a, square, p)), polynomial(a, square, q));
    a.min(a.splat(1.0), a.max(a.splat(-1.0), ratio))
}
