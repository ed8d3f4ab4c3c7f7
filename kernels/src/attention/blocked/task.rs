//! Some tiles of one head's queries against the keys that they see.

use std::ops::Range;
use std::sync::OnceLock;

use super::upcoming::Upcoming;
use super::{BLOCK_KEYS, Buffers, MAX_TASK_TILES};
use crate::attention::outline::{Outline, TILE_QUERIES};
use crate::attention::softmax::Ending;
use crate::attention::{Attention, AttentionShape, Head, Matrix};
use crate::copy::ReadAsF32;
use crate::microkernel::Encoding;
use crate::simd::{Kernel, MAX_LANES, Simd};

/// Every `unsafe` block of its methods stays within what [`run`](super::run) was promised: these queries,
/// keys that one of them sees, and this worker's buffers.
pub(super) struct Task<'a> {
    pub(super) attention: &'a Attention<'a>,
    /// The index of `head` in the batch.
    pub(super) matrix: usize,
    pub(super) head: Head,
    pub(super) queries: Range<usize>,
    /// The head and the first query of the task that this worker most likely takes next.
    pub(super) next: (Head, usize),
    pub(super) encoding: Encoding,
    pub(super) buffers: &'a Buffers,
    pub(super) scratch: *mut f32,
    /// Shared with the tasks that have the same keys and values. It is NaN unless those are all finite.
    pub(super) longest_key: &'a OnceLock<f32>,
    pub(super) worker: usize,
}

/// One tile of queries on its way through the keys.
pub(super) struct Progress<'a> {
    pub(super) queries: Range<usize>,
    pub(super) sweep: Sweep<'a>,
    /// Whether its rows of `weighted` and `totals` have been written.
    pub(super) has_started: bool,
    /// The largest score of each row so far, padded to whole vectors.
    pub(super) maxima: [f32; TILE_QUERIES.next_multiple_of(MAX_LANES)],
}

/// The keys that a tile takes next: first those that are visible, and then the others if it must.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    pub(super) outline: Option<&'a Outline>,
    is_of_hidden: bool,
    /// It takes none from here on.
    end: usize,
}

impl Sweep<'_> {
    /// Calls `visit` on each of its parts of `keys`.
    #[inline(always)]
    fn for_each_part(self, keys: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let keys = keys.start..keys.end.min(self.end);
        match self.outline {
            _ if keys.is_empty() => {}
            None => visit(keys),
            Some(outline) if self.is_of_hidden => outline.visible.gaps(keys).for_each(visit),
            Some(outline) => outline.visible.within(keys).for_each(visit),
        }
    }
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut tiles: [_; MAX_TASK_TILES] = std::array::from_fn(|index| self.start(index));
        let tiles = &mut tiles[..self.queries.len().div_ceil(TILE_QUERIES)];
        for tile in tiles.iter() {
            self.pack_queries(simd, tile.queries.clone());
        }
        self.sweep(simd, tiles);
        for tile in tiles.iter_mut() {
            let end = if self.needs_hidden_keys(simd, tile) { tile.sweep.end } else { 0 };
            tile.sweep = Sweep { is_of_hidden: true, end, ..tile.sweep };
        }
        self.sweep(simd, tiles);
        for tile in tiles {
            self.finish(simd, tile);
        }
    }
}

impl<'a> Task<'a> {
    /// The row of `query` in a buffer that has one for each query of the task.
    #[inline(always)]
    pub(super) fn row(&self, buffer: usize, stride: usize, query: usize) -> *mut f32 {
        self.scratch.wrapping_add(buffer + (query - self.queries.start) * stride)
    }

