//! Elementwise steps. Each takes its operands, the number of elements and its result.
//!
//! `f32` and booleans use explicit vectors. The common ops on wider types are plain loops for the compiler to
//! vectorise, and the rest go one element at a time through the op's own definition.
//!
//! For each function, the operands hold `count` elements, padded to whole lines, and the result has room.

use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{Elem, Scalar};
use eggfuse_kernels::simd::Simd;
use eggfuse_kernels::{Fold, Number};

use super::slot::{LINE, Slot};
use crate::codegen::float;

/// Runs an expression of vectors over slots of `f32`.
macro_rules! vectors {
    ($simd:ident, $count:ident, $out:ident, |$($x:ident),*| $result:expr) => {
        for line in 0..$count.div_ceil(LINE) {
            for vector in 0..LINE / S::LANES {
                let at = line * LINE + vector * S::LANES;
                $(let $x = $simd.load($x.at(at));)*
                $simd.store($out.at(at), $result);
            }
        }
    };
}

/// Runs an expression of elements over slots of the given types.
macro_rules! elements {
    ($count:ident, $out:ident, |$($x:ident: $type:ty),*| $result:expr) => {
        for at in 0..$count {
            $(let $x = $x.at::<$type>(at).read();)*
            store($out, at, $result);
        }
    };
}

/// Repeats `$body` for each variant with `$op` as a constant, so that the choice is made outside its loop.
macro_rules! specialize {
    ($op:ident: $family:ident [$($variant:ident)*] => $body:expr $(, _ => $otherwise:expr)?) => {
        match $op {
            $($family::$variant => {
                let $op = $family::$variant;
                $body
            })*
            $(_ => $otherwise,)?
        }
    };
}

#[inline(always)]
unsafe fn store<T>(out: Slot, at: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { out.at::<T>(at).write(value) }
}

#[inline(always)]
pub(super) unsafe fn unary<S: Simd>(simd: S, op: Unary, x: Slot, count: usize, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        if x.is_f32() {
            specialize!(op: Unary [Neg Abs Sign Floor Ceil Round Sqrt Exp Log Log1p Erf Tanh Sigmoid Sin Cos Atan Not IsNan]
                => vectors!(simd, count, out, |x| float::unary(&simd, op, x)))
        } else if x.elem == Elem::F64 && op != Unary::IsNan {
            specialize!(op: Unary [Neg Abs Sign Floor Ceil Round Sqrt]
                => elements!(count, out, |x: f64| op.apply(Elem::F64, x.into()).to_f64()), _ => by_library(op, x, count, out))
        } else {
            one_by_one(count, out, &|at| op.apply(x.elem, x.get(at)))
        }
    }
}

/// The functions of `f64` that are calls, and so the same on every instruction set.
#[inline(never)]
unsafe fn by_library(op: Unary, x: Slot, count: usize, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        specialize!(op: Unary [Exp Log Log1p Erf Tanh Sigmoid Sin Cos Atan]
            => elements!(count, out, |x: f64| op.apply(Elem::F64, x.into()).to_f64()), _ => unreachable!("{op:?} gives no f64"))
    }
}

