//! What each output should be, and how far from that rounding can take it.
//!
//! A fixed tolerance would be too loose for most graphs and too tight for a few. So the graph is evaluated again
//! with about one rounding error added around every op that rounds, and the spread sets the tolerance.

use std::collections::HashMap;

use eggfuse_dialects::prim::{Binary, Reduction, Turns, Unary};
use eggfuse_dialects::{nn, prim, reference};
use eggfuse_ir::{
    Bindings, Definition, Elem, Function, Operation, RegionId, SYMBOL, Scalar, Tensor, TensorRef, Trait,
    Value,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Case;

/// How many noisy runs there are, and by what their spread is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Measure(u64, f64);

pub(super) const QUICK: Measure = Measure(3, 8.0);
/// In a few runs the noise may happen to cancel. Many need less of a margin.
pub(super) const THOROUGH: Measure = Measure(32, 3.0);

pub(super) struct Expected {
    pub tensor: Tensor,
    /// Absolute. Infinite where rounding decides whether a value is finite at all.
    pub tolerance: f64,
    /// False if a query may be infinite, or NaN with no keys. ONNX's `Attention` cannot hide the scores that this gives.
    pub holds_in_onnx: bool,
    /// Whether a NaN may be lost with the rows that a mask multiplies by 0.
    pub may_drop_nan: bool,
}

impl Expected {
    pub(super) fn is_sharp(&self) -> bool {
        self.tolerance <= 1e-3 * self.tensor.iter().map(|value| value.to_f64().abs()).fold(1.0, f64::max)
    }

    pub(super) fn compare(&self, found: TensorRef<'_>) -> Result<(), String> {
        if (found.elem, found.sizes) != (self.tensor.elem(), self.tensor.sizes()) {
            return Err(format!("expected {}, found {:?} {}", self.tensor.ty(), found.sizes, found.elem));
        }
        let is_wrong = |&index: &usize| {
            distance(self.tensor.view(), found, index) > self.tolerance
                && !(self.may_drop_nan && self.tensor.get(index).is_nan())
        };
        (0..found.len()).find(is_wrong).map_or(Ok(()), |index| {
            let (expected, found) = (self.tensor.get(index), found.get(index));
            Err(format!("[{index}] is {found}, expected {expected} within {:.1e}", self.tolerance))
        })
    }
}

fn distance(a: TensorRef<'_>, b: TensorRef<'_>, index: usize) -> f64 {
    let (a, b) = (a.get(index), b.get(index));
    match (a.to_f64() - b.to_f64()).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance > 0.0 => distance,
        _ => f64::INFINITY,
    }
}

fn rounds(function: &Function, op: &Operation) -> bool {
    use Unary::*;
    let chooses = [&prim::CONSTANT, &prim::GATHER, &prim::SELECT, &prim::CAST, &prim::TOP_K, &nn::MAX_POOL];
    function.ty(op.result()).elem().is_float()
        && !op.kind.has(Trait::Layout)
        && !chooses.contains(&op.kind)
        && !matches!(Unary::of(op.kind), Some(Neg | Abs | Sign | Floor | Ceil | Round))
        && !matches!(Binary::of(op.kind), Some(Binary::Max | Binary::Min))
        && !matches!(Reduction::of(op.kind), Some(Reduction::Max | Reduction::Min))
}

/// Whether no op that rounds leads to `value`.
pub(super) fn is_exact(function: &Function, value: Value) -> bool {
    !function.ty(value).elem().is_float()
        || function.definition(value) == Definition::Argument(Function::BODY)
        || function.producer(value).is_some_and(|op| {
            !rounds(function, op) && op.operands.iter().all(|&operand| is_exact(function, operand))
        })
}

fn is_finite(x: Scalar) -> bool {
    x.to_f64().is_finite()
}

fn finite_or_one(x: &Tensor) -> Tensor {
    let element = |index| if is_finite(x.get(index)) { x.get(index) } else { Scalar::Float(1.0) };
    Tensor::from_fn(x.elem(), x.sizes(), element).unwrap()
}

