//! Local simplifications that change no bit of any result. Whatever rounds differently is the e-graph's.
//!
//! A rule looks at one op and at the ops that feed it, and gives a simpler value of the same type. It gives
//! `None` if it does not apply, or if what it would build is refused.

mod elementwise;
mod gather;
mod layout;
mod positional;
mod repeated;
mod scatter;
mod tables;

use eggfuse_dialects::prim;
use eggfuse_ir::{Builder, Function, OpKind, Operation, Result, Rewritten, Scalar, Value};
use rustc_hash::FxHashSet;

use crate::constants::{fill, splat};
use crate::in_place::overwritten_values;

/// A sweep collapses a chain of any length, so only what one rule builds for another waits for the next one.
const MAX_SWEEPS: usize = 8;
/// How often one value is simplified in one sweep.
const MAX_STEPS: usize = 8;

/// Merges chains of layout ops and casts, drops ops that change nothing, inlines decided branches, and takes out of
/// loops what no turn changes.
pub fn canonicalize(function: &mut Function) -> Result<()> {
    for _ in 0..MAX_SWEEPS {
        let overwritten = overwritten_values(function);
        let mut changed = false;
        function.sweep(|b, op| {
            let b = Builder { function: b.function, region: b.region, loc: b.loc.clone() };
            let rewritten = Simplifier { b, overwritten: &overwritten }.rewrite(op);
            changed |= matches!(rewritten, Rewritten::With(_));
            Ok(rewritten)
        })?;
        function.remove_dead_ops();
        if !changed {
            break;
        }
    }
    Ok(())
}

struct Simplifier<'a> {
    b: Builder<'a>,
    overwritten: &'a FxHashSet<Value>,
}

impl Simplifier<'_> {
    fn rewrite(&mut self, op: &Operation) -> Rewritten {
        if op.is(&prim::IF) {
            return self.inline_branch(op).map_or(Rewritten::Keep, Rewritten::With);
        }
        if op.is(&prim::LOOP) && self.overwritten.is_empty() {
            return self.without_invariants(op).map_or(Rewritten::Keep, Rewritten::With);
        }
        let Some(mut value) = self.simplify(op) else { return Rewritten::Keep };
        for _ in 1..MAX_STEPS {
            match self.b.function.producer(value).cloned().and_then(|op| self.simplify(&op)) {
                Some(simpler) => value = simpler,
                None => break,
            }
        }
        Some(value).into()
    }

    fn simplify(&mut self, op: &Operation) -> Option<Value> {
        let &[result] = &op.results[..] else { return None };
        let ty = self.b.ty(result);
        if !ty.is_tensor() || self.is_pinned(op) {
            return None;
        }
        let simpler = match op.kind {
            kind if kind == &prim::CONSTANT && ty.element_count().as_usize()? > 1 => {
                let number = self.splat(result)?;
                fill(&mut self.b, &ty, number).ok()
            }
            kind if kind == &prim::RESHAPE => self.reshape(op.operands[0], &ty),
            kind if kind == &prim::TRANSPOSE => self.transpose(op, &ty),
            kind if kind == &prim::BROADCAST => self.broadcast(op.operands[0], &ty),
            kind if kind == &prim::SLICE => self.slice(op, &ty),
            kind if kind == &prim::CONCAT => self.concat(op).or_else(|| self.positional_concat(op, &ty)),
            kind if kind == &prim::UPDATE_SLICE => self.positional_update(op, &ty),
            kind if kind == &prim::CUMSUM => self.cumsum(op, &ty),
            kind if kind == &prim::SCATTER => self.scatter(op, &ty),
            kind if kind == &prim::GATHER => {
                self.gather(op, &ty).or_else(|| self.gather_before_widening(op, &ty))
            }
            kind if prim::is_elementwise(kind) => self.elementwise(op, &ty),
            _ => None,
        };
        // Symbolic sizes that are equal need not be written alike.
        simpler.filter(|&value| *self.b.function.ty(value) == ty)
    }

    fn inline_branch(&mut self, op: &Operation) -> Option<Vec<Value>> {
        let holds = match op.operands.first() {
            Some(&condition) => self.splat(condition)?.is_true(),
            None => op.attrs.dim("when").as_constant()? != 0,
        };
        let function = &mut *self.b.function;
        let branch = op.regions[if holds { 0 } else { 1 }];
        if function.types(&function[branch].yields) != function.types(&op.results) {
            return None;
        }
        let branch = std::mem::take(&mut function[branch]);
        function[self.b.region].ops.extend(branch.ops);
        Some(branch.yields)
    }

    /// Bypassing an op that reads overwritten memory could move the read to after the write.
    fn is_pinned(&self, op: &Operation) -> bool {
        op.operands.iter().any(|operand| self.overwritten.contains(operand))
    }

    /// The op that computes `value`, if it is of this kind and may be bypassed.
    fn producer(&self, value: Value, kind: OpKind) -> Option<&Operation> {
        self.b.function.producer(value).filter(|op| op.is(kind) && !self.is_pinned(op))
    }

    /// The op that computes `value`, if its kind `is_wanted`, it may be bypassed, and it treats each index of `axis`
    /// alike; and the operands and their axes that run along that one.
    fn producer_along(
        &self,
        value: Value,
        axis: usize,
        is_wanted: impl Fn(OpKind) -> bool,
    ) -> Option<(&Operation, Vec<(usize, usize)>)> {
        let op = self.b.function.producer(value).filter(|op| is_wanted(op.kind) && !self.is_pinned(op))?;
        Some((op, self.b.function.instance(op).followers(axis)?.into_vec()))
    }

    /// The first operand of [`Self::producer`].
    fn source(&self, value: Value, kind: OpKind) -> Option<Value> {
        Some(self.producer(value, kind)?.operands[0])
    }

    fn splat(&self, value: Value) -> Option<Scalar> {
        splat(self.b.function, value)
    }
}
