//! The shape of the generated function:
//!
//! ```text
//! for each row:
//!     for each pass:
//!         uniform values
//!         while several vectors are left: an unrolled turn
//!         while one vector is left: a turn
//!         if lanes are left: a masked turn
//!         reductions across lanes
//!     uniform stores
//!     move the cursors down
//! ```

use std::mem::offset_of;

use eggfuse_kernels::Isa;
use iced_x86::Code::*;
use iced_x86::Register::RAX;

use super::allocate::{Action, Reg, allocate};
use super::assembler::*;
use super::frame::{Frame, Vector};
use super::memory::{Site, cursor};
use super::record::{Inst, Kind, MAX_COPIES};
use super::translate::Translator;
use super::vector::{DOWN, NEAREST};
use crate::codegen::block::Cursor;
use crate::codegen::schedule::{Pass, Schedule};
use crate::codegen::streams::StreamId;

/// The most operands of one instruction, and one register more.
const FEWEST_REGISTERS: usize = 5;

/// The code and its constants. `None` if a pass has too many reductions or live values.
pub(super) fn function(schedule: &Schedule, isa: Isa) -> Option<(Vec<u8>, Vec<u32>)> {
    let code = Assembler::new(isa);
    let registers = (0..code.register_count()).filter(|&reg| reg != SPARE).collect();
    let mut writer = Writer { schedule, code, registers, totals: 0, address_of: None };
    writer.rows()?;
    Some(writer.code.finish())
}

struct Writer<'a> {
    schedule: &'a Schedule,
    code: Assembler,
    /// The first `totals` of these hold the current pass's reductions.
    registers: Vec<Reg>,
    totals: usize,
    /// The stream whose address is in RAX.
    address_of: Option<StreamId>,
}

impl<'a> Writer<'a> {
    fn rows(&mut self) -> Option<()> {
        if self.code.is_avx512() {
            self.code.load_tail_mask();
        }
        let next_row = self.code.position();
        for pass in &self.schedule.passes {
            self.pass(pass)?;
        }
        self.piece(&self.translator(1).stores(&self.schedule.uniform_stores), false)?;
        for id in 0..self.schedule.streams.len() {
            asm!(self.code, Mov_r64_rm64, RAX, cursor(id, offset_of!(Cursor, row_step)));
            asm!(self.code, Add_rm64_r64, cursor(id, offset_of!(Cursor, at)), RAX);
        }
        asm!(self.code, Dec_rm64, ROWS_LEFT);
        self.code.jump_back(Jne_rel32_64, next_row);
        asm!(self.code, VEX_Vzeroupper);
        asm!(self.code, Retnq);
        Some(())
    }

    fn pass(&mut self, pass: &Pass) -> Option<()> {
        self.totals = pass.folds.len();
        if self.totals + FEWEST_REGISTERS > self.registers.len() {
            return None;
        }
        self.piece(&self.translator(1).before(pass), false)?;
        if pass.folds.is_empty() && pass.stores.is_empty() {
            return Some(());
        }
        asm!(self.code, Xor_r64_rm64, COLUMN, COLUMN);
        // Unrolling hides latency, but is not worth many spills.
        let is_spill = |action: &&Action| !matches!(action, Action::Compute { .. });
        let unrolled = [MAX_COPIES, 2].into_iter().find_map(|copies| {
            let actions = self.allocate(&self.translator(copies).turn(pass, false))?;
            (4 * actions.iter().filter(is_spill).count() <= actions.len()).then_some((copies, actions))
        });
        if let Some((copies, actions)) = unrolled {
            self.repeat(copies, &actions);
        }
        self.repeat(1, &self.allocate(&self.translator(1).turn(pass, false))?);
        asm!(self.code, Cmp_r64_rm64, COLUMN, COLUMNS);
        let no_tail = self.code.jump_ahead(Je_rel32_64);
        self.piece(&self.translator(1).turn(pass, true), true)?;
        self.code.land(no_tail);
        self.piece(&self.translator(1).after(pass), false)
    }

