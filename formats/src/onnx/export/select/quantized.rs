//! The `quant` dialect. ONNX's own quantised nodes are handed on whole, so these ops come from IR text or from rules.

use eggfuse_dialects::prim::Prim;
use eggfuse_dialects::quant;
use eggfuse_ir::{Attrs, Elem, Operation, Result, Value};

use super::{Selector, node};

impl Selector<'_, '_> {
    pub(super) fn quantized(&mut self, op: &Operation) -> Result<Value> {
        match op.operands[..] {
            // ONNX Runtime takes no zero point for each row, and no signed left-hand side with an unsigned right.
            [a, a_zero, b, b_zero]
                if op.is(&quant::INT_MATMUL)
                    && self.b.ty(a_zero).element_count() == 1
                    && self.b.rank(b) == 2
                    && (self.b.elem(a), self.b.elem(b)) != (Elem::I8, Elem::U8)
                    && self.opsets.admit("MatMulInteger").is_ok() =>
            {
                let a_zero = self.reshape(a_zero, &[])?;
                let b_zero = self.reshape(b_zero, &[self.b.ty(b_zero).element_count()])?;
                let ty = self.b.ty(op.result());
                Ok(node(self.b, "MatMulInteger", &[a, b, a_zero, b_zero], Attrs::default(), ty))
            }
            _ => self.expansion(op),
        }
    }
}
