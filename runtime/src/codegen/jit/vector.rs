//! The instructions for arithmetic. Each sequence allows its result to be the register of any operand.

use eggfuse_ir::Elem;
use iced_x86::Code::*;
use iced_x86::Register;

use super::allocate::Reg;
use super::assembler::*;
use super::inst::{Binary, Conversion, Rounding};
use super::lanes::Lane;

impl Assembler {
    pub(super) fn copy(&mut self, to: Reg, from: Reg) {
        let code = self.pick(VEX_Vmovaps_ymm_ymmm256, EVEX_Vmovaps_zmm_k1z_zmmm512);
        if to != from {
            asm!(self, (code), self.full(to), self.full(from));
        }
    }

    /// Repeats a general register in 64-bit lanes.
    pub(super) fn broadcast_register(&mut self, to: Reg, from: Register) {
        if self.is_avx512() {
            return asm!(self, EVEX_Vpbroadcastq_zmm_k1z_r64, self.full(to), from);
        }
        asm!(self, VEX_Vmovq_xmm_rm64, xmm(to), from);
        asm!(self, VEX_Vpbroadcastq_ymm_xmmm64, self.full(to), xmm(to));
    }

    pub(super) fn binary(&mut self, op: Binary, lane: Lane, to: Reg, a: Reg, b: Reg) {
        use Binary::*;
        use Lane::*;
        let code = match (op, lane) {
            (Add, F32) => self.pick(VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
            (Add, F64) => self.pick(VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
            (Add, I32) => self.pick(VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
            (Add, I64) => self.pick(VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64),
            (Sub, F32) => self.pick(VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
            (Sub, F64) => self.pick(VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
            (Sub, I32) => self.pick(VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
            (Sub, I64) => self.pick(VEX_Vpsubq_ymm_ymm_ymmm256, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64),
            (Mul, F32) => self.pick(VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
            (Mul, I32) => self.pick(VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
            (Div, F32) => self.pick(VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
            (Div, F64) => self.pick(VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
            (Min, F32) => self.pick(VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
            (Min, I32) => self.pick(VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
            (Max, F32) => self.pick(VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
            (Max, I32) => self.pick(VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
            (And, _) => self.pick(VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32),
            (Or, _) => self.pick(VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32),
            (Xor, _) => self.pick(VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32),
            (Mul, I64) if self.is_avx512() => EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64,
            (Ldexp, F32) if self.is_avx512() => EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er,
            (MulLowWords, I64) if !self.is_avx512() => VEX_Vpmuludq_ymm_ymm_ymmm256,
            _ => unreachable!("{op:?} on {lane:?} is never recorded for {}", self.isa),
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

    pub(super) fn round(&mut self, to: Reg, lane: Lane, a: Reg, rounding: Rounding) {
        let code = match lane.is_wide() {
            false => self.pick(VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae),
            true => self.pick(VEX_Vroundpd_ymm_ymmm256_imm8, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae),
        };
        asm!(self, (code), self.full(to), self.full(a), rounding as u32);
    }

    pub(super) fn round_to_f16(&mut self, to: Reg, a: Reg) {
        let narrow = self.pick(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
        let widen = self.pick(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae);
        asm!(self, (narrow), self.half(to), self.full(a), Rounding::Nearest as u32);
        asm!(self, (widen), self.full(to), self.half(to));
    }

    pub(super) fn shl(&mut self, to: Reg, lane: Lane, a: Reg, count: u32) {
        let code = match lane.is_wide() {
            false => self.pick(VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8),
            true => self.pick(VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8),
        };
        asm!(self, (code), self.full(to), self.full(a), count);
    }

    pub(super) fn shr(&mut self, to: Reg, lane: Lane, a: Reg, count: u32) {
        let code = match lane.is_wide() {
            false => self.pick(VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8),
            true => self.pick(VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8),
        };
        asm!(self, (code), self.full(to), self.full(a), count);
    }

    pub(super) fn wrap(&mut self, to: Reg, elem: Elem, a: Reg) {
        let unused_bits = 32 - 8 * elem.bytes() as u32;
        self.shl(to, Lane::I32, a, unused_bits);
        if elem.is_unsigned() {
            return self.shr(to, Lane::I32, to, unused_bits);
        }
        let code = self.pick(VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8);
        asm!(self, (code), self.full(to), self.full(to), unused_bits);
    }

    pub(super) fn convert(&mut self, to: Reg, conversion: Conversion, a: Reg) {
        use Conversion::*;
        let code = match conversion {
            F32ToI32 => self.pick(VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae),
            I32ToF32 => self.pick(VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er),
            I32ToI64 => self.pick(VEX_Vpmovsxdq_ymm_xmmm128, EVEX_Vpmovsxdq_zmm_k1z_ymmm256),
            U32ToI64 => self.pick(VEX_Vpmovzxdq_ymm_xmmm128, EVEX_Vpmovzxdq_zmm_k1z_ymmm256),
            I64ToF32 => EVEX_Vcvtqq2ps_ymm_k1z_zmmm512b64_er,
            U64ToF32 => EVEX_Vcvtuqq2ps_ymm_k1z_zmmm512b64_er,
            F64ToF32 => self.pick(VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er),
        };
        match conversion {
            F32ToI32 | I32ToF32 => asm!(self, (code), self.full(to), self.full(a)),
            I32ToI64 | U32ToI64 => asm!(self, (code), self.full(to), self.half(a)),
            I64ToF32 | U64ToF32 | F64ToF32 => asm!(self, (code), self.half(to), self.full(a)),
        }
    }

    pub(super) fn upper_half(&mut self, to: Reg, a: Reg) {
        let code = self.pick(VEX_Vextracti128_xmmm128_ymm_imm8, EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8);
        asm!(self, (code), self.half(to), self.full(a), 1);
    }

    pub(super) fn concat(&mut self, to: Reg, low: Reg, high: Reg) {
        let code =
            self.pick(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8);
        asm!(self, (code), self.full(to), self.full(low), self.half(high), 1);
    }

    pub(super) fn low_words(&mut self, to: Reg, low: Reg, high: Reg) {
        let [result, low, high, spare] = [to, low, high, SPARE].map(|reg| self.full(reg));
        if self.is_avx512() {
            let order = self.constants(&std::array::from_fn::<_, 16, _>(|lane| 2 * lane as u32));
            self.load_vector(SPARE, order);
            asm!(self, EVEX_Vpermi2d_zmm_k1z_zmm_zmmm512b32, spare, low, high);
            self.copy(to, SPARE);
        } else {
            asm!(self, VEX_Vshufps_ymm_ymm_ymmm256_imm8, result, low, high, 0b10_00_10_00);
            asm!(self, VEX_Vpermpd_ymm_ymmm256_imm8, result, result, 0b11_01_10_00);
        }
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
}
