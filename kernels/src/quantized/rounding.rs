//! From floats to signed bytes, in ways that loops of them become vector instructions.

use crate::math::ROUNDER;

/// The greatest magnitude of a rounded weight or activation.
pub(super) const LEVELS: i32 = 127;

/// The greater of `most` and the magnitude of `x`. NaN counts as the greatest.
#[inline(always)]
pub(super) fn largest_magnitude(most: f32, x: f32) -> f32 {
    f32::from_bits(most.to_bits().max(x.abs().to_bits()))
}

/// Turns the magnitude `most` into the scale at which it is [`LEVELS`], and gives the factor that takes values there.
/// The scale is NaN if `most` is not finite.
#[inline(always)]
pub(super) fn scale_to(most: &mut f32) -> f32 {
    let scale = if most.is_finite() { (*most / LEVELS as f32).max(f32::MIN_POSITIVE) } else { f32::NAN };
    *most = scale;
    1.0 / scale
}

/// The nearest integer, ties to even, of a number that fits.
#[inline(always)]
pub(super) fn rounded(x: f32) -> i8 {
    (x + ROUNDER).to_bits() as i8
}
