//! The left-hand side, rewritten once for all the tasks of a product.

use std::slice::from_raw_parts;

use super::panels::DEPTH_MULTIPLE;
use super::plan::MAX_STRIP_ROWS;
use super::rounding::{largest_magnitude, rounded, scale_to};
use super::{Activations, BLOCK_MULTIPLE, MAX_BLOCK, Method, QuantizedGemm, Unit};
use crate::copy::{Target, copy_view};
use crate::prefetch::CACHE_LINE;
use crate::simd::{Kernel, Simd};
use crate::view::AssertSync;
use crate::{ByteView, Cpu, GemmShape, Pool, View};

const TASK_ROWS: usize = 16;
/// Fetching a vector of A from L2, or from another core, takes about as long as this many multiply-adds.
const FETCH_COST: usize = 8;

/// What the sums of a row need, to become results.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Terms<T> {
    /// The zero point of integers, less their base. The scale of a span that was rounded.
    pub(super) unit: T,
    /// The sum of what the values stand for.
    pub(super) sum: T,
}

/// Every row of the batch as signed bytes, or for [`Method::Widened`] as floats; and then a strip of zeros.
///
/// Each row has its [`Terms`], of which a rounded one has more: first one for each span, and then one for all of it.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    values: *mut u8,
    /// In bytes.
    pub(super) stride: usize,
    terms: *mut Terms<f32>,
    pub(super) terms_per_row: usize,
}

impl Rows {
    fn layout(shape: &GemmShape<'_>, method: Method, start: *mut f32) -> (Rows, usize) {
        let depth = shape.k.next_multiple_of(DEPTH_MULTIPLE);
        let (bytes, spans) = match method {
            Method::Exact => (depth, 0),
            Method::Rounded { .. } => (depth, depth.div_ceil(method.span(shape.k))),
            Method::Widened { .. } => (depth * size_of::<f32>(), 0),
        };
        // With an odd number of cache lines, the rows of a strip do not compete for one set of the cache.
        let (stride, terms_per_row) = (bytes | CACHE_LINE, spans + 1);
        let rows = shape.rows().saturating_add(MAX_STRIP_ROWS);
        let terms = start.wrapping_byte_add(rows.saturating_mul(stride)).cast();
        let bytes = rows.saturating_mul(stride + terms_per_row * size_of::<Terms<f32>>());
        (Rows { values: start.cast(), stride, terms, terms_per_row }, bytes / size_of::<f32>())
    }

    /// The memory that they take up.
    pub(super) fn floats(shape: &GemmShape<'_>, method: Method) -> usize {
        Rows::layout(shape, method, std::ptr::null_mut()).1
    }

    /// # Safety
    /// Every element of A is readable, and `start` has room for [`Rows::floats`].
    pub(super) unsafe fn new(gemm: &QuantizedGemm<'_>, cpu: &Cpu, pool: &Pool, start: *mut f32) -> Rows {
        let (rows, count) = (Rows::layout(&gemm.shape, gemm.method, start).0, gemm.shape.rows());
        // A single row is a strip of its own.
        let spare = if count > 1 { MAX_STRIP_ROWS } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            rows.values(count).write_bytes(0, spare * rows.stride);
            rows.terms::<f32>(count).write_bytes(0, spare * rows.terms_per_row);
        }
        let operations = (count * gemm.shape.k.div_ceil(cpu.lanes())).saturating_mul(FETCH_COST);
        let limits_pairs = Unit::saturates(cpu) && gemm.limits_pairs();
        // SAFETY: A is only read, and each task writes its own rows.
        let shared = unsafe { AssertSync::new((gemm, rows)) };
        pool.run_sized(count.div_ceil(TASK_ROWS), operations, &|task, _| {
            let &(gemm, rows) = shared.get();
            cpu.isa.dispatch(Rewrite { gemm, rows, first: task * TASK_ROWS, limits_pairs });
        });
        rows
    }

    #[inline]
    pub(super) fn values(&self, row: usize) -> *mut u8 {
        self.values.wrapping_add(row * self.stride)
    }

    /// `T` is `i32` for [`Method::Exact`], and else `f32`.
    #[inline]
    pub(super) fn terms<T>(&self, row: usize) -> *mut Terms<T> {
        self.terms.wrapping_add(row * self.terms_per_row).cast()
    }
}

/// One task of [`Rows::new`], whose caller vouches for the memory.
struct Rewrite<'a> {
    gemm: &'a QuantizedGemm<'a>,
    rows: Rows,
    first: usize,
    /// Whether the magnitudes of two neighbours must sum to 128 at most, so that no weights can make them saturate.
    limits_pairs: bool,
}

