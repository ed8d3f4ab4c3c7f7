//! Gathers and scatters. All but `Gather` merge the indexed axes into one, and compute positions in that.

use eggfuse_dialects::prim::{self, Binary, Prim};
use eggfuse_ir::{Attrs, Dim, Elem, Result, Value, attrs};

use super::elementwise::floored_remainder;
use super::{Node, Operator, op, position};

pub(super) const OPERATORS: &[Operator] = &[
    op("Gather", |n| {
        let [x, indices] = n.inputs()?;
        n.gather(x, indices, n.axis(x, 0)?)
    }),
    op("GatherElements", |n| {
        let [x, indices] = n.inputs()?;
        take_along(n, x, indices, n.axis(x, 0)?)
    }),
    op("GatherND", gather_nd),
    op("Scatter", scatter_elements),
    op("ScatterElements", scatter_elements),
    op("ScatterND", scatter_nd),
    op("TensorScatter", tensor_scatter),
    op("ReverseSequence", reverse_sequence),
    op("NonZero", non_zero),
    op("Compress", compress),
];

/// The row-major position of `coordinates`, which broadcast against each other, in axes of `sizes`.
fn flat_position(n: &mut Node, coordinates: &[Value], sizes: &[Dim]) -> Result<Value> {
    let Some((&first, rest)) = coordinates.split_first() else { return n.scalar(Elem::I64, 0) };
    rest.iter().zip(&sizes[1..]).try_fold(first, |position, (&coordinate, size)| {
        let size = n.dim(Elem::I64, size)?;
        let start = n.mul(position, size)?;
        n.add(start, coordinate)
    })
}

fn checked(n: &mut Node, indices: Value, size: &Dim) -> Result<Value> {
    n.op(&prim::CHECK_INDEX, &[indices], attrs! { size: size })
}

/// `x` with its first `count` axes merged.
fn merged(n: &mut Node, x: Value, count: usize) -> Result<Value> {
    let shape = n.shape(x);
    n.reshape(x, &[&[shape[..count].iter().product()], &shape[count..]].concat())
}

/// The positions in axes of `sizes` that are each index's own, but for `axis`, where it is the index.
fn positions_along(n: &mut Node, sizes: &[Dim], indices: Value, axis: usize) -> Result<Value> {
    let shape = n.shape(indices);
    n.expect_equal("the rank of the indices", &shape.len().into(), &sizes.len().into())?;
    let coordinate = |other: usize| {
        if other == axis {
            return checked(n, indices, &sizes[axis]);
        }
        n.expect_at_most(&format!("axis {other} of the indices"), &shape[other], &sizes[other])?;
        n.coordinate(&shape, other)
    };
    let coordinates = (0..shape.len()).map(coordinate).collect::<Result<Vec<_>>>()?;
    flat_position(n, &coordinates, sizes)
}

pub(super) fn take_along(n: &mut Node, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let positions = positions_along(n, &n.shape(x), indices, axis)?;
    let flat = merged(n, x, n.rank(x))?;
    n.gather(flat, positions, 0)
}

/// The positions that the tuples along the last axis of `indices` name, and how many axes of `x` they span.
fn positions_of_tuples(n: &mut Node, x: Value, indices: Value, batch: i64) -> Result<(Value, usize)> {
    let (sizes, shape) = (n.shape(x), n.shape(indices));
    let (width, outer) = shape.split_last().ok_or("expected indices of rank 1 or more, found a scalar")?;
    let width = n.fixed(width)? as usize;
    let batch =
        usize::try_from(batch).ok().filter(|&batch| batch <= outer.len() && batch + width <= sizes.len());
    let batch =
        batch.ok_or_else(|| format!("{} cannot index {} with these batch axes", n.ty(indices), n.ty(x)))?;
    let mut coordinates = Vec::new();
    for axis in 0..batch {
        n.expect_equal(&format!("axis {axis} of the indices"), &outer[axis], &sizes[axis])?;
        coordinates.push(n.coordinate(outer, axis)?);
    }
    for member in 0..width {
        let column = n.slice(indices, outer.len(), member, 1)?;
        let column = n.reshape(column, outer)?;
        coordinates.push(checked(n, column, &sizes[batch + member])?);
    }
    let positions = flat_position(n, &coordinates, &sizes)?;
    let positions = n.fitted(positions, outer)?;
    Ok((n.broadcast(positions, outer)?, batch + width))
}

fn gather_nd(n: &mut Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    let (positions, spanned) = positions_of_tuples(n, x, indices, n.int("batch_dims")?.unwrap_or(0))?;
    let rows = merged(n, x, spanned)?;
    n.gather(rows, positions, 0)
}

/// Writes `updates` at `positions` in the first `spanned` axes of `x`.
fn scatter(n: &mut Node, x: Value, positions: Value, spanned: usize, updates: Value) -> Result<Value> {
    let reduction = n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?;
    let (shape, outer) = (n.shape(x), n.shape(positions));
    let updates =
        n.expect_shape("the shape of the updates", updates, &[&outer, &shape[spanned..]].concat())?;
    let operands =
        [merged(n, x, spanned)?, merged(n, positions, outer.len())?, merged(n, updates, outer.len())?];
    let rows = match reduction {
        "mean" => scattered_mean(n, operands)?,
        "none" => n.op(&prim::SCATTER, &operands, Attrs::default())?,
        combine => n.op(&prim::SCATTER, &operands, attrs! { combine: combine })?,
    };
    n.reshape(rows, &shape)
}

