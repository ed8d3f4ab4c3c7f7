//! Batched products whose right-hand sides are integers of up to 8 bits.
//!
//! A is first rewritten once for all tasks ([`rows`]). A [`task`] then computes one block of rows by one tile of
//! columns: it takes the weights a panel and a chunk at a time ([`panels`]), as they were [`packed`] if they were, and
//! multiplies each chunk with all of its rows on vectors ([`strips`]) or on the tile unit (`tiles`).
//!
//! The instructions see neither operand as it is given, but less a *base* that brings it into their range. Bases and
//! zero points are put right afterwards, from the sums of rows and columns. All of that is exact.

mod blocks;
mod packed;
mod panels;
mod plan;
mod rounding;
mod rows;
mod strips;
mod task;
#[cfg(target_arch = "x86_64")]
mod tiles;

use std::mem::MaybeUninit;

pub use blocks::{BlockShape, PackedBlocks, STRETCH, Stretch};
pub use packed::PackedBytes;
pub(crate) use strips::Unit;

use crate::view::AssertSync;
use crate::{ByteView, Cpu, GemmShape, MAX_BATCH_RANK, MAX_RHS, Output, Pool, View, scratch};
use plan::{Buffers, Plan};
use rows::Rows;
use task::Task;

/// Weights that share a scale come in multiples of this many, unless a column has only one scale.
pub const BLOCK_MULTIPLE: usize = 16;
/// The most activations that share a scale. Fewer would cost time, and more would let one outlier blur too many.
const MAX_BLOCK: usize = 128;

/// What is multiplied, and how. `block` is the number of neighbours in a column of B that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Integers by integers, into wrapping `i32` sums.
    Exact,
    /// A is rounded to 8 bits, with a scale for each few values of each row. Sums of whole blocks are `f32`.
    Rounded { block: usize },
    /// B is widened to `f32`.
    Widened { block: usize },
}

impl Method {
    /// The values along `k` that are taken together: a power of two that lies within one block of B.
    fn span(self, k: usize) -> usize {
        match self {
            Method::Rounded { block } | Method::Widened { block }
                if block < k || block == 2 * BLOCK_MULTIPLE =>
            {
                MAX_BLOCK.min(1 << block.trailing_zeros())
            }
            _ => MAX_BLOCK,
        }
    }

    /// The scratch memory that [`QuantizedGemm::run_together`] needs for `rhs_count` right-hand sides on a pool of
    /// `threads`. It is the same on every CPU.
    pub fn scratch_bytes(self, shape: &GemmShape<'_>, rhs_count: usize, threads: usize) -> usize {
        let own = Buffers::new(shape, rhs_count).floats * threads.max(1);
        own.saturating_add(Rows::floats(shape, self)).saturating_mul(size_of::<f32>())
    }
}

/// The left-hand side, `[batch.., m, k]`.
#[derive(Clone, Copy, Debug)]
pub enum Activations {
    /// For [`Method::Exact`]. `zero` is `[batch.., m, 1]`.
    Integers {
        values: ByteView,
        zero: ByteView,
    },
    Floats(View),
}

/// A right-hand side.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedRhs<'a> {
    pub values: Weights<'a>,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// `[batch.., k, n]`, packed as it is needed.
    View(ByteView),
    /// `[k, n]`, the same for the whole batch.
    Packed(&'a PackedBytes),
    /// The same, for [`Meaning::Own`]. The method's block is their group.
    Blocks(&'a PackedBlocks),
}

/// The number that a weight `w` stands for.
#[derive(Clone, Copy, Debug)]
pub enum Meaning {
    /// `w - zero`, for [`Method::Exact`]. `zero` is `[batch.., 1, n]`.
    Integer { zero: ByteView },
    /// `(w - zero) scale`. Both are `[batch.., blocks, n]`.
    Scaled { scale: View, zero: View },
    /// What its block says.
    Own,
}

/// One call.
#[derive(Clone, Copy)]
pub struct QuantizedGemm<'a> {
    pub shape: GemmShape<'a>,
    pub method: Method,
    pub a: Activations,
    /// 1 to [`MAX_RHS`] of them.
    pub rhs: &'a [QuantizedRhs<'a>],
    pub output: Output<'a>,
}

