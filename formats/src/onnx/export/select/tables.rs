//! `nn.rope` has a table entry for each element, and `RotaryEmbedding` one for each pair. The narrow table is found
//! by following how the wide one was made, which also proves that both members of a pair have the same entry.

use eggfuse_dialects::prim::{self, Prim, Slice};
use eggfuse_ir::{Dim, Operation, Value};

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
        let own_axis = op.attrs.get("axis").and_then(|axis| axis.as_index());
        let narrow = ty.with_dim(axis, pairs);
        let mut operands = op.operands.clone();
        if prim::is_elementwise(op.kind) || op.is(&prim::BROADCAST) {
            for x in &mut operands {
                let at = (axis + self.selector.b.rank(*x)).checked_sub(ty.rank());
                if let Some(at) = at.filter(|&at| self.selector.b.shape(*x)[at] != 1) {
                    *x = self.half(*x, at)?;
                }
            }
        } else if op.is(&prim::CONCAT) && own_axis == Some(axis) {
            let are_pairs = !self.is_interleaved || pairs == 1;
            return (are_pairs && operands.len() == 2 && operands[0] == operands[1]).then(|| operands[0]);
        } else if (op.is(&prim::CONCAT) || op.is(&prim::SLICE)) && own_axis != Some(axis) {
            operands = operands.iter().map(|&x| self.half(x, axis)).collect::<Option<_>>()?;
        } else if op.is(&prim::RESHAPE) {
            let source = self.half_before_reshape(&op, axis)?;
            return self.selector.regrouped(source, narrow.shape()).ok();
        } else {
            let (index, at) = self.source_axis(&op, axis)?;
            operands[index] = self.half(operands[index], at)?;
        }
        if op.is(&prim::BROADCAST) {
            return self.selector.broadcast(operands[0], narrow.shape()).ok();
        }
        self.selector.b.typed_op(op.kind, &operands, op.attrs, narrow).ok()
    }

    /// The operand and its axis that `axis` of the result runs along, for an op that treats its entries alike.
    fn source_axis(&self, op: &Operation, axis: usize) -> Option<(usize, usize)> {
        let rank = |index: usize| self.selector.b.rank(op.operands[index]);
        if op.is(&prim::TRANSPOSE) {
            Some((0, op.attrs.indices("perm")[axis]))
        } else if op.is(&prim::GATHER) {
            Some(match axis.checked_sub(op.attrs.index("axis")) {
                None => (0, axis),
                Some(inner) if inner < rank(1) => (1, inner),
                Some(_) => (0, axis + 1 - rank(1)),
            })
        } else if op.is(&prim::MATMUL) {
            match self.selector.b.rank(op.result()) - axis {
                1 => Some((1, rank(1) - 1)),
                2 => Some((0, rank(0) - 2)),
                _ => None,
            }
        } else {
            None
        }
    }

    /// Halves the axis of a reshape's operand that tells the members of a pair apart.
    fn half_before_reshape(&mut self, op: &Operation, axis: usize) -> Option<Value> {
        let from = self.selector.b.shape(op.operands[0]);
        let to = self.selector.b.shape(op.result());
        let stride = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
        let pairs = to[axis].floor_div(&2.into());
        let apart = if self.is_interleaved { stride(&to, axis) } else { stride(&to, axis) * pairs };
        let is_same_axis = |at: usize| from[at] == to[axis] && stride(&from, at) == stride(&to, axis);
        let at =
            (0..from.len()).find(|&at| is_same_axis(at) || (from[at] == 2 && stride(&from, at) == apart))?;
        self.half(op.operands[0], at)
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
