//! Scaled dot-product attention.

use eggfuse_ir::{
    AttrDef, Attrs, Builder, Dim, Elem, Function, Indexing, Infer, Instance, OpDef, OperandDef, Read, Result,
    Semantics, Shape, Type, Types, Value, Values, attributes, attrs, choice,
};
use smallvec::{SmallVec, smallvec};

use super::{SOFTMAX, Score, widened};
use crate::prim::{Binary, Prim, Reduction, Unary};
use crate::shapes::{broadcast, expect_broadcasts_to, expect_float, expect_same_elem};

pub static ATTENTION: OpDef = OpDef {
    name: "nn.attention",
    doc: "`softmax(select(keep, score(scale q kᵀ), 0) + bias) v` for `q: [.., S, D]`, `k: [.., T, D]` and \
          `v: [.., T, E]` of one rank. Leading axes broadcast, and on the last of them consecutive query heads may \
          share a key and value head. `more` is `bias?`, `keep?`, the operands of [`score`](fusions.md#scores) and \
          the `sink`, in that order. They broadcast to `[.., S, T]`, and the sink to `[.., S, 1]`: it joins each row's \
          softmax, and has no value. Under `causal`, query `i` sees key `j` only if `j <= i + causal`. A row of \
          scores that is all -inf gives NaN, unless `zero_rows` makes its weights zero: `\"masked\"` for such rows \
          alone, `\"nan\"` for every row whose softmax is NaN.",
    operands: &[
        OperandDef::one("q"),
        OperandDef::one("k"),
        OperandDef::one("v"),
        OperandDef::variadic("more"),
    ],
    attrs: Attention::ATTRS,
    infer,
    indexing,
    semantics: Semantics::Means(|b, operands, attrs| attend(b, operands, attrs, softmax)),
    ..OpDef::DEFAULT
};

pub static POINTWISE_ATTENTION: OpDef = OpDef {
    name: "nn.pointwise_attention",
    doc: "As `nn.attention`, with no softmax: the scores are the weights.",
    operands: ATTENTION.operands,
    attrs: &[Attention::SCALE, Attention::SCORE],
    infer,
    indexing,
    semantics: Semantics::Means(|b, operands, attrs| {
        attend(b, operands, attrs, |_, scores, _, _| Ok(scores))
    }),
    ..OpDef::DEFAULT
};

attributes! {
    pub struct Attention { scale: f64, causal: Option<Dim>, zero_rows: Option<ZeroRows>, sink: bool, score: Option<Score> }
}

/// The operands of either attention.
#[derive(Clone)]
pub struct Attended<T> {
    pub q: T,
    pub k: T,
    pub v: T,
    pub bias: Option<T>,
    /// Only beside a bias.
    pub keep: Option<T>,
    /// Those of the score.
    pub read: SmallVec<[T; 2]>,
    pub sink: Option<T>,
}

impl<T: Clone> Attended<T> {
    pub fn of(operands: &[T], attention: &Attention) -> Attended<T> {
        let ([q, k, v], more) = operands.split_first_chunk().expect("inference guarantees the operands");
        let (masks, rest) = more.split_at(more.len() - attention.last_operands());
        let (read, sink) = rest.split_at(rest.len() - usize::from(attention.sink));
        let (bias, keep, sink) = (masks.first().cloned(), masks.get(1).cloned(), sink.first().cloned());
        Attended {
            q: q.clone(),
            k: k.clone(),
            v: v.clone(),
            bias,
            keep,
            read: read.iter().cloned().collect(),
            sink,
        }
    }

    pub fn operands(self) -> SmallVec<[T; 4]> {
        let Attended { q, k, v, bias, keep, read, sink } = self;
        [q, k, v].into_iter().chain(bias).chain(keep).chain(read).chain(sink).collect()
    }
}

impl Attention {
    // For the ops and kernels that have only some of them.
    pub(crate) const SCALE: AttrDef = Attention::ATTRS[0];
    pub(crate) const CAUSAL: AttrDef = Attention::ATTRS[1];
    pub(crate) const ZERO_ROWS: AttrDef = Attention::ATTRS[2];
    pub(crate) const SINK: AttrDef = Attention::ATTRS[3];
    const SCORE: AttrDef = Attention::ATTRS[4];

    /// With no mask of any kind.
    pub fn scaled(scale: f64) -> Attention {
        Attention { scale, causal: None, zero_rows: None, sink: false, score: None }
    }

    /// How many operands follow the masks.
    fn last_operands(&self) -> usize {
        self.score.as_ref().map_or(0, Score::operands) + usize::from(self.sink)
    }

    /// What becomes of one scaled product, short of causality, for operands of these types. The function's parameters
    /// are scalar tensors, one for each operand: that of `q` is the product.
    pub fn scoring(&self, operands: &[Type]) -> Result<Function> {
        let mut function = Function::new("scoring");
        let scalar = |ty: &Type| Type::tensor(ty.elem().widened(), Shape::new());
        let params: Values = operands.iter().map(|ty| function.add_param("", scalar(ty))).collect();
        let scores =
            self.scores(&mut Builder::new(&mut function), params[0], &Attended::of(&params, self))?;
        function.add_output("", scores);
        Ok(function)
    }

