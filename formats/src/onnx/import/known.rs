//! The values that are known at import: constants, and small tensors of dimensions.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use eggfuse_dialects::prim::{self, Prim};
use eggfuse_dialects::reference;
use eggfuse_ir::{Diagnostic, Dim, NoWeights, Operation, Result, Scalar, Semantics, Tensor, Value};

use super::Importer;
use super::symbolic::Provisos;
use crate::onnx::{ImportError, constant_ops};

/// Larger tensors are evaluated only when an operator cannot do without them.
const MAX_TRACKED_ELEMENTS: usize = 256;

#[derive(Clone)]
pub(super) enum Known {
    Constant(Tensor),
    /// The elements in row-major order, whatever their type. Some are symbolic.
    Symbolic(Rc<[Dim]>),
    /// The same, but only in the calls in which no step towards it wraps or rounds.
    Provided(Rc<[Dim]>, Rc<Provisos>),
}

impl Known {
    /// `None` unless every element is a whole number that an i64 holds.
    pub(super) fn dims(&self) -> Option<Vec<Dim>> {
        match self {
            Known::Constant(tensor) => tensor.iter().map(whole_number).collect(),
            Known::Symbolic(dims) | Known::Provided(dims, _) => Some(dims.to_vec()),
        }
    }

    pub(super) fn provisos(&self) -> Option<&Provisos> {
        if let Known::Provided(_, provisos) = self { Some(provisos) } else { None }
    }

    fn constant(&self) -> Option<Tensor> {
        if let Known::Constant(tensor) = self { Some(tensor.clone()) } else { None }
    }
}

pub(super) fn whole_number(element: Scalar) -> Option<Dim> {
    match element {
        Scalar::Int(n) => i64::try_from(n).ok().map(Dim::from),
        Scalar::Float(x) => (x.fract() == 0.0 && x.abs() < i64::MAX as f64).then(|| Dim::from(x as i64)),
    }
}

