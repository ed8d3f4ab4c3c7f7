//! One block of rows times one tile of columns.

use std::ops::Range;
use std::ptr::null;
use std::slice::from_raw_parts_mut;

use super::blocks::Slabs;
use super::panels::{
    DEPTH_MULTIPLE, Extremes, MAX_CHUNK_DEPTH, MAX_PANEL_COLS, PANEL_VECTORS, WIDENED_CHUNK_DEPTH,
    interleave, panel_cols, split_nibbles, widen,
};
use super::plan::{Place, Plan, TILE_COLS};
use super::rows::Rows;
use super::strips::{Fold, Product};
use super::{MAX_BLOCK, Meaning, Method, QuantizedGemm, QuantizedRhs, Unit, Weights};
use crate::copy::{Target, copy_view};
use crate::gemm::Finished;
use crate::microkernel::{Encoding, Panel, STRIP_ROWS, Strip};
use crate::prefetch::Ahead;
use crate::simd::{Kernel, Simd};
use crate::split::EvenSplit;
use crate::{MAX_RHS, Strides, View};

/// The rows that are finished and handed on together.
const TILE_ROWS: usize = 16;

/// Every `unsafe` block below stays within what [`Task::new`] was promised.
pub(super) struct Task<'a> {
    gemm: &'a QuantizedGemm<'a>,
    plan: &'a Plan,
    rows: &'a Rows,
    worker: usize,
    scratch: *mut f32,
    place: Place,
    cols: usize,
    #[cfg(target_arch = "x86_64")]
    tiles: Option<crate::simd::Tiles>,
}

/// Some rows of one panel of one right-hand side.
struct Chunk<'a> {
    rhs: &'a QuantizedRhs<'a>,
    rows: Range<usize>,
    /// Counted from the task's first.
    cols: Range<usize>,
    /// The running sums of the task's first row.
    sums: *mut f32,
}

/// What the columns of one right-hand side add to the sums once those are whole. Zero points are less the base.
enum Ending {
    None,
    Integers { zeros: [i32; TILE_COLS], sums: [i32; TILE_COLS] },
    Scaled { zeros: [f32; TILE_COLS], scales: [f32; TILE_COLS] },
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (k, width) = (self.gemm.shape.k, panel_cols(S::ISA));
        let is_widened = matches!(self.gemm.method, Method::Widened { .. });
        let deepest = match (is_widened, self.reads_in_place()) {
            (true, _) => WIDENED_CHUNK_DEPTH,
            (_, true) => k + MAX_BLOCK,
            _ => MAX_CHUNK_DEPTH,
        };
        let chunks = EvenSplit::at_most(k.div_ceil(MAX_BLOCK), deepest / MAX_BLOCK);
        let mut endings = [const { Ending::None }; MAX_RHS];
        for ((index, rhs), ending) in self.gemm.rhs.iter().enumerate().zip(&mut endings) {
            let mut column_sums = [0; TILE_COLS];
            for col in (0..self.cols).step_by(width) {
                let mut sums = [0; MAX_PANEL_COLS];
                for part in 0..chunks.parts {
                    let chunk = Chunk {
                        rhs,
                        rows: chunks.start(part) * MAX_BLOCK..k.min(chunks.start(part + 1) * MAX_BLOCK),
                        cols: col..self.cols.min(col + width),
                        sums: self.sums(index, 0).wrapping_add(col),
                    };
                    self.multiply(simd, &chunk, &mut sums);
                }
                column_sums[col..col + width].copy_from_slice(&sums[..width]);
            }
            *ending = self.ending(simd, rhs, column_sums);
        }
        for first in (0..self.place.rows.len()).step_by(TILE_ROWS) {
            let rows = first..self.place.rows.len().min(first + TILE_ROWS);
            for (index, ending) in endings.iter().enumerate() {
                for row in rows.clone() {
                    self.finish(simd, ending, index, row);
                }
            }
            self.emit(simd, rows);
        }
    }
}

