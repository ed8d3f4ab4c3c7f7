//! The instructions that compare lanes and choose between them.
//!
//! A mask lives only from one instruction to the next: in [`SPARE_MASK`], or on AVX2 in [`SPARE`].

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;

use super::allocate::Reg;
use super::assembler::*;
use super::frame::Frame;
use super::inst::Predicate;
use super::lanes::{Lane, Part};

impl Assembler {
    pub(super) fn select(&mut self, to: Reg, predicate: Predicate, lane: Lane, operands: [Reg; 4]) {
        let [a, b, if_true, if_false] = operands;
        if lane != Lane::F32 && !self.is_avx512() {
            // AVX2 compares integers only as equal or as less.
            if predicate.is_negated() {
                return self.select(to, predicate.negated(), lane, [a, b, if_false, if_true]);
            } else if predicate == Predicate::LESS_OR_EQUAL {
                return self.select(to, Predicate::LESS, lane, [b, a, if_false, if_true]);
            }
        }
        self.compare(predicate, lane, a, b);
        self.blend(to, SPARE_MASK, lane.is_wide(), if_true, if_false);
    }

    pub(super) fn pad_tail(&mut self, to: Reg, part: Part, inside: Reg, past: Reg) {
        if !self.is_avx512() {
            self.load_tail_lanes(part);
        }
        self.blend(to, tail_mask(part), part != Part::Whole, inside, past);
    }

    /// Sets each [`tail_mask`], if there are mask registers.
    pub(super) fn load_tail_masks(&mut self) {
        if self.is_avx512() {
            let bits = offset_of!(Frame, tail.bits);
            asm!(self, VEX_Kmovw_kr_km16, tail_mask(Part::Whole), at(FRAME, bits));
            asm!(self, VEX_Kmovb_kr_km8, tail_mask(Part::High), at(FRAME, bits + 1));
        }
    }

    /// Loads AVX2's mask for a row's tail.
    pub(super) fn load_tail_lanes(&mut self, part: Part) {
        let lanes = at(FRAME, offset_of!(Frame, tail.lanes) + 4 * part.lanes(self.isa).start);
        match part {
            Part::Whole => self.load_vector(SPARE, lanes),
            _ => asm!(self, VEX_Vpmovsxdq_ymm_xmmm128, self.full(SPARE), lanes),
        }
    }

    /// Sets the zero flag if no bit of `a` is set.
    pub(super) fn test(&mut self, a: Reg) {
        if self.is_avx512() {
            asm!(self, EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, SPARE_MASK, self.full(a), self.full(a));
            asm!(self, VEX_Kortestw_kr_kr, SPARE_MASK, SPARE_MASK);
        } else {
            asm!(self, VEX_Vptest_ymm_ymmm256, self.full(a), self.full(a));
        }
    }

    /// Sets the zero flag if no lane of `a` is NaN.
    pub(super) fn test_for_nan(&mut self, a: Reg) {
        self.compare(Predicate::UNORDERED, Lane::F32, a, a);
        if self.is_avx512() {
            asm!(self, VEX_Kortestw_kr_kr, SPARE_MASK, SPARE_MASK);
        } else {
            asm!(self, VEX_Vtestps_ymm_ymmm256, self.full(SPARE), self.full(SPARE));
        }
    }

    fn compare(&mut self, predicate: Predicate, lane: Lane, a: Reg, b: Reg) {
        let [a, b, spare] = [a, b, SPARE].map(|reg| self.full(reg));
        let (immediate, is_equal) = (u32::from(predicate.0), predicate == Predicate::EQUAL);
        match (self.is_avx512(), lane) {
            (true, Lane::F32) => {
                asm!(self, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, SPARE_MASK, a, b, immediate)
            }
            (true, Lane::I32) => {
                asm!(self, EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, SPARE_MASK, a, b, immediate)
            }
            (true, Lane::I64) => {
                asm!(self, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8, SPARE_MASK, a, b, immediate)
            }
            (false, Lane::F32) => asm!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, spare, a, b, immediate),
            (false, Lane::I32) if is_equal => asm!(self, VEX_Vpcmpeqd_ymm_ymm_ymmm256, spare, a, b),
            (false, Lane::I64) if is_equal => asm!(self, VEX_Vpcmpeqq_ymm_ymm_ymmm256, spare, a, b),
            (false, Lane::I32) => asm!(self, VEX_Vpcmpgtd_ymm_ymm_ymmm256, spare, b, a),
            (false, Lane::I64) => asm!(self, VEX_Vpcmpgtq_ymm_ymm_ymmm256, spare, b, a),
            (_, Lane::F64) => unreachable!("no f64 is compared"),
        }
    }

    /// By `mask`, or on AVX2 by [`SPARE`].
    fn blend(&mut self, to: Reg, mask: Register, is_wide: bool, if_true: Reg, if_false: Reg) {
        let [to, if_true, if_false, spare] = [to, if_true, if_false, SPARE].map(|reg| self.full(reg));
        if !self.is_avx512() {
            return asm!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, to, if_false, if_true, spare);
        }
        let code = if is_wide {
            EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64
        } else {
            EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32
        };
        asm!(self, (code), to, if_false, if_true; Masking::Only(mask));
    }
}
