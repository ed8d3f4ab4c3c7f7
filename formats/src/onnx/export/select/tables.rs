//! `nn.rope` has a table entry for each element, and `RotaryEmbedding` one for each pair. The narrow table is found
//! by following how the wide one was made, which also proves that both members of a pair have the same entry.

use eggfuse_dialects::prim::{self, Prim, Slice};
use eggfuse_ir::{Dim, Operation, Value};
use smallvec::smallvec;

use super::Selector;

/// How many ops to look through for one table.
const MAX_OPS: usize = 64;

impl Selector<'_, '_> {
    /// One entry for each pair along the last axis of `table`, if both of a pair are provably equal.
    pub(super) fn half_table(&mut self, table: Value, is_interleaved: bool) -> Option<Value> {
        let axis = self.b.rank(table) - 1;
        Halver { selector: self, is_interleaved, budget: MAX_OPS }.half(table, axis)
    }
}

struct Halver<'h, 's, 'f> {
    selector: &'h mut Selector<'s, 'f>,
    is_interleaved: bool,
    budget: usize,
}

impl Halver<'_, '_, '_> {
    /// The first member of each pair along `axis`, if the second equals it.
    fn half(&mut self, value: Value, axis: usize) -> Option<Value> {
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
            return (are_pairs && operands.len() == 2 && operands[0] == operands[1]).then(|| operands[0]);
        }
        let followers = self.selector.b.function.instance(&op).followers(axis);
        for (index, own) in followers.or_else(|| Some(smallvec![(0, self.merged_pairs(&op, axis)?)]))? {
            operands[index] = self.half(operands[index], own)?;
        }
        match op.kind {
            kind if kind == &prim::RESHAPE => self.selector.regrouped(operands[0], narrow.shape()).ok(),
            kind if kind == &prim::BROADCAST => self.selector.broadcast(operands[0], narrow.shape()).ok(),
            kind => self.selector.b.typed_op(kind, &operands, op.attrs, narrow).ok(),
        }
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

    fn half_of_fixed(&mut self, value: Value, axis: usize, pairs: usize) -> Option<Value> {
        let tensor = self.selector.fixed.get(self.selector.b.function, value)?;
        let entry = tensor.sizes()[axis + 1..].iter().product::<usize>() * tensor.elem().bytes();
        let (member, step) = if self.is_interleaved { (entry, 2) } else { (entry * pairs, 1) };
        let are_equal =
            member > 0 && tensor.data().chunks(2 * member).all(|pair| pair[..member] == pair[member..]);
        let first = Slice { axis, start: Dim::ZERO, size: pairs.into(), step };
        are_equal.then(|| self.selector.strided_slice(value, &first).ok())?
    }
}
