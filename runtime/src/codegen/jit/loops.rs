//! The shape of the generated function:
//!
//! ```text
//! for each row:
//!     for each pass:
//!         uniform values
//!         for the whole row, or for each stretch of it that fills the frame's strips:
//!             while several vectors are left: an unrolled turn
//!             while one vector is left: a turn
//!             if lanes are left: a masked turn
//!             reductions of the strips
//!         reductions across lanes
//!     uniform stores
//!     move the cursors down
//! ```

use std::mem::offset_of;

use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use iced_x86::Code::*;
use iced_x86::Register::RAX;

use super::allocate::{Action, Reg, allocate};
use super::assembler::*;
use super::encode::{Encoder, Function};
use super::frame::{Frame, MAX_STRIPS};
use super::inst::{Inst, MAX_COPIES};
use super::memory::cursor;
use super::translate::{Folds, Translator};
use crate::codegen::block::Cursor;
use crate::codegen::schedule::{Fold, Pass, Schedule};
use crate::codegen::strip::MAX_STRIP;

/// The most operands of one instruction, and one register more.
const FEWEST_REGISTERS: usize = 5;

/// With a `strip_width`, floats are reduced in strips of that width. `None` if a pass has too many reductions or
/// live values.
pub(super) fn function(schedule: &Schedule, isa: Isa, strip_width: Option<usize>) -> Option<Function> {
    let code = Assembler::new(isa);
    let registers = (0..code.register_count()).filter(|&reg| reg != SPARE).collect();
    let out = Encoder::new(code, &schedule.values);
    let mut writer = Writer { schedule, strip_width, out, registers, totals: 0 };
    writer.rows()?;
    Some(writer.out.finish())
}

struct Writer<'a> {
    schedule: &'a Schedule,
    strip_width: Option<usize>,
    out: Encoder<'a>,
    /// The first `totals` of these hold the current pass's reductions.
    registers: Vec<Reg>,
    totals: usize,
}

impl<'a> Writer<'a> {
    fn rows(&mut self) -> Option<()> {
        self.out.code.load_tail_masks();
        let next_row = self.out.code.position();
        for pass in &self.schedule.passes {
            self.pass(pass)?;
        }
        self.piece(&self.translator(1).stores(&self.schedule.uniform_stores))?;
        let code = &mut self.out.code;
        for id in 0..self.schedule.streams.len() {
            asm!(code, Mov_r64_rm64, RAX, cursor(id, offset_of!(Cursor, row_step)));
            asm!(code, Add_rm64_r64, cursor(id, offset_of!(Cursor, at)), RAX);
        }
        asm!(code, Dec_rm64, ROWS_LEFT);
        code.jump_back(Jne_rel32_64, next_row);
        Some(())
    }

    fn pass(&mut self, pass: &Pass) -> Option<()> {
        let is_collected =
            |fold: &Fold| self.strip_width.is_some() && self.schedule.values[fold.result].elem == Elem::F32;
        let (collected, running) = pass.folds.iter().copied().partition(is_collected);
        let folds = Folds { running, collected };
        self.totals = folds.running.len();
        if self.totals + FEWEST_REGISTERS > self.registers.len() || folds.collected.len() > MAX_STRIPS {
            return None;
        }
        self.piece(&self.translator(1).before(pass, &folds))?;
        if pass.lanes.is_empty() && pass.folds.is_empty() && pass.stores.is_empty() {
            return Some(());
        }
        asm!(self.out.code, Xor_r64_rm64, COLUMN, COLUMN);
        match self.strip_width.filter(|_| !folds.collected.is_empty()) {
            Some(width) => self.stretches(pass, &folds, width)?,
            None => self.turns(pass, &folds)?,
        }
        self.piece(&self.translator(1).after(&folds))
    }

