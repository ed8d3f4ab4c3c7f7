//! The values of symbols in one call, and the conditions that a function puts on them.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::{Dim, Symbol, bounds};
use crate::{Diagnostic, Location, Result};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    AtMost,
}

/// A condition on symbols that the function was compiled under, checked at each call.
#[derive(Clone, Debug)]
pub struct Guard {
    pub lhs: Dim,
    pub relation: Relation,
    pub rhs: Dim,
    /// What needs it. It plays no part in comparing guards.
    pub loc: Location,
}

impl Guard {
    fn condition(&self) -> (&Dim, Relation, &Dim) {
        (&self.lhs, self.relation, &self.rhs)
    }

    /// Whether it holds for every value of the symbols.
    pub fn is_trivial(&self) -> bool {
        match self.relation {
            Relation::Equal => self.lhs == self.rhs,
            Relation::AtMost => self.lhs.is_at_most(&self.rhs),
        }
    }

    pub fn check(&self, bindings: &Bindings) -> Result<()> {
        let holds = match (self.lhs.evaluate(bindings), self.relation, self.rhs.evaluate(bindings)) {
            (Some(lhs), Relation::Equal, Some(rhs)) => lhs == rhs,
            (Some(lhs), Relation::AtMost, Some(rhs)) => lhs <= rhs,
            _ => false,
        };
        if holds {
            return Ok(());
        }
        let mut used = Vec::new();
        for side in [&self.lhs, &self.rhs] {
            side.visit_symbols(&mut |symbol| used.push(symbol.clone()));
        }
        let found: Vec<_> = bindings
            .iter()
            .filter(|(symbol, _)| used.contains(symbol))
            .map(|(symbol, value)| format!("{symbol} = {value}"))
            .collect();
        let message = match &found[..] {
            [] => format!("expected {self}, which never holds"),
            _ => format!("expected {self}, found {}", found.join(", ")),
        };
        Err(Diagnostic::at(&self.loc, message))
    }
}

impl PartialEq for Guard {
    fn eq(&self, other: &Guard) -> bool {
        self.condition() == other.condition()
    }
}

impl Eq for Guard {}

impl Hash for Guard {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition().hash(state);
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relation = match self.relation {
            Relation::Equal => "==",
            Relation::AtMost => "<=",
        };
        write!(f, "{} {relation} {}", self.lhs, self.rhs)
    }
}
