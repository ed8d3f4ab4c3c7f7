//! Records the ops that name a stream: loads, stores, positions and the checks of indices.

use std::mem::offset_of;

use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::Arith;
use smallvec::SmallVec;

use super::cast;
use super::inst::{Bundle, Check, Gather, Id, Kind, MAX_COPIES, Site};
use super::lanes::{Lanes, Part, Span};
use super::record::Recorder;
use crate::codegen::block::Cursor;
use crate::codegen::streams::{Spacing, Stream, StreamId, ValueId};

/// The points that a piece of code handles.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub a: &'a Recorder,
    pub streams: &'a [Stream],
    pub copies: usize,
    pub is_tail: bool,
}

impl Turn<'_> {
    pub(super) fn load(self, id: StreamId) -> Lanes {
        self.load_with(id, None, |_| SmallVec::new())
    }

    /// `index` is checked, and in the frame.
    pub(super) fn gather_row(self, id: StreamId, index: ValueId) -> Lanes {
        self.load_with(id, Some(Gather::Row(index)), |_| SmallVec::new())
    }

    /// `indices` are checked.
    pub(super) fn gather(self, id: StreamId, indices: Lanes) -> Lanes {
        self.load_with(id, Some(Gather::Lanes), |Span { copy, part }| {
            let parts = if part == Part::Whole { &[Part::Low, Part::High] } else { &[part][..] };
            parts.iter().map(|&part| indices.part(part)[copy]).collect()
        })
    }

    fn load_with(
        self,
        id: StreamId,
        gather: Option<Gather>,
        operands: impl Fn(Span) -> SmallVec<[Id; 2]>,
    ) -> Lanes {
        let (a, Stream { elem, spacing }) = (self.a, self.streams[id]);
        let is_uniform = spacing == Spacing::Uniform && gather != Some(Gather::Lanes);
        let load = |span| a.one(Kind::Load(Site { gather, ..self.site(id, span) }), &operands(span));
        Lanes::from_fn(elem.widened(), |part| {
            let bits = self.each_copy(if is_uniform && part == Part::High { Part::Low } else { part }, load);
            match elem {
                Elem::Bf16 => a.shl(bits, 16),
                // Any byte but 0 is true. Under the bits of 1.0 it makes a greater number.
                Elem::Bool => {
                    let one = a.splat(1.0);
                    a.select(a.lt(one, a.or(bits, one)), one, a.splat(0.0))
                }
                _ => bits,
            }
        })
    }

    pub(super) fn store(self, id: StreamId, x: Lanes) {
        let (a, Stream { elem, spacing }) = (self.a, self.streams[id]);
        let bits = Lanes::from_fn(x.elem, |part| match elem {
            Elem::Bf16 => a.shr(a.bf16_in_upper_halves(x.first()), 16),
            Elem::Bool => cast::boolean_bit(a, x.first()),
            _ if elem.is_integer() && elem.bytes() < 4 => {
                let bits = a.integers(elem).low_bits(x.first());
                // AVX2 narrows by saturating.
                if a.isa == Isa::Avx512 {
                    bits
                } else {
                    a.and(bits, a.splat_bits((1 << (8 * elem.bytes())) - 1))
                }
            }
            _ => x.part(part),
        });
        for (span, register) in bits.registers(self.copies) {
            if spacing != Spacing::Uniform || span.part != Part::High {
                a.one(Kind::Store(self.site(id, span)), &[register]);
            }
        }
    }

    /// The value of a stream's own access.
    pub(super) fn position(self, id: StreamId) -> Lanes {
        let (a, wide) = (self.a, self.a.integers(Elem::I64));
        let start = a.each(Kind::Cursor(id, offset_of!(Cursor, at)), []);
        let step = a.each(Kind::Cursor(id, offset_of!(Cursor, column_step)), []);
        Lanes::from_fn(Elem::I64, |part| {
            let column = a.each(Kind::Column, []);
            let lanes = self.each_copy(part, |span| a.one(Kind::Iota(span), &[]));
            match self.streams[id].spacing {
                Spacing::Uniform => start,
                Spacing::Dense => wide.add(wide.add(start, column), lanes),
                _ => wide.add(start, wide.mul(step, wide.add(column, lanes))),
            }
        })
    }

    /// As `prim.check_index`. Whatever is recorded after it runs only if every index is in range.
    pub(super) fn check(self, indices: Lanes, limit: StreamId) -> Lanes {
        let (a, wide) = (self.a, self.a.integers(Elem::I64));
        let elem = if indices.elem.is_unsigned() { Elem::U64 } else { Elem::I64 };
        let (indices, size, zero) =
            (cast::cast(a, indices, elem), self.position(limit).first(), wide.splat(0));
        let positions = Lanes::from_fn(Elem::I64, |part| match indices.part(part) {
            index if elem.is_unsigned() => index,
            index => a.select(wide.lt(index, zero), wide.add(index, size), index),
        });
        let last = wide.sub(size, wide.splat(1));
        for ((span, position), (_, index)) in
            positions.registers(self.copies).zip(indices.registers(self.copies))
        {
            let position = [position; MAX_COPIES];
            // Past either end, one of the distances to them is negative.
            let is_outside = self.pad(span, wide.shr(a.or(position, wide.sub(last, position)), 63), zero);
            a.one(Kind::Check(Check { limit, elem }), &[is_outside[0], index]);
        }
        positions
    }

    /// `x`, with `past` in any lanes past the end of the row.
    pub(super) fn pad(self, span: Span, x: Bundle, past: Bundle) -> Bundle {
        if self.is_tail { self.a.each(Kind::PadTail(span.part), [x, past]) } else { x }
    }

    fn site(self, id: StreamId, span: Span) -> Site {
        Site { id, stream: self.streams[id], span, is_tail: self.is_tail, gather: None }
    }

    fn each_copy(self, part: Part, record: impl Fn(Span) -> Id) -> Bundle {
        std::array::from_fn(|copy| record(Span { copy: copy.min(self.copies - 1), part }))
    }
}
