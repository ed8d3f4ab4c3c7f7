//! Scaled dot-product attention.

use eggfuse_ir::{
    AttrDef, AttrKind, Attrs, Builder, Dim, Elem, Infer, OpDef, OperandDef, Result, Semantics, Shape, Type,
    Types, Value, Values, attrs,
};
use smallvec::smallvec;

use super::norm::softmax;
use super::widened;
use crate::prim::{Binary, Prim, Reduction, Unary};
use crate::shapes::{broadcast, expect_broadcasts_to, expect_float, expect_same_elem};

pub static ATTENTION: OpDef = OpDef {
    name: "nn.attention",
    doc: "`softmax(select(keep, scale q kᵀ, 0) + bias) v` for `q: [.., S, D]`, `k: [.., T, D]` and `v: [.., T, E]` of \
          one rank. Leading axes broadcast, and on the last of them consecutive query heads may share a key and \
          value head. `bias` and `keep` broadcast to `[.., S, T]`. Under `causal`, query `i` sees key `j` only if \
          `j <= i + causal`. A row of scores that is all -inf gives NaN, unless `zero_rows` makes its weights zero: \
          `\"masked\"` for such rows alone, `\"nan\"` for every row whose softmax is NaN.",
    operands: &[
        OperandDef::one("q"),
        OperandDef::one("k"),
        OperandDef::one("v"),
        OperandDef::optional("bias"),
        OperandDef::optional("keep"),
    ],
    attrs: &[Attention::SCALE, Attention::CAUSAL, Attention::ZERO_ROWS],
    infer,
    semantics: Semantics::Means(|b, operands, attrs| {
        let softmax: Softmax = |b, scores| softmax(b, scores, b.rank(scores) - 1);
        Ok(smallvec![Attention::of(attrs).unfused(b, operands, softmax)?])
    }),
    ..OpDef::DEFAULT
};

/// The attributes of an attention, at the tensor level and at the loop level.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub scale: f64,
    pub causal: Option<Dim>,
    pub zero_rows: Option<ZeroRows>,
}

/// Which rows get zero weights in place of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroRows {
    /// Those whose scores are all -inf, as in ONNX's `Attention`.
    Masked,
    /// All of them, as under an exporter's `Where(IsNaN(p), 0, p)`.
    Nan,
}

type Softmax = fn(&mut Builder<'_>, Value) -> Result<Value>;

impl Attention {
    pub(crate) const SCALE: AttrDef = AttrDef::required("scale", AttrKind::Float);
    pub(crate) const CAUSAL: AttrDef = AttrDef::optional("causal", AttrKind::Dim);
    pub(crate) const ZERO_ROWS: AttrDef = AttrDef::optional("zero_rows", AttrKind::OneOf(&["masked", "nan"]));

    pub fn of(attrs: &Attrs) -> Attention {
        let zero_rows = attrs.get("zero_rows").and_then(|rows| rows.as_str());
        Attention {
            scale: attrs.float("scale"),
            causal: attrs.get("causal").and_then(|offset| offset.as_dim()).cloned(),
            zero_rows: zero_rows.map(|rows| if rows == "nan" { ZeroRows::Nan } else { ZeroRows::Masked }),
        }
    }

    pub fn attrs(&self) -> Attrs {
        let zero_rows = self.zero_rows.map(|rows| if rows == ZeroRows::Nan { "nan" } else { "masked" });
        attrs! { scale: self.scale }
            .with_optional("causal", self.causal.as_ref())
            .with_optional("zero_rows", zero_rows)
    }

    /// What it means, given how to spell a softmax along the last axis.
    pub fn unfused(&self, b: &mut Builder<'_>, operands: &[Value], softmax: Softmax) -> Result<Value> {
        let (split, shape) = split_grouped_heads(b, operands)?;
        let result = widened(b, &split, |b, wide| self.expand(b, wide, softmax))?;
        b.reshape(result[0], &shape)
    }

    fn expand(&self, b: &mut Builder<'_>, operands: &[Value], softmax: Softmax) -> Result<Value> {
        let (q, k, v) = (operands[0], operands[1], operands[2]);
        let (elem, last) = (b.elem(q), b.rank(q) - 1);
        let keys = b.move_axis(k, last, last - 1)?;
        let products = b.matmul(q, keys)?;
        let mut scores = b.binary_scalar(Binary::Mul, products, self.scale)?;
        if let Some(&keep) = operands.get(4) {
            let zero = b.scalar(elem, 0.0)?;
            scores = b.select(keep, scores, zero)?;
        }
        if let Some(&bias) = operands.get(3) {
            scores = b.add(scores, bias)?;
        }
        if let Some(offset) = &self.causal {
            let shape = b.shape(scores);
            let visible = b.lower_triangle(&shape[last - 1], &shape[last], offset)?;
            let hidden = b.scalar(elem, f64::NEG_INFINITY)?;
            scores = b.select(visible, scores, hidden)?;
        }
        let mut weights = softmax(b, scores)?;
        if let Some(rows) = self.zero_rows {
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
    let (q, k, v) = (op.tensor(0)?, op.tensor(1)?, op.tensor(2)?);
    expect_float(q)?;
    expect_same_elem(&op.operands[..op.operands.len().min(4)])?;
    let result = q.with_shape(result_shape(q, k, v)?);
    let scores = result.with_dim(q.rank() - 1, &k.shape()[q.rank() - 2]);
    for (index, name) in (3..op.operands.len()).zip(["the bias", "keep"]) {
        expect_broadcasts_to(name, op.tensor(index)?, scores.shape())?;
    }
    match op.operands.get(4) {
        Some(keep) if keep.elem() != Elem::Bool => Err(format!("expected keep to be i1, found {keep}")),
        _ => Ok(smallvec![result]),
    }
}
