//! What a rule may do to results, and when two constants count as the same.

use std::fmt;

use eggfuse_ir::Elem;

/// How far the two sides of a rule may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numerics {
    /// Not at all.
    Exact,
    /// By rounding. The right side may also be a number where the left overflows or is NaN.
    Rounding,
    /// By more. Such a rule is off unless it is asked for.
    Approximate,
}

impl Numerics {
    pub(super) const ALL: [Numerics; 3] = [Numerics::Exact, Numerics::Rounding, Numerics::Approximate];
}

impl fmt::Display for Numerics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Numerics::Exact => "exact",
            Numerics::Rounding => "rounding",
            Numerics::Approximate => "approximate",
        })
    }
}

/// The gap between 1 and the next float.
fn ulp(elem: Elem) -> f64 {
    match elem {
        Elem::F16 => 1.0 / 1024.0,
        Elem::Bf16 => 1.0 / 128.0,
        Elem::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// Whether two coefficients differ only by the rounding of the constants that they were multiplied from.
pub(super) fn equal(elem: Elem, a: f64, b: f64) -> bool {
    let ulps = if elem.is_half() { 1.0 } else { 4.0 };
    a == b || (b.is_finite() && (a - b).abs() <= ulps * ulp(elem) * b.abs())
}

/// Whether `found` is the irrational `named`, as models write it: often to four or five digits.
pub(super) fn is_named(elem: Elem, found: f64, named: f64) -> bool {
    let tolerance = if elem == Elem::F64 { 1e-7 } else { ulp(elem).max(2e-4) };
    (found - named).abs() <= tolerance * named.abs()
}

/// `number` with no more digits than an op on `elem` uses, for an attribute.
pub(super) fn shortened(elem: Elem, number: f64) -> f64 {
    if elem == Elem::F64 { number } else { (number as f32).to_string().parse().unwrap_or(number) }
}

/// Whether adding `fill` to a score hides it, however large the other scores are.
pub(super) fn hides(fill: f64) -> bool {
    fill <= -1e30
}
