//! Eight lanes on AVX2.

use std::arch::x86_64::*;

use super::{Arith, MAX_LANES, Simd};
use crate::Isa;

/// Proof that the CPU has AVX2, FMA and F16C.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

type V = __m256;

impl Avx2 {
    #[inline]
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    intrinsics! {
        fn first(count: usize) -> __m256i =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
}

impl Arith for Avx2 {
    type V = V;
    type Mask = V;

    intrinsics! {
        fn splat(value: f32) -> V = _mm256_set1_ps(value);
        fn add(a: V, b: V) -> V = _mm256_add_ps(a, b);
        fn sub(a: V, b: V) -> V = _mm256_sub_ps(a, b);
        fn mul(a: V, b: V) -> V = _mm256_mul_ps(a, b);
        fn div(a: V, b: V) -> V = _mm256_div_ps(a, b);
        fn fma(a: V, b: V, c: V) -> V = _mm256_fmadd_ps(a, b, c);
        fn min(a: V, b: V) -> V = _mm256_min_ps(a, b);
        fn max(a: V, b: V) -> V = _mm256_max_ps(a, b);
        fn sqrt(a: V) -> V = _mm256_sqrt_ps(a);
        fn round(a: V) -> V = _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        fn floor(a: V) -> V = _mm256_floor_ps(a);
        fn eq(a: V, b: V) -> V = _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
        fn lt(a: V, b: V) -> V = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        fn le(a: V, b: V) -> V = _mm256_cmp_ps::<_CMP_LE_OQ>(a, b);
        fn select(mask: V, if_true: V, if_false: V) -> V = _mm256_blendv_ps(if_false, if_true, mask);
        fn and(a: V, b: V) -> V = _mm256_and_ps(a, b);
        fn or(a: V, b: V) -> V = _mm256_or_ps(a, b);
        fn xor(a: V, b: V) -> V = _mm256_xor_ps(a, b);
        fn add_bits(a: V, b: V) -> V =
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
        fn shl(a: V, count: u32) -> V =
            _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_castps_si256(a), _mm256_set1_epi32(count as i32)));
        fn shr(a: V, count: u32) -> V =
            _mm256_castsi256_ps(_mm256_srlv_epi32(_mm256_castps_si256(a), _mm256_set1_epi32(count as i32)));
    }

    #[inline(always)]
    fn or_else(&self, fast: V, x: V, slow: extern "C" fn(f32) -> f32) -> V {
        super::or_else(self, fast, x, slow)
    }
}

impl Simd for Avx2 {
    const ISA: Isa = Isa::Avx2;
    type Halves = __m128i;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // Only a call from code without the features is sure not to be inlined.
        #[inline(never)]
        fn outlined<R>(_proof: Avx2, body: impl FnOnce() -> R) -> R {
            // SAFETY: the token proves that the CPU has these features.
            unsafe { enabled(body) }
        }
        outlined(self, body)
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> V = _mm256_loadu_ps(from);
        unsafe fn store(to: *mut f32, value: V) = _mm256_storeu_ps(to, value);
        unsafe fn load_halves(from: *const u16) -> __m128i = _mm_loadu_si128(from.cast());
        unsafe fn store_halves(to: *mut u16, value: __m128i) = _mm_storeu_si128(to.cast(), value);
        unsafe fn load_bytes(from: *const u8) -> V = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
    }

    #[inline(always)]
    unsafe fn load_partial(&self, from: *const f32, count: usize) -> V {
        // SAFETY: `self` proves AVX2; only the lanes that the caller vouches for are read.
        unsafe { _mm256_maskload_ps(from, self.first(count)) }
    }

    #[inline(always)]
    unsafe fn store_partial(&self, to: *mut f32, count: usize, value: V) {
        // SAFETY: `self` proves AVX2; only the lanes that the caller vouches for are written.
        unsafe { _mm256_maskstore_ps(to, self.first(count), value) }
    }

    intrinsics! {
        fn integers_to_floats(a: V) -> V = _mm256_cvtepi32_ps(_mm256_castps_si256(a));
        fn mul_bits(a: V, b: V) -> V =
            _mm256_castsi256_ps(_mm256_mullo_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
        fn widen_f16(halves: __m128i) -> V = _mm256_cvtph_ps(halves);
        fn widen_bf16(halves: __m128i) -> V =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)));
        fn narrow_f16(a: V) -> __m128i = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a);
        fn upper_halves(a: V) -> __m128i = {
            let upper = _mm256_srli_epi32::<16>(_mm256_castps_si256(a));
            _mm_packus_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper))
        };
        fn reduce_sum(a: V) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn reduce_max(a: V) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
        fn all(mask: V) -> bool = _mm256_movemask_ps(mask) == 0xff;
        fn transpose(rows: &mut [V; MAX_LANES]) = {
            // Transpose the four 4x4 quarters in place, then swap the two off the diagonal.
            for half in [0, 4] {
                for _ in 0..2 {
                    let old = [rows[half], rows[half + 1], rows[half + 2], rows[half + 3]];
                    for i in 0..2 {
                        rows[half + 2 * i] = _mm256_unpacklo_ps(old[i], old[i + 2]);
                        rows[half + 2 * i + 1] = _mm256_unpackhi_ps(old[i], old[i + 2]);
                    }
                }
            }
            for i in 0..4 {
                let (top, bottom) = (rows[i], rows[i + 4]);
                rows[i] = _mm256_permute2f128_ps::<0x20>(top, bottom);
                rows[i + 4] = _mm256_permute2f128_ps::<0x31>(top, bottom);
            }
        };
    }
}
