//! Attention weights that are masked after their softmax, as by Keras's `Softmax` layer and by jax2onnx.
//!
//! That differs from a mask before the softmax only in a row whose hidden keys take all of the weight.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Reduction};
use eggfuse_ir::{AXES, AXIS, Attrs};

use super::masks::{Condition, Masked, is_zero_or_one};
use super::{Rule, rule};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::{Known, matrix};
use crate::fusion::numerics::Numerics::Approximate;
use crate::fusion::views::{Product, Sum};

/// Added to a score, this or less leaves its key next to no weight.
const FAINT: f64 = -1e4;
/// The most that may pad a sum of weights.
const MAX_EPSILON: f64 = 1e-8;

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    rule("attention-late-mask", Approximate, "(softmax(x) mask) @ v ≈ softmax(select(mask, x, -inf)) @ v if x is masked too, or the weights are normalised again", &[&prim::MATMUL], late_mask),
];

fn late_mask(g: &mut Graph, node: &Node) -> Option<Id> {
    let weights = without_zeros(g, node.operands[0]);
    let unnormalised = before_normalising(g, weights);
    let softmax =
        |class| g.as_op(class, &nn::SOFTMAX).filter(|op| AXIS.of(&op.attrs) + 1 == op.ty.rank()).cloned();
    let masked = unnormalised.unwrap_or(weights);
    let (mask, softmax) = g.nodes(masked).iter().find_map(|node| Masked::of(g, node, softmax))?;
    if softmax.ty != *g.ty(masked) || (unnormalised.is_none() && !is_faint(g, softmax.operands[0], mask)) {
        return None;
    }
    let scores = mask.fill(g, softmax.operands[0], f64::NEG_INFINITY)?;
    let weights = g.op(&nn::SOFTMAX, &[scores], softmax.attrs.clone())?;
    let weights = mask.fill(g, weights, 0.0)?;
    g.op(&prim::MATMUL, &[weights, node.operands[1]], Attrs::default())
}

/// `class` without the `0 (1 - mask)` that a `Where` in arithmetic adds.
fn without_zeros(g: &Graph, class: Id) -> Id {
    let is_zero = |x| {
        let is_factor = |node: &Node| Masked::of(g, node, |x| (g.number(x)? == 0.0).then_some(())).is_some();
        g.number(x) == Some(0.0)
            || g.table(x).is_some_and(|table| table.iter().all(|number| number.to_f64() == 0.0))
            || g.nodes(x).iter().any(is_factor)
    };
    let other = |sum: &Node| Some(sum.operands[1 - sum.operands.iter().position(|&x| is_zero(x))?]);
    g.as_op(class, Binary::Add.kind()).and_then(other).filter(|&x| g.ty(x) == g.ty(class)).unwrap_or(class)
}

/// `w`, if `class` is `w / sum(w)` along the rows, with any guards against a sum of 0.
fn before_normalising(g: &Graph, class: Id) -> Option<Id> {
    // `(sum, x)` for a `select(0 < sum, x, ..)`.
    let if_positive = |select: &Node| {
        let test = g.as_op(select.operands[0], Binary::Lt.kind())?;
        (g.number(test.operands[0])? == 0.0).then(|| (test.operands[1], select.operands[1]))
    };
    let outer = g.as_op(class, &prim::SELECT).filter(|node| g.number(node.operands[2]) == Some(0.0));
    let (tested, quotient) = outer.and_then(if_positive).unzip();
    let is_tiny = |x| g.number(x).is_some_and(|epsilon| (0.0..=MAX_EPSILON).contains(&epsilon));
    let guarded = |node: &Node| match node.binary() {
        Some(Binary::Add | Binary::Max) => {
            Some(node.operands[1 - node.operands.iter().position(|&x| is_tiny(x))?])
        }
        None if node.is(&prim::SELECT) => {
            if_positive(node).filter(|&(sum, x)| g.same(sum, x)).map(|(sum, _)| sum)
        }
        _ => None,
    };
    let total = |divisor, power| {
        let total = g.nodes(divisor).iter().find_map(guarded).unwrap_or(divisor);
        let sum = g.as_op(total, Reduction::Sum.kind()).filter(|_| power == -1.0)?;
        let is_of_rows = AXES.of(&sum.attrs)[..] == [sum.ty.rank() - 1];
        (is_of_rows && tested.is_none_or(|tested| g.same(tested, total))).then_some(sum.operands[0])
    };
    let (weights, rest) = Product::of(g, quotient.unwrap_or(class)).first(g, total)?;
    (rest.without(g, weights, 1.0)?.is_neutral() && g.ty(weights) == g.ty(class)).then_some(weights)
}

/// Whether `scores` have a finite penalty of at least [`FAINT`] on just the keys that `mask` hides.
fn is_faint(g: &Graph, scores: Id, Masked { mask, shows }: Masked) -> bool {
    let shown = Condition::of(g, mask, shows);
    if let Some(select) = g.as_op(scores, &prim::SELECT) {
        let is_fill =
            |at: usize| g.number(select.operands[at]).is_some_and(|fill| fill <= FAINT && fill.is_finite());
        return (1..3).any(|at| is_fill(at) && Condition::of(g, select.operands[0], at == 2) == shown);
    }
    // What a term is where keys are hidden, less what it is where they show.
    let step = |term| match (&g.facts(term).known, &g.facts(mask).known) {
        (Some(Known::Triangle(own)), Some(Known::Triangle(outline))) => {
            let is_aligned = own.offset == outline.offset && matrix(g.ty(term)) == matrix(g.ty(mask));
            let shows_inside = outline.inside.is_true() == shows && outline.outside.is_true() != shows;
            (is_aligned && shows_inside).then(|| own.outside.to_f64() - own.inside.to_f64())
        }
        _ => {
            let own = Some(Condition::of(g, term, true))
                .filter(|own| own.class == shown.class && is_zero_or_one(g, term))?;
            Some(if own == shown { -1.0 } else { 1.0 })
        }
    };
    Sum::of(g, scores).first(g, |term, weight| (weight * step(term)? <= FAINT).then_some(())).is_some()
}
