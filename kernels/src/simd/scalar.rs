//! One lane, in plain Rust.

use half::f16;

use super::{Arith, MAX_LANES, Simd};
use crate::Isa;

/// The token that needs no proof.
#[derive(Clone, Copy, Debug)]
pub struct Scalar;

macro_rules! expressions {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(&self, $($arg: $type),*) -> $output {
            $body
        }
    )*};
}

impl Arith for Scalar {
    type V = f32;
    type Mask = bool;

    const FUSES: bool = false;

    expressions! {
        fn splat(value: f32) -> f32 = value;
        fn add(a: f32, b: f32) -> f32 = a + b;
        fn sub(a: f32, b: f32) -> f32 = a - b;
        fn mul(a: f32, b: f32) -> f32 = a * b;
        fn div(a: f32, b: f32) -> f32 = a / b;
        // `mul_add` is a slow library call on the CPUs that end up here.
        fn fma(a: f32, b: f32, c: f32) -> f32 = a * b + c;
        fn min(a: f32, b: f32) -> f32 = if a < b { a } else { b };
        fn max(a: f32, b: f32) -> f32 = if a > b { a } else { b };
        fn sqrt(a: f32) -> f32 = a.sqrt();
        fn round(a: f32) -> f32 = a.round_ties_even();
        fn floor(a: f32) -> f32 = a.floor();
        fn eq(a: f32, b: f32) -> bool = a == b;
        fn lt(a: f32, b: f32) -> bool = a < b;
        fn le(a: f32, b: f32) -> bool = a <= b;
        fn select(mask: bool, if_true: f32, if_false: f32) -> f32 = if mask { if_true } else { if_false };
        fn and(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits() & b.to_bits());
        fn or(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits() | b.to_bits());
        fn xor(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits() ^ b.to_bits());
        fn add_bits(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits().wrapping_add(b.to_bits()));
        fn shl(a: f32, count: u32) -> f32 = f32::from_bits(a.to_bits() << count);
        fn shr(a: f32, count: u32) -> f32 = f32::from_bits(a.to_bits() >> count);
        fn or_else(fast: f32, x: f32, slow: extern "C" fn(f32) -> f32) -> f32 = if fast.is_nan() { slow(x) } else { fast };
    }
}

impl Simd for Scalar {
    const ISA: Isa = Isa::Scalar;
    type Halves = u16;

    #[inline(never)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn load(&self, from: *const f32) -> f32 {
        // SAFETY: the caller's promise.
        unsafe { from.read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(&self, to: *mut f32, value: f32) {
        // SAFETY: the caller's promise.
        unsafe { to.write_unaligned(value) }
    }

    #[inline(always)]
    unsafe fn load_halves(&self, from: *const u16) -> u16 {
        // SAFETY: the caller's promise.
        unsafe { from.read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store_halves(&self, to: *mut u16, value: u16) {
        // SAFETY: the caller's promise.
        unsafe { to.write_unaligned(value) }
    }

    #[inline(always)]
    unsafe fn load_bytes(&self, from: *const u8) -> f32 {
        // SAFETY: the caller's promise.
        unsafe { from.read().into() }
    }

    expressions! {
        fn integers_to_floats(a: f32) -> f32 = a.to_bits().cast_signed() as f32;
        fn mul_bits(a: f32, b: f32) -> f32 = f32::from_bits(a.to_bits().wrapping_mul(b.to_bits()));
        fn widen_f16(halves: u16) -> f32 = f16::from_bits(halves).to_f32();
        fn widen_bf16(halves: u16) -> f32 = f32::from_bits(u32::from(halves) << 16);
        fn narrow_f16(a: f32) -> u16 = f16::from_f32(a).to_bits();
        fn upper_halves(a: f32) -> u16 = (a.to_bits() >> 16) as u16;
        fn reduce_sum(a: f32) -> f32 = a;
        fn reduce_max(a: f32) -> f32 = a;
        fn all(mask: bool) -> bool = mask;
    }

    #[inline(always)]
    fn transpose(&self, _rows: &mut [f32; MAX_LANES]) {}
}
