//! Arithmetic on lanes, with no memory and no width.

/// Lane-wise `f32` arithmetic. SIMD tokens compute it; a JIT's recorder emits instructions for it.
///
/// Bit and integer operations see each lane's 32 bits.
pub trait Arith {
    /// A vector of `f32`.
    type V: Copy;
    /// One truth value per lane.
    type Mask: Copy;

    /// Whether [`Arith::fma`] rounds only once.
    const FUSES: bool = true;

    /// `value` in every lane.
    fn splat(&self, value: f32) -> Self::V;
    fn add(&self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(&self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(&self, a: Self::V, b: Self::V) -> Self::V;
    fn div(&self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`, rounded once, except by [`Scalar`](super::Scalar), which rounds twice.
    fn fma(&self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// `if a < b { a } else { b }`, so a NaN on either side gives `b`.
    fn min(&self, a: Self::V, b: Self::V) -> Self::V;
    /// `if a > b { a } else { b }`, so a NaN on either side gives `b`.
    fn max(&self, a: Self::V, b: Self::V) -> Self::V;
    fn sqrt(&self, a: Self::V) -> Self::V;
    /// The nearest integer, ties to even.
    fn round(&self, a: Self::V) -> Self::V;
    fn floor(&self, a: Self::V) -> Self::V;

    /// `a == b`; like the other comparisons, false for NaN.
    fn eq(&self, a: Self::V, b: Self::V) -> Self::Mask;
    fn lt(&self, a: Self::V, b: Self::V) -> Self::Mask;
    fn le(&self, a: Self::V, b: Self::V) -> Self::Mask;
    fn select(&self, mask: Self::Mask, if_true: Self::V, if_false: Self::V) -> Self::V;

    fn and(&self, a: Self::V, b: Self::V) -> Self::V;
    fn or(&self, a: Self::V, b: Self::V) -> Self::V;
    fn xor(&self, a: Self::V, b: Self::V) -> Self::V;
    /// Wrapping addition of the lanes' bits.
    fn add_bits(&self, a: Self::V, b: Self::V) -> Self::V;
    /// Shifts each lane's bits left by `count`, which is below 32.
    fn shl(&self, a: Self::V, count: u32) -> Self::V;
    /// Shifts each lane's bits right by `count`, which is below 32, filling with zeros.
    fn shr(&self, a: Self::V, count: u32) -> Self::V;

    /// `fast`, with `slow(x)` in each lane where that is NaN: for rare cases that arithmetic handles badly.
    fn or_else(&self, fast: Self::V, x: Self::V, slow: extern "C" fn(f32) -> f32) -> Self::V;

    /// The bit pattern `bits` in every lane.
    #[inline(always)]
    fn splat_bits(&self, bits: u32) -> Self::V {
        self.splat(f32::from_bits(bits))
    }

    #[inline(always)]
    fn abs(&self, a: Self::V) -> Self::V {
        self.and(a, self.splat_bits(0x7fff_ffff))
    }

    #[inline(always)]
    fn neg(&self, a: Self::V) -> Self::V {
        self.xor(a, self.splat(-0.0))
    }

    /// The nearest `bf16`, ties to even, in the upper 16 bits of each lane; NaN stays NaN.
    #[inline(always)]
    fn bf16_in_upper_halves(&self, a: Self::V) -> Self::V {
        let odd = self.and(self.shr(a, 16), self.splat_bits(1));
        let rounded = self.add_bits(self.add_bits(a, odd), self.splat_bits(0x7fff));
        self.select(self.eq(a, a), rounded, self.or(a, self.splat_bits(0x0040_0000)))
    }

    /// `2^n` for a whole `n` in `-126..=127`.
    #[inline(always)]
    fn pow2(&self, n: Self::V) -> Self::V {
        // Adding 2^23 leaves the biased exponent in the lowest bits.
        self.shl(self.add(n, self.splat(8_388_608.0 + 127.0)), 23)
    }

    /// `a * 2^n` for a whole `n` in `-252..=254`, overflowing and underflowing as a product does.
    #[inline(always)]
    fn ldexp(&self, a: Self::V, n: Self::V) -> Self::V {
        self.ldexp_by_products(a, n)
    }

    /// [`Arith::ldexp`] where no instruction does it.
    #[inline(always)]
    fn ldexp_by_products(&self, a: Self::V, n: Self::V) -> Self::V {
        let half = self.round(self.mul(n, self.splat(0.5)));
        self.mul(self.mul(a, self.pow2(half)), self.pow2(self.sub(n, half)))
    }
}
