//! How a quantised product is cut into tasks.

use std::ops::Range;

use super::panels::{MAX_CHUNK_DEPTH, MAX_PANEL_COLS, WIDENED_CHUNK_DEPTH};
use super::{BLOCK_MULTIPLE, Meaning, QuantizedGemm, QuantizedRhs, Weights};
use crate::scratch::Layout;
use crate::split::EvenSplit;
use crate::{Cpu, GemmShape, Strides};

/// The columns of a task.
pub(super) const TILE_COLS: usize = 64;
/// The most rows that are multiplied at once. That many may be computed past the last, and are then ignored.
pub(super) const MAX_STRIP_ROWS: usize = 32;
const MAX_BLOCK_STRIPS: usize = 8;
/// Fetching the weights takes about as long as multiplying them with this many strips.
const FETCH_COST_IN_STRIPS: usize = 1;

/// Offsets into one worker's scratch, in floats.
pub(super) struct Buffers {
    /// A task's sums, [`TILE_COLS`] to a row, for each right-hand side in turn.
    pub(super) sums: usize,
    pub(super) sums_per_rhs: usize,
    /// A chunk of a panel, where it needs packing or unpacking.
    pub(super) bytes: usize,
    /// The same as floats, or the tile unit's sums of one block.
    pub(super) widened: usize,
    /// For each span of that chunk, a row of each.
    pub(super) scales: usize,
    pub(super) offsets: usize,
    pub(super) floats: usize,
}

impl Buffers {
    pub(super) fn new(shape: &GemmShape<'_>, rhs_count: usize) -> Buffers {
        let sums_per_rhs = (shape.rows().min(MAX_BLOCK_STRIPS * MAX_STRIP_ROWS) + MAX_STRIP_ROWS) * TILE_COLS;
        let spans = MAX_CHUNK_DEPTH / BLOCK_MULTIPLE;
        let mut layout = Layout::default();
        Buffers {
            sums: layout.add(rhs_count * sums_per_rhs),
            sums_per_rhs,
            bytes: layout.add(MAX_CHUNK_DEPTH * MAX_PANEL_COLS / size_of::<f32>()),
            widened: layout.add(WIDENED_CHUNK_DEPTH * MAX_PANEL_COLS),
            scales: layout.add(spans * MAX_PANEL_COLS),
            offsets: layout.add(spans * MAX_PANEL_COLS),
            floats: layout.floats(),
        }
    }
}

/// The matrices of the batch are multiplied as one tall *stack* if they share their weights, and else one by one.
pub(super) struct Plan {
    pub(super) cpu: Cpu,
    stacks: usize,
    stack_rows: usize,
    /// In strips of [`MAX_STRIP_ROWS`].
    blocks: EvenSplit,
    tiles: usize,
    pub(super) buffers: Buffers,
    pub(super) vector_operations: usize,
}

/// What one task computes.
pub(super) struct Place {
    /// The batch index of the stack's first matrix.
    pub(super) batch: usize,
    /// Counted through the batch.
    pub(super) rows: Range<usize>,
    pub(super) col: usize,
}

impl Plan {
    pub(super) fn new(gemm: &QuantizedGemm<'_>, cpu: &Cpu, threads: usize) -> Plan {
        let GemmShape { batch, m, k, n } = gemm.shape;
        let stack_rows =
            if gemm.rhs.iter().any(|rhs| rhs.varies_over(batch)) { m } else { gemm.shape.rows() };
        let (stacks, tiles) = (gemm.shape.rows() / stack_rows, n.div_ceil(TILE_COLS));
        let strips = stack_rows.div_ceil(MAX_STRIP_ROWS);
        let task_time = |blocks| strips.div_ceil(blocks) + FETCH_COST_IN_STRIPS;
        let passes = stacks * (stack_rows + FETCH_COST_IN_STRIPS * MAX_STRIP_ROWS) * gemm.rhs.len();
        Plan {
            cpu: *cpu,
            stacks,
            stack_rows,
            blocks: EvenSplit::quickest(strips, MAX_BLOCK_STRIPS, threads, stacks * tiles, task_time),
            tiles,
            buffers: Buffers::new(&gemm.shape, gemm.rhs.len()),
            vector_operations: passes.saturating_mul(k / 4 + 1).saturating_mul(n.div_ceil(cpu.lanes())),
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.stacks * self.blocks.parts * self.tiles
    }

    /// Consecutive tasks share their rows of A, and their weights follow one another.
    pub(super) fn place(&self, task: usize) -> Place {
        let (block, tile) = (task / self.tiles, task % self.tiles);
        let (batch, strips) = (block / self.blocks.parts, self.blocks.range(block % self.blocks.parts));
        let row = |strip: usize| batch * self.stack_rows + self.stack_rows.min(strip * MAX_STRIP_ROWS);
        Place { batch, rows: row(strips.start)..row(strips.end), col: tile * TILE_COLS }
    }
}

impl QuantizedRhs<'_> {
    fn varies_over(&self, batch: &[usize]) -> bool {
        let varies = |strides: &Strides| {
            batch.iter().zip(strides.batch).any(|(&size, stride)| size > 1 && stride != 0)
        };
        matches!(&self.values, Weights::View(view) if varies(&view.strides))
            || match &self.meaning {
                Meaning::Integer { zero } => varies(&zero.strides),
                Meaning::Scaled { scale, zero } => varies(&scale.strides) || varies(&zero.strides),
                Meaning::Own => false,
            }
    }
}
