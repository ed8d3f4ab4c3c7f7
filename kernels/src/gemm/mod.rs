//! Batched matrix multiplication: `C_i[batch.., m, n] = A[batch.., m, k] * B_i[batch.., k, n]`.
//!
//! A task computes one block of rows by one tile of columns. It walks down B in chunks that stay in
//! the cache, multiplies each chunk with every strip of its rows, and meanwhile prefetches the next.
//! A is read in place, unless B is in pairs of `bf16`, for which it is first rounded to such pairs too.

mod output;
mod packed;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod plan;
mod task;

use std::mem::MaybeUninit;

pub(crate) use output::Finished;
pub use output::{Output, Tile};
pub use packed::{PackedMatrix, Packer};

use crate::microkernel::Encoding;
use crate::view::AssertSync;
use crate::{Cpu, MAX_BATCH_RANK, Pool, View, scratch};
use plan::{Buffers, Plan, pairs_row_stride};
use task::Task;

/// The most right-hand sides that can share one A.
pub const MAX_RHS: usize = 4;

/// How exactly a product with packed weights is computed. Sums are always `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// No operand is rounded.
    #[default]
    F32,
    /// `f32` weights are rounded to `bf16`, to nearest with ties to even. Where the CPU
    /// [multiplies `bf16`](Cpu::multiplies_bf16), the A of `f32` and `bf16` weights is rounded too, and
    /// subnormal numbers count as zero.
    Bf16,
    /// Weights that are worth it are [rounded to 8 bits](Packer::round), and so is their A. Others are as for `F32`.
    Int8,
}

/// The sizes of a product. Any may be 0.
#[derive(Clone, Copy, Debug)]
pub struct GemmShape<'a> {
    /// At most [`MAX_BATCH_RANK`] dimensions.
    pub batch: &'a [usize],
    pub m: usize,
    pub k: usize,
    pub n: usize,
}

impl GemmShape<'_> {
    /// The scratch memory that [`Gemm::run`] needs for `rhs_count` right-hand sides, some of them packed
    /// at `precision`, on a pool of `threads`. It is the same on every CPU, and never shrinks when a
    /// size grows.
    pub fn scratch_bytes(&self, rhs_count: usize, precision: Precision, threads: usize) -> usize {
        let own = Buffers::new(self, rhs_count).floats * threads.max(1);
        let pairs = match precision {
            Precision::F32 | Precision::Int8 => 0,
            Precision::Bf16 => self.rows().saturating_mul(pairs_row_stride(self.k)),
        };
        own.saturating_add(pairs).saturating_mul(size_of::<f32>())
    }

    /// The rows of A in the whole batch.
    pub(crate) fn rows(&self) -> usize {
        self.batch.iter().fold(self.m, |rows, &size| rows.saturating_mul(size))
    }
}

/// A right-hand side.
#[derive(Clone, Copy, Debug)]
pub enum Rhs<'a> {
    /// `[batch.., k, n]`, packed as it is needed.
    View(View),
    /// `[k, n]`, the same for the whole batch.
    Packed(&'a PackedMatrix),
}

impl Rhs<'_> {
    /// How the microkernel finds it.
    fn encoding(&self) -> Encoding {
        match self {
            Rhs::View(_) => Encoding::F32,
            Rhs::Packed(matrix) => matrix.encoding,
        }
    }
}

/// One call: the operands of a product, which accumulates in `f32`.
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub shape: GemmShape<'a>,
    pub a: View,
    /// 1 to [`MAX_RHS`] of them.
    pub rhs: &'a [Rhs<'a>],
    pub output: Output<'a>,
}

