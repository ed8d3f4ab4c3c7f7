//! Elementwise ops on values of any type.

use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::{Elem, Scalar};
use eggfuse_kernels::simd::Arith;

use super::cast;
use super::inst::Kind;
use super::lanes::{Lanes, Part};
use super::record::Recorder;
use crate::codegen::float;

pub(super) fn constant(a: &Recorder, elem: Elem, value: Scalar) -> Lanes {
    let is_float = float::holds(elem);
    Lanes::new(elem, if is_float { a.splat(value.to_f32()) } else { a.integers(elem).splat(value.to_i64()) })
}

pub(super) fn unary(a: &Recorder, op: Unary, x: Lanes, result: Elem) -> Lanes {
    if float::holds(x.elem) {
        return Lanes::new(result, float::unary(a, op, x.first()));
    }
    Lanes::from_fn(result, |part| a.integers(x.elem).unary(op, x.part(part)))
}

pub(super) fn binary(a: &Recorder, op: Binary, x: Lanes, y: Lanes, result: Elem) -> Lanes {
    let parts = Lanes::from_fn(x.elem, |part| match (x.part(part), y.part(part)) {
        (left, right) if x.elem.is_integer() => a.integers(x.elem).binary(op, left, right),
        (left, right) if op == Binary::Rem => a.by_definition(op, x.elem, left, right),
        (left, right) => float::binary(a, op, left, right),
    });
    if result == x.elem { parts } else { Lanes::new(result, cast::low_words(a, parts)) }
}

pub(super) fn select(a: &Recorder, condition: Lanes, x: Lanes, y: Lanes) -> Lanes {
    let condition = condition.first();
    if !x.lane().is_wide() {
        return Lanes::new(x.elem, float::select(a, condition, x.first(), y.first()));
    }
    Lanes::from_fn(x.elem, |part| {
        // A comparison of 64-bit integers had this width before.
        let widened = match a.kind(condition) {
            Kind::LowWords => a.operand(condition, usize::from(part == Part::High)),
            _ => a.integers(Elem::U32).extend(condition, part),
        };
        let wide = a.integers(Elem::I64);
        a.select(wide.lt(wide.splat(0), widened), x.part(part), y.part(part))
    })
}
