//! The ways that passes change a function: replacing ops in one sweep, expanding composites, and dropping dead ops.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Builder, Function, Interrupt, Operation, RegionId, Result, Value};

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

impl Builder<'_> {
    /// Builds what the composite `op` means, and so on down to primitives and the composites that `stays` accepts.
    pub fn expand(
        &mut self,
        op: &Operation,
        stays: &dyn Fn(&Function, &Operation) -> bool,
    ) -> Result<Rewritten> {
        if !op.kind.is_composite() || stays(self.function, op) {
            return Ok(Rewritten::Keep);
        }
        self.expand_with(op, &mut |b, op| b.expand(op, stays))
    }

    /// Builds what the composite `op` means, and sweeps over the new ops with `visit`.
    pub fn expand_with(&mut self, op: &Operation, visit: &mut Visitor<'_>) -> Result<Rewritten> {
        if !op.kind.is_composite() {
            return Ok(Rewritten::Keep);
        }
        let first = self.function[self.region].ops.len();
        let results = op.kind.means(self, &op.operands, &op.attrs)?;
        let mut replaced = FxHashMap::default();
        self.function.sweep_region(self.region, first, &mut replaced, visit)?;
        Ok(Rewritten::With(results.iter().map(|value| *replaced.get(value).unwrap_or(value)).collect()))
    }
}

impl Function {
    /// Shows `visit` each op in order, after the ops in its regions, with its operands already replaced.
    /// What `visit` builds goes just before the op, takes its location, and is not visited.
    pub fn sweep(
        &mut self,
        mut visit: impl FnMut(&mut Builder<'_>, &Operation) -> Result<Rewritten>,
    ) -> Result<()> {
        self.sweep_region(Function::BODY, 0, &mut FxHashMap::default(), &mut visit)
    }

    /// Visits the ops of `region` from its `first` on.
    fn sweep_region(
        &mut self,
        region: RegionId,
        first: usize,
        replaced: &mut FxHashMap<Value, Value>,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let replace = |values: &mut [Value], replaced: &FxHashMap<Value, Value>| {
            values.iter_mut().for_each(|value| *value = *replaced.get(value).unwrap_or(value));
        };
        for id in self[region].ops.split_off(first) {
            Interrupt::CURRENT.check()?;
            replace(&mut self[id].operands, replaced);
            let op = self[id].clone();
            for &inner in &op.regions {
                self.sweep_region(inner, 0, replaced, visit)?;
            }
            match visit(&mut Builder { function: self, region, loc: op.loc.clone() }, &op)? {
                Rewritten::Keep => self[region].ops.push(id),
                Rewritten::With(values) => {
                    for (&old, new) in op.results.iter().zip(values) {
                        if let Some(name) = self.name_of(old).cloned() {
                            self.suggest_name(new, name);
                        }
                        replaced.insert(old, new);
                    }
                }
            }
        }
        replace(&mut self[region].yields, replaced);
        Ok(())
    }

    /// Makes every user of a key of `replaced` take its value instead.
    pub fn replace_uses(&mut self, replaced: &FxHashMap<Value, Value>) {
        self.replace_uses_in(Function::BODY, replaced);
    }

    /// The same within one region.
    pub fn replace_uses_in(&mut self, region: RegionId, replaced: &FxHashMap<Value, Value>) {
        let replace = |value: &mut Value| *value = *replaced.get(value).unwrap_or(value);
        for region in self.regions_within(region) {
            self[region].yields.iter_mut().for_each(replace);
            self[region]
                .ops
                .clone()
                .into_iter()
                .for_each(|op| self[op].operands.iter_mut().for_each(replace));
        }
    }

    /// Drops every op that has no effect and that nothing depends on.
    pub fn remove_dead_ops(&mut self) {
        self.retain_live(Function::BODY, &mut FxHashSet::default());
    }

    fn retain_live(&mut self, region: RegionId, used: &mut FxHashSet<Value>) {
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
