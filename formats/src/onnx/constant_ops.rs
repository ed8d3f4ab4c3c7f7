//! Running ops ahead of any call, as both the import and the export do.

use eggfuse_dialects::{prim, reference};
use eggfuse_ir::{Bindings, Function, Operation, Result, Tensor, WeightSource};

/// Whether an attribute or a result's shape has a symbol in it, which only a call binds.
pub(super) fn is_symbolic(function: &Function, op: &Operation) -> bool {
    let mut is_symbolic = op.results.iter().any(|&result| function.ty(result).static_sizes().is_none());
    for (_, attr) in op.attrs.iter() {
        attr.visit_dims(&mut |dim| is_symbolic |= dim.as_constant().is_none());
    }
    is_symbolic
}

/// The one result of an op that is not symbolic. A weight is borrowed from its file.
pub(super) fn evaluate(
    function: &Function,
    op: &Operation,
    operands: &[Tensor],
    weights: &dyn WeightSource,
) -> Result<Tensor> {
    let ty = function.ty(op.result());
    let no_symbols = Bindings::default();
    let tensor = if op.is(&prim::WEIGHT) {
        let bytes = weights.read(&prim::weight_ref(&op.attrs, ty));
        bytes.and_then(|bytes| Tensor::new(ty.elem(), &ty.sizes(&no_symbols)?, bytes)).map_err(Into::into)
    } else {
        reference::evaluate(op.kind, &op.attrs, operands, ty, &no_symbols)
    };
    tensor.map_err(|error| error.or_at(&op.loc))
}
