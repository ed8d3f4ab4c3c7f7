//! Masks that are put together from parts, or counted up, become elementwise functions of positions. So whatever
//! reads them can compute them, and they need no memory.

use eggfuse_dialects::prim::{self, Binary, Prim, Slice};
use eggfuse_dialects::shapes::is_like_a_mask;
use eggfuse_ir::{AXIS, Dim, OpKind, Operation, Trait, Type, Value};

use super::Simplifier;
use crate::constants::fill;

/// How many ops one part may be made of, counting each as often as it is used.
const MAX_VISITS: usize = 48;

impl Simplifier<'_> {
    /// A running sum of one integer is a multiple of the position.
    pub(super) fn cumsum(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (step, axis) =
            (self.splat(op.operands[0]).filter(|_| ty.elem().is_integer())?, AXIS.of(&op.attrs));
        let count =
            self.positions(ty, axis, &Dim::ONE).and_then(|count| self.b.cast(count, ty.elem()).ok())?;
        let total =
            if step.to_i64() == 1 { count } else { self.b.binary_scalar(Binary::Mul, count, step).ok()? };
        self.b.broadcast(total, ty.shape()).ok()
    }

    /// A concat of parts that depend on their place along its axis only through positions.
    pub(super) fn positional_concat(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (axis, mut visits) = (AXIS.of(&op.attrs), MAX_VISITS);
        (is_like_a_mask(ty) && op.operands.iter().all(|&part| self.can_extend(part, axis, &mut visits)))
            .then_some(())?;
        let (mut start, mut whole) = (Dim::ZERO, None);
        for &part in &op.operands {
            let extended = self.extended(part, axis, &start, &ty.shape()[axis])?;
            whole =
                Some(whole.map_or(Some(extended), |earlier| {
                    self.split_at(ty, axis, &start, [earlier, extended])
                })?);
            start = start + &self.b.shape(part)[axis];
        }
        self.b.broadcast(whole?, ty.shape()).ok()
    }

    /// The same for an update.
    pub(super) fn positional_update(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (x, update) = (op.operands[0], op.operands[1]);
        let Slice { axis, start, size, .. } = Slice::updated_by(&op.attrs, &self.b.ty(update));
        let (end, length) = (&start + size, &ty.shape()[axis]);
        let fits = Dim::ZERO.is_at_most(&start) && end.is_at_most(length);
        (fits && is_like_a_mask(ty) && self.can_extend(update, axis, &mut { MAX_VISITS })).then_some(())?;
        let extended = self.extended(update, axis, &start, length)?;
        let head = if start == 0 { extended } else { self.split_at(ty, axis, &start, [x, extended])? };
        self.split_at(ty, axis, &end, [head, x])
    }

    /// `first + i` at index `i` of `axis`, in a shape that broadcasts to `ty`.
    fn positions(&mut self, ty: &Type, axis: usize, first: &Dim) -> Option<Value> {
        let mut shape = vec![Dim::ONE; ty.rank() - axis];
        shape[0] = ty.shape()[axis].clone();
        let (indices, first) =
            (self.b.iota(&shape[0]).ok()?, self.b.dims(&[], std::slice::from_ref(first)).ok()?);
        self.b.add(indices, first).and_then(|positions| self.b.reshape(positions, &shape)).ok()
    }

    /// `before` up to `place` along `axis`, and `after` from there on.
    fn split_at(
        &mut self,
        ty: &Type,
        axis: usize,
        place: &Dim,
        [before, after]: [Value; 2],
    ) -> Option<Value> {
        let steps = self.positions(ty, axis, &-place)?;
        self.b
            .binary_scalar(Binary::Lt, steps, 0)
            .and_then(|is_before| self.b.select(is_before, before, after))
            .ok()
    }

    fn can_extend(&self, x: Value, axis: usize, visits: &mut usize) -> bool {
        let Some(left) = visits.checked_sub(1) else { return false };
        *visits = left;
        self.splat(x).is_some()
            || self.producer(x, &prim::IOTA).is_some()
            || self.producer_along(x, axis, extends).is_some_and(|(op, followers)| {
                followers.iter().all(|&(at, own)| self.can_extend(op.operands[at], own, visits))
            })
    }

    /// `x` carried on in both directions along `axis`, to `length` indices, with its own from `start`.
    fn extended(&mut self, x: Value, axis: usize, start: &Dim, length: &Dim) -> Option<Value> {
        let ty = self.b.ty(x).with_dim(axis, length);
        if let Some(number) = self.splat(x) {
            return fill(&mut self.b, &ty, number).ok();
        }
        let Some((op, followers)) = self.producer_along(x, axis, extends) else {
            return self.positions(&ty, axis, &-start);
        };
        let mut op = op.clone();
        for (at, own) in followers {
            op.operands[at] = self.extended(op.operands[at], own, start, length)?;
        }
        self.b.typed_op(op.kind, &op.operands, op.attrs, ty).ok()
    }
}

/// Whether an op of this kind can be carried on along an axis, if its operands can.
fn extends(kind: OpKind) -> bool {
    prim::is_elementwise(kind) || kind.has(Trait::Permutation) || kind == &prim::BROADCAST
}
