//! Sixteen lanes on AVX-512.

use std::arch::x86_64::*;

use super::{Arith, Avx2, MAX_LANES, Simd};
use crate::Isa;

/// Proof that the CPU has AVX-512 F, BW, DQ and VL.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl Avx512 {
    #[inline]
    pub(crate) fn detect() -> Option<Self> {
        let present = Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self(()))
    }
}

type V = __m512;

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Arith for Avx512 {
    type V = V;
    type Mask = __mmask16;

    intrinsics! {
        fn splat(value: f32) -> V = _mm512_set1_ps(value);
        fn add(a: V, b: V) -> V = _mm512_add_ps(a, b);
        fn sub(a: V, b: V) -> V = _mm512_sub_ps(a, b);
        fn mul(a: V, b: V) -> V = _mm512_mul_ps(a, b);
        fn div(a: V, b: V) -> V = _mm512_div_ps(a, b);
        fn fma(a: V, b: V, c: V) -> V = _mm512_fmadd_ps(a, b, c);
        fn min(a: V, b: V) -> V = _mm512_min_ps(a, b);
        fn max(a: V, b: V) -> V = _mm512_max_ps(a, b);
        fn sqrt(a: V) -> V = _mm512_sqrt_ps(a);
        fn round(a: V) -> V = _mm512_roundscale_ps::<NEAREST>(a);
        fn floor(a: V) -> V = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a);
        fn eq(a: V, b: V) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
        fn lt(a: V, b: V) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        fn le(a: V, b: V) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b);
        fn select(mask: __mmask16, if_true: V, if_false: V) -> V = _mm512_mask_blend_ps(mask, if_false, if_true);
        fn and(a: V, b: V) -> V = _mm512_and_ps(a, b);
        fn or(a: V, b: V) -> V = _mm512_or_ps(a, b);
        fn xor(a: V, b: V) -> V = _mm512_xor_ps(a, b);
        fn add_bits(a: V, b: V) -> V =
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)));
        fn shl(a: V, count: u32) -> V =
            _mm512_castsi512_ps(_mm512_sllv_epi32(_mm512_castps_si512(a), _mm512_set1_epi32(count as i32)));
        fn shr(a: V, count: u32) -> V =
            _mm512_castsi512_ps(_mm512_srlv_epi32(_mm512_castps_si512(a), _mm512_set1_epi32(count as i32)));
        fn ldexp(a: V, n: V) -> V = _mm512_scalef_ps(a, n);
    }

    #[inline(always)]
    fn or_else(&self, fast: V, x: V, slow: extern "C" fn(f32) -> f32) -> V {
        super::or_else(self, fast, x, slow)
    }
}

impl Simd for Avx512 {
    const ISA: Isa = Isa::Avx512;
    type Halves = __m256i;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // Only a call from code without the features is sure not to be inlined.
        #[inline(never)]
        fn outlined<R>(_proof: Avx512, body: impl FnOnce() -> R) -> R {
            // SAFETY: the token proves that the CPU has these features.
            unsafe { enabled(body) }
        }
        outlined(self, body)
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> V = _mm512_loadu_ps(from);
        unsafe fn store(to: *mut f32, value: V) = _mm512_storeu_ps(to, value);
        unsafe fn load_halves(from: *const u16) -> __m256i = _mm256_loadu_si256(from.cast());
        unsafe fn store_halves(to: *mut u16, value: __m256i) = _mm256_storeu_si256(to.cast(), value);
        unsafe fn load_bytes(from: *const u8) -> V =
            _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
        unsafe fn load_partial(from: *const f32, count: usize) -> V = _mm512_maskz_loadu_ps(first(count), from);
        unsafe fn store_partial(to: *mut f32, count: usize, value: V) =
            _mm512_mask_storeu_ps(to, first(count), value);
        unsafe fn load_halves_partial(from: *const u16, count: usize) -> __m256i =
            _mm256_maskz_loadu_epi16(first(count), from.cast());
        unsafe fn load_bytes_partial(from: *const u8, count: usize) -> V =
            _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(count), from.cast())));
    }

    intrinsics! {
        fn integers_to_floats(a: V) -> V = _mm512_cvtepi32_ps(_mm512_castps_si512(a));
        fn mul_bits(a: V, b: V) -> V =
            _mm512_castsi512_ps(_mm512_mullo_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)));
        fn widen_f16(halves: __m256i) -> V = _mm512_cvtph_ps(halves);
        fn widen_bf16(halves: __m256i) -> V =
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)));
        fn narrow_f16(a: V) -> __m256i = _mm512_cvtps_ph::<NEAREST>(a);
        fn upper_halves(a: V) -> __m256i = _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(_mm512_castps_si512(a)));
        fn evens(a: V, b: V) -> V =
            _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
        fn reduce_sum(a: V) -> f32 = _mm512_reduce_add_ps(a);
        fn reduce_max(a: V) -> f32 = _mm512_reduce_max_ps(a);
        fn transpose(rows: &mut [V; MAX_LANES]) = {
            // Each round of interleaving moves one bit from the row's index to the lane's.
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            for _ in 0..4 {
                let old = *rows;
                for i in 0..8 {
                    rows[2 * i] = _mm512_permutex2var_ps(old[i], low, old[i + 8]);
                    rows[2 * i + 1] = _mm512_permutex2var_ps(old[i], high, old[i + 8]);
                }
            }
        };
    }

    #[inline(always)]
    fn all(&self, mask: __mmask16) -> bool {
        mask == __mmask16::MAX
    }

    #[inline(always)]
    fn first_lanes(&self, count: usize) -> __mmask16 {
        first(count.min(Self::LANES))
    }
}
