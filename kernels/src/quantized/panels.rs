//! Weights in the order in which the instructions read them.
//!
//! A *panel* is two vectors wide. Each of its rows holds four neighbouring rows of B, as one 32-bit lane for each
//! column. In a panel of *nibbles*, two such rows share their bytes, the first in the low halves.

use crate::simd::{MAX_LANES, Simd, WeightByte};
use crate::{ByteView, Isa};

pub(super) const PANEL_VECTORS: usize = 2;
pub(super) const MAX_PANEL_COLS: usize = PANEL_VECTORS * MAX_LANES;
/// The rows of B in one row of a panel.
pub(super) const QUAD: usize = 4;
/// Both operands are padded with zeros to a multiple of this depth.
pub(super) const DEPTH_MULTIPLE: usize = 64;
/// The most rows of B in a chunk, which stays in the first cache while the rows of A pass by.
pub(super) const MAX_CHUNK_DEPTH: usize = 768;
pub(super) const WIDENED_CHUNK_DEPTH: usize = 256;

pub(super) const fn panel_cols(isa: Isa) -> usize {
    PANEL_VECTORS * isa.lanes()
}

/// The least and the greatest of some weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extremes {
    pub(super) low: i32,
    pub(super) high: i32,
}

impl Extremes {
    pub(super) fn of_type(is_signed: bool) -> Extremes {
        if is_signed { Extremes { low: -128, high: 127 } } else { Extremes { low: 0, high: 255 } }
    }

    /// What is subtracted from each weight to make it a [`WeightByte`].
    pub(super) fn base(self) -> i32 {
        self.low.max(self.high - i32::from(WeightByte::MAX))
    }

    pub(super) fn fit_nibbles(self) -> bool {
        self.high - self.low < 16
    }

    /// Whether the sum of two products with any activations is an `i16`.
    pub(super) fn fit_pairs(self) -> bool {
        self.high - self.low <= 128
    }
}

/// Writes the `[depth, cols]` corner of `source`, less `base`, as the first rows of a panel, and pads it to
/// [`DEPTH_MULTIPLE`]. Adds what it writes to the sum of each column.
///
/// # Safety
/// The corner is readable, and is no wider than a panel. `to` has room for it.
#[inline(always)]
pub(super) unsafe fn interleave<S: Simd>(
    source: &ByteView,
    [depth, cols]: [usize; 2],
    base: i32,
    to: *mut u8,
    sums: &mut [i32; MAX_PANEL_COLS],
) {
    let (width, base) = (panel_cols(S::ISA), base as u8);
    for first in (0..depth.next_multiple_of(DEPTH_MULTIPLE)).step_by(QUAD) {
        let mut lanes = [[base; QUAD]; MAX_PANEL_COLS];
        let at =
            |row: usize, col: usize| source.data.wrapping_offset(source.strides.offset(first + row, col));
        let rows = depth.saturating_sub(first).min(QUAD);
        // SAFETY: each branch reads within the corner. The first two are those that vector instructions do well.
        unsafe {
            if rows == QUAD && cols == width && source.strides.col == 1 {
                let rows: [_; QUAD] = std::array::from_fn(|row| at(row, 0));
                for (col, lane) in lanes[..width].iter_mut().enumerate() {
                    *lane = (0..QUAD)
                        .fold(0, |lane, row| lane | u32::from(*rows[row].add(col)) << (8 * row))
                        .to_le_bytes();
                }
            } else if rows == QUAD && source.strides.row == 1 {
                for (col, lane) in lanes[..cols].iter_mut().enumerate() {
                    *lane = *at(0, col).cast();
                }
            } else {
                for (col, lane) in lanes[..cols].iter_mut().enumerate() {
                    (0..rows).for_each(|row| lane[row] = *at(row, col));
                }
            }
        }
        let bytes = lanes[..width].as_flattened_mut();
        bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_sub(base));
        // SAFETY: the caller's promise.
        unsafe { to.add(first * width).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        for (sum, lane) in sums.iter_mut().zip(&lanes[..width]) {
            let lane = u32::from_le_bytes(*lane);
            *sum = sum.wrapping_add((0..QUAD).map(|row| weight(lane, row)).sum());
        }
    }
}

/// The weight in one of the four rows that a lane holds.
#[inline(always)]
fn weight(lane: u32, row: usize) -> i32 {
    ((lane >> (8 * row)) as WeightByte).into()
}

/// Joins `depth` rows of B, whose weights are below 16, into nibbles.
///
/// # Safety
/// Both are parts of panels of that depth, which is a multiple of [`DEPTH_MULTIPLE`].
#[inline(always)]
pub(super) unsafe fn join_nibbles<S: Simd>(simd: S, from: *const u8, depth: usize, to: *mut u8) {
    let width = panel_cols(S::ISA);
    for pair in 0..depth / (2 * QUAD) {
        for col in (0..width).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let low = from.cast::<f32>().add(2 * pair * width + col);
                let joined = simd.or(simd.load(low), simd.shl(simd.load(low.add(width)), 4));
                simd.store(to.cast::<f32>().add(pair * width + col), joined);
            }
        }
    }
}

/// Undoes [`join_nibbles`].
///
/// # Safety
/// As for that.
#[inline(always)]
pub(super) unsafe fn split_nibbles<S: Simd>(simd: S, from: *const u8, depth: usize, to: *mut u8) {
    let (width, nibbles) = (panel_cols(S::ISA), simd.splat_bits(0x0f0f_0f0f));
    for pair in 0..depth / (2 * QUAD) {
        for col in (0..width).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let joined = simd.load(from.cast::<f32>().add(pair * width + col));
                let low = to.cast::<f32>().add(2 * pair * width + col);
                simd.store(low, simd.and(joined, nibbles));
                simd.store(low.add(width), simd.and(simd.shr(joined, 4), nibbles));
            }
        }
    }
}

/// Writes `w scale - offset` for `depth` rows of B, a multiple of [`QUAD`], as rows of floats one panel wide.
///
/// # Safety
/// `from` and `to` hold that many rows, and the other two one row each.
#[inline(always)]
pub(super) unsafe fn widen<S: Simd>(
    from: *const u8,
    depth: usize,
    [scales, offsets]: [*const f32; 2],
    to: *mut f32,
) {
    let width = panel_cols(S::ISA);
    // SAFETY: the caller's promise.
    unsafe {
        let [scales, offsets] = [scales, offsets].map(|row| std::slice::from_raw_parts(row, width));
        for row in 0..depth {
            let lanes = std::slice::from_raw_parts(from.cast::<u32>().add(row / QUAD * width), width);
            let mut floats = [0.0; MAX_PANEL_COLS];
            for col in 0..width {
                floats[col] = weight(lanes[col], row % QUAD) as f32 * scales[col] - offsets[col];
            }
            to.add(row * width).copy_from_nonoverlapping(floats.as_ptr(), width);
        }
    }
}
