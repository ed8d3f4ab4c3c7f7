//! Compiles a schedule to AVX-512 or AVX2 machine code.
//!
//! The code is one function over a block, whose straight pieces `loops` joins. Each piece goes the same way:
//!
//! 1. `translate` runs the body's ops on a recorder, by way of `access`, `ops`, `integer` and `cast`. `lanes`
//!    says how each type lies in registers, and `inst` what can be recorded.
//! 2. `allocate` gives the recorded values registers.
//! 3. `encode` writes their instructions, by way of `vector`, `mask`, `memory`, `elements` and `call`.

mod access;
mod allocate;
mod assembler;
mod call;
mod cast;
mod elements;
mod encode;
mod frame;
mod inst;
mod integer;
mod lanes;
mod loops;
mod mask;
mod memory;
mod ops;
mod record;
mod translate;
mod vector;

use std::mem::MaybeUninit;

use eggfuse_dialects::prim::{Binary, check_index};
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use memmap2::{Mmap, MmapMut};

use super::block::{Block, Cursor, Fault};
use super::schedule::Schedule;
use super::streams::Op;
use super::strip::Strips;
use encode::Function;
use frame::{Frame, MAX_STRIPS, Vector};
use inst::Check;

/// Takes the cursors, the rows, the columns, the frame and the constants. Returns 0, or the number of the check
/// that failed, counting from 1.
type Entry = unsafe extern "sysv64" fn(*mut Cursor, usize, usize, *mut Frame, *const u8) -> usize;

/// The strip executor reduces a shorter row sooner than generated code can call its fold.
const SHORTEST_COLLECTED_ROW: usize = 16;

pub(super) struct MachineCode {
    /// The code, and from the next cache line its constants. Executable, and no longer writable.
    pages: Mmap,
    code_bytes: usize,
    checks: Vec<Check>,
    isa: Isa,
    /// The same body for the strip executor, if the code [reduces in its order](folds_by_strips).
    strips: Option<Strips>,
}

impl MachineCode {
    /// `None` if the body has an `f64` or outgrows the frame, or if the system refuses to map code.
    pub(super) fn compile(schedule: &Schedule, isa: Isa) -> Option<MachineCode> {
        let has_instructions =
            matches!(isa, Isa::Avx2 | Isa::Avx512) && Isa::available().any(|own| own == isa);
        if !has_instructions || schedule.values.iter().any(|value| value.elem == Elem::F64) {
            return None;
        }
        let strips = folds_by_strips(schedule).then(|| Strips::compile(schedule, isa));
        let Function { code, constants, checks } =
            loops::function(schedule, isa, strips.as_ref().map(Strips::width))?;
        let mut pages = MmapMut::map_anon(table_start(code.len()) + size_of_val(&constants[..])).ok()?;
        pages[..code.len()].copy_from_slice(&code);
        pages[table_start(code.len())..].copy_from_slice(bytemuck::cast_slice(&constants));
        Some(MachineCode { pages: pages.make_exec().ok()?, code_bytes: code.len(), checks, isa, strips })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.pages[..self.code_bytes]
    }

    /// # Safety
    /// As for [`super::Code::run`].
    pub(super) unsafe fn run(&self, block: Block<'_>) -> Result<(), Fault> {
        // SAFETY: the caller's promise, and the frame has the strips that the code needs.
        unsafe {
            match &self.strips {
                None => self.run_with::<0>(block),
                Some(strips) if block.columns < SHORTEST_COLLECTED_ROW => strips.run(block),
                Some(_) => self.run_with::<MAX_STRIPS>(block),
            }
        }
    }

    /// Not inlined, so that code without strips does not pay for their stack.
    ///
    /// # Safety
    /// As for [`Self::run`], and the code uses no more than `STRIPS` strips.
    #[inline(never)]
    unsafe fn run_with<const STRIPS: usize>(&self, block: Block<'_>) -> Result<(), Fault> {
        let mut frame = MaybeUninit::<Frame<STRIPS>>::uninit();
        let frame = Frame::prepare(&mut frame, block.columns, self.isa);
        let constants = self.pages[table_start(self.code_bytes)..].as_ptr();
        // SAFETY: the pages hold a function of this type, in instructions that this CPU has. It touches only the
        // frame, the constants, the cursors and the elements that the caller vouches for.
        let failed = unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.pages.as_ptr());
            entry(block.cursors.as_mut_ptr(), block.rows, block.columns, frame, constants)
        };
        match failed.checked_sub(1) {
            None => Ok(()),
            // SAFETY: `prepare` filled this field.
            Some(check) => Err(fault(self.checks[check], unsafe { &(*frame).staging }, block.cursors)),
        }
    }
}

fn table_start(code_bytes: usize) -> usize {
    code_bytes.next_multiple_of(size_of::<Vector>())
}

/// Whether the body reduces floats in the strip executor's order, not in the JIT's own faster one.
///
/// The order decides a sum's last bits, which stay the same from one release to the next. The JIT's is only for
/// bodies of floats and booleans without a remainder.
fn folds_by_strips(schedule: &Schedule) -> bool {
    let mut folds = schedule.passes.iter().flat_map(|pass| &pass.folds);
    let mut ops = schedule.passes.iter().flat_map(|pass| pass.uniform.iter().chain(&pass.lanes));
    folds.any(|fold| schedule.values[fold.result].elem == Elem::F32)
        && (schedule.values.iter().any(|value| value.elem.is_integer())
            || ops.any(|(_, op)| matches!(op, Op::Binary(Binary::Rem, ..))))
}

/// The first of `indices` that is out of range.
#[cold]
fn fault(Check { limit, elem }: Check, indices: &Vector, cursors: &[Cursor]) -> Fault {
    let size = cursors[limit].at.addr();
    let mut indices = (0..indices.len() / elem.bytes()).map(|lane| elem.read(indices, lane));
    let index = indices.find(|&index| check_index(index, size).is_err()).expect("a check failed");
    Fault { index, size, limit }
}
