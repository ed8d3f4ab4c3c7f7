//! A kernel at one set of dimension values: its strides in bytes, and its division into tasks.

use std::mem::MaybeUninit;
use std::ops::Range;

use eggfuse_dialects::prim::check_index;
use eggfuse_ir::{Bindings, Diagnostic, Sizes};
use eggfuse_kernels::{Pool, Tile};

use super::Kernel;
use super::block::{Addresses, Block, Cursor, Fault};
use super::streams::{MAX_STREAMS, Origin};
use crate::sync::FirstFailure;

/// A kernel that is ready to run.
#[derive(Clone)]
pub(crate) struct BoundKernel {
    kernel: Kernel,
    /// The axes outside a block, innermost first.
    outer: Sizes,
    rows: usize,
    columns: usize,
    /// For each stream: the offset, the steps of a [`Cursor`], then a step for each of `outer`.
    layouts: Vec<isize>,
    tasks: Tasks,
}

/// The entries of a stream's layout before its outer steps.
const INNER_ENTRIES: usize = 4;

/// A block of fewer points costs more to start than to run, so the longest axis gives its rows instead.
const SMALL_BLOCK: usize = 128;

/// A grid over all the rows, whatever their outer indices. It does not depend on the number of threads.
#[derive(Clone, Copy)]
struct Tasks {
    all_rows: usize,
    /// The size of one task.
    rows: usize,
    columns: usize,
}

impl Kernel {
    /// Evaluates offsets and strides. `tile` is the nest's; for an epilogue, `extents` are the matmul's.
    pub(crate) fn bind(
        &self,
        extents: &[usize],
        tile: Option<usize>,
        bindings: &Bindings,
    ) -> Result<BoundKernel, String> {
        let (&columns, leading) = extents.split_last().ok_or("expected a loop with at least one axis")?;
        let all_rows = match leading.iter().try_fold(1usize, |rows, &extent| rows.checked_mul(extent)) {
            _ if leading.contains(&0) || (columns == 0 && !self.reduces) => 0,
            Some(rows) if rows.checked_mul(columns).is_some() => rows,
            _ => return Err(format!("a loop over {extents:?} has too many points")),
        };
        let mut axes: Sizes = (0..leading.len()).rev().collect();
        // Only a nest has staging or a tile, and so a choice of rows. An epilogue's are the matmul's.
        if let Some(staging) = &self.staging {
            axes.sort_by_key(|&axis| axis != staging.axis);
        } else if tile.is_some()
            && leading.last().is_some_and(|rows| rows.saturating_mul(columns) < SMALL_BLOCK)
        {
            axes.sort_by_key(|&axis| std::cmp::Reverse(leading[axis]));
        }
        let (row_axis, outer) = (axes.first().copied(), axes.get(1..).unwrap_or_default());

        let mut layouts = Vec::with_capacity(self.placements.len() * (INNER_ENTRIES + outer.len()));
        let mut transposes = false;
        for placement in self.placements.iter() {
            let bytes =
                |dim| Ok::<_, String>((bindings.value(dim)? as isize).wrapping_mul(placement.unit as isize));
            let step = |axis: Option<usize>| {
                axis.and_then(|axis| placement.access.strides.get(axis)).map_or(Ok(0), bytes)
            };
            let (row_step, column_step) = (step(row_axis)?, step(Some(leading.len()))?);
            let offset = bytes(&placement.access.offset)?;
            layouts.extend([
                // Code relies on a size not being negative.
                if matches!(placement.origin, Origin::Limit(_)) { offset.max(0) } else { offset },
                row_step,
                column_step,
                bytes(&placement.gather_stride)?,
            ]);
            for &axis in outer {
                layouts.push(step(Some(axis))?);
            }
            transposes |= row_step != 0 && row_step.unsigned_abs() < column_step.unsigned_abs();
        }
        let rows = row_axis.map_or(1, |axis| leading[axis]);
        Ok(BoundKernel {
            kernel: self.clone(),
            outer: outer.iter().map(|&axis| leading[axis]).collect(),
            rows,
            columns,
            layouts,
            tasks: self.divide([all_rows, rows], columns.max(1), tile, transposes),
        })
    }

    fn divide(
        &self,
        [all_rows, rows]: [usize; 2],
        columns: usize,
        tile: Option<usize>,
        transposes: bool,
    ) -> Tasks {
        // Whole cache lines of any element type, and whole turns of an unrolled loop.
        const GRAIN: usize = 64;
        let Some(points) = tile else { return Tasks { all_rows, rows: all_rows.max(1), columns } };
        let columns = if self.whole_rows {
            columns
        } else if transposes {
            // A narrow task uses all of each cache line that it reads across.
            columns.min((points / rows.max(1) / GRAIN).max(1) * GRAIN)
        } else {
            let parts = columns.div_ceil(points.max(GRAIN));
            columns.div_ceil(parts).next_multiple_of(GRAIN).min(columns)
        };
        Tasks { all_rows, rows: (points / columns).max(1), columns }
    }
}

