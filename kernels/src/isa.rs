//! The instruction sets that kernels are compiled for, and the choice among them.

use std::fmt;

#[cfg(target_arch = "aarch64")]
use crate::simd::Neon;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};
use crate::simd::{Kernel, Scalar, Simd};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// One lane; runs anywhere.
    Scalar,
    /// AArch64 Advanced SIMD.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Isa {
    const NARROWEST_FIRST: [Isa; 4] = [Isa::Scalar, Isa::Neon, Isa::Avx2, Isa::Avx512];

    /// Every set that this CPU has, narrowest first, whatever `EGGFUSE_ISA` says.
    pub fn available() -> impl Iterator<Item = Isa> {
        Isa::NARROWEST_FIRST.into_iter().filter(|isa| isa.is_available())
    }

    fn is_available(self) -> bool {
        match self {
            Isa::Scalar => true,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => true,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Avx2::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Avx512::detect().is_some(),
            _ => false,
        }
    }

    /// The number of `f32` values in a vector.
    pub const fn lanes(self) -> usize {
        match self {
            Isa::Scalar => 1,
            Isa::Neon => 4,
            Isa::Avx2 => 8,
            Isa::Avx512 => 16,
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Isa::Scalar => "scalar",
            Isa::Neon => "neon",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
        }
    }

    /// Runs `kernel` as compiled for this set.
    ///
    /// # Panics
    /// If the set is not [available](Isa::available).
    #[inline]
    pub fn dispatch<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Isa::Scalar => run(Some(Scalar), kernel),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => run(Some(Neon), kernel),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => run(Avx2::detect(), kernel),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => run(Avx512::detect(), kernel),
            _ => panic!("this CPU has no {self}"),
        }
    }
}

#[inline(always)]
fn run<S: Simd, K: Kernel>(token: Option<S>, kernel: K) -> K::Output {
    let simd = token.unwrap_or_else(|| panic!("this CPU has no {}", S::ISA));
    simd.vectorize(
        #[inline(always)]
        move || kernel.run(simd),
    )
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