    /// Takes a row in stretches. [`COLUMNS`] is the end of each, and so of the row again after the last.
    fn stretches(&mut self, pass: &Pass, folds: &Folds, strip_width: usize) -> Option<()> {
        let [start, length, columns] = [
            offset_of!(Frame, stretch.start),
            offset_of!(Frame, stretch.length),
            offset_of!(Frame, stretch.columns),
        ]
        .map(|offset| at(FRAME, offset));
        let code = &mut self.out.code;
        // Whole strips and whole vectors, so that only the row's end has a tail.
        let mut lengths = (1..=MAX_STRIP / strip_width).map(|strips| strips * strip_width);
        let longest = lengths.rfind(|length| length.is_multiple_of(code.isa.lanes()))?;

        asm!(code, Mov_rm64_r64, columns, COLUMNS);
        let next_stretch = code.position();
        asm!(code, Mov_rm64_r64, start, COLUMN);
        asm!(code, Lea_r64_m, COLUMNS, at(COLUMN, longest));
        asm!(code, Cmp_r64_rm64, COLUMNS, columns);
        asm!(code, Cmova_r64_rm64, COLUMNS, columns);
        asm!(code, Mov_rm64_r64, length, COLUMNS);
        asm!(code, Sub_rm64_r64, length, COLUMN);
        self.turns(pass, folds)?;
        let code = &mut self.out.code;
        for (strip, fold) in folds.collected.iter().enumerate() {
            code.fold_strip(fold, strip, strip_width, &self.registers[..self.totals]);
        }
        asm!(code, Cmp_r64_rm64, COLUMNS, columns);
        code.jump_back(Jb_rel32_64, next_stretch);
        Some(())
    }

    /// Goes from [`COLUMN`] to [`COLUMNS`].
    fn turns(&mut self, pass: &Pass, folds: &Folds) -> Option<()> {
        // Unrolling hides latency, but is not worth many spills.
        let is_spill = |action: &&Action| !matches!(action, Action::Compute { .. });
        let unrolled = [MAX_COPIES, 2].into_iter().find_map(|copies| {
            let actions = self.allocate(&self.translator(copies).turn(pass, folds))?;
            (4 * actions.iter().filter(is_spill).count() <= actions.len()).then_some((copies, actions))
        });
        if let Some((copies, actions)) = unrolled {
            self.repeat(copies, &actions);
        }
        self.repeat(1, &self.allocate(&self.translator(1).turn(pass, folds))?);
        asm!(self.out.code, Cmp_r64_rm64, COLUMN, COLUMNS);
        let no_tail = self.out.code.jump_ahead(Je_rel32_64);
        self.piece(&self.translator(1).tail().turn(pass, folds))?;
        self.out.code.land(no_tail);
        Some(())
    }

    /// Takes turns for as long as `copies` vectors are left.
    fn repeat(&mut self, copies: usize, turn: &[Action]) {
        let width = copies * self.out.code.isa.lanes();
        let compare_end = |code: &mut Assembler| {
            asm!(code, Lea_r64_m, RAX, at(COLUMN, width));
            asm!(code, Cmp_r64_rm64, RAX, COLUMNS);
        };
        compare_end(&mut self.out.code);
        let too_few = self.out.code.jump_ahead(Ja_rel32_64);
        let next_turn = self.out.code.position();
        self.out.actions(turn, &self.registers[..self.totals]);
        let code = &mut self.out.code;
        asm!(code, Add_rm64_imm32, COLUMN, width as i32);
        compare_end(code);
        code.jump_back(Jbe_rel32_64, next_turn);
        code.land(too_few);
    }

    fn translator(&self, copies: usize) -> Translator<'a> {
        Translator::new(self.schedule, self.out.code.isa, copies)
    }

    fn allocate(&self, insts: &[Inst]) -> Option<Vec<Action>> {
        allocate(insts, &self.registers[self.totals..])
    }

    fn piece(&mut self, insts: &[Inst]) -> Option<()> {
        self.out.actions(&self.allocate(insts)?, &self.registers[..self.totals]);
        Some(())
    }
}
