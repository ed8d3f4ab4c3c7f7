//! Attention over sequences that lie end to end, without their padding.

use eggfuse_ir::{
    Attrs, Builder, Dim, Elem, Indexing, Infer, OpDef, OperandDef, Result, Semantics, Type, Types, Value,
    Values, attrs,
};
use smallvec::smallvec;

use super::{ATTENTION, Attention};
use crate::prim::{self, Binary, Prim};
use crate::shapes::{expect_axis, with_rank};

pub static PACKED_ATTENTION: OpDef = OpDef {
    name: "nn.packed_attention",
    doc: "`nn.attention` on each of `B` sequences. The rows of `q: [.., N, D]` and of the result are, in order, those \
          that `queries: [B, S]` marks as present, and `keys: [B, T]` says the same of `k` and `v`. An absent row \
          counts as zeros, and so is for the masks to hide. `more` broadcasts to `[.., B, S, T]`.",
    operands: &[
        OperandDef::one("q"),
        OperandDef::one("k"),
        OperandDef::one("v"),
        OperandDef::one("queries"),
        OperandDef::one("keys"),
        OperandDef::variadic("more"),
    ],
    attrs: Attention::ATTRS,
    infer,
    indexing: Indexing::unknown,
    semantics: Semantics::Means(means),
    ..OpDef::DEFAULT
};

/// The operands of a [`PACKED_ATTENTION`] that say which rows are present.
pub const PRESENCE: std::ops::Range<usize> = 3..5;

/// For each of the flags in `present`, its place among those that are true; or `rows`, if it has none below that.
pub fn places(b: &mut Builder<'_>, present: Value, rows: &Dim) -> Result<Value> {
    let shape = b.shape(present);
    let list = b.reshape(present, &[shape.iter().product()])?;
    let counts =
        b.cast(list, Elem::I64).and_then(|ones| b.op(&prim::CUMSUM, &[ones], attrs! { axis: 0usize }))?;
    let (place, none) = (b.binary_scalar(Binary::Sub, counts, 1)?, b.dims(&[], std::slice::from_ref(rows))?);
    let place = b.binary(Binary::Min, place, none).and_then(|place| b.select(list, place, none))?;
    b.reshape(place, &shape)
}

/// As a gather, where the index just past the end of `axis` gives zeros.
pub fn gather_or_zero(b: &mut Builder<'_>, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let (zero, row) = (b.scalar(b.elem(x), 0)?, b.ty(x).with_dim(axis, 1));
    let zeros = b.broadcast(zero, row.shape())?;
    b.concat(&[x, zeros], axis).and_then(|table| b.gather(table, indices, axis))
}

/// `x: [.., N, D]` as `[.., B, S, D]`, for `present: [B, S]`.
pub fn unpacked(b: &mut Builder<'_>, x: Value, present: Value) -> Result<Value> {
    let axis = b.rank(x) - 2;
    let places = places(b, present, &b.shape(x)[axis])?;
    gather_or_zero(b, x, places, axis)
}

fn means(b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs) -> Result<Values> {
    let (&[q, k, v, queries, keys], more) =
        operands.split_first_chunk().expect("inference guarantees the operands");
    let (rank, mut padded) = (b.rank(q) + 1, Values::new());
    let own = [unpacked(b, q, queries)?, unpacked(b, k, keys)?, unpacked(b, v, keys)?];
    // Heads are grouped on the last leading axis, so the sequences go first.
    for x in own.into_iter().chain(more.iter().copied()) {
        let x = b.reshape(x, &with_rank(&b.shape(x), rank))?;
        padded.push(b.move_axis(x, rank - 3, 0)?);
    }
    let attended = b.op(&ATTENTION, &padded, attrs.clone()).and_then(|y| b.move_axis(y, 0, rank - 3))?;
    let mut shape = b.shape(attended);
    shape.remove(rank - 3);
    shape[rank - 3] = b.ty(queries).element_count();
    let (list, rows) = (b.reshape(attended, &shape)?, b.nonzero(queries, &b.shape(q)[rank - 3])?);
    Ok(smallvec![gather_or_zero(b, list, rows, rank - 3)?])
}

/// The types that [`means`] gives to `nn.attention` are checked by that op.
fn infer(op: &Infer<'_>) -> Result<Types, String> {
    let ([q, k, v, queries, keys], more) = op.tensors()?.split_first_chunk().expect("they have been counted");
    let presence = [queries, keys].map(|ty| (ty.elem() == Elem::Bool).then(|| ty.shape()));
    let [Some([sequences, _]), Some([others, _])] = presence else {
        return Err(format!("expected two matrices of i1, found {queries} and {keys}"));
    };
    [q, k, v].into_iter().try_for_each(|ty| expect_axis(ty, 1).map(drop))?;
    let rows = |ty: &Type| ty.shape()[ty.rank() - 2].clone();
    if sequences != others || rows(k) != rows(v) {
        return Err(format!(
            "expected as many sequences in {queries} as in {keys}, and rows in {k} as in {v}"
        ));
    }
    let padded = |ty: &Type, present: &Type| {
        let own = ty.with_dim(ty.rank() - 2, &present.shape()[1]);
        ty.with_shape([sequences].into_iter().chain(own.shape()))
    };
    let sequences_first = |ty: &Type| {
        let mut shape = with_rank(ty.shape(), q.rank() + 1);
        shape[..q.rank() - 1].rotate_right(1);
        ty.with_shape(shape)
    };
    let own = [padded(q, queries), padded(k, keys), padded(v, keys)];
    let operands: Types = own.into_iter().chain(more.iter().map(sequences_first)).collect();
    let result = &(ATTENTION.infer)(&Infer { operands: &operands, ..*op })?[0];
    Ok(smallvec![result.with_shape(&result.shape()[1..]).with_dim(q.rank() - 2, rows(q))])
}
