//! What an in-place update of a tied parameter means for the passes that move reads.

use eggfuse_dialects::prim;
use eggfuse_ir::{Function, Trait, Value};
use rustc_hash::FxHashSet;

/// The values whose memory an in-place update will overwrite: earlier states of tied parameters, and views of them.
pub(crate) fn overwritten_values(function: &Function) -> FxHashSet<Value> {
    let mut overwritten = FxHashSet::default();
    let outputs = function.outputs.iter().zip(&function.body().yields);
    for (_, &last) in outputs.filter(|(output, _)| output.tied.is_some()) {
        let mut state = last;
        while let Some(update) = function.producer(state).filter(|op| op.is(&prim::UPDATE_SLICE))
            && overwritten.insert(update.operands[0])
        {
            state = update.operands[0];
        }
    }
    for op in function.all_ops() {
        if op.kind.has(Trait::View) && overwritten.contains(&op.operands[0]) {
            overwritten.insert(op.result());
        }
    }
    overwritten
}
