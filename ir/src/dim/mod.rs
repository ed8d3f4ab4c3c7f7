//! Symbolic integers: polynomials over named symbols, floor division, `min` and `max`.
//!
//! A [`Dim`] is kept in one canonical form, so equal polynomials compare equal. Symbols stand for
//! sizes and are never negative.

mod arithmetic;
mod bindings;
mod bounds;
mod display;
mod division;
mod guard;
mod limits;

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub use bindings::Bindings;
pub use guard::{Guard, Relation};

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
        let Repr::Sum(terms) = &self.0 else { return None };
        let [(atoms, 1)] = &terms[..] else { return None };
        let [Atom::Symbol(symbol)] = &atoms[..] else { return None };
        Some(symbol)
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

    pub fn minimum(&self, other: &Dim) -> Dim {
        self.ordered(other).map_or_else(|| self.either(other, Atom::Min), |(low, _)| low.clone())
    }

    pub fn maximum(&self, other: &Dim) -> Dim {
        self.ordered(other).map_or_else(|| self.either(other, Atom::Max), |(_, high)| high.clone())
    }

    /// The lesser and the greater, if their order can be proved.
    fn ordered<'a>(&'a self, other: &'a Dim) -> Option<(&'a Dim, &'a Dim)> {
        [(self, other), (other, self)].into_iter().find(|(low, high)| low.is_at_most(high))
    }

    /// A `min` or a `max`, with its arguments in canonical order.
    fn either(&self, other: &Dim, atom: fn(Dim, Dim) -> Atom) -> Dim {
        Dim::from_atom(atom(Ord::max(self, other).clone(), Ord::min(self, other).clone()))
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

    fn from_atom(atom: Atom) -> Dim {
        Dim(Repr::Sum([(smallvec![atom], 1)].into()))
    }

    fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut sum: SmallVec<[Term; 4]> = terms.into_iter().collect();
        sum.sort_by(|a, b| a.0.cmp(&b.0));
        sum.dedup_by(|(atoms, coefficient), (first, total)| {
            let is_alike = atoms == first;
            if is_alike {
                *total = total.saturating_add(*coefficient);
            }
            is_alike
        });
        sum.retain(|(_, coefficient)| *coefficient != 0);
        match &sum[..] {
            [] => Dim::ZERO,
            [(atoms, constant)] if atoms.is_empty() => Dim::constant(*constant),
            _ => Dim(Repr::Sum(sum.into_iter().collect())),
        }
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
