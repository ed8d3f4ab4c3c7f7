//! The logarithm, and powers.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::exp::exp_near_zero;
use super::{LN_2_HIGH, LN_2_LOW, polynomial};
use crate::simd::Arith;

/// The natural logarithm, within 2 ulp.
#[inline(always)]
pub fn log<A: Arith>(a: &A, x: A::V) -> A::V {
    let (rest, exponent) = split_log(a, x);
    let log = a.fma(exponent, a.splat(LN_2_HIGH), a.fma(exponent, a.splat(LN_2_LOW), rest));
    let edge = a.select(a.eq(x, a.splat(0.0)), a.splat(f32::NEG_INFINITY), a.splat(f32::NAN));
    a.select(a.le(x, a.splat(0.0)), edge, a.select(a.lt(x, a.splat(f32::INFINITY)), log, x))
}

/// `x` to the power `y`, within `3 + 1.5 min(|y|, 200)` ulp, with C's special cases. A whole power of a whole number is
/// exact below 2^18.
#[inline(always)]
pub fn pow<A: Arith>(a: &A, x: A::V, y: A::V) -> A::V {
    let (zero, one, infinity) = (a.splat(0.0), a.splat(1.0), a.splat(f32::INFINITY));
    let base = a.abs(x);
    let power = positive_power(a, base, y);

    let inverted = a.select(a.lt(y, zero), a.div(one, base), base);
    let power = a.select(a.lt(base, infinity), a.select(a.eq(base, zero), inverted, power), inverted);

    let is_whole = a.eq(a.floor(y), y);
    let of_whole_numbers = a.select(a.eq(a.floor(base), base), a.round(power), power);
    let whole_power = a.select(a.lt(zero, y), of_whole_numbers, power);
    let half = a.mul(y, a.splat(0.5));
    let sign = a.select(a.eq(a.floor(half), half), zero, a.xor(x, base));
    let has_no_root = a.lt(a.select(a.lt(base, infinity), x, zero), zero);
    let root = a.select(has_no_root, a.splat(f32::NAN), a.select(a.eq(y, y), power, y));
    let power = a.select(is_whole, a.or(whole_power, sign), root);

    a.select(a.eq(y, zero), one, a.select(a.eq(x, one), one, power))
}

/// `2^(y log2 x)` for a positive, finite `x`.
#[inline(always)]
fn positive_power<A: Arith>(a: &A, x: A::V, y: A::V) -> A::V {
    // Any base but 1 overflows or underflows before this.
    let y = clamp(a, y, 1e12);
    let (rest, exponent) = split_log(a, x);
    // The product with the exponent is the large part, and in two pieces it is exact.
    let y_high = a.and(y, a.splat_bits(0xffff_f000));
    let (large, small) = (a.mul(y_high, exponent), a.mul(a.sub(y, y_high), exponent));
    let small = a.fma(y, a.mul(rest, a.splat(LOG2_E)), small);
    let n = clamp(a, a.round(a.add(large, small)), 200.0);
    let r = clamp(a, a.add(a.sub(large, n), small), 1.0);
    a.ldexp(exp_near_zero(a, a.mul(r, a.splat(LN_2))), n)
}

#[inline(always)]
fn clamp<A: Arith>(a: &A, x: A::V, limit: f32) -> A::V {
    a.min(a.max(x, a.splat(-limit)), a.splat(limit))
}

/// `(ln m, n)` with `x = m 2^n`, `n` whole and `m` between √½ and √2, for a positive, finite `x`.
#[inline(always)]
fn split_log<A: Arith>(a: &A, x: A::V) -> (A::V, A::V) {
    const TWO_TO_23: f32 = 8_388_608.0;
    const START: u32 = FRAC_1_SQRT_2.to_bits();
    // A minimax fit of (ln(1 + f) - f) / f².
    const TAIL: [f32; 8] =
        [0.08734841, -0.14307521, 0.14917974, -0.16570508, 0.19962072, -0.25001755, 0.3333395, -0.4999999];

    let is_subnormal = a.lt(x, a.splat(f32::MIN_POSITIVE));
    let normal = a.select(is_subnormal, a.mul(x, a.splat(TWO_TO_23)), x);
    let bias = a.select(is_subnormal, a.splat(TWO_TO_23 + 150.0), a.splat(TWO_TO_23 + 127.0));
    // This carries into the exponent field from √2 on.
    let bits = a.add_bits(normal, a.splat_bits(1f32.to_bits() - START));
    let exponent = a.sub(a.or(a.shr(bits, 23), a.splat(TWO_TO_23)), bias);
    let f = a.sub(a.add_bits(a.and(bits, a.splat_bits(0x007f_ffff)), a.splat_bits(START)), a.splat(1.0));
    (a.fma(a.mul(f, f), polynomial(a, f, TAIL), f), exponent)
}
