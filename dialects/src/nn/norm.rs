//! Ops that normalise along axes.

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Builder, Infer, OpDef, OperandDef, Result, Semantics, Types, Value,
};
use smallvec::smallvec;

use super::widened;
use crate::prim::{Binary, Prim, Reduction};
use crate::shapes::{expect_axes, expect_axis, expect_broadcasts_to, expect_float, expect_same_elem};

const NORM_ATTRS: &[AttrDef] =
    &[AttrDef::required("axes", AttrKind::Indices), AttrDef::required("epsilon", AttrKind::Float)];

pub static RMS_NORM: OpDef = OpDef {
    name: "nn.rms_norm",
    doc: "`x / √(mean(x²) + epsilon) weight`, with the mean over `axes`. `weight` broadcasts to `x`.",
    operands: &[OperandDef::one("x"), OperandDef::optional("weight")],
    attrs: NORM_ATTRS,
    infer: infer_norm,
    semantics: Semantics::Means(|b, operands, attrs| {
        widened(b, operands, |b, wide| scale_by_rms(b, wide[0], &wide[1..], attrs))
    }),
    ..OpDef::DEFAULT
};

pub static LAYER_NORM: OpDef = OpDef {
    name: "nn.layer_norm",
    doc: "`(x - mean) / √(variance + epsilon) weight + bias` over `axes`, with the variance taken in a second pass. \
          `weight` and `bias` broadcast to `x`.",
    operands: &[OperandDef::one("x"), OperandDef::optional("weight"), OperandDef::optional("bias")],
    attrs: NORM_ATTRS,
    infer: infer_norm,
    semantics: Semantics::Means(|b, operands, attrs| {
        widened(b, operands, |b, wide| {
            let mean = b.reduce(Reduction::Mean, wide[0], &attrs.indices("axes"))?;
            let centred = b.sub(wide[0], mean)?;
            scale_by_rms(b, centred, &wide[1..], attrs)
        })
    }),
    ..OpDef::DEFAULT
};

pub static SOFTMAX: OpDef = OpDef {
    name: "nn.softmax",
    doc: "`exp(x - max) / sum(exp(x - max))` along `axis`.",
    operands: &[OperandDef::one("x")],
    attrs: &[AttrDef::required("axis", AttrKind::Index)],
    infer: |op| {
        let x = op.tensor(0)?;
        expect_float(x)?;
        expect_axis(x, op.attrs.index("axis"))?;
        Ok(smallvec![x.clone()])
    },
    semantics: Semantics::Means(|b, operands, attrs| {
        widened(b, operands, |b, wide| softmax(b, wide[0], attrs.index("axis")))
    }),
    ..OpDef::DEFAULT
};

fn infer_norm(op: &Infer<'_>) -> Result<Types, String> {
    let x = op.tensor(0)?;
    expect_float(x)?;
    expect_same_elem(op.operands)?;
    expect_axes(x, &op.attrs.indices("axes"))?;
    for (index, name) in (1..op.operands.len()).zip(["the weight", "the bias"]) {
        expect_broadcasts_to(name, op.tensor(index)?, x.shape())?;
    }
    Ok(smallvec![x.clone()])
}

/// Divides by the root mean square, then applies the weight and the bias in `affine`.
fn scale_by_rms(b: &mut Builder<'_>, x: Value, affine: &[Value], attrs: &Attrs) -> Result<Value> {
    let square = b.mul(x, x)?;
    let mean_square = b.reduce(Reduction::Mean, square, &attrs.indices("axes"))?;
    let padded = b.binary_scalar(Binary::Add, mean_square, attrs.float("epsilon"))?;
    let rms = b.sqrt(padded)?;
    let normal = divide_rows(b, x, rms)?;
    affine
        .iter()
        .zip([Binary::Mul, Binary::Add])
        .try_fold(normal, |y, (&operand, op)| b.binary(op, y, operand))
}

pub(super) fn softmax(b: &mut Builder<'_>, x: Value, axis: usize) -> Result<Value> {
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
