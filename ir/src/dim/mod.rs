//! Symbolic integers: polynomials over named symbols, floor division, `min` and `max`.
//!
//! A [`Dim`] is kept in one canonical form, so equal polynomials compare equal. Symbols stand for
//! sizes and are never negative.

mod bounds;
mod display;
mod guard;
mod limits;

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub use guard::{Bindings, Guard, Relation};

pub type Symbol = Arc<str>;

/// An integer that may depend on symbols. Coefficients saturate, and evaluation reports overflow.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Constant(i64),
    /// Sorted, with no zero coefficient and at least one atom.
    Sum(Arc<[Term]>),
}

/// A factor that polynomial arithmetic cannot look into.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    /// Rounds towards negative infinity; 0 when the divisor is 0, as for an empty tensor.
    FloorDiv(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
}

/// A sorted product of atoms.
type Monomial = SmallVec<[Atom; 2]>;
type Term = (Monomial, i64);

impl Dim {
    pub const ZERO: Dim = Dim::constant(0);
    pub const ONE: Dim = Dim::constant(1);

    pub const fn constant(value: i64) -> Dim {
        Dim(Repr::Constant(value))
    }

    pub fn symbol(name: impl Into<Symbol>) -> Dim {
        Dim::from_atom(Atom::Symbol(name.into()))
    }

    pub fn as_constant(&self) -> Option<i64> {
        match self.0 {
            Repr::Constant(value) => Some(value),
            Repr::Sum(_) => None,
        }
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_constant()?.try_into().ok()
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        match &self.0 {
            Repr::Sum(terms) => match &terms[..] {
                [(atoms, 1)] => match &atoms[..] {
                    [Atom::Symbol(symbol)] => Some(symbol),
                    _ => None,
                },
                _ => None,
            },
            Repr::Constant(_) => None,
        }
    }

    /// The terms of the polynomial, each a product of atoms and its coefficient.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[Atom], i64)> {
        let (constant, terms) = match &self.0 {
            Repr::Constant(value) => ((*value != 0).then_some((&[][..], *value)), &[][..]),
            Repr::Sum(terms) => (None, &terms[..]),
        };
        constant.into_iter().chain(terms.iter().map(|(atoms, coefficient)| (&atoms[..], *coefficient)))
    }

    /// Calls `visit` on each occurrence of a symbol.
    pub fn visit_symbols(&self, visit: &mut impl FnMut(&Symbol)) {
        for atom in self.terms().flat_map(|(atoms, _)| atoms) {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.visit_symbols(visit);
                    b.visit_symbols(visit);
                }
            }
        }
    }

    /// Splits into `quotient * divisor + remainder`, term by term, by polynomial long division.
    pub fn div_rem(&self, divisor: &Dim) -> (Dim, Dim) {
        let by_degree = |term: &(&[Atom], i64)| (term.0.len(), Monomial::from(term.0));
        let Some((lead_atoms, lead)) = divisor.terms().max_by_key(by_degree) else {
            return (Dim::ZERO, self.clone());
        };
        let (mut quotient, mut remainder, mut rest) = (Dim::ZERO, Dim::ZERO, self.clone());
        // Each step removes the leading term, but may add many. Stopping early only leaves more remainder.
        let most_parts = self.parts() + limits::MAX_PARTS;
        for _ in 0..256 {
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

    pub fn minimum(&self, other: &Dim) -> Dim {
        match self.ordered(other) {
            Ok((low, _)) => low.clone(),
            Err((a, b)) => Dim::from_atom(Atom::Min(a, b)),
        }
    }

    pub fn maximum(&self, other: &Dim) -> Dim {
        match self.ordered(other) {
            Ok((_, high)) => high.clone(),
            Err((a, b)) => Dim::from_atom(Atom::Max(a, b)),
        }
    }

    /// The two in numeric order where that can be proved, else in canonical order.
    fn ordered<'a>(&'a self, other: &'a Dim) -> Result<(&'a Dim, &'a Dim), (Dim, Dim)> {
        if self.is_at_most(other) {
            Ok((self, other))
        } else if other.is_at_most(self) {
            Ok((other, self))
        } else {
            Err((Ord::max(self, other).clone(), Ord::min(self, other).clone()))
        }
    }

    /// Replaces the symbols for which `value` gives a dimension, and simplifies.
    pub fn substitute(&self, value: &impl Fn(&Symbol) -> Option<Dim>) -> Dim {
        let replace = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => value(symbol).unwrap_or_else(|| Dim::from_atom(atom.clone())),
            Atom::FloorDiv(a, b) => a.substitute(value).floor_div(&b.substitute(value)),
            Atom::Min(a, b) => a.substitute(value).minimum(&b.substitute(value)),
            Atom::Max(a, b) => a.substitute(value).maximum(&b.substitute(value)),
        };
        self.terms()
            .map(|(atoms, coefficient)| atoms.iter().map(replace).product::<Dim>() * coefficient)
            .sum()
    }

    /// The value under `bindings`; `None` for an unbound symbol or on overflow. Never allocates.
    #[inline]
    pub fn evaluate(&self, bindings: &Bindings) -> Option<i64> {
        match &self.0 {
            Repr::Constant(value) => Some(*value),
            Repr::Sum(terms) => terms.iter().try_fold(0i64, |sum, (atoms, coefficient)| {
                let product =
                    atoms.iter().try_fold(*coefficient, |p, atom| p.checked_mul(atom.evaluate(bindings)?));
                sum.checked_add(product?)
            }),
        }
    }

    fn from_atom(atom: Atom) -> Dim {
        Dim(Repr::Sum([(smallvec![atom], 1)].into()))
    }

    fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut sum = BTreeMap::<Monomial, i64>::new();
        for (atoms, coefficient) in terms {
            let total = sum.entry(atoms).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        if sum.keys().all(|atoms| atoms.is_empty()) {
            return Dim::constant(sum.into_values().next().unwrap_or(0));
        }
        Dim(Repr::Sum(sum.into_iter().collect()))
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => a.saturating_add(*b).into(),
            (Repr::Constant(0), _) => other.clone(),
            (_, Repr::Constant(0)) => self.clone(),
            _ => Dim::from_terms(self.terms().chain(other.terms()).map(|(atoms, c)| (atoms.into(), c))),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => a.saturating_sub(*b).into(),
            _ => self.plus(&-other),
        }
    }

    fn times(&self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => a.saturating_mul(*b).into(),
            (Repr::Constant(1), _) => other.clone(),
            (_, Repr::Constant(1)) => self.clone(),
            _ => Dim::from_terms(self.terms().flat_map(|(left, a)| {
                other.terms().map(move |(right, b)| {
                    let mut atoms: Monomial = left.iter().chain(right).cloned().collect();
                    atoms.sort();
                    (atoms, a.saturating_mul(b))
                })
            })),
        }
    }
}

