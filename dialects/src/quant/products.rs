//! Products with quantised matrices.

use eggfuse_ir::{
    Attrs, Builder, Dim, Elem, Indexing, Infer, Instance, Key, OpDef, OperandDef, Read, Result, Semantics,
    Type, Types, Value, Values,
};
use smallvec::smallvec;

use super::{Quantized, dequantized};
use crate::nn::conv::{Sliding, conv_type, image_indexing};
use crate::prim::{self, Binary, Prim, product_indexing};
use crate::shapes::expect_broadcasts_to;

/// How many neighbours in a column share a scale. If it is absent, all do.
pub const BLOCK: Key<Option<usize>> = Key::new("block");
/// What a block's size must be a multiple of.
pub const BLOCK_MULTIPLE: usize = 16;

pub static INT_MATMUL: OpDef = OpDef {
    name: "quant.int_matmul",
    doc: "`(a - a_zero) @ (b - b_zero)` for 8-bit integers, in i32, which wraps. `a_zero` has the type of `a` and at \
          most one value for each row, and `b_zero` that of `b` and at most one for each column.",
    operands: &[
        OperandDef::one("a"),
        OperandDef::one("a_zero"),
        OperandDef::one("b"),
        OperandDef::one("b_zero"),
    ],
    infer: infer_int_matmul,
    indexing: |op| product_indexing(op, 2),
    semantics: Semantics::Means(|b, operands, _| {
        let [left, right] = centred(b, operands)?;
        Ok(smallvec![b.matmul(left, right)?])
    }),
    ..OpDef::DEFAULT
};

pub static INT_CONV: OpDef = OpDef {
    name: "quant.int_conv",
    doc: "`nn.conv` of `x - x_zero` with `w - w_zero`, as for `quant.int_matmul`. `x_zero` is one number.",
    operands: &[
        OperandDef::one("x"),
        OperandDef::one("x_zero"),
        OperandDef::one("w"),
        OperandDef::one("w_zero"),
    ],
    attrs: Sliding::ATTRS,
    infer: |op| {
        let [x, x_zero, w, w_zero] = op.tensors()? else { unreachable!("the operands have been counted") };
        let types = conv_type(op, &x.with_elem(Elem::I32), w)?;
        expect_zero_point(x, x_zero, &[Dim::ONE])?;
        expect_zero_point(w, w_zero, w.with_dim(w.rank() - 2, 1).shape())?;
        Ok(types)
    },
    indexing: image_indexing,
    semantics: Semantics::Means(|b, operands, attrs| {
        let [x, w] = centred(b, operands)?;
        Ok(smallvec![Sliding::of(attrs).convolve(b, x, w, false)?])
    }),
    ..OpDef::DEFAULT
};

pub static WEIGHT_MATMUL: OpDef = OpDef {
    name: "quant.weight_matmul",
    doc: "`x @ ((w - zero) scale)`, where `w` holds 8-bit integers and the others f32. `scale` has a row for each \
          `block` rows of `w`, a multiple of 16, or else one for all. `zero` broadcasts as `scale` does.",
    operands: &[
        OperandDef::one("x"),
        OperandDef::one("w"),
        OperandDef::one("scale"),
        OperandDef::one("zero"),
    ],
    attrs: &[BLOCK.def()],
    infer: infer_weight_matmul,
    indexing: weight_indexing,
    semantics: Semantics::Means(weight_matmul),
    ..OpDef::DEFAULT
};

/// Both sides of a product of integers, less their zero points, in i32.
fn centred(b: &mut Builder<'_>, operands: &[Value]) -> Result<[Value; 2]> {
    let wide = operands.iter().map(|&x| b.cast(x, Elem::I32)).collect::<Result<Values>>()?;
    Ok([b.sub(wide[0], wide[1])?, b.sub(wide[2], wide[3])?])
}

