//! Compiles a schedule to AVX-512 or AVX2 machine code.
//!
//! The code is one function over a block. Each straight piece of it goes the same way: `translate` runs the
//! body's ops on a recorder, `allocate` gives the recorded values registers, and `vector` and `memory` encode
//! them. `loops` joins the pieces.

mod allocate;
mod assembler;
mod frame;
mod loops;
mod memory;
mod record;
mod translate;
mod vector;

use eggfuse_dialects::prim::Binary;
use eggfuse_kernels::Isa;
use memmap2::{Mmap, MmapMut};

use super::block::{Block, Cursor};
use super::float;
use super::schedule::Schedule;
use super::streams::Op;
use frame::Frame;

/// Takes the cursors, the rows, the columns, the frame and the constants.
type Entry = unsafe extern "sysv64" fn(*mut Cursor, usize, usize, *mut Frame, *const u32);

pub(super) struct MachineCode {
    /// Executable, and no longer writable.
    pages: Mmap,
    constants: Vec<u32>,
    lanes: usize,
}

impl MachineCode {
    /// `None` if the body is not all floats and booleans, or if the system refuses to map code.
    pub(super) fn compile(schedule: &Schedule, isa: Isa) -> Option<MachineCode> {
        let has_instructions =
            matches!(isa, Isa::Avx2 | Isa::Avx512) && Isa::available().any(|own| own == isa);
        let mut ops = schedule.passes.iter().flat_map(|pass| pass.uniform.iter().chain(&pass.lanes));
        if !has_instructions
            || !schedule.values.iter().all(|value| float::holds(value.elem))
            || ops.any(|(_, op)| matches!(op, Op::Binary(Binary::Rem, ..)))
        {
            return None;
        }
        let (bytes, constants) = loops::function(schedule, isa)?;
        let mut pages = MmapMut::map_anon(bytes.len()).ok()?;
        pages.copy_from_slice(&bytes);
        Some(MachineCode { pages: pages.make_exec().ok()?, constants, lanes: isa.lanes() })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.pages
    }

    /// # Safety
    /// As for [`super::Code::run`].
    pub(super) unsafe fn run(&self, block: Block<'_>) {
        let mut frame = std::mem::MaybeUninit::uninit();
        let frame = Frame::prepare(&mut frame, block.columns & (self.lanes - 1));
        // SAFETY: the pages hold a function of this type, in instructions that this CPU has. It touches only the
        // frame, the constants, the cursors and the elements that the caller vouches for.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.pages.as_ptr());
            entry(block.cursors.as_mut_ptr(), block.rows, block.columns, frame, self.constants.as_ptr());
        }
    }
}
