//! ONNX Runtime's attention and norms refuse an empty axis, which the nodes that they replace take.

use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Attrs, Dim, Function, Relation, Result, Shape, Type, Value};

use super::{Selector, node};

/// What keeps an empty axis from such an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::onnx::export) enum Empty {
    /// A guard, which costs a run nothing.
    Guarded,
    /// Zeros are added to it, and what they give is cut off. That copies the operands and the result.
    Padded,
}

impl Selector<'_, '_> {
    /// A node that needs each size to be at least what `least` gives for it. No size but 0 is ever less.
    pub(super) fn nonempty_node(
        &mut self,
        op_type: &str,
        operands: &[Value],
        attrs: Attrs,
        ty: &Type,
        least: impl Fn(&Dim) -> Dim,
    ) -> Result<Value> {
        let shapes: Vec<Shape> = operands.iter().map(|&x| self.b.shape(x)).collect();
        // A guard would also bind the calls that take another branch.
        let is_guarded = self.empty == Empty::Guarded && self.b.region == Function::BODY;
        if is_guarded || self.opsets.require("Pad", 11).is_err() {
            for size in shapes.iter().flatten() {
                self.b.guard(least(size), Relation::AtMost, size.clone());
            }
            return Ok(node(self.b, op_type, operands, attrs, ty.clone()));
        }
        let grown = |ty: &Type| ty.with_shape(ty.shape().iter().map(|size| size.maximum(&least(size))));
        let padded = |&x: &Value| self.padded(x, grown(&self.b.ty(x)));
        let operands = operands.iter().map(padded).collect::<Result<Vec<_>>>()?;
        let result = node(self.b, op_type, &operands, attrs, grown(ty));
        self.cropped(result, ty)
    }

    fn padded(&mut self, x: Value, to: Type) -> Result<Value> {
        let from = self.b.ty(x);
        if from == to {
            return Ok(x);
        }
        let after = to.shape().iter().zip(from.shape()).map(|(to, from)| to - from);
        let pads: Vec<Dim> = std::iter::repeat_n(Dim::ZERO, from.rank()).chain(after).collect();
        let pads = self.dims(&[pads.len()], &pads)?;
        Ok(node(self.b, "Pad", &[x, pads], Attrs::default(), to))
    }

    fn cropped(&mut self, x: Value, to: &Type) -> Result<Value> {
        if self.b.ty(x) == *to {
            return Ok(x);
        }
        let starts = self.dims(&[to.rank()], &vec![Dim::ZERO; to.rank()])?;
        let ends = self.dims(&[to.rank()], to.shape())?;
        Ok(node(self.b, "Slice", &[x, starts, ends], Attrs::default(), to.clone()))
    }
}
