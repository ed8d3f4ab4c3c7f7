//! A gather from a table of widened integers takes the integers, and widens only those. So the table stays small.

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::quant;
use eggfuse_ir::{AXIS, OpKind, Operation, Trait, Type, Value, Values};

use super::Simplifier;

/// How many ops may stand between a gather and its table.
const MAX_DEPTH: usize = 8;

impl Simplifier<'_> {
    pub(super) fn gather_before_widening(&mut self, op: &Operation, ty: &Type) -> Option<Value> {
        let (table, indices, axis) = (op.operands[0], op.operands[1], AXIS.of(&op.attrs));
        self.is_widened(table, axis, MAX_DEPTH).then_some(())?;
        let list = self.b.reshape(indices, &[self.b.ty(indices).element_count()]).ok()?;
        let rows = self.gathered(table, list, axis, MAX_DEPTH)?;
        self.b.reshape(rows, ty.shape()).ok()
    }

    /// Whether a gather could move up from `x` to a stored integer that is narrower.
    fn is_widened(&self, x: Value, axis: usize, depth: usize) -> bool {
        let Some(((op, followers), depth)) =
            self.producer_along(x, axis, is_passable).zip(depth.checked_sub(1))
        else {
            return false;
        };
        followers.into_iter().any(|(operand, own)| {
            let source = op.operands[operand];
            let is_narrower = op.is(&quant::UNPACK) || self.b.elem(source).bytes() < self.b.elem(x).bytes();
            (is_narrower && self.b.elem(source).is_integer() && self.is_view_of_stored(source, depth))
                || self.is_widened(source, own, depth)
        })
    }

    fn is_view_of_stored(&self, x: Value, depth: usize) -> bool {
        self.b.function.producer(x).is_some_and(|op| {
            op.kind.has(Trait::Stored)
                || (op.kind.has(Trait::View)
                    && depth > 0
                    && self.is_view_of_stored(op.operands[0], depth - 1))
        })
    }

    /// `x` at the indices in `list` along `axis`.
    fn gathered(&mut self, x: Value, list: Value, axis: usize, depth: usize) -> Option<Value> {
        let Some((op, followers)) =
            self.producer_along(x, axis, is_passable).filter(|_| self.is_widened(x, axis, depth))
        else {
            return self.b.gather(x, list, axis).ok();
        };
        let (op, ty) = (op.clone(), self.b.ty(x).with_dim(axis, self.b.ty(list).element_count()));
        let mut operands: Values = op.operands.clone();
        for (operand, own) in followers {
            operands[operand] = self.gathered(operands[operand], list, own, depth - 1)?;
        }
        self.b.typed_op(op.kind, &operands, op.attrs, ty).ok()
    }
}

/// Whether a gather can move above an op of this kind.
fn is_passable(kind: OpKind) -> bool {
    kind.has(Trait::Permutation)
        || prim::is_elementwise(kind)
        || [&quant::UNPACK, &quant::DEQUANTIZE, &quant::DECODE].contains(&kind)
}
