//! Constant folding.
//!
//! Weights are not constants: an expression over them stays lazy, and is computed when the model is loaded.

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::reference;
use eggfuse_ir::{Bindings, Function, NoWeights, Operation, Result, Rewritten, Tensor, Trait, Value};

use crate::constants::{MAX_ELEMENTS, fill, literal};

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
        let write = |x: &Tensor| if x.is_splat() { fill(b, &x.ty(), x.get(0)) } else { b.constant(x) };
        tensors.iter().map(write).collect::<Result<_>>().map(Rewritten::With)
    })?;
    function.remove_dead_ops();
    Ok(())
}

/// Roughly how many elements folding `op` would touch; `None` if it is not to be folded.
fn work(function: &Function, op: &Operation) -> Option<usize> {
    // A broadcast is smaller than its value, and an einsum is folded once it is matmuls, in their order.
    let stays = op.kind.has(Trait::Stored) || op.is(&prim::BROADCAST) || op.is(&prim::EINSUM);
    if stays || !op.operands.iter().all(|&x| literal(function, x).is_some()) {
        return None;
    }
    let count = |&value: &Value| {
        let ty = function.ty(value);
        ty.element_count().as_usize().filter(|&count| count <= MAX_ELEMENTS && ty.is_tensor())
    };
    let is_small = op.results.iter().all(|result| count(result).is_some());
    let instance = Some(function.instance(op)).filter(|op| is_small && op.is_foldable())?;
    Some(op.operands.iter().map(count).sum::<Option<usize>>()? + instance.points().as_usize()?)
}

/// The results of an op whose operands are literals.
fn evaluate(function: &Function, op: &Operation) -> Option<Vec<Tensor>> {
    let operands = op.operands.iter().map(|&x| evaluate(function, function.producer(x)?)?.pop());
    let operands = operands.collect::<Option<Vec<_>>>()?;
    reference::evaluate_op(function, op, &operands, &Bindings::default(), &NoWeights).ok()
}
