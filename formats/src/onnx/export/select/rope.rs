//! Rotary embedding.

use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Attrs, Dim, Operation, Result, Value};

use super::{Declined, SWAP_HEADS, Selector, decline};

impl Selector<'_, '_> {
    pub(super) fn rope(&mut self, op: &Operation) -> Result<Value, Declined> {
        let x = op.operands[0];
        let is_interleaved = op.attrs.flag("interleaved");
        let shape = self.b.shape(x);
        let rank = self.b.rank(x).max(4);
        let rotated =
            self.b.shape(op.operands[1]).last().and_then(Dim::as_constant).filter(|&width| width > 0);
        let width = shape.last().and_then(Dim::as_constant).filter(|width| width % 2 == 0);
        let (Some(rotated), Some(width)) = (rotated, width) else {
            return decline("the width of its heads is odd or not fixed");
        };
        let mut tables = [op.operands[1], op.operands[2]];
        for table in &mut tables {
            let Some(half) = self.half_table(*table, is_interleaved) else {
                return decline("its tables may differ between the members of a pair");
            };
            *table = self.with_rank(half, rank)?;
        }
        self.opsets.admit("RotaryEmbedding")?;
        let attrs = Attrs::default()
            .with_optional("interleaved", is_interleaved.then_some(1i64))
            .with_optional("rotary_embedding_dim", (rotated != width).then_some(rotated));

        // Heads are an axis that the tables do not vary along.
        let x = if shape.len() < rank { self.with_rank(x, rank)? } else { x };
        let is_heads = |axis: usize| rank == 4 && tables.iter().all(|&table| self.b.shape(table)[axis] == 1);
        let rotated = match (is_heads(1), self.tokens_first(x)) {
            (true, Some(tokens)) => {
                let rotated = self.rotate_tokens(tokens, tables, 1, attrs)?;
                self.transpose(rotated, &SWAP_HEADS)?
            }
            _ if is_heads(2) && self.has_fixed_heads(x) => self.rotate_tokens(x, tables, 2, attrs)?,
            (true, None) => self.rotate(x, tables, 1, attrs)?,
            (false, _) => self.rotate_rows(x, tables, attrs)?,
        };
        Ok(self.reshape(rotated, &shape)?)
    }

    /// For `x` of `[batch, length, heads, width]`.
    fn rotate_tokens(
        &mut self,
        x: Value,
        tables: [Value; 2],
        head_axis: usize,
        attrs: Attrs,
    ) -> Result<Value> {
        let shape = self.b.shape(x);
        let joined = self.join_heads(x)?;
        let rotated = self.rotate(joined, tables, head_axis, attrs.with("num_heads", &shape[2]))?;
        self.reshape(rotated, &shape)
    }

    /// For any layout: every row is a token with one head.
    fn rotate_rows(&mut self, x: Value, mut tables: [Value; 2], attrs: Attrs) -> Result<Value> {
        let shape = self.b.shape(x);
        let lead = &shape[..shape.len() - 1];
        for table in &mut tables {
            let pairs = &self.b.shape(*table)[lead.len()..];
            *table = self.broadcast(*table, &[lead, pairs].concat())?;
        }
        let [mut x, mut cos, mut sin] = [x, tables[0], tables[1]];
        for value in [&mut x, &mut cos, &mut sin] {
            let width = self.b.shape(*value)[lead.len()].clone();
            *value = self.regrouped(*value, &[Dim::ONE, Dim::ONE, lead.iter().product(), width])?;
        }
        self.rotate(x, [cos, sin], 1, attrs)
    }

    /// The node. The tables have rank 4 and size 1 on `head_axis`. ONNX Runtime wants them for every token.
    fn rotate(&mut self, x: Value, tables: [Value; 2], head_axis: usize, attrs: Attrs) -> Result<Value> {
        let shape = self.b.shape(x);
        let mut operands = vec![x];
        for table in tables {
            let mut own = self.b.shape(table);
            own.remove(head_axis);
            let rows = self.regrouped(table, &own)?;
            let per_token = [shape[0].clone(), shape[shape.len() - 2].clone(), own[2].clone()];
            operands.push(self.broadcast(rows, &per_token)?);
        }
        Ok(self.node("RotaryEmbedding", &operands, attrs))
    }
}
