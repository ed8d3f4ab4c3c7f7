//! Where the rows of an attention's operands lie.

use std::ops::Range;

use crate::Strides;

/// The place of a row that a packed operand lacks. It reads as zeros, and is not written.
pub const ABSENT: u32 = u32::MAX;

/// A `[batch.., rows, cols]` tensor whose rows are contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    data: *const f32,
    strides: Strides,
    places: Option<(*const u32, usize)>,
}

impl Rows {
    /// Strides are in elements, and may be negative, or 0 to broadcast. `data` needs no alignment.
    ///
    /// # Panics
    /// If there are more than [`MAX_BATCH_RANK`](crate::MAX_BATCH_RANK) batch strides.
    pub fn new(data: *const f32, batch_strides: &[isize], row_stride: isize) -> Self {
        Rows { data, strides: Strides::new(batch_strides, row_stride, 1), places: None }
    }

    /// With row `i` at `places[length b + i]`, for index `b` of the last batch axis. The places of the rows that are
    /// present rise one by one. They count among the elements that a call reads.
    pub fn packed(self, places: *const u32, length: usize) -> Self {
        Rows { places: Some((places, length)), ..self }
    }

    /// Writes zeros to these `rows` of each matrix.
    ///
    /// # Safety
    /// Their first `cols` elements are writable.
    pub unsafe fn clear(&self, batch: &[usize], rows: Range<usize>, cols: usize) {
        for row in rows.take_while(|_| cols > 0) {
            for index in 0..batch.iter().product() {
                let start = self.matrix(batch, index).at(row, 0).cast_mut();
                // SAFETY: the caller's promise.
                unsafe { start.cast::<u8>().write_bytes(0, cols * size_of::<f32>()) };
            }
        }
    }

    pub(super) fn is_broadcast(&self, batch: &[usize], axis: usize) -> bool {
        self.strides.batch[axis] == 0 && !(self.places.is_some() && axis + 1 == batch.len())
    }

    pub(super) fn matrix(&self, batch: &[usize], index: usize) -> Matrix {
        let sequence = index % batch.last().unwrap_or(&1);
        Matrix {
            data: self.data.wrapping_offset(self.strides.batch_offset(batch, index)),
            stride: self.strides.row,
            places: self.places.map(|(places, length)| places.wrapping_add(sequence * length)),
        }
    }
}

/// One matrix of a batch of [`Rows`].
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    data: *const f32,
    pub(super) stride: isize,
    places: Option<*const u32>,
}

impl Matrix {
    /// An element, by the place of its row in memory.
    #[inline(always)]
    pub(super) fn at(&self, place: usize, col: usize) -> *const f32 {
        self.data.wrapping_offset(place as isize * self.stride + col as isize)
    }

    /// The start of a row, if it is present.
    ///
    /// # Safety
    /// The matrix has that many rows.
    #[inline(always)]
    pub(super) unsafe fn row(&self, row: usize) -> Option<*const f32> {
        // SAFETY: the caller's promise.
        match self.places.map(|places| unsafe { *places.add(row) }) {
            None => Some(self.at(row, 0)),
            Some(ABSENT) => None,
            Some(place) => Some(self.at(place as usize, 0)),
        }
    }

    /// The start of the first of some `rows`, if all are present, and so lie a stride apart.
    ///
    /// # Safety
    /// The matrix has them, and there is at least one.
    #[inline(always)]
    pub(super) unsafe fn run(&self, rows: &Range<usize>) -> Option<*const f32> {
        // SAFETY: the caller's promise.
        unsafe {
            let is_whole = self.places.is_none() || rows.clone().all(|row| self.row(row).is_some());
            self.row(rows.start).filter(|_| is_whole)
        }
    }

    /// `rows` without the absent ones at either end.
    ///
    /// # Safety
    /// The matrix has them.
    pub(super) unsafe fn trimmed(&self, rows: Range<usize>) -> Range<usize> {
        // SAFETY: the caller's promise.
        let mut present = rows.clone().filter(|&row| unsafe { self.row(row).is_some() });
        present.next().map_or(rows.start..rows.start, |first| first..present.next_back().unwrap_or(first) + 1)
    }
}
