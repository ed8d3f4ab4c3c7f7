//! Activations.

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Attrs, Elem, Result, Value, attrs};

use super::elementwise::unary;
use super::trigonometry::exp_minus_one;
use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("Tanh", |n| unary(n, Unary::Tanh)),
    op("Sigmoid", |n| unary(n, Unary::Sigmoid)),
    op("Relu", |n| n.binary_scalar(Binary::Max, n.input(0)?, 0)),
    op("LeakyRelu", |n| leaky_relu(n, n.input(0)?, n.float("alpha")?.unwrap_or(0.01))),
    op("PRelu", |n| {
        let [x, slope] = n.inputs()?;
        let leaked = n.mul(x, slope)?;
        below_zero(n, x, leaked)
    }),
    op("Elu", |n| {
        let alpha = n.float("alpha")?.unwrap_or(1.0);
        n.widened(n.input(0)?, |n, x| elu(n, x, alpha))
    }),
    op("Selu", selu),
    op("HardSigmoid", |n| {
        let alpha = n.float("alpha")?.unwrap_or(0.2);
        let beta = n.float("beta")?.unwrap_or(0.5);
        n.widened(n.input(0)?, |n, x| hard_sigmoid(n, x, alpha, beta))
    }),
    op("HardSwish", |n| gated(n, |n, x| hard_sigmoid(n, x, 1.0 / 6.0, 0.5))),
    op("Softplus", |n| n.widened(n.input(0)?, softplus)),
    op("Softsign", |n| n.widened(n.input(0)?, softsign)),
    op("ThresholdedRelu", |n| thresholded(n, n.input(0)?, n.float("alpha")?.unwrap_or(1.0))),
    op("Celu", |n| {
        let alpha = n.float("alpha")?.unwrap_or(1.0);
        n.widened(n.input(0)?, |n, x| {
            let decayed = n.binary_scalar(Binary::Div, x, alpha).and_then(|x| exp_minus_one(n, x))?;
            n.scaled(decayed, alpha).and_then(|scaled| below_zero(n, x, scaled))
        })
    }),
    op("Shrink", shrink),
    op("Mish", |n| gated(n, |n, x| softplus(n, x).and_then(|soft| n.unary(Unary::Tanh, soft)))),
    op("Gelu", |n| {
        let kind =
            if n.choice("approximate", &["none", "tanh"])? == "tanh" { &nn::GELU_TANH } else { &nn::GELU };
        n.op(kind, &[n.input(0)?], Attrs::default())
    }),
    op("GeGLU", |n| {
        let activation = if n.choice("approximate", &["none", "tanh"])? == "tanh" { "tanh" } else { "erf" };
        let [gate, up] = n.inputs()?;
        let up = n.fitted(up, &n.shape(gate))?;
        n.op(&nn::GEGLU, &[gate, up], attrs! { activation: activation })
    }),
    op("Swish", |n| swish(n, 1.0)),
    op("SwiGLU", |n| match n.float("alpha")? {
        None | Some(1.0) => n.broadcasting(&nn::SWIGLU, &n.inputs::<2>()?),
        Some(_) => swish(n, 1.0).and_then(|gate| n.mul(gate, n.input(1)?)),
    }),
];

/// `x sigmoid(alpha x)`.
pub(super) fn swish(n: &mut Node, default_alpha: f64) -> Result<Value> {
    match n.float("alpha")?.unwrap_or(default_alpha) {
        1.0 => n.op(&nn::SILU, &[n.input(0)?], Attrs::default()),
        alpha if alpha as f32 == nn::QUICK_GELU_SCALE as f32 => {
            n.op(&nn::QUICK_GELU, &[n.input(0)?], Attrs::default())
        }
        alpha => gated(n, |n, x| n.scaled(x, alpha).and_then(|logit| n.unary(Unary::Sigmoid, logit))),
    }
}

/// `x gate(x)`.
fn gated(n: &mut Node, gate: impl FnOnce(&mut Node, Value) -> Result<Value>) -> Result<Value> {
    n.widened(n.input(0)?, |n, x| gate(n, x).and_then(|gate| n.mul(x, gate)))
}

