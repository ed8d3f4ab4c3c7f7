//! The values of symbols in one call, and of dimensions under them.

use smallvec::SmallVec;

use super::division::floor_div;
use super::{Atom, Dim, Repr, Symbol, bounds};

/// The value of each symbol in one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings(SmallVec<[(Symbol, i64); 8]>);

impl Bindings {
    #[inline]
    pub fn get(&self, symbol: &str) -> Option<i64> {
        self.0.iter().find(|(name, _)| **name == *symbol).map(|&(_, value)| value)
    }

    /// Binds `symbol` unless it is bound already, and says whether it now has `value`.
    /// A value that is negative, or above 2^31 - 1, is never bound.
    pub fn bind(&mut self, symbol: &Symbol, value: i64) -> bool {
        if self.get(symbol).is_none() && bounds::is_size(value) {
            self.0.push((symbol.clone(), value));
        }
        self.get(symbol) == Some(value)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Symbol, i64)> {
        self.0.iter().map(|(symbol, value)| (symbol, *value))
    }

    /// Evaluates `dim`, with a message for a failure.
    pub fn value(&self, dim: &Dim) -> Result<i64, String> {
        dim.evaluate(self).ok_or_else(|| format!("{dim} overflows, or has a symbol that no input binds"))
    }

    /// Evaluates a `dim` that must not be negative.
    pub fn size(&self, dim: &Dim) -> Result<usize, String> {
        let value = self.value(dim)?;
        value.try_into().map_err(|_| format!("the size {dim} is negative: {value}"))
    }
}

impl FromIterator<(Symbol, i64)> for Bindings {
    fn from_iter<I: IntoIterator<Item = (Symbol, i64)>>(pairs: I) -> Bindings {
        let mut bindings = Bindings::default();
        for (symbol, value) in pairs {
            bindings.bind(&symbol, value);
        }
        bindings
    }
}

impl Dim {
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
