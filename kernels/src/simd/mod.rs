//! Vectors of `f32` on every instruction set.
//!
//! A value of a type that implements [`Simd`] is a token: it proves that the CPU has that instruction
//! set, which makes the arithmetic safe. Generic code becomes vector instructions only where it is
//! inlined into [`Isa::dispatch`] or [`Simd::vectorize`], so mark it `#[inline(always)]`, closures too.

/// Defines token methods that are one expression of intrinsics each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(&self, $($arg: $type),*) $(-> $output)? {
            // SAFETY: `self` proves that the CPU has these instructions, and none touches memory.
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($($arg:ident: $type:ty),*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name(&self, $($arg: $type),*) $(-> $output)? {
            // SAFETY: `self` proves that the CPU has these instructions; the caller vouches for the pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod amx;
mod arith;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod avx512_bf16;
mod dot;
mod element;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

#[cfg(target_arch = "x86_64")]
pub(crate) use amx::{TILE_DEPTH, TILE_SIZE, Tiles};
pub use arith::Arith;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512_bf16::Avx512Bf16;
#[cfg(target_arch = "x86_64")]
pub(crate) use dot::Pairs;
pub(crate) use dot::{Dot, Lanes, WeightByte};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use dot::{Quads, Widened};
pub use element::Element;
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub use scalar::Scalar;

use crate::Isa;

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

/// Code that is generic over the instruction set, for [`Isa::dispatch`].
pub trait Kernel {
    type Output;

    /// Mark the implementation `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set's vectors: memory access, 16-bit conversion and operations across lanes.
///
/// No pointer needs any alignment. [`Element`] has the loads and stores that convert.
pub trait Simd: Arith + Copy + Send + Sync + 'static {
    const ISA: Isa;
    const LANES: usize = Self::ISA.lanes();

    /// `LANES` 16-bit values.
    type Halves: Copy;

    /// Calls `body` in a function of its own that is compiled for this instruction set.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `LANES` values at `from` are readable.
    unsafe fn load(&self, from: *const f32) -> Self::V;
    /// # Safety
    /// `LANES` values at `to` are writable.
    unsafe fn store(&self, to: *mut f32, value: Self::V);
    /// # Safety
    /// `LANES` values at `from` are readable.
    unsafe fn load_halves(&self, from: *const u16) -> Self::Halves;
    /// # Safety
    /// `LANES` values at `to` are writable.
    unsafe fn store_halves(&self, to: *mut u16, value: Self::Halves);
    /// Loads unsigned bytes as floats.
    ///
    /// # Safety
    /// `LANES` bytes at `from` are readable.
    unsafe fn load_bytes(&self, from: *const u8) -> Self::V;

    /// Loads the first `count` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `count <= LANES`, and that many values at `from` are readable.
    #[inline(always)]
    unsafe fn load_partial(&self, from: *const f32, count: usize) -> Self::V {
        // SAFETY: the caller vouches for `from`; the copy has room for any vector.
        unsafe { self.load(padded(from, count).as_ptr()) }
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// `count <= LANES`, and that many values at `to` are writable.
    #[inline(always)]
    unsafe fn store_partial(&self, to: *mut f32, count: usize, value: Self::V) {
        // SAFETY: the caller's promise.
        unsafe { copy_unaligned(self.to_array(value).as_ptr(), to, count) }
    }

    /// # Safety
    /// As for [`Simd::load_partial`].
    #[inline(always)]
    unsafe fn load_halves_partial(&self, from: *const u16, count: usize) -> Self::Halves {
        // SAFETY: the caller vouches for `from`; the copy has room for any vector.
        unsafe { self.load_halves(padded(from, count).as_ptr()) }
    }

    /// # Safety
    /// As for [`Simd::load_partial`].
    #[inline(always)]
    unsafe fn load_bytes_partial(&self, from: *const u8, count: usize) -> Self::V {
        // SAFETY: the caller vouches for `from`; the copy has room for any vector.
        unsafe { self.load_bytes(padded(from, count).as_ptr()) }
    }

    /// Reads each lane's bits as an `i32`, and rounds that to a float.
    fn integers_to_floats(&self, a: Self::V) -> Self::V;
    /// Wrapping multiplication of the lanes' bits.
    fn mul_bits(&self, a: Self::V, b: Self::V) -> Self::V;

    fn widen_f16(&self, halves: Self::Halves) -> Self::V;
    fn widen_bf16(&self, halves: Self::Halves) -> Self::V;
    /// Rounds to nearest, ties to even.
    fn narrow_f16(&self, a: Self::V) -> Self::Halves;
    /// The upper 16 bits of each lane.
    fn upper_halves(&self, a: Self::V) -> Self::Halves;

    /// Rounds to nearest, ties to even; NaN stays NaN.
    #[inline(always)]
    fn narrow_bf16(&self, a: Self::V) -> Self::Halves {
        self.upper_halves(self.bf16_in_upper_halves(a))
    }

    /// The sum of the lanes, in a fixed order.
    fn reduce_sum(&self, a: Self::V) -> f32;
    /// The largest lane. A NaN lane may or may not win.
    fn reduce_max(&self, a: Self::V) -> f32;
    /// Whether every lane is true.
    fn all(&self, mask: Self::Mask) -> bool;
    /// Transposes the square matrix in the first `LANES` of `rows`.
    fn transpose(&self, rows: &mut [Self::V; MAX_LANES]);

    /// The even lanes of `a`, and then those of `b`.
    #[inline(always)]
    fn evens(&self, a: Self::V, b: Self::V) -> Self::V {
        let both = [self.to_array(a), self.to_array(b)];
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
            *lane = both[2 * index / Self::LANES][2 * index % Self::LANES];
        }
        // SAFETY: the array is as long as any vector.
        unsafe { self.load(lanes.as_ptr()) }
    }

    /// The smallest lane. A NaN lane may or may not win.
    #[inline(always)]
    fn reduce_min(&self, a: Self::V) -> f32 {
        -self.reduce_max(self.neg(a))
    }

    #[inline(always)]
    fn zero(&self) -> Self::V {
        self.splat(0.0)
    }

    /// The lanes, then zeros.
    #[inline(always)]
    fn to_array(&self, a: Self::V) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the array is as long as any vector.
        unsafe { self.store(lanes.as_mut_ptr(), a) };
        lanes
    }

    /// 0, 1, 2 and so on.
    #[inline(always)]
    fn iota(&self) -> Self::V {
        const INDICES: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        // SAFETY: the table is as long as any vector.
        unsafe { self.load(INDICES.as_ptr()) }
    }

    /// True in the first `count` lanes.
    #[inline(always)]
    fn first_lanes(&self, count: usize) -> Self::Mask {
        self.lt(self.iota(), self.splat(count as i32 as f32))
    }
}

/// [`Arith::or_else`] for real vectors.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn or_else<S: Simd>(simd: &S, fast: S::V, x: S::V, slow: extern "C" fn(f32) -> f32) -> S::V {
    if simd.all(simd.eq(fast, fast)) {
        return fast;
    }
    let (mut results, x) = (simd.to_array(fast), simd.to_array(x));
    for (result, x) in results.iter_mut().zip(x).filter(|(result, _)| result.is_nan()) {
        *result = slow(x);
    }
    // SAFETY: the array is as long as any vector.
    unsafe { simd.load(results.as_ptr()) }
}

/// # Safety
/// `count` values at `from` are readable and as many at `to` writable, without overlap.
#[inline(always)]
unsafe fn copy_unaligned<T>(from: *const T, to: *mut T, count: usize) {
    // SAFETY: the caller's promise; bytes need no alignment.
    unsafe { from.cast::<u8>().copy_to_nonoverlapping(to.cast(), count * size_of::<T>()) }
}

/// # Safety
/// `count <= MAX_LANES`, and that many values at `from` are readable.
#[inline(always)]
unsafe fn padded<T: Copy + Default>(from: *const T, count: usize) -> [T; MAX_LANES] {
    let mut lanes = [T::default(); MAX_LANES];
    // SAFETY: the caller's promise.
    unsafe { copy_unaligned(from, lanes.as_mut_ptr(), count) };
    lanes
}
