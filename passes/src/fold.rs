//! Constant folding.
//!
//! Weights are not constants: an expression over them stays lazy, and is computed when the model is loaded.

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::reference;
use eggfuse_ir::{
    Attrs, Bindings, Function, NoWeights, Operation, Result, Rewritten, Semantics, Tensor, Value,
};

use crate::constants::{broadcast_source, constant, fill};

/// No larger tensor is read or made, so that the IR stays small.
const MAX_ELEMENTS: usize = 1 << 16;
/// The elements that may be computed in a function, and for each op in it. They keep folding linear in time.
const BASE_BUDGET: usize = 1 << 24;
const BUDGET_PER_OP: usize = 256;

/// Replaces each primitive over small constants with its value. An op that fails is left to fail in the run.
pub fn fold_constants(function: &mut Function) -> Result<()> {
    let mut budget = BASE_BUDGET;
    function.sweep(|b, op| {
        budget += BUDGET_PER_OP;
        let Some(rest) = work(b.function, op).and_then(|work| budget.checked_sub(work)) else {
            return Ok(Rewritten::Keep);
        };
        budget = rest;
        let Some(tensors) = evaluate(b.function, op) else { return Ok(Rewritten::Keep) };
        let literal = |x: &Tensor| if x.is_splat() { fill(b, &x.ty(), x.get(0)) } else { b.constant(x) };
        tensors.iter().map(literal).collect::<Result<_>>().map(Rewritten::With)
    })?;
    function.remove_dead_ops();
    Ok(())
}

/// Roughly how many elements folding `op` would touch; `None` if it is not to be folded.
fn work(function: &Function, op: &Operation) -> Option<usize> {
    // A broadcast is smaller than its value, and an einsum is folded once it is matmuls, whose cost is known.
    let stays = [&prim::CONSTANT, &prim::BROADCAST, &prim::EINSUM].contains(&op.kind);
    let is_constant = |&value: &Value| {
        let source = broadcast_source(function, value).unwrap_or(value);
        function.producer(source).is_some_and(|op| op.is(&prim::CONSTANT))
    };
    if stays || !matches!(op.kind.semantics, Semantics::Eval(_)) || !op.operands.iter().all(is_constant) {
        return None;
    }
    let count = |&value: &Value| {
        let ty = function.ty(value);
        ty.element_count().as_usize().filter(|&count| count <= MAX_ELEMENTS && ty.is_tensor())
    };
    let depth = match op.is(&prim::MATMUL) {
        true => function.ty(op.operands[0]).shape().last()?.as_usize()?,
        false => 1,
    };
    let read = op.operands.iter().map(count).sum::<Option<usize>>()?;
    let written = op.results.iter().map(count).sum::<Option<usize>>()?;
    Some(read + written * depth)
}

fn evaluate(function: &Function, op: &Operation) -> Option<Vec<Tensor>> {
    let no_symbols = Bindings::default();
    let operand = |&value: &Value| match broadcast_source(function, value) {
        None => constant(function, value, MAX_ELEMENTS),
        Some(source) => {
            let source = [constant(function, source, MAX_ELEMENTS)?];
            reference::evaluate(&prim::BROADCAST, &Attrs::default(), &source, function.ty(value), &no_symbols)
                .ok()
        }
    };
    let operands = op.operands.iter().map(operand).collect::<Option<Vec<_>>>()?;
    reference::evaluate_op(function, op, &operands, &no_symbols, &NoWeights).ok()
}
