//! The instructions for loads and stores.
//!
//! A stream's address stays in its cursor and is fetched when it is needed. That costs one scalar load for all
//! the copies of a turn, and sets no limit to the number of streams.

use std::mem::offset_of;

use eggfuse_ir::Elem;
use iced_x86::Code::{self, *};
use iced_x86::Register::{R10, RAX};
use iced_x86::{MemoryOperand, Register};

use super::allocate::Reg;
use super::assembler::*;
use super::elements::Direction;
use super::frame::{self, Frame};
use super::inst::{Gather, Rounding, Site};
use super::lanes::Lane;
use crate::codegen::block::Cursor;
use crate::codegen::streams::{Spacing, Stream, StreamId};

/// A field of a stream's cursor.
pub(super) fn cursor(id: StreamId, field: usize) -> MemoryOperand {
    at(CURSORS, id * size_of::<Cursor>() + field)
}

pub(super) fn staging() -> MemoryOperand {
    at(FRAME, offset_of!(Frame, staging))
}

impl Assembler {
    pub(super) fn load_vector(&mut self, to: Reg, from: MemoryOperand) {
        self.widen(to, Elem::F32, from, Masking::All);
    }

    pub(super) fn store_vector(&mut self, to: MemoryOperand, from: Reg) {
        self.narrow(to, Elem::F32, from, Masking::All);
    }