/// For each run, each output.
pub(super) fn outputs(case: &Case, Measure(noisy_runs, margin): Measure) -> Vec<Vec<Expected>> {
    let function = &case.function;
    let run = |inputs: &Vec<Tensor>| {
        let plain = evaluate(function, inputs, None);
        let noisy: Vec<_> = (0..noisy_runs).map(|seed| evaluate(function, inputs, Some(seed))).collect();
        let Evaluation { is_open, holds_in_onnx, may_drop_nan, .. } = plain;
        let expected = |value: &Value| {
            let tensor = plain.values[value].clone();
            let distances = noisy.iter().flat_map(|other| {
                let (tensor, other) = (tensor.view(), other.values[value].view());
                (0..tensor.len()).map(move |at| distance(tensor, other, at))
            });
            let spread = if is_open && !is_exact(function, *value) {
                f64::INFINITY
            } else {
                distances.fold(0.0, f64::max)
            };
            Expected { tolerance: margin * spread, tensor, holds_in_onnx, may_drop_nan }
        };
        function.body().yields.iter().map(expected).collect()
    };
    case.runs.iter().map(run).collect()
}

pub(super) struct Evaluation<'a> {
    function: &'a Function,
    bindings: Bindings,
    noise: Option<SmallRng>,
    pub values: HashMap<Value, Tensor>,
    /// Whether rounding or an order of products decides if some value is finite.
    is_open: bool,
    holds_in_onnx: bool,
    may_drop_nan: bool,
}

/// Every value of the function, with noise from a seed if there is one.
pub(super) fn evaluate<'a>(function: &'a Function, inputs: &[Tensor], noise: Option<u64>) -> Evaluation<'a> {
    let (mut bindings, noise) = (Bindings::default(), noise.map(SmallRng::seed_from_u64));
    function.bind(inputs.iter().map(Tensor::view), &mut bindings).unwrap();
    let mut evaluation = Evaluation {
        function,
        bindings,
        noise,
        values: HashMap::new(),
        is_open: false,
        holds_in_onnx: true,
        may_drop_nan: false,
    };
    evaluation.region(Function::BODY, inputs.into());
    evaluation
}

