//! Activations, and their gated forms.

use std::f64::consts::FRAC_1_SQRT_2;

use eggfuse_ir::{Builder, Infer, Key, OpDef, OperandDef, Result, Semantics, Types, Value, Values, choice};

use super::widened;
use crate::prim::{Binary, ELEMENTWISE, Prim, Unary};
use crate::shapes::expect_float;

/// `2 √(2/π)`, for the form with a sigmoid.
pub const TANH_GELU_SCALE: f64 = 1.595_769_121_605_730_8;
pub const TANH_GELU_CUBIC: f64 = 0.044715;
pub const QUICK_GELU_SCALE: f64 = 1.702;

choice! { enum Gelu { Erf = "erf", Tanh = "tanh", Quick = "quick" } }
const FORM: Key<Gelu> = Key::new("activation");

const ACTIVATION: OpDef = OpDef { infer: infer_floats, ..ELEMENTWISE };
const GATED: OpDef = OpDef { operands: &[OperandDef::one("gate"), OperandDef::one("up")], ..ACTIVATION };

pub static GELU: OpDef = OpDef {
    name: "nn.gelu",
    doc: "`x/2 (1 + erf(x/√2))`.",
    semantics: Semantics::Means(|b, operands, _| activate(b, operands, gelu)),
    ..ACTIVATION
};

pub static GELU_TANH: OpDef = OpDef {
    name: "nn.gelu_tanh",
    doc: "`x/2 (1 + tanh(√(2/π) (x + 0.044715 x³)))`.",
    semantics: Semantics::Means(|b, operands, _| activate(b, operands, gelu_tanh)),
    ..ACTIVATION
};

pub static QUICK_GELU: OpDef = OpDef {
    name: "nn.quick_gelu",
    doc: "`x sigmoid(1.702 x)`.",
    semantics: Semantics::Means(|b, operands, _| activate(b, operands, quick_gelu)),
    ..ACTIVATION
};

pub static SILU: OpDef = OpDef {
    name: "nn.silu",
    doc: "`x sigmoid(x)`.",
    semantics: Semantics::Means(|b, operands, _| activate(b, operands, silu)),
    ..ACTIVATION
};

pub static SWIGLU: OpDef = OpDef {
    name: "nn.swiglu",
    doc: "`silu(gate) up`.",
    semantics: Semantics::Means(|b, operands, _| activate(b, operands, silu)),
    ..GATED
};

pub static GEGLU: OpDef = OpDef {
    name: "nn.geglu",
    doc: "`gelu(gate) up`, with the form of GELU that `activation` names.",
    attrs: &[FORM.def()],
    semantics: Semantics::Means(|b, operands, attrs| match FORM.of(attrs) {
        Gelu::Erf => activate(b, operands, gelu),
        Gelu::Tanh => activate(b, operands, gelu_tanh),
        Gelu::Quick => activate(b, operands, quick_gelu),
    }),
    ..GATED
};

fn infer_floats(op: &Infer<'_>) -> Result<Types, String> {
    expect_float(op.tensor(0)?)?;
    // That of the product of the gate with the other operand, if there is one.
    (Binary::Mul.kind().infer)(&Infer { operands: op.tensors()?, ..*op })
}

/// `activation` of the first operand, times the second if there is one.
fn activate(
    b: &mut Builder<'_>,
    operands: &[Value],
    activation: fn(&mut Builder<'_>, Value) -> Result<Value>,
) -> Result<Values> {
    widened(b, operands, &|b, wide| {
        let activated = activation(b, wide[0])?;
        wide.get(1).map_or(Ok(activated), |&up| b.mul(activated, up))
    })
}

fn gelu(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    let scaled = b.binary_scalar(Binary::Mul, x, FRAC_1_SQRT_2)?;
    let erf = b.unary(Unary::Erf, scaled)?;
    let half_erf = b.binary_scalar(Binary::Mul, erf, 0.5)?;
    let probability = b.binary_scalar(Binary::Add, half_erf, 0.5)?;
    b.mul(x, probability)
}

/// Through `(1 + tanh y) / 2 = sigmoid(2y)`, which is cheaper and does not cancel.
fn gelu_tanh(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    let square = b.mul(x, x)?;
    let quadratic = b.binary_scalar(Binary::Mul, square, TANH_GELU_SCALE * TANH_GELU_CUBIC)?;
    let slope = b.binary_scalar(Binary::Add, quadratic, TANH_GELU_SCALE)?;
    let logit = b.mul(x, slope)?;
    times_sigmoid(b, x, logit)
}

fn quick_gelu(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    let logit = b.binary_scalar(Binary::Mul, x, QUICK_GELU_SCALE)?;
    times_sigmoid(b, x, logit)
}

fn silu(b: &mut Builder<'_>, x: Value) -> Result<Value> {
    times_sigmoid(b, x, x)
}

fn times_sigmoid(b: &mut Builder<'_>, x: Value, logit: Value) -> Result<Value> {
    let sigmoid = b.unary(Unary::Sigmoid, logit)?;
    b.mul(x, sigmoid)
}
