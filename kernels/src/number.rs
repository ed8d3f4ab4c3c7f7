//! The element types of the kernels that are plain loops, which the compiler vectorises for each instruction set.

use crate::Fold;

/// Integers wrap, so a signed type serves for the unsigned one in sums and products.
pub trait Number: Copy + Default + Send + Sync {
    /// What a running sum is kept in.
    type Total: Copy + Default;

    /// Adds it to `total`, and gives the new total.
    fn accumulate(self, total: &mut Self::Total) -> Self;
    /// `self * other + sum`. Floats round once if `fuses`.
    fn multiply_add(self, other: Self, sum: Self, fuses: bool) -> Self;
    fn identity(fold: Fold) -> Self;
    fn combine(self, fold: Fold, other: Self) -> Self;
    /// The mean of `count` elements with this sum.
    fn mean(self, count: usize) -> Self;
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            type Total = f64;

            #[inline(always)]
            fn accumulate(self, total: &mut f64) -> Self {
                *total += f64::from(self);
                *total as Self
            }

            #[inline(always)]
            fn multiply_add(self, other: Self, sum: Self, fuses: bool) -> Self {
                if fuses { self.mul_add(other, sum) } else { self * other + sum }
            }

            #[inline(always)]
            fn identity(fold: Fold) -> Self {
                match fold {
                    Fold::Sum | Fold::Mean => 0.0,
                    Fold::Product => 1.0,
                    Fold::Max => Self::NEG_INFINITY,
                    Fold::Min => Self::INFINITY,
                }
            }

            #[inline(always)]
            fn combine(self, fold: Fold, other: Self) -> Self {
                match fold {
                    Fold::Sum | Fold::Mean => self + other,
                    Fold::Product => self * other,
                    Fold::Max => if self.is_nan() | (self > other) { self } else { other },
                    Fold::Min => if self.is_nan() | (self < other) { self } else { other },
                }
            }

            #[inline(always)]
            fn mean(self, count: usize) -> Self {
                self / count as Self
            }
        }
    )*};
}
floats!(f32 f64);

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            type Total = Self;

            #[inline(always)]
            fn accumulate(self, total: &mut Self) -> Self {
                *total = total.wrapping_add(self);
                *total
            }

            #[inline(always)]
            fn multiply_add(self, other: Self, sum: Self, _: bool) -> Self {
                self.wrapping_mul(other).wrapping_add(sum)
            }

            #[inline(always)]
            fn identity(fold: Fold) -> Self {
                match fold {
                    Fold::Sum | Fold::Mean => 0,
                    Fold::Product => 1,
                    Fold::Max => Self::MIN,
                    Fold::Min => Self::MAX,
                }
            }

            #[inline(always)]
            fn combine(self, fold: Fold, other: Self) -> Self {
                match fold {
                    Fold::Sum | Fold::Mean => self.wrapping_add(other),
                    Fold::Product => self.wrapping_mul(other),
                    Fold::Max => self.max(other),
                    Fold::Min => self.min(other),
                }
            }

            #[inline(always)]
            fn mean(self, count: usize) -> Self {
                i64::from(self).checked_div(count as i64).unwrap_or(0) as Self
            }
        }
    )*};
}
integers!(i32 i64);
