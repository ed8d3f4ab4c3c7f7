//! Arithmetic, comparisons, logic and casts.

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Elem, Result, Value};

use super::trigonometry::exp_minus_one;
use super::{Node, Operator, op};
use crate::onnx::elem_of;

pub(super) const OPERATORS: &[Operator] = &[
    op("Abs", |n| unary(n, Unary::Abs)),
    op("Neg", |n| unary(n, Unary::Neg)),
    op("Sign", |n| unary(n, Unary::Sign)),
    op("Floor", |n| unary(n, Unary::Floor)),
    op("Ceil", |n| unary(n, Unary::Ceil)),
    op("Round", |n| unary(n, Unary::Round)),
    op("Sqrt", |n| unary(n, Unary::Sqrt)),
    op("Exp", |n| unary(n, Unary::Exp)),
    op("Log", |n| unary(n, Unary::Log)),
    op("Log1p", |n| unary(n, Unary::Log1p)),
    op("Erf", |n| unary(n, Unary::Erf)),
    op("Erfc", |n| n.widened(n.input(0)?, complement_of_erf))
        .note("is not ONNX's, but tf2onnx writes it for Keras's GELU. It is computed as `1 - erf(x)`."),
    op("Expm1", |n| n.widened(n.input(0)?, exp_minus_one)),
    op("Not", |n| unary(n, Unary::Not)).since(1),
    op("BitwiseNot", |n| unary(n, Unary::Not)),
    op("IsNaN", |n| unary(n, Unary::IsNan)),
    op("IsInf", is_infinite),
    op("Reciprocal", |n| reciprocal(n, n.input(0)?)),
    op("Add", |n| binary(n, Binary::Add)),
    op("Sub", |n| binary(n, Binary::Sub)),
    op("Mul", |n| binary(n, Binary::Mul)),
    op("Div", |n| binary(n, Binary::Div)),
    op("Pow", power),
    op("Mod", modulo),
    op("And", |n| binary(n, Binary::And)),
    op("Or", |n| binary(n, Binary::Or)),
    op("Xor", |n| binary(n, Binary::Xor)),
    op("BitwiseAnd", |n| binary(n, Binary::And)),
    op("BitwiseOr", |n| binary(n, Binary::Or)),
    op("BitwiseXor", |n| binary(n, Binary::Xor)),
    op("BitShift", shift),
    op("Equal", |n| binary(n, Binary::Eq)),
    op("Less", |n| binary(n, Binary::Lt)),
    op("LessOrEqual", |n| binary(n, Binary::Le)),
    op("Greater", |n| n.binary(Binary::Lt, n.input(1)?, n.input(0)?)),
    op("GreaterOrEqual", |n| n.binary(Binary::Le, n.input(1)?, n.input(0)?)),
    op("Max", |n| variadic(n, Binary::Max)),
    op("Min", |n| variadic(n, Binary::Min)),
    op("Sum", |n| variadic(n, Binary::Add)),
    op("Mean", |n| {
        let sum = variadic(n, Binary::Add)?;
        n.binary_scalar(Binary::Div, sum, n.variadic()?.len() as f64)
    }),
    op("Where", |n| n.select(n.input(0)?, n.input(1)?, n.input(2)?)),
    op("Clip", clip),
    op("Cast", |n| cast(n, elem_of(n.required_int("to")?)?)),
    op("CastLike", |n| cast(n, n.elem(n.input(1)?))),
];

pub(super) fn unary(n: &mut Node, op: Unary) -> Result<Value> {
    n.unary(op, n.input(0)?)
}

fn binary(n: &mut Node, op: Binary) -> Result<Value> {
    n.binary(op, n.input(0)?, n.input(1)?)
}

fn variadic(n: &mut Node, op: Binary) -> Result<Value> {
    let inputs = n.variadic()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &x| n.binary(op, total, x))
}

pub(super) fn reciprocal(n: &mut Node, x: Value) -> Result<Value> {
    let one = n.scalar_like(x, 1.0)?;
    n.div(one, x)
}

