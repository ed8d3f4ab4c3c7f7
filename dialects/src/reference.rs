//! The reference evaluator: each op's own meaning, one op at a time, with nothing fused.

use eggfuse_ir::{
    Attrs, Bindings, Cause, Diagnostic, Elem, Eval, Function, Interrupt, Location, NoWeights, OpKind,
    Operation, RegionId, Result, SYMBOL, Semantics, Tensor, TensorRef, Type, Value, WeightSource,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::prim::{self, Turns};

/// Evaluates a tensor-level function.
pub fn run(function: &Function, inputs: &[Tensor], weights: &dyn WeightSource) -> Result<Vec<Tensor>> {
    let mut bindings = Bindings::default();
    function.bind(inputs.iter().map(Tensor::view), &mut bindings)?;
    Evaluator::run(function, inputs, &bindings, weights)
}

/// Evaluates a primitive or a composite that has one result, of type `result`.
pub fn evaluate(
    kind: OpKind,
    attrs: &Attrs,
    operands: &[Tensor],
    result: &Type,
    bindings: &Bindings,
) -> Result<Tensor> {
    Ok(evaluate_all(kind, attrs, operands, std::slice::from_ref(result), bindings)?.swap_remove(0))
}

/// Evaluates a primitive or a composite whose results have the types `results`.
pub fn evaluate_all(
    kind: OpKind,
    attrs: &Attrs,
    operands: &[Tensor],
    results: &[Type],
    bindings: &Bindings,
) -> Result<Vec<Tensor>> {
    match kind.semantics {
        Semantics::Eval(_) if kind == &prim::CONSTANT => Ok(vec![prim::constant_value(attrs, &results[0])?]),
        Semantics::Eval(eval) => {
            let operands: Vec<TensorRef<'_>> = operands.iter().map(Tensor::view).collect();
            let op = Eval { operands: &operands, attrs, bindings };
            let tensors = Tensor::build_all(results, bindings, |out| eval(&op, out));
            tensors.map_err(|error| error.within(kind.name))
        }
        Semantics::Means(_) | Semantics::Declared(_) => {
            let expansion = kind.expansion(&Vec::from_iter(operands.iter().map(Tensor::ty)), attrs)?;
            Evaluator::run(&expansion, operands, bindings, &NoWeights)
        }
        Semantics::Structural if kind == &prim::OPAQUE => Err(prim::cannot_run(attrs)),
        Semantics::Structural => Err(format!("{} has no meaning at the tensor level", kind.name).into()),
    }
}

/// Evaluates an op of `function` that has no regions. A weight is read from its file.
pub fn evaluate_op(
    function: &Function,
    op: &Operation,
    operands: &[Tensor],
    bindings: &Bindings,
    weights: &dyn WeightSource,
) -> Result<Vec<Tensor>> {
    let types = function.types(&op.results);
    if !op.is(&prim::WEIGHT) {
        return evaluate_all(op.kind, &op.attrs, operands, &types, bindings);
    }
    let bytes = weights.read(&prim::weight_ref(&op.attrs, &types[0]))?;
    Ok(vec![Tensor::new(types[0].elem(), &types[0].sizes(bindings)?, bytes)?])
}

/// Evaluates a `prim.loop` of `function` that has no symbols, given the values of its operands and of all it captures.
pub fn evaluate_loop(
    function: &Function,
    op: &Operation,
    values: FxHashMap<Value, Tensor>,
    weights: &dyn WeightSource,
) -> Result<Vec<Tensor>> {
    let states = op.operands.iter().map(|operand| values[operand].clone()).collect();
    let uses = values.keys().map(|&value| (value, 1)).collect();
    Evaluator { function, bindings: Bindings::default(), weights, values, uses }.repeat(op, states)
}

struct Evaluator<'a> {
    function: &'a Function,
    bindings: Bindings,
    weights: &'a dyn WeightSource,
    values: FxHashMap<Value, Tensor>,
    /// How many uses each value still has, so that a large model's activations are freed on the way.
    uses: FxHashMap<Value, usize>,
}

