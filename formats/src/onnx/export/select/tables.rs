//! `nn.rope` has a table entry for each element, and `RotaryEmbedding` one for each pair. The narrow table is found
//! by following how the wide one was made, which also proves that both members of a pair have the same entry.
//! On the way they may have opposite ones, as in sines that hold the rotation's signs.

use eggfuse_dialects::prim::{self, Binary, Prim, Slice, Unary};
use eggfuse_ir::{Dim, Operation, Scalar, Trait, Value};
use smallvec::smallvec;

use super::Selector;

/// How many ops to look through for one table.
const MAX_OPS: usize = 64;

impl Selector<'_, '_> {
    /// One entry for each pair along the last axis of `table`, if both of a pair are provably equal.
    pub(super) fn half_table(&mut self, table: Value, is_interleaved: bool) -> Option<Value> {
        let axis = self.b.rank(table) - 1;
        let (half, second) = Halver { selector: self, is_interleaved, budget: MAX_OPS }.half(table, axis)?;
        (second == Second::Equal).then_some(half)
    }
}

/// How the second member of each pair relates to the first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Second {
    Equal,
    Opposite,
}

impl Second {
    /// For the result of `op`, if `opposite` of its `varying` operands have opposite members.
    fn after(op: &Operation, opposite: usize, varying: usize) -> Option<Second> {
        let is_product =
            op.is(&prim::MATMUL) || matches!(Binary::of(op.kind), Some(Binary::Mul | Binary::Div));
        let is_odd =
            op.kind.has(Trait::Layout) || matches!(Unary::of(op.kind), Some(Unary::Neg | Unary::Sin));
        match opposite {
            0 => Some(Second::Equal),
            2 if is_product => Some(Second::Equal),
            1 if op.is(Unary::Cos.kind()) => Some(Second::Equal),
            _ if is_product
                || (opposite == varying && (is_odd || op.is(&prim::CAST) || op.is(&prim::GATHER))) =>
            {
                Some(Second::Opposite)
            }
            _ => None,
        }
    }
}

struct Halver<'h, 's, 'f> {
    selector: &'h mut Selector<'s, 'f>,
    is_interleaved: bool,
    budget: usize,
}

impl Halver<'_, '_, '_> {
    /// The first member of each pair along `axis`, if it tells the second.
    fn half(&mut self, value: Value, axis: usize) -> Option<(Value, Second)> {
        self.budget = self.budget.checked_sub(1)?;
        let ty = self.selector.b.ty(value);
        let pairs = ty.shape()[axis].as_usize().filter(|size| size % 2 == 0)? / 2;
        if self.selector.fixed.contains(value) {
            return self.half_of_fixed(value, axis, pairs);
        }
        let op = self.selector.b.function.producer(value)?.clone();
        let narrow = ty.with_dim(axis, pairs);
        let mut operands = op.operands.clone();
        if op.is(&prim::CONCAT) && op.attrs.axes()[0] == axis {
            let are_pairs = !self.is_interleaved || pairs == 1;
            let [first, second] = operands[..] else { return None };
            return Some((first, self.relation(first, second).filter(|_| are_pairs)?));
        }
        let followers = self.selector.b.function.instance(&op).followers(axis);
        let followers = followers.or_else(|| Some(smallvec![(0, self.merged_pairs(&op, axis)?)]))?;
        let mut opposite = 0;
        for &(index, own) in &followers {
            let (half, second) = self.half(operands[index], own)?;
            operands[index] = half;
            opposite += usize::from(second == Second::Opposite);
        }
        // An integer may be an index, or may wrap.
        let is_signed = |&(index, _): &(usize, usize)| self.selector.b.elem(operands[index]).is_float();
        if opposite > 0 && !(ty.elem().is_float() && followers.iter().all(is_signed)) {
            return None;
        }
        let second = Second::after(&op, opposite, followers.len())?;
        let half = match op.kind {
            kind if kind == &prim::RESHAPE => self.selector.regrouped(operands[0], narrow.shape()),
            kind if kind == &prim::BROADCAST => self.selector.broadcast(operands[0], narrow.shape()),
            kind => self.selector.b.typed_op(kind, &operands, op.attrs, narrow),
        };
        Some((half.ok()?, second))
    }

    fn relation(&self, first: Value, second: Value) -> Option<Second> {
        let source = |kind, value| self.selector.producer(kind, value).map(|op| op.operands[0]);
        let signed = |value| {
            let value = source(&prim::RESHAPE, value).unwrap_or(value);
            source(Unary::Neg.kind(), value).map_or((false, value), |x| (true, x))
        };
        let ((is_negated, a), (is_negated_too, b)) = (signed(first), signed(second));
        let is_alike = a == b && self.selector.b.ty(first) == self.selector.b.ty(second);
        is_alike.then_some(if is_negated == is_negated_too { Second::Equal } else { Second::Opposite })
    }

    /// The axis of size 2 that tells the members of a pair apart, if `op` is a reshape that merges one into `axis`.
    fn merged_pairs(&self, op: &Operation, axis: usize) -> Option<usize> {
        let from = op.is(&prim::RESHAPE).then(|| self.selector.b.shape(op.operands[0]))?;
        let to = self.selector.b.shape(op.result());
        let stride = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
        let pairs = to[axis].floor_div(&2.into());
        let apart = if self.is_interleaved { stride(&to, axis) } else { stride(&to, axis) * pairs };
        (0..from.len()).find(|&at| from[at] == 2 && stride(&from, at) == apart)
    }

    fn half_of_fixed(&mut self, value: Value, axis: usize, pairs: usize) -> Option<(Value, Second)> {
        let tensor = self.selector.fixed.get(self.selector.b.function, value)?;
        let entry = tensor.sizes()[axis + 1..].iter().product::<usize>();
        let (distance, step) = if self.is_interleaved { (entry, 2) } else { (entry * pairs, 1) };
        let members = || {
            let firsts = (0..tensor.len()).filter(|at| (at / distance).is_multiple_of(2));
            firsts.map(|at| (tensor.get(at), tensor.get(at + distance)))
        };
        if distance == 0 {
            return None;
        }
        // The sign of a zero does not count, since the first position's sines have either.
        let second = match members().all(|(a, b)| a == b || [a, b].map(Scalar::to_f64) == [0.0; 2]) {
            true => Second::Equal,
            false => members().all(|(a, b)| a.to_f64() == -b.to_f64()).then_some(Second::Opposite)?,
        };
        let first = Slice { axis, start: Dim::ZERO, size: pairs.into(), step };
        Some((self.selector.strided_slice(value, &first).ok()?, second))
    }
}
