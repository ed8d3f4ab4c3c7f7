//! Four lanes on AArch64.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Arith, MAX_LANES, Simd};
use crate::Isa;

/// Every AArch64 CPU has NEON, so this token needs no detection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon;

type V = float32x4_t;

impl Arith for Neon {
    type V = V;
    type Mask = uint32x4_t;

    intrinsics! {
        fn splat(value: f32) -> V = vdupq_n_f32(value);
        fn add(a: V, b: V) -> V = vaddq_f32(a, b);
        fn sub(a: V, b: V) -> V = vsubq_f32(a, b);
        fn mul(a: V, b: V) -> V = vmulq_f32(a, b);
        fn div(a: V, b: V) -> V = vdivq_f32(a, b);
        fn fma(a: V, b: V, c: V) -> V = vfmaq_f32(c, a, b);
        // `fmin` and `fmax` treat NaN and zeros otherwise than `Arith` promises.
        fn min(a: V, b: V) -> V = vbslq_f32(vcltq_f32(a, b), a, b);
        fn max(a: V, b: V) -> V = vbslq_f32(vcgtq_f32(a, b), a, b);
        fn sqrt(a: V) -> V = vsqrtq_f32(a);
        fn round(a: V) -> V = vrndnq_f32(a);
        fn floor(a: V) -> V = vrndmq_f32(a);
        fn eq(a: V, b: V) -> uint32x4_t = vceqq_f32(a, b);
        fn lt(a: V, b: V) -> uint32x4_t = vcltq_f32(a, b);
        fn le(a: V, b: V) -> uint32x4_t = vcleq_f32(a, b);
        fn select(mask: uint32x4_t, if_true: V, if_false: V) -> V = vbslq_f32(mask, if_true, if_false);
        fn and(a: V, b: V) -> V = vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn or(a: V, b: V) -> V = vreinterpretq_f32_u32(vorrq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn xor(a: V, b: V) -> V = vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn add_bits(a: V, b: V) -> V =
            vreinterpretq_f32_u32(vaddq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn shl(a: V, count: u32) -> V =
            vreinterpretq_f32_u32(vshlq_u32(vreinterpretq_u32_f32(a), vdupq_n_s32(count as i32)));
        fn shr(a: V, count: u32) -> V =
            vreinterpretq_f32_u32(vshlq_u32(vreinterpretq_u32_f32(a), vdupq_n_s32(-(count as i32))));
    }

    #[inline(always)]
    fn or_else(&self, fast: V, x: V, slow: extern "C" fn(f32) -> f32) -> V {
        super::or_else(self, fast, x, slow)
    }
}

impl Simd for Neon {
    const ISA: Isa = Isa::Neon;
    type Halves = uint16x4_t;

    #[inline(never)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> V = from.cast::<V>().read_unaligned();
        unsafe fn store(to: *mut f32, value: V) = to.cast::<V>().write_unaligned(value);
        unsafe fn load_halves(from: *const u16) -> uint16x4_t = from.cast::<uint16x4_t>().read_unaligned();
        unsafe fn store_halves(to: *mut u16, value: uint16x4_t) = to.cast::<uint16x4_t>().write_unaligned(value);
        unsafe fn load_bytes(from: *const u8) -> V = {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        };
    }

    intrinsics! {
        fn widen_f16(halves: uint16x4_t) -> V = {
            let wide: V;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) halves, options(pure, nomem, nostack));
            wide
        };
        fn integers_to_floats(a: V) -> V = vcvtq_f32_s32(vreinterpretq_s32_f32(a));
        fn mul_bits(a: V, b: V) -> V =
            vreinterpretq_f32_u32(vmulq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        fn widen_bf16(halves: uint16x4_t) -> V = vreinterpretq_f32_u32(vshll_n_u16::<16>(halves));
        fn narrow_f16(a: V) -> uint16x4_t = {
            let halves: uint16x4_t;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) a, options(pure, nomem, nostack));
            halves
        };
        fn upper_halves(a: V) -> uint16x4_t = vshrn_n_u32::<16>(vreinterpretq_u32_f32(a));
        fn reduce_sum(a: V) -> f32 = vaddvq_f32(a);
        fn reduce_max(a: V) -> f32 = vmaxvq_f32(a);
        fn all(mask: uint32x4_t) -> bool = vminvq_u32(mask) != 0;
        fn transpose(rows: &mut [V; MAX_LANES]) = {
            for _ in 0..2 {
                let old = [rows[0], rows[1], rows[2], rows[3]];
                for i in 0..2 {
                    rows[2 * i] = vzip1q_f32(old[i], old[i + 2]);
                    rows[2 * i + 1] = vzip2q_f32(old[i], old[i + 2]);
                }
            }
        };
    }
}
