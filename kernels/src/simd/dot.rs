//! Dot products of four bytes in each 32-bit lane. A vector's lanes hold bits here, not floats.

use super::{Scalar, Simd};

/// A weight as the instructions of this architecture read it. Activations are signed on all of them.
#[cfg(target_arch = "aarch64")]
pub(crate) type WeightByte = i8;
#[cfg(not(target_arch = "aarch64"))]
pub(crate) type WeightByte = u8;

/// Proof that the CPU has one way to multiply bytes.
pub(crate) trait Dot: Copy {
    type Simd: Simd;

    /// The rows of two vectors whose sums stay in registers beside what [`Dot::dot`] needs.
    const ROWS: usize;

    fn detect() -> Option<Self>;

    fn simd(self) -> Self::Simd;

    /// Calls `body` in a function that is compiled for the instructions.
    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        self.simd().vectorize(body)
    }

    /// Adds the four products of each lane to `sums`, wrapping.
    fn dot(self, weights: Lanes<Self>, activations: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self>;
}

pub(crate) type Lanes<D> = <<D as Dot>::Simd as super::Arith>::V;

impl Dot for Scalar {
    type Simd = Scalar;
    const ROWS: usize = 4;

    fn detect() -> Option<Scalar> {
        Some(Scalar)
    }

    #[inline(always)]
    fn simd(self) -> Scalar {
        self
    }

    #[inline(always)]
    fn dot(self, weights: f32, activations: f32, sums: f32) -> f32 {
        let pairs = weights.to_le_bytes().into_iter().zip(activations.to_le_bytes());
        let products =
            pairs.map(|(w, a)| i32::from(WeightByte::from_le_bytes([w])) * i32::from(a.cast_signed()));
        f32::from_bits(sums.to_bits().wrapping_add_signed(products.sum()))
    }
}

/// On the CPU's own instruction for it.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[derive(Clone, Copy)]
pub(crate) struct Quads<S>(S);

/// On 16-bit products, which is exact for any bytes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[derive(Clone, Copy)]
pub(crate) struct Widened<S>(S);

/// On `vpmaddubsw`, which saturates unless each two neighbouring products sum to an `i16`.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Pairs<S>(S);

/// Implements [`Dot`] by an expression on integer vectors, for a token that wraps what `$detect` gives.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! dot {
    ($token:ident<$simd:ident>: $rows:literal, $detect:expr, $(enable $features:literal,)?
     |$w:ident, $a:ident, $sums:ident: $integers:ty| $body:expr) => {
        impl Dot for $token<$simd> {
            type Simd = $simd;
            const ROWS: usize = $rows;

            #[inline]
            fn detect() -> Option<Self> {
                $detect.map($token)
            }

            #[inline(always)]
            fn simd(self) -> $simd {
                self.0
            }

            $(#[inline(always)]
            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = $features)]
                fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: the token proves that the CPU has these features.
                unsafe { enabled(body) }
            })?

            #[inline(always)]
            fn dot(self, weights: Lanes<Self>, activations: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self> {
                // SAFETY: the token proves that the CPU has these instructions, and any bits are a valid vector.
                unsafe {
                    let [$w, $a, $sums] = transmute::<[Lanes<Self>; 3], [$integers; 3]>([weights, activations, sums]);
                    transmute::<$integers, Lanes<Self>>($body)
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Dot, Lanes, Pairs, Quads, Widened};
    use crate::simd::{Avx2, Avx512};

    dot! {
        Quads<Avx512>: 6, Avx512::detect().filter(|_| is_x86_feature_detected!("avx512vnni")),
        enable "avx512vnni,avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c",
        |w, a, sums: __m512i| _mm512_dpbusd_epi32(sums, w, a)
    }
    dot! {
        Pairs<Avx512>: 6, Avx512::detect(),
        |w, a, sums: __m512i| {
            _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(w, a), _mm512_set1_epi16(1)))
        }
    }
    dot! {
        Widened<Avx512>: 6, Avx512::detect(),
        |w, a, sums: __m512i| {
            let even_w = _mm512_and_si512(w, _mm512_set1_epi16(0xff));
            let even = _mm512_madd_epi16(even_w, _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(a)));
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(w), _mm512_srai_epi16::<8>(a));
            _mm512_add_epi32(sums, _mm512_add_epi32(even, odd))
        }
    }
    dot! {
        Quads<Avx2>: 6, Avx2::detect().filter(|_| is_x86_feature_detected!("avxvnni")),
        enable "avxvnni,avx2,fma,f16c",
        |w, a, sums: __m256i| _mm256_dpbusd_avx_epi32(sums, w, a)
    }
    dot! {
        Pairs<Avx2>: 4, Avx2::detect(),
        |w, a, sums: __m256i| {
            _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(w, a), _mm256_set1_epi16(1)))
        }
    }
    dot! {
        Widened<Avx2>: 4, Avx2::detect(),
        |w, a, sums: __m256i| {
            let even_w = _mm256_and_si256(w, _mm256_set1_epi16(0xff));
            let even = _mm256_madd_epi16(even_w, _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(a)));
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(w), _mm256_srai_epi16::<8>(a));
            _mm256_add_epi32(sums, _mm256_add_epi32(even, odd))
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::arch::aarch64::*;
    use std::arch::{asm, is_aarch64_feature_detected};
    use std::mem::transmute;

    use super::{Dot, Lanes, Quads, Widened};
    use crate::simd::Neon;

    /// Its intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: int32x4_t, w: int32x4_t, a: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction changes only `sums`.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums,
                in(vreg) w,
                in(vreg) a,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    dot! {
        Quads<Neon>: 6, is_aarch64_feature_detected!("dotprod").then_some(Neon),
        enable "dotprod",
        |w, a, sums: int32x4_t| sdot(sums, w, a)
    }
    dot! {
        Widened<Neon>: 6, Some(Neon),
        |w, a, sums: int32x4_t| {
            let (w, a) = (vreinterpretq_s8_s32(w), vreinterpretq_s8_s32(a));
            let (low, high) = (vmull_s8(vget_low_s8(w), vget_low_s8(a)), vmull_high_s8(w, a));
            vaddq_s32(sums, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
        }
    }
}
