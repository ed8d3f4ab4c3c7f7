//! Bounds that every element of a class keeps, however it is rounded.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{Elem, Trait};

use super::Product;
use crate::fusion::budgets::{Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};

/// NaN lies in every range, and -0 in none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::fusion) enum Range {
    NotNegative,
    /// From 0 to 1.
    Probability,
}

impl Range {
    pub(in crate::fusion) fn holds(self, g: &Graph, class: Id) -> bool {
        self.of_class(g, class, &mut VISITS.fuel())
    }

    fn of_class(self, g: &Graph, class: Id, fuel: &mut Fuel) -> bool {
        match g.number(class) {
            Some(number) => number.is_sign_positive() && (self == Range::NotNegative || number <= 1.0),
            None if !g.elem(class).is_float() => g.elem(class) == Elem::Bool,
            None => {
                let nodes = g.nodes(class);
                // An idle guard is in the class of what it guards.
                let is_founded = |node: &&Node| node.operands.iter().all(|&x| !g.same(x, class));
                nodes.iter().any(|node| self.is_own(g, node))
                    || (fuel.spend(g).is_some()
                        && nodes.iter().filter(is_founded).any(|node| {
                            let sources = self.inherited_from(node);
                            !sources.is_empty() && sources.iter().all(|&x| self.of_class(g, x, fuel))
                        }))
            }
        }
    }

    /// Whether `node` keeps to it whatever its operands are.
    fn is_own(self, g: &Graph, node: &Node) -> bool {
        let is_square = || Product::of_node(g, node)?.as_square(g).filter(|&(factor, _)| factor > 0.0);
        let has_no_sign = || match node.binary() {
            Some(Binary::Mul | Binary::Div | Binary::Pow) => is_square().is_some(),
            _ => matches!(node.unary(), Some(Unary::Exp | Unary::Abs)),
        };
        node.is(&nn::SOFTMAX)
            || node.unary() == Some(Unary::Sigmoid)
            || (self == Range::NotNegative && has_no_sign())
    }

    /// The operands that, if they all keep to it, make `node` do so.
    fn inherited_from(self, node: &Node) -> &[Id] {
        let keeps_range = node.has(Trait::View)
            || node.is(&prim::CAST)
            || node.unary() == Some(Unary::Abs)
            || matches!(node.binary(), Some(Binary::Mul | Binary::Max | Binary::Min));
        let keeps_sign = Reduction::of(node.kind).is_some_and(|op| op != Reduction::Max)
            || node.unary() == Some(Unary::Sqrt)
            || matches!(node.binary(), Some(Binary::Add | Binary::Div));
        match &node.operands[..] {
            [_, branches @ ..] if node.is(&prim::SELECT) => branches,
            all if keeps_range || (keeps_sign && self == Range::NotNegative) => all,
            _ => &[],
        }
    }
}
