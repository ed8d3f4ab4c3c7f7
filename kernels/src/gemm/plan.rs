//! How a product is cut into tasks and chunks.

use std::ops::Range;

use super::{Gemm, GemmShape, MAX_RHS, Rhs};
use crate::Cpu;
use crate::microkernel::{MAX_PANEL_COLS, STRIP_ROWS};
use crate::scratch::Layout;
use crate::simd::MAX_LANES;
use crate::split::EvenSplit;

/// The columns of a task, and of the tiles that it hands out.
pub(super) const TILE_COLS: usize = MAX_PANEL_COLS;
pub(super) const TILE_STRIPS: usize = 4;
const MAX_BLOCK_ROWS: usize = 264;
const MAX_CHUNK_DEPTH: usize = 768;
/// Fetching a chunk of B takes about as long as multiplying it with this many rows.
const FETCH_COST_IN_ROWS: usize = 12;

/// Offsets into one worker's scratch, in floats.
pub(super) struct Buffers {
    /// A task's sums, [`TILE_COLS`] to a row, for each right-hand side in turn.
    pub(super) sums: usize,
    pub(super) sums_per_rhs: usize,
    /// A tile's rows of a chunk of A, where it needs converting.
    pub(super) a: usize,
    /// A chunk of B, where it needs packing.
    pub(super) b: usize,
    pub(super) floats: usize,
}

impl Buffers {
    pub(super) fn new(shape: &GemmShape<'_>, rhs_count: usize) -> Buffers {
        let (rows, depth) = (shape.rows(), shape.k.min(MAX_CHUNK_DEPTH));
        let sums_per_rhs = rows.min(MAX_BLOCK_ROWS) * TILE_COLS;
        let padded = |size: usize| size.next_multiple_of(MAX_LANES);
        let mut layout = Layout::default();
        Buffers {
            sums: layout.add(rhs_count * sums_per_rhs),
            sums_per_rhs,
            a: layout.add(padded(rows.min(TILE_STRIPS * STRIP_ROWS)) * padded(depth)),
            b: layout.add(depth * TILE_COLS),
            floats: layout.floats(),
        }
    }
}

/// The distance between the rows of A in pairs of `bf16`, in pairs: whole vectors.
pub(super) fn pairs_row_stride(k: usize) -> usize {
    k.div_ceil(2).next_multiple_of(MAX_LANES)
}

/// Neighbouring matrices of the batch that share B, and whose rows of A continue one another, are
/// multiplied as one taller *stack*.
pub(super) struct Plan {
    stacks: usize,
    pub(super) matrices_per_stack: usize,
    /// The distance between a stack's rows in A.
    pub(super) a_row_stride: isize,
    blocks: EvenSplit,
    tiles: usize,
    /// Whether consecutive tasks share their columns of B, rather than their rows of A.
    blocks_innermost: bool,
    /// For each right-hand side, in rows of its panels.
    pub(super) chunks: [EvenSplit; MAX_RHS],
    pub(super) buffers: Buffers,
    pub(super) vector_operations: usize,
}

/// What one task computes.
pub(super) struct Place {
    /// The batch index of the stack's first matrix.
    pub(super) batch: usize,
    /// Counted through the stack.
    pub(super) rows: Range<usize>,
    pub(super) col: usize,
}

impl Plan {
    pub(super) fn new(gemm: &Gemm<'_>, cpu: &Cpu, threads: usize) -> Plan {
        let GemmShape { batch, m, k, n } = gemm.shape;
        let (matrices_per_stack, a_row_stride) = stack(gemm);
        let stacks = batch.iter().product::<usize>() / matrices_per_stack;
        let (rows, tiles) = (m * matrices_per_stack, n.div_ceil(TILE_COLS));

        let task_time = |blocks| rows.div_ceil(blocks) + FETCH_COST_IN_ROWS;
        let blocks = EvenSplit::quickest(rows, MAX_BLOCK_ROWS, threads, stacks * tiles, task_time);

        // Deep chunks spread the cost of entering the microkernel. This one and the next must both fit in L2.
        let deepest = (cpu.l2_bytes * 3 / 8 / (TILE_COLS * size_of::<f32>())).clamp(64, MAX_CHUNK_DEPTH);
        // A tile of A that is copied first must stay in L1.
        let copied =
            (cpu.l1_bytes * 3 / 4 / (TILE_STRIPS * STRIP_ROWS * size_of::<f32>())).clamp(64, deepest);
        let chunk_depth = if gemm.a.has_f32_rows() { deepest } else { copied };
        let depth = |rhs: usize| gemm.rhs.get(rhs).map_or(0, |rhs| rhs.encoding().depth(k));

        let passes = stacks * (rows + FETCH_COST_IN_ROWS) * gemm.rhs.len();
        Plan {
            stacks,
            matrices_per_stack,
            a_row_stride,
            blocks,
            tiles,
            blocks_innermost: rows.div_ceil(MAX_BLOCK_ROWS) == 1,
            chunks: std::array::from_fn(|rhs| EvenSplit::at_most(depth(rhs), chunk_depth)),
            buffers: Buffers::new(&gemm.shape, gemm.rhs.len()),
            vector_operations: passes.saturating_mul(k + 1).saturating_mul(n.div_ceil(cpu.lanes())),
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.stacks * self.blocks.parts * self.tiles
    }

    #[inline]
    pub(super) fn place(&self, task: usize) -> Place {
        let (blocks, tiles) = (self.blocks.parts, self.tiles);
        let (stack, index) = (task / (blocks * tiles), task % (blocks * tiles));
        let (block, tile) = if self.blocks_innermost {
            (index % blocks, index / blocks)
        } else {
            (index / tiles, index % tiles)
        };
        Place {
            batch: stack * self.matrices_per_stack,
            rows: self.blocks.range(block),
            col: tile * TILE_COLS,
        }
    }
}

/// How many matrices make a stack, and the stride between its rows in A.
fn stack(gemm: &Gemm<'_>) -> (usize, isize) {
    let (mut matrices, mut row_stride) = (1, gemm.a.strides.row);
    for (axis, &size) in gemm.shape.batch.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
        let varies = |rhs: &Rhs<'_>| matches!(rhs, Rhs::View(view) if view.strides.batch[axis] != 0);
        let (rows, stride) = (gemm.shape.m * matrices, gemm.a.strides.batch[axis]);
        if gemm.rhs.iter().any(varies) || (rows > 1 && stride != rows as isize * row_stride) {
            break;
        }
        row_stride = stride / rows as isize;
        matrices *= size;
    }
    (matrices, row_stride)
}
