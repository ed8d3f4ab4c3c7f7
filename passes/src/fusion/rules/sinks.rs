//! A sink: one more term in a softmax's denominator, which weighs no value.

use egg::Id;
use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Reduction, Slice, Unary};
use eggfuse_ir::{AXIS, Dim, Elem, attrs};

use super::softmax::Normalizer;
use crate::fusion::budgets::CHAIN;
use crate::fusion::graph::{Graph, Node};
use crate::fusion::views::Product;

/// Which column of a softmax is the sink's.
#[derive(Clone, Copy)]
pub(super) enum Sink {
    First,
    Last,
}

impl Sink {
    /// The operand of `node`, if that leaves out one column at an end.
    pub(super) fn dropped_by(g: &Graph, node: &Node) -> Option<(Id, Sink)> {
        let Slice { axis, start, size, step } = node.is(&prim::SLICE).then(|| Slice::of(&node.attrs))?;
        let whole = node.operands[0];
        (axis + 1 == node.ty.rank() && step == 1 && size + 1 == g.shape(whole)[axis]).then_some(())?;
        Some((whole, if start == 0 { Sink::Last } else { (start == 1).then_some(Sink::First)? }))
    }

    /// The scores proper and the sink, if `class` joins them.
    pub(super) fn split(self, g: &mut Graph, mut class: Id, whole: Elem) -> Option<(Id, Id)> {
        let mut fuel = CHAIN.fuel();
        loop {
            let nodes = fuel.spend(g).map(|_| g.readings(class))?;
            if let Some(concat) = nodes.iter().find(|node| node.is(&prim::CONCAT)) {
                let (axis, &[first, last]) = (AXIS.of(&concat.attrs), &concat.operands[..]) else {
                    return None;
                };
                let (scores, sink) = if matches!(self, Sink::First) { (last, first) } else { (first, last) };
                return (axis + 1 == concat.ty.rank() && g.shape(sink)[axis] == 1).then_some((scores, sink));
            }
            class =
                nodes.iter().find(|node| node.is(&prim::CAST) && g.is_transparent(node, whole))?.operands[0];
        }
    }
}

/// `exp(x) / (sum(exp(x)) + exp(sink))`, as the softmax of `x` and the sink, less its last column. By itself that
/// would be slower, so only attention asks for it.
pub(super) fn as_sliced_softmax(g: &mut Graph, weights: Id) -> Option<Id> {
    let padded_sum = |class, power| {
        let sum = g.as_op(class, Binary::Add.kind()).filter(|_| power == -1.0)?;
        (0..2).find_map(|at| Some((Normalizer::of_sum(g, sum.operands[at])?, sum.operands[1 - at])))
    };
    let ((sum, extra), rest) = Product::of(g, weights).first(g, padded_sum)?;
    let axis = g.rank(sum.x).checked_sub(1)?;
    (rest.without(g, sum.exp, 1.0)?.is_neutral() && sum.factor == 1.0 && sum.axes[..] == [axis])
        .then_some(())?;
    let sink = match g.number(extra) {
        Some(number) => (number > 0.0).then(|| g.scalar(g.elem(extra), number.ln()))??,
        None => g.source(extra, Unary::Exp.kind())?,
    };
    let (x, sink) = unshifted(g, sum.x, sink)?;
    let (keys, column) = (g.shape(x)[axis].clone(), g.ty(x).with_dim(axis, 1));
    let sink = g.conform(sink, &column)?;
    let joined = g.concat(&[x, sink], axis)?;
    let softmax = g.op(&nn::SOFTMAX, &[joined], attrs! { axis: axis })?;
    g.slice(softmax, axis, Dim::ZERO, keys)
}

/// Both without a maximum that they are shifted by. `None` if only `x` is, since the scores are then needed anyway.
fn unshifted(g: &mut Graph, x: Id, sink: Id) -> Option<(Id, Id)> {
    let difference = |class| <[Id; 2]>::try_from(&g.as_op(class, Binary::Sub.kind())?.operands[..]).ok();
    let is_maximum = |&[scores, shift]: &[Id; 2]| {
        g.distance(shift, Reduction::Max.kind()).is_some() && g.shape(scores) == g.shape(x)
    };
    let Some([scores, shift]) = difference(x).filter(is_maximum) else { return Some((x, sink)) };
    match difference(sink) {
        Some([own, by]) => g.same(by, shift).then_some((scores, own)),
        None => g
            .same(g.source(sink, Unary::Neg.kind())?, shift)
            .then(|| Some((scores, g.scalar(g.elem(x), 0.0)?)))?,
    }
}
