//! Division of dimensions.

use super::limits::MAX_PARTS;
use super::{Atom, Dim, Monomial};

const MAX_DIVISION_STEPS: usize = 256;

impl Dim {
    /// Splits into `quotient * divisor + remainder`, term by term, by polynomial long division.
    pub fn div_rem(&self, divisor: &Dim) -> (Dim, Dim) {
        let by_degree = |term: &(&[Atom], i64)| (term.0.len(), Monomial::from(term.0));
        let Some((lead_atoms, lead)) = divisor.terms().max_by_key(by_degree) else {
            return (Dim::ZERO, self.clone());
        };
        let (mut quotient, mut remainder, mut rest) = (Dim::ZERO, Dim::ZERO, self.clone());
        // Each step removes the leading term, but may add many. Stopping early only leaves more remainder.
        let most_parts = self.parts() + MAX_PARTS;
        for _ in 0..MAX_DIVISION_STEPS {
            if rest.parts() > most_parts {
                break;
            }
            let Some((atoms, coefficient)) = rest.terms().max_by_key(by_degree) else { break };
            let whole = coefficient.checked_div(lead).filter(|&whole| whole != 0);
            if let Some((atoms, whole)) = without(atoms, lead_atoms).zip(whole) {
                let step = Dim::from_terms([(atoms, whole)]);
                rest = rest - &step * divisor;
                quotient = quotient + step;
            } else {
                let term = Dim::from_terms([(atoms.into(), coefficient)]);
                rest = rest - &term;
                remainder = remainder + term;
            }
        }
        (quotient, remainder + rest)
    }

    /// The quotient, if `divisor` divides this polynomial.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        if let (Some(a), Some(b)) = (self.as_constant(), divisor.as_constant()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        if self == divisor {
            return Some(Dim::ONE);
        }
        let (quotient, remainder) = self.div_rem(divisor);
        (remainder == 0 && *divisor != 0).then_some(quotient)
    }

    pub fn floor_div(&self, divisor: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.as_constant(), divisor.as_constant()) {
            return floor_div(a, b).unwrap_or(i64::MAX).into();
        }
        if let Some(quotient) = self.exact_div(divisor) {
            return quotient;
        }
        let Some(constant) = divisor.as_constant() else {
            return Dim::from_atom(Atom::FloorDiv(self.clone(), divisor.clone()));
        };
        if constant == 0 {
            return Dim::ZERO;
        }
        // Multiples of the divisor move out of the division, the constant term's included.
        let whole = Dim::from_terms(self.terms().filter_map(|(atoms, coefficient)| {
            let moves = atoms.is_empty() || coefficient.checked_rem(constant) == Some(0);
            Some((atoms.into(), floor_div(coefficient, constant).filter(|_| moves)?))
        }));
        let rest = self - &whole * divisor;
        if rest.as_constant().is_some() {
            return whole + rest.floor_div(divisor);
        }
        // Divisions in a row, as by strided convolutions, become one.
        let nested = rest.terms().find_map(|term| match term {
            ([atom @ Atom::FloorDiv(inner, by)], 1) if constant > 0 && by.as_constant() > Some(0) => {
                let offset = (&rest - Dim::from_atom(atom.clone())).as_constant()?;
                let combined = by.as_constant()?.checked_mul(constant)?;
                Some((inner + by * offset).floor_div(&combined.into()))
            }
            _ => None,
        });
        whole + nested.unwrap_or_else(|| Dim::from_atom(Atom::FloorDiv(rest, divisor.clone())))
    }

    /// For a positive divisor.
    pub fn ceil_div(&self, divisor: &Dim) -> Dim {
        (self + divisor - 1).floor_div(divisor)
    }
}

/// As [`Atom::FloorDiv`]; `None` on overflow.
pub(super) fn floor_div(a: i64, b: i64) -> Option<i64> {
    if b == 0 {
        return Some(0);
    }
    Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

/// `atoms` less `factors`, if it holds them all.
fn without(atoms: &[Atom], factors: &[Atom]) -> Option<Monomial> {
    let mut rest = Monomial::from(atoms);
    for factor in factors {
        let at = rest.iter().position(|atom| atom == factor)?;
        rest.remove(at);
    }
    Some(rest)
}
