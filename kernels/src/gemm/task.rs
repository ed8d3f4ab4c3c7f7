//! One block of rows times one tile of columns.

use std::ops::Range;
use std::ptr::null;

use super::plan::{Place, Plan, TILE_COLS, TILE_STRIPS, pairs_row_stride};
use super::{Finished, Gemm, Output, Rhs};
use crate::copy::{Target, copy_view};
use crate::microkernel::{Encoding, Panel, STRIP_ROWS, Strip, panel_cols};
use crate::prefetch::{Ahead, CACHE_LINE, prefetch_row};
use crate::simd::{Kernel, Simd};
use crate::split::EvenSplit;
use crate::{Strides, View};

/// Up to this many rows, B is read too few times to repay packing it.
const UNPACKED_ROWS: usize = 3 * STRIP_ROWS;
/// How far ahead of the microkernel an unpacked B is prefetched.
const UNPACKED_ROWS_AHEAD: isize = 16;

/// Every `unsafe` block below stays within what [`Task::new`] was promised.
pub(super) struct Task<'a> {
    gemm: &'a Gemm<'a>,
    plan: &'a Plan,
    index: usize,
    worker: usize,
    scratch: *mut f32,
    a_pairs: *const f32,
    place: Place,
    cols: usize,
    strips: EvenSplit,
}

/// Some rows of one right-hand side, across the task's columns.
struct Chunk {
    first_panel: Panel,
    panel_bytes: usize,
    /// What to prefetch meanwhile, for the first panel; panels lie `ahead_panel_bytes` apart.
    ahead: Ahead,
    ahead_panel_bytes: usize,
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let a = &self.gemm.a;
        let a = a.advanced(a.strides.batch_offset(self.gemm.shape.batch, self.place.batch));
        let a = View { strides: Strides { row: self.plan.a_row_stride, ..a.strides }, ..a };
        for rhs in 0..self.gemm.rhs.len() {
            for part in 0..self.plan.chunks[rhs].parts {
                let chunk = self.chunk(simd, rhs, part);
                for first in (0..self.strips.parts).step_by(TILE_STRIPS) {
                    let strips = first..self.strips.parts.min(first + TILE_STRIPS);
                    self.multiply_tile(simd, &a, &chunk, rhs, part, strips);
                }
            }
        }
    }
}

impl<'a> Task<'a> {
    /// # Safety
    /// As for [`Gemm::run`]; `plan` is for `gemm`, `index` is one of its tasks, and `scratch` holds its
    /// buffers for this worker alone. If a right-hand side is in pairs of `bf16`, `a_pairs` holds A so.
    pub(super) unsafe fn new(
        gemm: &'a Gemm<'a>,
        plan: &'a Plan,
        index: usize,
        worker: usize,
        scratch: *mut f32,
        a_pairs: *const f32,
    ) -> Self {
        let place = plan.place(index);
        let cols = TILE_COLS.min(gemm.shape.n - place.col);
        let strips = EvenSplit::at_most(place.rows.len(), STRIP_ROWS);
        Task { gemm, plan, index, worker, scratch, a_pairs, place, cols, strips }
    }

    /// The running sums of a row of the block.
    fn sums(&self, rhs: usize, row: usize) -> *mut f32 {
        let buffers = &self.plan.buffers;
        self.scratch.wrapping_add(buffers.sums + rhs * buffers.sums_per_rhs + row * TILE_COLS)
    }

    fn chunk<S: Simd>(&self, simd: S, rhs: usize, part: usize) -> Chunk {
        let depth = self.plan.chunks[rhs].range(part);
        let (first_panel, panel_bytes) = match &self.gemm.rhs[rhs] {
            Rhs::Packed(matrix) => (matrix.panel(depth.start, self.place.col), matrix.panel_bytes()),
            Rhs::View(view) => {
                let batch = view.strides.batch_offset(self.gemm.shape.batch, self.place.batch);
                let view = view.advanced(batch + view.strides.offset(depth.start, self.place.col));
                let dense = view.strides.row.unsigned_abs() <= panel_cols(S::ISA);
                let whole_vectors = view.has_f32_rows() && self.cols.is_multiple_of(S::LANES);
                if whole_vectors && (dense || self.place.rows.len() <= UNPACKED_ROWS) {
                    return unpacked_chunk::<S>(&view);
                }
                self.pack_chunk(simd, &view, depth.len())
            }
        };
        let mut chunk =
            Chunk { first_panel, panel_bytes, ahead: Ahead::idle(first_panel.data), ahead_panel_bytes: 0 };
        let (rhs, part, col) = self.following(rhs, part);
        if let Rhs::Packed(matrix) = self.gemm.rhs[rhs] {
            let next = matrix.panel(self.plan.chunks[rhs].start(part), col);
            let step = next.row_bytes.unsigned_abs().div_ceil(self.strips.parts);
            chunk.ahead = Ahead { start: next.data, step: step as isize, whole_rows: step > CACHE_LINE };
            chunk.ahead_panel_bytes = matrix.panel_bytes();
        }
        chunk
    }