#[inline(always)]
pub(super) unsafe fn binary<S: Simd>(simd: S, op: Binary, [a, b]: [Slot; 2], count: usize, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        let by_definition = || one_by_one(count, out, &|at| op.apply(a.get(at), b.get(at)));
        if a.is_f32() {
            return specialize!(op: Binary [Add Sub Mul Div Pow Max Min And Or Xor Eq Lt Le]
                => vectors!(simd, count, out, |a, b| float::binary(&simd, op, a, b)), _ => by_definition());
        }
        if a.elem == Elem::F64 {
            return match op {
                Binary::Add => elements!(count, out, |a: f64, b: f64| a + b),
                Binary::Sub => elements!(count, out, |a: f64, b: f64| a - b),
                Binary::Mul => elements!(count, out, |a: f64, b: f64| a * b),
                Binary::Div => elements!(count, out, |a: f64, b: f64| a / b),
                Binary::Max => elements!(count, out, |a: f64, b: f64| a.combine(Fold::Max, b)),
                Binary::Min => elements!(count, out, |a: f64, b: f64| a.combine(Fold::Min, b)),
                Binary::Eq => elements!(count, out, |a: f64, b: f64| f32::from(a == b)),
                Binary::Lt => elements!(count, out, |a: f64, b: f64| f32::from(a < b)),
                Binary::Le => elements!(count, out, |a: f64, b: f64| f32::from(a <= b)),
                Binary::Pow => elements!(count, out, |a: f64, b: f64| a.powf(b)),
                _ => by_definition(),
            };
        }
        let is_signed = a.elem.is_integer() && !a.elem.is_unsigned();
        let unused_bits = 64 - 8 * a.elem.bytes();
        let wrap = |n: i64| n << unused_bits >> unused_bits;
        match op {
            Binary::Add if is_signed => elements!(count, out, |a: i64, b: i64| wrap(a.wrapping_add(b))),
            Binary::Sub if is_signed => elements!(count, out, |a: i64, b: i64| wrap(a.wrapping_sub(b))),
            Binary::Mul if is_signed => elements!(count, out, |a: i64, b: i64| wrap(a.wrapping_mul(b))),
            Binary::Max if a.is_i64() => elements!(count, out, |a: i64, b: i64| a.max(b)),
            Binary::Min if a.is_i64() => elements!(count, out, |a: i64, b: i64| a.min(b)),
            Binary::Eq if a.is_i64() => elements!(count, out, |a: i64, b: i64| f32::from(a == b)),
            Binary::Lt if a.is_i64() => elements!(count, out, |a: i64, b: i64| f32::from(a < b)),
            Binary::Le if a.is_i64() => elements!(count, out, |a: i64, b: i64| f32::from(a <= b)),
            _ => by_definition(),
        }
    }
}

#[inline(always)]
pub(super) unsafe fn select<S: Simd>(simd: S, [condition, a, b]: [Slot; 3], count: usize, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        if out.is_f32() {
            vectors!(simd, count, out, |condition, a, b| float::select(&simd, condition, a, b))
        } else {
            elements!(count, out, |condition: f32, a: u64, b: u64| if condition != 0.0 { a } else { b })
        }
    }
}

#[inline(always)]
pub(super) unsafe fn cast<S: Simd>(simd: S, x: Slot, count: usize, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        match out.elem {
            to if x.is_f32() && out.is_f32() => vectors!(simd, count, out, |x| float::cast(&simd, to, x)),
            Elem::F32 if x.is_i64() => elements!(count, out, |x: i64| x as f32),
            Elem::F32 if x.elem == Elem::F64 => elements!(count, out, |x: f64| x as f32),
            Elem::Bool if x.is_i64() => elements!(count, out, |x: i64| f32::from(x != 0)),
            Elem::I64 if x.is_i64() => elements!(count, out, |x: i64| x),
            Elem::I64 if x.is_f32() => elements!(count, out, |x: f32| x as i64),
            Elem::F64 if x.is_i64() => elements!(count, out, |x: i64| x as f64),
            Elem::I64 if x.elem == Elem::F64 => elements!(count, out, |x: f64| x as i64),
            Elem::F64 if x.is_f32() => elements!(count, out, |x: f32| f64::from(x)),
            _ => one_by_one(count, out, &|at| x.get(at)),
        }
    }
}

#[inline(always)]
pub(super) unsafe fn round<S: Simd>(simd: S, to: Elem, x: Slot, count: usize, out: Slot) {
    // SAFETY: the caller's promise.
    unsafe {
        match to {
            Elem::F16 => vectors!(simd, count, out, |x| simd.widen_f16(simd.narrow_f16(x))),
            _ => vectors!(simd, count, out, |x| float::round_to_bf16(&simd, x)),
        }
    }
}

/// Fails with the first index that is out of range.
pub(super) unsafe fn check_index(x: Slot, size: usize, count: usize, out: Slot) -> Result<(), Scalar> {
    for at in 0..count {
        // SAFETY: the caller's promise.
        unsafe {
            let position = match x.at::<u64>(at).read() {
                position if position < size as u64 => position as usize,
                _ => prim::check_index(x.get(at), size).map_err(|_| x.get(at))?,
            };
            store(out, at, position as i64);
        }
    }
    Ok(())
}

unsafe fn one_by_one(count: usize, out: Slot, element: &dyn Fn(usize) -> Scalar) {
    for at in 0..count {
        // SAFETY: the caller's promise.
        unsafe { out.set(at, element(at)) };
    }
}
