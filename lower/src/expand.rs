//! The default lowering of a composite op: what it means.

use eggfuse_dialects::loops::MAX_BATCH_RANK;
use eggfuse_dialects::nn;
use eggfuse_ir::{Elem, Function, Result, Rewritten, Semantics};

/// Replaces each composite that has no kernel by its expansion, which loop fusion then makes one loop.
pub(crate) fn expand_composites(function: &mut Function) -> Result<()> {
    function.sweep(|b, op| {
        let Semantics::Means(means) = op.kind.semantics else { return Ok(Rewritten::Keep) };
        let result = b.ty(op.result());
        // Grouped heads take one more batch axis.
        if op.is(&nn::ATTENTION) && result.elem().widened() == Elem::F32 && result.rank() - 2 < MAX_BATCH_RANK
        {
            return Ok(Rewritten::Keep);
        }
        Ok(Some(means(b, &op.operands, &op.attrs)?).into())
    })
}
