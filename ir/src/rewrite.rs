//! The two ways that passes change a function: replacing ops in one sweep, and dropping dead ones.

use std::collections::{HashMap, HashSet};

use crate::{Builder, Function, Operation, RegionId, Result, Value};

/// What a sweep does with one operation.
pub enum Rewritten {
    Keep,
    /// Drop the op; its users take these values instead of its results.
    With(Vec<Value>),
}

impl From<Option<Value>> for Rewritten {
    fn from(replacement: Option<Value>) -> Rewritten {
        replacement.map_or(Rewritten::Keep, |value| Rewritten::With(vec![value]))
    }
}

type Visitor<'a> = dyn FnMut(&mut Builder<'_>, &Operation) -> Result<Rewritten> + 'a;

impl Function {
    /// Shows `visit` each op in order, after the ops in its regions, with its operands already replaced.
    /// What `visit` builds goes just before the op, takes its location, and is not visited.
    pub fn sweep(
        &mut self,
        mut visit: impl FnMut(&mut Builder<'_>, &Operation) -> Result<Rewritten>,
    ) -> Result<()> {
        self.sweep_region(Function::BODY, &mut HashMap::new(), &mut visit)
    }

    fn sweep_region(
        &mut self,
        region: RegionId,
        replaced: &mut HashMap<Value, Value>,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let replace = |values: &mut [Value], replaced: &HashMap<Value, Value>| {
            values.iter_mut().for_each(|value| *value = *replaced.get(value).unwrap_or(value));
        };
        for id in std::mem::take(&mut self[region].ops) {
            replace(&mut self[id].operands, replaced);
            let op = self[id].clone();
            for &inner in &op.regions {
                self.sweep_region(inner, replaced, visit)?;
            }
            match visit(&mut Builder { function: self, region, loc: op.loc.clone() }, &op)? {
                Rewritten::Keep => self[region].ops.push(id),
                Rewritten::With(values) => replaced.extend(op.results.iter().copied().zip(values)),
            }
        }
        replace(&mut self[region].yields, replaced);
        Ok(())
    }

    /// Drops every op that has no effect and that nothing depends on.
    pub fn remove_dead_ops(&mut self) {
        self.retain_live(Function::BODY, &mut HashSet::new());
    }

    fn retain_live(&mut self, region: RegionId, used: &mut HashSet<Value>) {
        used.extend(&self[region].yields);
        let mut live = Vec::new();
        for id in std::mem::take(&mut self[region].ops).into_iter().rev() {
            let op = &self[id];
            if op.kind.has_effects || op.results.iter().any(|result| used.contains(result)) {
                used.extend(&op.operands);
                op.regions.clone().into_iter().for_each(|inner| self.retain_live(inner, used));
                live.push(id);
            }
        }
        live.reverse();
        self[region].ops = live;
    }
}
