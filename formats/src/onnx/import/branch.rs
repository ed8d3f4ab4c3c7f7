//! `If`: one branch inlined if the condition is constant, and otherwise both as regions.

use std::collections::{BTreeSet, HashMap};

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_ir::{Attrs, Dim, Elem, RegionId, Result, Symbol, Type, Value, attrs};

use super::Importer;
use super::known::Known;
use crate::onnx::proto::GraphProto;

impl<'a> Importer<'a> {
    /// `graphs` are the branches for true and for false.
    pub(super) fn branch(&mut self, condition: Value, graphs: [&'a GraphProto; 2]) -> Result<Vec<Value>> {
        let ty = self.b.ty(condition);
        if ty.elem() != Elem::Bool || ty.element_count().as_constant().is_some_and(|count| count != 1) {
            return Err(format!("expected one boolean as the condition, found {ty}").into());
        }
        let condition = self.b.reshape(condition, &[])?;
        let when = self.as_dimension(condition);
        let holds = if let Some(constant) = when.as_ref().and_then(Dim::as_constant) {
            constant != 0
        } else if let Some(results) = self.both_branches(condition, when.as_ref(), graphs) {
            return Ok(results);
        } else if let Some(usual) =
            when.and_then(|when| self.unless_guessing(|importer| importer.assume_usual(&when))?)
        {
            usual
        } else {
            self.demand(condition)?.get(0).is_true()
        };
        let loc = self.b.loc.clone();
        let results = self.graph(graphs[usize::from(!holds)], HashMap::new());
        self.b.loc = loc;
        results
    }

    /// The condition as 0 or 1, if it depends only on shapes and on flags, which are inputs of one boolean.
    fn as_dimension(&mut self, condition: Value) -> Option<Dim> {
        if self.known(condition).is_none() {
            self.bind_flags(condition);
        }
        let when = self.known(condition)?.dims()?.pop()?;
        Some(self.simplified(&when))
    }

    /// Gives a symbol to each flag that `condition` reads, and forgets that what is computed from them was unknown.
    fn bind_flags(&mut self, condition: Value) {
        let Some(unknowns) = self.unknown_only_for_flags(condition) else { return };
        for value in unknowns {
            match self.b.function.body().args.iter().position(|&parameter| parameter == value) {
                Some(index) => {
                    let flag = Dim::symbol(self.bound_symbol(index));
                    self.known.insert(value, Some(Known::Symbolic([flag].into())));
                }
                None => drop(self.known.remove(&value)),
            }
        }
    }

    /// The unknown values that `condition` is computed from, if nothing but flags makes them unknown.
    fn unknown_only_for_flags(&self, condition: Value) -> Option<BTreeSet<Value>> {
        let function = &*self.b.function;
        let mut unknowns = BTreeSet::new();
        let mut pending = vec![condition];
        while let Some(value) = pending.pop() {
            if matches!(self.known.get(&value), Some(Some(_))) || !unknowns.insert(value) {
                continue;
            }
            let ty = function.ty(value);
            let is_flag =
                function.producer(value).is_none() && ty.elem() == Elem::Bool && ty.element_count() == 1;
            if !is_flag {
                pending.extend(&self.tracked_producer(value)?.operands);
            }
        }
        Some(unknowns)
    }

    /// What a condition on sizes is when they are large and distinct, guarded. Exporters write a squeeze as an
    /// `If` on whether an axis has size 1, and its branches differ in rank.
    fn assume_usual(&mut self, when: &Dim) -> Option<bool> {
        const LARGE: i64 = 100;
        let is_flag =
            |symbol| self.b.function.params.iter().any(|param| param.binds.as_ref() == Some(symbol));
        let sizes = self.symbols.iter().filter(|&symbol| !is_flag(symbol)).cloned().zip(LARGE..);
        let usual = when.evaluate(&sizes.collect())?;
        self.assume_equal(when, &usual.into()).map(|_| usual != 0)
    }

    /// The symbol that takes the value of a parameter.
    fn bound_symbol(&mut self, index: usize) -> Symbol {
        let parameter = &mut self.b.function.params[index];
        let fresh = || {
            let mut name = parameter.name.to_string();
            while !self.symbols.insert(name.as_str().into()) {
                name.push('_');
            }
            name.into()
        };
        parameter.binds.get_or_insert_with(fresh).clone()
    }

    /// `None` if one function cannot hold both: a branch fails, or their results differ too much.
    fn both_branches(
        &mut self,
        condition: Value,
        when: Option<&Dim>,
        graphs: [&'a GraphProto; 2],
    ) -> Option<Vec<Value>> {
        // The caller goes on to import one branch alone. If the `If`s in that were tried again too, the work would
        // double with each level of nesting.
        let id = std::ptr::from_ref(graphs[0]);
        if self.inlined.contains(&id) {
            return None;
        }
        let guards = self.b.function.guards.len();
        let results = self.if_op(condition, when, graphs);
        if results.is_none() {
            self.inlined.insert(id);
            self.b.function.guards.truncate(guards);
            self.need = None;
        }
        results
    }

    fn if_op(
        &mut self,
        condition: Value,
        when: Option<&Dim>,
        graphs: [&'a GraphProto; 2],
    ) -> Option<Vec<Value>> {
        let regions = [self.region(graphs[0], true, when)?, self.region(graphs[1], false, when)?];
        let [first, second] = regions.map(|region| self.b.function.types(&self.b.function[region].yields));
        let types = first.iter().zip(&second).map(|(a, b)| merged(a, b, when)).collect::<Option<Vec<_>>>()?;
        let (operands, attrs) = match when {
            Some(when) => (&[][..], attrs! { when: when }),
            None => (&[condition][..], Attrs::default()),
        };
        let op = self.b.build(&prim::IF, operands, attrs, &regions, &types).ok()?;
        Some(self.b.function[op].results.to_vec())
    }

    fn region(&mut self, graph: &'a GraphProto, holds: bool, when: Option<&Dim>) -> Option<RegionId> {
        let taken = when.map_or(Dim::ONE, |when| if holds { when.clone() } else { Dim::ONE - when });
        let region = self.b.function.add_region();
        let loc = self.b.loc.clone();
        let assumptions = self.assumptions.within(Some((loc.clone(), holds)), &taken);
        let outer_assumptions = std::mem::replace(&mut self.assumptions, assumptions);
        let outer_region = std::mem::replace(&mut self.b.region, region);
        self.recall_lessons();
        let yields = self.graph(graph, HashMap::new());
        self.assumptions = outer_assumptions;
        self.b.region = outer_region;
        self.b.loc = loc;
        self.b.function[region].yields = yields.ok()?;
        Some(region)
    }
}

/// The type of a result that is `a` in one branch and `b` in the other.
fn merged(a: &Type, b: &Type, when: Option<&Dim>) -> Option<Type> {
    if !a.is_tensor() || !b.is_tensor() {
        return Some(Type::opaque());
    }
    if a == b {
        return Some(a.clone());
    }
    let when = when.filter(|_| a.rank() == b.rank())?;
    Some(a.with_shape(a.shape().iter().zip(b.shape()).map(|(a, b)| b + (a - b) * when)))
}
