//! Attention: the operands' layout, and the choice of operator.

use eggfuse_dialects::nn::{Attended, Attention, ZeroRows};
use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_dialects::shapes::{broadcast, broadcasts_to};
use eggfuse_ir::{Attrs, Dim, Operation, Result, Shape, Value, attrs};

use super::{Declined, SWAP_HEADS, Selector, decline};
use crate::heads::repeat_heads;

/// Queries, keys and values of rank 4.
#[derive(Clone, Copy)]
struct Heads {
    operands: [Value; 3],
    /// Whether they are `[batch, length, heads, width]` rather than `[batch, heads, length, width]`.
    tokens_first: bool,
}

impl Selector<'_, '_> {
    pub(super) fn attention(&mut self, op: &Operation) -> Result<Value, Declined> {
        let mut attention = Attention::of(&op.attrs);
        let mut operands = Attended::of(&op.operands, &attention);
        let cap = match attention.score.as_ref().map(|score| score.cap().filter(|&cap| cap > 0.0)) {
            Some(None) => return decline("Attention has no room for its score"),
            cap => cap.flatten(),
        };
        attention.scale *= cap.unwrap_or(1.0);
        if !(attention.scale as f32).is_normal() || attention.scale < 0.0 {
            return decline("its scale is not positive");
        }
        let result = self.b.shape(op.result());
        let batch = &result[..result.len().saturating_sub(3)];
        if let Some(sink) = operands.sink {
            if cap.is_some() || operands.keep.is_some() {
                return decline("it has a sink beside scores that are capped or replaced");
            }
            self.append_sink(&mut operands, sink, attention.causal.take())?;
        }
        let mut heads = self.heads([operands.q, operands.k, operands.v], &result)?;
        let [q, k, _] = heads.operands.map(|x| self.head_major_shape(heads, x));
        let keep = operands.keep.map(|keep| self.batched(keep, batch, false)).transpose()?;
        if let Some(keep) = keep {
            heads.operands[1] = self.kept_keys(heads, keep)?;
        }
        if let Some(sighted) = self.sighted_queries(&attention, keep, [&q[2], &k[2]])? {
            heads.operands[0] = self.sighted_only(heads, sighted)?;
        }

        // ONNX Runtime's own operator is no faster, and has neither grouped heads nor rows of zeros.
        let suits_contrib = heads.tokens_first
            && q[1] == k[1]
            && attention.zero_rows != Some(ZeroRows::Masked)
            && cap.is_none();
        let is_contrib = match self.opsets.admit("Attention") {
            Err(_) if self.for_onnx_runtime && suits_contrib => true,
            admitted => admitted.map(|()| false)?,
        };
        let bias = self.mask(&attention, operands.bias, heads.operands[0], [&q[2], &k[2]], is_contrib)?;
        let bias = bias.map(|bias| self.full_rows(bias, batch, [&q[2], &k[2]])).transpose()?;
        let is_causal = bias.is_none() && attention.causal.is_some();

        let attrs = attrs! { scale: attention.scale }
            .with_optional("is_causal", is_causal.then_some(1i64))
            .with_optional("softcap", cap);
        let mut attended = self.attend(heads, bias, attrs, is_contrib)?;
        if attention.zero_rows == Some(ZeroRows::Nan) {
            attended = self.without_nan_rows(heads, attended)?;
        }
        if heads.tokens_first {
            let width = result[result.len() - 1].clone();
            let split = self.reshape(attended, &[q[0].clone(), q[2].clone(), q[1].clone(), width])?;
            attended = self.transpose(split, &SWAP_HEADS)?;
        }
        Ok(self.reshape(attended, &result)?)
    }

    /// Makes the sink one more key and value, both of zeros, whose bias it is. Causality becomes part of the bias.
    fn append_sink(
        &mut self,
        operands: &mut Attended<Value>,
        sink: Value,
        causal: Option<Dim>,
    ) -> Result<()> {
        let (rank, elem) = (self.b.rank(operands.q), self.b.elem(operands.q));
        let [queries, keys] = [operands.q, operands.k].map(|x| self.b.shape(x)[rank - 2].clone());
        let zero = self.scalar(elem, 0.0)?;
        let mut bias = operands.bias.unwrap_or(zero);
        if let Some(offset) = causal {
            let (visible, hidden) =
                (self.lower_triangle(&queries, &keys, &offset)?, self.scalar(elem, f64::NEG_INFINITY)?);
            bias = self.select(visible, bias, hidden)?;
        }
        let shape = broadcast(&self.b.shape(bias), &self.b.shape(sink))
            .and_then(|both| broadcast(&both, &[Dim::ONE]))?;
        let (ty, last) = (self.b.ty(zero).with_shape(&shape), shape.len() - 1);
        let columns = [
            self.broadcast(bias, ty.with_dim(last, &keys).shape())?,
            self.broadcast(sink, ty.with_dim(last, 1).shape())?,
        ];
        operands.bias = Some(self.concat(&columns, last)?);
        for x in [&mut operands.k, &mut operands.v] {
            let zeros = self.broadcast(zero, self.b.ty(*x).with_dim(rank - 2, 1).shape())?;
            *x = self.concat(&[*x, zeros], rank - 2)?;
        }
        Ok(())
    }

