//! Circular and hyperbolic functions, and their inverses. Each is spelled so that no step cancels or overflows early.

use eggfuse_dialects::prim::{Binary, Prim, Unary};
use eggfuse_ir::{Result, Value};

use super::elementwise::unary;
use super::{Node, Operator, op};

pub(super) const OPERATORS: &[Operator] = &[
    op("Sin", |n| unary(n, Unary::Sin)),
    op("Cos", |n| unary(n, Unary::Cos)),
    op("Tan", |n| n.widened(n.input(0)?, tan)),
    op("Asin", |n| n.widened(n.input(0)?, asin)),
    op("Acos", |n| n.widened(n.input(0)?, acos)),
    op("Atan", |n| unary(n, Unary::Atan)),
    op("Sinh", |n| n.widened(n.input(0)?, sinh)),
    op("Cosh", |n| n.widened(n.input(0)?, cosh)),
    op("Asinh", |n| n.widened(n.input(0)?, |n, x| odd(n, x, asinh))),
    op("Acosh", |n| n.widened(n.input(0)?, acosh)),
    op("Atanh", |n| n.widened(n.input(0)?, |n, x| odd(n, x, atanh))),
];

/// Beyond this, 1 is nothing beside a square, even in f64.
const LARGE: f64 = 1e9;

/// As `tanh(x / 2) (e^x + 1)`.
pub(super) fn exp_minus_one(n: &mut Node, x: Value) -> Result<Value> {
    let ratio = n.scaled(x, 0.5).and_then(|half| n.unary(Unary::Tanh, half))?;
    let sum = n.exp(x).and_then(|exp| n.binary_scalar(Binary::Add, exp, 1))?;
    n.mul(ratio, sum)
}

fn tan(n: &mut Node, x: Value) -> Result<Value> {
    let (sine, cosine) = (n.unary(Unary::Sin, x)?, n.unary(Unary::Cos, x)?);
    n.div(sine, cosine)
}

/// `1 - x` and `1 + x`.
fn from_ends(n: &mut Node, x: Value) -> Result<(Value, Value)> {
    let one = n.scalar_like(x, 1)?;
    Ok((n.sub(one, x)?, n.add(one, x)?))
}

fn asin(n: &mut Node, x: Value) -> Result<Value> {
    let (below, above) = from_ends(n, x)?;
    let cosine = n.mul(below, above).and_then(|square| n.sqrt(square))?;
    n.div(x, cosine).and_then(|tangent| n.unary(Unary::Atan, tangent))
}

fn acos(n: &mut Node, x: Value) -> Result<Value> {
    let (below, above) = from_ends(n, x)?;
    let half = n.div(below, above).and_then(|square| n.through(square, &[Unary::Sqrt, Unary::Atan]))?;
    n.scaled(half, 2.0)
}

fn sinh(n: &mut Node, x: Value) -> Result<Value> {
    let (ratio, cosh) = (n.unary(Unary::Tanh, x)?, cosh(n, x)?);
    n.mul(ratio, cosh)
}

/// From `e^(|x| / 2)`, since `e^|x|` overflows before the result does.
fn cosh(n: &mut Node, x: Value) -> Result<Value> {
    let root = n.unary(Unary::Abs, x).and_then(|x| n.scaled(x, 0.5)).and_then(|half| n.exp(half))?;
    let large = n.scaled(root, 0.5).and_then(|half| n.mul(half, root))?;
    let small = n.scalar_like(x, 0.25).and_then(|quarter| n.div(quarter, large))?;
    n.add(large, small)
}

/// An odd function, from its values for `|x|`.
fn odd(n: &mut Node, x: Value, function: fn(&mut Node, Value) -> Result<Value>) -> Result<Value> {
    let magnitude = n.unary(Unary::Abs, x).and_then(|x| function(n, x))?;
    n.unary(Unary::Sign, x).and_then(|sign| n.mul(sign, magnitude))
}

/// `log(1 + excess)`, or for a large `x` the `log(2 x)` that it tends to.
fn area(n: &mut Node, x: Value, excess: Value) -> Result<Value> {
    let far =
        n.unary(Unary::Log, x).and_then(|log| n.binary_scalar(Binary::Add, log, std::f64::consts::LN_2))?;
    let (is_near, near) = (n.binary_scalar(Binary::Lt, x, LARGE)?, n.unary(Unary::Log1p, excess)?);
    n.select(is_near, near, far)
}

fn asinh(n: &mut Node, x: Value) -> Result<Value> {
    let square = n.mul(x, x)?;
    let root = n.binary_scalar(Binary::Add, square, 1).and_then(|sum| n.sqrt(sum))?;
    let rise = n.binary_scalar(Binary::Add, root, 1).and_then(|sum| n.div(square, sum))?;
    n.add(x, rise).and_then(|excess| area(n, x, excess))
}

fn acosh(n: &mut Node, x: Value) -> Result<Value> {
    let (below, above) = (n.binary_scalar(Binary::Sub, x, 1)?, n.binary_scalar(Binary::Add, x, 1)?);
    let (first, second) = (n.sqrt(below)?, n.sqrt(above)?);
    n.mul(first, second).and_then(|root| n.add(below, root)).and_then(|excess| area(n, x, excess))
}

fn atanh(n: &mut Node, x: Value) -> Result<Value> {
    let (below, _) = from_ends(n, x)?;
    let excess = n.scaled(x, 2.0).and_then(|twice| n.div(twice, below))?;
    n.unary(Unary::Log1p, excess).and_then(|log| n.scaled(log, 0.5))
}
