//! Ops that put the last axis in order. Ties keep their order, and NaN is the greatest.

use std::cmp::Ordering;

use eggfuse_ir::{
    Dim, Elem, Eval, Indexing, Infer, Key, OpDef, OperandDef, Semantics, TensorMut, TensorRef, Types,
    attributes,
};
use smallvec::smallvec;

use super::elementwise::broadcast_type;
use crate::shapes::expect_axis;

const DESCENDING: Key<bool> = Key::new("descending");

attributes! { pub struct TopK { k: Dim, smallest: bool } }

pub static ARGSORT: OpDef = OpDef {
    name: "prim.argsort",
    doc: "The i64 indices that sort the last axis. Ties keep their order, and NaN is the greatest.",
    operands: &[OperandDef::one("x")],
    attrs: &[DESCENDING.def()],
    infer: |op| expect_axis(op.tensor(0)?, 0).and_then(|_| broadcast_type(op, Elem::I64)),
    indexing: |op| Indexing::along(op, op.rank() - 1),
    cost: 64,
    semantics: Semantics::Eval(|op, out| Ok(eval_argsort(op, &mut out[0])?)),
    ..OpDef::DEFAULT
};

pub static TOP_K: OpDef = OpDef {
    name: "prim.top_k",
    doc: "The `k` greatest or `smallest` elements on the last axis, in the order of `prim.argsort`, and their i64 \
          indices.",
    operands: &[OperandDef::one("x")],
    attrs: TopK::ATTRS,
    infer: infer_top_k,
    indexing: |op| Indexing::along(op, op.rank() - 1),
    cost: 4,
    semantics: Semantics::Eval(|op, out| Ok(eval_top_k(op, out)?)),
    ..OpDef::DEFAULT
};

impl TopK {
    /// Fails unless `k` elements can be taken from a row of `length`.
    pub fn check(k: usize, length: usize) -> Result<(), String> {
        if k <= length {
            Ok(())
        } else {
            Err(format!("cannot take {k} elements from an axis of size {length}"))
        }
    }
}

fn infer_top_k(op: &Infer<'_>) -> Result<Types, String> {
    let (x, TopK { k, .. }) = (op.tensor(0)?, TopK::of(op.attrs));
    expect_axis(x, 0)?;
    if let (Some(k), Some(length)) = (k.as_usize(), x.shape()[x.rank() - 1].as_usize()) {
        TopK::check(k, length)?;
    }
    let values = x.with_dim(x.rank() - 1, k);
    let indices = values.with_elem(Elem::I64);
    Ok(smallvec![values, indices])
}

/// Which of elements `i` and `j` of `x` comes first.
fn order(x: TensorRef<'_>, i: usize, j: usize, descending: bool) -> Ordering {
    let (a, b) = (x.get(i), x.get(j));
    let order = a.compare(b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    (if descending { order.reverse() } else { order }).then(i.cmp(&j))
}

/// Sorts within the result's own bytes, so that a warm run allocates nothing.
fn eval_argsort(op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
    let (x, descending) = (op.operands[0], DESCENDING.of(op.attrs));
    let length = x.sizes[x.sizes.len() - 1].max(1);
    for (row, indices) in out.data.as_chunks_mut::<8>().0.chunks_exact_mut(length).enumerate() {
        indices.iter_mut().zip(0u64..).for_each(|(bytes, index)| *bytes = index.to_le_bytes());
        let place = |index: &[u8; 8]| row * length + u64::from_le_bytes(*index) as usize;
        indices.sort_unstable_by(|i, j| order(x, place(i), place(j), descending));
    }
    Ok(())
}

fn eval_top_k(op: &Eval<'_>, out: &mut [TensorMut<'_>]) -> Result<(), String> {
    let (x, smallest) = (op.operands[0], TopK::of(op.attrs).smallest);
    let [values, indices] = out else { unreachable!("inference gives two results") };
    let (last, bytes) = (x.sizes.len() - 1, x.elem.bytes());
    let (k, length) = (values.sizes[last], x.sizes[last]);
    TopK::check(k, length)?;
    for row in 0..values.len().checked_div(k).unwrap_or(0) {
        let mut places: Vec<usize> = (row * length..(row + 1) * length).collect();
        places.sort_unstable_by(|&i, &j| order(x, i, j, !smallest));
        for (to, from) in (row * k..(row + 1) * k).zip(places) {
            values.data[to * bytes..][..bytes].copy_from_slice(&x.data[from * bytes..][..bytes]);
            indices.set(to, ((from - row * length) as i64).into());
        }
    }
    Ok(())
}
