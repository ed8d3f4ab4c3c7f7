//! The instructions for loads and stores.
//!
//! A stream's address stays in its cursor and is fetched when it is needed. That costs one scalar load for all
//! the copies of a turn, and sets no limit to the number of streams.

use std::mem::offset_of;

use eggfuse_ir::Elem;
use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{R10, R11D, R11L, R11W, RAX};

use super::allocate::Reg;
use super::assembler::*;
use super::frame::Frame;
use super::vector::NEAREST;
use crate::codegen::block::Cursor;
use crate::codegen::streams::{Spacing, Stream, StreamId};

/// One vector of one stream.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub id: StreamId,
    pub stream: Stream,
    /// How many vectors after [`COLUMN`] it starts.
    pub copy: usize,
    /// Whether only the lanes of the row's tail exist.
    pub is_tail: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

/// A field of a stream's cursor.
pub(super) fn cursor(id: StreamId, field: usize) -> MemoryOperand {
    at(CURSORS, id * size_of::<Cursor>() + field)
}

fn staging() -> MemoryOperand {
    at(FRAME, offset_of!(Frame, staging))
}

impl Assembler {
    pub(super) fn load_vector(&mut self, to: Reg, from: MemoryOperand) {
        self.widen(to, Elem::F32, from, Masking::All);
    }

    pub(super) fn store_vector(&mut self, to: MemoryOperand, from: Reg) {
        self.narrow(to, Elem::F32, from, Masking::All);
    }

    pub(super) fn broadcast(&mut self, to: Reg, from: MemoryOperand) {
        let code = self.pick(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32);
        asm!(self, (code), self.full(to), from);
    }

    pub(super) fn store_first_lane(&mut self, to: MemoryOperand, from: Reg) {
        asm!(self, (self.pick(VEX_Vmovss_m32_xmm, EVEX_Vmovss_m32_k1_xmm)), to, xmm(from));
    }

    /// Whether a site is one instruction's operand, and leaves its stream's address in RAX.
    pub(super) fn is_direct(&self, Site { stream, is_tail, .. }: Site) -> bool {
        stream.spacing == Spacing::Dense && (!is_tail || self.is_avx512() || stream.elem == Elem::F32)
    }

    pub(super) fn fetch_address(&mut self, id: StreamId) {
        asm!(self, Mov_r64_rm64, RAX, cursor(id, offset_of!(Cursor, at)));
    }

    /// RAX holds the stream's address. Of a uniform stream, only lane 0 is sure to be loaded.
    pub(super) fn load(&mut self, to: Reg, site: Site) {
        let Stream { elem, spacing } = site.stream;
        match spacing {
            Spacing::Uniform if elem == Elem::F32 => self.broadcast(to, at(RAX, 0)),
            Spacing::Alternate if elem == Elem::F32 && !site.is_tail => self.deinterleave(to, site),
            Spacing::Strided if elem == Elem::F32 && !site.is_tail => self.insert_lanes(to, site),
            _ if !self.is_direct(site) => {
                self.stage(site, Direction::In);
                self.widen(to, elem, staging(), Masking::All);
            }
            _ if !site.is_tail => self.widen(to, elem, self.dense(site), Masking::All),
            _ if self.is_avx512() => self.widen(to, elem, self.dense(site), Masking::Zeroing(TAIL_MASK)),
            _ => {
                self.load_tail_mask();
                asm!(self, VEX_Vmaskmovps_ymm_ymm_m256, self.full(to), self.full(SPARE), self.dense(site));
            }
        }
    }

    /// RAX holds the stream's address.
    pub(super) fn store(&mut self, site: Site, from: Reg) {
        let Stream { elem, spacing } = site.stream;
        match spacing {
            Spacing::Uniform if elem == Elem::F32 => self.store_first_lane(at(RAX, 0), from),
            _ if !self.is_direct(site) => {
                self.narrow(staging(), elem, from, Masking::All);
                self.stage(site, Direction::Out);
            }
            _ if !site.is_tail => self.narrow(self.dense(site), elem, from, Masking::All),
            _ if self.is_avx512() => self.narrow(self.dense(site), elem, from, Masking::Only(TAIL_MASK)),
            _ => {
                self.load_tail_mask();
                asm!(self, VEX_Vmaskmovps_m256_ymm_ymm, self.dense(site), self.full(SPARE), self.full(from));
            }
        }
    }

    fn dense(&self, site: Site) -> MemoryOperand {
        let size = site.stream.elem.bytes();
        indexed(RAX, COLUMN, size, site.copy * self.isa.lanes() * size)
    }

