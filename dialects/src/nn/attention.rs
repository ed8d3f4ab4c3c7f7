//! Scaled dot-product attention.

use eggfuse_ir::{
    Attrs, Builder, Dim, Elem, Indexing, Infer, Instance, OpDef, Read, Result, Semantics, Shape, Type, Types,
    Value, Values, attributes, attrs, choice, operands,
};
use smallvec::smallvec;

use super::{SOFTMAX, widened};
use crate::prim::{Binary, Prim, Reduction, Unary};
use crate::shapes::{broadcast, expect_broadcasts_to, expect_float, expect_same_elem};

pub static ATTENTION: OpDef = OpDef {
    name: "nn.attention",
    doc: "`softmax(select(keep, scale q kᵀ, 0) + bias) v` for `q: [.., S, D]`, `k: [.., T, D]` and `v: [.., T, E]` of \
          one rank. Leading axes broadcast, and on the last of them consecutive query heads may share a key and \
          value head. `bias` and `keep` broadcast to `[.., S, T]`. Under `causal`, query `i` sees key `j` only if \
          `j <= i + causal`. A row of scores that is all -inf gives NaN, unless `zero_rows` makes its weights zero: \
          `\"masked\"` for such rows alone, `\"nan\"` for every row whose softmax is NaN.",
    operands: Attended::OPERANDS,
    attrs: Attention::ATTRS,
    infer,
    indexing,
    semantics: Semantics::Means(|b, operands, attrs| {
        let (split, shape) = split_grouped_heads(b, operands)?;
        let result = widened(b, &split, |b, wide| attend(b, Attended::of(wide), attrs))?;
        Ok(smallvec![b.reshape(result[0], &shape)?])
    }),
    ..OpDef::DEFAULT
};

operands! { pub struct Attended { q, k, v; bias, keep } }
attributes! { pub struct Attention { scale: f64, causal: Option<Dim>, zero_rows: Option<ZeroRows> } }

choice! {
    /// Which rows get zero weights in place of NaN.
    pub enum ZeroRows {
        /// Those whose scores are all -inf, as in ONNX's `Attention`.
        Masked = "masked",
        /// All of them, as under an exporter's `Where(IsNaN(p), 0, p)`.
        Nan = "nan",
    }
}

fn attend(
    b: &mut Builder<'_>,
    Attended { q, k, v, bias, keep }: Attended<Value>,
    attrs: &Attrs,
) -> Result<Value> {
    let Attention { scale, causal, zero_rows } = Attention::of(attrs);
    let (elem, last) = (b.elem(q), b.rank(q) - 1);
    let keys = b.move_axis(k, last, last - 1)?;
    let products = b.matmul(q, keys)?;
    let mut scores = b.binary_scalar(Binary::Mul, products, scale)?;
    if let Some(keep) = keep {
        let zero = b.scalar(elem, 0.0)?;
        scores = b.select(keep, scores, zero)?;
    }
    if let Some(bias) = bias {
        scores = b.add(scores, bias)?;
    }
    if let Some(offset) = &causal {
        let shape = b.shape(scores);
        let visible = b.lower_triangle(&shape[last - 1], &shape[last], offset)?;
        let hidden = b.scalar(elem, f64::NEG_INFINITY)?;
        scores = b.select(visible, scores, hidden)?;
    }
    let mut weights = b.op(&SOFTMAX, &[scores], attrs! { axis: last })?;
    if let Some(rows) = zero_rows {
        let zeroed = match rows {
            ZeroRows::Nan => b.unary(Unary::IsNan, weights)?,
            ZeroRows::Masked => {
                let max = b.reduce(Reduction::Max, scores, &[last])?;
                b.binary_scalar(Binary::Eq, max, f64::NEG_INFINITY)?
            }
        };
        let zero = b.scalar(elem, 0.0)?;
        weights = b.select(zeroed, zero, weights)?;
    }
    b.matmul(weights, v)
}

