//! Linear quantisation, to integers of 2 to 16 bits and back, and products of such integers.

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Unary};
use eggfuse_dialects::quant::{self, Format, Quantized};
use eggfuse_ir::{Attrs, Diagnostic, Dim, Elem, Result, Shape, Value};

use super::linear::with_vectors_as_matrices;
use super::{Node, Operator, many, op};
use crate::onnx::tensors::format_of;

pub(super) const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", quantize).note(NARROW),
    op("DequantizeLinear", dequantize).note(NARROW),
    many("DynamicQuantizeLinear", |n| quantize_dynamically(n, n.input(0)?).map(Vec::from)),
    op("MatMulInteger", |n| {
        let [a, b] = n.inputs()?;
        integer_matmul(n, (a, n.optional(2)), (b, n.optional(3)))
    }),
    op("QLinearMatMul", linear_matmul),
];

const NARROW: &str =
    "integers of 4 and 2 bits can be no inputs or outputs of a graph. No 8-bit or 4-bit floats.";

/// A scale or a zero point, which is for the whole of `x`, for each index of an axis or for each block of one.
fn spread(n: &mut Node, parameter: Value, x: Value) -> Result<Value> {
    let block = n.int("block_size")?.unwrap_or(0);
    let shape = n.shape(x);
    let spread = if n.ty(parameter).element_count() == 1 {
        n.accept(&["axis"]);
        n.reshape(parameter, &[])?
    } else if block > 0 {
        each_of_block(n, parameter, &shape, n.axis(x, 1)?, block)?
    } else {
        n.along(parameter, n.axis(x, 1)?, shape.len())?
    };
    n.fitted(spread, &shape)
}

/// `parameter` with each index of `axis` repeated `block` times, as far as `shape` reaches.
fn each_of_block(n: &mut Node, parameter: Value, shape: &[Dim], axis: usize, block: i64) -> Result<Value> {
    let blocks = n.iota(&shape[axis]).and_then(|indices| n.binary_scalar(Binary::Div, indices, block))?;
    n.gather(parameter, blocks, axis)
}

fn quantize(n: &mut Node) -> Result<Value> {
    // It concerns 8-bit floats alone.
    n.accept(&["saturate"]);
    let [x, scale] = n.inputs()?;
    let zero = n.optional(2);
    let format = n.int("output_dtype")?.and_then(format_of).or(n.format_of_input(2));
    let elem = match format {
        Some(format) => n.gives_narrow(format)?,
        None => n.elem_attribute("output_dtype", zero.map_or(Elem::U8, |zero| n.elem(zero)))?,
    };
    if !elem.is_integer() || elem.bytes() > 2 {
        return Err(Diagnostic::unsupported(format!(
            "unsupported output type {elem}: expected an integer of up to 16 bits"
        )));
    }
    let precision = n.elem_attribute("precision", n.elem(scale))?;
    let (x, scale) = (n.cast(x, precision)?, n.cast(scale, precision)?);
    let scale = spread(n, scale, x)?;
    let zero = zero.map(|zero| spread(n, zero, x)).transpose()?;
    let steps = n.div(x, scale)?;
    saturated(n, steps, zero, elem, format)
}

/// `round(steps) + zero` as `elem`, clamped to the range of `format` or else of `elem`.
pub(super) fn saturated(
    n: &mut Node,
    steps: Value,
    zero: Option<Value>,
    elem: Elem,
    format: Option<&Format>,
) -> Result<Value> {
    let rounded = n.cast(steps, Elem::F32).and_then(|steps| n.unary(Unary::Round, steps))?;
    let zero = zero.map(|zero| n.cast(zero, Elem::F32)).transpose()?;
    let shifted = n.biased(rounded, zero)?;
    let (low, high) = elem.extremes();
    let [low, high] =
        format.map_or([low.to_f64(), high.to_f64()], |format| format.extremes().map(|end| end as f64));
    let clamped = n.chain(shifted, &[(Binary::Max, low), (Binary::Min, high)])?;
    n.cast(clamped, elem)
}

fn dequantize(n: &mut Node) -> Result<Value> {
    let ([x, scale], zero) = (n.inputs()?, n.optional(2));
    let elem = n.elem_attribute("output_dtype", n.elem(scale))?;
    let scale = if elem == n.elem(scale) { scale } else { n.cast(scale, Elem::F32)? };
    let result = match n.int("block_size")?.filter(|&block| block > 0 && n.ty(scale).element_count() != 1) {
        Some(block) => dequantized_blocks(n, Quantized { x, scale, zero }, n.axis(x, 1)?, block)?,
        None => {
            let (scale, zero) = (spread(n, scale, x)?, zero.map(|zero| spread(n, zero, x)).transpose()?);
            dequantized(n, Quantized { x, scale, zero })?
        }
    };
    n.cast(result, elem)
}

/// The parameters broadcast to `x`.
pub(super) fn dequantized(n: &mut Node, parts: Quantized<Value>) -> Result<Value> {
    // A literal is spelled out, so that it folds, and rules see the number.
    if n.builder().function.producer(parts.x).is_some_and(|op| op.is(&prim::CONSTANT)) {
        return quant::dequantized(n.builder(), parts);
    }
    let operands: Vec<Value> = [parts.x, parts.scale].into_iter().chain(parts.zero).collect();
    n.op(&quant::DEQUANTIZE, &operands, Attrs::default())
}

