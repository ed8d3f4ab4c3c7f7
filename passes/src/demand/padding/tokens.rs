//! A batch of sequences, and where its two indices lie in a tensor.

use std::fmt;

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Builder, Dim, Function, Operation, Result, Shape, Trait, Value};
use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::demand::coordinate::Coordinate;
use crate::sort::sort_few;

/// Each takes one walk over the function.
const MAX_CANDIDATES: usize = 8;

/// The sizes of a batch of sequences.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Space {
    pub sequences: Dim,
    pub length: Dim,
}

/// The sequence and the position within it, as coordinates of some tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tokens {
    /// `None` if there is only one, or if the tensor is the same for all.
    pub sequence: Option<Coordinate>,
    pub position: Coordinate,
}

/// How an operand varies with the tokens of a result.
#[derive(Clone)]
pub(super) enum Variation {
    Not,
    ByToken(Tokens),
    /// As a table of positions does.
    ByPosition(Tokens),
    /// In the rank of the result, where its position has size 1.
    BySequence(Tokens),
}

impl Space {
    /// The leading axes of each input, and the keys of each attention under every batch size of the inputs.
    pub(super) fn candidates(function: &Function) -> Vec<Space> {
        let shapes = || function.typed_params().filter(|(_, ty)| ty.is_tensor()).map(|(_, ty)| ty.shape());
        let mut sizes: IndexSet<[&Dim; 2]> =
            shapes().filter_map(|shape| shape.first_chunk().map(<[Dim; 2]>::each_ref)).collect();
        for op in function.ops(Function::BODY).filter(|op| op.is(&nn::ATTENTION)) {
            let keys = function.ty(op.operands[1]).shape();
            let sequences =
                shapes().filter_map(<[Dim]>::first).find(|&size| keys[..keys.len() - 2].contains(size));
            sizes.insert([sequences.unwrap_or(const { &Dim::ONE }), &keys[keys.len() - 2]]);
        }
        let bound = function.symbols();
        let is_known = |size: &&Dim| {
            let mut is_bound = **size != 0;
            size.visit_symbols(&mut |symbol| is_bound &= bound.contains(symbol));
            is_bound
        };
        let spaces = sizes.into_iter().filter(|sizes| *sizes[1] != 1 && sizes.iter().all(is_known));
        let space =
            |[sequences, length]: [&Dim; 2]| Space { sequences: sequences.clone(), length: length.clone() };
        spaces.take(MAX_CANDIDATES).map(space).collect()
    }

    pub(super) fn shape(&self) -> [Dim; 2] {
        [self.sequences.clone(), self.length.clone()]
    }

    pub(super) fn count(&self) -> Dim {
        &self.sequences * &self.length
    }

    /// Each way in which it may lie in `shape`, the likeliest first. A wrong guess only saves nothing.
    pub(super) fn within<'a>(&'a self, shape: &'a [Dim]) -> impl Iterator<Item = Tokens> + 'a {
        let apart = (0..shape.len())
            .filter(|&axis| shape[axis] == self.length)
            .filter_map(|axis| self.along(shape, axis));
        let merged = (0..shape.len()).filter_map(|axis| {
            let inner = shape[axis].exact_div(&self.count())?;
            let sequence =
                Coordinate::outermost(shape, axis, &self.sequences).filter(|_| self.sequences != 1);
            Some(Tokens { sequence, position: Coordinate { axis, size: self.length.clone(), inner } })
        });
        // Of two equal axes, the first is the batch.
        let mut all: SmallVec<[Tokens; 2]> = apart.chain(merged).collect();
        sort_few(&mut all, |tokens| {
            tokens.sequence.as_ref().is_some_and(|own| own.axis > tokens.position.axis)
        });
        all.into_iter()
    }

    /// With the positions on `axis`, and the sequences on another, by themselves if they can be.
    pub(super) fn along(&self, shape: &[Dim], axis: usize) -> Option<Tokens> {
        let position = Some(Coordinate::whole(shape, axis)).filter(|own| own.size == self.length)?;
        if self.sequences == 1 {
            return Some(Tokens { sequence: None, position });
        }
        let others = (0..shape.len()).filter(|&other| other != axis);
        let mut sequences = others.filter_map(|other| Coordinate::outermost(shape, other, &self.sequences));
        let sequence = sequences.clone().find(|own| own.inner == 1).or(sequences.next())?;
        Some(Tokens { sequence: Some(sequence), position })
    }
}

