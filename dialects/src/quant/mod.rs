//! The `quant` dialect: integers that stand for floats. Each op is defined by its expansion into `prim`.

mod blocks;
mod formats;
mod products;

use eggfuse_ir::{
    Builder, Dialect, Indexing, Infer, OpDef, OpKind, Result, Semantics, Types, Value, operands,
};
use smallvec::smallvec;

pub(crate) use blocks::BLOCK_FORMAT;
pub use blocks::{BLOCK_FORMATS, BLOCK_MATMUL, BlockFormat, BlockReader, DECODE};
pub use formats::{FORMATS, Format, UNPACK};
pub use products::{BLOCK, BLOCK_MULTIPLE, INT_CONV, INT_MATMUL, WEIGHT_MATMUL};

use crate::prim::Prim;
use crate::shapes::{expect_broadcasts_to, expect_float};

pub static DIALECT: Dialect = Dialect {
    name: "quant",
    doc: "Integers that stand for floats. Each op means its expansion into `prim`.",
    tables: &[&[&UNPACK, &DEQUANTIZE, &DECODE, &INT_MATMUL, &WEIGHT_MATMUL, &BLOCK_MATMUL, &INT_CONV]],
    declare: None,
};

/// The ops that rules find.
pub const PRODUCTS: [OpKind; 4] = [&INT_MATMUL, &INT_CONV, &WEIGHT_MATMUL, &BLOCK_MATMUL];

operands! { pub struct Quantized { x, scale; zero } }

pub static DEQUANTIZE: OpDef = OpDef {
    name: "quant.dequantize",
    doc: "`(x - zero) scale`, in the type of `scale`. `x` holds integers, and the others broadcast to it. For a scale \
          for each block, give the blocks an axis of their own.",
    operands: Quantized::OPERANDS,
    infer: infer_dequantize,
    indexing: Indexing::broadcast,
    semantics: Semantics::Means(|b, operands, _| Ok(smallvec![dequantized(b, Quantized::of(operands))?])),
    ..OpDef::DEFAULT
};

fn infer_dequantize(op: &Infer<'_>) -> Result<Types, String> {
    let Quantized { x, scale, zero } = Quantized::of(op.tensors()?);
    if !x.elem().is_integer() {
        return Err(format!("expected integers, found {x}"));
    }
    expect_float(&scale)?;
    expect_broadcasts_to("the scale", &scale, x.shape())?;
    zero.map_or(Ok(()), |zero| expect_broadcasts_to("the zero point", &zero, x.shape()))?;
    Ok(smallvec![x.with_elem(scale.elem())])
}

/// What [`DEQUANTIZE`] means. 16-bit floats are rounded once.
pub fn dequantized(b: &mut Builder<'_>, Quantized { x, scale, zero }: Quantized<Value>) -> Result<Value> {
    let (elem, wide) = (b.elem(scale), b.elem(scale).widened());
    let x = b.cast(x, wide)?;
    let steps = zero.map_or(Ok(x), |zero| b.cast(zero, wide).and_then(|zero| b.sub(x, zero)))?;
    let product = b.cast(scale, wide).and_then(|scale| b.mul(steps, scale))?;
    b.cast(product, elem)
}
