//! Attention with no softmax, whose weights are any other function of the products.

use egg::Id;
use eggfuse_dialects::nn::{self, Attention};
use eggfuse_dialects::prim::{self, Reduction, Unary};
use eggfuse_ir::{AXES, Dim, Elem};

use super::attention::attention_op;
use super::score_body::ScoreBody;
use super::scores::Descent;
use super::{Rule, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::matrix;
use crate::fusion::numerics::Numerics::Rounding;
use crate::fusion::numerics::shortened;

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("pointwise-attention", Rounding, "f(scale q @ kᵀ) @ v = pointwise_attention(q, k, v, f) for an elementwise f that is not linear", &[&prim::MATMUL], product),
    rule("pointwise-total", Rounding, "sum(f(scale q @ kᵀ)) = pointwise_attention(q, k, 1, f) along the keys", &[Reduction::Sum.kind()], total),
];

fn product(g: &mut Graph, node: &Node) -> Option<Id> {
    let (weights, v) = (node.operands[0], node.operands[1]);
    (!g.facts(v).is_constant).then(|| attend(g, weights, node.ty.elem(), |_| Some(v)))?
}

/// The denominator of such weights, which would otherwise keep them in memory.
fn total(g: &mut Graph, node: &Node) -> Option<Id> {
    let (weights, elem) = (node.operands[0], node.ty.elem());
    // That is the denominator of a softmax.
    if g.as_op(weights, Unary::Exp.kind()).is_some() {
        return None;
    }
    let keys = g.shape(weights).last().filter(|_| AXES.of(&node.attrs)[..] == [node.ty.rank() - 1])?.clone();
    attend(g, weights, elem, |g| g.scalar(elem, 1.0).and_then(|one| g.broadcast(one, &[keys, Dim::ONE])))
}

fn attend(
    g: &mut Graph,
    weights: Id,
    elem: Elem,
    values: impl FnOnce(&mut Graph) -> Option<Id>,
) -> Option<Id> {
    // The hidden layer of a perceptron looks the same, but has a fixed width.
    let [queries, keys] = matrix(g.ty(weights));
    if (keys.as_constant().is_some() && queries != keys) || g.distance(weights, &nn::SOFTMAX).is_some() {
        return None;
    }
    let descent =
        Descent::of(g, weights).filter(|own| !g.facts(own.products.node.operands[1]).is_constant)?;
    // A linear function is better off with its products in another order.
    if descent.scores(g, elem).is_ok_and(|scores| scores.body.is_none() && scores.keep.is_none()) {
        return None;
    }
    let (body, scale) = ScoreBody::of(g, weights, &descent.products, elem)?;
    // A maximum of the scores keeps them in memory anyway.
    if body.operands.iter().any(|&x| g.distance(x, Reduction::Max.kind()).is_some()) {
        return None;
    }
    let attention = Attention { score: Some(body.score()?), ..Attention::scaled(shortened(elem, scale)) };
    let ([q, keys], v) = ([0, 1].map(|at| descent.products.node.operands[at]), values(g)?);
    attention_op(g, &nn::POINTWISE_ATTENTION, &attention, [q, keys, v], &body.operands, weights)
}