fn complement_of_erf(n: &mut Node, x: Value) -> Result<Value> {
    let (one, erf) = (n.scalar_like(x, 1)?, n.unary(Unary::Erf, x)?);
    n.sub(one, erf)
}

fn is_infinite(n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let (x, infinity) = match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => (n.unary(Unary::Abs, x)?, f64::INFINITY),
        (false, true) => (x, f64::INFINITY),
        (true, false) => (x, f64::NEG_INFINITY),
        (false, false) => (x, f64::NAN),
    };
    n.binary_scalar(Binary::Eq, x, infinity)
}

/// The result has the type of the base, whatever the exponent's.
fn power(n: &mut Node) -> Result<Value> {
    let [base, exponent] = n.inputs()?;
    let elem = match (n.elem(base), n.elem(exponent)) {
        (base, exponent) if base == exponent => base,
        (base, _) if base.is_float() => base.widened(),
        (_, exponent) if exponent.is_float() => Elem::F64,
        _ => Elem::I64,
    };
    let (wide_base, exponent) = (n.cast(base, elem)?, n.cast(exponent, elem)?);
    let power = n.binary(Binary::Pow, wide_base, exponent)?;
    n.cast_like(power, base)
}

fn modulo(n: &mut Node) -> Result<Value> {
    let [a, b] = n.inputs()?;
    if n.flag("fmod", false)? { n.binary(Binary::Rem, a, b) } else { floored_remainder(n, a, b) }
}

/// The remainder with the sign of the divisor.
pub(super) fn floored_remainder(n: &mut Node, a: Value, b: Value) -> Result<Value> {
    let remainder = n.binary(Binary::Rem, a, b)?;
    let zero = n.scalar_like(a, 0)?;
    let below = n.binary(Binary::Lt, remainder, zero)?;
    let above = n.binary(Binary::Lt, zero, remainder)?;
    let is_negative = n.binary(Binary::Lt, b, zero)?;
    let has_wrong_sign = n.select(is_negative, above, below)?;
    let wrapped = n.add(remainder, b)?;
    n.select(has_wrong_sign, wrapped, remainder)
}

/// By a power of two, which is 0 for a count that shifts every bit out.
fn shift(n: &mut Node) -> Result<Value> {
    let [x, count] = n.inputs()?;
    if !n.elem(x).is_integer() {
        return Err(format!("expected integers, found {}", n.ty(x)).into());
    }
    let two = n.scalar_like(x, 2)?;
    let factor = n.binary(Binary::Pow, two, count)?;
    if n.choice("direction", &["LEFT", "RIGHT"])? == "LEFT" {
        return n.mul(x, factor);
    }
    // Division rounds towards zero, so a negative number is shifted as its complement.
    let (is_negative, flipped) = (n.binary_scalar(Binary::Lt, x, 0)?, n.not(x)?);
    let shifted = n.select(is_negative, flipped, x).and_then(|magnitude| n.div(magnitude, factor))?;
    n.not(shifted).and_then(|flipped| n.select(is_negative, flipped, shifted))
}

fn clip(n: &mut Node) -> Result<Value> {
    let mut x = n.input(0)?;
    for (attribute, input, op, default) in
        [("min", 1, Binary::Max, f32::MIN), ("max", 2, Binary::Min, f32::MAX)]
    {
        // As attributes, the bounds are finite by default.
        if let Some(bound) =
            n.float(attribute)?.or((n.opset < 11 && n.elem(x).is_float()).then_some(default.into()))
        {
            x = n.binary_scalar(op, x, bound)?;
        } else if let Some(bound) = n.optional(input) {
            let bound = n.regrouped(bound, &[])?;
            x = n.binary(op, x, bound)?;
        }
    }
    Ok(x)
}

fn cast(n: &mut Node, elem: Elem) -> Result<Value> {
    // These concern 8-bit floats alone.
    n.accept(&["saturate", "round_mode"]);
    n.cast(n.input(0)?, elem)
}
