//! Rules and ops that are written as text. `docs/rules.md` describes the format.
//!
//! A rule of version 1 is matched as it is written ([`literal`]). For one of version 2, and for a declared op, the
//! left side is first saturated by itself ([`scratch`]). That gives every form of it that the algebra reaches
//! ([`pattern`]), which [`matcher`] finds whatever the order, the bracketing and the constant factors. [`robust`]
//! sees to it that no form is replaced by one that overflows where it did not.

mod check;
mod condition;
mod equations;
mod expansion;
mod found;
mod literal;
mod matcher;
mod parse;
mod pattern;
mod prepare;
mod robust;
mod samples;
mod scratch;

use std::sync::Arc;

use egg::Id;
use eggfuse_dialects::declared::{Expr, Target};
use eggfuse_ir::{Attrs, Elem, OpKind, Type};

use super::graph::{Graph, Node};
use condition::Condition;
pub(super) use expansion::{expand, is_expanded};
pub(super) use parse::parse;
use pattern::Patterns;

/// Two expressions that are equal for all values of their variables that meet the conditions.
#[derive(Clone)]
pub(super) struct Identity {
    /// An op.
    left: Expr,
    right: Expr,
    conditions: Vec<Condition>,
    /// The op that the right side calls, if this is its declaration.
    pub declares: Option<OpKind>,
    search: Search,
}

#[derive(Clone)]
enum Search {
    Literal,
    Algebraic {
        patterns: Arc<Patterns>,
        /// More forms, which are not to be replaced, and why.
        declined: Option<(Arc<Patterns>, String)>,
    },
}

impl Identity {
    pub(super) fn is_algebraic(&self) -> bool {
        matches!(self.search, Search::Algebraic { .. })
    }

    pub(super) fn starts_at(&self, op: OpKind) -> bool {
        match &self.search {
            Search::Literal => matches!(&self.left, Expr::Call(call) if call.kind == op),
            Search::Algebraic { patterns, declined } => {
                patterns.starts_at(op) || declined.iter().any(|(others, _)| others.starts_at(op))
            }
        }
    }

    pub(super) fn apply(&self, g: &mut Graph, node: &Node) -> Option<Id> {
        let Search::Algebraic { patterns, declined } = &self.search else {
            return literal::apply(self, g, node);
        };
        let mut matches = matcher::find(g, patterns, node, self.declares);
        let unmet = matches.iter().find_map(|found| found.unmet(g, &self.conditions));
        matches.retain(|found| found.unmet(g, &self.conditions).is_none());
        if !matches.is_empty() {
            let order = self.variables();
            matches.sort_by_cached_key(|found| found.rank(g, &order));
            return matches.iter().find_map(|found| found.replacement(g, &self.right, node))?;
        }
        let reason = match (unmet, declined) {
            _ if !g.egraph.are_explanations_enabled() => return None,
            (Some(condition), _) => format!("the condition `{condition}` does not hold"),
            (_, Some((others, reason))) if !matcher::find(g, others, node, self.declares).is_empty() => {
                reason.clone()
            }
            _ => return None,
        };
        let class = g.egraph.lookup(node.clone())?;
        g.decline(class, self.right.calls().next().map_or(node.kind, |call| call.kind), reason)
    }

    /// The tensors, in the order in which they are declared or first written.
    fn variables(&self) -> Vec<&str> {
        let side = if self.declares.is_some() { &self.right } else { &self.left };
        side.parts()
            .filter_map(|part| if let Expr::Tensor(name) = part { Some(&**name) } else { None })
            .collect()
    }
}

impl Target for Graph {
    type Value = Id;

    fn type_of(&self, class: Id) -> Type {
        self.ty(class).clone()
    }

    fn add_number(&mut self, elem: Elem, number: f64) -> eggfuse_ir::Result<Id> {
        self.scalar(elem, number).ok_or_else(|| format!("{elem} cannot hold {number:e}").into())
    }

    fn add_op(
        &mut self,
        kind: OpKind,
        operands: &[Id],
        attrs: Attrs,
        declared: &[Type],
    ) -> eggfuse_ir::Result<Id> {
        let node = self.checked_node(kind, operands, attrs, declared)?;
        Ok(self.insert(node))
    }
}
