//! What each output should be, and how far from that rounding can take it.
//!
//! A fixed tolerance would be too loose for most graphs and too tight for a few. So the graph is evaluated again
//! with about one rounding error added around every op that rounds, and the spread sets the tolerance.

use std::collections::HashMap;

use eggfuse_dialects::prim::{Binary, Reduction, Unary};
use eggfuse_dialects::{nn, prim, reference};
use eggfuse_ir::{Bindings, Elem, Function, OpKind, Operation, Scalar, Tensor, TensorRef, Trait, Value};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Case;

const NOISY_RUNS: u64 = 3;
const SAFETY_FACTOR: f64 = 8.0;

type Values = HashMap<Value, Tensor>;

pub(super) struct Expected {
    pub tensor: Tensor,
    /// Absolute. Infinite where rounding decides whether a value is finite at all.
    pub tolerance: f64,
    /// False if a query may be infinite. ONNX's `Attention` cannot hide the scores that this gives.
    pub holds_in_onnx: bool,
}

impl Expected {
    pub(super) fn is_sharp(&self) -> bool {
        self.tolerance <= 1e-3 * self.tensor.iter().map(|value| value.to_f64().abs()).fold(1.0, f64::max)
    }

    pub(super) fn compare(&self, found: TensorRef<'_>) -> Result<(), String> {
        if (found.elem, found.sizes) != (self.tensor.elem(), self.tensor.sizes()) {
            return Err(format!("expected {}, found {:?} {}", self.tensor.ty(), found.sizes, found.elem));
        }
        let is_wrong = |&index: &usize| distance(self.tensor.view(), found, index) > self.tolerance;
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
    let chooses = [&prim::CONSTANT, &prim::GATHER, &prim::SELECT, &prim::CAST];
    function.ty(op.result()).elem().is_float()
        && !op.kind.has(Trait::Layout)
        && !chooses.contains(&op.kind)
        && !matches!(Unary::of(op.kind), Some(Neg | Abs | Sign | Floor | Ceil | Round))
        && !matches!(Binary::of(op.kind), Some(Binary::Max | Binary::Min))
        && !matches!(Reduction::of(op.kind), Some(Reduction::Max | Reduction::Min))
}

/// Whether no op that rounds leads to `value`.
pub(super) fn is_exact(function: &Function, value: Value) -> bool {
    function.producer(value).is_none_or(|op| {
        !function.ty(value).elem().is_float()
            || (!rounds(function, op) && op.operands.iter().all(|&operand| is_exact(function, operand)))
    })
}

/// Fused code may give a number where the source overflows, since it computes in f32 and in stabler forms.
fn overflows(function: &Function, op: &Operation, values: &Values, bindings: &Bindings) -> bool {
    let (result, operands) = (&values[&op.result()], op.operands.iter().map(|operand| &values[operand]));
    if op.operands.is_empty() || operands.clone().any(Tensor::is_empty) || result.iter().all(is_finite) {
        return false;
    }
    // A NaN or an infinity that the op merely passes on is no overflow, but must not hide one beside it.
    let finite_operands: Vec<_> = operands.map(finite_or_one).collect();
    let own = reference::evaluate(op.kind, &op.attrs, &finite_operands, function.ty(op.result()), bindings);
    own.unwrap().iter().zip(result.iter()).any(|(own, actual)| !is_finite(own) && !is_finite(actual))
}

fn is_finite(x: Scalar) -> bool {
    x.to_f64().is_finite()
}

fn finite_or_one(x: &Tensor) -> Tensor {
    let element = |index| if is_finite(x.get(index)) { x.get(index) } else { Scalar::Float(1.0) };
    Tensor::from_fn(x.elem(), x.sizes(), element).unwrap()
}

/// Whether an op of one of these kinds has an infinity among its first `operands`.
fn is_given_infinity(function: &Function, values: &Values, kinds: &[OpKind], operands: usize) -> bool {
    let factors = function.all_ops().filter(|op| kinds.contains(&op.kind));
    let mut factors = factors.flat_map(|op| op.operands.iter().take(operands));
    factors.any(|factor| values[factor].iter().any(|x| x.to_f64().is_infinite()))
}

/// For each run, each output.
pub(super) fn outputs(case: &Case) -> Vec<Vec<Expected>> {
    let function = &case.function;
    let run = |inputs: &Vec<Tensor>| {
        let plain = evaluate(function, inputs, None);
        let noisy: Vec<_> = (0..NOISY_RUNS).map(|seed| evaluate(function, inputs, Some(seed))).collect();
        let bindings = bind(function, inputs);
        // An einsum chooses its order, and `inf a + inf b` can be NaN where `inf (a + b)` is not.
        let is_open = function.all_ops().any(|op| overflows(function, op, &plain, &bindings))
            || is_given_infinity(function, &plain, &[&prim::EINSUM], usize::MAX);
        let holds_in_onnx = !is_given_infinity(function, &plain, &[&prim::MATMUL, &nn::ATTENTION], 1);
        let expected = |value: &Value| {
            let tensor = plain[value].clone();
            let distances = noisy.iter().flat_map(|other| {
                (0..tensor.len()).map(|at| distance(tensor.view(), other[value].view(), at))
            });
            let spread = if is_open && !is_exact(function, *value) {
                f64::INFINITY
            } else {
                distances.fold(0.0, f64::max)
            };
            Expected { tolerance: SAFETY_FACTOR * spread, tensor, holds_in_onnx }
        };
        function.body().yields.iter().map(expected).collect()
    };
    case.runs.iter().map(run).collect()
}

fn bind(function: &Function, inputs: &[Tensor]) -> Bindings {
    let mut bindings = Bindings::default();
    function.bind(inputs.iter().map(Tensor::view), &mut bindings).unwrap();
    bindings
}

/// Every value of the function, with noise from a seed if there is one.
pub(super) fn evaluate(function: &Function, inputs: &[Tensor], noise: Option<u64>) -> Values {
    let bindings = bind(function, inputs);
    let mut random = noise.map(SmallRng::seed_from_u64);
    let mut values: Values = function.body().args.iter().copied().zip(inputs.iter().cloned()).collect();
    for op in function.ops(Function::BODY) {
        let narrows = op.is(&prim::CAST) && !is_exact(function, op.result());
        let mut random = random.as_mut().filter(|_| narrows || rounds(function, op));
        let mut disturb =
            |x: &Tensor| random.as_mut().map_or_else(|| x.clone(), |random| disturbed(x, random));
        let operands: Vec<_> = op.operands.iter().map(|operand| disturb(&values[operand])).collect();
        let result =
            reference::evaluate(op.kind, &op.attrs, &operands, function.ty(op.result()), &bindings).unwrap();
        values.insert(op.result(), disturb(&result));
    }
    values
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
    let element = |index| {
        let (value, size) = (x.get(index).to_f64(), random.random_range(0.6..1.4) * error);
        if value.is_finite() {
            value + (value.abs() + floor) * if random.random() { size } else { -size }
        } else {
            value
        }
    };
    Tensor::from_fn(x.elem(), x.sizes(), element).unwrap()
}
