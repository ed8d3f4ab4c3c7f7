//! Guards that do nothing to a probability, such as `nan_to_num`'s against infinities, and hide it from other rules.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::Trait;

use super::{Rule, rule};
use crate::fusion::budgets::{Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::Numerics::Exact;

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("probability-is-bounded", Exact, "max(p, 0) = min(p, 1) = p for the result p of a softmax", &[Binary::Max.kind(), Binary::Min.kind()], is_bounded),
    rule("probability-is-finite", Exact, "select(p = ±inf, y, p) = p for the result p of a softmax", &[&prim::SELECT], is_finite),
];

/// Whether every element is NaN or in `0..=1`.
fn is_probability(g: &Graph, class: Id, fuel: &mut Fuel) -> bool {
    if let Some(number) = g.number(class) {
        return (0.0..=1.0).contains(&number);
    }
    if g.as_op(class, &nn::SOFTMAX).is_some() {
        return true;
    }
    if !g.elem(class).is_float() || fuel.spend(g).is_none() {
        return false;
    }
    g.nodes(class).iter().any(|node| {
        let keeps_range =
            node.has(Trait::Permutation) || node.is(&prim::CAST) || node.unary() == Some(Unary::Abs);
        let sources = match &node.operands[..] {
            only @ [_] if keeps_range => only,
            [_, branches @ ..] if node.is(&prim::SELECT) => branches,
            _ => return false,
        };
        // An idle guard is in the class of what it guards.
        sources.iter().all(|&x| !g.same(x, class) && is_probability(g, x, fuel))
    })
}

/// Whether `condition` asks for a probability to be infinite.
fn never_holds(g: &Graph, condition: Id) -> bool {
    let tests_infinity = |test: Id| {
        g.as_op(test, Binary::Eq.kind()).is_some_and(|equality| {
            (0..2).any(|at| {
                g.number(equality.operands[at]).is_some_and(f64::is_infinite)
                    && is_probability(g, equality.operands[1 - at], &mut VISITS.fuel())
            })
        })
    };
    match g.as_op(condition, Binary::And.kind()) {
        Some(both) => both.operands.iter().copied().any(tests_infinity),
        None => tests_infinity(condition),
    }
}

fn is_bounded(g: &mut Graph, node: &Node) -> Option<Id> {
    let is_idle = |limit: f64| if node.is(Binary::Max.kind()) { limit <= 0.0 } else { limit >= 1.0 };
    let at = node.operands.iter().position(|&limit| g.number(limit).is_some_and(is_idle))?;
    let clamped = node.operands[1 - at];
    is_probability(g, clamped, &mut VISITS.fuel()).then_some(clamped)
}

fn is_finite(g: &mut Graph, node: &Node) -> Option<Id> {
    never_holds(g, node.operands[0]).then_some(node.operands[2])
}
