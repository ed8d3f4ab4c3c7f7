//! What each op means on vectors of `f32`, for the strip executor and the JIT alike.
//!
//! A boolean is the float 0 or 1, so the bitwise ops, the comparisons, `min` and `max` need no second form.

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::Elem;
use eggfuse_kernels::math;
use eggfuse_kernels::simd::Arith;

/// Whether values of this type are held as `f32`.
pub(super) fn holds(elem: Elem) -> bool {
    matches!(elem, Elem::F32 | Elem::Bool)
}

#[inline(always)]
pub(super) fn unary<A: Arith>(a: &A, op: Unary, x: A::V) -> A::V {
    match op {
        Unary::Neg => a.neg(x),
        Unary::Abs => a.abs(x),
        Unary::Sign => {
            let zero = a.splat(0.0);
            a.select(a.lt(zero, x), a.splat(1.0), a.select(a.lt(x, zero), a.splat(-1.0), x))
        }
        Unary::Floor => a.floor(x),
        Unary::Ceil => a.neg(a.floor(a.neg(x))),
        Unary::Round => a.round(x),
        Unary::Sqrt => a.sqrt(x),
        Unary::Exp => math::exp(a, x),
        Unary::Log => math::log(a, x),
        Unary::Log1p => math::log1p(a, x),
        Unary::Erf => math::erf(a, x),
        Unary::Tanh => math::tanh(a, x),
        Unary::Sigmoid => math::sigmoid(a, x),
        Unary::Sin => math::sin(a, x),
        Unary::Cos => math::cos(a, x),
        Unary::Atan => math::atan(a, x),
        Unary::Not => a.xor(x, a.splat(1.0)),
        Unary::IsNan => a.select(a.eq(x, x), a.splat(0.0), a.splat(1.0)),
    }
}

/// Any op but [`Binary::Rem`], which has no exact vector form.
#[inline(always)]
pub(super) fn binary<A: Arith>(a: &A, op: Binary, x: A::V, y: A::V) -> A::V {
    match op {
        Binary::Add => a.add(x, y),
        Binary::Sub => a.sub(x, y),
        Binary::Mul => a.mul(x, y),
        Binary::Div => a.div(x, y),
        Binary::Rem => unreachable!("a remainder is computed one element at a time"),
        Binary::Pow => math::pow(a, x, y),
        Binary::Max => a.select(a.eq(x, x), a.max(x, y), x),
        Binary::Min => a.select(a.eq(x, x), a.min(x, y), x),
        Binary::And => a.and(x, y),
        Binary::Or => a.or(x, y),
        Binary::Xor => a.xor(x, y),
        Binary::Eq => boolean(a, a.eq(x, y)),
        Binary::Lt => boolean(a, a.lt(x, y)),
        Binary::Le => boolean(a, a.le(x, y)),
    }
}

#[inline(always)]
pub(super) fn select<A: Arith>(a: &A, condition: A::V, if_true: A::V, if_false: A::V) -> A::V {
    a.select(a.lt(a.splat(0.0), condition), if_true, if_false)
}

/// Converts to `f32` or to a boolean.
#[inline(always)]
pub(super) fn cast<A: Arith>(a: &A, to: Elem, x: A::V) -> A::V {
    if to == Elem::Bool { a.select(a.eq(x, a.splat(0.0)), a.splat(0.0), a.splat(1.0)) } else { x }
}

#[inline(always)]
pub(super) fn round_to_bf16<A: Arith>(a: &A, x: A::V) -> A::V {
    a.and(a.bf16_in_upper_halves(x), a.splat_bits(0xffff_0000))
}

#[inline(always)]
fn boolean<A: Arith>(a: &A, mask: A::Mask) -> A::V {
    a.select(mask, a.splat(1.0), a.splat(0.0))
}
