//! What each op means on registers of integers.

use eggfuse_dialects::prim::{self, Unary};
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;

use super::inst::{Binary, Bundle, Conversion, Kind, Predicate, Rounding};
use super::lanes::{Lane, Part};
use super::record::{Comparison, Recorder};

/// Records arithmetic on one integer type, a register at a time.
#[derive(Clone, Copy)]
pub(super) struct Integers<'a> {
    a: &'a Recorder,
    elem: Elem,
    lane: Lane,
}

impl Recorder {
    pub(super) fn integers(&self, elem: Elem) -> Integers<'_> {
        Integers { a: self, elem, lane: Lane::of(elem) }
    }
}

impl Integers<'_> {
    pub(super) fn unary(self, op: Unary, x: Bundle) -> Bundle {
        let (a, zero) = (self.a, self.splat(0));
        match op {
            Unary::Neg => self.wrap(self.sub(zero, x)),
            Unary::Abs => a.select(self.lt(x, zero), self.unary(Unary::Neg, x), x),
            Unary::Sign => {
                a.select(self.lt(zero, x), self.splat(1), a.select(self.eq(x, zero), zero, self.splat(-1)))
            }
            Unary::Not => self.wrap(a.xor(x, self.splat(-1))),
            _ => unreachable!("{op:?} takes only floats"),
        }
    }

    /// A comparison gives the float 0 or 1 in each 32 bits of a lane.
    pub(super) fn binary(self, op: prim::Binary, x: Bundle, y: Bundle) -> Bundle {
        use prim::Binary::*;
        let a = self.a;
        let boolean = |predicate| a.select(self.compare(predicate, x, y), a.splat(1.0), a.splat(0.0));
        let fits_i32 = !self.lane.is_wide() && self.elem != Elem::U32;
        match op {
            Add => self.wrap(self.add(x, y)),
            Sub => self.wrap(self.sub(x, y)),
            Mul => self.wrap(self.mul(x, y)),
            Div | Rem => self.divide(op, x, y),
            Pow => a.by_definition(op, self.elem, x, y),
            Max if fits_i32 => a.binary(Binary::Max, self.lane, x, y),
            Min if fits_i32 => a.binary(Binary::Min, self.lane, x, y),
            Max => a.select(self.lt(y, x), x, y),
            Min => a.select(self.lt(x, y), x, y),
            And => a.and(x, y),
            Or => a.or(x, y),
            Xor => a.xor(x, y),
            Eq => boolean(Predicate::EQUAL),
            Lt => boolean(Predicate::LESS),
            Le => boolean(Predicate::LESS_OR_EQUAL),
        }
    }

    pub(super) fn splat(self, value: i64) -> Bundle {
        self.a.constant(self.lane, value as u64)
    }

    /// Like [`Self::sub`] and [`Self::mul`], it wraps only at the width of a lane.
    pub(super) fn add(self, x: Bundle, y: Bundle) -> Bundle {
        self.a.binary(Binary::Add, self.lane, x, y)
    }

    pub(super) fn sub(self, x: Bundle, y: Bundle) -> Bundle {
        self.a.binary(Binary::Sub, self.lane, x, y)
    }

    pub(super) fn mul(self, x: Bundle, y: Bundle) -> Bundle {
        if !self.lane.is_wide() || self.a.isa == Isa::Avx512 {
            return self.a.binary(Binary::Mul, self.lane, x, y);
        }
        let product = |x, y| self.a.binary(Binary::MulLowWords, self.lane, x, y);
        let crosswise = self.add(product(self.shr(x, 32), y), product(x, self.shr(y, 32)));
        self.add(product(x, y), self.shl(crosswise, 32))
    }

    pub(super) fn shl(self, x: Bundle, count: u32) -> Bundle {
        self.a.each(Kind::Shl(count, self.lane), [x])
    }

    /// Fills with zeros.
    pub(super) fn shr(self, x: Bundle, count: u32) -> Bundle {
        self.a.each(Kind::Shr(count, self.lane), [x])
    }

    pub(super) fn eq(self, x: Bundle, y: Bundle) -> Comparison {
        self.compare(Predicate::EQUAL, x, y)
    }

    pub(super) fn lt(self, x: Bundle, y: Bundle) -> Comparison {
        self.compare(Predicate::LESS, x, y)
    }

    fn compare(self, predicate: Predicate, x: Bundle, y: Bundle) -> Comparison {
        // Lanes compare as signed. Flipping the top bit gives unsigned ones the same order.
        let flips = self.elem.is_unsigned() && self.fills_lane() && predicate != Predicate::EQUAL;
        let top_bit = 1 << (8 * self.lane.bytes() - 1);
        let [x, y] = [x, y].map(|x| if flips { self.a.xor(x, self.splat(top_bit)) } else { x });
        self.a.compare(predicate, self.lane, x, y)
    }

    fn fills_lane(self) -> bool {
        self.elem.bytes() == self.lane.bytes()
    }

    /// The value of this type that has the same low bits.
    pub(super) fn wrap(self, x: Bundle) -> Bundle {
        if self.fills_lane() { x } else { self.a.each(Kind::Wrap(self.elem), [self.low_bits(x)]) }
    }

    /// `x`, or something cheaper that differs only in bits past this type's.
    pub(super) fn low_bits(self, x: Bundle) -> Bundle {
        match self.a.kind(x) {
            Kind::Wrap(to) if to.bytes() >= self.elem.bytes() => self.a.operand(x, 0),
            _ => x,
        }
    }

    /// One part of `x` as 64-bit integers, if this type is narrower.
    pub(super) fn extend(self, x: Bundle, part: Part) -> Bundle {
        let half = if part == Part::High { self.a.each(Kind::UpperHalf, [x]) } else { x };
        let conversion = if self.elem.is_unsigned() { Conversion::U32ToI64 } else { Conversion::I32ToI64 };
        self.a.each(Kind::Convert(conversion), [half])
    }

    /// There is no vector division of integers. But a quotient of floats never rounds up to a whole number, as
    /// long as they hold the operands exactly.
    fn divide(self, op: prim::Binary, x: Bundle, y: Bundle) -> Bundle {
        let (a, zero) = (self.a, self.splat(0));
        let quotient = match self.elem.bytes() {
            8 => quotient_of_doubles(a, x, y),
            4 => {
                let part = |part| quotient_of_doubles(a, self.extend(x, part), self.extend(y, part));
                a.each(Kind::LowWords, [Part::Low, Part::High].map(part))
            }
            _ => {
                let [x, y] = [x, y].map(|x| a.each(Kind::Convert(Conversion::I32ToF32), [x]));
                a.each(Kind::Convert(Conversion::F32ToI32), [a.div(x, y)])
            }
        };
        let result = if op == prim::Binary::Div { quotient } else { self.sub(x, self.mul(quotient, y)) };
        let result = self.wrap(a.select(self.eq(y, zero), zero, result));
        if !self.lane.is_wide() {
            return result;
        }
        let too_large = if self.elem.is_unsigned() {
            self.shr(a.or(x, y), DOUBLE_BITS)
        } else {
            let [x, y] = [x, y].map(|x| self.add(x, self.splat(1 << DOUBLE_BITS)));
            self.shr(a.or(x, y), DOUBLE_BITS + 1)
        };
        a.each(Kind::OrDefinition(op, self.elem), [result, too_large, x, y])
    }
}

/// [`quotient_of_doubles`] takes operands from minus this power of two up to just below it.
const DOUBLE_BITS: u32 = 51;

fn quotient_of_doubles(a: &Recorder, x: Bundle, y: Bundle) -> Bundle {
    // Around this number, adding to an f64's bits adds as much to its value.
    let anchor = a.constant(Lane::F64, ((3u64 << DOUBLE_BITS) as f64).to_bits());
    let wide = a.integers(Elem::I64);
    let [x, y] = [x, y].map(|x| a.binary(Binary::Sub, Lane::F64, wide.add(x, anchor), anchor));
    let quotient =
        a.each(Kind::Round(Rounding::TowardsZero, Lane::F64), [a.binary(Binary::Div, Lane::F64, x, y)]);
    wide.sub(a.binary(Binary::Add, Lane::F64, quotient, anchor), anchor)
}