    fn start(&self, index: usize) -> Progress<'a> {
        let first = self.queries.start + index * TILE_QUERIES;
        // SAFETY: see `Task`.
        let queries = unsafe { self.head.output.trimmed(first..self.queries.end.min(first + TILE_QUERIES)) };
        let end = queries.clone().next_back().map_or(0, |last| self.attention.visible_keys(last));
        let scoring = self.attention.scoring.filter(|_| !queries.is_empty());
        let outline = scoring.map(|scoring| scoring.outline(self.matrix, first / TILE_QUERIES));
        Progress {
            sweep: Sweep { outline, is_of_hidden: false, end },
            queries,
            has_started: false,
            maxima: [f32::NEG_INFINITY; _],
        }
    }

    /// Takes each tile through the keys of its sweep. Blocks that none of them needs cost nothing.
    fn sweep<S: Simd>(&self, simd: S, tiles: &mut [Progress<'_>]) {
        let span = |tiles: &[Progress<'_>], keys: Range<usize>| {
            let (mut start, mut end) = (usize::MAX, 0);
            for tile in tiles {
                tile.sweep.for_each_part(keys.clone(), |part| {
                    (start, end) = (start.min(part.start), end.max(part.end));
                });
            }
            start..end
        };
        let AttentionShape { keys, depth, value_depth, .. } = self.attention.shape;
        let mut following = span(tiles, 0..keys).next();
        while let Some(first) = following {
            let block = first..(first + 1).next_multiple_of(BLOCK_KEYS);
            self.pack_block(simd, span(tiles, block.clone()));
            following = span(tiles, block.end..keys).next();
            let (head, key) = following.map_or((self.next.0, 0), |key| (self.head, key));
            let if_last = |cols| if following.is_none() { cols } else { 0 };
            let needed = [
                (self.head.output, self.queries.start, if_last(value_depth)),
                (head.q, self.next.1, if_last(depth)),
                (head.k, key, depth),
                (head.v, key, value_depth),
            ];
            // SAFETY: see `Task`; the next head has as many rows as this one.
            let mut upcoming = unsafe { Upcoming::new(needed) };
            for tile in tiles.iter_mut() {
                tile.sweep.for_each_part(block.clone(), |part| self.step(simd, tile, part, &mut upcoming));
            }
        }
    }

    /// Whether the keys that the outline hides might add something to what has been summed.
    #[inline(always)]
    fn needs_hidden_keys<S: Simd>(&self, simd: S, tile: &Progress<'_>) -> bool {
        let Sweep { outline, end, .. } = tile.sweep;
        let Some(outline) = outline.filter(|own| own.visible.gaps(0..end).next().is_some()) else {
            return false;
        };
        let (Attention { shape, scale, .. }, Head { q, k, v, .. }) = (self.attention, self.head);
        let keys = 0..self.attention.visible_keys(shape.queries - 1);
        // SAFETY: see `Task`; the head's last query sees these keys.
        let bound = unsafe {
            // Waiting for another task's scan could take longer than repeating it.
            let longest_key = self.longest_key.get().copied().unwrap_or_else(|| {
                let values = longest(simd, v, keys.clone(), shape.value_depth);
                let length = longest(simd, k, keys, shape.depth) + 0.0 * values;
                *self.longest_key.get_or_init(|| length)
            });
            // Twice what the products can be, for their rounding.
            2.0 * scale.abs() * longest(simd, q, tile.queries.clone(), shape.depth) * longest_key
        };
        !outline.hides(bound, &tile.maxima[..tile.queries.len()])
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S, tile: &Progress<'_>) {
        let (Buffers { weighted, totals, value_stride, .. }, width) =
            (*self.buffers, self.attention.shape.value_depth);
        for (query, &max) in tile.queries.clone().zip(&tile.maxima) {
            let from = self.row(weighted, value_stride, query);
            // SAFETY: see `Task`.
            unsafe {
                let Some(to) = self.head.output.row(query).map(<*const f32>::cast_mut) else { continue };
                let total = match tile.has_started {
                    true => simd.reduce_sum(simd.load(self.row(totals, MAX_LANES, query))),
                    false => 0.0,
                };
                let ending = Ending::new(simd, self.attention.weighting, [max, total], self.head.sink(query));
                for col in (0..width).step_by(S::LANES) {
                    let weighted = if tile.has_started { simd.load(from.add(col)) } else { simd.zero() };
                    let weightless = || self.attention.weightless(simd, self.head.v, query, col);
                    let result = ending.apply(simd, weighted, weightless);
                    match col + S::LANES <= width {
                        true => simd.store(to.add(col), result),
                        false => simd.store_partial(to.add(col), width - col, result),
                    }
                }
            }
        }
    }
}

/// At least the length of the longest of these `rows`, and not finite if an element is not.
///
/// # Safety
/// The first `cols` elements of each are readable.
unsafe fn longest<S: Simd>(simd: S, matrix: Matrix, rows: Range<usize>, cols: usize) -> f32 {
    simd.vectorize(
        #[inline(always)]
        || {
            // Each lane has its own longest row. Unlike a maximum, a total keeps a NaN.
            let (mut most, mut total) = (simd.zero(), simd.zero());
            // SAFETY: the caller's promise.
            for row in rows.filter_map(|row| unsafe { matrix.row(row) }) {
                let mut squares = simd.zero();
                for col in (0..cols).step_by(S::LANES) {
                    // SAFETY: the caller's promise.
                    let x = unsafe { f32::load_lanes(simd, row.add(col), S::LANES.min(cols - col)) };
                    squares = simd.fma(x, x, squares);
                }
                (most, total) = (simd.max(most, squares), simd.add(total, squares));
            }
            simd.reduce_sum(most).sqrt() + 0.0 * simd.reduce_sum(total)
        },
    )
}