fn weight_indexing(op: &Instance<'_>) -> Indexing {
    let mut map = product_indexing(op, 1);
    // With blocks, it matters where along the depth an element lies.
    for (at, ty) in op.operands.iter().enumerate().filter(|_| BLOCK.of(op.attrs).is_some()) {
        map = map.reading(at, ty.rank().checked_sub(if at == 0 { 1 } else { 2 }), |_| Read::Unknown);
    }
    map
}

/// The type of a product of `a` and `b` that is computed in `elem`.
pub(super) fn product_type(a: &Type, b: &Type, elem: Elem) -> Result<Types, String> {
    let operands = &[a.with_elem(elem), b.with_elem(elem)];
    (prim::MATMUL.infer)(&Infer { operands, attrs: &Attrs::default(), declared: &[], regions: &[] })
}

fn expect_bytes(ty: &Type) -> Result<(), String> {
    match ty.elem() {
        Elem::I8 | Elem::U8 => Ok(()),
        _ => Err(format!("expected 8-bit integers, found {ty}")),
    }
}

fn infer_int_matmul(op: &Infer<'_>) -> Result<Types, String> {
    let [a, a_zero, b, b_zero] = op.tensors()? else { unreachable!("the operands have been counted") };
    let types = product_type(a, b, Elem::I32)?;
    for (x, zero, depth) in [(a, a_zero, a.rank() - 1), (b, b_zero, b.rank() - 2)] {
        expect_zero_point(x, zero, x.with_dim(depth, 1).shape())?;
    }
    Ok(types)
}

/// `x` holds bytes, and `zero` those of the same type, in a shape that broadcasts to `most`.
fn expect_zero_point(x: &Type, zero: &Type, most: &[Dim]) -> Result<(), String> {
    expect_bytes(x)?;
    if zero.elem() != x.elem() {
        return Err(format!("expected a zero point of {} for {x}, found {zero}", x.elem()));
    }
    expect_broadcasts_to("a zero point", zero, most)
}

fn infer_weight_matmul(op: &Infer<'_>) -> Result<Types, String> {
    let [x, w, scale, zero] = op.tensors()? else { unreachable!("the operands have been counted") };
    expect_bytes(w)?;
    if let Some(other) = [x, scale, zero].into_iter().find(|ty| ty.elem() != Elem::F32) {
        return Err(format!("expected f32, found {other}"));
    }
    let (types, depth) = (product_type(x, w, Elem::F32)?, w.rank() - 2);
    let blocks = match BLOCK.of(op.attrs) {
        None => Dim::ONE,
        Some(block) if block > 0 && block.is_multiple_of(BLOCK_MULTIPLE) => {
            (&w.shape()[depth] + (block - 1)).floor_div(&block.into())
        }
        Some(block) => {
            return Err(format!("expected a block that is a multiple of {BLOCK_MULTIPLE}, found {block}"));
        }
    };
    if *scale.shape().iter().rev().nth(1).unwrap_or(&Dim::ONE) != blocks {
        return Err(format!("expected a scale with a row for each of {blocks} blocks, found {scale}"));
    }
    let each_block = w.with_dim(depth, blocks);
    expect_broadcasts_to("the scale", scale, each_block.shape())?;
    expect_broadcasts_to("the zero point", zero, each_block.shape())?;
    Ok(types)
}

fn weight_matmul(b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs) -> Result<Values> {
    let (x, w) = (operands[0], operands[1]);
    let mut each_row = |parameter: Value| {
        let axis = b.rank(parameter).checked_sub(2).filter(|&axis| b.shape(parameter)[axis] != 1);
        let Some((axis, block)) = axis.zip(BLOCK.of(attrs)) else { return Ok(parameter) };
        let rows = b.iota(&b.shape(w)[b.rank(w) - 2])?;
        let blocks = b.binary_scalar(Binary::Div, rows, block as i64)?;
        b.gather(parameter, blocks, axis)
    };
    let (scale, zero) = (each_row(operands[2])?, each_row(operands[3])?);
    let weights = dequantized(b, Quantized { x: w, scale, zero: Some(zero) })?;
    Ok(smallvec![b.matmul(x, weights)?])
}
