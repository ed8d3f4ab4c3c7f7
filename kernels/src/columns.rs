//! Reductions and running sums down the columns of matrices. They read whole rows, and keep a total for each column.

use std::ops::Range;

use crate::copy::ReadAsF32;
use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::view::AssertSync;
use crate::{Cpu, Matrices, Number, Pool};

/// The columns of one task, whose totals stay in the L1 cache.
const TASK_COLS: usize = 1024;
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

/// Some columns of one matrix. Whoever makes one vouches for the memory.
struct Strip<T> {
    from: *const T,
    to: *mut T,
    /// Between the rows of each.
    strides: [isize; 2],
    rows: usize,
    cols: usize,
}

impl Columns<'_> {
    /// Writes one row of f32 for each matrix.
    ///
    /// # Safety
    /// Every element of `x` is readable, and `result` is writable and overlaps nothing.
    pub unsafe fn fold(&self, fold: Fold, x: Matrices, result: Matrices, cpu: &Cpu, pool: &Pool) {
        self.each_strip([x, result], pool, &|strip| cpu.isa.dispatch((strip, fold)));
    }

    /// Writes the running sums, each element included.
    ///
    /// # Safety
    /// As for [`Columns::fold`], with elements of `T`.
    pub unsafe fn accumulate<T: Number>(&self, x: Matrices, result: Matrices, cpu: &Cpu, pool: &Pool) {
        if self.rows > 0 {
            self.each_strip([x, result], pool, &|strip: Strip<T>| cpu.isa.dispatch(strip));
        }
    }

    fn each_strip<T>(&self, views: [Matrices; 2], pool: &Pool, work: &(dyn Fn(Strip<T>) + Sync)) {
        let (matrices, across) = (self.batch.iter().product::<usize>(), self.cols.div_ceil(TASK_COLS));
        let operations = (matrices * self.cols.div_ceil(MAX_LANES)).saturating_mul(self.rows);
        // SAFETY: tasks write disjoint columns.
        let views = unsafe { AssertSync::new(views) };
        pool.run_sized(matrices * across, operations, &|task, _| {
            let col = task % across * TASK_COLS;
            let [from, to] =
                views.get().map(|view| view.matrix::<T>(self.batch, task / across).wrapping_add(col));
            let strides = views.get().map(|view| view.strides.row);
            work(Strip { from, to, strides, rows: self.rows, cols: TASK_COLS.min(self.cols - col) });
        });
    }
}

impl<T: Number> Kernel for Strip<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let step = |row: usize, col: usize, total: &mut T::Total| {
            let [from, to] = self.strides.map(|stride| row as isize * stride + col as isize);
            // SAFETY: the element lies in the strip.
            unsafe {
                self.to.offset(to).write_unaligned(self.from.offset(from).read_unaligned().accumulate(total))
            }
        };
        if self.cols == 1 {
            let mut total = T::Total::default();
            return (0..self.rows).for_each(|row| step(row, 0, &mut total));
        }
        let mut totals = [T::Total::default(); TASK_COLS];
        for row in 0..self.rows {
            for (col, total) in totals[..self.cols].iter_mut().enumerate() {
                step(row, col, total);
            }
        }
    }
}

impl Kernel for (Strip<f32>, Fold) {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // Each is a loop of its own.
        match self {
            (strip, Fold::Sum) => strip.fold(simd, Fold::Sum),
            (strip, Fold::Mean) => strip.fold(simd, Fold::Mean),
            (strip, Fold::Product) => strip.fold(simd, Fold::Product),
            (strip, Fold::Max) => strip.fold(simd, Fold::Max),
            (strip, Fold::Min) => strip.fold(simd, Fold::Min),
        }
    }
}

impl Fold {
    fn identity(self) -> f32 {
        match self {
            Fold::Sum | Fold::Mean => 0.0,
            Fold::Product => 1.0,
            Fold::Max => f32::NEG_INFINITY,
            Fold::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    fn combine<S: Simd>(self, simd: S, x: S::V, total: S::V) -> S::V {
        match self {
            Fold::Sum | Fold::Mean => simd.add(x, total),
            Fold::Product => simd.mul(x, total),
            Fold::Max => simd.select(simd.eq(x, x), simd.max(x, total), x),
            Fold::Min => simd.select(simd.eq(x, x), simd.min(x, total), x),
        }
    }
}

impl Strip<f32> {
    #[inline(always)]
    fn fold<S: Simd>(&self, simd: S, fold: Fold) {
        let (mut block, mut all) = ([fold.identity(); TASK_COLS], [fold.identity(); TASK_COLS]);
        let (block, all) = (block.as_mut_ptr(), all.as_mut_ptr());
        let divisor = simd.splat(if fold == Fold::Mean { self.rows as f32 } else { 1.0 });
        // SAFETY: the arrays hold whole vectors of the strip's columns.
        unsafe {
            for first in (0..self.rows).step_by(BAND) {
                let rows = first..self.rows.min(first + BAND);
                for col in (0..self.cols).step_by(S::LANES) {
                    let mut total = fold.combine(
                        simd,
                        self.band(simd, fold, rows.clone(), col),
                        simd.load(block.add(col)),
                    );
                    if rows.end.is_multiple_of(BLOCK) || rows.end == self.rows {
                        simd.store(all.add(col), fold.combine(simd, total, simd.load(all.add(col))));
                        total = simd.splat(fold.identity());
                    }
                    simd.store(block.add(col), total);
                }
            }
            for col in (0..self.cols).step_by(S::LANES) {
                let result = simd.div(simd.load(all.add(col)), divisor);
                simd.store_partial(self.to.add(col), S::LANES.min(self.cols - col), result);
            }
        }
    }

    /// One vector's total over some rows.
    #[inline(always)]
    unsafe fn band<S: Simd>(&self, simd: S, fold: Fold, rows: Range<usize>, col: usize) -> S::V {
        let (mut total, lanes) = (simd.splat(fold.identity()), S::LANES.min(self.cols - col));
        for row in rows {
            let from = self.from.wrapping_offset(row as isize * self.strides[0] + col as isize);
            // SAFETY: the caller's rows and column lie in the strip.
            total = fold.combine(simd, unsafe { f32::load_lanes(simd, from, lanes) }, total);
        }
        total
    }
}
