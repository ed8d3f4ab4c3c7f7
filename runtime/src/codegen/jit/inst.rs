//! The instructions of a straight piece of code, before they have registers.

use eggfuse_dialects::prim;
use eggfuse_ir::Elem;
use smallvec::SmallVec;

use super::lanes::{Lane, Part, Span};
use crate::codegen::streams::{Stream, StreamId, ValueId};

pub(super) const MAX_COPIES: usize = 4;

/// The position of the instruction that computes a register's value.
pub(super) type Id = u32;
/// A register for each unrolled copy of a loop's body.
pub(super) type Bundle = [Id; MAX_COPIES];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Inst {
    pub kind: Kind,
    pub operands: SmallVec<[Id; 4]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// Repeats eight bytes.
    Constant(u64),
    /// Repeats a uniform value from the frame.
    Recall(ValueId),
    /// Puts lane 0 in the frame as a uniform value.
    Keep(ValueId),
    /// Repeats the field at this offset in a stream's cursor.
    Cursor(StreamId, usize),
    /// Repeats the turn's first column.
    Column,
    /// How far each lane is from the turn's first column.
    Iota(Span),
    /// An `f16` is converted; other narrow elements are extended. The operands are a gather's indices.
    Load(Site),
    /// The reverse of [`Kind::Load`].
    Store(Site),
    /// If the first operand has any bit set, ends the function with the second as the indices at fault.
    Check(Check),
    /// The running totals of one of the pass's reductions.
    Total(usize),
    SetTotal(usize),
    /// Adds one copy's vector to one of the frame's strips.
    Collect {
        strip: usize,
        copy: usize,
    },
    /// The first operand in the lanes of a row's tail, and the second in those past it.
    PadTail(Part),
    Binary(Binary, Lane),
    Fma,
    Sqrt,
    Round(Rounding, Lane),
    RoundToF16,
    Shl(u32, Lane),
    Shr(u32, Lane),
    /// Extends the low bits of each lane, as a value of this 8-bit or 16-bit type.
    Wrap(Elem),
    Convert(Conversion),
    /// Moves a register's upper half to its lower.
    UpperHalf,
    /// The lower halves of two registers.
    Concat,
    /// The low 32 bits of each 64-bit lane of two registers.
    LowWords,
    /// Compares two operands, and chooses between two more of the same width.
    Select(Predicate, Lane),
    /// Exchanges the 32-bit words that are this far apart.
    Swap(usize),
    /// As [`eggfuse_kernels::simd::Arith::or_else`], with the function's address.
    OrElse(usize),
    /// The first operand, unless the second has any bit set: then the op of the last two, by its definition.
    OrDefinition(prim::Binary, Elem),
}

impl Kind {
    pub(super) fn has_result(self) -> bool {
        !matches!(
            self,
            Kind::Keep(_) | Kind::Store(_) | Kind::Check(_) | Kind::SetTotal(_) | Kind::Collect { .. }
        )
    }

    /// Whether one load from memory gives the value at any time.
    pub(super) fn is_in_memory(self) -> bool {
        matches!(self, Kind::Constant(_) | Kind::Recall(_) | Kind::Cursor(..) | Kind::Iota(_))
    }
}

/// One register's worth of one stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub id: StreamId,
    pub stream: Stream,
    pub span: Span,
    /// Whether only the lanes of the row's tail exist.
    pub is_tail: bool,
    pub gather: Option<Gather>,
}

/// Where a gather's checked index is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Gather {
    /// It is this uniform value, so it only moves the start of the row.
    Row(ValueId),
    /// Each lane has its own, in the load's operands.
    Lanes,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Check {
    /// The stream that holds the size.
    pub limit: StreamId,
    /// The 64-bit type of the indices.
    pub elem: Elem,
}

/// Integers are signed, where that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Binary {
    Add,
    Sub,
    Mul,
    /// The whole product of the low 32 bits of each lane, without sign.
    MulLowWords,
    Div,
    Min,
    Max,
    And,
    Or,
    Xor,
    Ldexp,
}

/// The immediate of the rounding instructions, with exceptions suppressed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Rounding {
    Nearest = 8,
    Down = 9,
    TowardsZero = 11,
}

/// Between widths, the narrow lanes are the lower half of their register.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Conversion {
    /// Towards zero. NaN, and whatever is out of range, gives `i32::MIN`.
    F32ToI32,
    I32ToF32,
    I32ToI64,
    U32ToI64,
    /// Needs AVX-512.
    I64ToF32,
    /// Needs AVX-512.
    U64ToF32,
    F64ToF32,
}

/// The immediate of `vcmpps` and of `vpcmpd`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Predicate(pub u8);

impl Predicate {
    pub(super) const EQUAL: Predicate = Predicate(0);
    pub(super) const LESS: Predicate = Predicate(1);
    pub(super) const LESS_OR_EQUAL: Predicate = Predicate(2);
    pub(super) const UNORDERED: Predicate = Predicate(3);

    pub(super) fn negated(self) -> Predicate {
        Predicate(self.0 ^ 4)
    }

    pub(super) fn is_negated(self) -> bool {
        self.0 & 4 != 0
    }
}
