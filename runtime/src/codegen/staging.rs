//! Loads that run across a nest's rows. A tile of each is transposed with vectors, so that the code sees dense rows.

use std::sync::Arc;

use eggfuse_dialects::loops::Nest;
use eggfuse_ir::Dim;
use eggfuse_kernels::{Isa, Transposition};

use super::Code;
use super::block::{Block, Cursor, Fault, Scratch};
use super::streams::{Graph, Op, Origin, Placement, Spacing, StreamId};

const ELEMENT_BYTES: usize = 4;
const MAX_STAGED: usize = 4;
const TILE: [usize; 2] = [32, 64];
const TILE_BYTES: usize = TILE[0] * TILE[1] * ELEMENT_BYTES;
/// Along a shorter axis, loading one element at a time is quicker.
const LEAST_EXTENT: usize = 6;

#[derive(Clone)]
pub(super) struct Staging {
    /// The loop along which the staged streams are dense. It gives a block its rows.
    pub axis: usize,
    streams: Arc<[StreamId]>,
    isa: Isa,
}

impl Staging {
    /// Makes the streams of `graph` dense that are worth staging. No buffer that is written is among them.
    pub(super) fn apply(
        nest: &Nest,
        graph: &mut Graph,
        placements: &[Placement],
        isa: Isa,
    ) -> Option<Staging> {
        let is_long = |extent: &Dim| !extent.is_below(&LEAST_EXTENT.into());
        let (_, outer) =
            nest.extents.split_last().filter(|(lanes, _)| is_long(lanes) && !nest.body.reduces())?;
        let dense_axis = |op: &Op| {
            let &Op::Load(id) = op else { return None };
            let (stream, placement) = (graph.streams[id], &placements[id]);
            let is_written = graph.stores.iter().any(|&(_, other)| graph.aliases[other] == graph.aliases[id]);
            let suits = matches!(placement.origin, Origin::Buffer(_))
                && (stream.spacing, stream.elem.bytes(), is_written)
                    == (Spacing::Strided, ELEMENT_BYTES, false);
            let is_dense =
                |&axis: &usize| suits && placement.access.strides[axis] == 1 && is_long(&outer[axis]);
            Some((id, (0..outer.len()).find(is_dense)?))
        };
        let (_, axis) = graph.ops.iter().find_map(dense_axis)?;
        let along = graph.ops.iter().filter_map(dense_axis).filter(|&(_, own)| own == axis);
        let streams: Arc<[_]> = along.map(|(id, _)| id).take(MAX_STAGED).collect();
        streams.iter().for_each(|&id| graph.streams[id].spacing = Spacing::Dense);
        Some(Staging { axis, streams, isa })
    }

    /// Runs `block` a tile at a time. `moved` has room for its cursors.
    ///
    /// # Safety
    /// As for [`Code::run`], and the block's rows run along [`Staging::axis`].
    pub(super) unsafe fn run(
        &self,
        code: &Code,
        block: Block<'_>,
        moved: &mut [Cursor],
    ) -> Result<(), Fault> {
        let mut tiles = Scratch::<{ MAX_STAGED * TILE_BYTES }>::new();
        for row in (0..block.rows).step_by(TILE[0]) {
            for column in (0..block.columns).step_by(TILE[1]) {
                let (rows, columns) = (TILE[0].min(block.rows - row), TILE[1].min(block.columns - column));
                for (moved, cursor) in moved.iter_mut().zip(block.cursors.iter()) {
                    *moved = Cursor { at: cursor.element(row, column), ..*cursor };
                }
                for (slot, &id) in self.streams.iter().enumerate() {
                    let (from, at, unit) =
                        (moved[id], tiles.start().wrapping_add(slot * TILE_BYTES), ELEMENT_BYTES as isize);
                    let (source, target) =
                        ((from.at.cast_const(), from.column_step / unit), (at, TILE[1] as isize));
                    // SAFETY: the caller's promise, and the slot holds a tile.
                    self.isa.dispatch(unsafe { Transposition::new(source, target, [rows, columns]) });
                    moved[id] = Cursor { at, row_step: target.1 * unit, column_step: unit, gather_step: 0 };
                }
                // SAFETY: the caller's promise.
                unsafe { code.run(Block { cursors: moved, rows, columns })? };
            }
        }
        Ok(())
    }
}