    pub(super) fn broadcast(&mut self, to: Reg, lane: Lane, from: MemoryOperand) {
        let code = match lane.is_wide() {
            false => self.pick(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
            true => self.pick(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
        };
        asm!(self, (code), self.full(to), from);
    }

    pub(super) fn store_first_lane(&mut self, to: MemoryOperand, lane: Lane, from: Reg) {
        let code = match lane.is_wide() {
            false => self.pick(VEX_Vmovss_m32_xmm, EVEX_Vmovss_m32_k1_xmm),
            true => self.pick(VEX_Vmovsd_m64_xmm, EVEX_Vmovsd_m64_k1_xmm),
        };
        asm!(self, (code), to, xmm(from));
    }

    /// Whether a site is one instruction's operand, and leaves its stream's address in RAX.
    pub(super) fn is_direct(&self, Site { stream, is_tail, gather, .. }: Site) -> bool {
        stream.spacing == Spacing::Dense
            && gather != Some(Gather::Lanes)
            && (!is_tail || self.is_avx512() || stream.elem.bytes() >= 4)
    }

    /// Puts the address of the site's row in RAX.
    pub(super) fn fetch_address(&mut self, site: Site) {
        asm!(self, Mov_r64_rm64, RAX, cursor(site.id, offset_of!(Cursor, at)));
        if let Some(Gather::Row(index)) = site.gather {
            asm!(self, Mov_r64_rm64, R10, at(FRAME, frame::uniform(index)));
            asm!(self, Imul_r64_rm64, R10, cursor(site.id, offset_of!(Cursor, gather_step)));
            asm!(self, Add_r64_rm64, RAX, R10);
        }
    }

    /// RAX holds the row's address.
    pub(super) fn load(&mut self, to: Reg, site: Site, indices: &[Reg]) {
        let Stream { elem, spacing } = site.stream;
        let part = site.span.part;
        self.stage_indices(indices);
        match spacing {
            Spacing::Uniform if indices.is_empty() => self.repeat_element(to, elem),
            Spacing::Alternate if indices.is_empty() && elem.bytes() == 4 && !site.is_tail => {
                self.deinterleave(to, site)
            }
            _ if !self.is_direct(site) && !site.is_tail => self.insert_elements(to, site),
            _ if !self.is_direct(site) => {
                self.stage(site, Direction::In);
                self.widen(to, elem, staging(), Masking::All);
            }
            _ if !site.is_tail => self.widen(to, elem, self.dense(site), Masking::All),
            _ if self.is_avx512() => {
                self.widen(to, elem, self.dense(site), Masking::Zeroing(tail_mask(part)))
            }
            _ => {
                self.load_tail_lanes(part);
                asm!(self, VEX_Vmaskmovps_ymm_ymm_m256, self.full(to), self.full(SPARE), self.dense(site));
            }
        }
    }

    /// RAX holds the row's address.
    pub(super) fn store(&mut self, site: Site, from: Reg) {
        let Stream { elem, spacing } = site.stream;
        let part = site.span.part;
        match spacing {
            Spacing::Uniform if elem.bytes() >= 4 => self.store_first_lane(at(RAX, 0), Lane::of(elem), from),
            _ if !self.is_direct(site) => {
                self.narrow(staging(), elem, from, Masking::All);
                self.stage(site, Direction::Out);
            }
            _ if !site.is_tail => self.narrow(self.dense(site), elem, from, Masking::All),
            _ if self.is_avx512() => {
                self.narrow(self.dense(site), elem, from, Masking::Only(tail_mask(part)))
            }
            _ => {
                self.load_tail_lanes(part);
                asm!(self, VEX_Vmaskmovps_m256_ymm_ymm, self.dense(site), self.full(SPARE), self.full(from));
            }
        }
    }

    fn dense(&self, site: Site) -> MemoryOperand {
        let size = site.stream.elem.bytes();
        indexed(RAX, COLUMN, size, site.span.columns(self.isa).start * size)
    }

    /// The instruction that fills a register from elements that lie side by side.
    fn widening(&self, elem: Elem) -> Code {
        match (elem, elem.bytes()) {
            (Elem::F16, _) => self.pick(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae),
            (Elem::I8, _) => self.pick(VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
            (Elem::I16, _) => self.pick(VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
            (_, 1) => self.pick(VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
            (_, 2) => self.pick(VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
            (_, 4) => self.pick(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
            _ => self.pick(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovupd_zmm_k1z_zmmm512),
        }
    }

    fn widen(&mut self, to: Reg, elem: Elem, from: MemoryOperand, masking: Masking) {
        asm!(self, (self.widening(elem)), self.full(to), from; masking);
    }

    /// As a load, from elements that lie side by side in a register.
    pub(super) fn widen_register(&mut self, to: Reg, elem: Elem, from: Reg) {
        let packed: Register = match elem.bytes() {
            1 => xmm(from),
            2 => self.half(from),
            _ => return self.copy(to, from),
        };
        asm!(self, (self.widening(elem)), self.full(to), packed);
    }

    /// On AVX2, a narrow element must have been extended with zeros.
    fn narrow(&mut self, to: MemoryOperand, elem: Elem, from: Reg, masking: Masking) {
        let (lanes, spare) = (self.full(from), xmm(SPARE));
        let code = match elem.bytes() {
            _ if elem == Elem::F16 => {
                let code = self.pick(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
                return asm!(self, (code), to, lanes, Rounding::Nearest as u32; masking);
            }
            8 => self.pick(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovupd_zmmm512_k1z_zmm),
            4 => self.pick(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm),
            2 if self.is_avx512() => EVEX_Vpmovdw_ymmm256_k1z_zmm,
            _ if self.is_avx512() => EVEX_Vpmovdb_xmmm128_k1z_zmm,
            size => {
                asm!(self, VEX_Vextracti128_xmmm128_ymm_imm8, spare, lanes, 1);
                asm!(self, VEX_Vpackusdw_xmm_xmm_xmmm128, spare, xmm(from), spare);
                if size == 2 {
                    return asm!(self, VEX_Vmovdqu_xmmm128_xmm, to, spare);
                }
                asm!(self, VEX_Vpackuswb_xmm_xmm_xmmm128, spare, spare, spare);
                return asm!(self, VEX_Vmovq_xmmm64_xmm, to, spare);
            }
        };
        asm!(self, (code), to, lanes; masking);
    }

    /// Loads the element at RAX into every lane.
    fn repeat_element(&mut self, to: Reg, elem: Elem) {
        let code = match elem.bytes() {
            1 => VEX_Vpbroadcastb_ymm_xmmm8,
            2 => VEX_Vpbroadcastw_ymm_xmmm16,
            _ => return self.broadcast(to, Lane::of(elem), at(RAX, 0)),
        };
        asm!(self, (code), Register::YMM0 + SPARE as u32, at(RAX, 0));
        self.widen_register(to, elem, SPARE);
    }

    /// Picks every other word from two vectors, which overlap by one so as to end at the last that is wanted.
    fn deinterleave(&mut self, to: Reg, site: Site) {
        let (columns, result) = (site.span.columns(self.isa), self.full(to));
        let [low, high] =
            [0, columns.len() - 1].map(|first| indexed(RAX, COLUMN, 8, 4 * (2 * columns.start + first)));
        self.load_vector(to, low);
        if self.is_avx512() {
            let order = self.constants(&[0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31]);
            self.load_vector(SPARE, order);
            asm!(self, EVEX_Vpermt2ps_zmm_k1z_zmm_zmmm512b32, result, self.full(SPARE), high);
        } else {
            asm!(self, VEX_Vshufps_ymm_ymm_ymmm256_imm8, result, result, high, 0b11_01_10_00);
            asm!(self, VEX_Vpermpd_ymm_ymmm256_imm8, result, result, 0b11_01_10_00);
        }
    }
}