impl Gemm<'_> {
    /// Computes the product without allocating. On one CPU, each element's bits depend
    /// only on its row of A and its column of B, not on the thread count, the layouts or the other sizes.
    ///
    /// # Safety
    /// Every element of the views is readable. The output is writable, and neither it nor what the
    /// epilogue writes overlaps an operand.
    ///
    /// # Panics
    /// If `scratch` is not [aligned](crate::SCRATCH_ALIGN) or is smaller than
    /// [`GemmShape::scratch_bytes`], if a packed matrix has another shape or instruction set, or if a
    /// documented limit is exceeded.
    pub unsafe fn run(&self, cpu: &Cpu, pool: &Pool, scratch: &mut [MaybeUninit<u8>]) {
        // SAFETY: the caller's promise.
        unsafe { Gemm::run_together(std::slice::from_ref(self), cpu, pool, scratch) }
    }

    /// Computes up to [`MAX_RHS`] products of one A in one parallel region, each as [`Gemm::run`] would.
    /// The scratch must be enough for each.
    ///
    /// # Safety
    /// As for [`Gemm::run`]. The products have the same `a` and the same sizes apart from `n`, and none writes what
    /// another touches.
    pub unsafe fn run_together(gemms: &[Gemm<'_>], cpu: &Cpu, pool: &Pool, scratch: &mut [MaybeUninit<u8>]) {
        assert!(gemms.len() <= MAX_RHS, "too many products");
        gemms.iter().for_each(|gemm| gemm.check(cpu));
        let plans: [_; MAX_RHS] = std::array::from_fn(|index| {
            let gemm = gemms.get(index).filter(|gemm| gemm.shape.rows() > 0 && gemm.shape.n > 0)?;
            Some((gemm, Plan::new(gemm, cpu, pool.threads())))
        });
        let planned = || plans.iter().flatten();
        // The one that needs the most scratch.
        let Some((largest, plan)) = planned().max_by_key(|(_, plan)| plan.buffers.floats) else { return };
        let in_pairs =
            planned().flat_map(|(gemm, _)| gemm.rhs).any(|rhs| rhs.encoding() == Encoding::Bf16Pairs);
        let precision = if in_pairs { Precision::Bf16 } else { Precision::F32 };
        let scratch = scratch::checked(
            scratch,
            largest.shape.scratch_bytes(largest.rhs.len(), precision, pool.threads()),
        );
        let own_floats = plan.buffers.floats;
        let a_pairs = scratch.wrapping_add(pool.threads() * own_floats);
        #[cfg(target_arch = "x86_64")]
        if in_pairs {
            // SAFETY: the caller's promise, and the scratch has room for the pairs after the workers' parts.
            unsafe { pairs::round(&largest.a, &largest.shape, pool, a_pairs) };
        }
        let tasks = planned().map(|(_, plan)| plan.tasks()).sum();
        let operations = planned().map(|(_, plan)| plan.vector_operations).fold(0, usize::saturating_add);
        // SAFETY: tasks write disjoint parts of the outputs, and workers disjoint parts of the scratch.
        let shared = unsafe { AssertSync::new((&plans, scratch, a_pairs)) };
        pool.run_sized(tasks, operations, &|mut index, worker| {
            let &(plans, scratch, a_pairs) = shared.get();
            let scratch = scratch.wrapping_add(worker * own_floats);
            for (gemm, plan) in plans.iter().flatten() {
                if index < plan.tasks() {
                    // SAFETY: the caller's promise; the scratch was checked, and this part is the worker's own.
                    return cpu
                        .isa
                        .dispatch(unsafe { Task::new(gemm, plan, index, worker, scratch, a_pairs) });
                }
                index -= plan.tasks();
            }
        });
    }

    fn check(&self, cpu: &Cpu) {
        self.output.check(self.rhs.len());
        assert!(self.shape.batch.len() <= MAX_BATCH_RANK, "too many batch dimensions");
        for rhs in self.rhs {
            if let Rhs::Packed(matrix) = rhs {
                assert_eq!(matrix.shape(), [self.shape.k, self.shape.n], "the packed matrix's shape");
                assert_eq!(matrix.isa, cpu.isa, "the packed matrix's instruction set");
            }
        }
    }
}
