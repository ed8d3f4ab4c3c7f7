//! The instructions for arithmetic. Each sequence allows its result to be the register of any operand.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::{MemoryOperand, Register};

use super::allocate::Reg;
use super::assembler::*;
use super::frame::{Frame, Vector};
use super::record::{Binary, Predicate};

/// Immediates of the rounding instructions, with exceptions suppressed.
pub(super) const NEAREST: u32 = 8;
pub(super) const DOWN: u32 = 9;

impl Assembler {
    pub(super) fn copy(&mut self, to: Reg, from: Reg) {
        let code = self.pick(VEX_Vmovaps_ymm_ymmm256, EVEX_Vmovaps_zmm_k1z_zmmm512);
        if to != from {
            asm!(self, (code), self.full(to), self.full(from));
        }
    }

    pub(super) fn binary(&mut self, op: Binary, to: Reg, a: Reg, b: Reg) {
        let code = match op {
            Binary::Add => self.pick(VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
            Binary::Sub => self.pick(VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
            Binary::Mul => self.pick(VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
            Binary::Div => self.pick(VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
            Binary::Min => self.pick(VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
            Binary::Max => self.pick(VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
            Binary::And => self.pick(VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32),
            Binary::Or => self.pick(VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32),
            Binary::Xor => self.pick(VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32),
            Binary::AddBits => self.pick(VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
            Binary::Ldexp => EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er,
        };
        asm!(self, (code), self.full(to), self.full(a), self.full(b));
    }

    /// The instruction overwrites one of its operands, and comes in a form for each.
    pub(super) fn fma(&mut self, to: Reg, a: Reg, b: Reg, addend: Reg) {
        if to == addend {
            let code = self.pick(VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er);
            return asm!(self, (code), self.full(to), self.full(a), self.full(b));
        }
        let (a, b) = if to == b { (b, a) } else { (a, b) };
        self.copy(to, a);
        let code = self.pick(VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er);
        asm!(self, (code), self.full(to), self.full(b), self.full(addend));
    }

    pub(super) fn sqrt(&mut self, to: Reg, a: Reg) {
        let code = self.pick(VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er);
        asm!(self, (code), self.full(to), self.full(a));
    }

    pub(super) fn round(&mut self, to: Reg, a: Reg, direction: u32) {
        let code = self.pick(VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae);
        asm!(self, (code), self.full(to), self.full(a), direction);
    }

    pub(super) fn round_to_f16(&mut self, to: Reg, a: Reg) {
        let narrow = self.pick(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
        let widen = self.pick(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae);
        asm!(self, (narrow), self.half(to), self.full(a), NEAREST);
        asm!(self, (widen), self.full(to), self.half(to));
    }

    pub(super) fn shl(&mut self, to: Reg, a: Reg, count: u32) {
        let code = self.pick(VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8);
        asm!(self, (code), self.full(to), self.full(a), count);
    }

    pub(super) fn shr(&mut self, to: Reg, a: Reg, count: u32) {
        let code = self.pick(VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8);
        asm!(self, (code), self.full(to), self.full(a), count);
    }

    pub(super) fn swap(&mut self, to: Reg, a: Reg, distance: usize) {
        // Orders of four parts: 2 3 0 1, and 1 0 3 2.
        let order: u32 = if matches!(distance, 2 | 8) { 0b01_00_11_10 } else { 0b10_11_00_01 };
        let within = self.pick(VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8);
        let (to, a) = (self.full(to), self.full(a));
        match distance {
            1 | 2 => asm!(self, (within), to, a, order),
            _ if self.is_avx512() => asm!(self, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, to, a, a, order),
            _ => asm!(self, VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, to, a, a, 1),
        }
    }

    pub(super) fn select(&mut self, to: Reg, predicate: Predicate, [a, b, if_true, if_false]: [Reg; 4]) {
        self.compare(predicate, a, b);
        self.blend(to, SPARE_MASK, if_true, if_false);
    }

    pub(super) fn pad_tail(&mut self, to: Reg, inside: Reg, past: Reg) {
        if !self.is_avx512() {
            self.load_tail_mask();
        }
        self.blend(to, TAIL_MASK, inside, past);
    }

    /// Into [`TAIL_MASK`], or on AVX2 into [`SPARE`].
    pub(super) fn load_tail_mask(&mut self) {
        if self.is_avx512() {
            asm!(self, VEX_Kmovw_kr_km16, TAIL_MASK, at(FRAME, offset_of!(Frame, tail.bits)));
        } else {
            self.load_vector(SPARE, at(FRAME, offset_of!(Frame, tail.lanes)));
        }
    }

    /// Into [`SPARE_MASK`], or on AVX2 into [`SPARE`].
    fn compare(&mut self, Predicate(predicate): Predicate, a: Reg, b: Reg) {
        let code = self.pick(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae);
        let mask = if self.is_avx512() { SPARE_MASK } else { self.full(SPARE) };
        asm!(self, (code), mask, self.full(a), self.full(b), u32::from(predicate));
    }

    /// By `mask`, or on AVX2 by [`SPARE`].
    fn blend(&mut self, to: Reg, mask: Register, if_true: Reg, if_false: Reg) {
        let [to, if_true, if_false, spare] = [to, if_true, if_false, SPARE].map(|reg| self.full(reg));
        if self.is_avx512() {
            asm!(self, EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, to, if_false, if_true; Masking::Only(mask));
        } else {
            asm!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, to, if_false, if_true, spare);
        }
    }

    /// Branches around a call to [`repair`], which is rare enough to save every register.
    pub(super) fn or_else(&mut self, to: Reg, fast: Reg, x: Reg, slow: usize) {
        // An odd number of pushes aligns the stack for the call.
        const LIVE: [Register; 7] = [CURSORS, ROWS_LEFT, COLUMNS, FRAME, CONSTANTS, COLUMN, Register::RAX];
        let saved =
            |reg: Reg| -> MemoryOperand { at(FRAME, offset_of!(Frame, saved) + reg * size_of::<Vector>()) };

        self.compare(Predicate::UNORDERED, fast, fast);
        if self.is_avx512() {
            asm!(self, VEX_Kortestw_kr_kr, SPARE_MASK, SPARE_MASK);
        } else {
            asm!(self, VEX_Vtestps_ymm_ymmm256, self.full(SPARE), self.full(SPARE));
        }
        self.copy(SPARE, fast);
        let no_nan = self.jump_ahead(Je_rel32_64);
        (0..self.register_count()).for_each(|reg| self.store_vector(saved(reg), reg));
        LIVE.into_iter().for_each(|register| asm!(self, Push_r64, register));
        asm!(self, Lea_r64_m, Register::RDI, saved(SPARE));
        asm!(self, Lea_r64_m, Register::RSI, saved(x));
        asm!(self, Mov_r64_imm64, Register::RDX, self.isa.lanes() as u64);
        asm!(self, Mov_r64_imm64, Register::RCX, slow as u64);
        asm!(self, Mov_r64_imm64, Register::RAX, repair as *const () as u64);
        asm!(self, VEX_Vzeroupper);
        asm!(self, Call_rm64, Register::RAX);
        LIVE.into_iter().rev().for_each(|register| asm!(self, Pop_r64, register));
        if self.is_avx512() {
            self.load_tail_mask();
        }
        (0..self.register_count()).for_each(|reg| self.load_vector(reg, saved(reg)));
        self.land(no_nan);
        self.copy(to, SPARE);
    }
}

/// Computes again, by `slow`, each result that is NaN.
///
/// # Safety
/// Each pointer is to `lanes` floats of its own.
unsafe extern "sysv64" fn repair(
    results: *mut f32,
    x: *const f32,
    lanes: usize,
    slow: extern "C" fn(f32) -> f32,
) {
    // SAFETY: the caller's promise.
    let (results, x) =
        unsafe { (std::slice::from_raw_parts_mut(results, lanes), std::slice::from_raw_parts(x, lanes)) };
    for (result, &x) in results.iter_mut().zip(x) {
        if result.is_nan() {
            *result = slow(x);
        }
    }
}
