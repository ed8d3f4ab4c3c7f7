//! `Attention`, and the steps that ONNX Runtime's forms of it share.

use eggfuse_dialects::nn::{self, Score, ZeroRows};
use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Dim, Elem, Result, Value, attrs};

use super::slicing::padded;
use super::{Node, Operator, many};
use crate::heads::{SWAP_HEADS, repeat_heads};
use crate::onnx::elem_of;

pub(super) const OPERATORS: &[Operator] =
    &[many("Attention", attention).note("one `nn.attention`, unless it is asked for its scores.")];

/// Queries, keys and values as `[batch, heads, length, width]`, and what is known so far of their scores.
pub(super) struct Heads {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    /// The shape of the scores.
    pub scores: [Dim; 4],
    /// How many of the keys come from a cache.
    pub past: Dim,
    /// Query `i` sees the keys up to `i` plus this.
    pub causal: Option<Dim>,
    /// Scaled products are held within this by a `tanh`, unless it is 0.
    pub cap: f64,
    pub sink: Option<Value>,
    bias: Option<Value>,
}

/// `[batch, length, heads * width]` as `[batch, heads, length, width]`.
pub(super) fn split_heads(n: &mut Node, x: Value, heads: i64) -> Result<Value> {
    let [batch, length, hidden] = n.shape_of("an input whose heads are joined", x)?;
    let split = n.regrouped(x, &[batch, length, heads.into(), hidden.floor_div(&heads.into())])?;
    n.transpose(split, &SWAP_HEADS)
}

pub(super) fn join_heads(n: &mut Node, x: Value) -> Result<Value> {
    let [batch, heads, length, width] = n.shape_of("the heads", x)?;
    let adjacent = n.transpose(x, &SWAP_HEADS)?;
    n.reshape(adjacent, &[batch, length, heads * width])
}

impl Heads {
    pub(super) fn new(
        n: &mut Node,
        [q, mut k, mut v]: [Value; 3],
        cache: [Option<Value>; 2],
    ) -> Result<Heads> {
        let mut past = Dim::ZERO;
        match cache {
            [Some(keys), Some(values)] => {
                [_, _, past, _] = n.shape_of("the past keys", keys)?;
                k = n.concat(&[keys, k], 2)?;
                v = n.concat(&[values, v], 2)?;
            }
            [None, None] => {}
            _ => return Err("expected both past keys and past values, or neither".into()),
        }
        let [batch, heads, queries, depth] = n.shape_of("the queries", q)?;
        let [_, key_heads, keys, _] = n.shape_of("the keys", k)?;
        let [.., width] = n.shape_of::<4>("the values", v)?;
        if heads != key_heads && heads.exact_div(&key_heads).is_none() {
            let (heads, key_heads) = (n.fixed(&heads)?, n.fixed(&key_heads)?);
            let message =
                format!("expected a multiple of the {key_heads} key heads, found {heads} query heads");
            return Err(message.into());
        }
        let k =
            n.expect_shape("the keys' shape", k, &[batch.clone(), key_heads.clone(), keys.clone(), depth])?;
        let v = n.expect_shape("the values' shape", v, &[batch.clone(), key_heads, keys.clone(), width])?;
        Ok(Heads {
            q,
            k,
            v,
            scores: [batch, heads, queries, keys],
            past,
            causal: None,
            cap: 0.0,
            sink: None,
            bias: None,
        })
    }

    pub(super) fn add_bias(&mut self, n: &mut Node, bias: Value) -> Result<()> {
        let bias = n.fitted(bias, &self.scores).and_then(|bias| n.cast_like(bias, self.q))?;
        self.bias = Some(self.bias.map_or(Ok(bias), |sum| n.add(sum, bias))?);
        Ok(())
    }

    /// Adds `penalty` to each score that is not `visible`.
    pub(super) fn mask(&mut self, n: &mut Node, visible: Value, penalty: f64) -> Result<()> {
        let zero = n.scalar_like(self.q, 0.0)?;
        let penalty = n.scalar_like(self.q, penalty)?;
        let bias = n.select(visible, zero, penalty)?;
        self.add_bias(n, bias)
    }