/// `x`, with `replacement` where it is negative.
fn below_zero(n: &mut Node, x: Value, replacement: Value) -> Result<Value> {
    let is_negative = n.binary_scalar(Binary::Lt, x, 0)?;
    n.select(is_negative, replacement, x)
}

pub(super) fn leaky_relu(n: &mut Node, x: Value, alpha: f64) -> Result<Value> {
    let leaked = n.scaled(x, alpha)?;
    below_zero(n, x, leaked)
}

pub(super) fn elu(n: &mut Node, x: Value, alpha: f64) -> Result<Value> {
    let exp = n.exp(x)?;
    let decayed = n.binary_scalar(Binary::Sub, exp, 1.0)?;
    let scaled = n.scaled(decayed, alpha)?;
    below_zero(n, x, scaled)
}

pub(super) fn softsign(n: &mut Node, x: Value) -> Result<Value> {
    let magnitude = n.unary(Unary::Abs, x)?;
    n.binary_scalar(Binary::Add, magnitude, 1.0).and_then(|divisor| n.div(x, divisor))
}

/// `x` where it is above `threshold`, and otherwise 0.
pub(super) fn thresholded(n: &mut Node, x: Value, threshold: f64) -> Result<Value> {
    let (threshold, zero) = (n.scalar_like(x, threshold)?, n.scalar_like(x, 0)?);
    n.binary(Binary::Lt, threshold, x).and_then(|is_above| n.select(is_above, x, zero))
}

fn shrink(n: &mut Node) -> Result<Value> {
    let (input, bias, limit) =
        (n.input(0)?, n.float("bias")?.unwrap_or(0.0), n.float("lambd")?.unwrap_or(0.5));
    let x = n.cast(input, if n.elem(input).is_float() { n.elem(input).widened() } else { Elem::F64 })?;
    let (raised, lowered) = (n.binary_scalar(Binary::Add, x, bias)?, n.binary_scalar(Binary::Sub, x, bias)?);
    let (is_low, limit, zero) =
        (n.binary_scalar(Binary::Lt, x, -limit)?, n.scalar_like(x, limit)?, n.scalar_like(x, 0)?);
    let rest = n.binary(Binary::Lt, limit, x).and_then(|is_high| n.select(is_high, lowered, zero))?;
    n.select(is_low, raised, rest).and_then(|y| n.cast_like(y, input))
}

fn selu(n: &mut Node) -> Result<Value> {
    let alpha = n.float("alpha")?.unwrap_or(1.673_263_192_176_818_8);
    let gamma = n.float("gamma")?.unwrap_or(1.050_701_022_148_132_3);
    n.widened(n.input(0)?, |n, x| elu(n, x, alpha).and_then(|y| n.scaled(y, gamma)))
}

pub(super) fn hard_sigmoid(n: &mut Node, x: Value, alpha: f64, beta: f64) -> Result<Value> {
    n.chain(x, &[(Binary::Mul, alpha), (Binary::Add, beta), (Binary::Min, 1.0), (Binary::Max, 0.0)])
}

/// As `max(x, 0) + log1p(e^-|x|)`, which cannot overflow. Nor can `log1p(e^x)`, if `x` is itself some `-|y|`.
pub(super) fn softplus(n: &mut Node, x: Value) -> Result<Value> {
    let function = &n.builder().function;
    let source =
        |y, op: Unary| function.producer(y).filter(|own| own.is(op.kind())).map(|own| own.operands[0]);
    if source(x, Unary::Neg).and_then(|y| source(y, Unary::Abs)).is_some() {
        return n.through(x, &[Unary::Exp, Unary::Log1p]);
    }
    let bend = n.through(x, &[Unary::Abs, Unary::Neg, Unary::Exp, Unary::Log1p])?;
    let ramp = n.binary_scalar(Binary::Max, x, 0.0)?;
    n.add(ramp, bend)
}
