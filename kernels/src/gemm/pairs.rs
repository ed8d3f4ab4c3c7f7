//! Rounds A to pairs of `bf16`, once for all the tasks of a product.

use std::mem::MaybeUninit;

use super::GemmShape;
use super::plan::pairs_row_stride;
use crate::copy::{Target, copy_view};
use crate::simd::{Avx512, Avx512Bf16, Simd};
use crate::view::AssertSync;
use crate::{Pool, View};

const LANES: usize = Avx512::LANES;
/// The rows of a task: a whole square, if A must be transposed.
const TASK_ROWS: usize = LANES;
/// The columns that pass through the staging buffer at once.
const STAGED_COLS: usize = 16 * LANES;
/// Fetching a vector of A from L2, or from another core, takes about as long as this many multiply-adds.
const FETCH_COST: usize = 8;

/// Writes every row of the batch to `pairs`, [`pairs_row_stride`] apart. A zero completes an odd row.
///
/// # Safety
/// Every element of `a` is readable, and `pairs` has room for the rows.
pub(super) unsafe fn round(a: &View, shape: &GemmShape<'_>, pool: &Pool, pairs: *mut f32) {
    let unit = Avx512Bf16::detect().expect("pairs are packed only for a CPU that multiplies them");
    let GemmShape { batch, m, k, .. } = *shape;
    let (blocks, stride) = (m.div_ceil(TASK_ROWS), pairs_row_stride(k));
    let operations = (shape.rows() * k.div_ceil(LANES)).saturating_mul(FETCH_COST);
    // SAFETY: A is only read, and each task writes its own rows.
    let shared = unsafe { AssertSync::new((a, pairs)) };
    pool.run_sized(shape.rows() / m * blocks, operations, &|task, _| {
        let &(a, pairs) = shared.get();
        let (matrix, row) = (task / blocks, task % blocks * TASK_ROWS);
        let block = a.advanced(a.strides.batch_offset(batch, matrix) + a.strides.offset(row, 0));
        let to = pairs.wrapping_add((matrix * m + row) * stride);
        // SAFETY: the rows lie in A and in `pairs`.
        unsafe { round_block(unit, &block, [TASK_ROWS.min(m - row), k], to, stride) };
    });
}

unsafe fn round_block(unit: Avx512Bf16, block: &View, [rows, k]: [usize; 2], to: *mut f32, stride: usize) {
    if block.has_f32_rows() {
        // SAFETY: as in `round`.
        return unsafe { round_rows(unit, (block.data.cast(), block.strides.row), [rows, k], (to, stride)) };
    }
    let mut staging = MaybeUninit::<[f32; TASK_ROWS * STAGED_COLS]>::uninit();
    let staged = staging.as_mut_ptr().cast::<f32>();
    for col in (0..k).step_by(STAGED_COLS) {
        let (from, cols) = (block.advanced(block.strides.offset(0, col)), STAGED_COLS.min(k - col));
        // SAFETY: as in `round`; `staged` is written before it is read.
        unsafe {
            copy_view(unit.avx512(), &from, Target::scratch(staged, STAGED_COLS, rows, cols));
            round_rows(unit, (staged, STAGED_COLS as isize), [rows, cols], (to.add(col / 2), stride));
        }
    }
}

unsafe fn round_rows(
    unit: Avx512Bf16,
    (from, from_stride): (*const f32, isize),
    [rows, cols]: [usize; 2],
    (to, to_stride): (*mut f32, usize),
) {
    let simd = unit.avx512();
    let whole = cols / LANES * LANES;
    unit.vectorize(
        #[inline(always)]
        move || {
            for row in 0..rows {
                let from = from.wrapping_offset(row as isize * from_stride);
                let to = to.wrapping_add(row * to_stride).cast::<u16>();
                // SAFETY: as in `round`; nothing is read beyond `cols`, and rows of pairs are whole vectors.
                unsafe {
                    for col in (0..whole).step_by(LANES) {
                        simd.store_halves(to.add(col), unit.narrow(simd.load(from.wrapping_add(col))));
                    }
                    if whole < cols {
                        let rest = simd.load_partial(from.wrapping_add(whole), cols - whole);
                        simd.store_halves(to.add(whole), unit.narrow(rest));
                    }
                }
            }
        },
    );
}
