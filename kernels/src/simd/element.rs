//! Floats in memory, converted to and from `f32` lanes on the way.

use half::{bf16, f16};

use super::Simd;

/// `f32`, `f16` or `bf16`. Stores round to nearest, ties to even. No pointer needs any alignment.
pub trait Element: Copy + Send + Sync + 'static {
    fn to_f32(self) -> f32;

    /// # Safety
    /// As for [`Simd::load`].
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::V;
    /// # Safety
    /// As for [`Simd::load_partial`].
    unsafe fn load_partial<S: Simd>(simd: S, from: *const Self, count: usize) -> S::V;
    /// # Safety
    /// As for [`Simd::store`].
    unsafe fn store<S: Simd>(simd: S, to: *mut Self, value: S::V);
}

macro_rules! element {
    ($type:ty: $load:ident, $load_partial:ident, $store:ident $(, $widen:ident, $narrow:ident)?) => {
        impl Element for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                self.into()
            }

            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::V {
                // SAFETY: the caller's promise.
                let value = unsafe { simd.$load(from.cast()) };
                $(let value = simd.$widen(value);)?
                value
            }

            #[inline(always)]
            unsafe fn load_partial<S: Simd>(simd: S, from: *const Self, count: usize) -> S::V {
                // SAFETY: the caller's promise.
                let value = unsafe { simd.$load_partial(from.cast(), count) };
                $(let value = simd.$widen(value);)?
                value
            }

            #[inline(always)]
            unsafe fn store<S: Simd>(simd: S, to: *mut Self, value: S::V) {
                $(let value = simd.$narrow(value);)?
                // SAFETY: the caller's promise.
                unsafe { simd.$store(to.cast(), value) }
            }
        }
    };
}

element!(f32: load, load_partial, store);
element!(f16: load_halves, load_halves_partial, store_halves, widen_f16, narrow_f16);
element!(bf16: load_halves, load_halves_partial, store_halves, widen_bf16, narrow_bf16);
