//! Calls from generated code, and the functions that it calls.

use std::mem::offset_of;
use std::slice;

use eggfuse_dialects::prim::{Binary, Reduction};
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use iced_x86::Code::*;
use iced_x86::Register::{self, R8, R9, R11, RAX, RCX, RDI, RDX, RSI};

use super::allocate::Reg;
use super::assembler::*;
use super::frame::{self, Frame, Vector};
use super::lanes::Lane;
use crate::codegen::schedule::Fold;
use crate::codegen::strip;

#[derive(Clone, Copy)]
enum Argument {
    Value(usize),
    /// The address at this offset in the frame.
    Address(usize),
    /// The word at this offset in the frame.
    Word(usize),
}

/// Where a register is during a call.
fn saved(reg: Reg) -> usize {
    offset_of!(Frame, saved) + reg * size_of::<Vector>()
}

impl Assembler {
    pub(super) fn or_else(&mut self, to: Reg, fast: Reg, x: Reg, slow: usize) {
        self.test_for_nan(fast);
        let arguments =
            [Argument::Address(saved(x)), Argument::Value(self.isa.lanes()), Argument::Value(slow)];
        self.repair(to, fast, replace_nans as *const (), &arguments);
    }

    pub(super) fn or_definition(&mut self, to: Reg, op: Binary, elem: Elem, [fast, doubt, a, b]: [Reg; 4]) {
        self.test(doubt);
        let [a, b] = [a, b].map(|reg| Argument::Address(saved(reg)));
        let [bytes, op, elem] = [4 * self.isa.lanes(), op as usize, elem as usize].map(Argument::Value);
        self.repair(to, fast, apply as *const (), &[a, b, bytes, op, elem]);
    }

    /// Folds what the frame's strip number `strip` has collected, `width` values at a time.
    pub(super) fn fold_strip(&mut self, fold: &Fold, strip: usize, width: usize, live: &[Reg]) {
        let arguments = [
            Argument::Address(frame::uniform(fold.result)),
            Argument::Address(frame::strip(strip)),
            Argument::Word(offset_of!(Frame, stretch.length)),
            Argument::Value(width),
            Argument::Value(fold.reduction as usize),
            Argument::Value(self.is_avx512().into()),
        ];
        self.call(fold_strip as *const (), &arguments, live);
    }

    /// `fast`, which `function` first changes unless the last test gave zero. That is rare or slow enough to
    /// save every register.
    fn repair(&mut self, to: Reg, fast: Reg, function: *const (), arguments: &[Argument]) {
        self.copy(SPARE, fast);
        let is_right = self.jump_ahead(Je_rel32_64);
        let every_register: Vec<Reg> = (0..self.register_count()).collect();
        self.call(function, &[&[Argument::Address(saved(SPARE))], arguments].concat(), &every_register);
        self.land(is_right);
        self.copy(to, SPARE);
    }

    /// The vector registers that are not `live` are lost.
    fn call(&mut self, function: *const (), arguments: &[Argument], live: &[Reg]) {
        // An odd number of pushes aligns the stack for the call.
        const KEPT: [Register; 7] = [CURSORS, ROWS_LEFT, COLUMNS, FRAME, CONSTANTS, COLUMN, RAX];
        live.iter().for_each(|&reg| self.store_vector(at(FRAME, saved(reg)), reg));
        KEPT.into_iter().for_each(|register| asm!(self, Push_r64, register));
        asm!(self, Mov_r64_rm64, R11, FRAME);
        for (&argument, register) in arguments.iter().zip([RDI, RSI, RDX, RCX, R8, R9]) {
            match argument {
                Argument::Value(value) => asm!(self, Mov_r64_imm64, register, value as u64),
                Argument::Address(offset) => asm!(self, Lea_r64_m, register, at(R11, offset)),
                Argument::Word(offset) => asm!(self, Mov_r64_rm64, register, at(R11, offset)),
            }
        }
        asm!(self, Mov_r64_imm64, RAX, function as u64);
        asm!(self, VEX_Vzeroupper);
        asm!(self, Call_rm64, RAX);
        KEPT.into_iter().rev().for_each(|register| asm!(self, Pop_r64, register));
        self.load_tail_masks();
        live.iter().for_each(|&reg| self.load_vector(reg, at(FRAME, saved(reg))));
    }
}

/// Computes again, by `slow`, each result that is NaN.
///
/// # Safety
/// Each pointer is to `lanes` floats of its own.
unsafe extern "sysv64" fn replace_nans(
    results: *mut f32,
    x: *const f32,
    lanes: usize,
    slow: extern "C" fn(f32) -> f32,
) {
    // SAFETY: the caller's promise.
    let (results, x) =
        unsafe { (slice::from_raw_parts_mut(results, lanes), slice::from_raw_parts(x, lanes)) };
    for (result, &x) in results.iter_mut().zip(x) {
        if result.is_nan() {
            *result = slow(x);
        }
    }
}

/// Computes each lane by the op's own definition.
///
/// # Safety
/// Each pointer is to `bytes` bytes, and the results overlap neither operand.
unsafe extern "sysv64" fn apply(
    results: *mut u8,
    a: *const u8,
    b: *const u8,
    bytes: usize,
    op: usize,
    elem: usize,
) {
    // SAFETY: the caller's promise.
    let (results, [a, b]) = unsafe {
        (slice::from_raw_parts_mut(results, bytes), [a, b].map(|x| slice::from_raw_parts(x, bytes)))
    };
    let (op, elem) = (Binary::ALL[op], Elem::ALL[elem]);
    let held = if elem.bytes() < Lane::of(elem).bytes() { Elem::I32 } else { elem };
    for lane in 0..bytes / held.bytes() {
        held.write(results, lane, elem.convert(op.apply(held.read(a, lane), held.read(b, lane))));
    }
}

/// # Safety
/// `values` points to `count` floats.
unsafe extern "sysv64" fn fold_strip(
    total: &mut f32,
    values: *const f32,
    count: usize,
    width: usize,
    reduction: usize,
    is_avx512: bool,
) {
    let isa = if is_avx512 { Isa::Avx512 } else { Isa::Avx2 };
    // SAFETY: the caller's promise.
    strip::fold_row(
        isa,
        Reduction::ALL[reduction],
        unsafe { slice::from_raw_parts(values, count) },
        width,
        total,
    );
}
