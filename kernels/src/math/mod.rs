//! Elementary functions, written once over [`Arith`], so that vector code and generated code agree bit for bit.
//!
//! An error bound counts units in the last place (ulp) of the exact result, over the whole range of `f32`.

mod exp;
mod log;
mod pow;
mod sigmoid;
mod trig;

pub use exp::{exp, exp_nonpositive};
pub use log::{log, log1p};
pub use pow::pow;
pub use sigmoid::{erf, sigmoid, tanh};
pub use trig::{atan, cos, sin};

use crate::simd::Arith;

/// Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the lowest bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// The first part of ln 2 is short, so that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// Horner's rule; the highest power comes first.
#[inline(always)]
fn polynomial<A: Arith, const N: usize>(a: &A, x: A::V, coefficients: [f32; N]) -> A::V {
    let mut sum = a.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = a.fma(sum, x, a.splat(coefficient));
    }
    sum
}