    /// The right-hand side, chunk and column that this worker most likely needs next.
    fn following(&self, rhs: usize, part: usize) -> (usize, usize, usize) {
        if part + 1 < self.plan.chunks[rhs].parts {
            (rhs, part + 1, self.place.col)
        } else if rhs + 1 < self.gemm.rhs.len() {
            (rhs + 1, 0, self.place.col)
        } else {
            (0, 0, self.plan.place(self.index + 1).col)
        }
    }

    /// Returns the first panel and the distance between panels.
    fn pack_chunk<S: Simd>(&self, simd: S, view: &View, depth: usize) -> (Panel, usize) {
        let (width, packed) = (panel_cols(S::ISA), self.scratch.wrapping_add(self.plan.buffers.b));
        for col in (0..self.cols).step_by(width) {
            let to =
                Target::scratch(packed.wrapping_add(col * depth), width, depth, width.min(self.cols - col));
            // SAFETY: the columns lie in B, and the buffer holds a chunk.
            unsafe { copy_view(simd, &view.advanced(view.strides.offset(0, col)), to) };
        }
        let row_bytes = width * size_of::<f32>();
        (
            Panel { data: packed.cast(), encoding: Encoding::F32, row_bytes: row_bytes as isize },
            depth * row_bytes,
        )
    }

    /// The first element and the strides of these rows of the block in A, as `f32`.
    #[inline(always)]
    fn rows_of_a<S: Simd>(
        &self,
        simd: S,
        a: &View,
        rows: &Range<usize>,
        depth: &Range<usize>,
    ) -> (*const f32, [isize; 2]) {
        let offset = a.strides.offset(self.place.rows.start + rows.start, depth.start);
        if a.has_f32_rows() {
            return (a.data.cast::<f32>().wrapping_offset(offset), [a.strides.row, 1]);
        }
        // The copy keeps the order that A has, since the microkernel takes either.
        let by_columns = a.strides.row == 1;
        let (mut from, mut size) = (a.advanced(offset), [rows.len(), depth.len()]);
        if by_columns {
            (from.strides.row, from.strides.col) = (a.strides.col, 1);
            size.reverse();
        }
        let width = size[1].next_multiple_of(S::LANES);
        let converted = self.scratch.wrapping_add(self.plan.buffers.a);
        // SAFETY: the rows lie in A, and the buffer holds a tile's rows of a chunk, padded both ways.
        unsafe { copy_view(simd, &from, Target::scratch(converted, width, size[0], size[1])) };
        (converted, if by_columns { [1, width as isize] } else { [width as isize, 1] })
    }

    /// A transposed A is read a few values to a page, which no hardware prefetcher follows. These are the cache
    /// lines at which the tile after `rows` starts.
    fn next_columns_of_a(
        &self,
        a: &View,
        rows: &Range<usize>,
        depth: &Range<usize>,
    ) -> impl Iterator<Item = Ahead> + use<> {
        let (row, k) =
            if rows.end < self.place.rows.len() { (rows.end, depth.start) } else { (0, depth.end) };
        let (start, size) =
            (a.advanced(a.strides.offset(self.place.rows.start + row, k)).data, a.element.bytes());
        let bytes = if a.strides.row == 1 { TILE_STRIPS * STRIP_ROWS * size + CACHE_LINE } else { 0 };
        let step = a.strides.col * size as isize;
        (0..bytes).step_by(CACHE_LINE).map(move |line| Ahead::lines(start.wrapping_add(line), step))
    }

    /// As [`Task::rows_of_a`], in pairs of `bf16`, from this row of the block and this pair on.
    fn pairs_of_a(&self, row: usize, pair: usize) -> (*const f32, [isize; 2]) {
        let row = self.place.batch * self.gemm.shape.m + self.place.rows.start + row;
        let stride = pairs_row_stride(self.gemm.shape.k);
        (self.a_pairs.wrapping_add(row * stride + pair), [stride as isize, 1])
    }