impl Evaluation<'_> {
    fn region(&mut self, region: RegionId, arguments: Vec<Tensor>) -> Vec<Tensor> {
        let function = self.function;
        self.values.extend(function[region].args.iter().copied().zip(arguments));
        for op in function.ops(region) {
            let operands: Vec<_> = op.operands.iter().map(|operand| self.values[operand].clone()).collect();
            let results = if op.is(&prim::LOOP) {
                self.repeat(op, operands)
            } else if op.is(&prim::IF) {
                let by_size = || self.bindings.value(op.attrs.dim("when")).unwrap() != 0;
                let holds = operands.first().map_or_else(by_size, |flag| flag.get(0).is_true());
                self.region(op.regions[usize::from(!holds)], Vec::new())
            } else if op.is(&prim::BIND) {
                function.bind_found(&SYMBOL.of(&op.attrs), operands[0].get(0), &mut self.bindings).unwrap();
                Vec::new()
            } else {
                self.compute(op, operands)
            };
            self.values.extend(op.results.iter().copied().zip(results));
        }
        function[region].yields.iter().map(|value| self.values[value].clone()).collect()
    }

    fn repeat(&mut self, op: &Operation, mut states: Vec<Tensor>) -> Vec<Tensor> {
        let Turns { count, conditional } = Turns::of(&op.attrs);
        let stacks = self.function.types(&op.results[states.len()..]);
        let mut rows = vec![Vec::new(); stacks.len()];
        for turn in 0..self.bindings.value(&count).unwrap() {
            if conditional && !states[0].get(0).is_true() {
                break;
            }
            states.insert(0, Tensor::from_values(Elem::I64, &[], &[turn]).unwrap());
            states = self.region(op.regions[0], states);
            for (all, row) in rows.iter_mut().zip(states.split_off(op.operands.len())) {
                all.extend_from_slice(row.data());
            }
        }
        for (ty, bytes) in stacks.iter().zip(rows) {
            states.push(Tensor::new(ty.elem(), &ty.sizes(&self.bindings).unwrap(), bytes).unwrap());
        }
        states
    }

    fn compute(&mut self, op: &Operation, operands: Vec<Tensor>) -> Vec<Tensor> {
        let (function, types) = (self.function, self.function.types(&op.results));
        let apply = |operands: &[Tensor]| {
            reference::evaluate_all(op.kind, &op.attrs, operands, &types, &self.bindings).unwrap()
        };
        let Some(random) = &mut self.noise else {
            let results = apply(&operands);
            let is_infinite = |x: &Tensor| x.iter().any(|x| x.to_f64().is_infinite());
            // An einsum chooses its order, and `inf a + inf b` can be NaN where `inf (a + b)` is not.
            self.is_open |= op.is(&prim::EINSUM) && operands.iter().any(is_infinite);
            self.is_open |= overflows(&operands, &results[0], apply);
            if let (true, [queries, keys, ..]) =
                ([&prim::MATMUL, &nn::ATTENTION].contains(&op.kind), &operands[..])
            {
                self.holds_in_onnx &=
                    !is_infinite(queries) && (!keys.is_empty() || queries.iter().all(is_finite));
            }
            let is_mask = |at: usize| {
                let is_stored = function.producer(op.operands[at]).is_some_and(|op| op.is(&prim::CONSTANT));
                !is_stored
                    && is_exact(function, op.operands[at])
                    && operands[at].iter().any(|x| x.to_f64() == 0.0)
            };
            let is_product =
                operands.len() == 2 && (op.is(Binary::Mul.kind()) || op.kind.has(Trait::Contraction));
            self.may_drop_nan |=
                is_product && results[0].iter().any(Scalar::is_nan) && (is_mask(0) || is_mask(1));
            return results;
        };
        let narrows = op.is(&prim::CAST) && !is_exact(function, op.result());
        if !narrows && !rounds(function, op) {
            return apply(&operands);
        }
        let mut disturb = |all: Vec<Tensor>| Vec::from_iter(all.iter().map(|x| disturbed(x, random)));
        let results = apply(&disturb(operands));
        disturb(results)
    }
}

/// Fused code may give a number where the source overflows, since it computes in f32 and in stabler forms.
fn overflows(operands: &[Tensor], result: &Tensor, apply: impl Fn(&[Tensor]) -> Vec<Tensor>) -> bool {
    if operands.is_empty() || operands.iter().any(Tensor::is_empty) || result.iter().all(is_finite) {
        return false;
    }
    // A NaN or an infinity that the op merely passes on is no overflow, but must not hide one beside it.
    let own = apply(&Vec::from_iter(operands.iter().map(finite_or_one)));
    own[0].iter().zip(result.iter()).any(|(own, actual)| !is_finite(own) && !is_finite(actual))
}

fn disturbed(x: &Tensor, random: &mut SmallRng) -> Tensor {
    let error = match x.elem() {
        Elem::F64 => 1e-13,
        Elem::F32 => 5e-7,
        Elem::F16 => 1e-3,
        Elem::Bf16 => 8e-3,
        _ => return x.clone(),
    };
    // Vector functions bound their absolute error near 0, and not their relative one.
    let floor = if x.elem().is_half() { 0.01 } else { 1.0 };
    let mut moved = |value: f64| {
        let draw = f64::from(random.random::<i32>()) / f64::from(i32::MAX);
        let size = (0.6f64.copysign(draw) + 0.8 * draw) * error;
        if value.is_finite() { value + (value.abs() + floor) * size } else { value }
    };
    if x.elem() != Elem::F32 {
        return Tensor::from_fn(x.elem(), x.sizes(), |index| moved(x.get(index).to_f64())).unwrap();
    }
    // The usual type, without a `Scalar` for each element.
    let floats = x.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let bytes = Vec::from_iter(floats.map(|value| (moved(value.into()) as f32).to_le_bytes()));
    Tensor::new(Elem::F32, x.sizes(), bytes.into_flattened()).unwrap()
}