    /// One i64 for each of the batch, shaped to broadcast against the scores.
    pub(super) fn per_batch(&self, n: &mut Node, vector: Value) -> Result<Value> {
        let column = n.regrouped(vector, &[self.scores[0].clone(), Dim::ONE, Dim::ONE, Dim::ONE])?;
        n.cast(column, Elem::I64)
    }

    /// The attribute `scale` of ONNX Runtime's operators, for which 0 means the default.
    pub(super) fn contrib_scale(&self, n: &mut Node) -> Result<f64> {
        n.float("scale")?.filter(|&scale| scale != 0.0).map_or_else(|| self.default_scale(n), Ok)
    }

    fn default_scale(&self, n: &mut Node) -> Result<f64> {
        Ok(1.0 / (n.fixed(&n.shape(self.q)[3])? as f64).sqrt())
    }

    pub(super) fn attend(&self, n: &mut Node, scale: f64, zero_rows: Option<ZeroRows>) -> Result<Value> {
        let v = n.cast_like(self.v, self.q)?;
        let operands: Vec<Value> =
            [self.q, self.k, v].into_iter().chain(self.bias).chain(self.sink).collect();
        let (scale, score) = match self.cap {
            0.0 => (scale, None),
            cap => (scale / cap, Some(Score::capped(cap)?)),
        };
        let attention =
            nn::Attention { scale, causal: self.causal.clone(), zero_rows, sink: self.sink.is_some(), score };
        n.op(&nn::ATTENTION, &operands, attention.attrs())
    }

    /// The result, and the scores after each of four steps: the product, the cap, the bias and the softmax.
    fn attend_in_steps(&self, n: &mut Node, scale: f64, elem: Elem) -> Result<(Value, [Value; 4])> {
        let cap = self.cap;
        let q = n.cast(self.q, elem)?;
        let k = self.repeated(n, self.k, elem)?;
        let v = self.repeated(n, self.v, elem)?;
        let keys = n.move_axis(k, 3, 2)?;
        let products = n.matmul(q, keys).and_then(|products| n.scaled(products, scale))?;
        let mut capped = products;
        if cap != 0.0 {
            let bounded =
                n.binary_scalar(Binary::Div, products, cap).and_then(|x| n.unary(Unary::Tanh, x))?;
            capped = n.scaled(bounded, cap)?;
        }
        let bias = self.bias.map(|bias| n.cast(bias, elem)).transpose()?;
        let biased = n.biased(capped, bias)?;
        let weights = n.op(&nn::SOFTMAX, &[biased], attrs! { axis: 3usize })?;
        let max = n.reduce(Reduction::Max, biased, &[3])?;
        let is_masked = n.binary_scalar(Binary::Eq, max, f64::NEG_INFINITY)?;
        let zero = n.scalar(elem, 0.0)?;
        let weights = n.select(is_masked, zero, weights)?;
        Ok((n.matmul(weights, v)?, [products, capped, biased, weights]))
    }

    /// Keys or values with one head for each query head.
    fn repeated(&self, n: &mut Node, x: Value, elem: Elem) -> Result<Value> {
        let x = n.cast(x, elem)?;
        repeat_heads(n.builder(), x, 1, &self.scores[1])
    }
}

