//! What each output should be, and how far from that rounding can take it.
//!
//! A fixed tolerance would be too loose for most graphs and too tight for a few. So the graph is evaluated again
//! with about one rounding error added around every op that rounds, and the spread sets the tolerance.

use std::collections::HashMap;

use eggfuse_dialects::prim::{Binary, Reduction, Unary};
use eggfuse_dialects::{prim, reference};
use eggfuse_ir::{Bindings, Elem, Function, Operation, Tensor, TensorRef, Value};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Case;

const NOISY_RUNS: u64 = 3;
const SAFETY_FACTOR: f64 = 8.0;

pub(super) struct Expected {
    pub tensor: Tensor,
    /// Absolute. Infinite where rounding decides whether a value is finite at all.
    pub tolerance: f64,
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
    let moves_only =
        [&prim::CONSTANT, &prim::RESHAPE, &prim::TRANSPOSE, &prim::BROADCAST, &prim::SLICE, &prim::WINDOW];
    let chooses = [&prim::CONCAT, &prim::UPDATE_SLICE, &prim::GATHER, &prim::SELECT, &prim::CAST];
    function.ty(op.result()).elem().is_float()
        && !moves_only.contains(&op.kind)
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
fn overflows(op: &Operation, values: &HashMap<Value, Tensor>) -> bool {
    let is_finite =
        |value: &Value| !values[value].is_empty() && values[value].iter().all(|x| x.to_f64().is_finite());
    !op.operands.is_empty()
        && op.operands.iter().all(is_finite)
        && !values[&op.result()].is_empty()
        && !is_finite(&op.result())
}

/// For each run, each output.
pub(super) fn outputs(case: &Case) -> Vec<Vec<Expected>> {
    let function = &case.function;
    let run = |inputs: &Vec<Tensor>| {
        let plain = evaluate(function, inputs, None);
        let noisy: Vec<_> = (0..NOISY_RUNS).map(|seed| evaluate(function, inputs, Some(seed))).collect();
        let overflows = function.all_ops().any(|op| overflows(op, &plain));
        let expected = |value: &Value| {
            let tensor = plain[value].clone();
            let distances = noisy.iter().flat_map(|other| {
                (0..tensor.len()).map(|at| distance(tensor.view(), other[value].view(), at))
            });
            let spread = if overflows && !is_exact(function, *value) {
                f64::INFINITY
            } else {
                distances.fold(0.0, f64::max)
            };
            Expected { tolerance: SAFETY_FACTOR * spread, tensor }
        };
        function.body().yields.iter().map(expected).collect()
    };
    case.runs.iter().map(run).collect()
}

/// Every value of the function, with noise from a seed if there is one.
pub(super) fn evaluate(function: &Function, inputs: &[Tensor], noise: Option<u64>) -> HashMap<Value, Tensor> {
    let (mut bindings, mut random) = (Bindings::default(), noise.map(SmallRng::seed_from_u64));
    function.bind(inputs.iter().map(Tensor::view), &mut bindings).unwrap();
    let mut values: HashMap<_, _> =
        function.body().args.iter().copied().zip(inputs.iter().cloned()).collect();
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
