//! Gathers whose indices are regular enough to be slices.

use eggfuse_dialects::prim::{self, Binary, Prim, SIZE, Slice};
use eggfuse_ir::{AXIS, Dim, Operation, Scalar, Type, Value};

use super::Simplifier;
use crate::constants::MAX_ELEMENTS;

/// How many ops may stand between a gather and its `prim.iota`.
const MAX_DEPTH: usize = 6;

/// The indices `start, start + step, ..`, each `repeats` times over.
struct Progression {
    start: Dim,
    step: i64,
    count: Dim,
    repeats: usize,
}

impl Simplifier<'_> {
    pub(super) fn gather(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (x, indices, axis) = (op.operands[0], op.operands[1], AXIS.of(&op.attrs));
        let length = self.b.shape(x)[axis].clone();
        let Progression { start, step, count, repeats } =
            self.listed(indices, &length).or_else(|| self.counted(indices, MAX_DEPTH))?;
        let mut taken = self.b.strided_slice(x, &Slice { axis, start, size: count, step }).ok()?;
        if repeats > 1 {
            let once = self.b.unsqueeze(taken, axis + 1).ok()?;
            let repeated = self.b.ty(once).with_dim(axis + 1, repeats);
            taken = self.b.broadcast(once, repeated.shape()).ok()?;
        }
        self.b.reshape(taken, ty.shape()).ok()
    }

    /// The progression in constant indices into an axis of `length`.
    fn listed(&self, indices: Value, length: &Dim) -> Option<Progression> {
        let (op, ty) = (self.producer(indices, &prim::CONSTANT)?, self.b.function.ty(indices));
        ty.element_count().as_usize().filter(|count| (1..=MAX_ELEMENTS).contains(count))?;
        let indices = prim::constant_value(&op.attrs, ty).ok()?;
        let position = |at: usize| {
            let Scalar::Int(index) = indices.get(at) else { return None };
            let index = i64::try_from(index).ok()?;
            Some(if index < 0 { length + index } else { index.into() })
        };
        let (start, count) = (position(0)?, indices.len());
        let repeats = (0..count).take_while(|&at| position(at).as_ref() == Some(&start)).count();
        let step = if repeats < count { (position(repeats)? - &start).as_constant()? } else { 1 };
        let is_regular = count % repeats == 0
            && (0..count).all(|at| position(at) == Some(&start + Dim::from(at / repeats) * step));
        is_regular.then(|| Progression { start, step, count: (count / repeats).into(), repeats })
    }

    /// The progression in indices computed from a `prim.iota`. It rises, and never counts from the end.
    fn counted(&self, indices: Value, depth: usize) -> Option<Progression> {
        let op = self.b.function.producer(indices)?;
        let depth = depth.checked_sub(1)?;
        if op.is(&prim::IOTA) {
            return Some(Progression { start: Dim::ZERO, step: 1, count: SIZE.of(&op.attrs), repeats: 1 });
        }
        if op.is(&prim::RESHAPE) {
            let count = self.b.ty(indices).element_count();
            return self.counted(op.operands[0], depth).filter(|inner| inner.count == count);
        }
        let binary = Binary::of(op.kind)?;
        let (a, b) = (op.operands[0], op.operands[1]);
        let (x, by) = self.size(b).map(|by| (a, by)).or_else(|| Some((b, self.size(a)?)))?;
        let inner = self.counted(x, depth)?;
        match binary {
            Binary::Add => Some(Progression { start: inner.start + by, ..inner }),
            Binary::Mul => Some(Progression {
                step: inner.step.checked_mul(by.as_constant()?)?,
                start: inner.start * by,
                ..inner
            }),
            _ => None,
        }
    }

    /// The value of a one-element integer that is provably not negative.
    fn size(&self, value: Value) -> Option<Dim> {
        if self.b.ty(value).element_count() != 1 {
            return None;
        }
        let size = match self.producer(value, &prim::DIM) {
            Some(op) => prim::dim_values(&op.attrs).pop()?,
            None => self.splat(value)?.to_i64().into(),
        };
        Dim::ZERO.is_at_most(&size).then_some(size)
    }
}
