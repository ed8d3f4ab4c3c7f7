//! Copies a strided block into rows of `f32`: the one routine behind all packing and transposing.

use half::{bf16, f16};

use crate::simd::{Element, Kernel, MAX_LANES, Simd};
use crate::{FloatType, View};

/// A number in memory that can be read as `f32`.
pub(crate) trait ReadAsF32: Copy {
    fn value(self) -> f32;

    /// Loads `count` lanes and zeroes the rest.
    ///
    /// # Safety
    /// As for [`Simd::load_partial`].
    unsafe fn load_lanes<S: Simd>(simd: S, from: *const Self, count: usize) -> S::V;
}

impl<E: Element> ReadAsF32 for E {
    #[inline(always)]
    fn value(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    unsafe fn load_lanes<S: Simd>(simd: S, from: *const E, count: usize) -> S::V {
        // SAFETY: the caller's promise.
        unsafe { if count == S::LANES { E::load(simd, from) } else { E::load_partial(simd, from, count) } }
    }
}

impl ReadAsF32 for u8 {
    #[inline(always)]
    fn value(self) -> f32 {
        self.into()
    }

    #[inline(always)]
    unsafe fn load_lanes<S: Simd>(simd: S, from: *const u8, count: usize) -> S::V {
        // SAFETY: the caller's promise.
        unsafe {
            if count == S::LANES { simd.load_bytes(from) } else { simd.load_bytes_partial(from, count) }
        }
    }
}

/// The size of a block to copy, and where it goes.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) data: *mut f32,
    pub(crate) row_stride: isize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// Whether to fill each row up to a whole vector, with zeros or copies of its values.
    pub(crate) padded: bool,
}

impl Target {
    /// Rows in scratch memory, `width` apart and padded.
    pub(crate) fn scratch(data: *mut f32, width: usize, rows: usize, cols: usize) -> Target {
        Target { data, row_stride: width as isize, rows, cols, padded: true }
    }

    /// # Safety
    /// The target is writable, and `row` and `col` lie in it.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, simd: S, row: usize, col: usize, value: S::V) {
        let to = self.data.wrapping_offset(row as isize * self.row_stride + col as isize);
        // SAFETY: the caller's promise; only a padded target is written beyond `cols`.
        unsafe {
            if self.padded || col + S::LANES <= self.cols {
                simd.store(to, value);
            } else {
                simd.store_partial(to, self.cols - col, value);
            }
        }
    }
}

/// Copies a block of 4-byte elements whose columns are adjacent in memory to one whose rows are.
pub struct Transposition {
    from: *const f32,
    col_stride: isize,
    to: Target,
}

impl Transposition {
    /// Each block comes with the distance between its lines, in elements.
    ///
    /// # Safety
    /// When it runs, `from` is readable, and `to` is writable and apart from it.
    pub unsafe fn new(
        from: (*const u8, isize),
        to: (*mut u8, isize),
        [rows, cols]: [usize; 2],
    ) -> Transposition {
        let to = Target { data: to.0.cast(), row_stride: to.1, rows, cols, padded: false };
        Transposition { from: from.0.cast(), col_stride: from.1, to }
    }
}

impl Kernel for Transposition {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: the promise made to `new`.
        unsafe { copy_block(simd, self.from, [1, self.col_stride], self.to) }
    }
}

/// Copies the top left corner of `from`.
///
/// # Safety
/// As for [`copy_block`].
pub(crate) unsafe fn copy_view<S: Simd>(simd: S, from: &View, to: Target) {
    let strides = [from.strides.row, from.strides.col];
    // SAFETY: the caller's promise.
    unsafe {
        match from.element {
            FloatType::F32 => copy_block::<S, f32>(simd, from.data.cast(), strides, to),
            FloatType::F16 => copy_block::<S, f16>(simd, from.data.cast(), strides, to),
            FloatType::Bf16 => copy_block::<S, bf16>(simd, from.data.cast(), strides, to),
        }
    }
}

/// Copies the block at `from`, which has these row and column `strides`.
///
/// # Safety
/// The block is readable, and the target is writable and apart from it.
#[inline(never)]
pub(crate) unsafe fn copy_block<S: Simd, T: ReadAsF32>(
    simd: S,
    from: *const T,
    strides: [isize; 2],
    to: Target,
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            // SAFETY: the caller's promise; each branch reads and writes within `rows` and `cols`.
            unsafe {
                match strides {
                    [row_stride, 1] => copy_rows(simd, from, row_stride, to),
                    [1, col_stride] if col_stride != 0 => copy_columns(simd, from, col_stride, to),
                    _ => gather(simd, from, strides, to),
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn copy_rows<S: Simd, T: ReadAsF32>(simd: S, from: *const T, row_stride: isize, to: Target) {
    let whole = to.cols / S::LANES;
    for row in 0..to.rows {
        let from = from.wrapping_offset(row as isize * row_stride);
        // SAFETY: as in `copy_block`.
        unsafe {
            for col in (0..whole).map(|vector| vector * S::LANES) {
                to.store(simd, row, col, T::load_lanes(simd, from.add(col), S::LANES));
            }
            let col = whole * S::LANES;
            if col < to.cols {
                to.store(simd, row, col, T::load_lanes(simd, from.add(col), to.cols % S::LANES));
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_columns<S: Simd, T: ReadAsF32>(simd: S, from: *const T, col_stride: isize, to: Target) {
    for col in (0..to.cols).step_by(S::LANES) {
        for row in (0..to.rows).step_by(S::LANES) {
            let from = from.wrapping_offset(col as isize * col_stride + row as isize);
            let size = [S::LANES.min(to.rows - row), S::LANES.min(to.cols - col)];
            // SAFETY: as in `copy_block`.
            unsafe {
                // With constant sizes a whole square stays in registers.
                if size[0] == S::LANES && size[1] == S::LANES {
                    copy_square(simd, from, col_stride, to, [row, col], [S::LANES; 2]);
                } else {
                    copy_square(simd, from, col_stride, to, [row, col], size);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_square<S: Simd, T: ReadAsF32>(
    simd: S,
    from: *const T,
    col_stride: isize,
    to: Target,
    [row, col]: [usize; 2],
    [rows, cols]: [usize; 2],
) {
    let mut square = [simd.zero(); MAX_LANES];
    // SAFETY: as in `copy_block`.
    unsafe {
        for (index, vector) in square[..cols].iter_mut().enumerate() {
            *vector = T::load_lanes(simd, from.offset(index as isize * col_stride), rows);
        }
        simd.transpose(&mut square);
        for (index, &vector) in square[..rows].iter().enumerate() {
            to.store(simd, row + index, col, vector);
        }
    }
}

#[inline(always)]
unsafe fn gather<S: Simd, T: ReadAsF32>(simd: S, from: *const T, strides: [isize; 2], to: Target) {
    let [row_stride, col_stride] = strides;
    for row in 0..to.rows {
        for col in (0..to.cols).step_by(S::LANES) {
            let from = from.wrapping_offset(row as isize * row_stride + col as isize * col_stride);
            // SAFETY: as in `copy_block`.
            unsafe {
                let vector = if col_stride == 0 {
                    simd.splat(from.read_unaligned().value())
                } else {
                    let mut lanes = [0.0; MAX_LANES];
                    for (lane, value) in lanes[..S::LANES.min(to.cols - col)].iter_mut().enumerate() {
                        *value = from.offset(lane as isize * col_stride).read_unaligned().value();
                    }
                    simd.load(lanes.as_ptr())
                };
                to.store(simd, row, col, vector);
            }
        }
    }
}
