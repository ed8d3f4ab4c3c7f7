//! What follows `where`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;

use eggfuse_dialects::declared::{Expr, Given, Line, Name};
use eggfuse_ir::Result;

/// Each operator, and the orders of its sides that it accepts.
const RELATIONS: [(&str, &[Ordering]); 6] = [
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

#[derive(Clone)]
pub(super) enum Condition {
    /// Whether the tensor is made of weights and constants alone.
    Constant(Name, bool),
    Comparison {
        sides: [Expr; 2],
        relation: (&'static str, &'static [Ordering]),
    },
}

impl Condition {
    pub(super) fn parse(line: &mut Line<'_>) -> Result<Condition> {
        let is_negated = line.keyword("not");
        if line.keyword("constant") {
            let name = line.expect("(").and_then(|()| line.word(".", "a variable"))?;
            return line.expect(")").map(|()| Condition::Constant(name.into(), !is_negated));
        } else if is_negated {
            return Err(line.expected("`constant`"));
        }
        let left = line.expression()?;
        let relation = RELATIONS.into_iter().find(|(token, _)| line.eat(token));
        let relation = relation.ok_or_else(|| line.expected("one of `==`, `!=`, `<`, `<=`, `>` and `>=`"))?;
        let sides = [left, line.expression()?].map(|side| side.with_attributes(|_| true));
        Ok(Condition::Comparison { sides, relation })
    }

    pub(super) fn sides(&self) -> &[Expr] {
        if let Condition::Comparison { sides, .. } = self { sides } else { &[] }
    }

    /// The tensors that it is about.
    pub(super) fn tensors(&self) -> impl Iterator<Item = &Name> {
        let own = if let Condition::Constant(name, _) = self { Some(name) } else { None };
        self.sides().iter().flat_map(Expr::measured).chain(own)
    }

    /// One on symbolic sizes must hold whatever their values are.
    pub(super) fn holds(&self, given: &Given, is_constant: impl Fn(&Name) -> Option<bool>) -> bool {
        let ([a, b], accepted) = match self {
            Condition::Constant(name, wanted) => {
                return is_constant(name).is_none_or(|found| found == *wanted);
            }
            Condition::Comparison { sides, relation } => (sides, relation.1),
        };
        if let (Ok(a), Ok(b)) = (given.dim(a), given.dim(b)) {
            let is_excluded = [
                (Less, b.is_at_most(&a)),
                (Equal, a.is_below(&b) || b.is_below(&a)),
                (Greater, a.is_at_most(&b)),
            ];
            return is_excluded.iter().all(|(order, is_excluded)| *is_excluded || accepted.contains(order));
        }
        let order = given.number(a).ok().zip(given.number(b).ok()).and_then(|(a, b)| a.partial_cmp(&b));
        order.is_some_and(|order| accepted.contains(&order))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Condition::Constant(name, true) => write!(f, "constant({name})"),
            Condition::Constant(name, false) => write!(f, "not constant({name})"),
            Condition::Comparison { sides: [a, b], relation } => write!(f, "{a} {} {b}", relation.0),
        }
    }
}