/// The mean of each element and its updates. Integers round down.
fn scattered_mean(n: &mut Node, [x, positions, updates]: [Value; 3]) -> Result<Value> {
    let wide = if n.elem(x).is_float() { Elem::F64 } else { Elem::I64 };
    let one = n.scalar(wide, 1)?;
    let terms = [n.cast(x, wide)?, positions, n.cast(updates, wide)?];
    let ones = [n.broadcast(one, &n.shape(x))?, positions, n.broadcast(one, &n.shape(updates))?];
    let mut sum = n.op(&prim::SCATTER, &terms, attrs! { combine: "add" })?;
    let count = n.op(&prim::SCATTER, &ones, attrs! { combine: "add" })?;
    if wide == Elem::I64 {
        sum = floored_remainder(n, sum, count).and_then(|remainder| n.sub(sum, remainder))?;
    }
    n.div(sum, count).and_then(|mean| n.cast_like(mean, x))
}

fn scatter_elements(n: &mut Node) -> Result<Value> {
    let [x, indices, updates] = n.inputs()?;
    let positions = positions_along(n, &n.shape(x), indices, n.axis(x, 0)?)?;
    scatter(n, x, positions, n.rank(x), updates)
}

fn scatter_nd(n: &mut Node) -> Result<Value> {
    let [x, indices, updates] = n.inputs()?;
    let (positions, spanned) = positions_of_tuples(n, x, indices, 0)?;
    scatter(n, x, positions, spanned, updates)
}

fn tensor_scatter(n: &mut Node) -> Result<Value> {
    let [cache, update] = n.inputs()?;
    let axis = n.axis(cache, -2)?;
    let sizes = n.shape(cache);
    if axis == 0 || n.rank(update) != sizes.len() {
        return Err("expected an update of the cache's rank, and an axis other than the batch".into());
    }
    let outer = [&sizes[..axis], &n.shape(update)[axis..=axis]].concat();
    let starts = n.optional(2).map(|starts| n.along(starts, 0, outer.len())).transpose()?;
    let steps = n.coordinate(&outer, axis)?;
    let steps = n.broadcast(steps, &outer)?;
    let mut indices = n.biased(steps, starts)?;
    if n.choice("mode", &["linear", "circular"])? == "circular" {
        let length = n.dim(Elem::I64, &sizes[axis])?;
        indices = floored_remainder(n, indices, length)?;
    }
    let positions = positions_along(n, &sizes[..=axis], indices, axis)?;
    scatter(n, cache, positions, axis + 1, update)
}

fn reverse_sequence(n: &mut Node) -> Result<Value> {
    let [x, lengths] = n.inputs()?;
    let (shape, time) = (n.shape(x), position(n.int("time_axis")?.unwrap_or(0), 2)?);
    n.expect_equal("`batch_axis`", &n.int("batch_axis")?.unwrap_or(1).into(), &(1 - time).into())?;
    let plane =
        shape.get(..2).ok_or_else(|| format!("expected a batch and a time axis, found {}", n.ty(x)))?;
    let (steps, lengths) = (n.coordinate(plane, time)?, n.along(lengths, 1 - time, 2)?);
    let mirrored = n.sub(lengths, steps).and_then(|left| n.binary_scalar(Binary::Sub, left, 1))?;
    let sources =
        n.binary(Binary::Lt, steps, lengths).and_then(|is_inside| n.select(is_inside, mirrored, steps))?;
    let sources = n.broadcast(sources, plane)?;
    let (positions, rows) = (positions_along(n, plane, sources, time)?, merged(n, x, 2)?);
    n.gather(rows, positions, 0)
}

fn non_zero(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let (flags, shape) = (n.cast(x, Elem::Bool)?, n.shape(x));
    let positions = n.positions_of(flags)?;
    let mut rest = n.unsqueeze(positions, 0)?;
    let mut coordinates = Vec::new();
    for axis in 1..shape.len() {
        let stride = n.dim(Elem::I64, &shape[axis..].iter().product())?;
        let coordinate = n.div(rest, stride)?;
        rest = n.mul(coordinate, stride).and_then(|start| n.sub(rest, start))?;
        coordinates.push(coordinate);
    }
    coordinates.push(if shape.is_empty() { n.slice(rest, 0, 0, 0)? } else { rest });
    n.concat(&coordinates, 0)
}

fn compress(n: &mut Node) -> Result<Value> {
    let [x, condition] = n.inputs()?;
    n.shape_of::<1>("the condition", condition)?;
    let (x, axis) = match n.int("axis")? {
        Some(_) => (x, n.axis(x, 0)?),
        None => (merged(n, x, n.rank(x))?, 0),
    };
    // What lies past the end of either is left out.
    let length = n.shape(condition)[0].minimum(&n.shape(x)[axis]);
    let positions = n.slice(condition, 0, 0, length).and_then(|flags| n.positions_of(flags))?;
    n.gather(x, positions, axis)
}