impl<'a> Task<'a> {
    /// # Safety
    /// As for [`QuantizedGemm::run_together`]; `plan` and `rows` are for `gemm`, `index` is one of its tasks, and
    /// `scratch` holds its buffers for this worker alone.
    pub(super) unsafe fn new(
        gemm: &'a QuantizedGemm<'a>,
        plan: &'a Plan,
        rows: &'a Rows,
        index: usize,
        worker: usize,
        scratch: *mut f32,
    ) -> Self {
        let place = plan.place(index);
        let cols = TILE_COLS.min(gemm.shape.n - place.col);
        #[cfg(target_arch = "x86_64")]
        let tiles = (plan.cpu.byte_products == crate::ByteProducts::Tiles
            && place.rows.len() >= super::tiles::FEWEST_ROWS
            && gemm.shape.k > 0
            && !matches!(gemm.method, Method::Widened { .. }))
        .then(|| crate::simd::Tiles::new(gemm.method.span(gemm.shape.k).min(DEPTH_MULTIPLE)))
        .flatten();
        Task {
            gemm,
            plan,
            rows,
            worker,
            scratch,
            place,
            cols,
            #[cfg(target_arch = "x86_64")]
            tiles,
        }
    }

    fn buffer(&self, offset: usize) -> *mut f32 {
        self.scratch.wrapping_add(offset)
    }

    /// The running sums of a row of the block.
    fn sums(&self, rhs: usize, row: usize) -> *mut f32 {
        let buffers = &self.plan.buffers;
        self.buffer(buffers.sums + rhs * buffers.sums_per_rhs + row * TILE_COLS)
    }

    /// The offset of an element of a right-hand side's tensor, by its row and its column within the task.
    fn offset(&self, strides: &Strides, row: usize, col: usize) -> isize {
        strides.batch_offset(self.gemm.shape.batch, self.place.batch)
            + strides.offset(row, self.place.col + col)
    }

    /// Adds a chunk's products to the sums, and its weights to `column_sums` unless they are packed.
    #[inline(always)]
    fn multiply<S: Simd>(&self, simd: S, chunk: &Chunk<'_>, column_sums: &mut [i32; MAX_PANEL_COLS]) {
        let (method, k, start) = (self.gemm.method, self.gemm.shape.k, chunk.rows.start);
        let (span, extremes) = (method.span(k), chunk.rhs.extremes());
        let depth = chunk.rows.len().next_multiple_of(span.min(DEPTH_MULTIPLE));
        let unit = Unit::new(&self.plan.cpu, self.gemm.limits_pairs() || extremes.fit_pairs());
        let in_place = self.slabs(chunk).filter(|_| self.reads_in_place());
        let (b, next) = if in_place.is_some() {
            (null(), null()..null())
        } else {
            self.weights(simd, chunk, column_sums)
        };
        let (fold, span) = match method {
            Method::Exact => (Fold::Integers, MAX_CHUNK_DEPTH),
            Method::Rounded { block } if block >= k && !self.gemm.has_blocks() => (Fold::Scaled, span),
            Method::Rounded { block } => {
                let [scales, offsets] = self.block_terms(simd, chunk, block);
                (Fold::Blocks { scales, offsets }, span)
            }
            Method::Widened { block } => {
                return self.multiply_widened(simd, chunk, b, self.block_terms(simd, chunk, block));
            }
        };
        let first_span = if method == Method::Exact { 0 } else { start / span };
        let product = Product {
            rows: self.place.rows.len(),
            depth,
            span,
            a: self.rows.values(self.place.rows.start).wrapping_add(start),
            a_stride: self.rows.stride,
            terms: self.rows.terms(self.place.rows.start).wrapping_add(first_span),
            terms_per_row: self.rows.terms_per_row,
            b,
            fold,
            sums: chunk.sums,
            is_first: start == 0,
            next: next.start,
            next_bytes: next.end.addr() - next.start.addr(),
        };
        // SAFETY: the rows and the sums have a strip to spare, and the rows and the panel are padded in depth.
        unsafe {
            if let Some(slabs) = in_place {
                return (unit.multiply_row)(&slabs, &product);
            }
            #[cfg(target_arch = "x86_64")]
            if let Some(tiles) = &self.tiles {
                return super::tiles::multiply(tiles, &product, self.buffer(self.plan.buffers.widened));
            }
            (unit.multiply)(&product);
        }
    }

    /// Whether blocks go straight into the product, since no second row would use them once they were unpacked.
    fn reads_in_place(&self) -> bool {
        self.place.rows.len() == 1
            && self.gemm.has_blocks()
            && matches!(self.gemm.method, Method::Rounded { .. })
    }

    #[inline(always)]
    fn slabs(&self, chunk: &Chunk<'_>) -> Option<Slabs> {
        let Weights::Blocks(matrix) = chunk.rhs.values else { return None };
        Some(Slabs::new(matrix, &chunk.rows, self.place.col + chunk.cols.start))
    }

