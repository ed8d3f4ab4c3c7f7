//! From floats to signed bytes, in ways that loops of them become vector instructions.

/// The greater of `most` and the magnitude of `x`. NaN counts as the greatest.
#[inline(always)]
pub(super) fn largest_magnitude(most: f32, x: f32) -> f32 {
    f32::from_bits(most.to_bits().max(x.abs().to_bits()))
}

/// Turns the magnitude `most` into the scale at which it is `levels`, and gives the factor that takes values there.
/// The scale is NaN if `most` is not finite.
#[inline(always)]
pub(super) fn scale_to(most: &mut f32, levels: i32) -> f32 {
    let scale = if most.is_finite() { (*most / levels as f32).max(f32::MIN_POSITIVE) } else { f32::NAN };
    *most = scale;
    1.0 / scale
}

/// The nearest integer, ties to even, of a number that fits.
#[inline(always)]
pub(super) fn rounded(x: f32) -> i8 {
    /// Floats of this size are one apart.
    const SHIFT: f32 = (3 << 22) as f32;
    (x + SHIFT).to_bits() as i8
}
