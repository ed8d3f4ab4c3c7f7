//! Attention. One rule finds it, with whatever mask and operands the source has. The others simplify an attention
//! that is already there, so they also serve one that was imported as such.

use egg::Id;
use eggfuse_dialects::nn::{self, Attended, Attention};
use eggfuse_dialects::prim::{self, Binary, Choice};
use eggfuse_ir::{Attrs, Dim, Elem, OpKind, Relayout, Shape, Trait};

use super::score_body::ScoreBody;
use super::scores::{Descent, Scores};
use super::sinks::as_sliced_softmax;
use super::weights::Weights;
use super::{Rule, rule};
use crate::fusion::budgets::{CHAIN, Fuel};
use crate::fusion::graph::{Graph, Node, Operands};
use crate::fusion::known::{Known, Triangle, matrix};
use crate::fusion::numerics::Numerics::{Exact, Rounding};
use crate::fusion::numerics::{equal, hides, shortened};
use crate::fusion::views::Sum;

const ATTENTION: &[OpKind] = &[&nn::ATTENTION];
const EITHER: &[OpKind] = &nn::ATTENTIONS;

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("attention", Rounding, "softmax(f(scale q @ kᵀ), sink) @ v = attention(q, k, v, f, sink) for an elementwise f, in any layout", &[&prim::MATMUL], attention),
    rule("attention-sum", Rounding, "(a ± b) @ v = a @ v ± b @ v if both a and b come from a softmax", &[&prim::MATMUL], sum),
    rule("attention-scale", Rounding, "attention(a q, b k, v, scale) = attention(q, k, v, a b scale)", EITHER, scale),
    rule("attention-batch", Exact, "attention(merge(q), merge(k), merge(v)) = merge(attention(q, k, v)) for batch axes", EITHER, unmerged_batch),
    rule("attention-grouped-heads", Exact, "attention(q, repeat(k), repeat(v)) = attention(q, k, v) for heads", EITHER, grouped_heads),
    rule("attention-causal", Rounding, "attention(q, k, v, triangular mask) = attention(q, k, v, causal)", ATTENTION, causal),
];

fn attention(g: &mut Graph, node: &Node) -> Option<Id> {
    let (a, b, elem) = (node.operands[0], node.operands[1], node.ty.elem());
    if g.distance(a, &nn::SOFTMAX).is_some() {
        return attend(g, a, b, elem);
    }
    // vᵀ @ pᵀ = (p @ v)ᵀ
    if g.distance(b, &nn::SOFTMAX).is_none() {
        return as_sliced_softmax(g, a).and_then(|weights| attend(g, weights, b, elem));
    }
    let (weights, v) = (g.transpose_matrices(b)?, g.transpose_matrices(a)?);
    let result = attend(g, weights, v, elem)?;
    g.transpose_matrices(result)
}

/// So each softmax can become an attention.
fn sum(g: &mut Graph, node: &Node) -> Option<Id> {
    let v = node.operands[1];
    g.distance(node.operands[0], &nn::SOFTMAX)?;
    let (factor, weights) = g.scaled(node.operands[0]);
    let nodes = g.readings(weights);
    let is_weights =
        |&x: &Id| g.distance(x, &nn::SOFTMAX).is_some() && matrix(g.ty(x)) == matrix(g.ty(weights));
    let is_sum = |sum: &&Node| {
        matches!(sum.binary(), Some(Binary::Add | Binary::Sub)) && sum.operands.iter().all(is_weights)
    };
    let sum = nodes.iter().find(is_sum)?;
    let [a, b] = [0, 1].map(|at| g.op(&prim::MATMUL, &[sum.operands[at], v], Attrs::default()));
    g.op(sum.kind, &[a?, b?], Attrs::default()).and_then(|sum| g.scale(sum, factor))
}

fn attend(g: &mut Graph, probabilities: Id, v: Id, elem: Elem) -> Option<Id> {
    let Weights { anchor, scores, sink, zero_rows, row_ops } = Weights::of(g, probabilities, elem)?;
    let Scores { q, keys, scale, body, bias, keep } = match Descent::of(g, scores)?.scores(g, elem) {
        Ok(scores) => scores,
        Err(obstacle) => {
            let reason = format!("{} stands between the scores and the softmax", obstacle.kind.name);
            return g.decline(anchor, &nn::ATTENTION, reason);
        }
    };
    if g.facts(keys).is_constant && g.facts(v).is_constant {
        return g.decline(anchor, &nn::ATTENTION, "the keys and values are weights, which matmuls pack");
    }
    let score = match body.as_ref().map(ScoreBody::score) {
        Some(None) => return g.decline(anchor, &nn::ATTENTION, "the function of the scores is too long"),
        score => score.flatten(),
    };
    let attention =
        Attention { zero_rows, sink: sink.is_some(), score, ..Attention::scaled(shortened(elem, scale)) };
    let bias = bias_before(g, bias, keep, g.elem(q))?;
    let read = body.into_iter().flat_map(|body| body.operands);
    let more: Operands = bias.into_iter().chain(keep).chain(read).chain(sink).collect();
    let mut result = attention_op(g, &nn::ATTENTION, &attention, [q, keys, v], &more, scores)?;
    for (mut node, at) in row_ops {
        node.operands[at] = result;
        result = g.op(node.kind, &node.operands, Attrs::default())?;
    }
    Some(result)
}

