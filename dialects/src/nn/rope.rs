//! Rotary position embedding.

use eggfuse_ir::{
    Attrs, Builder, Dim, Indexing, Infer, Key, OpDef, Result, Semantics, Types, Value, operands,
};
use smallvec::smallvec;

use super::widened;
use crate::prim::{Prim, Slice};
use crate::shapes::{expect_broadcasts_to, expect_float, expect_same_elem};

operands! { pub struct Rotation { x, cos, sin } }
const INTERLEAVED: Key<bool> = Key::new("interleaved");

pub static ROPE: OpDef = OpDef {
    name: "nn.rope",
    doc: "`x cos + rotate(x) sin`, where `rotate` turns each pair `(a, b)` into `(-b, a)`. A pair is one element \
          from each half of the last axis, or two neighbours if `interleaved`. The tables have an entry for every \
          element rotated; if they are narrower than `x`, the rest of it passes through.",
    operands: Rotation::OPERANDS,
    attrs: &[INTERLEAVED.def()],
    infer,
    indexing: |op| Indexing::along(op, op.rank() - 1),
    semantics: Semantics::Means(|b, operands, attrs| widened(b, operands, &|b, wide| rope(b, wide, attrs))),
    ..OpDef::DEFAULT
};

fn infer(op: &Infer<'_>) -> Result<Types, String> {
    let Rotation { x, cos, sin } = &Rotation::of(op.tensors()?);
    expect_float(x)?;
    expect_same_elem(op.operands)?;
    let (Some(width), Some(rotated)) = (x.shape().last(), cos.shape().last()) else {
        return Err(format!("expected operands of rank 1 or more, found {x} and {cos}"));
    };
    if sin.shape().last() != Some(rotated)
        || rotated.exact_div(&2.into()).is_none()
        || !rotated.is_at_most(width)
    {
        return Err(format!("expected tables of one even width up to {width}, found {cos} and {sin}"));
    }
    let part = x.with_dim(x.rank() - 1, rotated);
    expect_broadcasts_to("cos", cos, part.shape())?;
    expect_broadcasts_to("sin", sin, part.shape())?;
    Ok(smallvec![x.clone()])
}

fn rope(b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs) -> Result<Value> {
    let Rotation { x, cos, sin } = Rotation::of(operands);
    let interleaved = INTERLEAVED.of(attrs);
    let last = b.rank(x) - 1;
    let width = b.shape(x)[last].clone();
    let rotated = b.shape(cos)[b.rank(cos) - 1].clone();
    let pairs = rotated.floor_div(&2.into());
    let (second_start, step) = if interleaved { (Dim::ONE, 2) } else { (pairs.clone(), 1) };
    let mut members = |value: Value| -> Result<(Value, Value)> {
        let first = Slice { axis: b.rank(value) - 1, start: Dim::ZERO, size: pairs.clone(), step };
        let second = Slice { start: second_start.clone(), ..first.clone() };
        Ok((b.strided_slice(value, &first)?, b.strided_slice(value, &second)?))
    };
    let ((x0, x1), (cos0, cos1), (sin0, sin1)) = (members(x)?, members(cos)?, members(sin)?);
    let products = [b.mul(x0, cos0)?, b.mul(x1, sin0)?, b.mul(x1, cos1)?, b.mul(x0, sin1)?];
    let mut parts = vec![b.sub(products[0], products[1])?, b.add(products[2], products[3])?];
    if interleaved {
        let columns = [b.unsqueeze(parts[0], last + 1)?, b.unsqueeze(parts[1], last + 1)?];
        let zipped = b.concat(&columns, last + 1)?;
        parts = vec![b.reshape(zipped, b.ty(x).with_dim(last, &rotated).shape())?];
    }
    if rotated != width {
        parts.push(b.slice(x, last, &rotated, &width - &rotated)?);
    }
    b.concat(&parts, last)
}