fn indexing(op: &Instance<'_>) -> Indexing {
    let (Attended { q, k, v, .. }, rank) = (Attended::of(&op.operands), op.rank());
    // Under a causal mask, the order of the keys matters, and so does a query's place.
    let is_causal = Attention::of(op.attrs).causal.is_some();
    let keys = |_| if is_causal { Read::Unknown } else { Read::Reduced(rank) };
    let shared_heads = grouping(q, k, v).map(|_| rank - 3);
    let mut map = Indexing::broadcast(op).positional(is_causal.then_some(rank - 2));
    for (at, ty) in op.operands.iter().enumerate() {
        map = match at {
            0 => map,
            1 | 2 => map.reading(at, [rank - 2], keys).reading(at, shared_heads, Read::Along),
            _ => map.reading(at, ty.rank().checked_sub(1), keys),
        };
    }
    (0..2).fold(map, |map, at| map.reading(at, [rank - 1], |_| Read::Reduced(rank + 1)))
}

/// Splits the head axis of every operand into key heads and the query heads of each, so that grouping
/// becomes plain broadcasting. Also gives the shape that the result has unsplit.
fn split_grouped_heads(b: &mut Builder<'_>, operands: &[Value]) -> Result<(Values, Shape)> {
    let types = b.function.types(operands);
    let shape = result_shape(&types[0], &types[1], &types[2])?;
    let Some((key_heads, group)) = grouping(&types[0], &types[1], &types[2]) else {
        return Ok((operands.into(), shape));
    };
    let split = operands.iter().zip(&types).map(|(&x, ty)| {
        let [batch @ .., heads, rows, columns] = ty.shape() else { return Ok(x) };
        let heads =
            if *heads == 1 || *heads == key_heads { [heads, &Dim::ONE] } else { [&key_heads, &group] };
        b.reshape(x, &batch.iter().chain(heads).chain([rows, columns]).cloned().collect::<Shape>())
    });
    Ok((split.collect::<Result<_>>()?, shape))
}

/// The number of key heads and of query heads for each, where broadcasting does not cover it.
fn grouping(q: &Type, k: &Type, v: &Type) -> Option<(Dim, Dim)> {
    let axis = q.rank().checked_sub(3)?;
    let [heads, key_heads, value_heads] = [q, k, v].map(|ty| &ty.shape()[axis]);
    let is_grouped = key_heads == value_heads && key_heads != heads && *key_heads != 1;
    Some((key_heads.clone(), heads.exact_div(key_heads).filter(|_| is_grouped)?))
}

fn result_shape(q: &Type, k: &Type, v: &Type) -> Result<Shape, String> {
    let mismatch =
        || format!("expected [.., S, D], [.., T, D] and [.., T, E] of one rank, found {q}, {k} and {v}");
    let ([q_batch @ .., queries, depth], [k_batch @ .., keys, k_depth], [v_batch @ .., values, width]) =
        (q.shape(), k.shape(), v.shape())
    else {
        return Err(mismatch());
    };
    if depth != k_depth || keys != values || k.rank() != q.rank() || v.rank() != q.rank() {
        return Err(mismatch());
    }
    let mut kv_batch = broadcast(k_batch, v_batch)?;
    if grouping(q, k, v).is_some() {
        kv_batch[q.rank() - 3] = Dim::ONE;
    }
    let mut shape = broadcast(q_batch, &kv_batch)?;
    shape.extend([queries.clone(), width.clone()]);
    Ok(shape)
}

fn infer(op: &Infer<'_>) -> Result<Types, String> {
    let Attended { q, k, v, bias, keep } = &Attended::of(op.tensors()?);
    expect_float(q)?;
    expect_same_elem(&op.operands[..op.operands.len().min(4)])?;
    let result = q.with_shape(result_shape(q, k, v)?);
    let scores = result.with_dim(q.rank() - 1, &k.shape()[q.rank() - 2]);
    for (mask, name) in bias.iter().chain(keep).zip(["the bias", "keep"]) {
        expect_broadcasts_to(name, mask, scores.shape())?;
    }
    match keep {
        Some(keep) if keep.elem() != Elem::Bool => Err(format!("expected keep to be i1, found {keep}")),
        _ => Ok(smallvec![result]),
    }
}