fn attention(n: &mut Node) -> Result<Vec<Value>> {
    let mut inputs: [Value; 3] = n.inputs()?;
    let is_joined = n.rank(inputs[0]) == 3;
    for (x, attribute) in inputs.iter_mut().zip(["q_num_heads", "kv_num_heads", "kv_num_heads"]) {
        if is_joined {
            *x = split_heads(n, *x, n.required_int(attribute)?)?;
        } else if let Some(heads) = n.int(attribute)? {
            n.expect_equal("the number of heads", &n.shape_of::<4>("each input", *x)?[1], &heads.into())?;
        }
    }
    let mut heads = Heads::new(n, inputs, [n.optional(4), n.optional(5)])?;
    let scale = n.float("scale")?.map_or_else(|| heads.default_scale(n), Ok)?;
    heads.cap = n.float("softcap")?.unwrap_or(0.0);
    let own = n.elem(inputs[0]);
    let precision = n.int("softmax_precision")?.map_or(Ok(own), elem_of)?.max(own).widened();
    let step = n.int("qk_matmul_output_mode")?.unwrap_or(0);
    let is_fused = !n.wants(3) && precision == own.widened();
    apply_mask_input(n, &mut heads)?;
    limit_positions(n, &mut heads, is_fused)?;

    let mut result = heads.attend(n, scale, Some(ZeroRows::Masked))?;
    let mut scores = None;
    if !is_fused {
        let (wide, steps) = heads.attend_in_steps(n, scale, precision)?;
        let shown = usize::try_from(step).ok().and_then(|step| steps.get(step));
        let shown =
            shown.ok_or_else(|| format!("expected `qk_matmul_output_mode` to be 0 to 3, found {step}"))?;
        result = n.cast(wide, own)?;
        scores = Some(n.cast(*shown, own)?);
    }
    let result = if is_joined { join_heads(n, result)? } else { result };
    Ok([result, heads.k, heads.v].into_iter().chain(scores).collect())
}

/// A mask that is shorter than the keys hides the rest of them.
fn apply_mask_input(n: &mut Node, heads: &mut Heads) -> Result<()> {
    let Some(mut mask) = n.optional(3) else { return Ok(()) };
    let is_boolean = n.elem(mask) == Elem::Bool;
    if let Some(length) = n.shape(mask).last().filter(|&length| length.is_below(&heads.scores[3]))
        && (n.opset >= 24 || *length != 1)
    {
        let hidden = n.scalar_like(mask, if is_boolean { 0.0 } else { f64::NEG_INFINITY })?;
        mask = padded(n, mask, n.rank(mask) - 1, [&Dim::ZERO, &(&heads.scores[3] - length)], hidden)?;
    }
    if is_boolean { heads.mask(n, mask, f64::NEG_INFINITY) } else { heads.add_bias(n, mask) }
}

/// Hides the keys that causality, a window or the count of valid keys rules out.
fn limit_positions(n: &mut Node, heads: &mut Heads, is_fused: bool) -> Result<()> {
    let query = n.coordinate(&heads.scores, 2)?;
    let key = n.coordinate(&heads.scores, 3)?;
    let valid = n.optional(6).map(|counts| heads.per_batch(n, counts)).transpose()?;
    let mut conditions = Vec::new();
    if let Some(valid) = valid {
        conditions.push(n.binary(Binary::Lt, key, valid)?);
    }
    let offset = match valid {
        Some(valid) => n.dim(Elem::I64, &heads.scores[2]).and_then(|queries| n.sub(valid, queries))?,
        None => n.dim(Elem::I64, &heads.past)?,
    };
    let position = n.add(query, offset)?;
    if n.flag("is_causal", false)? {
        if is_fused && valid.is_none() {
            heads.causal = Some(heads.past.clone());
        } else {
            conditions.push(n.binary(Binary::Le, key, position)?);
        }
    }
    for (name, later, earlier) in [("left_window_size", position, key), ("right_window_size", key, position)]
    {
        match n.int(name)?.unwrap_or(-1) {
            -1 => {}
            size @ 0.. => {
                let gap = n.sub(later, earlier)?;
                conditions.push(n.binary_scalar(Binary::Le, gap, size)?);
            }
            size => return Err(format!("expected `{name}` to be -1 or more, found {size}").into()),
        }
    }
    let Some((&first, rest)) = conditions.split_first() else { return Ok(()) };
    let visible = rest.iter().try_fold(first, |all, &condition| n.binary(Binary::And, all, condition))?;
    heads.mask(n, visible, f64::NEG_INFINITY)
}