/// Either attention, for transposed `keys` and the operands after `v`. `scores` is the class of what it weighs by.
pub(super) fn attention_op(
    g: &mut Graph,
    kind: OpKind,
    attention: &Attention,
    [q, keys, v]: [Id; 3],
    more: &[Id],
    scores: Id,
) -> Option<Id> {
    let (k, rank) = (g.transpose_matrices(keys)?, g.rank(scores).max(g.rank(v)));
    let mut operands = [q, k, v].into_iter().map(|x| g.with_rank(x, rank)).collect::<Option<Operands>>()?;
    operands.extend_from_slice(more);
    g.op(kind, &operands, attention.attrs()).or_else(|| {
        // A mask has batch axes that the others lack.
        let shape = [&g.shape(scores)[..g.rank(scores) - 2], &g.shape(q)[g.rank(q) - 2..]].concat();
        operands[0] = g.broadcast(q, &shape).and_then(|q| g.with_rank(q, rank))?;
        g.op(kind, &operands, attention.attrs())
    })
}

/// The operands are positional, so `keep` needs a bias before it.
fn bias_before(g: &mut Graph, bias: Option<Id>, keep: Option<Id>, elem: Elem) -> Option<Option<Id>> {
    if bias.is_none() && keep.is_some() { g.scalar(elem, 0.0).map(Some) } else { Some(bias) }
}

fn scale(g: &mut Graph, node: &Node) -> Option<Id> {
    let mut operands = node.operands.clone();
    let mut attention = Attention::of(&node.attrs);
    for x in &mut operands[..2] {
        if let Some((factor, unscaled)) = unscaled(g, *x, CHAIN.fuel()) {
            attention.scale *= factor;
            *x = unscaled;
        }
    }
    // Two roots of a scale do not multiply to it exactly.
    let elem = node.ty.elem();
    let [_, depth] = matrix(g.ty(operands[0]));
    if let Some(usual) = depth.as_usize().map(|depth| (depth as f64).powf(-0.5))
        && equal(elem.widened(), attention.scale, usual)
    {
        attention.scale = usual;
    }
    attention.scale = shortened(elem, attention.scale);
    if operands == node.operands || !attention.scale.is_normal() {
        return None;
    }
    g.op(node.kind, &operands, attention.attrs())
}

/// `(c, y)` such that `x` is `c y`, where the product may lie under layout ops.
fn unscaled(g: &mut Graph, x: Id, mut fuel: Fuel) -> Option<(f64, Id)> {
    let (factor, base) = g.scaled(x);
    if !g.same(base, x) {
        return Some((factor, base));
    }
    let layout =
        g.nodes(x).iter().find(|node| node.has(Trait::Permutation) || node.is(&prim::BROADCAST))?.clone();
    let (factor, inner) = fuel.spend(g).and_then(|fuel| unscaled(g, layout.operands[0], fuel))?;
    Some((factor, g.reapply(&layout, inner)?))
}

/// Merging the batch and head axes copies the operands, and spreads a mask over the heads.
fn unmerged_batch(g: &mut Graph, node: &Node) -> Option<Id> {
    let rank = node.ty.rank();
    let batch = &node.ty.shape()[..rank - 2];
    let finer_batch = |&x: &Id| {
        let from = g
            .reshaped_from(x)
            .filter(|&from| matrix(g.ty(from)) == matrix(g.ty(x)) && g.rank(from) > rank)?;
        (g.rank(x) == rank && g.shape(x)[..rank - 2] == *batch)
            .then(|| Shape::from(&g.shape(from)[..g.rank(from) - 2]))
    };
    let finer = node.operands[3..].iter().chain(&node.operands[..1]).find_map(finer_batch)?;
    let to = [&finer, &node.ty.shape()[rank - 2..]].concat().into();
    let mut split = 0..;
    let moved =
        g.moved_under(&Relayout::Reshape { from: node.ty.shape().into(), to }, node, |g, x, own| {
            let Relayout::Reshape { from, to } = own else { return None };
            let x = g.reshaped_operand(x, from, to)?;
            let x = g.source(x, &prim::BROADCAST).unwrap_or(x);
            // The masks may have any rank, but `q`, `k` and `v` have one.
            if split.next()? < 3 { g.with_rank(x, to.len()) } else { Some(x) }
        })?;
    let result = g.insert(moved);
    g.reshape(result, node.ty.shape())
}

