//! Rules for the ops that move elements.

use eggfuse_dialects::prim::{self, PERM, Prim, Slice};
use eggfuse_dialects::shapes::{broadcast_alike, broadcasts_to};
use eggfuse_ir::{AXIS, Dim, Operation, Sizes, Type, Value};

use super::Simplifier;
use crate::constants::fill;

/// How many parts of a concat are searched for a slice, so that many slices of one concat take linear time.
const MAX_PARTS_SEARCHED: usize = 64;

impl Simplifier<'_> {
    pub(super) fn reshape(&mut self, x: Value, ty: &Type) -> Option<Value> {
        let from = self.b.ty(x);
        if from == *ty {
            return Some(x);
        }
        // Counts that are not provably equal are compared in each call, and no such check may be lost.
        let is_checked = from.element_count() != ty.element_count();
        // reshape(reshape(x)) = reshape(x)
        if let Some(source) = self.source(x, &prim::RESHAPE)
            && (!is_checked || self.b.ty(source).element_count() == from.element_count())
        {
            return self.b.reshape(source, ty.shape()).ok();
        }
        if is_checked { None } else { self.refill(x, ty) }
    }

    pub(super) fn transpose(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (x, perm) = (op.operands[0], PERM.of(&op.attrs));
        // transpose(transpose(x)) = transpose(x)
        if let Some(inner) = self.producer(x, &prim::TRANSPOSE) {
            let (source, first) = (inner.operands[0], PERM.of(&inner.attrs));
            return self.b.transpose(source, &perm.iter().map(|&axis| first[axis]).collect::<Sizes>()).ok();
        }
        // Moving axes of size 1 moves no element.
        let from = self.b.shape(x);
        if perm.iter().filter(|&&axis| from[axis] != 1).is_sorted() {
            return self.b.reshape(x, ty.shape()).ok();
        }
        self.refill(x, ty)
    }

    pub(super) fn broadcast(&mut self, x: Value, ty: &Type) -> Option<Value> {
        // broadcast(broadcast(x)) = broadcast(x)
        if let Some(source) = self.source(x, &prim::BROADCAST).or_else(|| self.without_leading_ones(x)) {
            return self.b.broadcast(source, ty.shape()).ok();
        }
        let repeats_nothing = broadcasts_to(trim_leading_ones(ty.shape()), &self.b.shape(x));
        if repeats_nothing { self.b.reshape(x, ty.shape()).ok() } else { None }
    }

    pub(super) fn slice(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (x, slice) = (op.operands[0], Slice::of(&op.attrs));
        let length = self.b.shape(x)[slice.axis].clone();
        if slice.start == 0 && slice.size == length && (slice.step == 1 || length == 1) {
            return Some(x);
        }
        // Otherwise the slice may have to fail in the run.
        if !is_within(&slice, &length) {
            return None;
        }
        // x[a::s][b::t] = x[a + s b :: s t]
        if let Some(inner) = self.producer(x, &prim::SLICE)
            && let (source, first) = (inner.operands[0], Slice::of(&inner.attrs))
            && first.axis == slice.axis
        {
            let start = first.start + &slice.start * first.step;
            let step = first.step.checked_mul(slice.step)?;
            return self.b.strided_slice(source, &Slice { start, step, ..slice }).ok();
        }
        // A slice along a broadcast axis is a shorter broadcast.
        if let Some(source) = self.source(x, &prim::BROADCAST)
            && self.b.shape(source).iter().rev().nth(ty.rank() - 1 - slice.axis).is_none_or(|dim| *dim == 1)
        {
            return self.b.broadcast(source, ty.shape()).ok();
        }
        self.slice_of_one_part(x, &slice).or_else(|| self.slice_of_update(x, &slice, ty))
    }

    /// A slice of just what has been written is that update, also in another layout.
    fn slice_of_update(&mut self, x: Value, slice: &Slice, ty: &Type) -> Option<Value> {
        let layout = self.producer(x, &prim::TRANSPOSE).or(self.producer(x, &prim::RESHAPE)).cloned();
        let (x, axis) = match &layout {
            Some(op) => (op.operands[0], self.b.function.instance(op).followers(slice.axis)?.first()?.1),
            None => (x, slice.axis),
        };
        let op = self.producer(x, &prim::UPDATE_SLICE)?;
        let update = op.operands[1];
        (Slice::updated_by(&op.attrs, &self.b.ty(update)) == Slice { axis, ..slice.clone() }).then_some(())?;
        layout.map_or(Some(update), |op| self.b.typed_op(op.kind, &[update], op.attrs, ty.clone()).ok())
    }

    /// A slice that lies within one part of a concat is a slice of that part.
    fn slice_of_one_part(&mut self, x: Value, slice: &Slice) -> Option<Value> {
        let concat = self.producer(x, &prim::CONCAT).filter(|op| AXIS.of(&op.attrs) == slice.axis)?;
        let mut rest = slice.clone();
        let part = concat.operands.iter().take(MAX_PARTS_SEARCHED).copied().find(|&part| {
            let length = &self.b.function.ty(part).shape()[slice.axis];
            let found = is_within(&rest, length);
            if !found {
                rest.start = &rest.start - length;
            }
            found
        })?;
        self.b.strided_slice(part, &rest).ok()
    }

    /// Drops empty parts, and joins neighbours that were cut from one tensor.
    pub(super) fn concat(&mut self, op: &Operation) -> Option<Value> {
        let axis = AXIS.of(&op.attrs);
        let mut parts: Vec<Value> = Vec::new();
        for &part in &op.operands {
            if self.b.function.ty(part).shape()[axis] == 0 {
                continue;
            }
            match parts.last().and_then(|&last| self.rejoin(last, part, axis)) {
                Some(joined) => *parts.last_mut()? = joined,
                None => parts.push(part),
            }
        }
        match parts[..] {
            [] => Some(op.operands[0]),
            [only] => Some(only),
            _ if parts.len() < op.operands.len() => self.b.concat(&parts, axis).ok(),
            _ => None,
        }
    }

    /// concat(x[a:b], x[b:c]) = x[a:c]
    fn rejoin(&mut self, first: Value, second: Value, axis: usize) -> Option<Value> {
        let cut = |part| {
            let op = self.producer(part, &prim::SLICE)?;
            let (source, slice) = (op.operands[0], Slice::of(&op.attrs));
            (slice.axis == axis && Dim::ZERO.is_at_most(&slice.size)).then_some((source, slice))
        };
        let ((source, first), (other, second)) = (cut(first)?, cut(second)?);
        if source != other
            || first.step != second.step
            || second.start != &first.start + &first.size * first.step
        {
            return None;
        }
        self.b.strided_slice(source, &Slice { size: &first.size + second.size, ..first }).ok()
    }

    /// One number everywhere is the same in any layout.
    fn refill(&mut self, x: Value, ty: &Type) -> Option<Value> {
        let number = self.splat(x)?;
        fill(&mut self.b, ty, number).ok()
    }

    /// What `x` reshapes, if that only adds leading axes of size 1, as broadcasting would.
    pub(super) fn without_leading_ones(&self, x: Value) -> Option<Value> {
        let source = self.source(x, &prim::RESHAPE)?;
        let (from, to) = (self.b.shape(source), self.b.shape(x));
        (from.len() < to.len() && broadcast_alike(&from, &to)).then_some(source)
    }
}

fn trim_leading_ones(shape: &[Dim]) -> &[Dim] {
    &shape[shape.iter().take_while(|dim| **dim == 1).count()..]
}

/// Whether every index of `slice` is provably in `0..length`.
fn is_within(slice: &Slice, length: &Dim) -> bool {
    let (low, high) = slice.ends();
    Dim::ZERO.is_at_most(&low) && high.is_below(length)
}
