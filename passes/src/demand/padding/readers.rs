//! The ops that read only some of the tokens of an operand.

use eggfuse_dialects::prim::{self, Binary, Slice};
use eggfuse_ir::{AXIS, Function, Operation, Trait, Value};

use super::masks::Masks;
use super::tokens::{Space, Tokens};
use crate::demand::coordinate::Coordinate;
use crate::demand::origins::Origins;

pub(super) struct Reader {
    pub rows: Rows,
    /// The operands of which only those are read.
    pub operands: Vec<(usize, Tokens)>,
}

/// Which tokens are read.
#[derive(Clone, PartialEq)]
pub(super) enum Rows {
    /// Those for which `mask` is not 0, or else those for which it is.
    Masked { mask: Value, tokens: Tokens, is_kept: bool },
    /// These positions of each sequence.
    Sliced(Slice),
    /// Those at `indices` along the axis that has the positions.
    Gathered { indices: Value, tokens: Tokens, extent: eggfuse_ir::Dim },
    /// The keys that `mask` lets some query see. The queries are tokens too, if they `are_packed`.
    Attended { mask: Value, keys: Tokens, are_packed: bool },
}

pub(super) struct Search<'a> {
    pub function: &'a Function,
    pub space: &'a Space,
    pub origins: &'a Origins,
    pub masks: &'a Masks,
}

impl Search<'_> {
    /// `needed` are the tokens of the result, if only the live ones are needed.
    pub(super) fn reader(&self, op: &Operation, needed: Option<&Tokens>) -> Option<Reader> {
        (op.results.len() == 1 && self.function.is_pure_on_tensors(op)).then_some(())?;
        let is_weighing =
            op.is(Binary::Mul.kind()) || (op.kind.has(Trait::Contraction) && op.operands.len() == 2);
        let reader = match op.kind {
            _ if self.masks.contains_key(&op.result()) => {
                // With every query needed, the padding is still computed, and what its keys cost does not pay for a copy.
                let has_few_queries =
                    self.function.ty(op.result()).shape().iter().nth_back(1) != Some(&self.space.length);
                let pays = |reader: &Reader| {
                    has_few_queries || matches!(reader.rows, Rows::Attended { are_packed: true, .. })
                };
                return self.attention(op, needed).filter(pays);
            }
            _ if is_weighing => self.masked(op, [0, 1], true).or_else(|| self.masked(op, [1, 0], true)),
            kind if kind == &prim::SELECT => {
                self.masked(op, [0, 1], true).or_else(|| self.masked(op, [0, 2], false))
            }
            // The rows are marked at the start of a run, before any size is found.
            _ if self.origins.has_found_size(self.function, op) => None,
            kind if kind == &prim::SLICE => self.slice(op),
            kind if kind == &prim::GATHER => self.gather(op),
            _ => None,
        };
        reader.filter(|reader| self.origins.is_heavy(op.operands[reader.operands[0].0]))
    }

    fn shape(&self, op: &Operation, operand: usize) -> &[eggfuse_ir::Dim] {
        self.function.ty(op.operands[operand]).shape()
    }

    fn is_mask(&self, value: Value) -> bool {
        self.origins.is_varying(value) && !self.origins.is_heavy(value)
    }

    /// For an op that does not look at the operand at `data` where that at `by`, which has one element for each
    /// token, is 0.
    fn masked(&self, op: &Operation, [by, data]: [usize; 2], is_kept: bool) -> Option<Reader> {
        let (mask, shape, map) = (op.operands[by], self.shape(op, by), self.function.instance(op).indexing());
        let is_apt = self.is_mask(mask) && self.origins.is_heavy(op.operands[data]);
        (is_apt && self.function.ty(mask).element_count() == self.space.count()).then_some(())?;
        let tokens = self.space.within(shape).next()?;
        let in_step = |own: &Coordinate| {
            let axis = map.of(data).iter().position(|read| *read == map.of(by)[own.axis])?;
            (self.shape(op, data)[axis] == shape[own.axis]).then(|| Coordinate { axis, ..own.clone() })
        };
        let sequence = tokens.sequence.as_ref().map_or(Some(None), |own| in_step(own).map(Some))?;
        let read = Tokens { sequence, position: in_step(&tokens.position)? };
        Some(Reader { rows: Rows::Masked { mask, tokens, is_kept }, operands: vec![(data, read)] })
    }

    fn slice(&self, op: &Operation) -> Option<Reader> {
        let slice = Slice::of(&op.attrs);
        let size = slice.size.as_constant()?;
        self.space.length.as_constant().is_none_or(|length| 2 * size <= length).then_some(())?;
        let tokens = self.space.along(self.shape(op, 0), slice.axis)?;
        Some(Reader { rows: Rows::Sliced(Slice { axis: 0, ..slice }), operands: vec![(0, tokens)] })
    }

    fn gather(&self, op: &Operation) -> Option<Reader> {
        let (indices, shape, axis) = (op.operands[1], self.shape(op, 0), AXIS.of(&op.attrs));
        let takes_few = !self.shape(op, 1).contains(&self.space.length) && !self.origins.is_heavy(indices);
        let tokens = self.space.within(shape).find(|tokens| takes_few && tokens.position.axis == axis)?;
        let rows = Rows::Gathered { indices, tokens: tokens.clone(), extent: shape[axis].clone() };
        Some(Reader { rows, operands: vec![(0, tokens)] })
    }

    pub(super) fn attention(&self, op: &Operation, needed: Option<&Tokens>) -> Option<Reader> {
        let &mask = self.masks.get(op.results.first()?)?;
        // Its triangle too is needed at the start of a run.
        (op.attrs.get("causal").is_none() || !self.origins.has_found_size(self.function, op)).then_some(())?;
        let result = self.function.ty(op.result()).shape();
        let rows = result.len() - 2;
        let keys = self.space.along(&self.shape(op, 1)[..=rows], rows)?;
        // The other operands must have the sequences on that same axis.
        let alike = |shape: &[eggfuse_ir::Dim]| {
            let outermost = |own: &Coordinate| Coordinate::outermost(shape, own.axis, &own.size);
            let sequence = keys.sequence.as_ref().map_or(Some(None), |own| outermost(own).map(Some))?;
            Some(Tokens { sequence, position: Coordinate::whole(shape, rows) })
        };
        let (queries, values) = (alike(self.shape(op, 0))?, alike(self.shape(op, 2))?);
        let are_packed = needed == Some(&queries) && result[..rows] == self.shape(op, 0)[..rows];
        let rows = Rows::Attended { mask, keys: keys.clone(), are_packed };
        let operands = [(1, keys), (2, values)].into_iter().chain(are_packed.then_some((0, queries)));
        Some(Reader { rows, operands: operands.collect() })
    }
}
