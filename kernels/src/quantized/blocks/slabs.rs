//! Reading packed blocks: into a panel of bytes for many rows of A, or straight into the product for one.

use std::ops::Range;

use super::{BlockShape, PLANES, PackedBlocks, SLAB};
use crate::prefetch::{Level, prefetch};
use crate::quantized::panels::{PANEL_VECTORS, QUAD, panel_cols};
use crate::quantized::strips::{Product, fold_block, token};
use crate::simd::{Dot, Simd};

/// One row is bound by memory, whose latency this many bytes cover.
const PREFETCH_DISTANCE: usize = 8192;
const HALF_QUADS: usize = SLAB / QUAD / 2;

/// Some whole slabs of one panel.
#[derive(Clone, Copy)]
pub(in crate::quantized) struct Slabs {
    blocks: BlockShape,
    /// The block of the first.
    header: *const u8,
    /// How many of that block's come before it.
    skipped: usize,
    count: usize,
}

/// Calls `$method` with the weights' width as a constant.
macro_rules! with_bits {
    ($slabs:expr, $method:ident::<$simd:ty>($($argument:expr),*)) => {
        match $slabs.blocks.bits {
            2 => $slabs.$method::<$simd, 2>($($argument),*),
            3 => $slabs.$method::<$simd, 3>($($argument),*),
            4 => $slabs.$method::<$simd, 4>($($argument),*),
            5 => $slabs.$method::<$simd, 5>($($argument),*),
            6 => $slabs.$method::<$simd, 6>($($argument),*),
            _ => $slabs.$method::<$simd, 8>($($argument),*),
        }
    };
}

impl Slabs {
    /// # Panics
    /// If `rows` are not whole slabs of the matrix.
    pub(in crate::quantized) fn new(matrix: &PackedBlocks, rows: &Range<usize>, col: usize) -> Slabs {
        assert!(
            (rows.start | rows.end).is_multiple_of(SLAB)
                && rows.end <= matrix.sizes[0]
                && col < matrix.sizes[1]
        );
        let (blocks, header) = (matrix.blocks, matrix.block(rows.start, col).cast_const());
        Slabs { blocks, header, skipped: rows.start % blocks.size / SLAB, count: rows.len() / SLAB }
    }

    /// Writes a panel of bytes, and rows of scales and of offsets for each group. Gives the memory that follows.
    ///
    /// # Safety
    /// The matrix lives, and was packed for `S`. There is room for all three.
    #[inline(always)]
    pub(in crate::quantized) unsafe fn unpack<S: Simd>(
        &self,
        simd: S,
        bytes: *mut u8,
        terms: [*mut f32; 2],
    ) -> Range<*const u8> {
        // SAFETY: the caller's promise.
        let end = unsafe { with_bits!(self, unpack_bits::<S>(simd, bytes.cast(), terms)) };
        end..end.wrapping_add(end.addr() - self.header.addr())
    }

    /// Does for one row what [`Slabs::unpack`] and the `product` of its results would, with the same bits.
    ///
    /// # Safety
    /// The matrix lives, and was packed for `D`. The row of A and its terms are readable, and its sums writable.
    pub(in crate::quantized) unsafe fn multiply_row<D: Dot>(&self, product: &Product) {
        let dot = token::<D>();
        dot.enable(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { with_bits!(self, multiply_bits::<D>(dot, product)) },
        );
    }

    /// Gives the end of the last.
    #[inline(always)]
    fn for_each<S: Simd>(&self, mut visit: impl FnMut(Slab)) -> *const u8 {
        let (blocks, width) = (self.blocks, panel_cols(S::ISA));
        let (header_bytes, slab_bytes) = (blocks.header_bytes() * width, blocks.slab_bytes() * width);
        let (mut steps, mut left) = (self.header, blocks.size / SLAB - self.skipped);
        let mut planes = steps.wrapping_add(header_bytes + self.skipped * slab_bytes);
        for _ in 0..self.count {
            if left == 0 {
                (steps, planes, left) = (planes, planes.wrapping_add(header_bytes), blocks.size / SLAB);
            }
            visit(Slab { blocks, steps, planes });
            (planes, left) = (planes.wrapping_add(slab_bytes), left - 1);
        }
        planes
    }

    #[inline(always)]
    unsafe fn unpack_bits<S: Simd, const BITS: usize>(
        &self,
        simd: S,
        mut to: *mut f32,
        mut terms: [*mut f32; 2],
    ) -> *const u8 {
        self.for_each::<S>(
            #[inline(always)]
            // SAFETY: as in `unpack`.
            |slab| unsafe {
                for index in 0..2 * HALF_QUADS * PANEL_VECTORS {
                    simd.store(to, slab.quad::<S, BITS>(simd, index / PANEL_VECTORS, index % PANEL_VECTORS));
                    to = to.add(S::LANES);
                }
                for index in 0..PANEL_VECTORS << usize::from(slab.blocks.group < SLAB) {
                    let values = slab.terms::<S, BITS>(simd, index / PANEL_VECTORS, index % PANEL_VECTORS);
                    for (to, value) in terms.iter_mut().zip(values) {
                        simd.store(*to, value);
                        *to = to.add(S::LANES);
                    }
                }
            },
        )
    }

