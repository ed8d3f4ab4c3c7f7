//! Running ops ahead of any call, as both the import and the export do.

use eggfuse_dialects::reference;
use eggfuse_ir::{Bindings, Function, Operation, Result, Tensor, Value, WeightSource};

/// Whether an attribute or a result's shape has a symbol in it, which only a call binds.
pub(super) fn is_symbolic(function: &Function, op: &Operation) -> bool {
    let mut is_symbolic = op.results.iter().any(|&result| function.ty(result).static_sizes().is_none());
    for (_, attr) in op.attrs.iter() {
        attr.visit_dims(&mut |dim| is_symbolic |= dim.as_constant().is_none());
    }
    is_symbolic
}

/// The result `value` of an op that is not symbolic. A weight is read from its file.
pub(super) fn evaluate(
    function: &Function,
    value: Value,
    operands: &[Tensor],
    weights: &dyn WeightSource,
) -> Result<Tensor> {
    let op = function.producer(value).expect("the value is a result");
    let results = reference::evaluate_op(function, op, operands, &Bindings::default(), weights);
    let index = op.results.iter().position(|&result| result == value).expect("the op gives it");
    Ok(results.map_err(|error| error.or_at(&op.loc))?.swap_remove(index))
}