impl Importer<'_> {
    /// What can be known of `value` cheaply, for an operator that relies on it: its provisos become guards.
    pub(super) fn known(&mut self, value: Value) -> Option<Known> {
        match self.tracked(value)? {
            Known::Provided(dims, provisos) => {
                let can_hold = provisos.0.iter().all(|(low, high)| self.assume_at_most(low, high));
                can_hold.then_some(Known::Symbolic(dims))
            }
            known => Some(known),
        }
    }

    /// As [`Importer::known`], assuming nothing.
    pub(super) fn tracked(&mut self, value: Value) -> Option<Known> {
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            if self.known.contains_key(&next) {
                pending.pop();
                continue;
            }
            let op = self.tracked_producer(next).cloned();
            let depth = pending.len();
            let operands = op.iter().flat_map(|op| &op.operands);
            pending.extend(operands.filter(|operand| !self.known.contains_key(operand)));
            if pending.len() == depth {
                let known = op.and_then(|op| self.derive(&op));
                self.known.insert(next, known);
            }
        }
        self.known[&value].clone()
    }

    /// The op that computes `value`, if it is cheap enough to evaluate unasked.
    pub(super) fn tracked_producer(&self, value: Value) -> Option<&Operation> {
        let ty = self.b.function.ty(value);
        let is_small = ty.static_sizes()?.iter().product::<usize>() <= MAX_TRACKED_ELEMENTS;
        let op =
            self.b.function.producer(value).filter(|op| op.results.len() == 1 && !op.kind.has_effects)?;
        // An einsum can do far more work than its operands have elements.
        (is_small && matches!(op.kind.semantics, Semantics::Eval(_)) && !op.is(&prim::EINSUM)).then_some(op)
    }

    fn derive(&mut self, op: &Operation) -> Option<Known> {
        let operands = op.operands.iter().map(|x| self.known[x].clone()).collect::<Option<Vec<_>>>()?;
        let ty = self.b.ty(op.result());
        if let Some(constants) = operands.iter().map(Known::constant).collect::<Option<Vec<_>>>()
            && !op.is(&prim::DIM)
        {
            let tensor = constant_ops::evaluate(self.b.function, op.result(), &constants, &NoWeights);
            return tensor.ok().map(Known::Constant);
        }
        let (dims, provisos) = self.evaluate_symbolically(op, &operands)?;
        if !provisos.0.is_empty() {
            return Some(Known::Provided(dims.into(), provisos.into()));
        }
        match dims.iter().map(Dim::as_constant).collect::<Option<Vec<_>>>() {
            Some(values) => {
                Tensor::from_values(ty.elem(), &ty.static_sizes()?, &values).ok().map(Known::Constant)
            }
            None => Some(Known::Symbolic(dims.into())),
        }
    }

    /// A literal in place of `value`, if it holds known integers. That leaves the ops which computed it dead.
    pub(super) fn folded(&mut self, value: Value) -> Result<Value> {
        let ty = self.b.ty(value);
        let is_literal = self.b.function.producer(value).is_none_or(|op| op.operands.is_empty());
        if ty.elem().is_float() || is_literal {
            return Ok(value);
        }
        match (self.tracked(value), ty.static_sizes()) {
            (Some(Known::Constant(tensor)), _) => self.b.constant(&tensor),
            (Some(Known::Symbolic(dims)), Some(sizes)) => {
                let wide = self.b.dims(&sizes, &dims)?;
                self.b.cast(wide, ty.elem())
            }
            _ => Ok(value),
        }
    }

    /// The elements of `value`, at whatever cost. The error asks for the inputs or shapes that they depend on.
    pub(super) fn demand(&mut self, value: Value) -> Result<Tensor> {
        let (ancestors, inputs) = self.ancestors(value);
        let function = &*self.b.function;
        let ops: Vec<_> = ancestors.iter().filter_map(|&value| function.producer(value)).collect();
        if ops.iter().any(|op| op.is(&prim::OPAQUE)) {
            return Err(Diagnostic::unsupported("a shape or an axis depends on an unsupported operator"));
        }
        if ops.iter().any(|op| op.is(&prim::SEED)) {
            return Err("a size or an axis that must be known ahead depends on chance".into());
        }
        if !inputs.is_empty() {
            let names = inputs.iter().map(|&index| function.params[index].name.to_string()).collect();
            return Err(self.needs(ImportError::NeedsValue(names)));
        }
        if ops.len() < ancestors.len() {
            return Err("a size or an axis that must be known ahead depends on a loop's turn".into());
        }
        if ops.iter().any(|op| constant_ops::is_symbolic(function, op)) {
            return Err(self.needs(ImportError::NeedsShapes));
        }
        // A failure counts only once it reaches `value`: it may lie in a branch that is not taken.
        let mut computed = HashMap::new();
        for &ancestor in &ancestors {
            let tensor = self.constant(ancestor).map_or_else(|| self.compute(ancestor, &computed), Ok);
            computed.insert(ancestor, tensor);
        }
        let tensor = computed[&value].clone()?;
        self.known.insert(value, Some(Known::Constant(tensor.clone())));
        Ok(tensor)
    }

    /// `value` and all that it is computed from, in order, and the positions of the parameters among them.
    pub(super) fn ancestors(&mut self, value: Value) -> (BTreeSet<Value>, Vec<usize>) {
        self.tracked(value);
        let function = &*self.b.function;
        let mut ancestors = BTreeSet::new();
        let mut pending = vec![value];
        while let Some(next) = pending.pop() {
            if ancestors.insert(next) && self.constant(next).is_none() {
                // A loop is evaluated whole, and a branch value by value.
                let needs = |op: &Operation| {
                    if op.is(&prim::LOOP) { function.captured_by(op) } else { function.uses_within(op) }
                };
                pending.extend(function.producer(next).into_iter().flat_map(needs));
            }
        }
        let parameters = &function.body().args;
        let inputs = (0..parameters.len()).filter(|&index| ancestors.contains(&parameters[index])).collect();
        (ancestors, inputs)
    }

    fn constant(&self, value: Value) -> Option<Tensor> {
        self.known.get(&value)?.as_ref()?.constant()
    }

    fn compute(&self, value: Value, computed: &HashMap<Value, Result<Tensor>>) -> Result<Tensor> {
        let function = &*self.b.function;
        let op = function.producer(value).expect("no parameter is among the ancestors");
        let operands = op.operands.iter().map(|x| computed[x].clone()).collect::<Result<Vec<_>>>()?;
        let index = op.results.iter().position(|&result| result == value).expect("the op gives it");
        if op.is(&prim::LOOP) {
            let captured = function.captured_by(op).into_iter().map(|x| Ok((x, computed[&x].clone()?)));
            let results = reference::evaluate_loop(
                function,
                op,
                captured.collect::<Result<_>>()?,
                &*self.model.storage.files,
            );
            return Ok(results?.swap_remove(index));
        }
        if let [condition] = &operands[..]
            && op.is(&prim::IF)
        {
            let taken = op.regions[usize::from(!condition.get(0).is_true())];
            return computed[&function[taken].yields[index]].clone();
        }
        constant_ops::evaluate(function, value, &operands, &*self.model.storage.files)
    }
}
