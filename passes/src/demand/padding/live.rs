//! The ops that work out, at the start of a run, which tokens have to be computed.

use eggfuse_dialects::nn::Attention;
use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Attrs, Builder, Dim, Elem, Operation, Result, Value, Values, attrs};
use rustc_hash::{FxHashMap, FxHashSet};

use super::masks::sequences_apart;
use super::plan::Plan;
use super::readers::Rows;
use super::tokens::{Space, Tokens};
use crate::demand::coordinate::Coordinate;

/// A key whose masks add no more than `HIDDEN` has no weight beside one whose masks add at least `SEEN`.
const HIDDEN: f64 = -5e3;
const SEEN: f64 = -1e3;
/// An input that is larger, or is not a number, may show through a mask.
const MODERATE: f64 = 1e3;

/// Builds `[sequences, length]` flags from copies of the masks, so that they wait for no other op.
pub(super) struct Live<'a, 'f> {
    pub b: &'a mut Builder<'f>,
    pub space: &'a Space,
}

impl Live<'_, '_> {
    /// Those that any reader reads; and all of a sequence in which a query is left with no key to look at, since it
    /// then looks at the hidden ones.
    pub(super) fn tokens(&mut self, plan: &Plan) -> Result<Value> {
        let (mut rows, mut attentions) = (Vec::new(), Vec::new());
        for (result, reader) in plan.readers() {
            let op = self.b.function.producer(result).expect("a reader is an op").clone();
            let how = (&reader.rows, op.attrs.clone(), self.b.shape(result));
            if rows.iter().all(|(known, _)| *known != how) {
                self.b.loc = op.loc.clone();
                rows.push((how, self.read(&reader.rows, self.b.rank(result))?));
                attentions.extend(matches!(reader.rows, Rows::Attended { .. }).then_some((op, &reader.rows)));
            }
        }
        let mut read =
            self.b.scalar(Elem::Bool, false).and_then(|none| self.b.broadcast(none, &self.space.shape()))?;
        for (_, flags) in rows {
            read = self.b.binary(Binary::Or, read, flags)?;
        }
        for (input, tokens) in &plan.inputs {
            read = self.extreme(*input, tokens).and_then(|flags| self.b.binary(Binary::Or, read, flags))?;
        }
        let mut attentions = Vec::from_iter(attentions.into_iter().map(|(op, rows)| (op, rows, Some(read))));
        for (result, rows) in &plan.whole_attentions {
            let op = self.b.function.producer(*result).expect("an attention is an op").clone();
            if attentions.iter().all(|(known, own, _)| (&known.attrs, *own) != (&op.attrs, rows)) {
                attentions.push((op, rows, None));
            }
        }
        attentions.iter().try_fold(read, |live, (op, rows, read)| {
            self.blind(op, rows, *read).and_then(|flags| self.b.binary(Binary::Or, live, flags))
        })
    }

    /// Flags that broadcast to the tokens. `rank` is that of the reader's result.
    pub(super) fn read(&mut self, rows: &Rows, rank: usize) -> Result<Value> {
        match rows {
            Rows::Masked { mask, tokens, is_kept } => {
                let flags = self.copy(*mask).and_then(|mask| self.b.cast(mask, Elem::Bool))?;
                let flags = if *is_kept { flags } else { self.b.not(flags)? };
                tokens.list(self.b, flags).and_then(|(list, _)| self.b.reshape(list, &self.space.shape()))
            }
            Rows::Sliced(slice) => {
                let positions =
                    self.b.iota(&self.space.length).and_then(|all| self.b.strided_slice(all, slice))?;
                self.marked(positions, &self.space.length)
            }
            Rows::Gathered { indices, tokens, extent } => self.gathered(*indices, tokens, extent),
            Rows::Attended { mask, keys, .. } => {
                let mask = self.copy(*mask).and_then(|mask| sequences_apart(self.b, mask, rank, keys))?;
                let highest = self.reduced(mask, (Reduction::Max, rank - 1), Reduction::Max)?;
                self.b.binary_scalar(Binary::Le, highest, HIDDEN).and_then(|is_hidden| self.b.not(is_hidden))
            }
        }
    }

    fn gathered(&mut self, indices: Value, tokens: &Tokens, extent: &Dim) -> Result<Value> {
        let indices = self
            .copy(indices)
            .and_then(|own| self.b.op(&prim::CHECK_INDEX, &[own], attrs! { size: extent }))?;
        let positions = self.coordinate(indices, &tokens.position)?;
        let Some(sequence) = tokens.sequence.as_ref().filter(|own| own.axis == tokens.position.axis) else {
            return self.marked(positions, &self.space.length);
        };
        let (sequences, length) = (self.coordinate(indices, sequence)?, self.size(&self.space.length)?);
        let tokens = self.b.mul(sequences, length).and_then(|starts| self.b.add(starts, positions))?;
        self.marked(tokens, &self.space.count()).and_then(|flags| self.b.reshape(flags, &self.space.shape()))
    }

