//! Bounds on the size of polynomials, which multiplying out could otherwise make exponential.

use super::{Atom, Dim};
use crate::{Cause, Diagnostic, Result};

/// The most terms, symbols and calls in one dimension.
pub(super) const MAX_PARTS: usize = 512;
/// The most terms that multiplying out a shape may give.
const MAX_PRODUCT_TERMS: usize = 4096;

impl Dim {
    pub fn check_limits(&self) -> Result<()> {
        if self.parts() > MAX_PARTS {
            let message = format!("a dimension has more than the limit of {MAX_PARTS} terms and factors");
            return Err(Diagnostic::new(Cause::TooSymbolic, message));
        }
        Ok(())
    }

    /// Refuses a shape with too large a dimension, or whose element count would be too large a polynomial.
    pub(crate) fn check_product_limits(shape: &[Dim]) -> Result<()> {
        shape.iter().try_for_each(Dim::check_limits)?;
        let terms = shape.iter().map(|dim| dim.terms().count().max(1)).fold(1, usize::saturating_mul);
        if terms > MAX_PRODUCT_TERMS {
            let message =
                format!("a shape multiplies out to more than the limit of {MAX_PRODUCT_TERMS} terms");
            return Err(Diagnostic::new(Cause::TooSymbolic, message));
        }
        Ok(())
    }

    pub(super) fn parts(&self) -> usize {
        let parts = |atom: &Atom| match atom {
            Atom::Symbol(_) => 1,
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => 1 + a.parts() + b.parts(),
        };
        self.terms().map(|(atoms, _)| 1 + atoms.iter().map(parts).sum::<usize>()).sum()
    }
}
