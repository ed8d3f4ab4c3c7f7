//! How values lie in registers.
//!
//! A vector has as many lanes as a register has floats. A boolean is the float 0 or 1. An integer of up to 32
//! bits fills a 32-bit lane, extended by its sign or by zeros. A vector of 64-bit integers takes two registers.

use std::ops::Range;

use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;

use super::inst::{Bundle, Id};

/// What an instruction takes each lane of a register for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    F32,
    I32,
    /// Only on the way to a quotient or a conversion.
    F64,
    I64,
}

impl Lane {
    pub(super) fn of(elem: Elem) -> Lane {
        match (elem.is_integer(), elem.bytes() == 8) {
            (false, false) => Lane::F32,
            (true, false) => Lane::I32,
            (false, true) => Lane::F64,
            (true, true) => Lane::I64,
        }
    }

    pub(super) fn is_wide(self) -> bool {
        matches!(self, Lane::F64 | Lane::I64)
    }

    pub(super) fn bytes(self) -> usize {
        if self.is_wide() { 8 } else { 4 }
    }

    /// The registers of one vector.
    pub(super) fn parts(self) -> &'static [Part] {
        if self.is_wide() { &[Part::Low, Part::High] } else { &[Part::Whole] }
    }

    /// The eight bytes that repeat in a register with `bits` in every lane.
    pub(super) fn pattern(self, bits: u64) -> u64 {
        if self.is_wide() { bits } else { u64::from(bits as u32) * 0x1_0000_0001 }
    }
}

/// Which of a vector's lanes a register holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Whole,
    Low,
    High,
}

impl Part {
    pub(super) fn lanes(self, isa: Isa) -> Range<usize> {
        match self {
            Part::Whole => 0..isa.lanes(),
            Part::Low => 0..isa.lanes() / 2,
            Part::High => isa.lanes() / 2..isa.lanes(),
        }
    }
}

/// The points of a turn that one register holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Span {
    /// Which of the turn's vectors.
    pub copy: usize,
    pub part: Part,
}

impl Span {
    /// Counted from the turn's first column.
    pub(super) fn columns(self, isa: Isa) -> Range<usize> {
        let (first, lanes) = (self.copy * isa.lanes(), self.part.lanes(isa));
        first + lanes.start..first + lanes.end
    }
}

/// A value of a body, as it is recorded.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub elem: Elem,
    /// The low and the high part, or the whole twice.
    parts: [Bundle; 2],
}

impl Lanes {
    pub(super) fn from_fn(elem: Elem, mut part: impl FnMut(Part) -> Bundle) -> Lanes {
        let parts = if Lane::of(elem).is_wide() {
            [part(Part::Low), part(Part::High)]
        } else {
            [part(Part::Whole); 2]
        };
        Lanes { elem, parts }
    }

    /// Every part is `register`.
    pub(super) fn new(elem: Elem, register: Bundle) -> Lanes {
        Lanes { elem, parts: [register; 2] }
    }

    pub(super) fn lane(self) -> Lane {
        Lane::of(self.elem)
    }

    pub(super) fn part(self, part: Part) -> Bundle {
        self.parts[usize::from(part == Part::High)]
    }

    /// The only register, or the first.
    pub(super) fn first(self) -> Bundle {
        self.parts[0]
    }

    /// The registers of the first `copies` vectors, in the order of their columns.
    pub(super) fn registers(self, copies: usize) -> impl Iterator<Item = (Span, Id)> {
        let register = move |copy: usize, part: Part| (Span { copy, part }, self.part(part)[copy]);
        (0..copies).flat_map(move |copy| self.lane().parts().iter().map(move |&part| register(copy, part)))
    }
}
