//! The strip executor: the portable way to run a body, with a vector loop for each op.
//!
//! A strip is a few hundred points: part of a long row, or several short rows packed end to end. Each value
//! lives in a slot that holds it for one strip, and all the slots fit in the L1 cache. A uniform value has one
//! element for each of the strip's rows, so short rows share vectors even in what follows a reduction.

mod compute;
mod memory;
mod plan;
mod reduce;
mod slot;

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::MAX_BODY_NODES;
use eggfuse_ir::Elem;
use eggfuse_kernels::Isa;
use eggfuse_kernels::simd::{Kernel, Simd};

use super::block::{Block, Cursor, Fault, Scratch};
use super::streams::{Op, Stream};
use memory::Area;
use plan::{Place, Stage, Step};
#[cfg(target_arch = "x86_64")]
pub(super) use reduce::fold_row;
use slot::Slot;

const SCRATCH_BYTES: usize = 64 << 10;
/// The most points in any strip. It is long enough to hide the choice of the next step, and short enough that a
/// dozen slots stay in L1.
pub(super) const MAX_STRIP: usize = 512;
/// A value takes at most two, one uniform and one spread, so each has room for a line or more.
const MAX_SLOTS: usize = 2 * MAX_BODY_NODES;

/// A schedule as steps on slots.
pub(super) struct Strips {
    isa: Isa,
    streams: Vec<Stream>,
    stages: Vec<Stage>,
    slot_bytes: usize,
    /// The most points in a strip.
    capacity: usize,
}

impl Strips {
    /// A longer row is cut into strips of this many points.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn width(&self) -> usize {
        self.capacity
    }

    /// # Safety
    /// As for [`super::Code::run`].
    pub(super) unsafe fn run(&self, block: Block<'_>) -> Result<(), Fault> {
        let mut scratch = Scratch::<SCRATCH_BYTES>::new();
        let mut contents = [MaybeUninit::uninit(); MAX_SLOTS];
        self.isa.dispatch(Run { strips: self, block, scratch: scratch.start(), contents: &mut contents })
    }
}

/// Exists only within [`Strips::run`], whose conditions it relies on.
struct Run<'a> {
    strips: &'a Strips,
    block: Block<'a>,
    scratch: *mut u8,
    /// Where each slot's value is: in its part of the scratch, unless it was borrowed.
    contents: &'a mut [MaybeUninit<*mut u8>; MAX_SLOTS],
}

impl Kernel for Run<'_> {
    type Output = Result<(), Fault>;

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) -> Result<(), Fault> {
        let Block { rows, columns, .. } = self.block;
        let width = columns.clamp(1, self.strips.capacity);
        let height = self.strips.capacity / width;
        for row in (0..rows).step_by(height) {
            let rows = height.min(rows - row);
            let area = |column: usize| Area { row, column, rows, columns: width.min(columns - column) };
            for stage in &self.strips.stages {
                self.steps(simd, &stage.uniform, Area { columns: 1, ..area(0) })?;
                self.steps(simd, &stage.spread, area(0))?;
                for column in (0..columns).step_by(width) {
                    self.steps(simd, &stage.lanes, area(column))?;
                }
            }
        }
        Ok(())
    }
}

impl Run<'_> {
    #[inline(always)]
    fn steps<S: Simd>(&mut self, simd: S, steps: &[(Step, Vec<Place>)], area: Area) -> Result<(), Fault> {
        if steps.is_empty() || area.columns == 0 {
            return Ok(());
        }
        simd.vectorize(
            #[inline(always)]
            || {
                for (step, places) in steps {
                    // SAFETY: the plan writes each slot before it reads it, over an area at least as large, and
                    // gives a result a slot of its own. `Strips::run` vouches for the cursors.
                    unsafe { self.step(simd, *step, places, area)? };
                }
                Ok(())
            },
        )
    }

    /// # Safety
    /// The operands' slots hold their values for `area`, and the cursors are valid there.
    #[inline(always)]
    unsafe fn step<S: Simd>(
        &mut self,
        simd: S,
        step: Step,
        places: &[Place],
        area: Area,
    ) -> Result<(), Fault> {
        let stream = |id: usize| -> (Cursor, Elem) {
            (area.start(self.block.cursors[id]), self.strips.streams[id].elem)
        };
        let count = area.rows * area.columns;
        if !matches!(step, Step::Store(_) | Step::Fold(_)) {
            let Place { slot, elem } = places[0];
            if let Step::Borrow(id) = step
                && let Some(data) = memory::borrow(stream(id), area)
            {
                self.contents[slot].write(data);
                return Ok(());
            }
            let data = *self.contents[slot].write(self.scratch.wrapping_add(slot * self.strips.slot_bytes));
            // SAFETY: a slot has room for any strip, in whole lines.
            unsafe { Slot { data, elem }.pad(count) };
        }
        // SAFETY: the caller's promise, and the result's slot was placed above.
        unsafe {
            let slot = |at: usize| Slot {
                data: self.contents[places[at].slot].assume_init(),
                elem: places[at].elem,
            };
            let first = slot(0);
            match step {
                Step::Op(Op::Constant(bytes)) => first.fill(count, first.elem.read(&bytes, 0)),
                Step::Op(Op::Index(id)) => memory::index(stream(id).0, area, first),
                Step::Op(Op::Load(id)) | Step::Borrow(id) => memory::load(simd, stream(id), area, first),
                Step::Op(Op::Gather(id, _)) => memory::gather(stream(id), slot(1), area, first),
                Step::GatherRows(id) => memory::gather_rows(simd, stream(id), slot(1), area, first),
                Step::Store(id) => memory::store(simd, stream(id), area, first),
                Step::Op(Op::CheckIndex(_, limit)) => {
                    let size = self.block.cursors[limit].at.addr();
                    compute::check_index(slot(1), size, count, first).map_err(|index| Fault {
                        index,
                        size,
                        limit,
                    })?
                }
                Step::Op(Op::Unary(op, _)) => compute::unary(simd, op, slot(1), count, first),
                Step::Op(Op::Binary(op, ..)) => compute::binary(simd, op, [slot(1), slot(2)], count, first),
                Step::Op(Op::Select(..)) => compute::select(simd, [slot(1), slot(2), slot(3)], count, first),
                Step::Op(Op::Cast(_)) => compute::cast(simd, slot(1), count, first),
                Step::Op(Op::Round(to, _)) => compute::round(simd, to, slot(1), count, first),
                Step::Op(Op::Reduce(reduction, _)) => first.fill(count, reduction.identity(first.elem)),
                Step::Fold(reduction) => reduce::fold(simd, reduction, slot(1), area, first),
                Step::Spread => reduce::spread(simd, slot(1), area, first),
            }
        }
        Ok(())
    }
}
