//! Matching a rule of version 1: as it is written, but for the order of commutative operands.

use std::cell::Cell;
use std::collections::BTreeMap;

use egg::Id;
use eggfuse_dialects::declared::{Expr, Given, Name};
use eggfuse_ir::Trait;

use super::Identity;
use crate::fusion::budgets::{COMPARISONS, MATCHES};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::equal;

#[derive(Clone, Default)]
struct Bindings {
    variables: BTreeMap<Name, Id>,
    given: Given,
}

pub(super) fn apply(identity: &Identity, g: &mut Graph, node: &Node) -> Option<Id> {
    let matcher = Matcher { g, visits: Cell::new(0) };
    let matches = matcher.node(&identity.left, node, Bindings::default());
    matches
        .iter()
        .find_map(|found| found.given.build(g, &identity.right, &found.variables, node.ty.elem()).ok())
}

/// One search. Each method gives the ways in which `bindings` can be extended to a match.
struct Matcher<'g> {
    g: &'g Graph,
    visits: Cell<usize>,
}

impl Matcher<'_> {
    fn few(&self, matches: impl Iterator<Item = Bindings>) -> Vec<Bindings> {
        matches.zip(1..).map_while(|(found, count)| self.g.allows(&MATCHES, count).then_some(found)).collect()
    }

    fn class(&self, pattern: &Expr, class: Id, mut bindings: Bindings) -> Vec<Bindings> {
        let g = self.g;
        // A rule is tested on floats, and need not hold where division truncates and sums wrap.
        if g.elem(class).is_integer() {
            return Vec::new();
        }
        let holds = match pattern {
            Expr::Tensor(name) => g.same(*bindings.variables.entry(name.clone()).or_insert(class), class),
            Expr::Number(number) => g.number(class).is_some_and(|found| equal(g.elem(class), found, *number)),
            _ => {
                return self
                    .few(g.nodes(class).iter().flat_map(|node| self.node(pattern, node, bindings.clone())));
            }
        };
        if holds { vec![bindings] } else { Vec::new() }
    }

    fn node(&self, pattern: &Expr, node: &Node, mut bindings: Bindings) -> Vec<Bindings> {
        let Expr::Call(call) = pattern else { return Vec::new() };
        if !node.is(call.kind)
            || node.operands.len() != call.operands.len()
            || !self.g.allows(&COMPARISONS, self.visits.get() + 1)
        {
            return Vec::new();
        }
        self.visits.set(self.visits.get() + 1);
        if call.shares_axes() {
            bindings.given.axes.get_or_insert_with(|| node.attrs.axes());
        }
        if !bindings.given.attrs_of(call, self.g.ty(node.operands[0])).is_ok_and(|own| own.0 == node.attrs) {
            return Vec::new();
        }
        let mut matches = self.operands(&call.operands, &node.operands, bindings.clone());
        if node.has(Trait::Commutative) {
            matches.extend(self.operands(&call.operands, &[node.operands[1], node.operands[0]], bindings));
        }
        matches
    }

    fn operands(&self, patterns: &[Expr], classes: &[Id], bindings: Bindings) -> Vec<Bindings> {
        let mut matches = vec![bindings];
        for (pattern, &class) in patterns.iter().zip(classes) {
            matches = self.few(matches.into_iter().flat_map(|bindings| self.class(pattern, class, bindings)));
        }
        matches
    }
}