/// Along `axis`, the parameters have one element for each `block` of `x`. The last block may be short.
pub(super) fn dequantized_blocks(
    n: &mut Node,
    parts: Quantized<Value>,
    axis: usize,
    block: i64,
) -> Result<Value> {
    let shape = n.shape(parts.x);
    let blocks = (&shape[axis] + (block - 1)).floor_div(&block.into());
    let (is_ragged, each_block) = (&blocks * block != shape[axis], n.ty(parts.x).with_dim(axis, &blocks));
    let mut parameter = |own: Value| {
        let own = n.expect_shape("the shape of a scale or a zero point", own, each_block.shape())?;
        if is_ragged { each_of_block(n, own, &shape, axis, block) } else { n.unsqueeze(own, axis + 1) }
    };
    let (scale, zero) = (parameter(parts.scale)?, parts.zero.map(parameter).transpose()?);
    let mut split = Shape::from(each_block.shape());
    split.insert(axis + 1, block.into());
    let x = if is_ragged { parts.x } else { n.reshape(parts.x, &split)? };
    dequantized(n, Quantized { x, scale, zero }).and_then(|floats| n.reshape(floats, &shape))
}

/// Maps the range of `x`, widened to include 0, to ui8. Gives the integers, their scale and their zero point.
pub(super) fn quantize_dynamically(n: &mut Node, x: Value) -> Result<[Value; 3]> {
    let axes: Vec<usize> = (0..n.rank(x)).collect();
    // Rows come first, since they can be reduced in parallel, and in the loop that makes them.
    let mut extreme = |reduction: Reduction| {
        let rows = n.reduce(reduction, x, &axes[axes.len().saturating_sub(1)..])?;
        let value = n.reduce(reduction, rows, &axes[..axes.len().saturating_sub(1)])?;
        n.reshape(value, &[]).and_then(|value| n.binary_scalar(reduction.combiner(), value, 0.0))
    };
    let (low, high) = (extreme(Reduction::Min)?, extreme(Reduction::Max)?);
    let is_flat = n.binary(Binary::Eq, low, high)?;
    let one = n.scalar_like(x, 1.0)?;
    let step = n.sub(high, low).and_then(|range| n.binary_scalar(Binary::Div, range, 255.0))?;
    let scale = n.select(is_flat, one, step)?;
    let steps = n.div(x, scale)?;
    let below = n.neg(low).and_then(|depth| n.div(depth, scale))?;
    let zero = saturated(n, below, None, Elem::U8, None)?;
    Ok([saturated(n, steps, Some(zero), Elem::U8, None)?, scale, zero])
}

/// A parameter of the left-hand side `a`. As a vector, it has one element for each row.
fn per_row(n: &mut Node, parameter: Value, a: Value) -> Result<Value> {
    match n.rank(parameter) {
        _ if n.ty(parameter).element_count() == 1 => n.reshape(parameter, &[]),
        1 if n.rank(a) > 1 => n.unsqueeze(parameter, 1),
        _ => Ok(parameter),
    }
}

/// The i32 product of two tensors of 8-bit integers, each with its zero point if it has one.
pub(super) fn integer_matmul(
    n: &mut Node,
    a: (Value, Option<Value>),
    b: (Value, Option<Value>),
) -> Result<Value> {
    with_vectors_as_matrices(n, a.0, b.0, |n, left, right| int_matmul(n, (left, a.1), (right, b.1)))
}

/// The same for matrices.
fn int_matmul(
    n: &mut Node,
    (a, a_zero): (Value, Option<Value>),
    (b, b_zero): (Value, Option<Value>),
) -> Result<Value> {
    let a_zero = a_zero.map(|zero| per_row(n, zero, a)).transpose()?;
    let [a, b] = n.matrices(a, b)?;
    let mut zero_of = |x: Value, zero: Option<Value>| match zero {
        Some(zero) if n.ty(zero).element_count() == 1 => n.reshape(zero, &[]),
        Some(zero) => n.fitted(zero, &n.shape(x)),
        None => n.scalar_like(x, 0),
    };
    let operands = [a, zero_of(a, a_zero)?, b, zero_of(b, b_zero)?];
    n.op(&quant::INT_MATMUL, &operands, Attrs::default())
}

/// The f32 product of what two quantised tensors stand for. Parameters are for all of one, or for each row of `a` and
/// each column of `b`.
pub(super) fn scaled_matmul(n: &mut Node, a: Quantized<Value>, b: Quantized<Value>) -> Result<Value> {
    with_vectors_as_matrices(n, a.x, b.x, |n, left, right| {
        let sums = int_matmul(n, (left, a.zero), (right, b.zero))?;
        let a_scale = per_row(n, a.scale, left)?;
        scaled_sums(n, sums, [a_scale, b.scale])
    })
}

/// Integer sums times the product of two scales, in f32.
pub(super) fn scaled_sums(n: &mut Node, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let (first, second) = (n.cast(scales[0], Elem::F32)?, n.cast(scales[1], Elem::F32)?);
    let scale = n.mul(first, second).and_then(|scale| n.fitted(scale, &n.shape(sums)))?;
    n.cast(sums, Elem::F32).and_then(|sums| n.mul(sums, scale))
}

/// `y` as integers of the type of `zero`.
pub(super) fn requantized(n: &mut Node, y: Value, scale: Value, zero: Value) -> Result<Value> {
    let (scale, zero) = (per_row(n, scale, y)?, per_row(n, zero, y)?);
    let scale = n.cast(scale, Elem::F32).and_then(|scale| n.fitted(scale, &n.shape(y)))?;
    let steps = n.div(y, scale)?;
    saturated(n, steps, Some(zero), n.elem(zero), None)
}

fn linear_matmul(n: &mut Node) -> Result<Value> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, scale, zero] = n.inputs()?;
    let a = Quantized { x: a, scale: a_scale, zero: Some(a_zero) };
    let product = scaled_matmul(n, a, Quantized { x: b, scale: b_scale, zero: Some(b_zero) })?;
    requantized(n, product, scale, zero)
}
