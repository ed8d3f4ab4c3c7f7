//! AVX-512's instructions for pairs of `bf16`, each pair in one lane with the first in the low half.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::Avx512;

/// Proof that the CPU has AVX-512 BF16, and all that [`Avx512`] proves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512Bf16(Avx512);

impl Avx512Bf16 {
    #[inline]
    pub(crate) fn detect() -> Option<Self> {
        Avx512::detect().filter(|_| is_x86_feature_detected!("avx512bf16")).map(Self)
    }

    /// As [`Simd::vectorize`](super::Simd::vectorize). Code without the feature cannot inline the call.
    #[inline(always)]
    pub(crate) fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves that the CPU has these features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    pub(crate) fn avx512(self) -> Avx512 {
        self.0
    }

    /// Rounds to nearest, ties to even. Subnormal numbers count as zero.
    ///
    /// `vcvtne2ps2bf16` would round two vectors at once, but Bochs 3.0 emulates it wrongly, and rounding
    /// waits for memory anyway.
    #[inline(always)]
    pub(crate) fn narrow(self, a: __m512) -> __m256i {
        // SAFETY: the token proves that the CPU has the instruction, and any bits are a valid vector.
        unsafe { transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(a)) }
    }

    /// Adds the two products of each lane's pairs to `sum`. Subnormal numbers count as zero.
    ///
    /// Unlike the intrinsic, this never takes an operand from memory, whose address Bochs 3.0 can get wrong.
    #[inline(always)]
    pub(crate) fn dot_pairs(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
        #[inline]
        #[target_feature(enable = "avx512bf16,avx512f")]
        fn dot(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
            // SAFETY: the instruction changes only `sum`.
            unsafe {
                asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) sum,
                    in(zmm_reg) a,
                    in(zmm_reg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
        // SAFETY: the token proves that the CPU has these features.
        unsafe { dot(a, b, sum) }
    }
}