    #[inline(always)]
    unsafe fn multiply_bits<D: Dot, const BITS: usize>(&self, dot: D, product: &Product) {
        let (simd, lanes) = (dot.simd(), D::Simd::LANES);
        let (mut a, mut terms) = (product.a.cast::<f32>(), product.terms);
        let mut totals = [simd.zero(); PANEL_VECTORS];
        // SAFETY: as in `multiply_row`.
        unsafe {
            for (vector, total) in totals.iter_mut().enumerate().filter(|_| !product.is_first) {
                *total = simd.load(product.sums.add(vector * lanes));
            }
            self.for_each::<D::Simd>(
                #[inline(always)]
                |slab| {
                    // A slab's scales take at most as much as one more bit.
                    let bytes = (BITS + 1) * QUAD * PANEL_VECTORS * lanes;
                    prefetch(slab.planes.wrapping_add(PREFETCH_DISTANCE), bytes, Level::L2);
                    let mut sums = [simd.zero(); PANEL_VECTORS];
                    macro_rules! half {
                        ($half:literal) => {
                            for quad in $half * HALF_QUADS..($half + 1) * HALF_QUADS {
                                let values = crate::simd::Arith::splat(&simd, a.add(quad).read());
                                for (vector, sum) in sums.iter_mut().enumerate() {
                                    *sum =
                                        dot.dot(slab.quad::<D::Simd, BITS>(simd, quad, vector), values, *sum);
                                }
                            }
                            let is_halved = slab.blocks.group < SLAB;
                            if $half == 1 || is_halved {
                                for (vector, total) in totals.iter_mut().enumerate() {
                                    let own = slab.terms::<D::Simd, BITS>(
                                        simd,
                                        $half * usize::from(is_halved),
                                        vector,
                                    );
                                    *total = fold_block(simd, *total, sums[vector], *terms, own);
                                }
                                (sums, terms) = ([simd.zero(); PANEL_VECTORS], terms.add(1));
                            }
                        };
                    }
                    half!(0);
                    half!(1);
                    let _ = sums;
                    a = a.add(2 * HALF_QUADS);
                },
            );
            for (vector, total) in totals.into_iter().enumerate() {
                simd.store(product.sums.add(vector * lanes), total);
            }
        }
    }
}

/// Its methods need it to lie in a matrix that was packed for `S`, with weights of `BITS`.
#[derive(Clone, Copy)]
struct Slab {
    blocks: BlockShape,
    steps: *const u8,
    planes: *const u8,
}

impl Slab {
    /// One vector of a row of a panel of bytes.
    #[inline(always)]
    unsafe fn quad<S: Simd, const BITS: usize>(&self, simd: S, quad: usize, vector: usize) -> S::V {
        let (mut weights, mut below) = (simd.zero(), 0);
        for plane in PLANES {
            if BITS & plane != 0 {
                let (row, shift) = (below + quad / (8 / plane), quad % (8 / plane) * plane);
                // SAFETY: the caller's promise.
                let joined = unsafe {
                    simd.load(self.planes.cast::<f32>().add((row * PANEL_VECTORS + vector) * S::LANES))
                };
                let moved = match shift >= below {
                    true => simd.shr(joined, (shift - below) as u32),
                    false => simd.shl(joined, (below - shift) as u32),
                };
                let mask = u32::from_ne_bytes([u8::MAX >> (8 - plane) << below; QUAD]);
                (weights, below) = (simd.or(weights, simd.and(moved, simd.splat_bits(mask))), below + plane);
            }
        }
        weights
    }

    /// A vector of a group's scales, and one of its offsets: what is subtracted from each weight times its scale.
    #[inline(always)]
    unsafe fn terms<S: Simd, const BITS: usize>(&self, simd: S, group: usize, vector: usize) -> [S::V; 2] {
        let (blocks, width, col) = (&self.blocks, panel_cols(S::ISA), vector * S::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            let multiples = self.planes.add((BITS * QUAD + group * blocks.terms()) * width + col);
            let mut scale = simd.widen_f16(simd.load_halves(self.steps.cast::<u16>().add(col)));
            if let Some(bias) = blocks.multiples {
                scale = simd.mul(scale, simd.sub(simd.load_bytes(multiples), simd.splat(bias.into())));
            }
            let base = super::Extremes { low: 0, high: (1 << BITS) - 1 }.base();
            let mut offset = simd.mul(scale, simd.splat((i32::from(blocks.bias) - base) as f32));
            if blocks.has_floor {
                let mut floor = simd.widen_f16(simd.load_halves(self.steps.cast::<u16>().add(width + col)));
                if blocks.multiples.is_some() {
                    floor = simd.mul(floor, simd.load_bytes(multiples.add(width)));
                }
                offset = simd.sub(offset, floor);
            }
            [scale, offset]
        }
    }
}