    /// Where the scales and the offsets of a chunk go.
    fn term_buffers(&self) -> [*mut f32; 2] {
        [self.buffer(self.plan.buffers.scales), self.buffer(self.plan.buffers.offsets)]
    }

    /// The chunk as a panel of bytes, and what this worker most likely needs next.
    #[inline(always)]
    fn weights<S: Simd>(
        &self,
        simd: S,
        chunk: &Chunk<'_>,
        column_sums: &mut [i32; MAX_PANEL_COLS],
    ) -> (*const u8, Range<*const u8>) {
        let (Chunk { rhs, rows, cols, .. }, own) = (chunk, self.buffer(self.plan.buffers.bytes).cast::<u8>());
        match rhs.values {
            Weights::Packed(matrix) => {
                let (col, depth) = (self.place.col + cols.start, rows.len().next_multiple_of(DEPTH_MULTIPLE));
                let [start, end] = [0, depth].map(|row| matrix.panel(rows.start + row, col).cast_const());
                let next = end..end.wrapping_add(end.addr() - start.addr());
                if !matrix.extremes.fit_nibbles() {
                    return (start, next);
                }
                // SAFETY: the chunk lies in the matrix, and the buffer holds one.
                unsafe { split_nibbles(simd, start, depth, own) };
                (own, next)
            }
            Weights::Blocks(matrix) => {
                // SAFETY: the matrix was checked, and the buffers hold a chunk.
                (own, unsafe {
                    Slabs::new(matrix, rows, self.place.col + cols.start).unpack(
                        simd,
                        own,
                        self.term_buffers(),
                    )
                })
            }
            Weights::View(view) => {
                let corner = view.advanced(self.offset(&view.strides, rows.start, cols.start));
                // SAFETY: as above.
                unsafe {
                    interleave::<S>(
                        &corner,
                        [rows.len(), cols.len()],
                        rhs.extremes().base(),
                        own,
                        column_sums,
                    )
                };
                (own, own..own)
            }
        }
    }

    /// The scales and the offsets of each span of the chunk, as rows one panel wide. Blocks have left their own.
    #[inline(always)]
    fn block_terms<S: Simd>(&self, simd: S, chunk: &Chunk<'_>, block: usize) -> [*const f32; 2] {
        let [scales, offsets] = self.term_buffers();
        let Meaning::Scaled { scale, zero } = &chunk.rhs.meaning else { return [scales, offsets] };
        let (width, span) = (panel_cols(S::ISA), self.gemm.method.span(self.gemm.shape.k));
        let (spans, cols) = (chunk.rows.len().div_ceil(span), chunk.cols.len());
        // Where a span is a block, one copy does for all of them.
        let together = if span == block { spans.max(1) } else { 1 };
        // SAFETY: the blocks lie in the views, and each buffer holds a row for each span.
        unsafe {
            for (view, to) in [(scale, scales), (zero, offsets)] {
                if cols < width {
                    to.write_bytes(0, spans * width);
                }
                for first in (0..spans).step_by(together) {
                    let row = (chunk.rows.start + first * span) / block;
                    let from = view.advanced(self.offset(&view.strides, row, chunk.cols.start));
                    copy_view(simd, &from, Target::scratch(to.add(first * width), width, together, cols));
                }
            }
            let base = chunk.rhs.extremes().base() as f32;
            let [scales, zeros] = [scales, offsets].map(|rows| from_raw_parts_mut(rows, spans * width));
            zeros.iter_mut().zip(scales).for_each(|(zero, scale)| *zero = (*zero - base) * *scale);
        }
        [scales, offsets]
    }

    #[inline(always)]
    fn multiply_widened<S: Simd>(
        &self,
        simd: S,
        chunk: &Chunk<'_>,
        bytes: *const u8,
        terms: [*const f32; 2],
    ) {
        let (width, span) = (panel_cols(S::ISA), self.gemm.method.span(self.gemm.shape.k));
        let (depth, floats) = (chunk.rows.len(), self.buffer(self.plan.buffers.widened));
        for (index, row) in (0..depth).step_by(span).enumerate() {
            let terms = terms.map(|rows| rows.wrapping_add(index * width));
            // SAFETY: the span lies in the panel, and the buffer holds a chunk.
            unsafe {
                widen::<S>(bytes.add(row * width), span.min(depth - row), terms, floats.add(row * width))
            };
        }
        let strips = EvenSplit::at_most(self.place.rows.len(), STRIP_ROWS);
        for rows in (0..strips.parts).map(|strip| strips.range(strip)) {
            let sums = chunk.sums.wrapping_add(rows.start * TILE_COLS);
            let strip = Strip {
                rows: rows.len(),
                vectors: PANEL_VECTORS,
                depth,
                a: self
                    .rows
                    .values(self.place.rows.start + rows.start)
                    .cast::<f32>()
                    .wrapping_add(chunk.rows.start),
                a_strides: [(self.rows.stride / size_of::<f32>()) as isize, 1],
                b: Panel {
                    data: floats.cast(),
                    encoding: Encoding::F32,
                    row_bytes: (width * size_of::<f32>()) as isize,
                },
                from: if chunk.rows.start == 0 { null() } else { sums },
                from_stride: TILE_COLS as isize,
                to: sums,
                to_stride: TILE_COLS as isize,
                ahead: Ahead::idle(floats),
            };
            // SAFETY: the strip lies in the rows, the chunk and the sums.
            unsafe { strip.multiply(simd) };
        }
    }

