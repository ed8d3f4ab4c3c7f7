//! Where the results of a product go.

use std::ops::Range;
use std::ptr::null;

use super::{GemmShape, MAX_RHS};
use crate::Strides;
use crate::copy::{Target, copy_block};
use crate::simd::Simd;

/// Where the results go. Those of a product of integers are `i32`, behind the same pointers.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// Into a `[batch.., m, n]` tensor, whose elements are all distinct. Takes one right-hand side.
    Store { data: *mut f32, strides: Strides },
    /// To a function, which sees each element in exactly one tile, on any worker and in any order.
    Epilogue(&'a (dyn Fn(&Tile) + Sync)),
}

/// A finished part of one matrix of the batch. That of a GEMM has up to 24 rows of up to 64 columns.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// The matrix's row-major index among the batch dimensions.
    pub batch: usize,
    pub row0: usize,
    /// In a GEMM, a multiple of 64.
    pub col0: usize,
    pub rows: usize,
    pub cols: usize,
    /// The tile's first element for each right-hand side, then nulls; valid during the call.
    /// In a GEMM, rows are 64-byte aligned.
    pub data: [*const f32; MAX_RHS],
    /// In elements.
    pub row_stride: usize,
    /// The pool's worker that makes the call.
    pub worker: usize,
}

/// Finished sums in a worker's scratch, which may span several matrices of the batch.
pub(crate) struct Finished {
    /// Counted through the batch.
    pub(crate) rows: Range<usize>,
    pub(crate) cols: Range<usize>,
    /// Those of the first right-hand side.
    pub(crate) sums: *const f32,
    pub(crate) row_stride: usize,
    pub(crate) rhs_stride: usize,
    pub(crate) rhs_count: usize,
    pub(crate) worker: usize,
}

impl Output<'_> {
    pub(crate) fn check(&self, rhs_count: usize) {
        let most = if matches!(self, Output::Store { .. }) { 1 } else { MAX_RHS };
        assert!((1..=most).contains(&rhs_count), "this output takes 1 to {most} right-hand sides");
    }

    /// Hands on the sums, as one tile for each matrix that they lie in.
    ///
    /// # Safety
    /// The sums are readable, and their place in the output is the caller's alone.
    pub(crate) unsafe fn emit<S: Simd>(&self, simd: S, shape: &GemmShape<'_>, finished: &Finished) {
        let Finished { rows, cols, sums, row_stride, rhs_stride, rhs_count, worker } = finished;
        let mut row = rows.start;
        while row < rows.end {
            let first = sums.wrapping_add((row - rows.start) * row_stride);
            let data = |rhs| if rhs < *rhs_count { first.wrapping_add(rhs * rhs_stride) } else { null() };
            let (batch, row0) = (row / shape.m, row % shape.m);
            let tile = Tile {
                batch,
                row0,
                col0: cols.start,
                rows: (rows.end - row).min(shape.m - row0),
                cols: cols.len(),
                data: std::array::from_fn(data),
                row_stride: *row_stride,
                worker: *worker,
            };
            match self {
                Output::Epilogue(epilogue) => epilogue(&tile),
                Output::Store { data, strides } => {
                    let offset = strides.batch_offset(shape.batch, batch) + strides.offset(row0, cols.start);
                    // SAFETY: the caller's promise.
                    unsafe { store(simd, &tile, data.wrapping_offset(offset), strides) }
                }
            }
            row += tile.rows;
        }
    }
}

unsafe fn store<S: Simd>(simd: S, tile: &Tile, data: *mut f32, strides: &Strides) {
    let Tile { rows, cols, data: [sums, ..], row_stride, .. } = *tile;
    let target = |row_stride, rows, cols| Target { data, row_stride, rows, cols, padded: false };
    // SAFETY: as in `emit`.
    unsafe {
        if strides.col == 1 {
            copy_block(simd, sums, [row_stride as isize, 1], target(strides.row, rows, cols));
        } else if strides.row == 1 {
            copy_block(simd, sums, [1, row_stride as isize], target(strides.col, cols, rows));
        } else {
            for row in 0..rows {
                for col in 0..cols {
                    data.offset(strides.offset(row, col)).write_unaligned(*sums.add(row * row_stride + col));
                }
            }
        }
    }
}
