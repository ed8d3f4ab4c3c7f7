//! Loads and stores that go one element at a time: strided ones, gathers, and tails that have no mask.
//!
//! The gather instructions are of no use here: they read no narrow elements, and on many CPUs they are slower.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{R10, R11, R11D, R11L, R11W, RAX};

use super::allocate::Reg;
use super::assembler::*;
use super::frame::{self, Frame};
use super::inst::{Gather, Site};
use super::lanes::Part;
use super::memory::{cursor, staging};
use crate::codegen::block::Cursor;
use crate::codegen::streams::Spacing;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    In,
    Out,
}

impl Assembler {
    /// Puts a gather's indices where scalar instructions can read them.
    pub(super) fn stage_indices(&mut self, indices: &[Reg]) {
        for (register, &from) in indices.iter().enumerate() {
            self.store_vector(at(FRAME, offset_of!(Frame, indices) + register * 4 * self.isa.lanes()), from);
        }
    }

    /// Loads elements straight into their lanes. A vector load would stall on the stores of [`Self::stage`].
    pub(super) fn insert_elements(&mut self, to: Reg, site: Site) {
        let (size, spare) = (site.stream.elem.bytes(), xmm(SPARE));
        let (count, per_quarter) = (site.span.columns(self.isa).len(), 16 / size);
        let insert_quarter =
            self.pick(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8);
        self.seek(site);
        asm!(self, Mov_r64_rm64, R10, cursor(site.id, offset_of!(Cursor, column_step)));
        for lane in 0..count {
            let (quarter, place) = ((lane / per_quarter) as u32, (lane % per_quarter) as u32);
            let element = self.element(site, at(FRAME, offset_of!(Frame, indices) + 8 * lane));
            // A quarter's first element must not wait for what the register held before.
            if place == 0 && size < 4 {
                asm!(self, VEX_Vpxor_xmm_xmm_xmmm128, spare, spare, spare);
            }
            match (size, place) {
                (1, _) => asm!(self, VEX_Vpinsrb_xmm_xmm_r32m8_imm8, spare, spare, element, place),
                (2, _) => asm!(self, VEX_Vpinsrw_xmm_xmm_r32m16_imm8, spare, spare, element, place),
                (4, 0) => asm!(self, VEX_Vmovss_xmm_m32, spare, element),
                (4, _) => asm!(self, VEX_Vinsertps_xmm_xmm_xmmm32_imm8, spare, spare, element, place << 4),
                (_, 0) => asm!(self, VEX_Vmovsd_xmm_m64, spare, element),
                _ => asm!(self, VEX_Vmovhps_xmm_xmm_m64, spare, spare, element),
            }
            if site.stream.spacing != Spacing::Uniform {
                asm!(self, Add_r64_rm64, RAX, R10);
            }
            match quarter {
                _ if (lane + 1) % per_quarter != 0 && lane + 1 < count => {}
                0 => self.copy(to, SPARE),
                _ => asm!(self, (insert_quarter), self.full(to), self.full(to), spare, quarter),
            }
        }
        self.widen_register(to, site.stream.elem, to);
    }

    /// Copies a site's elements to or from the frame.
    pub(super) fn stage(&mut self, site: Site, direction: Direction) {
        let (size, part) = (site.stream.elem.bytes(), site.span.part);
        let tail_count = at(FRAME, frame::tail_count(part));
        if site.stream.spacing == Spacing::Uniform && direction == Direction::Out {
            return self.move_element(size, staging(), at(RAX, 0));
        }
        self.seek(site);
        asm!(self, Xor_r64_rm64, R10, R10);
        let is_empty = (site.is_tail && part == Part::High).then(|| {
            asm!(self, Cmp_r64_rm64, R10, tail_count);
            self.jump_ahead(Je_rel32_64)
        });
        let next = self.position();
        let element = self.element(site, indexed(FRAME, R10, 8, offset_of!(Frame, indices)));
        let staged = indexed(FRAME, R10, size, offset_of!(Frame, staging));
        match direction {
            Direction::In => self.move_element(size, element, staged),
            Direction::Out => self.move_element(size, staged, element),
        }
        asm!(self, Add_r64_rm64, RAX, cursor(site.id, offset_of!(Cursor, column_step)));
        asm!(self, Inc_rm64, R10);
        if site.is_tail {
            asm!(self, Cmp_r64_rm64, R10, tail_count);
        } else {
            asm!(self, Cmp_rm64_imm8, R10, part.lanes(self.isa).len() as i32);
        }
        self.jump_back(Jb_rel32_64, next);
        is_empty.into_iter().for_each(|jump| self.land(jump));
    }

    /// Moves RAX from the start of the row to the site's first element.
    fn seek(&mut self, site: Site) {
        asm!(self, Lea_r64_m, R10, at(COLUMN, site.span.columns(self.isa).start));
        asm!(self, Imul_r64_rm64, R10, cursor(site.id, offset_of!(Cursor, column_step)));
        asm!(self, Add_r64_rm64, RAX, R10);
    }

    /// The element at RAX, or for a gather the one that `index` leads to from there.
    fn element(&mut self, site: Site, index: MemoryOperand) -> MemoryOperand {
        if site.gather != Some(Gather::Lanes) {
            return at(RAX, 0);
        }
        asm!(self, Mov_r64_rm64, R11, index);
        asm!(self, Imul_r64_rm64, R11, cursor(site.id, offset_of!(Cursor, gather_step)));
        indexed(RAX, R11, 1, 0)
    }

    fn move_element(&mut self, size: usize, from: MemoryOperand, to: MemoryOperand) {
        let (load, whole, store, part) = match size {
            1 => (Movzx_r32_rm8, R11D, Mov_rm8_r8, R11L),
            2 => (Movzx_r32_rm16, R11D, Mov_rm16_r16, R11W),
            4 => (Mov_r32_rm32, R11D, Mov_rm32_r32, R11D),
            _ => (Mov_r64_rm64, R11, Mov_rm64_r64, R11),
        };
        asm!(self, (load), whole, from);
        asm!(self, (store), to, part);
    }
}