    /// Takes turns for as long as `copies` vectors are left.
    fn repeat(&mut self, copies: usize, turn: &[Action]) {
        let width = copies * self.code.isa.lanes();
        let compare_end = |code: &mut Assembler| {
            asm!(code, Lea_r64_m, RAX, at(COLUMN, width));
            asm!(code, Cmp_r64_rm64, RAX, COLUMNS);
        };
        compare_end(&mut self.code);
        let too_few = self.code.jump_ahead(Ja_rel32_64);
        let next_turn = self.code.position();
        self.actions(turn, false);
        asm!(self.code, Add_rm64_imm32, COLUMN, width as i32);
        compare_end(&mut self.code);
        self.code.jump_back(Jbe_rel32_64, next_turn);
        self.code.land(too_few);
    }

    fn translator(&self, copies: usize) -> Translator<'a> {
        Translator::new(self.schedule, self.code.isa, copies)
    }

    fn allocate(&self, insts: &[Inst]) -> Option<Vec<Action>> {
        allocate(insts, &self.registers[self.totals..])
    }

    fn piece(&mut self, insts: &[Inst], is_tail: bool) -> Option<()> {
        self.actions(&self.allocate(insts)?, is_tail);
        Some(())
    }

    fn actions(&mut self, actions: &[Action], is_tail: bool) {
        let spill = |slot: usize| at(FRAME, offset_of!(Frame, spills) + slot * size_of::<Vector>());
        self.address_of = None;
        for action in actions {
            match *action {
                Action::Compute { kind, to, ref operands } => self.compute(kind, to, operands, is_tail),
                Action::Spill { from, slot } => self.code.store_vector(spill(slot), from),
                Action::Reload { to, slot } => self.code.load_vector(to, spill(slot)),
            }
        }
    }

    fn compute(&mut self, kind: Kind, to: Reg, x: &[Reg], is_tail: bool) {
        let uniform = |value: usize| at(FRAME, offset_of!(Frame, uniform) + value * size_of::<f32>());
        let code = &mut self.code;
        match kind {
            Kind::Constant(bits) => {
                let constant = code.constants(&[bits]);
                code.broadcast(to, constant)
            }
            Kind::Recall(value) => code.broadcast(to, uniform(value)),
            Kind::Keep(value) => code.store_first_lane(uniform(value), x[0]),
            Kind::Load(id, copy) | Kind::Store(id, copy) => {
                let site = Site { id, stream: self.schedule.streams[id], copy, is_tail };
                if self.address_of != Some(id) {
                    code.fetch_address(id);
                }
                self.address_of = code.is_direct(site).then_some(id);
                if kind.has_result() { code.load(to, site) } else { code.store(site, x[0]) }
            }
            Kind::Total(index) => code.copy(to, self.registers[index]),
            Kind::SetTotal(index) => code.copy(self.registers[index], x[0]),
            Kind::PadTail => code.pad_tail(to, x[0], x[1]),
            Kind::Binary(op) => code.binary(op, to, x[0], x[1]),
            Kind::Fma => code.fma(to, x[0], x[1], x[2]),
            Kind::Sqrt => code.sqrt(to, x[0]),
            Kind::Round => code.round(to, x[0], NEAREST),
            Kind::Floor => code.round(to, x[0], DOWN),
            Kind::RoundToF16 => code.round_to_f16(to, x[0]),
            Kind::Shl(count) => code.shl(to, x[0], count),
            Kind::Shr(count) => code.shr(to, x[0], count),
            Kind::Select(predicate) => code.select(to, predicate, [x[0], x[1], x[2], x[3]]),
            Kind::Swap(distance) => code.swap(to, x[0], distance),
            Kind::OrElse(slow) => code.or_else(to, x[0], x[1], slow),
        }
    }
}
