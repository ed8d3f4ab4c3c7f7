//! Ops that normalise along axes.

use eggfuse_ir::{
    AXES, AXIS, Attrs, Builder, Indexing, Infer, Key, OpDef, OperandDef, Read, Result, Semantics, Types,
    Value, operands,
};
use smallvec::smallvec;

use super::widened;
use crate::prim::{Binary, Prim, Reduction};
use crate::shapes::{expect_axes, expect_axis, expect_broadcasts_to, expect_float, expect_same_elem};

operands! { pub struct Affine { x; weight, bias } }
pub const EPSILON: Key<f64> = Key::new("epsilon");

const NORM: OpDef = OpDef {
    attrs: &[AXES.def(), EPSILON.def()],
    infer: infer_norm,
    indexing: |op| Indexing::broadcast(op).reading(0, AXES.of(op.attrs), Read::Along),
    ..OpDef::DEFAULT
};

pub static RMS_NORM: OpDef = OpDef {
    name: "nn.rms_norm",
    doc: "`x / √(mean(x²) + epsilon) weight`, with the mean over `axes`. `weight` broadcasts to `x`.",
    operands: Affine::OPERANDS.split_at(2).0,
    semantics: Semantics::Means(|b, operands, attrs| {
        widened(b, operands, &|b, wide| scale_by_rms(b, Affine::of(wide), attrs))
    }),
    ..NORM
};

pub static LAYER_NORM: OpDef = OpDef {
    name: "nn.layer_norm",
    doc: "`(x - mean) / √(variance + epsilon) weight + bias` over `axes`, with the variance taken in a second pass. \
          `weight` and `bias` broadcast to `x`.",
    operands: Affine::OPERANDS,
    semantics: Semantics::Means(|b, operands, attrs| {
        widened(b, operands, &|b, wide| {
            let mean = b.reduce(Reduction::Mean, wide[0], &AXES.of(attrs))?;
            let x = b.sub(wide[0], mean)?;
            scale_by_rms(b, Affine { x, ..Affine::of(wide) }, attrs)
        })
    }),
    ..NORM
};

pub static SOFTMAX: OpDef = OpDef {
    name: "nn.softmax",
    doc: "`exp(x - max) / sum(exp(x - max))` along `axis`.",
    operands: &[OperandDef::one("x")],
    attrs: &[AXIS.def()],
    infer: |op| {
        let x = op.tensor(0)?;
        expect_float(x)?;
        expect_axis(x, AXIS.of(op.attrs))?;
        Ok(smallvec![x.clone()])
    },
    indexing: |op| Indexing::along(op, AXIS.of(op.attrs)),
    semantics: Semantics::Means(|b, operands, attrs| {
        widened(b, operands, &|b, wide| softmax(b, wide[0], AXIS.of(attrs)))
    }),
    ..OpDef::DEFAULT
};

fn infer_norm(op: &Infer<'_>) -> Result<Types, String> {
    let x = op.tensor(0)?;
    expect_float(x)?;
    expect_same_elem(op.operands)?;
    expect_axes(x, &AXES.of(op.attrs))?;
    for (index, name) in (1..op.operands.len()).zip(["the weight", "the bias"]) {
        expect_broadcasts_to(name, op.tensor(index)?, x.shape())?;
    }
    Ok(smallvec![x.clone()])
}

/// Divides by the root mean square, then applies the weight and the bias.
fn scale_by_rms(
    b: &mut Builder<'_>,
    Affine { x, weight, bias }: Affine<Value>,
    attrs: &Attrs,
) -> Result<Value> {
    let square = b.mul(x, x)?;
    let mean_square = b.reduce(Reduction::Mean, square, &AXES.of(attrs))?;
    let padded = b.binary_scalar(Binary::Add, mean_square, EPSILON.of(attrs))?;
    let rms = b.sqrt(padded)?;
    let normal = divide_rows(b, x, rms)?;
    let weighted = weight.map_or(Ok(normal), |weight| b.mul(normal, weight))?;
    bias.map_or(Ok(weighted), |bias| b.add(weighted, bias))
}

fn softmax(b: &mut Builder<'_>, x: Value, axis: usize) -> Result<Value> {
    let max = b.reduce(Reduction::Max, x, &[axis])?;
    let shifted = b.sub(x, max)?;
    let exp = b.exp(shifted)?;
    let sum = b.reduce(Reduction::Sum, exp, &[axis])?;
    divide_rows(b, exp, sum)
}

/// One division for each row, rather than for each element.
fn divide_rows(b: &mut Builder<'_>, x: Value, divisor: Value) -> Result<Value> {
    let one = b.scalar(b.elem(x), 1.0)?;
    let reciprocal = b.div(one, divisor)?;
    b.mul(x, reciprocal)
}
