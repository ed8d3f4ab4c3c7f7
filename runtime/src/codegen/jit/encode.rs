//! Writes a straight piece of code, once its values have registers.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::{EAX, R10};

use super::allocate::{Action, Reg};
use super::assembler::*;
use super::frame::{self, Frame};
use super::inst::{Check, Kind, Site};
use super::lanes::Lane;
use super::memory::{cursor, staging};
use crate::codegen::streams::{StreamId, Value, ValueId};

pub(super) struct Function {
    pub code: Vec<u8>,
    /// The table that [`CONSTANTS`] must point to.
    pub constants: Vec<u32>,
    /// By the numbers that the code returns, less 1.
    pub checks: Vec<Check>,
}

pub(super) struct Encoder<'a> {
    pub code: Assembler,
    values: &'a [Value],
    /// The stream whose address is in RAX.
    address_of: Option<StreamId>,
    /// Each check, the jump that it takes if it fails, and the register of its indices.
    failures: Vec<(Check, Pending, Reg)>,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(code: Assembler, values: &'a [Value]) -> Self {
        Encoder { code, values, address_of: None, failures: Vec::new() }
    }

    /// `totals` are the registers of the pass's reductions.
    pub(super) fn actions(&mut self, actions: &[Action], totals: &[Reg]) {
        self.address_of = None;
        for action in actions {
            match *action {
                Action::Compute { kind, to, ref operands } => self.compute(kind, to, operands, totals),
                Action::Spill { from, slot } => self.code.store_vector(at(FRAME, frame::spill(slot)), from),
                Action::Reload { to, slot } => self.code.load_vector(to, at(FRAME, frame::spill(slot))),
            }
        }
    }

    /// Ends the function. What follows a failed check comes after that, out of the way.
    pub(super) fn finish(self) -> Function {
        let (mut code, mut checks) = (self.code, Vec::new());
        let leave = |code: &mut Assembler, result: usize| {
            asm!(code, Mov_r32_imm32, EAX, result as u32);
            asm!(code, VEX_Vzeroupper);
            asm!(code, Retnq);
        };
        leave(&mut code, 0);
        for (check, jump, indices) in self.failures {
            checks.push(check);
            code.land(jump);
            code.store_vector(staging(), indices);
            leave(&mut code, checks.len());
        }
        let (code, constants) = code.finish();
        Function { code, constants, checks }
    }

    fn compute(&mut self, kind: Kind, to: Reg, x: &[Reg], totals: &[Reg]) {
        let lane_of = |value: ValueId| Lane::of(self.values[value].elem);
        let code = &mut self.code;
        match kind {
            Kind::Constant(pattern) => {
                let words = [pattern as u32, (pattern >> 32) as u32];
                let lane = if words[0] == words[1] { Lane::I32 } else { Lane::I64 };
                let constant = code.constants(&words[..lane.bytes() / 4]);
                code.broadcast(to, lane, constant)
            }
            Kind::Recall(value) => code.broadcast(to, lane_of(value), at(FRAME, frame::uniform(value))),
            Kind::Keep(value) => {
                code.store_first_lane(at(FRAME, frame::uniform(value)), lane_of(value), x[0])
            }
            Kind::Cursor(id, field) => code.broadcast(to, Lane::I64, cursor(id, field)),
            Kind::Column => code.broadcast_register(to, COLUMN),
            Kind::Iota(span) => {
                let words: Vec<u32> = span.columns(code.isa).flat_map(|column| [column as u32, 0]).collect();
                let columns = code.constants(&words);
                code.load_vector(to, columns)
            }
            Kind::Load(site) => self.locate(site).load(to, site, x),
            Kind::Store(site) => self.locate(site).store(site, x[0]),
            Kind::Check(check) => {
                code.test(x[0]);
                self.failures.push((check, code.jump_ahead(Jne_rel32_64), x[1]))
            }
            Kind::Total(index) => code.copy(to, totals[index]),
            Kind::SetTotal(index) => code.copy(totals[index], x[0]),
            Kind::Collect { strip, copy } => {
                asm!(code, Lea_r64_m, R10, at(COLUMN, copy * code.isa.lanes()));
                asm!(code, Sub_r64_rm64, R10, at(FRAME, offset_of!(Frame, stretch.start)));
                code.store_vector(indexed(FRAME, R10, size_of::<f32>(), frame::strip(strip)), x[0])
            }
            Kind::PadTail(part) => code.pad_tail(to, part, x[0], x[1]),
            Kind::Binary(op, lane) => code.binary(op, lane, to, x[0], x[1]),
            Kind::Fma => code.fma(to, x[0], x[1], x[2]),
            Kind::Sqrt => code.sqrt(to, x[0]),
            Kind::Round(rounding, lane) => code.round(to, lane, x[0], rounding),
            Kind::RoundToF16 => code.round_to_f16(to, x[0]),
            Kind::Shl(count, lane) => code.shl(to, lane, x[0], count),
            Kind::Shr(count, lane) => code.shr(to, lane, x[0], count),
            Kind::Wrap(elem) => code.wrap(to, elem, x[0]),
            Kind::Convert(conversion) => code.convert(to, conversion, x[0]),
            Kind::UpperHalf => code.upper_half(to, x[0]),
            Kind::Concat => code.concat(to, x[0], x[1]),
            Kind::LowWords => code.low_words(to, x[0], x[1]),
            Kind::Select(predicate, lane) => code.select(to, predicate, lane, [x[0], x[1], x[2], x[3]]),
            Kind::Swap(distance) => code.swap(to, x[0], distance),
            Kind::OrElse(slow) => code.or_else(to, x[0], x[1], slow),
            Kind::OrDefinition(op, elem) => code.or_definition(to, op, elem, [x[0], x[1], x[2], x[3]]),
        }
    }

    /// Has the address of the site's row in RAX, for a load or store that comes next.
    fn locate(&mut self, site: Site) -> &mut Assembler {
        if self.address_of != Some(site.id) {
            self.code.fetch_address(site);
        }
        self.address_of = self.code.is_direct(site).then_some(site.id);
        &mut self.code
    }
}
