//! Copies of the queries, keys and values, as the microkernel reads them: in floats, or in pairs of `bf16`.
//!
//! The rows of one head lie far apart, and would often compete for a few sets of the cache.

use std::ops::Range;

use super::{BLOCK_KEYS, Buffers, Task};
use crate::Isa;
use crate::copy::{ReadAsF32, Target, copy_block};
use crate::microkernel::{Encoding, Panel, panel_cols};
use crate::simd::Simd;
use crate::split::EvenSplit;

impl Task<'_> {
    #[inline(always)]
    pub(super) fn is_in_pairs<S: Simd>(&self) -> bool {
        matches!(S::ISA, Isa::Avx512) && self.encoding == Encoding::Bf16Pairs
    }

    /// The transposed keys from `key` to the end of its panel.
    #[inline(always)]
    pub(super) fn key_panel<S: Simd>(&self, key: usize) -> Panel {
        let (width, place) = (panel_cols(S::ISA), key % BLOCK_KEYS);
        let offset = place / width * width * self.encoding.depth(self.attention.shape.depth) + place % width;
        self.panel(self.buffers.keys + offset, width)
    }

    /// The columns of each panel of the values.
    #[inline(always)]
    pub(super) fn value_columns<S: Simd>(&self) -> impl Iterator<Item = Range<usize>> {
        let vectors = self.attention.shape.value_depth.div_ceil(S::LANES);
        let split = EvenSplit::at_most(vectors, panel_cols(S::ISA) / S::LANES);
        (0..split.parts).map(move |part| split.start(part) * S::LANES..split.start(part + 1) * S::LANES)
    }

    /// The values in these `cols`, from `key` on.
    #[inline(always)]
    pub(super) fn value_panel(&self, key: usize, cols: &Range<usize>) -> Panel {
        let offset = cols.start * BLOCK_KEYS + self.encoding.depth(key % BLOCK_KEYS) * cols.len();
        self.panel(self.buffers.values + offset, cols.len())
    }

    #[inline(always)]
    fn panel(&self, offset: usize, width: usize) -> Panel {
        let data = self.scratch.wrapping_add(offset).cast_const().cast();
        Panel { data, encoding: self.encoding, row_bytes: (width * size_of::<f32>()) as isize }
    }

    #[inline(always)]
    pub(super) fn pack_queries<S: Simd>(&self, simd: S, tile: Range<usize>) {
        let Buffers { queries, query_stride, .. } = *self.buffers;
        for query in tile {
            let to = self.row(queries, query_stride, query);
            // SAFETY: see `Task`.
            unsafe { self.pack_row(simd, self.head.q.row(query), self.attention.scale, to) };
        }
    }

    /// Writes a query or a key times `factor`, and zeros up to a whole vector.
    #[inline(always)]
    unsafe fn pack_row<S: Simd>(&self, simd: S, from: Option<*const f32>, factor: f32, to: *mut f32) {
        let depth = self.attention.shape.depth;
        for col in (0..depth).step_by(S::LANES) {
            // SAFETY: the caller gives a row, and room for it.
            unsafe {
                let count = S::LANES.min(depth - col);
                let scaled = simd.mul(load(simd, from, col, count), simd.splat(factor));
                match self.is_in_pairs::<S>() {
                    true => {
                        let padded = simd.select(simd.first_lanes(count), scaled, simd.zero());
                        simd.store_halves(to.cast::<u16>().add(col), simd.narrow_bf16(padded));
                    }
                    false => simd.store(to.add(col), scaled),
                }
            }
        }
    }

    /// `keys` lie in one block, and start at a whole vector.
    pub(super) fn pack_block<S: Simd>(&self, simd: S, keys: Range<usize>) {
        simd.vectorize(
            #[inline(always)]
            || {
                for part in panel_parts::<S>(&keys) {
                    self.pack_keys(simd, part);
                }
                for cols in self.value_columns::<S>() {
                    self.pack_values(simd, &keys, cols);
                }
            },
        );
    }

    #[inline(always)]
    fn pack_keys<S: Simd>(&self, simd: S, keys: Range<usize>) {
        let (k, depth) = (self.head.k, self.encoding.depth(self.attention.shape.depth));
        let panel = self.key_panel::<S>(keys.start).data.cast_mut().cast();
        let to = Target::scratch(panel, panel_cols(S::ISA), depth, keys.len());
        // SAFETY: see `Task`; the staging buffer holds a panel's keys.
        unsafe {
            if let Some(first) = k.run(&keys).filter(|_| !self.is_in_pairs::<S>()) {
                return copy_block(simd, first, [1, k.stride], to);
            }
            let staged = self.scratch.add(self.buffers.staging);
            let stride = self.encoding.depth(self.buffers.query_stride);
            for (row, key) in keys.enumerate() {
                self.pack_row(simd, k.row(key), 1.0, staged.add(row * stride));
            }
            copy_block(simd, staged.cast_const(), [1, stride as isize], to);
        }
    }

    #[inline(always)]
    fn pack_values<S: Simd>(&self, simd: S, keys: &Range<usize>, cols: Range<usize>) {
        let (v, width) = (self.head.v, self.attention.shape.value_depth.min(cols.end) - cols.start);
        let panel: *mut f32 = self.value_panel(keys.start, &cols).data.cast_mut().cast();
        // SAFETY: see `Task`.
        unsafe {
            let step = if self.is_in_pairs::<S>() { 2 } else { 1 };
            for (row, key) in keys.clone().step_by(step).enumerate() {
                let rows = [v.row(key), if step == 2 && key + 1 < keys.end { v.row(key + 1) } else { None }];
                for col in (0..width).step_by(S::LANES) {
                    let (to, count) = (panel.add(row * cols.len() + col), S::LANES.min(width - col));
                    let first = load(simd, rows[0], cols.start + col, count);
                    if step == 1 {
                        simd.store(to, first);
                        continue;
                    }
                    let second = load(simd, rows[1], cols.start + col, count);
                    let low = simd.shr(simd.bf16_in_upper_halves(first), 16);
                    let high = simd.and(simd.bf16_in_upper_halves(second), simd.splat_bits(0xffff_0000));
                    simd.store(to, simd.or(low, high));
                }
            }
        }
    }
}

/// `count` elements of a row from `col` on, and zeros for the rest or if it is absent.
///
/// # Safety
/// They are readable.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, row: Option<*const f32>, col: usize, count: usize) -> S::V {
    match row {
        // SAFETY: the caller's promise.
        Some(row) => unsafe { f32::load_lanes(simd, row.add(col), count) },
        None => simd.zero(),
    }
}

/// `keys`, cut where one panel of them ends.
#[inline(always)]
pub(super) fn panel_parts<S: Simd>(keys: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (width, Range { start, end }) = (panel_cols(S::ISA), keys.clone());
    (start / width..end.div_ceil(width))
        .map(move |panel| start.max(panel * width)..end.min((panel + 1) * width))
}
