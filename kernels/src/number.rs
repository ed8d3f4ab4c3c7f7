//! The element types of the kernels that are plain loops, which the compiler vectorises for each instruction set.

/// Integers wrap, so a signed type serves for the unsigned one too.
pub trait Number: Copy + Default + Send + Sync {
    /// What a running sum is kept in.
    type Total: Copy + Default;

    /// Adds it to `total`, and gives the new total.
    fn accumulate(self, total: &mut Self::Total) -> Self;
    /// `self * other + sum`. Floats round once if `fuses`.
    fn multiply_add(self, other: Self, sum: Self, fuses: bool) -> Self;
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
        }
    )*};
}
integers!(i32 i64);