impl QuantizedGemm<'_> {
    /// Computes up to [`MAX_RHS`] products of one A in one parallel region, without allocating. On one CPU, each
    /// element's bits depend only on its row of A and its column of B.
    ///
    /// # Safety
    /// As for [`Gemm::run_together`](crate::Gemm::run_together), and the products have the same method.
    ///
    /// # Panics
    /// If `scratch` is not [aligned](crate::SCRATCH_ALIGN) or is smaller than [`Method::scratch_bytes`] for any of
    /// them, if an operand does not suit the method, if a packed matrix has another shape or instruction set, or if a
    /// documented limit is exceeded.
    pub unsafe fn run_together(
        gemms: &[QuantizedGemm<'_>],
        cpu: &Cpu,
        pool: &Pool,
        scratch: &mut [MaybeUninit<u8>],
    ) {
        assert!(gemms.len() <= MAX_RHS, "too many products");
        gemms.iter().for_each(|gemm| gemm.check(cpu));
        let plans: [_; MAX_RHS] = std::array::from_fn(|index| {
            let gemm = gemms.get(index).filter(|gemm| gemm.shape.rows() > 0 && gemm.shape.n > 0)?;
            Some((gemm, Plan::new(gemm, cpu, pool.threads())))
        });
        let planned = || plans.iter().flatten();
        let Some((largest, plan)) = planned().max_by_key(|(_, plan)| plan.buffers.floats) else { return };
        let bytes = largest.method.scratch_bytes(&largest.shape, largest.rhs.len(), pool.threads());
        let (scratch, own_floats) = (scratch::checked(scratch, bytes), plan.buffers.floats);
        // SAFETY: the caller's promise, and the scratch has room for the rows after the workers' parts.
        let rows =
            unsafe { Rows::new(largest, cpu, pool, scratch.wrapping_add(pool.threads() * own_floats)) };
        let tasks = planned().map(|(_, plan)| plan.tasks()).sum();
        let operations = planned().map(|(_, plan)| plan.vector_operations).fold(0, usize::saturating_add);
        // SAFETY: tasks write disjoint parts of the outputs, and workers disjoint parts of the scratch.
        let shared = unsafe { AssertSync::new((&plans, scratch, &rows)) };
        pool.run_sized(tasks, operations, &|mut index, worker| {
            let &(plans, scratch, rows) = shared.get();
            let scratch = scratch.wrapping_add(worker * own_floats);
            for (gemm, plan) in plans.iter().flatten() {
                if index < plan.tasks() {
                    // SAFETY: the caller's promise; the scratch was checked, and this part is the worker's own.
                    return cpu.isa.dispatch(unsafe { Task::new(gemm, plan, rows, index, worker, scratch) });
                }
                index -= plan.tasks();
            }
        });
    }

    fn check(&self, cpu: &Cpu) {
        self.output.check(self.rhs.len());
        assert!(self.shape.batch.len() <= MAX_BATCH_RANK, "too many batch dimensions");
        let is_exact = self.method == Method::Exact;
        assert_eq!(matches!(self.a, Activations::Integers { .. }), is_exact, "the left-hand side's type");
        assert!(self.method.span(self.shape.k) >= BLOCK_MULTIPLE, "the size of a block");
        for rhs in self.rhs {
            assert_eq!(matches!(rhs.meaning, Meaning::Integer { .. }), is_exact, "the weights' meaning");
            assert_eq!(matches!(rhs.meaning, Meaning::Own), self.has_blocks(), "the weights' meaning");
            let packed_for = match (rhs.values, self.method) {
                (Weights::View(_), _) => continue,
                (Weights::Packed(matrix), _) => (matrix.shape(), matrix.isa),
                (Weights::Blocks(matrix), Method::Rounded { block } | Method::Widened { block })
                    if block == matrix.blocks.group =>
                {
                    (matrix.sizes, matrix.isa)
                }
                (Weights::Blocks(_), _) => panic!("the method does not suit the blocks"),
            };
            assert_eq!(packed_for, ([self.shape.k, self.shape.n], cpu.isa), "what the matrix was packed for");
        }
    }

    fn has_blocks(&self) -> bool {
        self.rhs.iter().any(|rhs| matches!(rhs.values, Weights::Blocks(_)))
    }

    /// Whether A is rounded so coarsely that no weights can saturate a pair. Blocks are mostly narrow enough themselves.
    fn limits_pairs(&self) -> bool {
        self.method != Method::Exact && !self.has_blocks()
    }
}
