//! The nodes that give a call to the fallback if it breaks an assumption.
//!
//! The fused nodes are the other branch of an `If` on the inputs' shapes. Or else they are outside it and run in every
//! call, on zeros where the real values do not suit them, and the `If` only chooses whose results count.

use eggfuse_dialects::prim;
use eggfuse_ir::{Elem, Function, Location, OpId, Result, Sizes, Tensor, Type};
use indexmap::IndexMap;

use super::graph::Name;
use super::shelter::{Shelter, Shelters};
use super::{Frame, Writer};
use crate::onnx::export::fixed::MOST_MADE;

impl Writer<'_> {
    pub(super) fn has_fallback(&self) -> bool {
        self.parts.len() > 1
    }

    /// Writes the function and its fallback, and gives the results of whichever serves a call.
    pub(super) fn with_fallback(&mut self, stand_ins: Option<&IndexMap<String, Sizes>>) -> Result<Vec<Name>> {
        self.loc = Location::Node("checks".into());
        let misses =
            self.assumptions().iter().map(|assumption| self.miss(assumption)).collect::<Result<_>>()?;
        match (self.total(misses)?, stand_ins) {
            (Some(miss), None) => return self.or_fallback(miss, Self::results_unless_missed),
            (Some(miss), Some(stand_ins)) => self.stand_in(miss, stand_ins)?,
            (None, _) => {}
        }
        self.results_unless_missed()
    }

    /// Gives the function zeros of these shapes as its inputs, unless `miss` is 0.
    fn stand_in(&mut self, miss: Name, shapes: &IndexMap<String, Sizes>) -> Result<()> {
        let function = self.frame.function;
        let shape_of = |index: usize| Some((index, shapes.get(&*function.params[index].name)?));
        let replaced: Vec<_> = (0..function.params.len()).filter_map(shape_of).collect();
        let args = &function.body().args;
        let inputs = replaced.iter().map(|&(index, _)| self.frame.inputs[index].clone()).collect();
        let zeros =
            |&(index, sizes): &(usize, &Sizes)| function.ty(args[index]).with_shape(sizes.iter().copied());
        let names =
            self.or_zeros(miss.clone(), &Vec::from_iter(replaced.iter().map(zeros)), |_| Ok(inputs))?;
        self.misses.push(miss);
        self.frame.has_stand_ins = true;
        for ((index, _), name) in replaced.into_iter().zip(names) {
            self.describe(&name, function.ty(args[index]));
            self.frame.inputs[index].clone_from(&name);
            self.frame.values.insert(args[index], name);
        }
        Ok(())
    }

    /// What `given` writes if `miss` is 0, and otherwise zeros of `types`.
    pub(super) fn or_zeros(
        &mut self,
        miss: Name,
        types: &[Type],
        given: impl FnOnce(&mut Self) -> Result<Vec<Name>>,
    ) -> Result<Vec<Name>> {
        let zeros = |w: &mut Self, ty: &Type| {
            let zero = w.constant(Tensor::from_values(ty.elem(), &[], &[0i64])?);
            let shape = w.vector(ty.shape())?;
            w.carried("Expand", &[zero], ty.elem(), |w, zero| w.plain("Expand", &[&zero[0], &shape]))
        };
        let unranked: Vec<Type> = types.iter().map(|ty| Type::unranked(ty.elem())).collect();
        let missed = self.cast(miss, Elem::Bool)?;
        let arms = [
            self.arm("stand_ins", &unranked, |w| types.iter().map(|ty| zeros(w, ty)).collect())?,
            self.arm("given", &unranked, given)?,
        ];
        Ok(self.choice(missed, arms))
    }

    /// Writes the function. Its results are the fallback's in a call in which it was given zeros.
    fn results_unless_missed(&mut self) -> Result<Vec<Name>> {
        let function = self.frame.function;
        let shelters = Shelters::of(function);
        for &id in &function.body().ops {
            let op = &function[id];
            match shelters.place_of(id) {
                None => self.write(op, |w| w.operation(op))?,
                Some(own) if own == Shelter::Of(id) => {
                    self.write(op, |w| w.sheltered(&shelters.ops_in(own)))?
                }
                Some(_) => {}
            }
        }
        let results = |w: &mut Self| {
            w.write_all(&shelters.ops_in(Shelter::Results))?;
            w.operands(&function.body().yields)
        };
        self.loc = Location::Node("checks".into());
        let misses = std::mem::take(&mut self.misses);
        match self.total(misses)? {
            Some(miss) => self.or_fallback(miss, results),
            None => results(self),
        }
    }

    fn write_all(&mut self, ops: &[OpId]) -> Result<()> {
        let function = self.frame.function;
        ops.iter().try_for_each(|&id| self.write(&function[id], |w| w.operation(&function[id])))
    }

    /// The tensors that the last of `ops` gives, which run only if every guess so far has held.
    fn sheltered(&mut self, ops: &[OpId]) -> Result<Vec<Name>> {
        let function = self.frame.function;
        let (&last, before) = ops.split_last().expect("an op is in its own shelter");
        let (op, misses) = (&function[last], std::mem::take(&mut self.misses));
        let miss = self.total(misses)?.expect("a sheltered op follows a guess");
        self.misses.push(miss.clone());
        let types = function.types(&op.results);
        let tensors = Vec::from_iter(types.iter().filter(|ty| ty.is_tensor()).cloned());
        let chosen = self.or_zeros(miss, &tensors, |w| {
            w.write_all(before)?;
            w.loc = op.loc.clone();
            let names = w.operation(op)?.into_iter().zip(&types);
            Ok(names.filter(|(_, ty)| ty.is_tensor()).map(|(name, _)| name).collect())
        })?;
        let mut chosen = chosen.into_iter();
        Ok(types
            .iter()
            .map(|ty| ty.is_tensor().then(|| chosen.next()).flatten().unwrap_or_default())
            .collect())
    }

    fn total(&mut self, misses: Vec<Name>) -> Result<Option<Name>> {
        misses.into_iter().try_fold(None, |total, miss| self.combined("Add", total, Some(miss)))
    }

    /// What `fused` writes if `miss` is 0, and otherwise the results of the fallback.
    fn or_fallback(
        &mut self,
        miss: Name,
        fused: impl FnOnce(&mut Self) -> Result<Vec<Name>>,
    ) -> Result<Vec<Name>> {
        let outputs = self.origin.into_iter().flat_map(|origin| origin.outputs());
        let types: Vec<Type> =
            outputs.map(|port| port.elem.map_or_else(Type::opaque, Type::unranked)).collect();
        let missed = self.cast(miss.clone(), Elem::Bool)?;
        let fused = self.arm("fused", &types, fused)?;
        let frame = std::mem::replace(&mut self.frame, Frame::new(self.parts, 1));
        let fallback = self.arm("fallback", &types, |w| w.fallback(&miss))?;
        self.frame = frame;
        self.fallback_nodes += fallback.node_count();
        self.loc = Location::Node("fallback".into());
        Ok(self.choice(missed, [fallback, fused]))
    }

    /// The large weights reach it as if they were computed, so that a runtime packs no second copy of them.
    fn fallback(&mut self, miss: &str) -> Result<Vec<Name>> {
        let function = self.frame.function;
        let is_large = |ty: &Type| ty.elem().is_float() && !ty.element_count().is_at_most(&MOST_MADE.into());
        let weights = function.ops(Function::BODY).filter(|op| op.is(&prim::WEIGHT)).map(|op| op.result());
        self.loc = Location::Node("weights".into());
        for weight in weights.filter(|&weight| is_large(function.ty(weight))) {
            let (stored, zero) = (self.value(weight)?, self.plain("Sub", &[miss, miss])?);
            let name = self.after(stored, function.ty(weight).rank(), &zero)?;
            self.describe(&name, function.ty(weight));
            self.frame.values.insert(weight, name);
        }
        self.region(Function::BODY)
    }
}