impl Tokens {
    /// From the result of `op` to its operands, if it treats each token alike and by itself.
    pub(super) fn through(&self, function: &Function, op: &Operation) -> Option<Vec<Variation>> {
        let positions = self.position.through(function, op)?;
        let sequences = self.sequence.as_ref().map(|own| own.through(function, op));
        let sequences = sequences.unwrap_or_else(|| Some(SmallVec::from_elem(None, positions.len())))?;
        let broadcasts = op.kind.has(Trait::Elementwise) || op.is(&eggfuse_dialects::prim::BROADCAST);
        let variation = |(sequence, position): (Option<Coordinate>, _)| match (sequence, position) {
            (None, None) => Some(Variation::Not),
            (None, Some(position)) if self.sequence.is_some() => {
                Some(Variation::ByPosition(Tokens { sequence: None, position }))
            }
            (sequence, Some(position)) => Some(Variation::ByToken(Tokens { sequence, position })),
            (Some(_), None) => {
                let position = Coordinate { size: Dim::ONE, ..self.position.clone() };
                let is_whole = self.position.is_whole(function.ty(op.result()).shape());
                (broadcasts && is_whole).then(|| Variation::BySequence(Tokens { position, ..self.clone() }))
            }
        };
        sequences.into_iter().zip(positions).map(variation).collect()
    }

    /// `shape` with one sequence, of `rows` tokens.
    pub(super) fn packed(&self, shape: &[Dim], rows: &Dim) -> Shape {
        let single = self.sequence.as_ref().map_or(Some(shape.into()), |own| own.resized(shape, &Dim::ONE));
        single.and_then(|shape| self.position.resized(&shape, rows)).expect("a coordinate divides its axis")
    }

    /// `x` in four axes, one of which counts all the tokens; and that axis.
    pub(super) fn list(&self, b: &mut Builder<'_>, x: Value) -> Result<(Value, usize)> {
        let layout = Listing::of(self, &b.shape(x))?;
        let moved = b
            .reshape(x, &layout.split)
            .and_then(|split| b.move_axis(split, layout.sequence, layout.tokens))?;
        Ok((b.reshape(moved, &layout.list(&layout.split[1] * &layout.split[3]))?, layout.tokens))
    }

    /// The opposite of [`Tokens::list`], for a `packed` value. `spread` makes two axes of the one that it is given.
    pub(super) fn unlist(
        &self,
        b: &mut Builder<'_>,
        packed: Value,
        shape: &[Dim],
        rows: &Dim,
        spread: impl FnOnce(&mut Builder<'_>, Value, usize) -> Result<Value>,
    ) -> Result<Value> {
        let layout = Listing::of(self, shape)?;
        let spread =
            b.reshape(packed, &layout.list(rows.clone())).and_then(|list| spread(b, list, layout.tokens))?;
        b.move_axis(spread, layout.tokens, layout.sequence).and_then(|split| b.reshape(split, shape))
    }

    /// `values: [sequences, length]` as a tensor of `shape`, repeated along all else.
    pub(super) fn spread(&self, b: &mut Builder<'_>, values: Value, shape: &[Dim]) -> Result<Value> {
        let layout = Listing::of(self, shape)?;
        let ordered = b.move_axis(values, 0, layout.sequence / 2)?;
        let [_, first, _, second, _] = layout.split.clone();
        let apart = b.reshape(ordered, &[first, Dim::ONE, second, Dim::ONE])?;
        b.broadcast(apart, &layout.split).and_then(|all| b.reshape(all, shape))
    }
}

/// A shape as five axes, with the two coordinates second and fourth.
struct Listing {
    split: [Dim; 5],
    /// The axis of the sequences, and where it goes so as to be just before that of the positions.
    sequence: usize,
    tokens: usize,
}

impl Listing {
    fn of(Tokens { sequence, position }: &Tokens, shape: &[Dim]) -> Result<Listing> {
        let of_position = (position.size.clone(), position.stride(shape));
        let of_sequence = match sequence {
            Some(own) => (own.size.clone(), own.stride(shape)),
            None => (Dim::ONE, &of_position.0 * &of_position.1),
        };
        let split = |(outer, outer_stride): &(Dim, Dim), (inner, stride): &(Dim, Dim)| {
            let before = shape.iter().product::<Dim>().exact_div(&(outer * outer_stride))?;
            Some([
                before,
                outer.clone(),
                outer_stride.exact_div(&(inner * stride))?,
                inner.clone(),
                stride.clone(),
            ])
        };
        let sequences_first =
            split(&of_sequence, &of_position).map(|split| Listing { split, sequence: 1, tokens: 2 });
        let positions_first =
            || split(&of_position, &of_sequence).map(|split| Listing { split, sequence: 3, tokens: 1 });
        sequences_first
            .or_else(positions_first)
            .ok_or_else(|| "internal error: two coordinates overlap".into())
    }

    fn list(&self, rows: Dim) -> Shape {
        let mut shape: Shape = self.split.iter().step_by(2).cloned().collect();
        shape.insert(self.tokens, rows);
        shape
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {}]", self.sequences, self.length)
    }
}
