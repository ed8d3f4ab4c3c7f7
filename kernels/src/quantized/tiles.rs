//! The product of a task's rows with one chunk of a panel, on the tile unit.
//!
//! It gives the bits that [`strips`](super::strips) would, since the integer sums and their folding are the same.

use super::panels::{MAX_PANEL_COLS, PANEL_VECTORS, QUAD};
use super::plan::{MAX_STRIP_ROWS, TILE_COLS};
use super::strips::{Fold, Product};
use crate::prefetch::{CACHE_LINE, Level, prefetch};
use crate::simd::{Avx512, Simd, TILE_DEPTH, TILE_SIZE, Tiles};

/// With fewer rows, vectors are as fast.
pub(super) const FEWEST_ROWS: usize = 5;
const PANEL_ROW_BYTES: usize = QUAD * MAX_PANEL_COLS;
const TILE_ROW_BYTES: usize = TILE_SIZE * size_of::<i32>();

/// # Safety
/// The operands are readable and the sums writable, for a whole strip past the last row too. The tiles are set up for
/// the span, or for their greatest depth if that is less. `spill` holds a strip of one panel.
pub(super) unsafe fn multiply(tiles: &Tiles, product: &Product, spill: *mut f32) {
    let simd = Avx512::detect().expect("a CPU with tiles has AVX-512");
    let (strips, step) = (product.rows.div_ceil(MAX_STRIP_ROWS), product.span.min(TILE_DEPTH));
    let ahead_bytes =
        product.next_bytes.div_ceil(strips * (product.depth / step).max(1)).next_multiple_of(CACHE_LINE);
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut ahead = product.next;
            for first in (0..product.rows).step_by(MAX_STRIP_ROWS) {
                let product = product.skip_rows(first);
                let is_tall = product.rows > TILE_SIZE;
                let mut strip = Strip { tiles, product, is_tall, step, ahead: &mut ahead, ahead_bytes };
                // SAFETY: the caller's promise.
                unsafe {
                    match product.fold {
                        Fold::Integers => strip.sum(),
                        Fold::Scaled => strip.fold_spans(simd, Fold::Scaled, spill),
                        blocks @ Fold::Blocks { .. } => strip.fold_spans(simd, blocks, spill),
                    }
                }
            }
        },
    );
}

/// Two tiles of sums side by side, and two more below them if it is tall. Its methods are as unsafe as [`multiply`].
struct Strip<'a> {
    tiles: &'a Tiles,
    product: Product,
    is_tall: bool,
    step: usize,
    ahead: &'a mut *const u8,
    /// What each step prefetches.
    ahead_bytes: usize,
}

impl Strip<'_> {
    #[inline(always)]
    unsafe fn sum(&mut self) {
        let (tiles, sums, stride) =
            (self.tiles, self.product.sums.cast::<u8>(), TILE_COLS * size_of::<i32>());
        // SAFETY: as in `multiply`.
        unsafe {
            if self.product.is_first {
                self.clear();
            } else {
                tiles.load::<0>(sums, stride);
                tiles.load::<1>(sums.add(TILE_ROW_BYTES), stride);
                if self.is_tall {
                    tiles.load::<2>(sums.add(TILE_SIZE * stride), stride);
                    tiles.load::<3>(sums.add(TILE_SIZE * stride + TILE_ROW_BYTES), stride);
                }
            }
            self.accumulate(0, self.product.depth);
            self.store(sums, stride);
        }
    }

    /// Each span is folded while the next is being multiplied.
    #[inline(always)]
    unsafe fn fold_spans(&mut self, simd: Avx512, fold: Fold, spill: *mut f32) {
        let Product { rows, depth, span, terms, terms_per_row, sums, is_first, .. } = self.product;
        let (rows, spans) = (rows.min(MAX_STRIP_ROWS), depth.div_ceil(span));
        // SAFETY: as in `multiply`.
        unsafe {
            for next in 0..=spans {
                if next < spans {
                    self.clear();
                    self.accumulate(next * span, depth.min((next + 1) * span));
                }
                if let Some(index) = next.checked_sub(1) {
                    for row in 0..rows {
                        for col in (0..PANEL_VECTORS).map(|vector| vector * TILE_SIZE) {
                            let to = sums.add(row * TILE_COLS + col);
                            let totals = if is_first && index == 0 { simd.zero() } else { simd.load(to) };
                            let sums = simd.load(spill.add(row * MAX_PANEL_COLS + col));
                            let (terms, at) =
                                (terms.add(row * terms_per_row + index), index * MAX_PANEL_COLS + col);
                            simd.store(to, fold.apply(simd, totals, sums, terms, at));
                        }
                    }
                }
                if next < spans {
                    self.store(spill.cast(), MAX_PANEL_COLS * size_of::<i32>());
                }
            }
        }
    }

    #[inline(always)]
    fn clear(&self) {
        self.tiles.zero::<0>();
        self.tiles.zero::<1>();
        self.tiles.zero::<2>();
        self.tiles.zero::<3>();
    }

    /// Adds the products with rows `start..end` of B.
    #[inline(always)]
    unsafe fn accumulate(&mut self, start: usize, end: usize) {
        let (tiles, Product { a, a_stride, b, .. }) = (self.tiles, self.product);
        let mut row = start;
        while row < end {
            // SAFETY: as in `multiply`.
            unsafe {
                let (a, b) = (a.add(row), b.add(row * MAX_PANEL_COLS));
                tiles.stream::<4>(a, a_stride);
                tiles.load::<6>(b, PANEL_ROW_BYTES);
                tiles.multiply::<0, 4, 6>();
                tiles.load::<7>(b.add(TILE_ROW_BYTES), PANEL_ROW_BYTES);
                tiles.multiply::<1, 4, 7>();
                if self.is_tall {
                    tiles.stream::<5>(a.add(TILE_SIZE * a_stride), a_stride);
                    tiles.multiply::<2, 5, 6>();
                    tiles.multiply::<3, 5, 7>();
                }
            }
            prefetch(*self.ahead, self.ahead_bytes, Level::L2);
            *self.ahead = self.ahead.wrapping_add(self.ahead_bytes);
            row += self.step;
        }
    }

    #[inline(always)]
    unsafe fn store(&self, to: *mut u8, stride: usize) {
        // SAFETY: as in `multiply`.
        unsafe {
            self.tiles.store::<0>(to, stride);
            self.tiles.store::<1>(to.add(TILE_ROW_BYTES), stride);
            if self.is_tall {
                self.tiles.store::<2>(to.add(TILE_SIZE * stride), stride);
                self.tiles.store::<3>(to.add(TILE_SIZE * stride + TILE_ROW_BYTES), stride);
            }
        }
    }
}