    /// The operands with one batch axis, which none of them broadcasts along.
    fn heads(&mut self, mut ranked: [Value; 3], result: &[Dim]) -> Result<Heads> {
        let batch = &result[..result.len().saturating_sub(3)];
        for x in &mut ranked {
            *x = self.batched(*x, batch, true)?;
        }
        let [_, key_heads, value_heads] = ranked.map(|x| self.b.shape(x)[1].clone());
        let query_heads = result.len().checked_sub(3).map_or(Dim::ONE, |axis| result[axis].clone());
        let shared = if key_heads == 1 { value_heads } else { key_heads };
        for (x, heads) in ranked.iter_mut().zip([&query_heads, &shared, &shared]) {
            *x = self.broadcast(*x, self.b.ty(*x).with_dim(1, heads).shape())?;
        }
        Ok(match ranked.map(|x| self.tokens_first(x)) {
            [Some(q), Some(k), Some(v)] => Heads { operands: [q, k, v], tokens_first: true },
            _ => Heads { operands: ranked, tokens_first: false },
        })
    }

    /// `x` at rank 4, with the axes of `batch` as one. Unless `in_full`, that one may have size 1.
    fn batched(&mut self, x: Value, batch: &[Dim], in_full: bool) -> Result<Value> {
        let x = if self.b.rank(x) < batch.len() + 3 { self.with_rank(x, batch.len() + 3)? } else { x };
        let shape = self.b.shape(x);
        let (own, inner) = shape.split_at(batch.len());
        let batch = if in_full || own.iter().any(|size| *size != 1) { batch } else { own };
        let x = self.broadcast(x, &[batch, inner].concat())?;
        self.reshape(x, &[&[batch.iter().product()], inner].concat())
    }

    fn head_major_shape(&self, heads: Heads, x: Value) -> Shape {
        let mut shape = self.b.shape(x);
        if heads.tokens_first {
            shape.swap(1, 2);
        }
        shape
    }

    /// A mask of rank 4 with an entry for every query and key. ONNX Runtime broadcasts along neither.
    fn full_rows(&mut self, mask: Value, batch: &[Dim], [queries, keys]: [&Dim; 2]) -> Result<Value> {
        let mask = self.batched(mask, batch, false)?;
        self.broadcast(mask, self.b.ty(mask).with_dim(2, queries).with_dim(3, keys).shape())
    }

    /// The keys, with zeros for those whose scores `keep` replaces. An added mask would let a NaN through.
    fn kept_keys(&mut self, heads: Heads, keep: Value) -> Result<Value, Declined> {
        let keys = heads.operands[1];
        let perm = if heads.tokens_first { [0, 3, 1, 2] } else { [0, 1, 3, 2] };
        let shape = self.b.shape(keep);
        let per_key = perm.map(|axis| shape[axis].clone());
        if shape[2] != 1 || !broadcasts_to(&per_key, &self.b.shape(keys)) {
            return decline("its mask replaces scores, and Attention can only add to them");
        }
        let (keep, zero) = (self.transpose(keep, &perm)?, self.scalar(self.b.elem(keys), 0.0)?);
        Ok(self.select(keep, keys, zero)?)
    }

    /// The queries, with zeros for those that are not `sighted`, for the same reason.
    fn sighted_only(&mut self, heads: Heads, sighted: Value) -> Result<Value> {
        let queries = heads.operands[0];
        let mut sighted = self.with_rank(sighted, 4)?;
        if heads.tokens_first {
            sighted = self.transpose(sighted, &SWAP_HEADS)?;
        }
        let zero = self.scalar(self.b.elem(queries), 0.0)?;
        self.select(sighted, queries, zero)
    }

    /// The node. Its result has joined heads if the tokens come first.
    fn attend(
        &mut self,
        heads: Heads,
        mask: Option<Value>,
        mut attrs: Attrs,
        is_contrib: bool,
    ) -> Result<Value> {
        let [q, k, v] = heads.operands.map(|x| self.b.shape(x));
        let (mut operands, mut ty) =
            (heads.operands.to_vec(), self.b.ty(heads.operands[0]).with_dim(3, &v[3]));
        if heads.tokens_first {
            operands = operands.into_iter().map(|x| self.join_heads(x)).collect::<Result<_>>()?;
            ty = ty.with_shape([q[0].clone(), q[1].clone(), &q[2] * &v[3]]);
            attrs = match is_contrib {
                true => attrs.with("num_heads", &q[2]).with_optional("gap", mask.map(|_| 3usize)),
                false => attrs.with("q_num_heads", &q[2]).with("kv_num_heads", &k[2]),
            };
        }
        operands.extend(mask);
        let op_type = if is_contrib { "com.microsoft.MultiHeadAttention" } else { "Attention" };
        // Each key head needs a query head.
        let is_grouped = |size: &Dim| !heads.tokens_first && *size == q[1] && q[1] != k[1];
        let least = |size: &Dim| if is_grouped(size) { k[1].maximum(&Dim::ONE) } else { Dim::ONE };
        self.nonempty_node(op_type, &operands, attrs, &ty, least)
    }

    /// Replaces each NaN with what weights of zero give: 0, or NaN again where the values are not finite.
    /// No other NaN can be in the result, so this is the same as zeroing the NaN weights.
    fn without_nan_rows(&mut self, heads: Heads, attended: Value) -> Result<Value> {
        let [q, _, v] = heads.operands;
        let (token_axis, head_axis) = if heads.tokens_first { (1, 2) } else { (2, 1) };
        let zeroed = self.binary_scalar(Binary::Mul, v, 0.0)?;
        let mut row = self.reduce(Reduction::Sum, zeroed, &[token_axis])?;
        let query_heads = self.b.shape(q)[head_axis].clone();
        row = repeat_heads(self.b, row, head_axis, &query_heads)?;
        if heads.tokens_first {
            row = self.join_heads(row)?;
        }
        let is_nan = self.unary(Unary::IsNan, attended)?;
        self.select(is_nan, row, attended)
    }
}
