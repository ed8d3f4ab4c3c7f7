//! The rows that a task needs next, which it prefetches while it multiplies. The rows of one head may lie far apart,
//! where no hardware prefetcher follows them.

use crate::attention::Matrix;
use crate::prefetch::{Ahead, CACHE_LINE};

const LINE_FLOATS: usize = CACHE_LINE / size_of::<f32>();

/// For some matrices: the first row that is needed, and the columns that are still to be fetched.
pub(super) struct Upcoming(pub(super) [(Matrix, usize, usize); 4]);

impl Upcoming {
    /// One cache line of a row, and the same line of the rows below it.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Ahead> {
        let (matrix, row, cols) = self.0.iter_mut().find(|(_, _, cols)| *cols > 0)?;
        *cols = (*cols - 1) / LINE_FLOATS * LINE_FLOATS;
        Some(Ahead::lines(matrix.at(*row, *cols), matrix.stride.wrapping_mul(size_of::<f32>() as isize)))
    }
}