    /// Adds one chunk's products to a tile, and hands the tile on if they were its last.
    #[inline(always)]
    fn multiply_tile<S: Simd>(
        &self,
        simd: S,
        a: &View,
        chunk: &Chunk,
        rhs: usize,
        part: usize,
        strips: Range<usize>,
    ) {
        let width = panel_cols(S::ISA);
        let depth = self.plan.chunks[rhs].range(part);
        let rows = self.strips.start(strips.start)..self.strips.start(strips.end);
        let mut next_columns = self.next_columns_of_a(a, &rows, &depth).filter(|_| chunk.ahead.step == 0);
        let (a, a_strides) = match chunk.first_panel.encoding {
            Encoding::Bf16Pairs => self.pairs_of_a(rows.start, depth.start),
            _ => self.rows_of_a(simd, a, &rows, &depth),
        };
        let last = rhs + 1 == self.gemm.rhs.len() && part + 1 == self.plan.chunks[rhs].parts;
        let written = if chunk.first_panel.encoding.entry_bytes() == 4 { S::LANES } else { width };
        let direct =
            if last && self.cols.is_multiple_of(written) { self.place_in_output(&rows) } else { None };
        let (to, to_stride) = direct.unwrap_or((self.sums(rhs, rows.start), TILE_COLS as isize));

        for strip in strips {
            let strip_rows = self.strips.range(strip);
            let row = (strip_rows.start - rows.start) as isize;
            let ahead = chunk.ahead.advanced((strip * depth.len()) as isize * chunk.ahead.step);
            if direct.is_some() {
                for row in row..row + strip_rows.len() as isize {
                    prefetch_row(to.wrapping_offset(row * to_stride), self.cols);
                }
            }
            for panel in 0..self.cols.div_ceil(width) {
                let col = panel * width;
                let b = chunk.first_panel.data.wrapping_add(panel * chunk.panel_bytes);
                let ahead = ahead.advanced((panel * chunk.ahead_panel_bytes) as isize);
                let strip = Strip {
                    rows: strip_rows.len(),
                    vectors: width.min(self.cols - col).div_ceil(S::LANES),
                    depth: depth.len(),
                    a: a.wrapping_offset(row * a_strides[0]),
                    a_strides,
                    b: Panel { data: b, ..chunk.first_panel },
                    from: if part == 0 { null() } else { self.sums(rhs, strip_rows.start).wrapping_add(col) },
                    from_stride: TILE_COLS as isize,
                    to: to.wrapping_offset(row * to_stride + col as isize),
                    to_stride,
                    ahead: next_columns.next().unwrap_or(ahead),
                };
                // SAFETY: the strip lies in A and the chunk; the output is written only in whole vectors.
                unsafe { strip.multiply(simd) };
            }
        }
        if last && direct.is_none() {
            self.emit(simd, rows);
        }
    }

    /// The batch index and the row within its matrix of a row of the block.
    fn unstack(&self, row: usize) -> (usize, usize) {
        let (row, m) = (self.place.rows.start + row, self.gemm.shape.m);
        (self.place.batch + row / m, row % m)
    }

    /// Where these rows of the block go and their stride, if the microkernel can store them there.
    fn place_in_output(&self, rows: &Range<usize>) -> Option<(*mut f32, isize)> {
        let Output::Store { data, strides } = &self.gemm.output else { return None };
        let (batch, row) = self.unstack(rows.start);
        let offset = strides.batch_offset(self.gemm.shape.batch, batch) + strides.offset(row, self.place.col);
        (strides.col == 1 && row + rows.len() <= self.gemm.shape.m)
            .then(|| (data.wrapping_offset(offset), strides.row))
    }

    /// Hands on finished rows of the block.
    fn emit<S: Simd>(&self, simd: S, rows: Range<usize>) {
        let first = self.place.batch * self.gemm.shape.m + self.place.rows.start;
        let finished = Finished {
            rows: first + rows.start..first + rows.end,
            cols: self.place.col..self.place.col + self.cols,
            sums: self.sums(0, rows.start),
            row_stride: TILE_COLS,
            rhs_stride: self.plan.buffers.sums_per_rhs,
            rhs_count: self.gemm.rhs.len(),
            worker: self.worker,
        };
        // SAFETY: the rows are finished, and their place in the output is this task's alone.
        unsafe { self.gemm.output.emit(simd, &self.gemm.shape, &finished) };
    }
}

fn unpacked_chunk<S: Simd>(view: &View) -> Chunk {
    let row_bytes = view.strides.row * size_of::<f32>() as isize;
    let panel_bytes = panel_cols(S::ISA) * size_of::<f32>();
    Chunk {
        first_panel: Panel { data: view.data, encoding: Encoding::F32, row_bytes },
        panel_bytes,
        ahead: Ahead { start: view.data, step: row_bytes, whole_rows: true }
            .advanced(UNPACKED_ROWS_AHEAD * row_bytes),
        ahead_panel_bytes: panel_bytes,
    }
}
