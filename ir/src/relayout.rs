//! Moving a transpose or a reshape from the result of an op to its operands, by the op's indexing map.

use smallvec::SmallVec;

use crate::indexing::is_same_axis;
use crate::{Attrs, Dim, Instance, Read, Shape, Sizes, Type};

/// A change of layout. It also applies to what broadcasts to the shape that it is for.
#[derive(Clone, Debug)]
pub enum Relayout {
    /// Axis `i` is what axis `perm[i]` was.
    Transpose(Sizes),
    Reshape {
        from: Shape,
        to: Shape,
    },
}

impl Relayout {
    /// The type that a value of type `ty` gets.
    pub fn apply(&self, ty: &Type) -> Type {
        match self {
            Relayout::Transpose(perm) => ty.with_shape(perm.iter().map(|&axis| &ty.shape()[axis])),
            Relayout::Reshape { to, .. } => ty.with_shape(to),
        }
    }

    /// `self(op(a, b))` as `op(first(a), second(b))`: the op's new attributes, and a layout for each operand. It holds
    /// if inference then accepts the op, and gives it the type that [`Relayout::apply`] does.
    ///
    /// Parallel axes move freely. Any other must stay whole, and stay as far from the end unless an attribute names it.
    pub fn through(&self, op: &Instance<'_>) -> Option<(Attrs, SmallVec<[Relayout; 2]>)> {
        let (map, shape, named) = (op.indexing(), op.shape(), op.attrs.axes());
        let mut is_bound: SmallVec<[bool; 8]> = (0..op.rank()).map(|axis| !map.is_parallel(axis)).collect();
        for (operand, own, read) in map.reads() {
            let axis = (own + op.rank()).checked_sub(op.operands[operand].rank())?;
            if read.axis().is_some_and(|other| other != axis && other < op.rank()) {
                return None;
            }
            is_bound[axis] |= *read != Read::Follows(axis);
        }
        let bound = (0..op.rank()).filter(|&axis| is_bound[axis] || named.contains(&axis));
        let moves = bound.map(|axis| Some((axis, self.place(shape, axis, named.contains(&axis))?)));
        let moves = moves.collect::<Option<SmallVec<[_; 4]>>>()?;
        if matches!(self, Relayout::Reshape { .. }) && !moves.is_sorted_by(|a, b| a.1 < b.1) {
            return None;
        }
        let mut renamed: Sizes =
            moves.iter().filter(|(axis, _)| named.contains(axis)).map(|&(_, to)| to).collect();
        renamed.sort_unstable();
        let of_operand = |ty: &&Type| {
            let Relayout::Reshape { to, .. } = self else { return self.clone() };
            let (mut from, mut to) = (Shape::from(shape), to.clone());
            for &(axis, place) in &moves {
                from[axis] = ty.shape().iter().rev().nth(op.rank() - 1 - axis).cloned().unwrap_or(Dim::ONE);
                to[place] = from[axis].clone();
            }
            Relayout::Reshape { from, to }
        };
        Some((op.kind.with_axes(op.attrs.clone(), &renamed), op.operands.iter().map(of_operand).collect()))
    }

    /// Where `axis` of `shape` goes, if it stays whole, and either `may_move` or stays as far from the end.
    fn place(&self, shape: &[Dim], axis: usize, may_move: bool) -> Option<usize> {
        let is_allowed = |place: usize, rank: usize| may_move || rank - place == shape.len() - axis;
        match self {
            Relayout::Transpose(perm) => {
                perm.iter().position(|&own| own == axis).filter(|&place| is_allowed(place, perm.len()))
            }
            Relayout::Reshape { to, .. } => (0..to.len())
                .rfind(|&place| is_allowed(place, to.len()) && is_same_axis(shape, axis, to, place)),
        }
    }
}