    /// `sums` are those of the columns, if the weights are not packed.
    #[inline(always)]
    fn ending<S: Simd>(&self, simd: S, rhs: &QuantizedRhs<'_>, mut sums: [i32; TILE_COLS]) -> Ending {
        let (base, k) = (rhs.extremes().base(), self.gemm.shape.k);
        match (&rhs.meaning, self.gemm.method) {
            (Meaning::Integer { zero }, _) => {
                let (mut zeros, first) = ([0; TILE_COLS], zero.advanced(self.offset(&zero.strides, 0, 0)));
                // SAFETY: the columns lie in the matrix.
                unsafe {
                    (0..self.cols).for_each(|col| zeros[col] = first.get(zero.strides.offset(0, col)) - base);
                    if let Weights::Packed(matrix) = rhs.values {
                        sums.as_mut_ptr()
                            .copy_from_nonoverlapping(matrix.column_sums(self.place.col), self.cols);
                    }
                }
                Ending::Integers { zeros, sums }
            }
            (Meaning::Scaled { scale, zero }, Method::Rounded { block }) if block >= k && k > 0 => {
                let row = |view: &View| {
                    let (mut row, from) = ([0.0; TILE_COLS], view.advanced(self.offset(&view.strides, 0, 0)));
                    // SAFETY: the columns lie in the view.
                    unsafe { copy_view(simd, &from, Target::scratch(row.as_mut_ptr(), 0, 1, self.cols)) };
                    row
                };
                Ending::Scaled { zeros: row(zero).map(|zero| zero - base as f32), scales: row(scale) }
            }
            _ => Ending::None,
        }
    }

    /// Turns a row's sums into its results.
    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S, ending: &Ending, rhs: usize, row: usize) {
        let (results, row) = (self.sums(rhs, row), self.place.rows.start + row);
        let cols = self.cols.next_multiple_of(S::LANES);
        // SAFETY: whole vectors of the sums have been written, and so have the row's terms.
        unsafe {
            match ending {
                Ending::None => {}
                Ending::Integers { zeros, sums } => {
                    let terms = self.rows.terms::<i32>(row).read();
                    let [unit, sum] =
                        [terms.unit, terms.sum].map(|term| simd.splat_bits(term.wrapping_neg() as u32));
                    for col in (0..cols).step_by(S::LANES) {
                        let of_a = simd.mul_bits(unit, simd.load(sums.as_ptr().add(col).cast()));
                        let of_b = simd.mul_bits(sum, simd.load(zeros.as_ptr().add(col).cast()));
                        let at = results.add(col);
                        simd.store(at, simd.add_bits(simd.load(at), simd.add_bits(of_a, of_b)));
                    }
                }
                Ending::Scaled { zeros, scales } => {
                    let sum =
                        simd.splat(-self.rows.terms::<f32>(row).add(self.rows.terms_per_row - 1).read().sum);
                    for col in (0..cols).step_by(S::LANES) {
                        let at = results.add(col);
                        let centred = simd.fma(simd.load(zeros.as_ptr().add(col)), sum, simd.load(at));
                        simd.store(at, simd.mul(centred, simd.load(scales.as_ptr().add(col))));
                    }
                }
            }
        }
    }

    fn emit<S: Simd>(&self, simd: S, rows: Range<usize>) {
        let first = self.place.rows.start;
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

impl QuantizedRhs<'_> {
    fn extremes(&self) -> Extremes {
        match self.values {
            Weights::Packed(matrix) => matrix.extremes,
            Weights::Blocks(matrix) => matrix.blocks.extremes(),
            Weights::View(view) => Extremes::of_type(view.is_signed),
        }
    }
}