impl Kernel for Rewrite<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let GemmShape { batch, m, k, .. } = self.gemm.shape;
        for row in self.first..self.gemm.shape.rows().min(self.first + TASK_ROWS) {
            let offset =
                |strides: &crate::Strides| strides.batch_offset(batch, row / m) + strides.offset(row % m, 0);
            // SAFETY: the row lies in A, and its place is this task's alone.
            unsafe {
                match (&self.gemm.a, self.gemm.method) {
                    (Activations::Integers { values, zero }, _) => {
                        let zero = zero.get(offset(&zero.strides));
                        self.shift(row, &values.advanced(offset(&values.strides)), zero);
                    }
                    (Activations::Floats(view), Method::Widened { .. }) => {
                        let to = Target::scratch(self.rows.values(row).cast(), 0, 1, k);
                        copy_view(simd, &view.advanced(offset(&view.strides)), to);
                    }
                    (Activations::Floats(view), method) => {
                        let from = view.advanced(offset(&view.strides));
                        match method.span(k) {
                            BLOCK_MULTIPLE => self.round::<S, BLOCK_MULTIPLE>(simd, row, &from),
                            32 => self.round::<S, 32>(simd, row, &from),
                            64 => self.round::<S, 64>(simd, row, &from),
                            _ => self.round::<S, MAX_BLOCK>(simd, row, &from),
                        }
                    }
                }
            }
        }
    }
}

impl Rewrite<'_> {
    /// Copies a row of integers, less the base that makes them signed.
    #[inline(always)]
    unsafe fn shift(&self, row: usize, from: &ByteView, zero: i32) {
        let (k, base) = (self.gemm.shape.k, if from.is_signed { 0 } else { 128 });
        // SAFETY: as in `run`; the row is written before it is borrowed.
        unsafe {
            let to = self.rows.values(row);
            match from.strides.col {
                1 => (0..k).for_each(|col| to.add(col).write(*from.data.add(col) ^ base)),
                step => {
                    (0..k).for_each(|col| to.add(col).write(*from.data.offset(col as isize * step) ^ base))
                }
            }
            to.add(k).write_bytes(0, k.next_multiple_of(DEPTH_MULTIPLE) - k);
            let unit = zero - i32::from(base);
            let sum = sum_of(from_raw_parts(to.cast(), k)).wrapping_sub(unit.wrapping_mul(k as i32));
            self.rows.terms(row).write(Terms { unit, sum });
        }
    }

    /// Rounds a row of floats, each `SPAN` of them by their own scale.
    #[inline(always)]
    unsafe fn round<S: Simd, const SPAN: usize>(&self, simd: S, row: usize, from: &View) {
        let (k, terms) = (self.gemm.shape.k, self.rows.terms::<f32>(row));
        let (depth, mut total) = (k.next_multiple_of(DEPTH_MULTIPLE), 0.0);
        // SAFETY: as in `run`.
        unsafe {
            for (span, col) in (0..depth).step_by(SPAN).enumerate() {
                let (from, count) =
                    (from.advanced(from.strides.offset(0, col)), k.saturating_sub(col).min(SPAN));
                let values = if count == SPAN && from.has_f32_rows() {
                    from.data.cast::<[f32; SPAN]>().read_unaligned()
                } else {
                    let mut values = [0.0; SPAN];
                    copy_view(
                        simd,
                        &from,
                        Target { padded: false, ..Target::scratch(values.as_mut_ptr(), 0, 1, count) },
                    );
                    values
                };
                let mut unit = match self.limits_pairs {
                    true => values
                        .chunks_exact(2)
                        .map(|pair| pair[0].abs() + pair[1].abs())
                        .fold(0.0, largest_magnitude),
                    false => values.iter().copied().fold(0.0, largest_magnitude),
                };
                let factor = scale_to(&mut unit);
                let mut integers = [0; SPAN];
                integers
                    .iter_mut()
                    .zip(&values)
                    .for_each(|(integer, value)| *integer = rounded(value * factor));
                let to = self.rows.values(row).add(col).cast::<i8>();
                match depth - col >= SPAN {
                    true => to.cast::<[i8; SPAN]>().write(integers),
                    false => to.copy_from_nonoverlapping(integers.as_ptr(), DEPTH_MULTIPLE.min(SPAN)),
                }
                let sum = sum_of(&integers) as f32 * unit;
                terms.add(span).write(Terms { unit, sum });
                total += sum;
            }
            terms.add(self.rows.terms_per_row - 1).write(Terms { unit: 1.0, sum: total });
        }
    }
}

#[inline(always)]
fn sum_of(integers: &[i8]) -> i32 {
    integers.iter().fold(0, |sum, &integer| sum.wrapping_add(integer.into()))
}
