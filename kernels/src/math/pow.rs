//! Powers. They are worked out to more bits than are kept, because models cast them to integers.

use std::f64::consts::{LN_2, LOG2_E};

use super::log::split_exponent;
use super::polynomial;
use crate::simd::Arith;

/// A number as the sum of a float and a much smaller one.
type Pair<A> = (<A as Arith>::V, <A as Arith>::V);

/// `x` to the power `y`, within `1 + min(|y|, 400) / 32` ulp, with C's special cases. A power that an `f32` holds is exact.
#[inline(always)]
pub fn pow<A: Arith>(a: &A, x: A::V, y: A::V) -> A::V {
    let (zero, one, infinity) = (a.splat(0.0), a.splat(1.0), a.splat(f32::INFINITY));
    let base = a.abs(x);
    let power = positive_power(a, base, y);

    let inverted = a.select(a.lt(y, zero), a.div(one, base), base);
    let power = a.select(a.lt(base, infinity), a.select(a.eq(base, zero), inverted, power), inverted);

    let is_whole = a.eq(a.floor(y), y);
    let half = a.mul(y, a.splat(0.5));
    let sign = a.select(a.eq(a.floor(half), half), zero, a.xor(x, base));
    let has_no_root = a.lt(a.select(a.lt(base, infinity), x, zero), zero);
    let root = a.select(has_no_root, a.splat(f32::NAN), a.select(a.eq(y, y), power, y));
    let power = a.select(is_whole, a.or(power, sign), root);

    a.select(a.eq(y, zero), one, a.select(a.eq(x, one), one, power))
}

/// `2^(y log2 x)` for a positive, finite `x`.
#[inline(always)]
fn positive_power<A: Arith>(a: &A, x: A::V, y: A::V) -> A::V {
    // Any base but 1 overflows or underflows before this.
    let y = clamp(a, y, 1e12);
    let (high, low) = log2(a, x);
    let (product, error) = exact_product(a, y, high);
    let n = clamp(a, a.round(product), 200.0);
    let fraction = (clamp(a, a.sub(product, n), 1.0), clamp(a, a.fma(y, low, error), 1e-3));
    a.ldexp(exp(a, times(a, fraction, LN_2)), n)
}

/// With `x = m 2^n` and `s = (m - 1) / (m + 1)`, `ln m` is `2 (s + s³/3 + s⁵/5 + ..)`.
#[inline(always)]
fn log2<A: Arith>(a: &A, x: A::V) -> Pair<A> {
    let (f, n) = split_exponent(a, x);
    let (divisor, divisor_low) = exact_sum(a, a.splat(2.0), f);
    let inverse = a.div(a.splat(1.0), divisor);
    let s = a.mul(f, inverse);
    let (back, error) = exact_product(a, s, divisor);
    let s_low = a.mul(a.sub(a.sub(f, back), a.fma(s, divisor_low, error)), inverse);
    let square = a.mul(s, s);
    let series = polynomial(a, square, [1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 1.0 / 5.0, 1.0 / 3.0]);
    let tail = a.fma(a.mul(s, square), series, a.fma(s_low, square, s_low));
    let (high, low) = times(a, exact_sum(a, s, tail), 2.0 * LOG2_E);
    let (sum, error) = exact_sum(a, n, high);
    (sum, a.add(error, low))
}

/// `e^z` for `|z| <= ln(2) / 2`, by Taylor's series.
#[inline(always)]
fn exp<A: Arith>(a: &A, (z, low): Pair<A>) -> A::V {
    const TAIL: [f32; 7] =
        [1.0 / 40320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];
    let tail = a.mul(a.mul(z, z), polynomial(a, z, TAIL));
    let (head, error) = exact_sum(a, a.splat(1.0), z);
    a.add(head, a.add(tail, a.fma(low, a.add(head, tail), error)))
}

#[inline(always)]
fn times<A: Arith>(a: &A, (high, low): Pair<A>, factor: f64) -> Pair<A> {
    let (factor, factor_low) = (a.splat(factor as f32), a.splat((factor - f64::from(factor as f32)) as f32));
    let (product, error) = exact_product(a, high, factor);
    (product, a.fma(low, factor, a.fma(high, factor_low, error)))
}

/// For a `large` that is 0, or at least as large as `small`.
#[inline(always)]
fn exact_sum<A: Arith>(a: &A, large: A::V, small: A::V) -> Pair<A> {
    let sum = a.add(large, small);
    (sum, a.sub(small, a.sub(sum, large)))
}

#[inline(always)]
fn exact_product<A: Arith>(a: &A, x: A::V, y: A::V) -> Pair<A> {
    let product = a.mul(x, y);
    if A::FUSES {
        return (product, a.fma(x, y, a.neg(product)));
    }
    // Halves of 12 bits have exact products.
    let upper = a.splat_bits(0xffff_f000);
    let (x_high, y_high) = (a.and(x, upper), a.and(y, upper));
    let (x_low, y_low) = (a.sub(x, x_high), a.sub(y, y_high));
    let error = a.fma(x_high, y_low, a.fma(x_high, y_high, a.neg(product)));
    (product, a.fma(x_low, y_low, a.fma(x_low, y_high, error)))
}

#[inline(always)]
fn clamp<A: Arith>(a: &A, x: A::V, limit: f32) -> A::V {
    a.min(a.max(x, a.splat(-limit)), a.splat(limit))
}
