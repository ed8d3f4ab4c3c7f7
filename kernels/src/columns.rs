//! Reductions and running sums down the columns of matrices. They read whole rows, and keep a total for each column.

use std::marker::PhantomData;
use std::ops::Range;

use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::view::AssertSync;
use crate::{Cpu, Matrices, Number, Pool};

/// The columns of one task, whose totals stay in the L1 cache.
const TASK_COLS: usize = 1024;
/// Small matrices share a task, up to about this many elements.
const TASK_ELEMENTS: usize = 8192;
/// A row below this length leaves too much of a vector loop to its tail.
const SHORT_ROW: usize = 64;
/// The rows that are combined in registers before they join the totals.
const BAND: usize = 8;
/// The rows that make one term of the result, which keeps the rounding of a long sum small.
const BLOCK: usize = 64 * BAND;

/// `[batch.., rows, cols]`, with a row's elements adjacent.
#[derive(Clone, Copy, Debug)]
pub struct Columns<'a> {
    pub batch: &'a [usize],
    pub rows: usize,
    pub cols: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Mean,
    Product,
    /// NaN if any element is.
    Max,
    Min,
}

/// Some columns of some matrices. Whoever makes one vouches for the memory.
struct Strip<'a, T> {
    /// The operand and the result, from the strip's first column.
    views: [Matrices; 2],
    shape: Columns<'a>,
    matrices: Range<usize>,
    elem: PhantomData<T>,
}

impl Columns<'_> {
    /// Writes one row for each matrix.
    ///
    /// # Safety
    /// Every element of `x` is a readable `T`, and `result` is writable and overlaps nothing.
    pub unsafe fn fold<T: Number>(&self, fold: Fold, x: Matrices, result: Matrices, cpu: &Cpu, pool: &Pool) {
        self.each_strip([x, result], pool, &|strip: Strip<'_, T>| cpu.isa.dispatch((strip, fold)));
    }

    /// Writes the running sums, each element included.
    ///
    /// # Safety
    /// As for [`Columns::fold`].
    pub unsafe fn accumulate<T: Number>(&self, x: Matrices, result: Matrices, cpu: &Cpu, pool: &Pool) {
        if self.rows > 0 {
            self.each_strip([x, result], pool, &|strip: Strip<'_, T>| cpu.isa.dispatch(strip));
        }
    }

    fn each_strip<T>(&self, views: [Matrices; 2], pool: &Pool, work: &(dyn Fn(Strip<'_, T>) + Sync)) {
        let (count, across) = (self.batch.iter().product::<usize>(), self.cols.div_ceil(TASK_COLS));
        let operations = (count * self.cols.div_ceil(MAX_LANES)).saturating_mul(self.rows);
        let together = TASK_ELEMENTS.div_ceil(self.rows.saturating_mul(self.cols).max(1));
        // SAFETY: tasks write disjoint columns.
        let views = unsafe { AssertSync::new(views) };
        pool.run_sized(count.div_ceil(together) * across, operations, &|task, _| {
            let (first, col) = (task / across * together, task % across * TASK_COLS);
            let moved =
                |view: Matrices| Matrices { data: view.data.wrapping_add(col * size_of::<T>()), ..view };
            work(Strip {
                views: views.get().map(moved),
                shape: Columns { cols: TASK_COLS.min(self.cols - col), ..*self },
                matrices: first..count.min(first + together),
                elem: PhantomData,
            });
        });
    }
}

impl<T> Strip<'_, T> {
    /// Where each matrix starts, in the operand and in the result.
    #[inline(always)]
    fn starts(&self) -> impl Iterator<Item = [*mut T; 2]> {
        self.matrices
            .clone()
            .map(|index| self.views.each_ref().map(|view| view.matrix(self.shape.batch, index)))
    }
}

impl<T: Number> Kernel for Strip<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let (Columns { rows, cols, .. }, strides) = (self.shape, self.views.map(|view| view.strides.row));
        let mut totals = [T::Total::default(); TASK_COLS];
        for [from, to] in self.starts() {
            let step = |row: usize, col: usize, total: &mut T::Total| {
                let [read, written] = strides.map(|stride| row as isize * stride + col as isize);
                // SAFETY: the element lies in the strip.
                unsafe {
                    to.offset(written).write_unaligned(from.offset(read).read_unaligned().accumulate(total))
                }
            };
            if cols == 1 {
                let mut total = T::Total::default();
                (0..rows).for_each(|row| step(row, 0, &mut total));
                continue;
            }
            totals[..cols].fill(T::Total::default());
            for row in 0..rows {
                for (col, total) in totals[..cols].iter_mut().enumerate() {
                    step(row, col, total);
                }
            }
        }
    }
}

