//! Operators that make tensors from attributes and shapes.

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Dim, Elem, Result, Tensor, Value};

use super::{Node, Operator, op, position};
use crate::onnx::elem_of;

pub(super) const OPERATORS: &[Operator] = &[
    op("Constant", constant).note("no strings or sparse tensors."),
    op("ConstantOfShape", constant_of_shape),
    op("Shape", shape),
    op("Size", |n| n.dim(Elem::I64, &n.ty(n.input(0)?).element_count())),
    op("Range", range),
    op("EyeLike", eye_like),
    op("Trilu", triangle),
    op("OneHot", one_hot),
];

fn constant(n: &mut Node) -> Result<Value> {
    let tensor = if let Some(value) = n.stored("value")? {
        return Ok(value);
    } else if let Some(value) = n.int("value_int")? {
        Tensor::from_values(Elem::I64, &[], &[value])
    } else if let Some(values) = n.ints("value_ints")? {
        Tensor::from_values(Elem::I64, &[values.len()], values)
    } else if let Some(value) = n.float("value_float")? {
        Tensor::from_values(Elem::F32, &[], &[value])
    } else if let Some(values) = n.floats("value_floats")? {
        Tensor::from_values(Elem::F32, &[values.len()], &values)
    } else {
        Err("expected a dense tensor of numbers, found strings, a sparse tensor or nothing".into())
    };
    n.constant(&tensor?)
}

fn constant_of_shape(n: &mut Node) -> Result<Value> {
    let shape = n.dims_of(n.input(0)?)?;
    shape.iter().try_for_each(|size| n.expect_size("each size", size))?;
    let value = match n.stored("value")? {
        Some(value) => n.regrouped(value, &[])?,
        None => n.scalar(Elem::F32, 0.0)?,
    };
    n.broadcast(value, &shape)
}

fn shape(n: &mut Node) -> Result<Value> {
    let shape = n.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let clamped = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = clamped(n.int("start")?.unwrap_or(0));
    let end = clamped(n.int("end")?.unwrap_or(rank));
    let dims = &shape[start..end.max(start)];
    n.dims(&[dims.len()], dims)
}

fn range(n: &mut Node) -> Result<Value> {
    let [start, limit, delta] = n.inputs()?;
    let count = range_length(n, [start, limit, delta])?;
    let elem = n.elem(start);
    let stash = n.stash_type()?;
    let wide = if elem.is_half() { stash.widened() } else { elem };
    let steps = n.iota(count)?;
    let mut values = n.cast(steps, wide)?;
    for (op, operand, neutral) in [(Binary::Mul, delta, Dim::ONE), (Binary::Add, start, Dim::ZERO)] {
        if n.known_dims(operand) != Some(vec![neutral]) {
            let operand = n.regrouped(operand, &[])?;
            let operand = n.cast(operand, wide)?;
            values = n.binary(op, values, operand)?;
        }
    }
    n.cast(values, elem)
}

fn range_length(n: &mut Node, operands: [Value; 3]) -> Result<Dim> {
    let zero_step = || "expected a step other than 0".into();
    if n.elem(operands[0]).is_float() && operands.iter().any(|&x| n.known_dims(x).is_none()) {
        let [start, limit, delta] = operands.map(|x| n.regrouped(x, &[]).and_then(|x| n.cast(x, Elem::F64)));
        let (delta, span) = (delta?, n.sub(limit?, start?)?);
        let count = n.div(span, delta).and_then(|steps| n.unary(Unary::Ceil, steps))?;
        let count = n.binary_scalar(Binary::Max, count, 0)?;
        // A step of 0 gives no size, which sends the call to the check below.
        let (is_stuck, none) = (n.binary_scalar(Binary::Eq, delta, 0)?, n.scalar(Elem::F64, -1)?);
        let count = n.select(is_stuck, none, count)?;
        if let Some(count) = n.found_size(count)? {
            return Ok(count);
        }
        let mut number = |x: Value| -> Result<f64> {
            let scalar = n.regrouped(x, &[])?;
            Ok(n.tensor_of(scalar)?.get(0).to_f64())
        };
        let start = number(operands[0])?;
        let limit = number(operands[1])?;
        let delta = number(operands[2])?;
        if delta == 0.0 {
            return Err(zero_step());
        }
        let count = ((limit - start) / delta).ceil().max(0.0);
        return Ok((count as i64).into());
    }
    let start = n.dim_of(operands[0])?;
    let limit = n.dim_of(operands[1])?;
    let step = n.int_of(operands[2])?;
    let delta = Dim::from(step);
    let (span, stride) = match step {
        0 => return Err(zero_step()),
        1.. => (limit - start, delta),
        _ => (start - limit, -&delta),
    };
    Ok(if n.assume_at_most(&Dim::ZERO, &span) { span.ceil_div(&stride) } else { Dim::ZERO })
}

/// The last two coordinates of `x`, with `offset` added to the row.
fn diagonal(n: &mut Node, x: Value, offset: Option<Value>) -> Result<(Value, Value)> {
    let shape = n.shape(x);
    let plane = shape.last_chunk::<2>().ok_or_else(|| format!("expected a matrix, found {}", n.ty(x)))?;
    let (row, column) = (n.coordinate(plane, 0)?, n.coordinate(plane, 1)?);
    let offset = offset.map(|offset| n.regrouped(offset, &[])).transpose()?;
    Ok((n.biased(row, offset)?, column))
}

fn eye_like(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let offset = n.scalar(Elem::I64, n.int("k")?.unwrap_or(0))?;
    let (row, column) = diagonal(n, x, Some(offset))?;
    let ones = n.binary(Binary::Eq, row, column)?;
    n.cast(ones, n.int("dtype")?.map_or(Ok(n.elem(x)), elem_of)?)
}

fn triangle(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let (row, column) = diagonal(n, x, n.optional(1))?;
    let (low, high) = if n.flag("upper", true)? { (row, column) } else { (column, row) };
    let is_kept = n.binary(Binary::Le, low, high)?;
    let zero = n.scalar_like(x, 0)?;
    n.select(is_kept, x, zero)
}

fn one_hot(n: &mut Node) -> Result<Value> {
    let [indices, depth, values] = n.inputs()?;
    let axis = position(n.int("axis")?.unwrap_or(-1), n.rank(indices) + 1)?;
    let indices = n.cast(indices, Elem::I64)?;
    let depth = n.cast(depth, Elem::I64)?;
    let mut indices = n.unsqueeze(indices, axis)?;
    let depth = n.dim_of(depth)?;
    n.expect_size("the depth", &depth)?;
    if n.opset >= 11 {
        let is_negative = n.binary_scalar(Binary::Lt, indices, 0)?;
        let depth = n.dim(Elem::I64, &depth)?;
        let wrapped = n.add(indices, depth)?;
        indices = n.select(is_negative, wrapped, indices)?;
    }
    let classes = n.coordinate(n.ty(indices).with_dim(axis, depth).shape(), axis)?;
    let is_hot = n.binary(Binary::Eq, indices, classes)?;
    let values = n.expect_shape("the shape of the values", values, &[2.into()])?;
    let (off, on) = (n.slice(values, 0, 0, 1)?, n.slice(values, 0, 1, 1)?);
    n.select(is_hot, on, off)
}
