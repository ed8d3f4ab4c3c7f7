//! Rewrites a function so that the planned ops work on the live tokens of all the sequences, end to end.
//!
//! A packed value keeps its rank: it has one sequence, whose length is found in each run. So no attribute changes.

use eggfuse_dialects::nn::{self, packed};
use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_dialects::shapes::with_rank;
use eggfuse_ir::{Builder, Dim, Elem, Function, Operation, Result, Rewritten, Value, Values};
use rustc_hash::FxHashMap;

use super::live::Live;
use super::masks::sequences_apart;
use super::plan::{Fate, Plan};
use super::readers::{Reader, Rows};
use super::tokens::{Space, Tokens, Variation};
use crate::demand::coordinate::Coordinate;

pub(super) fn pack(function: &mut Function, space: &Space, plan: &Plan) -> Result<()> {
    // While the ops that bind the other symbols are still there to be seen.
    let symbol = function.new_symbol("tokens");
    let ops = std::mem::take(&mut function[Function::BODY].ops);
    let mut packer = Packer::new(&mut Builder::new(function), space, plan, &symbol)?;
    function[Function::BODY].ops.extend(ops);
    // The padded form of a packed op stays for now, and is left with no user.
    function.sweep(|b, op| match op.results.first().and_then(|result| plan.fates.get(result)) {
        Some(Fate::Packed(tokens, operands)) => {
            packer.packed_op(b, op, tokens, operands).map(|()| Rewritten::Keep)
        }
        Some(Fate::Reads(reader)) => packer.reader(b, op, reader).map(Rewritten::from),
        None => Ok(Rewritten::Keep),
    })?;
    function.remove_dead_ops();
    // A reader that takes a few rows takes them straight from the packed value.
    crate::move_slices(function)
}

struct Packer {
    live: Value,
    count: Dim,
    /// For each live token: its number among all tokens, its sequence, and its position in that.
    rows: Value,
    sequences: Value,
    positions: Value,
    /// For each token, its row if it is live.
    places: Value,
    /// The packed forms of the planned ops' results.
    computed: FxHashMap<Value, Value>,
    /// Those of the values that are computed with their padding.
    gathered: FxHashMap<(Value, Tokens), Value>,
}

impl Packer {
    fn new(b: &mut Builder<'_>, space: &Space, plan: &Plan, symbol: &str) -> Result<Packer> {
        let live = Live { b, space }.tokens(plan)?;
        let count = b.count(live).and_then(|count| b.bind(count, symbol))?;
        let (rows, length) = (b.nonzero(live, &count)?, b.dims(&[], std::slice::from_ref(&space.length))?);
        let (sequences, positions) = (b.div(rows, length)?, b.binary(Binary::Rem, rows, length)?);
        let places = packed::places(b, live, &count)?;
        let (computed, gathered) = Default::default();
        Ok(Packer { live, count, rows, sequences, positions, places, computed, gathered })
    }

    fn packed_op(
        &mut self,
        b: &mut Builder<'_>,
        op: &Operation,
        tokens: &Tokens,
        how: &[Variation],
    ) -> Result<()> {
        let ty = b.ty(op.result());
        let operand = |(&x, variation): (&Value, &Variation)| match variation {
            Variation::Not => Ok(x),
            Variation::ByToken(tokens) => self.packed(b, x, tokens),
            Variation::ByPosition(tokens) => self.gather(b, x, tokens, self.positions),
            Variation::BySequence(tokens) => {
                let x = b.reshape(x, &with_rank(&b.shape(x), ty.rank()))?;
                self.gather(b, x, tokens, self.sequences)
            }
        };
        let operands = op.operands.iter().zip(how).map(operand).collect::<Result<Values>>()?;
        let ty = ty.with_shape(tokens.packed(ty.shape(), &self.count));
        self.computed.insert(op.result(), b.typed_op(op.kind, &operands, op.attrs.clone(), ty)?);
        Ok(())
    }

    fn packed(&mut self, b: &mut Builder<'_>, x: Value, tokens: &Tokens) -> Result<Value> {
        self.computed.get(&x).copied().map_or_else(|| self.gather(b, x, tokens, self.rows), Ok)
    }

    fn gather(&mut self, b: &mut Builder<'_>, x: Value, tokens: &Tokens, indices: Value) -> Result<Value> {
        let key = (x, tokens.clone());
        if !self.gathered.contains_key(&key) {
            let rows = tokens.list(b, x).and_then(|(list, axis)| b.gather(list, indices, axis))?;
            self.gathered.insert(key.clone(), b.reshape(rows, &tokens.packed(&b.shape(x), &self.count))?);
        }
        Ok(self.gathered[&key])
    }

    /// What replaces the result of a reader, unless that is packed too. The tokens that it does not read are zeros.
    fn reader(&mut self, b: &mut Builder<'_>, op: &Operation, reader: &Reader) -> Result<Option<Value>> {
        if let Rows::Attended { keys, are_packed, .. } = &reader.rows {
            return self.attention(b, op, reader, keys, *are_packed);
        }
        let (mut operands, (at, tokens)) = (op.operands.clone(), &reader.operands[0]);
        let Some(&x) = self.computed.get(&operands[*at]) else { return Ok(None) };
        let spread = |b: &mut Builder<'_>, list, axis| packed::gather_or_zero(b, list, self.places, axis);
        operands[*at] = tokens.unlist(b, x, &b.shape(operands[*at]), &self.count, spread)?;
        b.typed_op(op.kind, &operands, op.attrs.clone(), b.ty(op.result())).map(Some)
    }

    fn attention(
        &mut self,
        b: &mut Builder<'_>,
        op: &Operation,
        reader: &Reader,
        keys: &Tokens,
        are_packed: bool,
    ) -> Result<Option<Value>> {
        let (shape, mut operands) = (b.shape(op.result()), op.operands.clone());
        for (at, tokens) in &reader.operands {
            operands[*at] = self.packed(b, operands[*at], tokens)?;
        }
        for x in &mut operands[3..] {
            *x = sequences_apart(b, *x, shape.len(), keys)?;
        }
        if are_packed {
            operands.insert_from_slice(packed::PRESENCE.start, &[self.live; 2]);
            self.computed.insert(op.result(), b.op(&nn::PACKED_ATTENTION, &operands, op.attrs.clone())?);
            return Ok(None);
        }
        // Queries that are not tokens lie end to end as well, and all are present.
        let queries = |shape: &[Dim]| Tokens {
            sequence: keys
                .sequence
                .as_ref()
                .and_then(|own| Coordinate::outermost(shape, own.axis, &own.size)),
            position: Coordinate::whole(shape, shape.len() - 2),
        };
        let (padded, sizes) =
            (b.shape(operands[0]), [b.shape(self.live)[0].clone(), shape[shape.len() - 2].clone()]);
        let (count, (list, _)) = (sizes.iter().product(), queries(&padded).list(b, operands[0])?);
        operands[0] = b.reshape(list, &queries(&padded).packed(&padded, &count))?;
        let all = b.scalar(Elem::Bool, true).and_then(|yes| b.broadcast(yes, &sizes))?;
        operands.insert_from_slice(packed::PRESENCE.start, &[all, self.live]);
        let attended = b.op(&nn::PACKED_ATTENTION, &operands, op.attrs.clone())?;
        let spread = |b: &mut Builder<'_>, list, axis: usize| {
            let own = b.shape(list);
            b.reshape(list, &[&own[..axis], &sizes, &own[axis + 1..]].concat())
        };
        queries(&shape).unlist(b, attended, &shape, &count, spread).map(Some)
    }
}
