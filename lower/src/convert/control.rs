//! Branches and loops.

use eggfuse_dialects::loops::{Access, Branch, Condition, Loop, Work};
use eggfuse_dialects::prim::Turns;
use eggfuse_ir::{Dim, Operation, Relation, Result, Type};

use super::Converter;
use super::operand::Operand;

impl Converter<'_> {
    pub(super) fn branch(
        &mut self,
        op: &Operation,
        inputs: &[Operand],
        types: &[Type],
    ) -> Result<Vec<Operand>> {
        let outer = self.reached.clone();
        let (condition, reached) = match inputs {
            [flag] => (Condition::Flag(self.whole_buffer(flag)), [outer.clone(), outer.clone()]),
            _ => {
                let when = op.attrs.dim("when");
                // 1 if `when` is not 0, and otherwise 0.
                let taken = when.maximum(&-when).minimum(&Dim::ONE);
                (Condition::When(when.clone()), [&outer * &taken, &outer * (Dim::ONE - taken)])
            }
        };
        if let Some(ty) = types.iter().find(|ty| !ty.is_tensor()) {
            // An opaque op inside is the usual cause, and gives the better message.
            op.regions.iter().try_for_each(|&region| self.region(region))?;
            return Err(format!("cannot run a branch that yields {ty}").into());
        }
        let results: Vec<Operand> = types.iter().map(|ty| self.temporary(ty)).collect();
        let before = std::mem::take(&mut self.program.steps);
        let mut arms = [Vec::new(), Vec::new()];
        for ((arm, &region), reached) in arms.iter_mut().zip(&op.regions).zip(reached) {
            self.reached = reached;
            self.region(region)?;
            self.loc = op.loc.clone();
            for (&value, result) in self.function[region].yields.iter().zip(&results) {
                let yielded = self.operand(value)?;
                for (found, declared) in yielded.shape().iter().zip(result.shape()) {
                    self.guard(found.clone(), Relation::Equal, declared.clone());
                }
                self.copy(&yielded, &result.through(Access::contiguous(yielded.shape()), yielded.shape()));
            }
            *arm = std::mem::take(&mut self.program.steps);
        }
        self.program.steps = before;
        self.reached = outer;
        self.push(Work::Branch(Branch { condition, arms }));
        Ok(results)
    }

    pub(super) fn repeat(
        &mut self,
        op: &Operation,
        initial: &[Operand],
        types: &[Type],
    ) -> Result<Vec<Operand>> {
        let (turns, region) = (Turns::of(&op.attrs), &self.function[op.regions[0]]);
        let index = self.temporary(self.function.ty(region.args[0]));
        let mut results: Vec<Operand> = initial.iter().map(|x| self.materialize(x)).collect();
        self.operands.extend(region.args.iter().copied().zip([&index].into_iter().chain(&results).cloned()));
        results.extend(types[initial.len()..].iter().map(|ty| self.temporary(ty)));
        let index = self.whole_buffer(&index);
        let mut states: Vec<_> = results.iter().map(|result| self.whole_buffer(result)).collect();

        let before = std::mem::take(&mut self.program.steps);
        let reached = self.reached.minimum(&turns.count);
        let outer = std::mem::replace(&mut self.reached, reached);
        self.region(op.regions[0])?;
        self.loc = op.loc.clone();
        let mut yielded = Vec::new();
        for &value in &region.yields {
            let x = self.operand(value)?;
            // Otherwise a state could be overwritten before it is copied to another.
            let is_carried =
                x.view().is_some_and(|view| view.buffer == index || states.contains(&view.buffer));
            let x = if is_carried { self.materialize(&x) } else { x };
            yielded.push(self.whole_buffer(&x));
        }
        self.push(Work::Yield(yielded));
        self.reached = outer;
        let body = std::mem::replace(&mut self.program.steps, before);
        let stacks = states.split_off(initial.len());
        self.push(Work::Loop(Loop { turns, index, states, stacks, body }));
        Ok(results)
    }
}
