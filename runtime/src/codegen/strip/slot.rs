//! A value for one strip.

use eggfuse_ir::{Elem, Scalar};

use crate::codegen::float;

/// The floats in a cache line: the unit that loops work in, whatever the width of a vector.
pub(super) const LINE: usize = 16;

/// An aligned array: of `f32` for that type and for booleans, of `f64`, or of `i64` for every integer type.
///
/// For each unsafe method, the elements that it names lie in the slot, and those that it reads were written.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub data: *mut u8,
    pub elem: Elem,
}

impl Slot {
    #[inline(always)]
    pub(super) fn is_f32(self) -> bool {
        float::holds(self.elem)
    }

    /// Whether it holds integers that mean the same as an `i64`.
    #[inline(always)]
    pub(super) fn is_i64(self) -> bool {
        self.elem.is_integer() && self.elem != Elem::U64
    }

    #[inline(always)]
    pub(super) fn at<T>(self, index: usize) -> *mut T {
        self.data.cast::<T>().wrapping_add(index)
    }

    /// The part from element `index` on.
    #[inline(always)]
    pub(super) fn skip(self, index: usize) -> Slot {
        Slot { data: self.data.wrapping_add(index * if self.is_f32() { 4 } else { 8 }), ..self }
    }

    /// Clears the last line of `count` floats, so that later steps can work on whole lines.
    #[inline(always)]
    pub(super) unsafe fn pad(self, count: usize) {
        // SAFETY: a slot is a whole number of lines.
        unsafe { self.at::<[f32; LINE]>((count - 1) / LINE).write([0.0; LINE]) }
    }

    #[inline]
    pub(super) unsafe fn get(self, index: usize) -> Scalar {
        // SAFETY: the caller's promise.
        unsafe {
            match self.elem {
                Elem::Bool => (*self.at::<f32>(index) != 0.0).into(),
                Elem::F32 => Scalar::Float((*self.at::<f32>(index)).into()),
                Elem::F64 => Scalar::Float(*self.at(index)),
                Elem::U64 => Scalar::Int((*self.at::<u64>(index)).into()),
                _ => (*self.at::<i64>(index)).into(),
            }
        }
    }

    /// Converts `value` to the slot's type, and writes it to the first `count` elements.
    #[inline(always)]
    pub(super) unsafe fn fill(self, count: usize, value: Scalar) {
        let value = self.elem.convert(value);
        // SAFETY: the caller's promise.
        unsafe {
            match self.elem {
                Elem::Bool | Elem::F32 => self.repeat(count, value.to_f32()),
                Elem::F64 => self.repeat(count, value.to_f64()),
                _ => self.repeat(count, value.to_i64()),
            }
        }
    }

    #[inline(always)]
    pub(super) unsafe fn repeat<T: Copy>(self, count: usize, value: T) {
        for index in 0..count {
            // SAFETY: the caller's promise.
            unsafe { self.at::<T>(index).write(value) };
        }
    }

    /// [`Slot::fill`] for one element.
    pub(super) unsafe fn set(self, index: usize, value: Scalar) {
        // SAFETY: the caller's promise.
        unsafe { self.skip(index).fill(1, value) }
    }
}
