//! Products of the types that the GEMMs lack. Each result is one chain of multiply-adds in the order of `k`.

use crate::simd::{Kernel, Simd};
use crate::view::AssertSync;
use crate::{Cpu, GemmShape, Isa, Matrices, Number, Pool, Strides};

const STRIP_ROWS: usize = 4;
const TASK_ROWS: usize = 16 * STRIP_ROWS;
/// The rows of B that are packed at once.
const DEPTH: usize = 96;

/// A block of rows by one panel of columns. Whoever makes one vouches for the memory.
struct Task<T> {
    /// Of A, B and the result.
    starts: [*mut T; 3],
    strides: [Strides; 3],
    sizes: [usize; 3],
}

/// As many 8-byte sums as fit in the registers.
const fn panel_cols(isa: Isa) -> usize {
    if matches!(isa, Isa::Avx512) { 32 } else { 8 }
}

impl GemmShape<'_> {
    /// Writes the products of `a` and `b` to `result`.
    ///
    /// # Safety
    /// Every element of the operands is a readable `T`, and `result` is writable and overlaps nothing.
    pub unsafe fn multiply<T: Number>(&self, [a, b, result]: [Matrices; 3], cpu: &Cpu, pool: &Pool) {
        let (&GemmShape { batch, m, k, n }, width) = (self, panel_cols(cpu.isa));
        let (blocks, panels) = (m.div_ceil(TASK_ROWS), n.div_ceil(width));
        let operations = (self.rows() * n.div_ceil(4)).saturating_mul(k);
        // SAFETY: tasks write disjoint parts of the result.
        let views = unsafe { AssertSync::new([a, b, result]) };
        pool.run_sized(batch.iter().product::<usize>() * blocks * panels, operations, &|task, _| {
            let (matrix, row, col) =
                (task / panels / blocks, task / panels % blocks * TASK_ROWS, task % panels * width);
            let (views, corners) = (views.get(), [[row, 0], [0, col], [row, col]]);
            let start = |index: usize| {
                let (view, [row, col]) = (views[index], corners[index]);
                view.matrix::<T>(batch, matrix).wrapping_offset(view.strides.offset(row, col))
            };
            cpu.isa.dispatch(Task {
                starts: std::array::from_fn(start),
                strides: views.map(|view| view.strides),
                sizes: [TASK_ROWS.min(m - row), k, width.min(n - col)],
            });
        });
    }
}

impl<T: Number> Kernel for Task<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        if const { matches!(S::ISA, Isa::Avx512) } {
            self.multiply::<S, { panel_cols(Isa::Avx512) }>();
        } else {
            self.multiply::<S, { panel_cols(Isa::Scalar) }>();
        }
    }
}

impl<T: Number> Task<T> {
    #[inline(always)]
    fn element(&self, view: usize, row: usize, col: usize) -> *mut T {
        self.starts[view].wrapping_offset(self.strides[view].offset(row, col))
    }

    #[inline(always)]
    fn multiply<S: Simd, const COLS: usize>(&self) {
        let [m, k, n] = self.sizes;
        let mut panel = [[T::default(); COLS]; DEPTH];
        let mut block = [[[T::default(); COLS]; STRIP_ROWS]; TASK_ROWS / STRIP_ROWS];
        for first in (0..k).step_by(DEPTH) {
            let panel = &mut panel[..DEPTH.min(k - first)];
            for (depth, row) in panel.iter_mut().enumerate() {
                for (col, value) in row[..n].iter_mut().enumerate() {
                    // SAFETY: it lies in B.
                    *value = unsafe { self.element(1, first + depth, col).read_unaligned() };
                }
            }
            for (strip, kept) in block[..m.div_ceil(STRIP_ROWS)].iter_mut().enumerate() {
                let mut sums = *kept;
                for (depth, b) in panel.iter().enumerate() {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: it lies in A, whose last row stands in for any that are missing.
                        let a = unsafe {
                            self.element(0, (strip * STRIP_ROWS + row).min(m - 1), first + depth)
                                .read_unaligned()
                        };
                        for (sum, &b) in sums.iter_mut().zip(b) {
                            *sum = a.multiply_add(b, *sum, S::FUSES);
                        }
                    }
                }
                *kept = sums;
            }
        }
        for (row, sums) in block.as_flattened()[..m].iter().enumerate() {
            for (col, &sum) in sums[..n].iter().enumerate() {
                // SAFETY: it lies in the result.
                unsafe { self.element(2, row, col).write_unaligned(sum) };
            }
        }
    }
}
