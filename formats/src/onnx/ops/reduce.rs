//! Reductions, running sums and sorting.

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, TopK, Unary};
use eggfuse_ir::{Dim, Elem, Result, Shape, Value, attrs};

use super::slicing::reversed;
use super::{Node, Operator, Turn, many, op, position, positions};

pub(super) const OPERATORS: &[Operator] = &[
    op("ReduceSum", |n| reduction(n, |n, x, axes| n.reduce(Reduction::Sum, x, axes))),
    op("ReduceProd", |n| reduction(n, |n, x, axes| n.reduce(Reduction::Prod, x, axes))),
    op("ReduceMax", |n| reduction(n, |n, x, axes| n.reduce(Reduction::Max, x, axes))),
    op("ReduceMin", |n| reduction(n, |n, x, axes| n.reduce(Reduction::Min, x, axes))),
    op("ReduceMean", |n| reduction(n, mean)),
    op("ReduceL1", |n| reduction(n, l1)),
    op("ReduceL2", |n| reduction(n, |n, x, axes| in_floats(n, x, axes, l2))),
    op("ReduceSumSquare", |n| reduction(n, |n, x, axes| n.widened(x, |n, x| sum_of_squares(n, x, axes)))),
    op("ReduceLogSum", |n| reduction(n, |n, x, axes| in_floats(n, x, axes, log_sum))),
    op("ReduceLogSumExp", |n| reduction(n, |n, x, axes| in_floats(n, x, axes, log_sum_exp))),
    op("ArgMax", |n| arg_extreme(n, Reduction::Max)),
    op("ArgMin", |n| arg_extreme(n, Reduction::Min)),
    op("CumSum", |n| cumulative(n, 0, |n, x, axis| n.op(&prim::CUMSUM, &[x], attrs! { axis: axis }))),
    op("CumProd", |n| {
        cumulative(n, 1, |n, x, axis| n.widened(x, |n, x| running(n, x, axis, 1.0, |n, a, b| n.mul(a, b))))
    }),
    op("LogCumSumExp", |n| {
        let axis = n.axis(n.input(0)?, 0)?;
        n.widened(n.input(0)?, |n, x| running(n, x, axis, f64::NEG_INFINITY, log_add_exp))
    }),
    many("TopK", top_k),
];

/// Reduces over axes, which keep size 1.
type Reduce = fn(&mut Node, Value, &[usize]) -> Result<Value>;

fn reduction(n: &mut Node, reduce: Reduce) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = positions(&n.int_list("axes", 1)?.unwrap_or_default(), n.rank(x))?;
    if !n.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..n.rank(x));
    }
    let reduced = reduce(n, x, &axes)?;
    drop_unless_kept(n, reduced, &axes)
}

fn drop_unless_kept(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    if n.flag("keepdims", true)? { Ok(x) } else { n.reshape(x, &without_axes(&n.shape(x), axes)) }
}

pub(super) fn without_axes(shape: &[Dim], axes: &[usize]) -> Shape {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone()).collect()
}

fn in_floats(n: &mut Node, x: Value, axes: &[usize], reduce: Reduce) -> Result<Value> {
    let elem = n.elem(x);
    let wide = n.cast(x, if elem.is_float() { elem.widened() } else { Elem::F64 })?;
    let reduced = reduce(n, wide, axes)?;
    n.cast(reduced, elem)
}

fn mean(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    if n.elem(x).is_float() {
        return n.reduce(Reduction::Mean, x, axes);
    }
    // The mean fits the type even where the sum and the count do not.
    let elem = n.elem(x);
    let wide = n.cast(x, if elem.bytes() < 8 { Elem::I64 } else { elem })?;
    let sum = n.reduce(Reduction::Sum, wide, axes)?;
    let shape = n.shape(x);
    let count = n.dim(n.elem(wide), &axes.iter().map(|&axis| &shape[axis]).product())?;
    let mean = n.div(sum, count)?;
    n.cast(mean, elem)
}

pub(super) fn l1(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    let magnitude = n.unary(Unary::Abs, x)?;
    n.reduce(Reduction::Sum, magnitude, axes)
}

pub(super) fn l2(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    let sum = sum_of_squares(n, x, axes)?;
    n.sqrt(sum)
}

fn sum_of_squares(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    let square = n.mul(x, x)?;
    n.reduce(Reduction::Sum, square, axes)
}

fn log_sum(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    let sum = n.reduce(Reduction::Sum, x, axes)?;
    n.unary(Unary::Log, sum)
}

