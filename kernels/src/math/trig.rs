//! The sine, the cosine and the inverse tangent.

use std::f32::consts::{FRAC_1_PI, FRAC_PI_2, PI};

use super::{ROUNDER, polynomial};
use crate::simd::Arith;

/// The sine, within 3 ulp.
#[inline(always)]
pub fn sin<A: Arith>(a: &A, x: A::V) -> A::V {
    extern "C" fn slow(x: f32) -> f32 {
        f64::from(x).sin() as f32
    }
    let magnitude = a.abs(x);
    let rounded = a.fma(magnitude, a.splat(FRAC_1_PI), a.splat(ROUNDER));
    let sine = sine_after_turning(a, magnitude, a.sub(rounded, a.splat(ROUNDER)));
    let sign = a.xor(a.shl(rounded, 31), a.xor(x, magnitude));
    a.or_else(a.xor(sine, sign), x, slow)
}

/// The cosine, within 3 ulp.
#[inline(always)]
pub fn cos<A: Arith>(a: &A, x: A::V) -> A::V {
    extern "C" fn slow(x: f32) -> f32 {
        f64::from(x).cos() as f32
    }
    let magnitude = a.abs(x);
    let rounded = a.add(a.fma(magnitude, a.splat(FRAC_1_PI), a.splat(0.5)), a.splat(ROUNDER));
    let half_turns = a.sub(a.sub(rounded, a.splat(ROUNDER)), a.splat(0.5));
    a.or_else(a.xor(sine_after_turning(a, magnitude, half_turns), a.shl(rounded, 31)), x, slow)
}

/// The inverse tangent, within 3 ulp.
#[inline(always)]
pub fn atan<A: Arith>(a: &A, x: A::V) -> A::V {
    // A fit of (atan(r) / r - 1) / r² in r², up to 1.
    const TAIL: [f32; 9] = [
        -0.002447024,
        0.013750253,
        -0.03627012,
        0.06284356,
        -0.08673168,
        0.110379934,
        -0.1427911,
        0.19999766,
        -0.3333333,
    ];
    let (magnitude, one) = (a.abs(x), a.splat(1.0));
    let is_steep = a.lt(one, magnitude);
    let r = a.select(is_steep, a.div(one, magnitude), magnitude);
    let square = a.mul(r, r);
    let angle = a.fma(a.mul(polynomial(a, square, TAIL), square), r, r);
    a.xor(a.select(is_steep, a.sub(a.splat(FRAC_PI_2), angle), angle), a.xor(x, magnitude))
}

/// `sin(x - half_turns π)` for a difference within about π/2, or NaN if `x` is too large to subtract accurately.
#[inline(always)]
fn sine_after_turning<A: Arith>(a: &A, x: A::V, half_turns: A::V) -> A::V {
    const PI_PARTS: [f32; 3] = [PI, -8.742278e-8, -3.430249e-15];
    let limit = if A::FUSES { 524_288.0 } else { 0.0 };
    let mut r = a.select(a.lt(x, a.splat(limit)), x, a.splat(f32::NAN));
    for part in PI_PARTS {
        r = a.fma(half_turns, a.splat(-part), r);
    }
    let square = a.mul(r, r);
    let tail = polynomial(a, square, [2.5935833e-6, -0.0001980417, 0.008332994, -0.16666657]);
    a.fma(a.mul(tail, square), r, r)
}
