//! What each value is computed from.

use eggfuse_dialects::shapes::is_like_a_mask;
use eggfuse_ir::{Function, Operation, Symbol, Trait, Value};
use rustc_hash::FxHashSet;

pub(super) struct Origins {
    varying: FxHashSet<Value>,
    heavy: FxHashSet<Value>,
    found: Vec<Symbol>,
    /// How many ops of the body have been looked at.
    seen: usize,
}

impl Origins {
    pub(super) fn of(function: &Function) -> Origins {
        let (varying, found) =
            (function.body().args.iter().copied().collect(), function.found_symbols().collect());
        let mut origins = Origins { varying, heavy: FxHashSet::default(), found, seen: 0 };
        origins.update(function);
        origins
    }

    /// Takes in the ops that have been added to the end of the body.
    pub(super) fn update(&mut self, function: &Function) {
        for op in function.ops(Function::BODY).skip(self.seen) {
            let uses = function.uses_within(op);
            let is_varying = uses.iter().any(|&x| self.is_varying(x));
            if is_varying {
                self.varying.extend(&op.results);
            }
            if uses.iter().any(|&x| self.is_heavy(x))
                || !function.is_pure_on_tensors(op)
                || self.has_found_size(function, op)
                || (is_varying && is_product(function, op))
            {
                self.heavy.extend(&op.results);
            }
        }
        self.seen = function.body().ops.len();
    }

    /// Whether the inputs' values have a say in it.
    pub(super) fn is_varying(&self, value: Value) -> bool {
        self.varying.contains(&value)
    }

    /// Whether it comes after a product of the inputs, a branch, or a size that the run finds. Any other value, such
    /// as a mask, is cheap to compute once more at the start of a run.
    pub(super) fn is_heavy(&self, value: Value) -> bool {
        self.heavy.contains(&value)
    }

    pub(super) fn set_heavy(&mut self, value: Value) {
        self.heavy.insert(value);
    }

    pub(super) fn has_found_size(&self, function: &Function, op: &Operation) -> bool {
        let mut has = false;
        let mut note =
            |dim: &eggfuse_ir::Dim| dim.visit_symbols(&mut |symbol| has |= self.found.contains(symbol));
        op.operands.iter().chain(&op.results).flat_map(|&x| function.ty(x).shape()).for_each(&mut note);
        op.attrs.iter().for_each(|(_, attr)| attr.visit_dims(&mut note));
        has
    }
}

/// Whether it sums products. The outer product of two masks does not.
pub(super) fn is_product(function: &Function, op: &Operation) -> bool {
    let instance = function.instance(op);
    if op.kind.has(Trait::Contraction) {
        return !is_like_a_mask(instance.results[0])
            || instance.points() != instance.results[0].element_count();
    }
    op.kind.is_composite() && !op.kind.has(Trait::Elementwise) && instance.workload().multiply_adds != 0
}
