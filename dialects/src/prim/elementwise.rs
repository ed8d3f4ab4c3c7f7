//! Ops that compute each element from the elements at the same position.

use std::cmp::Ordering;

use eggfuse_ir::{
    Elem, Eval, Form, Indexing, Infer, OpDef, OpKind, OperandDef, Scalar, Semantics, Shape, TensorMut, Trait,
    Type, Types, operands,
};
use smallvec::smallvec;

use super::op_family;
use crate::shapes::{Offsets, broadcast, expect_same_elem};

pub(crate) const ELEMENTWISE: OpDef = OpDef {
    operands: &[OperandDef::one("x")],
    traits: &[Trait::Elementwise],
    indexing: Indexing::broadcast,
    cost: 1,
    ..OpDef::DEFAULT
};

op_family! {
    /// An elementwise op with one operand.
    Unary is Elementwise, ELEMENTWISE;
    Neg "neg" 1 "`-x`. Integers wrap.",
    Abs "abs" 1 "`|x|`.",
    Sign "sign" 2 "-1, 0 or 1; NaN stays NaN.",
    Floor "floor" 2 "Rounds down.",
    Ceil "ceil" 2 "Rounds up.",
    Round "round" 2 "Rounds to the nearest integer, ties to even.",
    Sqrt "sqrt" 8 "The square root.",
    Exp "exp" 16 "`e^x`.",
    Log "log" 16 "The natural logarithm.",
    Log1p "log1p" 24 "`log(1 + x)`, which keeps the precision of a small `x`.",
    Erf "erf" 16 "The error function.",
    Tanh "tanh" 16 "The hyperbolic tangent.",
    Sigmoid "sigmoid" 16 "`1 / (1 + e^-x)`.",
    Sin "sin" 16 "The sine.",
    Cos "cos" 16 "The cosine.",
    Atan "atan" 24 "The inverse tangent.",
    Not "not" 1 "Logical not of booleans, bitwise not of integers.",
    IsNan "is_nan" 2 "Whether a float is NaN.",
}

op_family! {
    /// An elementwise op with two operands of one element type.
    Binary is Elementwise, OpDef { operands: &[OperandDef::one("a"), OperandDef::one("b")], ..ELEMENTWISE };
    Add "add" 1 Commutative "`a + b`. Integers wrap.",
    Sub "sub" 1 "`a - b`.",
    Mul "mul" 1 Commutative "`a * b`.",
    Div "div" 8 "`a / b`. Integers round towards zero, and give 0 for a zero divisor.",
    Rem "rem" 16 "The remainder of `div`, with the sign of `a`. Integers give 0 for a zero divisor.",
    Pow "pow" 16 "`a` to the power `b`.",
    Max "max" 1 "The greater; NaN if either is.",
    Min "min" 1 "The lesser; NaN if either is.",
    And "and" 1 Commutative "Logical or bitwise and.",
    Or "or" 1 Commutative "Logical or bitwise or.",
    Xor "xor" 1 Commutative "Logical or bitwise exclusive or.",
    Eq "eq" 1 Commutative "`a == b`.",
    Lt "lt" 1 "`a < b`.",
    Le "le" 1 "`a <= b`.",
}

operands! { pub struct Choice { condition, a, b } }

pub static SELECT: OpDef = OpDef {
    name: "prim.select",
    doc: "`a` where `condition` is true, else `b`.",
    operands: Choice::OPERANDS,
    infer: |op| {
        if op.operands[0].elem() != Elem::Bool {
            return Err(format!("expected a condition of i1, found {}", op.operands[0]));
        }
        expect_same_elem(&op.operands[1..])?;
        broadcast_type(op, op.operands[1].elem())
    },
    semantics: Semantics::Eval(|op, out| {
        Ok(map(op, &mut out[0], |[condition, a, b]| if condition.is_true() { a } else { b })?)
    }),
    ..ELEMENTWISE
};

pub static CAST: OpDef = OpDef {
    name: "prim.cast",
    doc: "Converts to the result's element type. Floats round to nearest, or towards zero to become integers; \
          integers wrap; anything but zero is true.",
    declares_types: true,
    infer: |op| broadcast_type(op, op.declared(&[Form::Tensor, Form::Scalar])?.elem()),
    semantics: Semantics::Eval(|op, out| Ok(map(op, &mut out[0], |[x]| x)?)),
    ..ELEMENTWISE
};

/// Whether it is an elementwise primitive, and so applies to scalars too.
pub fn is_elementwise(kind: OpKind) -> bool {
    kind.has(Trait::Elementwise) && kind.is_primitive()
}

impl Unary {
    /// The result's element type, if the op applies to `elem`.
    pub fn result_elem(self, elem: Elem) -> Option<Elem> {
        match self {
            Unary::Neg | Unary::Abs | Unary::Sign => (elem != Elem::Bool).then_some(elem),
            Unary::Not => (!elem.is_float()).then_some(elem),
            Unary::IsNan => elem.is_float().then_some(Elem::Bool),
            _ => elem.is_float().then_some(elem),
        }
    }