impl Evaluator<'_> {
    fn run(
        function: &Function,
        inputs: &[Tensor],
        bindings: &Bindings,
        weights: &dyn WeightSource,
    ) -> Result<Vec<Tensor>> {
        let uses = function.use_counts();
        let values = function.body().args.iter().copied().zip(inputs.iter().cloned()).collect();
        Evaluator { function, bindings: bindings.clone(), weights, values, uses }.region(Function::BODY)
    }

    fn region(&mut self, region: RegionId) -> Result<Vec<Tensor>> {
        for op in self.function.ops(region) {
            Interrupt::CURRENT.check()?;
            let results = self.operation(op).map_err(|error| self.blame(op, error))?;
            self.values.extend(op.results.iter().copied().zip(results));
        }
        Ok(self.take(&self.function[region].yields))
    }

    /// The inputs are at fault for an op that fails, if their sizes or values had a say in it.
    fn blame(&self, op: &Operation, error: Diagnostic) -> Diagnostic {
        let is_placed = error.loc != Location::Unknown && !op.regions.is_empty();
        if is_placed || op.is(&prim::OPAQUE) || !matches!(error.cause, Cause::Model | Cause::Input) {
            return error.or_at(&op.loc);
        }
        let (mut pending, mut seen) = (vec![Some(op)], FxHashSet::default());
        while let Some(next) = pending.pop() {
            let Some(next) =
                next.filter(|op| op.regions.is_empty() && !self.function.instance(op).is_symbolic())
            else {
                return error.caused_by(Cause::Input).or_at(&op.loc);
            };
            pending.extend(
                next.operands.iter().filter(|&&x| seen.insert(x)).map(|&x| self.function.producer(x)),
            );
        }
        error.caused_by(Cause::Model).or_at(&op.loc)
    }

    fn take(&mut self, values: &[Value]) -> Vec<Tensor> {
        let tensors = values.iter().map(|value| self.values[value].clone()).collect();
        for value in values {
            let uses = self.uses.get_mut(value).expect("every use was counted");
            *uses -= 1;
            if *uses == 0 {
                self.values.remove(value);
            }
        }
        tensors
    }

    fn operation(&mut self, op: &Operation) -> Result<Vec<Tensor>> {
        let operands = self.take(&op.operands);
        if op.is(&prim::IF) {
            return self.branch(op, &operands);
        }
        if op.is(&prim::LOOP) {
            return self.repeat(op, operands);
        }
        if op.is(&prim::BIND) {
            let (symbol, size) = (SYMBOL.of(&op.attrs), operands[0].get(0));
            return self.function.bind_found(&symbol, size, &mut self.bindings).map(|()| Vec::new());
        }
        evaluate_op(self.function, op, &operands, &self.bindings, self.weights)
    }

    fn repeat(&mut self, op: &Operation, mut states: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (Turns { count, conditional }, body) = (Turns::of(&op.attrs), op.regions[0]);
        let stacks = self.function.types(&op.results[states.len()..]);
        let (used, mut rows) = (self.function.uses_within(op), vec![Vec::new(); stacks.len()]);
        for turn in 0..self.bindings.size(&count)? {
            Interrupt::CURRENT.check()?;
            if conditional && !states[0].get(0).is_true() {
                break;
            }
            // Each turn uses the region's values anew.
            used[op.operands.len()..].iter().for_each(|&value| *self.uses.entry(value).or_default() += 1);
            let number = Tensor::from_values(Elem::I64, &[], &[turn as i64])?;
            self.values
                .extend(self.function[body].args.iter().copied().zip([number].into_iter().chain(states)));
            states = self.region(body)?;
            rows.iter_mut()
                .zip(states.split_off(op.operands.len()))
                .for_each(|(all, row)| all.extend_from_slice(row.data()));
        }
        for (ty, bytes) in stacks.iter().zip(rows) {
            states.push(Tensor::new(ty.elem(), &ty.sizes(&self.bindings)?, bytes)?);
        }
        Ok(states)
    }

    fn branch(&mut self, op: &Operation, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let holds = match operands {
            [condition] => condition.get(0).is_true(),
            _ => self.bindings.value(op.attrs.dim("when"))? != 0,
        };
        let results = self.region(op.regions[usize::from(!holds)])?;
        for (result, &value) in results.iter().zip(&op.results) {
            let declared = self.function.ty(value);
            if declared.sizes(&self.bindings)?[..] != *result.sizes() {
                return Err(Diagnostic::from(format!(
                    "expected the branch to yield {declared}, found {}",
                    result.ty()
                )));
            }
        }
        Ok(results)
    }
}