    fn widen(&mut self, to: Reg, elem: Elem, from: MemoryOperand, masking: Masking) {
        let code = match elem {
            Elem::F32 => self.pick(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
            Elem::F16 => self.pick(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae),
            Elem::Bf16 => self.pick(VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
            _ => self.pick(VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
        };
        asm!(self, (code), self.full(to), from; masking);
    }

    fn narrow(&mut self, to: MemoryOperand, elem: Elem, from: Reg, masking: Masking) {
        let (lanes, spare) = (self.full(from), xmm(SPARE));
        match elem {
            Elem::F32 => {
                asm!(self, (self.pick(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm)), to, lanes; masking)
            }
            Elem::F16 => {
                let code = self.pick(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
                asm!(self, (code), to, lanes, NEAREST; masking)
            }
            Elem::Bf16 if self.is_avx512() => asm!(self, EVEX_Vpmovdw_ymmm256_k1z_zmm, to, lanes; masking),
            _ if self.is_avx512() => asm!(self, EVEX_Vpmovdb_xmmm128_k1z_zmm, to, lanes; masking),
            _ => {
                asm!(self, VEX_Vextracti128_xmmm128_ymm_imm8, spare, lanes, 1);
                asm!(self, VEX_Vpackusdw_xmm_xmm_xmmm128, spare, xmm(from), spare);
                if elem == Elem::Bf16 {
                    return asm!(self, VEX_Vmovdqu_xmmm128_xmm, to, spare);
                }
                asm!(self, VEX_Vpackuswb_xmm_xmm_xmmm128, spare, spare, spare);
                asm!(self, VEX_Vmovq_xmmm64_xmm, to, spare);
            }
        }
    }

    /// Moves RAX from the start of the row to the site's first element.
    fn seek(&mut self, site: Site) {
        asm!(self, Lea_r64_m, R10, at(COLUMN, site.copy * self.isa.lanes()));
        asm!(self, Imul_r64_rm64, R10, cursor(site.id, offset_of!(Cursor, column_step)));
        asm!(self, Add_r64_rm64, RAX, R10);
    }

    /// Picks every other float from two vectors, which overlap by one so as to end at the last that is wanted.
    fn deinterleave(&mut self, to: Reg, site: Site) {
        let (lanes, result) = (self.isa.lanes(), self.full(to));
        let [low, high] =
            [0, lanes - 1].map(|first| indexed(RAX, COLUMN, 8, 4 * (2 * lanes * site.copy + first)));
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

    /// Loads strided floats straight into their lanes. A vector load would stall on the stores of [`Self::stage`].
    fn insert_lanes(&mut self, to: Reg, site: Site) {
        let insert =
            self.pick(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8);
        self.seek(site);
        asm!(self, Mov_r64_rm64, R10, cursor(site.id, offset_of!(Cursor, column_step)));
        for quarter in 0..self.isa.lanes() as u32 / 4 {
            asm!(self, VEX_Vmovss_xmm_m32, xmm(SPARE), at(RAX, 0));
            for lane in 1..4u32 {
                asm!(self, Add_r64_rm64, RAX, R10);
                asm!(self, VEX_Vinsertps_xmm_xmm_xmmm32_imm8, xmm(SPARE), xmm(SPARE), at(RAX, 0), lane << 4);
            }
            asm!(self, Add_r64_rm64, RAX, R10);
            match quarter {
                0 => self.copy(to, SPARE),
                _ => asm!(self, (insert), self.full(to), self.full(to), xmm(SPARE), quarter),
            }
        }
    }

    /// Copies a site's elements, one at a time, to or from the frame.
    fn stage(&mut self, site: Site, direction: Direction) {
        let size = site.stream.elem.bytes();
        if site.stream.spacing == Spacing::Uniform {
            return self.move_element(size, at(RAX, 0), staging(), direction);
        }
        self.seek(site);
        asm!(self, Xor_r64_rm64, R10, R10);
        let next = self.position();
        self.move_element(size, at(RAX, 0), indexed(FRAME, R10, size, offset_of!(Frame, staging)), direction);
        asm!(self, Add_r64_rm64, RAX, cursor(site.id, offset_of!(Cursor, column_step)));
        asm!(self, Inc_rm64, R10);
        if site.is_tail {
            asm!(self, Cmp_r64_rm64, R10, at(FRAME, offset_of!(Frame, tail.count)));
        } else {
            asm!(self, Cmp_rm64_imm8, R10, self.isa.lanes() as i32);
        }
        self.jump_back(Jb_rel32_64, next);
    }

    fn move_element(
        &mut self,
        size: usize,
        buffer: MemoryOperand,
        frame: MemoryOperand,
        direction: Direction,
    ) {
        let (from, to) = if direction == Direction::In { (buffer, frame) } else { (frame, buffer) };
        let (load, store, part) = match size {
            1 => (Movzx_r32_rm8, Mov_rm8_r8, R11L),
            2 => (Movzx_r32_rm16, Mov_rm16_r16, R11W),
            _ => (Mov_r32_rm32, Mov_rm32_r32, R11D),
        };
        asm!(self, (load), R11D, from);
        asm!(self, (store), to, part);
    }
}
