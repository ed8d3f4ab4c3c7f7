//! Activations, and their gated forms.

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_ir::{Attrs, Operation, Result, Value, attrs};

use super::{Declined, Selector, decline};
use crate::onnx::export::opset::HIGHEST_USEFUL;

impl Selector<'_, '_> {
    pub(super) fn activation(&mut self, op: &Operation) -> Result<Value, Declined> {
        let x = op.operands[0];
        let form = if op.is(&nn::GEGLU) { op.attrs.str("activation") } else { op.kind.mnemonic() };
        let activated = match form {
            "gelu" | "erf" => self.gelu(x, false)?,
            "gelu_tanh" | "tanh" => self.gelu(x, true)?,
            "quick_gelu" | "quick" => self.swish(x, nn::QUICK_GELU_SCALE)?,
            "silu" | "swiglu" => self.swish(x, 1.0)?,
            _ => return decline("ONNX has no such operator"),
        };
        Ok(op.operands.get(1).map_or(Ok(activated), |&up| self.mul(activated, up))?)
    }

    fn gelu(&mut self, x: Value, through_tanh: bool) -> Result<Value, Declined> {
        // FastGelu refuses a scalar.
        if !self.for_onnx_runtime || (through_tanh && self.b.shape(x).is_empty()) {
            self.opsets.admit("Gelu")?;
            let attrs = Attrs::default().with_optional("approximate", through_tanh.then_some("tanh"));
            return Ok(self.node("Gelu", &[x], attrs));
        }
        Ok(match (through_tanh, self.biased(x)) {
            (true, _) => self.node("com.microsoft.FastGelu", &[x], Attrs::default()),
            (false, Some(operands)) => self.node("com.microsoft.BiasGelu", &operands, Attrs::default()),
            (false, None) => self.node("com.microsoft.Gelu", &[x], Attrs::default()),
        })
    }

    /// The two terms of `x`, if it is a tensor plus a vector along its last axis.
    fn biased(&self, x: Value) -> Option<[Value; 2]> {
        let sum = self.sole_producer(Binary::Add.kind(), x)?;
        let shape = self.b.shape(x);
        let (a, b) = (sum.operands[0], sum.operands[1]);
        let width = &shape[shape.len().checked_sub(1)?..];
        [[a, b], [b, a]]
            .into_iter()
            .find(|&[y, bias]| self.b.shape(y) == shape && self.b.shape(bias)[..] == *width)
    }

    fn swish(&mut self, x: Value, alpha: f64) -> Result<Value, Declined> {
        if self.for_onnx_runtime {
            return Ok(self.node("com.microsoft.QuickGelu", &[x], attrs! { alpha: alpha }));
        }
        if self.opsets.current() > HIGHEST_USEFUL {
            return decline("ONNX Runtime does not run Swish past opset 24");
        }
        self.opsets.admit("Swish")?;
        Ok(self.node("Swish", &[x], attrs! { alpha: alpha }))
    }
}
