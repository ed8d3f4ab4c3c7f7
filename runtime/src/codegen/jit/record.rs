//! An [`Arith`] that writes down what it is asked to compute.
//!
//! Its vector is a bundle with one value for each unrolled copy of a loop's body. So the copies come out
//! interleaved, which hides each instruction's latency, and what they have in common is recorded once.

use std::cell::RefCell;
use std::collections::HashMap;

use eggfuse_dialects::prim;
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;

use super::inst::{Binary, Bundle, Id, Inst, Kind, MAX_COPIES, Predicate, Rounding};
use super::lanes::Lane;

/// A mask is only a note of what to compare, so masks never need registers of their own.
#[derive(Clone, Copy)]
pub(super) struct Comparison(Predicate, Lane, Bundle, Bundle);

pub(super) struct Recorder {
    pub isa: Isa,
    insts: RefCell<Vec<Inst>>,
    known: RefCell<HashMap<Inst, Id>>,
}

impl Recorder {
    pub(super) fn new(isa: Isa) -> Recorder {
        Recorder { isa, insts: RefCell::default(), known: RefCell::default() }
    }

    pub(super) fn finish(self) -> Vec<Inst> {
        self.insts.into_inner()
    }

    /// Records one instruction, unless an equal one is there already.
    pub(super) fn one(&self, kind: Kind, operands: &[Id]) -> Id {
        *self.known.borrow_mut().entry(Inst { kind, operands: operands.into() }).or_insert_with_key(|inst| {
            let mut insts = self.insts.borrow_mut();
            insts.push(inst.clone());
            insts.len() as Id - 1
        })
    }

    /// Records an instruction for each copy.
    pub(super) fn each<const N: usize>(&self, kind: Kind, operands: [Bundle; N]) -> Bundle {
        let mut results = [0; MAX_COPIES];
        for copy in 0..MAX_COPIES {
            let repeats = copy > 0 && operands.iter().all(|bundle| bundle[copy] == bundle[copy - 1]);
            results[copy] = if repeats {
                results[copy - 1]
            } else {
                self.one(kind, &operands.map(|bundle| bundle[copy]))
            };
        }
        results
    }

    /// What computes every copy of `x`.
    pub(super) fn kind(&self, x: Bundle) -> Kind {
        self.insts.borrow()[x[0] as usize].kind
    }

    pub(super) fn operand(&self, x: Bundle, index: usize) -> Bundle {
        x.map(|id| self.insts.borrow()[id as usize].operands[index])
    }

    pub(super) fn constant(&self, lane: Lane, bits: u64) -> Bundle {
        self.each(Kind::Constant(lane.pattern(bits)), [])
    }

    pub(super) fn binary(&self, op: Binary, lane: Lane, a: Bundle, b: Bundle) -> Bundle {
        self.each(Kind::Binary(op, lane), [a, b])
    }

    /// For an op that has no exact vector form.
    pub(super) fn by_definition(&self, op: prim::Binary, elem: Elem, a: Bundle, b: Bundle) -> Bundle {
        self.each(Kind::OrDefinition(op, elem), [a, self.constant(Lane::I32, 1), a, b])
    }

    pub(super) fn compare(&self, predicate: Predicate, lane: Lane, a: Bundle, b: Bundle) -> Comparison {
        let tests_sign = predicate == Predicate::LESS && self.kind(a) == Kind::Constant(0);
        self.origin(b).filter(|_| tests_sign).unwrap_or(Comparison(predicate, lane, a, b))
    }

    /// The comparison that a boolean came from, which saves testing the boolean.
    fn origin(&self, boolean: Bundle) -> Option<Comparison> {
        let Kind::Select(predicate, lane) = self.kind(boolean) else { return None };
        let choices = [2, 3].map(|index| self.kind(self.operand(boolean, index)));
        let (zero, one) = (Kind::Constant(0), Kind::Constant(Lane::F32.pattern(1f32.to_bits().into())));
        let predicate = if choices == [one, zero] {
            predicate
        } else if choices == [zero, one] {
            predicate.negated()
        } else {
            return None;
        };
        Some(Comparison(predicate, lane, self.operand(boolean, 0), self.operand(boolean, 1)))
    }
}

macro_rules! record {
    ($($name:ident($($operand:ident),*) = $kind:expr;)*) => {$(
        fn $name(&self, $($operand: Bundle),*) -> Bundle {
            self.each($kind, [$($operand),*])
        }
    )*};
}

impl Arith for Recorder {
    type V = Bundle;
    type Mask = Comparison;

    record! {
        add(a, b) = Kind::Binary(Binary::Add, Lane::F32);
        sub(a, b) = Kind::Binary(Binary::Sub, Lane::F32);
        mul(a, b) = Kind::Binary(Binary::Mul, Lane::F32);
        div(a, b) = Kind::Binary(Binary::Div, Lane::F32);
        min(a, b) = Kind::Binary(Binary::Min, Lane::F32);
        max(a, b) = Kind::Binary(Binary::Max, Lane::F32);
        and(a, b) = Kind::Binary(Binary::And, Lane::F32);
        or(a, b) = Kind::Binary(Binary::Or, Lane::F32);
        xor(a, b) = Kind::Binary(Binary::Xor, Lane::F32);
        add_bits(a, b) = Kind::Binary(Binary::Add, Lane::I32);
        fma(a, b, c) = Kind::Fma;
        sqrt(a) = Kind::Sqrt;
        round(a) = Kind::Round(Rounding::Nearest, Lane::F32);
        floor(a) = Kind::Round(Rounding::Down, Lane::F32);
    }

    fn splat(&self, value: f32) -> Bundle {
        self.constant(Lane::F32, value.to_bits().into())
    }

    fn shl(&self, a: Bundle, count: u32) -> Bundle {
        self.each(Kind::Shl(count, Lane::I32), [a])
    }

    fn shr(&self, a: Bundle, count: u32) -> Bundle {
        self.each(Kind::Shr(count, Lane::I32), [a])
    }

    fn eq(&self, a: Bundle, b: Bundle) -> Comparison {
        self.compare(Predicate::EQUAL, Lane::F32, a, b)
    }

    fn lt(&self, a: Bundle, b: Bundle) -> Comparison {
        self.compare(Predicate::LESS, Lane::F32, a, b)
    }

    fn le(&self, a: Bundle, b: Bundle) -> Comparison {
        self.compare(Predicate::LESS_OR_EQUAL, Lane::F32, a, b)
    }

    fn select(&self, mask: Comparison, if_true: Bundle, if_false: Bundle) -> Bundle {
        let Comparison(predicate, lane, a, b) = mask;
        self.each(Kind::Select(predicate, lane), [a, b, if_true, if_false])
    }

    fn or_else(&self, fast: Bundle, x: Bundle, slow: extern "C" fn(f32) -> f32) -> Bundle {
        self.each(Kind::OrElse(slow as usize), [fast, x])
    }

    fn ldexp(&self, a: Bundle, n: Bundle) -> Bundle {
        match self.isa {
            Isa::Avx512 => self.binary(Binary::Ldexp, Lane::F32, a, n),
            _ => self.ldexp_by_products(a, n),
        }
    }
}