impl Atom {
    fn evaluate(&self, bindings: &Bindings) -> Option<i64> {
        match self {
            Atom::Symbol(symbol) => bindings.get(symbol),
            Atom::FloorDiv(a, b) => floor_div(a.evaluate(bindings)?, b.evaluate(bindings)?),
            Atom::Min(a, b) => Some(a.evaluate(bindings)?.min(b.evaluate(bindings)?)),
            Atom::Max(a, b) => Some(a.evaluate(bindings)?.max(b.evaluate(bindings)?)),
        }
    }
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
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

macro_rules! arithmetic {
    ($($trait:ident $method:ident $by:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$by(&other.into())
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$by(&other.into())
            }
        }
    )*};
}
arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times(&Dim::constant(-1))
    }
}

impl<T: Into<Dim>> std::iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        // Adding one at a time would copy the terms so far for each.
        let mut constant = 0i64;
        let mut terms = Vec::new();
        for dim in dims {
            match dim.into().0 {
                Repr::Constant(value) => constant = constant.saturating_add(value),
                Repr::Sum(own) => terms.extend_from_slice(&own),
            }
        }
        if terms.is_empty() { constant.into() } else { Dim::from_terms(terms) + constant }
    }
}

impl<T: Into<Dim>> std::iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim::constant(value)
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Dim {
        Dim::constant(value.into())
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Dim {
        Dim::constant(value.try_into().unwrap_or(i64::MAX))
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.as_constant() == Some(*other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polynomials_divide_exactly() {
        let (batch, past, new) = (Dim::symbol("batch"), Dim::symbol("past"), Dim::symbol("new"));
        let length = &past + &new;
        assert_eq!((&batch * &length * 768).floor_div(&(&length * 12)), &batch * 64);
        assert_eq!((&batch * 6 + 3).floor_div(&2.into()), &batch * 3 + 1);
        assert_eq!(batch.exact_div(&past), None);
    }

    #[test]
    fn simplification_keeps_the_value() {
        let n = Dim::symbol("n");
        for (value, divisor) in (0..20).flat_map(|value| [-3, -1, 1, 2, 5].map(|divisor| (value, divisor))) {
            let bindings = Bindings::from_iter([("n".into(), value)]);
            let dim = ((&n * 5 - 7).floor_div(&divisor.into())).minimum(&n).maximum(&Dim::ZERO);
            let expected = (((5 * value - 7) as f64 / divisor as f64).floor() as i64).min(value).max(0);
            assert_eq!(dim.evaluate(&bindings), Some(expected), "{dim} at {value}");
        }
    }

    #[test]
    fn divisions_in_a_row_become_one() {
        let n = Dim::symbol("n");
        let strided = |length: Dim, kernel: i64, step: i64| (length - kernel).floor_div(&step.into()) + 1;
        let twice = strided(strided(n.clone(), 10, 5), 3, 2);
        assert_eq!(twice, strided(n, 20, 10));
        for value in 20..60 {
            let bindings = Bindings::from_iter([("n".into(), value)]);
            assert_eq!(twice.evaluate(&bindings), Some(((value - 10) / 5 + 1 - 3) / 2 + 1));
        }
    }

    #[test]
    fn order_is_proved_through_min_and_division() {
        let n = Dim::symbol("n");
        assert!(n.minimum(&512.into()).is_at_most(&n));
        assert!(n.floor_div(&2.into()).is_at_most(&n));
        assert!(!n.is_at_most(&512.into()));
        assert_eq!(n.minimum(&i64::MAX.into()), n);
    }
}