    fn coordinate(&mut self, indices: Value, coordinate: &Coordinate) -> Result<Value> {
        let [inner, size] = [self.size(&coordinate.inner)?, self.size(&coordinate.size)?];
        self.b.div(indices, inner).and_then(|outer| self.b.binary(Binary::Rem, outer, size))
    }

    fn size(&mut self, size: &Dim) -> Result<Value> {
        self.b.dims(&[], std::slice::from_ref(size))
    }

    /// `count` flags, which are true at `indices`.
    fn marked(&mut self, indices: Value, count: &Dim) -> Result<Value> {
        let b = &mut *self.b;
        let list = b.reshape(indices, &[b.ty(indices).element_count()])?;
        let [no, yes] = [b.scalar(Elem::Bool, false)?, b.scalar(Elem::Bool, true)?];
        let operands =
            [b.broadcast(no, std::slice::from_ref(count))?, list, b.broadcast(yes, &b.shape(list))?];
        b.op(&prim::SCATTER, &operands, Attrs::default())
    }

    /// The tokens at which `input` is not moderate.
    fn extreme(&mut self, input: Value, tokens: &Tokens) -> Result<Value> {
        let (list, axis) = tokens.list(self.b, input)?;
        let mut most = self.b.unary(Unary::Abs, list)?;
        for other in (0..4).rev().filter(|&other| other != axis) {
            most = self.b.reduce(Reduction::Max, most, &[other])?;
        }
        let is_moderate = self.b.binary_scalar(Binary::Le, most, MODERATE)?;
        self.b.not(is_moderate).and_then(|flags| self.b.reshape(flags, &self.space.shape()))
    }

    /// For each sequence, whether one of the `live` queries sees no key, or any query gives NaN for that reason.
    /// Without `live` the attention has all its keys, and only the NaN matters.
    fn blind(&mut self, op: &Operation, rows: &Rows, live: Option<Value>) -> Result<Value> {
        let Rows::Attended { mask, keys, are_packed } = rows else {
            unreachable!("only attentions are asked")
        };
        let (attention, shape) = (Attention::of(&op.attrs), self.b.shape(op.result()));
        let (mut mask, rank) = (self.copy(*mask)?, shape.len());
        if let Some(offset) = &attention.causal {
            let is_seen = self.b.lower_triangle(&shape[rank - 2], &self.space.length, offset)?;
            let never = self.b.scalar(Elem::F32, f64::NEG_INFINITY)?;
            mask = self.b.select(is_seen, mask, never)?;
        }
        let mask = sequences_apart(self.b, mask, rank, keys)?;
        let (best, b) = (self.reduced(mask, (Reduction::Max, rank), Reduction::Min)?, &mut *self.b);
        let mut is_not_above = |least: f64| {
            let least = b.scalar(Elem::F32, least)?;
            b.binary(Binary::Lt, least, best).and_then(|is_above| b.not(is_above))
        };
        let (mut is_blind, is_nan) = (is_not_above(SEEN)?, is_not_above(f64::NEG_INFINITY)?);
        if *are_packed || live.is_none() {
            let asked = live.map_or_else(|| b.scalar(Elem::Bool, false), Ok)?;
            is_blind = b.binary(Binary::And, is_blind, asked)?;
        }
        if attention.zero_rows.is_none() && !attention.sink {
            is_blind = b.binary(Binary::Or, is_blind, is_nan)?;
        }
        b.reduce(Reduction::Max, is_blind, &[1])
    }

    /// `mask: [.., sequences, queries, keys]` as a matrix: without one of its last two axes, and then the leading ones.
    fn reduced(&mut self, mask: Value, (first, axis): (Reduction, usize), then: Reduction) -> Result<Value> {
        let (mut shape, b) = (self.b.shape(mask), &mut *self.b);
        let leading = Vec::from_iter((0..shape.len() - 3).filter(|&axis| shape[axis] != 1));
        let reduced = b.reduce(first, mask, &[axis]).and_then(|reduced| b.reduce(then, reduced, &leading))?;
        shape.remove(axis);
        b.reshape(reduced, &shape[shape.len() - 2..])
    }

    /// `value`, computed anew from the inputs. Each copy has one reader, so a mask for every score is never stored.
    fn copy(&mut self, value: Value) -> Result<Value> {
        let (mut ancestors, mut pending) = (FxHashSet::default(), vec![(value, false)]);
        let mut copies = FxHashMap::default();
        while let Some((next, is_ready)) = pending.pop() {
            let Some(op) = self.b.function.producer(next).cloned() else { continue };
            if is_ready {
                let operands: Values = op.operands.iter().map(|x| *copies.get(x).unwrap_or(x)).collect();
                let (types, loc) =
                    (self.b.function.types(&op.results), std::mem::replace(&mut self.b.loc, op.loc));
                let copy = self.b.build(op.kind, &operands, op.attrs, &[], &types)?;
                copies.extend(op.results.into_iter().zip(self.b.function[copy].results.clone()));
                self.b.loc = loc;
            } else if ancestors.insert(op.results[0]) {
                pending.push((next, true));
                pending.extend(op.operands.iter().map(|&x| (x, false)));
            }
        }
        Ok(*copies.get(&value).unwrap_or(&value))
    }
}
