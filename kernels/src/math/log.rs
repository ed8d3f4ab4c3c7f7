//! The logarithm.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{LN_2_HIGH, LN_2_LOW, polynomial};
use crate::simd::Arith;

/// The natural logarithm, within 2 ulp.
#[inline(always)]
pub fn log<A: Arith>(a: &A, x: A::V) -> A::V {
    // A minimax fit of (ln(1 + f) - f) / f².
    const TAIL: [f32; 8] =
        [0.08734841, -0.14307521, 0.14917974, -0.16570508, 0.19962072, -0.25001755, 0.3333395, -0.4999999];

    let (f, exponent) = split_exponent(a, x);
    let rest = a.fma(a.mul(f, f), polynomial(a, f, TAIL), f);
    let log = a.fma(exponent, a.splat(LN_2_HIGH), a.fma(exponent, a.splat(LN_2_LOW), rest));
    let edge = a.select(a.eq(x, a.splat(0.0)), a.splat(f32::NEG_INFINITY), a.splat(f32::NAN));
    a.select(a.le(x, a.splat(0.0)), edge, a.select(a.lt(x, a.splat(f32::INFINITY)), log, x))
}

/// `log(1 + x)`, within 3 ulp.
#[inline(always)]
pub fn log1p<A: Arith>(a: &A, x: A::V) -> A::V {
    let one = a.splat(1.0);
    let sum = a.add(one, x);
    // What the sum rounded away, times the logarithm's slope. It is NaN where the sum is 0 or infinite.
    let lost = a.div(a.sub(x, a.sub(sum, one)), sum);
    let corrected = a.add(log(a, sum), a.select(a.eq(lost, lost), lost, a.splat(0.0)));
    a.select(a.eq(sum, one), x, corrected)
}

/// `(m - 1, n)` with `x = m 2^n`, `n` whole and `m` between √½ and √2, for a positive, finite `x`.
#[inline(always)]
pub(super) fn split_exponent<A: Arith>(a: &A, x: A::V) -> (A::V, A::V) {
    const TWO_TO_23: f32 = 8_388_608.0;
    const START: u32 = FRAC_1_SQRT_2.to_bits();

    let is_subnormal = a.lt(x, a.splat(f32::MIN_POSITIVE));
    let normal = a.select(is_subnormal, a.mul(x, a.splat(TWO_TO_23)), x);
    let bias = a.select(is_subnormal, a.splat(TWO_TO_23 + 150.0), a.splat(TWO_TO_23 + 127.0));
    // This carries into the exponent field from √2 on.
    let bits = a.add_bits(normal, a.splat_bits(1f32.to_bits() - START));
    let exponent = a.sub(a.or(a.shr(bits, 23), a.splat(TWO_TO_23)), bias);
    let f = a.sub(a.add_bits(a.and(bits, a.splat_bits(0x007f_ffff)), a.splat_bits(START)), a.splat(1.0));
    (f, exponent)
}
