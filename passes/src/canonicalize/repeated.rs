//! What stays the same from one turn of a loop to the next.

use eggfuse_dialects::prim::{self, Turns};
use eggfuse_ir::{Operation, Trait, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Simplifier;

impl Simplifier<'_> {
    /// The results of the loop without the states that it hands on unchanged, as tf2onnx does with weights, and with the
    /// ops that read nothing of a turn ahead of it. `None` if there are neither.
    pub(super) fn without_invariants(&mut self, op: &Operation) -> Option<Vec<Value>> {
        let (function, region) = (&mut *self.b.function, op.regions[0]);
        let mut body = function[region].clone();
        let needs_flag = |state: usize| state == 0 && Turns::of(&op.attrs).conditional;
        let is_fixed = |state: usize| {
            state < op.operands.len() && body.yields[state] == body.args[state + 1] && !needs_flag(state)
        };
        let (fixed, kept): (Vec<usize>, Vec<usize>) =
            (0..op.results.len()).partition(|&result| is_fixed(result));
        if kept.is_empty() {
            return Some(op.operands.to_vec());
        }
        let initial: FxHashMap<Value, Value> =
            fixed.iter().map(|&state| (body.args[state + 1], op.operands[state])).collect();
        body.args.retain(|arg| !initial.contains_key(arg));
        body.yields = kept.iter().map(|&result| body.yields[result]).collect();

        // The loop may have no turn, so only what cannot fail leaves it.
        let mut varying: FxHashSet<Value> = body.args.iter().copied().collect();
        let (hoisted, staying): (Vec<_>, Vec<_>) = body.ops.iter().partition(|&&id| {
            let own = &function[id];
            let is_safe =
                [Trait::Stored, Trait::Elementwise, Trait::Contraction].iter().any(|&it| own.kind.has(it))
                    || own.is(&prim::TRANSPOSE);
            let leaves = is_safe && !own.operands.iter().any(|operand| varying.contains(operand));
            varying.extend(own.results.iter().filter(|_| !leaves));
            leaves
        });
        if fixed.is_empty() && hoisted.is_empty() {
            return None;
        }
        function[region] = body;
        function.replace_uses_in(region, &initial);
        function[region].ops = staying;
        function[self.b.region].ops.extend(hoisted);

        let states: Vec<Value> = kept.iter().filter_map(|&result| op.operands.get(result).copied()).collect();
        let rebuilt = self
            .b
            .build(&prim::LOOP, &states, op.attrs.clone(), &[region], &[])
            .expect("it has lost only whole states");
        let mut results = self.b.function[rebuilt].results.to_vec();
        fixed.into_iter().for_each(|state| results.insert(state, op.operands[state]));
        Some(results)
    }
}