    /// The result for an operand of type `elem`, before it is converted to the result's type.
    #[inline(always)]
    pub fn apply(self, elem: Elem, x: Scalar) -> Scalar {
        let x = match (self, x) {
            (Unary::Not, _) if elem == Elem::Bool => return (!x.is_true()).into(),
            (Unary::Not, _) => return (!x.to_i64()).into(),
            (Unary::IsNan, _) => return x.is_nan().into(),
            (Unary::Neg, Scalar::Int(n)) => return Scalar::Int(-n),
            (Unary::Abs, Scalar::Int(n)) => return Scalar::Int(n.abs()),
            _ => x.to_f64(),
        };
        Scalar::Float(match self {
            Unary::Neg => -x,
            Unary::Abs => x.abs(),
            Unary::Sign if x == 0.0 => x,
            Unary::Sign => x.signum(),
            Unary::Floor => x.floor(),
            Unary::Ceil => x.ceil(),
            Unary::Round => x.round_ties_even(),
            Unary::Sqrt => x.sqrt(),
            Unary::Exp => x.exp(),
            Unary::Log => x.ln(),
            Unary::Log1p => x.ln_1p(),
            Unary::Erf => libm::erf(x),
            Unary::Tanh => x.tanh(),
            Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Unary::Sin => x.sin(),
            Unary::Cos => x.cos(),
            Unary::Atan => x.atan(),
            Unary::Not | Unary::IsNan => unreachable!("returned above"),
        })
    }

    fn infer(self, op: &Infer<'_>) -> Result<Types, String> {
        let x = &op.operands[0];
        broadcast_type(op, self.result_elem(x.elem()).ok_or_else(|| format!("does not apply to {x}"))?)
    }

    fn eval(self, op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
        map(op, out, |[x]| self.apply(op.operands[0].elem, x))
    }
}

impl Binary {
    /// The result's element type, if the op applies to `elem`.
    pub fn result_elem(self, elem: Elem) -> Option<Elem> {
        match self {
            Binary::Eq | Binary::Lt | Binary::Le => Some(Elem::Bool),
            Binary::Max | Binary::Min => Some(elem),
            Binary::And | Binary::Or | Binary::Xor => (!elem.is_float()).then_some(elem),
            _ => (elem != Elem::Bool).then_some(elem),
        }
    }

    /// The result, before it is converted to the result's type.
    #[inline]
    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        let arithmetic = |int: fn(i128, i128) -> i128, float: fn(f64, f64) -> f64| match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(int(a, b)),
            _ => Scalar::Float(float(a.to_f64(), b.to_f64())),
        };
        let pick = |keep_a: Ordering| if a.is_nan() || a.compare(b) == Some(keep_a) { a } else { b };
        match self {
            Binary::Add => arithmetic(i128::wrapping_add, |a, b| a + b),
            Binary::Sub => arithmetic(i128::wrapping_sub, |a, b| a - b),
            Binary::Mul => arithmetic(i128::wrapping_mul, |a, b| a * b),
            Binary::Div => arithmetic(|a, b| a.checked_div(b).unwrap_or(0), |a, b| a / b),
            Binary::Rem => arithmetic(|a, b| a.checked_rem(b).unwrap_or(0), |a, b| a % b),
            Binary::Pow => arithmetic(integer_power, f64::powf),
            Binary::Max => pick(Ordering::Greater),
            Binary::Min => pick(Ordering::Less),
            Binary::And => (a.to_i64() & b.to_i64()).into(),
            Binary::Or => (a.to_i64() | b.to_i64()).into(),
            Binary::Xor => (a.to_i64() ^ b.to_i64()).into(),
            Binary::Eq => a.compare(b).is_some_and(Ordering::is_eq).into(),
            Binary::Lt => a.compare(b).is_some_and(Ordering::is_lt).into(),
            Binary::Le => a.compare(b).is_some_and(Ordering::is_le).into(),
        }
    }

    fn infer(self, op: &Infer<'_>) -> Result<Types, String> {
        expect_same_elem(op.operands)?;
        let a = &op.operands[0];
        broadcast_type(op, self.result_elem(a.elem()).ok_or_else(|| format!("does not apply to {a}"))?)
    }

    fn eval(self, op: &Eval<'_>, out: &mut TensorMut<'_>) -> Result<(), String> {
        map(op, out, |[a, b]| self.apply(a, b))
    }
}

/// Wraps on overflow; a negative power is the real result rounded towards zero.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let bits = exponent.unsigned_abs();
    (0..u128::BITS - bits.leading_zeros()).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if bits >> bit & 1 == 1 { base } else { 1 })
    })
}

/// The result of an elementwise op: a scalar from scalars, or the broadcast of tensors.
pub(super) fn broadcast_type(op: &Infer<'_>, elem: Elem) -> Result<Types, String> {
    if op.operands.iter().all(|ty| ty.form() == Form::Scalar) {
        return Ok(smallvec![Type::scalar(elem)]);
    }
    let shape = op.tensors()?.iter().try_fold(Shape::new(), |shape, ty| broadcast(&shape, ty.shape()))?;
    Ok(smallvec![Type::tensor(elem, shape)])
}

fn map<const N: usize>(
    op: &Eval<'_>,
    out: &mut TensorMut<'_>,
    function: impl Fn([Scalar; N]) -> Scalar,
) -> Result<(), String> {
    let mut offsets: [_; N] = std::array::from_fn(|k| Offsets::broadcast(op.operands[k].sizes, out.sizes));
    for index in 0..out.len() {
        out.set(index, function(std::array::from_fn(|k| op.operands[k].get(offsets[k].next().unwrap_or(0)))));
    }
    Ok(())
}
