//! The default lowering of a composite op: what it means.

use eggfuse_dialects::loops::MAX_BATCH_RANK;
use eggfuse_dialects::nn;
use eggfuse_ir::{Elem, Function, Operation, Result};

/// Replaces each composite that has no kernel by its expansion, which loop fusion then makes one loop.
pub(crate) fn expand_composites(function: &mut Function) -> Result<()> {
    function.sweep(|b, op| b.expand(op, &has_kernel))
}

fn has_kernel(function: &Function, op: &Operation) -> bool {
    let result = function.ty(op.result());
    // Grouped heads take one more batch axis.
    op.is(&nn::ATTENTION) && result.elem().widened() == Elem::F32 && result.rank() - 2 < MAX_BATCH_RANK
}