impl<T: Number> Kernel for (Strip<'_, T>, Fold) {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        // Each is a loop of its own.
        match self {
            (strip, fold @ (Fold::Sum | Fold::Mean)) => strip.fold(Fold::Sum, fold == Fold::Mean),
            (strip, Fold::Product) => strip.fold(Fold::Product, false),
            (strip, Fold::Max) => strip.fold(Fold::Max, false),
            (strip, Fold::Min) => strip.fold(Fold::Min, false),
        }
    }
}

impl<T: Number> Strip<'_, T> {
    #[inline(always)]
    fn fold(&self, fold: Fold, divides: bool) {
        let (Columns { rows, cols, .. }, stride) = (self.shape, self.views[0].strides.row);
        // Short rows that lie end to end are read several at a time, as one row of whole vectors.
        let is_short = stride == cols as isize && cols < SHORT_ROW;
        let joined = if is_short {
            (SHORT_ROW >> cols.trailing_zeros()).min(TASK_COLS / cols).min(rows.max(1))
        } else {
            1
        };
        let (mut block, mut all) = ([T::default(); TASK_COLS], [T::default(); TASK_COLS]);
        let (block, all) = (&mut block[..joined * cols], &mut all[..joined * cols]);
        for [from, to] in self.starts() {
            let row = |row: usize| from.wrapping_offset((row * joined) as isize * stride).cast_const();
            let whole = rows / joined;
            all.fill(T::identity(fold));
            // SAFETY: each row lies in the strip, as does the result.
            unsafe {
                for first in (0..whole).step_by(BLOCK) {
                    let end = whole.min(first + BLOCK);
                    let banded = end - (end - first) % BAND;
                    block.fill(T::identity(fold));
                    for first in (first..banded).step_by(BAND) {
                        join::<T, BAND>(fold, block, std::array::from_fn(|at| row(first + at)));
                    }
                    for at in banded..end {
                        join(fold, block, [row(at)]);
                    }
                    join(fold, all, [block.as_ptr()]);
                }
                join(fold, &mut all[..rows % joined * cols], [row(whole)]);
                let mut parts = joined;
                while parts > 1 {
                    let (kept, rest) = all[..parts * cols].split_at_mut(parts.div_ceil(2) * cols);
                    join(fold, &mut kept[..rest.len()], [rest.as_ptr()]);
                    parts = parts.div_ceil(2);
                }
                for (col, total) in all[..cols].iter().enumerate() {
                    to.add(col).write_unaligned(if divides { total.mean(rows) } else { *total });
                }
            }
        }
    }
}

/// Combines `rows`, which are as long as `totals`, into those.
#[inline(always)]
unsafe fn join<T: Number, const N: usize>(fold: Fold, totals: &mut [T], rows: [*const T; N]) {
    for (col, total) in totals.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        let element = |row: *const T| unsafe { row.add(col).read_unaligned() };
        let mut band = element(rows[0]);
        for &row in &rows[1..] {
            band = band.combine(fold, element(row));
        }
        *total = total.combine(fold, band);
    }
}