impl BoundKernel {
    /// Runs a nest, on several threads if it is large enough, without allocating. The result's bits do not
    /// depend on the number of threads. Fails if an index that comes from data is out of range.
    ///
    /// # Safety
    /// Each access, with a gather's index anywhere in its range, lies inside its buffer at `addresses`. No two
    /// points store one element, nothing else uses those that are stored, and buffers do not overlap there.
    pub(crate) unsafe fn run(&self, addresses: &Addresses, pool: &Pool) -> Result<(), Diagnostic> {
        let Tasks { all_rows, rows, columns } = self.tasks;
        let across = self.columns.div_ceil(columns).max(1);
        let first_fault = FirstFailure::new();
        let work = all_rows.saturating_mul(self.columns.max(4)).saturating_mul(self.kernel.cost) / 1000;
        pool.run_sized(all_rows.div_ceil(rows) * across, work, &|task, _| {
            let (row, column) = (task / across * rows, task % across * columns);
            let (rows, columns) = (row..all_rows.min(row + rows), column..self.columns.min(column + columns));
            // SAFETY: the caller's promise; tasks share no point.
            if let Err(fault) = unsafe { self.run_rows(addresses, rows, columns) } {
                first_fault.note(task, fault);
            }
        });
        first_fault.into_result().map_err(|fault| self.describe(fault))
    }

    /// Runs an epilogue or a score body on one tile, on this thread. Only the latter can fail.
    ///
    /// # Safety
    /// As for [`BoundKernel::run`]. The body was bound with no `tile` to the loops of the kernel that made `tile`.
    pub(crate) unsafe fn run_tile(&self, addresses: &Addresses, tile: &Tile) -> Result<(), Diagnostic> {
        let mut cursors = [MaybeUninit::uninit(); MAX_STREAMS];
        let cursors = self.place(&mut cursors, addresses, [tile.batch, tile.row0, tile.col0], Some(tile));
        // SAFETY: the caller's promise.
        let result = unsafe { self.kernel.code.run(Block { cursors, rows: tile.rows, columns: tile.cols }) };
        result.map_err(|fault| self.describe(fault))
    }

    /// # Safety
    /// As for [`BoundKernel::run`].
    unsafe fn run_rows(
        &self,
        addresses: &Addresses,
        mut rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<(), Fault> {
        let mut cursors = [MaybeUninit::uninit(); MAX_STREAMS];
        while !rows.is_empty() {
            let (matrix, row) = (rows.start / self.rows, rows.start % self.rows);
            let count = rows.len().min(self.rows - row);
            let cursors = self.place(&mut cursors, addresses, [matrix, row, columns.start], None);
            // SAFETY: the caller's promise.
            unsafe { self.run_block(Block { cursors, rows: count, columns: columns.len() })? };
            rows.start += count;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`BoundKernel::run`].
    #[inline]
    unsafe fn run_block(&self, block: Block<'_>) -> Result<(), Fault> {
        let mut moved = [MaybeUninit::uninit(); MAX_STREAMS];
        // SAFETY: the caller's promise, and `bind` chose the rows that staging asks for.
        unsafe {
            match &self.kernel.staging {
                Some(staging) => {
                    let moved = moved[..block.cursors.len()].write_copy_of_slice(block.cursors);
                    staging.run(&self.kernel.code, block, moved)
                }
                None => self.kernel.code.run(block),
            }
        }
    }

    /// Points a cursor for each stream at a block's first point. `matrix` counts through the outer axes.
    #[inline]
    fn place<'a>(
        &self,
        cursors: &'a mut [MaybeUninit<Cursor>; MAX_STREAMS],
        addresses: &Addresses,
        [mut matrix, row, column]: [usize; 3],
        tile: Option<&Tile>,
    ) -> &'a mut [Cursor] {
        let layouts = self.layouts.chunks_exact(INNER_ENTRIES + self.outer.len());
        let cursors = &mut cursors[..self.kernel.placements.len()];
        for ((cursor, placement), layout) in
            cursors.iter_mut().zip(self.kernel.placements.iter()).zip(layouts.clone())
        {
            let affine = |start: *mut u8| {
                let at = start.wrapping_offset(layout[0]);
                let first =
                    Cursor { at, row_step: layout[1], column_step: layout[2], gather_step: layout[3] };
                Cursor { at: first.element(row, column), ..first }
            };
            cursor.write(match placement.origin {
                Origin::Buffer(buffer) => affine(addresses.get(buffer)),
                Origin::Index | Origin::Limit(_) => affine(std::ptr::null_mut()),
                Origin::Accumulator(side) => {
                    let tile = tile.expect("only a kernel's body has accumulators");
                    let unit = placement.unit as isize;
                    let at = tile.data[side].cast_mut().cast();
                    Cursor {
                        at,
                        row_step: tile.row_stride as isize * unit,
                        column_step: unit,
                        gather_step: 0,
                    }
                }
            });
        }
        // SAFETY: there is a layout for each placement, so every cursor was written.
        let cursors = unsafe { cursors.assume_init_mut() };
        for (axis, &extent) in self.outer.iter().enumerate() {
            let index = (matrix % extent) as isize;
            matrix /= extent;
            for (cursor, layout) in cursors.iter_mut().zip(layouts.clone()) {
                cursor.at = cursor.at.wrapping_offset(layout[INNER_ENTRIES + axis].wrapping_mul(index));
            }
        }
        cursors
    }

    fn describe(&self, fault: Fault) -> Diagnostic {
        match (&self.kernel.placements[fault.limit].origin, check_index(fault.index, fault.size)) {
            (Origin::Limit(loc), Err(message)) => Diagnostic::at(loc, message),
            _ => unreachable!("a fault is an index that failed its check"),
        }
    }
}
