//! An [`Arith`] that writes down what it is asked to compute.
//!
//! Its vector is a bundle with one value for each unrolled copy of a loop's body. So the copies come out
//! interleaved, which hides each instruction's latency, and what they have in common is recorded once.

use std::cell::RefCell;
use std::collections::HashMap;

use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;
use smallvec::SmallVec;

use crate::codegen::streams::{StreamId, ValueId};

pub(super) const MAX_COPIES: usize = 4;

/// The position of the instruction that computes a value.
pub(super) type Id = u32;
pub(super) type Bundle = [Id; MAX_COPIES];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Inst {
    pub kind: Kind,
    pub operands: SmallVec<[Id; 4]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Constant(u32),
    /// Repeats a uniform value from the frame.
    Recall(ValueId),
    /// Puts lane 0 in the frame as a uniform value.
    Keep(ValueId),
    /// The vector for one copy. An `f16` is converted; other narrow elements are extended with zeros.
    Load(StreamId, usize),
    /// The reverse of [`Kind::Load`].
    Store(StreamId, usize),
    /// The running totals of one of the pass's reductions.
    Total(usize),
    SetTotal(usize),
    /// The first operand in the lanes of a row's tail, and the second in those past it.
    PadTail,
    Binary(Binary),
    Fma,
    Sqrt,
    Round,
    Floor,
    RoundToF16,
    Shl(u32),
    Shr(u32),
    /// Compares two operands, and chooses between two more.
    Select(Predicate),
    /// Exchanges the lanes that are this far apart.
    Swap(usize),
    /// As [`Arith::or_else`], with the function's address.
    OrElse(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    And,
    Or,
    Xor,
    AddBits,
    Ldexp,
}

/// The immediate of `vcmpps`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Predicate(pub u8);

impl Predicate {
    const EQUAL: Predicate = Predicate(0);
    const LESS: Predicate = Predicate(1);
    const LESS_OR_EQUAL: Predicate = Predicate(2);
    pub(super) const UNORDERED: Predicate = Predicate(3);

    fn negated(self) -> Predicate {
        Predicate(self.0 ^ 4)
    }
}

/// A mask is only a note of what to compare, so masks never need registers of their own.
#[derive(Clone, Copy)]
pub(super) struct Comparison(Predicate, Bundle, Bundle);

impl Kind {
    pub(super) fn has_result(self) -> bool {
        !matches!(self, Kind::Keep(_) | Kind::Store(..) | Kind::SetTotal(_))
    }

    /// Whether one load from memory gives the value at any time.
    pub(super) fn is_in_memory(self) -> bool {
        matches!(self, Kind::Constant(_) | Kind::Recall(_))
    }
}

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

    /// The comparison that a boolean came from, which saves testing the boolean.
    fn origin(&self, boolean: Bundle) -> Option<Comparison> {
        let insts = self.insts.borrow();
        let operand = |index: usize| boolean.map(|id| insts[id as usize].operands[index]);
        let Kind::Select(predicate) = insts[boolean[0] as usize].kind else { return None };
        let choices = [2, 3].map(|index| insts[operand(index)[0] as usize].kind);
        let (zero, one) = (Kind::Constant(0), Kind::Constant(1f32.to_bits()));
        let predicate = if choices == [one, zero] {
            predicate
        } else if choices == [zero, one] {
            predicate.negated()
        } else {
            return None;
        };
        Some(Comparison(predicate, operand(0), operand(1)))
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
        add(a, b) = Kind::Binary(Binary::Add);
        sub(a, b) = Kind::Binary(Binary::Sub);
        mul(a, b) = Kind::Binary(Binary::Mul);
        div(a, b) = Kind::Binary(Binary::Div);
        min(a, b) = Kind::Binary(Binary::Min);
        max(a, b) = Kind::Binary(Binary::Max);
        and(a, b) = Kind::Binary(Binary::And);
        or(a, b) = Kind::Binary(Binary::Or);
        xor(a, b) = Kind::Binary(Binary::Xor);
        add_bits(a, b) = Kind::Binary(Binary::AddBits);
        fma(a, b, c) = Kind::Fma;
        sqrt(a) = Kind::Sqrt;
        round(a) = Kind::Round;
        floor(a) = Kind::Floor;
    }

    fn splat(&self, value: f32) -> Bundle {
        self.each(Kind::Constant(value.to_bits()), [])
    }

    fn shl(&self, a: Bundle, count: u32) -> Bundle {
        self.each(Kind::Shl(count), [a])
    }

    fn shr(&self, a: Bundle, count: u32) -> Bundle {
        self.each(Kind::Shr(count), [a])
    }

    fn eq(&self, a: Bundle, b: Bundle) -> Comparison {
        Comparison(Predicate::EQUAL, a, b)
    }

    fn lt(&self, a: Bundle, b: Bundle) -> Comparison {
        let tests_sign = a == self.splat(0.0);
        self.origin(b).filter(|_| tests_sign).unwrap_or(Comparison(Predicate::LESS, a, b))
    }

    fn le(&self, a: Bundle, b: Bundle) -> Comparison {
        Comparison(Predicate::LESS_OR_EQUAL, a, b)
    }

    fn select(&self, Comparison(predicate, a, b): Comparison, if_true: Bundle, if_false: Bundle) -> Bundle {
        self.each(Kind::Select(predicate), [a, b, if_true, if_false])
    }

    fn or_else(&self, fast: Bundle, x: Bundle, slow: extern "C" fn(f32) -> f32) -> Bundle {
        self.each(Kind::OrElse(slow as usize), [fast, x])
    }

    fn ldexp(&self, a: Bundle, n: Bundle) -> Bundle {
        match self.isa {
            Isa::Avx512 => self.each(Kind::Binary(Binary::Ldexp), [a, n]),
            _ => self.ldexp_by_products(a, n),
        }
    }
}
