//! The losses that a model may end with, to score its labels.

use eggfuse_dialects::prim::{Binary, Prim, Reduction};
use eggfuse_ir::{Elem, Result, Value};

use super::indexing::take_along;
use super::norm::log_softmax;
use super::{Node, Operator, many, op, position};

pub(super) const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", |n| n.widened(n.input(0)?, negative_likelihood)),
    many("SoftmaxCrossEntropyLoss", |n| {
        let x = n.input(0)?;
        let wide = n.cast(x, n.elem(x).widened())?;
        let logs = log_softmax(n, wide, position(1, n.rank(x))?)?;
        [negative_likelihood(n, logs)?, logs].into_iter().map(|y| n.cast_like(y, x)).collect()
    }),
];

fn negative_likelihood(n: &mut Node, logs: Value) -> Result<Value> {
    let (axis, mut shape) = (position(1, n.rank(logs))?, n.shape(logs));
    shape.remove(axis);
    let mut labels = n
        .cast(n.input(1)?, Elem::I64)
        .and_then(|labels| n.expect_shape("the labels' shape", labels, &shape))?;
    let is_ignored = match n.int("ignore_index")? {
        Some(ignored) => n.binary_scalar(Binary::Eq, labels, ignored)?,
        None => n.scalar(Elem::Bool, false)?,
    };
    labels = n.scalar(Elem::I64, 0).and_then(|first| n.select(is_ignored, first, labels))?;
    let weights = match n.optional(2) {
        Some(weights) => n.gather(weights, labels, 0).and_then(|weights| n.cast_like(weights, logs))?,
        None => n.filled(n.elem(logs), 1, &shape)?,
    };
    let taken = n.unsqueeze(labels, axis).and_then(|labels| take_along(n, logs, labels, axis))?;
    let losses =
        n.reshape(taken, &shape).and_then(|taken| n.neg(taken)).and_then(|losses| n.mul(losses, weights))?;
    let zero = n.scalar_like(logs, 0)?;
    let (losses, weights) = (n.select(is_ignored, zero, losses)?, n.select(is_ignored, zero, weights)?);
    let total = |n: &mut Node, x: Value| {
        n.reduce(Reduction::Sum, x, &Vec::from_iter(0..shape.len())).and_then(|sum| n.reshape(sum, &[]))
    };
    match n.choice("reduction", &["mean", "sum", "none"])? {
        "none" => Ok(losses),
        "sum" => total(n, losses),
        _ => {
            let (loss, weight) = (total(n, losses)?, total(n, weights)?);
            n.div(loss, weight)
        }
    }
}
