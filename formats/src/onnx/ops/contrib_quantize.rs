//! The operators that ONNX Runtime's quantisers and optimisers write for integer weights.

use eggfuse_dialects::prim::Prim;
use eggfuse_dialects::quant::{self, BLOCK_MULTIPLE, Format, Quantized};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value, attrs};

use super::contrib_attention::attend_to_projections;
use super::linear::{matmul, transposed_if, with_vectors_as_matrices};
use super::quantize::{
    dequantized, dequantized_blocks, integer_matmul, quantize_dynamically, requantized, scaled_matmul,
    scaled_sums,
};
use super::{Node, Operator, many, op, position};

pub(super) const OPERATORS: &[Operator] = &[
    op("DynamicQuantizeMatMul", dynamic_matmul),
    op("MatMulIntegerToFloat", matmul_to_float),
    op("QGemm", gemm),
    many("QAttention", attention).note("as `Attention`."),
    op("MatMulNBits", blocked_matmul).note(
        "2, 4 or 8 bits. `--precision`, and not `accuracy_level`, says whether activations are rounded.",
    ),
    op("GatherBlockQuantized", blocked_gather).note("an index that is out of range is an error."),
];

fn dynamic_matmul(n: &mut Node) -> Result<Value> {
    let [a, b, b_scale] = n.inputs()?;
    let [x, scale, zero] = quantize_dynamically(n, a)?;
    let b = Quantized { x: b, scale: b_scale, zero: n.optional(3) };
    let product = scaled_matmul(n, Quantized { x, scale, zero: Some(zero) }, b)?;
    n.biased(product, n.optional(4))
}

fn matmul_to_float(n: &mut Node) -> Result<Value> {
    let [a, b, a_scale, b_scale] = n.inputs()?;
    let a = Quantized { x: a, scale: a_scale, zero: n.optional(4) };
    let product = scaled_matmul(n, a, Quantized { x: b, scale: b_scale, zero: n.optional(5) })?;
    let bias = n.optional(6).map(|bias| n.cast(bias, Elem::F32)).transpose()?;
    n.biased(product, bias).and_then(|sum| n.cast_like(sum, a_scale))
}

fn gemm(n: &mut Node) -> Result<Value> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = n.inputs()?;
    let (a, b) = (transposed_if(n, "transA", a)?, transposed_if(n, "transB", b)?);
    let sums = integer_matmul(n, (a, Some(a_zero)), (b, Some(b_zero)))
        .and_then(|sums| n.biased(sums, n.optional(6)))?;
    let a_scale = n.scaled(a_scale, n.float("alpha")?.unwrap_or(1.0))?;
    let product = scaled_sums(n, sums, [a_scale, b_scale])?;
    match n.optional(7) {
        Some(scale) => requantized(n, product, scale, n.input(8)?),
        None => Ok(product),
    }
}

fn attention(n: &mut Node) -> Result<Vec<Value>> {
    let [x, weight, bias, x_scale, weight_scale] = n.inputs()?;
    let x = Quantized { x, scale: x_scale, zero: n.optional(6) };
    let product = scaled_matmul(n, x, Quantized { x: weight, scale: weight_scale, zero: n.optional(7) })?;
    let projected = n.cast_like(product, bias).and_then(|product| n.biased(product, Some(bias)))?;
    attend_to_projections(n, projected, [n.optional(5), n.optional(8), None])
}

/// The number of bits in the attribute `bits`, and how such unsigned integers share bytes, if they do.
fn packing(n: &Node) -> Result<(usize, Option<&'static Format>)> {
    match n.int("bits")?.unwrap_or(4) {
        8 => Ok((8, None)),
        bits => match usize::try_from(bits).ok().and_then(|bits| Format::find(bits, false)) {
            Some(format) => Ok((format.bits, Some(format))),
            None => Err(Diagnostic::unsupported(format!("unsupported: integers of {bits} bits"))),
        },
    }
}

/// The first `count` integers in each row of `bytes`.
fn unpacked(n: &mut Node, bytes: Value, format: Option<&Format>, count: &Dim) -> Result<Value> {
    let values = format.map_or(Ok(bytes), |format| n.op(&quant::UNPACK, &[bytes], format.attrs()))?;
    n.slice(values, n.rank(values).saturating_sub(1), 0, count)
}

