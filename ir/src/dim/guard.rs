//! The conditions that a function puts on its symbols.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::{Bindings, Dim};
use crate::{Cause, Diagnostic, Location, Result};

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

    /// Whether each of its symbols has a value.
    pub(crate) fn is_decided_by(&self, bindings: &Bindings) -> bool {
        let mut is_decided = true;
        for side in [&self.lhs, &self.rhs] {
            side.visit_symbols(&mut |symbol| is_decided &= bindings.get(symbol).is_some());
        }
        is_decided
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
        let (cause, message) = match &found[..] {
            [] => (Cause::Model, format!("expected {self}, which never holds")),
            _ => (Cause::Input, format!("expected {self}, found {}", found.join(", "))),
        };
        Err(Diagnostic::new(cause, message).or_at(&self.loc))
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
