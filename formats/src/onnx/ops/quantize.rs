//! Linear quantisation, to integers of 8 or 16 bits and back.

use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Elem, Result, Value};

use super::linear::matmul;
use super::{Node, Operator, many, op};
use crate::onnx::elem_of;

pub(super) const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", quantize),
    op("DequantizeLinear", dequantize),
    many("DynamicQuantizeLinear", quantize_dynamically),
    op("MatMulInteger", integer_matmul).note(EXACT_IN_F32),
];

pub(super) const EXACT_IN_F32: &str = "exact, but computed in f32: it is no faster than a float model.";

/// A sum of this many products of 8-bit differences is below 2^24, so f32 holds it exactly.
const EXACT_DEPTH: i64 = 256;
/// Each exact part of a product takes a few ops, so their number is bounded.
const MAX_DEPTH: i64 = EXACT_DEPTH << 12;

/// A scale or a zero point, which is for the whole of `x`, for each index of an axis or for each block of one.
fn spread(n: &mut Node, parameter: Value, x: Value) -> Result<Value> {
    let block = n.int("block_size")?.unwrap_or(0);
    let shape = n.shape(x);
    let spread = if n.ty(parameter).element_count() == 1 {
        n.accept(&["axis"]);
        n.reshape(parameter, &[])?
    } else if block > 0 {
        let axis = n.axis(x, 1)?;
        let blocks = n.iota(&shape[axis]).and_then(|indices| n.binary_scalar(Binary::Div, indices, block))?;
        n.gather(parameter, blocks, axis)?
    } else {
        n.along(parameter, n.axis(x, 1)?, shape.len())?
    };
    n.fitted(spread, &shape)
}

/// The element type that the attribute `name` asks for, or else `default`.
fn elem_attribute(n: &Node, name: &str, default: Elem) -> Result<Elem> {
    Ok(n.int(name)?.filter(|&data_type| data_type != 0).map_or(Ok(default), elem_of)?)
}

fn quantize(n: &mut Node) -> Result<Value> {
    // It concerns 8-bit floats alone.
    n.accept(&["saturate"]);
    let [x, scale] = n.inputs()?;
    let zero = n.optional(2);
    let elem = elem_attribute(n, "output_dtype", zero.map_or(Elem::U8, |zero| n.elem(zero)))?;
    if !elem.is_integer() || elem.bytes() > 2 {
        return Err(format!("unsupported output type {elem}: expected an integer of 8 or 16 bits").into());
    }
    let precision = elem_attribute(n, "precision", n.elem(scale))?;
    let (x, scale) = (n.cast(x, precision)?, n.cast(scale, precision)?);
    let scale = spread(n, scale, x)?;
    let zero = zero.map(|zero| spread(n, zero, x)).transpose()?;
    let steps = n.div(x, scale)?;
    saturated(n, steps, zero, elem)
}

/// `round(steps) + zero`, clamped to the range of `elem`.
fn saturated(n: &mut Node, steps: Value, zero: Option<Value>, elem: Elem) -> Result<Value> {
    let rounded = n.cast(steps, Elem::F32).and_then(|steps| n.unary(Unary::Round, steps))?;
    let zero = zero.map(|zero| n.cast(zero, Elem::F32)).transpose()?;
    let shifted = n.biased(rounded, zero)?;
    let (low, high) = elem.extremes();
    let clamped = n.chain(shifted, &[(Binary::Max, low.to_f64()), (Binary::Min, high.to_f64())])?;
    n.cast(clamped, elem)
}

/// `x - zero` as f32.
pub(super) fn centred(n: &mut Node, x: Value, zero: Option<Value>) -> Result<Value> {
    let x = n.cast(x, Elem::F32)?;
    zero.map_or(Ok(x), |zero| n.cast(zero, Elem::F32).and_then(|zero| n.sub(x, zero)))
}

fn dequantize(n: &mut Node) -> Result<Value> {
    let [x, scale] = n.inputs()?;
    let elem = elem_attribute(n, "output_dtype", n.elem(scale))?;
    let zero = n.optional(2).map(|zero| spread(n, zero, x)).transpose()?;
    let steps = centred(n, x, zero)?;
    let scale = spread(n, scale, x)?;
    let product = n.cast(scale, Elem::F32).and_then(|scale| n.mul(steps, scale))?;
    n.cast(product, elem)
}

/// Maps the range of `x`, widened to include 0, to ui8.
fn quantize_dynamically(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axes: Vec<usize> = (0..n.rank(x)).collect();
    let mut extreme = |reduction: Reduction| {
        let value = n.reduce(reduction, x, &axes).and_then(|value| n.reshape(value, &[]))?;
        n.binary_scalar(reduction.combiner(), value, 0.0)
    };
    let (low, high) = (extreme(Reduction::Min)?, extreme(Reduction::Max)?);
    let is_flat = n.binary(Binary::Eq, low, high)?;
    let one = n.scalar_like(x, 1.0)?;
    let step = n.sub(high, low).and_then(|range| n.binary_scalar(Binary::Div, range, 255.0))?;
    let scale = n.select(is_flat, one, step)?;
    let steps = n.div(x, scale)?;
    let below = n.neg(low).and_then(|depth| n.div(depth, scale))?;
    let zero = saturated(n, below, None, Elem::U8)?;
    Ok(vec![saturated(n, steps, Some(zero), Elem::U8)?, scale, zero])
}

fn integer_matmul(n: &mut Node) -> Result<Value> {
    let [a, b] = n.inputs()?;
    if n.elem(a).bytes() != 1 || n.elem(b).bytes() != 1 || n.rank(a) == 0 || n.rank(b) == 0 {
        return Err(format!("expected matrices of 8-bit integers, found {} and {}", n.ty(a), n.ty(b)).into());
    }
    // A vector of zero points has one for each row of A.
    let a_zero = match n.optional(2) {
        Some(zero) if n.rank(zero) == 1 && n.rank(a) > 1 => Some(n.unsqueeze(zero, 1)?),
        zero => zero,
    };
    let a = centred(n, a, a_zero)?;
    let b = centred(n, b, n.optional(3))?;
    exact_product(n, a, b)
}

/// The i32 product of matrices that hold differences of 8-bit integers as f32.
pub(super) fn exact_product(n: &mut Node, a: Value, b: Value) -> Result<Value> {
    let (a_axis, b_axis) = (n.rank(a) - 1, n.rank(b).saturating_sub(2));
    let depth = n.expect_equal("the inner size", &n.shape(a)[a_axis], &n.shape(b)[b_axis])?;
    let depth = n.fixed(&depth)?;
    n.expect_at_most("the inner size", &depth.into(), &MAX_DEPTH.into())?;
    let part = |n: &mut Node, start: i64| {
        let size = EXACT_DEPTH.min(depth - start);
        let a = n.slice(a, a_axis, start, size)?;
        let b = n.slice(b, b_axis, start, size)?;
        matmul(n, a, b).and_then(|product| n.cast(product, Elem::I32))
    };
    let first = part(n, 0)?;
    let mut starts = (EXACT_DEPTH..depth).step_by(EXACT_DEPTH as usize);
    starts.try_fold(first, |sum, start| part(n, start).and_then(|product| n.add(sum, product)))
}