/// The weights lie as one row for each column of the product, in blocks that are padded to their full size.
fn blocked_matmul(n: &mut Node) -> Result<Value> {
    n.accept(&["accuracy_level"]);
    if n.flag("weight_prepacked", false)? {
        return Err(Diagnostic::unsupported("unsupported: weights that are packed for a GPU"));
    }
    let ([a, bytes, scale], (bits, format)) = (n.inputs()?, packing(n)?);
    let [depth, columns, block] = ["K", "N", "block_size"].map(|name| n.required_int(name));
    let (depth, columns, block) = (Dim::from(depth?), Dim::from(columns?), block?);
    n.expect_size("`K`", &depth).and_then(|()| n.expect_size("`N`", &columns))?;
    if !(1..=1 << 30).contains(&block) || block % BLOCK_MULTIPLE as i64 != 0 {
        return Err(
            format!("expected a `block_size` that is a multiple of {BLOCK_MULTIPLE}, found {block}").into()
        );
    }
    let blocks = depth.ceil_div(&block.into());
    let rows_of = |n: &mut Node, x: Value, width: Dim| n.regrouped(x, &[columns.clone(), width]);
    let bytes = rows_of(n, bytes, &blocks * (block * bits as i64 / 8))?;
    let values = unpacked(n, bytes, format, &depth)?;
    let scale = rows_of(n, scale, blocks.clone())?;
    let zero = match n.optional(3) {
        None => n.filled(Elem::F32, 1i64 << (bits - 1), &n.shape(scale))?,
        Some(zero) if n.elem(zero).is_float() => rows_of(n, zero, blocks)?,
        Some(zero) => {
            let bytes = rows_of(n, zero, (&blocks * bits).ceil_div(&8.into()))?;
            unpacked(n, bytes, format, &blocks)?
        }
    };
    let (scale, zero) = (n.cast(scale, Elem::F32)?, n.cast(zero, Elem::F32)?);
    let [values, scale, zero] = [values, scale, zero].map(|x| n.transpose(x, &[1, 0]));
    let (values, scale, zero, x) = (values?, scale?, zero?, n.cast(a, Elem::F32)?);
    let product = match n.optional(4) {
        // Each row of the weights names its block.
        Some(groups) => {
            let groups = n.slice(groups, 0, 0, &depth)?;
            let (scale, zero) = (n.gather(scale, groups, 0)?, n.gather(zero, groups, 0)?);
            let weights = dequantized(n, Quantized { x: values, scale, zero: Some(zero) })?;
            matmul(n, x, weights)?
        }
        None => with_vectors_as_matrices(n, x, values, |n, x, values| {
            let [x, values] = n.matrices(x, values)?;
            n.op(&quant::WEIGHT_MATMUL, &[x, values, scale, zero], attrs! { block: block })
        })?,
    };
    let bias = n.optional(5).map(|bias| n.cast(bias, Elem::F32)).transpose()?;
    n.biased(product, bias).and_then(|sum| n.cast_like(sum, a))
}

/// A ui8 table holds its integers packed along its last axis, and so do its zero points.
fn blocked_gather(n: &mut Node) -> Result<Value> {
    let ([mut table, indices, scale], mut zero) = (n.inputs()?, n.optional(3));
    let axis_of = |name, default| position(n.int(name)?.unwrap_or(default), n.rank(table));
    let (gathered, blocked) = (axis_of("gather_axis", 0)?, axis_of("quantize_axis", 1)?);
    let (block, (bits, format)) = (n.int("block_size")?.unwrap_or(128), packing(n)?);
    if block <= 0 || n.rank(scale) != n.rank(table) {
        return Err(format!("cannot scale {} by {} in blocks of {block}", n.ty(table), n.ty(scale)).into());
    }
    if n.format_of_input(0).is_none() {
        let last = n.rank(table) - 1;
        table = unpacked(n, table, format, &(&n.shape(table)[last] * (8 / bits)))?;
        zero = Some(match zero {
            Some(zero) => unpacked(n, zero, format, &n.shape(scale)[last])?,
            None => n.filled(Elem::U8, 1i64 << (bits - 1), &n.shape(scale))?,
        });
    }
    let floats = dequantized_blocks(n, Quantized { x: table, scale, zero }, blocked, block)?;
    n.gather(floats, indices, gathered)
}
