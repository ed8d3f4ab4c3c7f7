//! The values that are the same in every call, and so are written as initialisers.

use std::collections::{HashMap, HashSet};

use eggfuse_dialects::prim;
use eggfuse_ir::{Function, Operation, Result, Semantics, Tensor, Value, WeightSource};
use rustc_hash::FxHashMap;

use crate::onnx::constant_ops;

/// A value of up to this many elements is computed at once, and kept.
const SMALL: usize = 1 << 12;
/// An op that makes more elements than it reads is folded only up to this many.
pub(super) const MOST_MADE: usize = 1 << 16;
/// A tensor of this many elements is not stored twice over, as a tied embedding and its transpose would be.
const LARGE: usize = 1 << 20;

pub(super) struct Fixed<'a> {
    weights: &'a dyn WeightSource,
    /// Whether another function reads the same weights, so that each large one is written as it is, for both.
    shares_weights: bool,
    /// `None` for a value that is computed when it is asked for.
    values: HashMap<Value, Option<Tensor>>,
}

impl<'a> Fixed<'a> {
    pub(super) fn of(
        function: &Function,
        weights: &'a dyn WeightSource,
        shares_weights: bool,
    ) -> Result<Fixed<'a>> {
        let mut fixed = Fixed { weights, shares_weights, values: HashMap::new() };
        let uses = function.use_counts();
        for op in function.all_ops() {
            let Some(count) = fixed.folded_count(function, op, &uses) else { continue };
            if count > SMALL || !op.operands.iter().all(|operand| fixed.values[operand].is_some()) {
                fixed.values.insert(op.result(), None);
                continue;
            }
            match fixed.tensor(function, op.result()) {
                Ok(tensor) => drop(fixed.values.insert(op.result(), Some(tensor))),
                Err(error) if op.operands.is_empty() => return Err(error),
                // It is left to fail in the run, which may never reach it.
                Err(_) => {}
            }
        }
        Ok(fixed)
    }

    /// The number of elements that `op` gives, if it is to be folded.
    fn folded_count(
        &self,
        function: &Function,
        op: &Operation,
        uses: &FxHashMap<Value, usize>,
    ) -> Option<usize> {
        let is_stored = op.is(&prim::WEIGHT) || op.is(&prim::CONSTANT);
        let is_symbolic = constant_ops::is_symbolic(function, op);
        let has_meaning =
            is_stored || (matches!(op.kind.semantics, Semantics::Eval(_)) && op.results.len() == 1);
        if !has_meaning
            || op.kind.has_effects
            || is_symbolic
            || !op.operands.iter().all(|&operand| self.contains(operand))
        {
            return None;
        }
        let count = |value: Value| function.ty(value).element_count().as_usize();
        let made = count(op.result())?;
        let read = op.operands.iter().map(|&x| count(x)).sum::<Option<usize>>()?;
        let is_product = op.is(&prim::MATMUL) || op.is(&prim::EINSUM);
        let dequantises = op.is(&prim::CAST) && function.ty(op.operands[0]).elem().is_integer();
        let duplicates = made >= LARGE
            && !op.is(&prim::SLICE)
            && op.operands.iter().any(|&x| uses[&x] > 1 && count(x) >= Some(LARGE));
        let is_cheap = made <= read && !is_product && !dequantises && !duplicates && !self.shares_weights;
        (is_stored || is_cheap || made.max(read) <= MOST_MADE).then_some(made)
    }

    pub(super) fn contains(&self, value: Value) -> bool {
        self.values.contains_key(&value)
    }

    /// The tensor, if the value is fixed and can be computed.
    pub(super) fn get(&self, function: &Function, value: Value) -> Option<Tensor> {
        self.contains(value).then(|| self.tensor(function, value).ok())?
    }

    /// Computes a fixed value. A weight is read from its file.
    pub(super) fn tensor(&self, function: &Function, value: Value) -> Result<Tensor> {
        if let Some(Some(tensor)) = self.values.get(&value) {
            return Ok(tensor.clone());
        }
        let ops = self.expression(function, value);
        let last_reader: FxHashMap<Value, usize> =
            ops.iter().enumerate().flat_map(|(at, op)| op.operands.iter().map(move |&x| (x, at))).collect();
        let mut computed: HashMap<Value, Tensor> = HashMap::new();
        for (at, op) in ops.iter().enumerate() {
            let operand = |x: &Value| computed.get(x).or_else(|| self.values.get(x)?.as_ref()).cloned();
            let operands: Vec<Tensor> = op.operands.iter().filter_map(operand).collect();
            let tensor = constant_ops::evaluate(function, op.result(), &operands, self.weights)?;
            for operand in op.operands.iter().filter(|operand| last_reader[operand] == at) {
                computed.remove(operand);
            }
            computed.insert(op.result(), tensor);
        }
        computed.remove(&value).ok_or_else(|| "internal error: an argument is not fixed".into())
    }

    /// The ops that are still to be run for `value`, each after its operands.
    fn expression<'f>(&self, function: &'f Function, value: Value) -> Vec<&'f Operation> {
        let mut ops = Vec::new();
        let mut seen = HashSet::new();
        let mut stack = vec![(value, false)];
        while let Some((value, is_ready)) = stack.pop() {
            let Some(op) = function.producer(value) else { continue };
            if is_ready {
                ops.push(op);
            } else if !matches!(self.values.get(&value), Some(Some(_))) && seen.insert(value) {
                stack.push((value, true));
                stack.extend(op.operands.iter().map(|&operand| (operand, false)));
            }
        }
        ops
    }
}
