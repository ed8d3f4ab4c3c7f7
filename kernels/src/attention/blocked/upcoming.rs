//! The rows that a task needs next, which it prefetches while it multiplies. The rows of one head may lie far apart,
//! where no hardware prefetcher follows them.

use crate::attention::Matrix;
use crate::prefetch::{Ahead, CACHE_LINE};

const LINE_FLOATS: usize = CACHE_LINE / size_of::<f32>();

/// For some matrices: the first row that is needed, the stride, and the columns that are still to be fetched.
pub(super) struct Upcoming([(*const f32, isize, usize); 4]);

impl Upcoming {
    /// Each matrix comes with a row and a number of columns.
    ///
    /// # Safety
    /// It has that row.
    pub(super) unsafe fn new(needed: [(Matrix, usize, usize); 4]) -> Upcoming {
        // SAFETY: the caller's promise.
        Upcoming(needed.map(|(matrix, row, cols)| match unsafe { matrix.row(row) } {
            Some(start) => (start, matrix.stride, cols),
            None => (std::ptr::null(), 0, 0),
        }))
    }

    /// One cache line of a row, and the same line of the rows below it.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Ahead> {
        let (row, stride, cols) = self.0.iter_mut().find(|(_, _, cols)| *cols > 0)?;
        *cols = (*cols - 1) / LINE_FLOATS * LINE_FLOATS;
        Some(Ahead::lines(row.wrapping_add(*cols), stride.wrapping_mul(size_of::<f32>() as isize)))
    }
}