fn grouped_heads(g: &mut Graph, node: &Node) -> Option<Id> {
    let axis = node.ty.rank().checked_sub(3)?;
    let mut operands = node.operands.clone();
    for x in &mut operands[1..3] {
        *x = unrepeated(g, *x, axis, CHAIN.fuel())?;
    }
    let result = g.op(node.kind, &operands, node.attrs.clone())?;
    (*g.ty(result) == node.ty).then_some(result)
}

/// `x` with one of each run of equal neighbours along `axis`.
fn unrepeated(g: &mut Graph, x: Id, axis: usize, mut fuel: Fuel) -> Option<Id> {
    let ty = g.ty(x).clone();
    fuel.spend(g)?;
    if let Some(node) = g.as_op(x, &prim::TRANSPOSE).or(g.as_op(x, &prim::CAST)).cloned() {
        let (_, own) = g.instance(&node).followers(axis)?.pop()?;
        return unrepeated(g, node.operands[0], own, fuel).and_then(|inner| g.reapply(&node, inner));
    }
    // The copies are the last of the axes that a reshape merges into `axis`, or all of it.
    let repeated = g.reshaped_from(x).unwrap_or(x);
    let shape = Shape::from(g.shape(repeated));
    let copies =
        shape.len().checked_sub(ty.rank() - axis).filter(|&at| shape[at + 1..] == ty.shape()[axis + 1..])?;
    let source = g.source(repeated, &prim::BROADCAST).and_then(|source| g.with_rank(source, shape.len()))?;
    let heads = ty.shape()[axis]
        .exact_div(&shape[copies])
        .filter(|_| g.shape(source)[copies] == 1 && shape[copies] != 1)?;
    let once = g.broadcast(source, g.ty(repeated).with_dim(copies, 1).shape())?;
    g.reshape(once, ty.with_dim(axis, heads).shape())
}

fn causal(g: &mut Graph, node: &Node) -> Option<Id> {
    let mut attention = Attention::of(&node.attrs);
    let operands = Attended::of(&node.operands, &attention);
    let Attended { q, k, bias, keep, .. } = operands;
    let scores = [q, k].map(|x| matrix(g.ty(x))[0].clone());
    let (offset, bias) = without_causal_bias(g, bias.filter(|_| attention.causal.is_none())?, &scores)?;
    let keep = keep.and_then(|keep| match without_causal_condition(g, keep, &scores) {
        Some((own, rest)) if own == offset => rest,
        _ => Some(keep),
    });
    attention.causal = Some(offset);
    let bias = bias_before(g, bias, keep, node.ty.elem())?;
    g.op(node.kind, &Attended { bias, keep, ..operands }.operands(), attention.attrs())
}

fn triangle<'g>(g: &'g Graph, class: Id, scores: &[Dim; 2]) -> Option<&'g Triangle> {
    match &g.facts(class).known {
        Some(Known::Triangle(triangle)) if matrix(g.ty(class)) == scores.each_ref() => Some(triangle),
        _ => None,
    }
}

/// The causal offset in a bias, and the rest of the bias.
///
/// A finite mask leaves a row with no visible key uniform over all keys, the later ones too. So it is causal
/// only if it is the whole bias, and every row sees a key.
fn without_causal_bias(g: &mut Graph, bias: Id, scores: &[Dim; 2]) -> Option<(Dim, Option<Id>)> {
    let mask = |class, weight: f64| {
        triangle(g, class, scores).filter(|mask| weight >= 1.0 && mask.inside.to_f64() == 0.0).cloned()
    };
    let is_causal = |(mask, rest): &(Triangle, Sum)| match mask.outside.to_f64() {
        f64::NEG_INFINITY => true,
        fill => hides(fill) && rest.is_neutral() && Dim::ZERO.is_at_most(&mask.offset),
    };
    if let Some((mask, rest)) = Sum::of(g, bias).find(g, mask).into_iter().find(is_causal) {
        return Some((mask.offset, if rest.is_neutral() { None } else { Some(rest.build(g)?) }));
    }
    let Choice { condition, a: shown, b: fill } = Choice::of(&g.as_op(bias, &prim::SELECT)?.operands);
    if g.number(fill)? != f64::NEG_INFINITY {
        return None;
    }
    let (offset, rest) = without_causal_condition(g, condition, scores)?;
    let bias = match rest {
        Some(rest) => g.select(rest, shown, fill)?,
        None => shown,
    };
    Some((offset, Some(bias)))
}

/// The causal offset in a condition, and what else the condition asks.
fn without_causal_condition(g: &Graph, condition: Id, scores: &[Dim; 2]) -> Option<(Dim, Option<Id>)> {
    let offset = |class| {
        let mask =
            triangle(g, class, scores).filter(|mask| mask.inside.is_true() && !mask.outside.is_true())?;
        Some(mask.offset.clone())
    };
    offset(condition).map(|offset| (offset, None)).or_else(|| {
        let both = &g.as_op(condition, Binary::And.kind())?.operands;
        (0..2).find_map(|at| Some((offset(both[at])?, Some(both[1 - at]))))
    })
}