/// Shifts by the maximum so that nothing overflows, unless the maximum is infinite.
fn log_sum_exp(n: &mut Node, x: Value, axes: &[usize]) -> Result<Value> {
    let max = n.reduce(Reduction::Max, x, axes)?;
    let magnitude = n.unary(Unary::Abs, max)?;
    let zero = n.scalar_like(x, 0.0)?;
    let is_infinite = n.binary_scalar(Binary::Eq, magnitude, f64::INFINITY)?;
    let shift = n.select(is_infinite, zero, max)?;
    let shifted = n.sub(x, shift)?;
    let exp = n.exp(shifted)?;
    let log = log_sum(n, exp, axes)?;
    n.add(log, shift)
}

fn arg_extreme(n: &mut Node, extreme: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    n.expect_at_most("the number of indices taken", &Dim::ONE, &n.shape(x)[axis])?;
    let takes_last = n.flag("select_last_index", false)?;
    let mut rows = if takes_last { reversed(n, x, axis)? } else { x };
    // A NaN wins either way, and it is the greatest.
    let is_negated = extreme == Reduction::Min && n.elem(x).is_float();
    if is_negated {
        rows = n.unary(Unary::Neg, rows)?;
    }
    let smallest = extreme == Reduction::Min && !is_negated;
    let mut index = top_along(n, rows, axis, TopK { k: Dim::ONE, smallest })?[1];
    if takes_last {
        let last = n.dims(&[], &[&n.shape(x)[axis] - 1])?;
        index = n.sub(last, index)?;
    }
    drop_unless_kept(n, index, &[axis])
}

/// The values and the indices that `top` takes along `axis`.
pub(super) fn top_along(n: &mut Node, x: Value, axis: usize, top: TopK) -> Result<Vec<Value>> {
    let last = n.rank(x).saturating_sub(1);
    let rows = n.move_axis(x, axis, last)?;
    let op = n.builder().build(&prim::TOP_K, &[rows], top.attrs(), &[], &[])?;
    let results = n.builder().function[op].results.clone();
    results.into_iter().map(|result| n.move_axis(result, last, axis)).collect()
}

/// The result of `combine` over each element and all before it along `axis`, from `start`.
fn running(
    n: &mut Node,
    x: Value,
    axis: usize,
    start: f64,
    combine: fn(&mut Node, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let shape = n.shape(x);
    let initial = n.filled(n.elem(x), start, &without_axes(&shape, &[axis]))?;
    let results = n.repeated(&shape[axis], &[initial], |n, index, states| {
        let total = n.gather(x, index, axis).and_then(|row| combine(n, states[0], row))?;
        Ok(Turn { states: vec![total], rows: vec![total], is_conditional: false })
    })?;
    n.move_axis(results[1], 0, axis)
}

fn log_add_exp(n: &mut Node, a: Value, b: Value) -> Result<Value> {
    // Equal infinities are no distance apart.
    let (is_equal, zero, gap) = (n.binary(Binary::Eq, a, b)?, n.scalar_like(a, 0)?, n.sub(a, b)?);
    let gap = n.select(is_equal, zero, gap)?;
    let rest = n.through(gap, &[Unary::Abs, Unary::Neg, Unary::Exp, Unary::Log1p])?;
    n.binary(Binary::Max, a, b).and_then(|greater| n.add(greater, rest))
}

fn cumulative(
    n: &mut Node,
    identity: i64,
    scan: fn(&mut Node, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let [mut x, axis] = n.inputs()?;
    let axis = position(n.int_of(axis)?, n.rank(x))?;
    let is_reversed = n.flag("reverse", false)?;
    if is_reversed {
        x = reversed(n, x, axis)?;
    }
    if n.flag("exclusive", false)? {
        let ty = n.ty(x);
        let first = n.filled(ty.elem(), identity, ty.with_dim(axis, 1).shape())?;
        let delayed = n.concat(&[first, x], axis)?;
        x = n.slice(delayed, axis, 0, &ty.shape()[axis])?;
    }
    let sums = scan(n, x, axis)?;
    if is_reversed { reversed(n, sums, axis) } else { Ok(sums) }
}

fn top_k(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(x, -1)?;
    let k = if n.opset < 10 { n.required_int("k")?.into() } else { n.dim_of(n.input(1)?)? };
    n.expect_size("k", &k)?;
    n.expect_at_most("k", &k, &n.shape(x)[axis])?;
    // Sorted results serve a caller that does not ask for them.
    n.accept(&["sorted"]);
    let smallest = !n.flag("largest", true)?;
    top_along(n, x, axis, TopK { k, smallest })
}