    /// The same for tensors: from the scaled products to the scores.
    pub fn scores(
        &self,
        b: &mut Builder<'_>,
        mut scores: Value,
        operands: &Attended<Value>,
    ) -> Result<Value> {
        if let Some(score) = &self.score {
            let shape = b.shape(scores);
            let own = score.build(b, scores, &operands.read)?;
            scores = b.broadcast(own, &broadcast(&shape, &b.shape(own))?)?;
        }
        if let Some(keep) = operands.keep {
            let zero = b.scalar(b.elem(scores), 0.0)?;
            scores = b.select(keep, scores, zero)?;
        }
        operands.bias.map_or(Ok(scores), |bias| b.add(scores, bias))
    }
}

choice! {
    /// Which rows get zero weights in place of NaN.
    pub enum ZeroRows {
        /// Those whose scores are all -inf, as in ONNX's `Attention`.
        Masked = "masked",
        /// All of them, as under an exporter's `Where(IsNaN(p), 0, p)`.
        Nan = "nan",
    }
}

/// From the scores and the sink to the weights.
type Weigh = fn(&mut Builder<'_>, Value, Option<Value>, &Attention) -> Result<Value>;

fn attend(b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs, weigh: Weigh) -> Result<Values> {
    let (attention, (split, shape)) = (Attention::of(attrs), split_grouped_heads(b, operands)?);
    let result = widened(b, &split, &|b, wide| {
        let (operands, last) = (Attended::of(wide, &attention), b.rank(wide[0]) - 1);
        let products = b.move_axis(operands.k, last, last - 1).and_then(|keys| b.matmul(operands.q, keys))?;
        let scaled = b.binary_scalar(Binary::Mul, products, attention.scale)?;
        let scores = attention.scores(b, scaled, &operands)?;
        let weights = weigh(b, scores, operands.sink, &attention)?;
        b.matmul(weights, operands.v)
    })?;
    Ok(smallvec![b.reshape(result[0], &shape)?])
}

fn softmax(
    b: &mut Builder<'_>,
    mut scores: Value,
    sink: Option<Value>,
    attention: &Attention,
) -> Result<Value> {
    let (elem, last, shape) = (b.elem(scores), b.rank(scores) - 1, b.shape(scores));
    if let Some(offset) = &attention.causal {
        let visible = b.lower_triangle(&shape[last - 1], &shape[last], offset)?;
        let hidden = b.scalar(elem, f64::NEG_INFINITY)?;
        scores = b.select(visible, scores, hidden)?;
    }
    if let Some(sink) = sink {
        let column = b.ty(scores).with_dim(last, 1);
        let column = column.with_shape(broadcast(column.shape(), &b.shape(sink))?);
        let parts = [
            b.broadcast(scores, column.with_dim(last, &shape[last]).shape())?,
            b.broadcast(sink, column.shape())?,
        ];
        scores = b.concat(&parts, last)?;
    }
    let mut weights = b.op(&SOFTMAX, &[scores], attrs! { axis: last })?;
    if let Some(rows) = attention.zero_rows {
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
    if sink.is_some() { b.slice(weights, last, 0, &shape[last]) } else { Ok(weights) }
}

fn indexing(op: &Instance<'_>) -> Indexing {
    let ([q, k, v], rank) = ([0, 1, 2].map(|at| op.operands[at]), op.rank());
    // Under a causal mask, the order of the keys matters, and so does a query's place.
    let is_causal = op.attrs.get("causal").is_some();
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
    let (attention, more) = (Attention::of(op.attrs), op.operands.len() - 3);
    // A score that does not parse is read as none.
    if attention.score.is_none() && op.attrs.get("score").is_some() {
        Score::parse(op.attrs.str("score"))?;
    }
    let least = attention.last_operands();
    if !(least..=least + 2).contains(&more) {
        return Err(format!("expected {least} to {} operands after `v`, found {more}", least + 2));
    }
    let Attended { q, k, v, bias, keep, read, sink } = &Attended::of(op.tensors()?, &attention);
    expect_float(q)?;
    let floats =
        [q, k, v].into_iter().chain(bias).chain(sink).chain(read.iter().filter(|x| x.elem() != Elem::Bool));
    expect_same_elem(&floats.cloned().collect::<Types>())?;
    let result = q.with_shape(result_shape(q, k, v)?);
    let scores = result.with_dim(q.rank() - 1, &k.shape()[q.rank() - 2]);
    for (mask, name) in bias.iter().chain(keep).zip(["the bias", "keep"]) {
        expect_broadcasts_to(name, mask, scores.shape())?;
    }
    read.iter().try_for_each(|x| expect_broadcasts_to("an operand of the score", x, scores.shape()))?;
    let column = result.with_dim(q.rank() - 1, 1);
    sink.iter().try_for_each(|sink| expect_broadcasts_to("the sink", sink, column.shape()))?;
    if let Some(keep) = keep.as_ref().filter(|keep| keep.elem() != Elem::Bool) {
        return Err(format!("expected keep to be i1, found {keep}"));
    }
    if attention.score.is_some() {
        attention.scoring(op.operands).map_err(|error| error.into_message())?;
    }
    Ok(smallvec![result])
}
