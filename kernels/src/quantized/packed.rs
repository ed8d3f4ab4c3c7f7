//! Integer weights, laid out once as panels; and float weights, rounded to such.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::panels::{DEPTH_MULTIPLE, Extremes, MAX_PANEL_COLS, interleave, join_nibbles, panel_cols};
use super::rounding::{LEVELS, largest_magnitude, rounded, scale_to};
use super::{Meaning, QuantizedRhs, Weights};
use crate::copy::{Target, copy_view};
use crate::simd::{Kernel, Simd};
use crate::view::AssertSync;
use crate::{AlignedBytes, ByteView, Cpu, FloatType, Isa, OutOfMemory, Packer, Pool, Strides, View};

/// The rows of B that pass through a staging buffer at once.
const STAGED_ROWS: usize = 2 * DEPTH_MULTIPLE;
/// The columns that one task packs: a cache line of them.
const TASK_COLS: usize = 64;

/// A `[k, n]` matrix of integers, as panels and then one number for each column. That is the column's scale if the
/// matrix was rounded from floats, and else its sum. Clones share the memory.
#[derive(Clone, Debug)]
pub struct PackedBytes {
    region: Arc<AlignedBytes>,
    offset: usize,
    pub(super) isa: Isa,
    pub(super) extremes: Extremes,
    is_rounded: bool,
    k: usize,
    n: usize,
}

impl PackedBytes {
    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.k, self.n]
    }

    /// The memory that it takes up.
    pub fn bytes(&self) -> usize {
        footprint(self.isa, self.extremes, self.shape())
    }

    /// The right-hand side that a matrix from [`Packer::round`] is, in blocks of a whole column.
    pub fn with_own_scales(&self) -> Option<QuantizedRhs<'_>> {
        static ZERO: f32 = 0.0;
        let row = |data, step| View { data, element: FloatType::F32, strides: Strides::new(&[], 0, step) };
        let meaning =
            Meaning::Scaled { scale: row(self.column(0).cast(), 1), zero: row((&raw const ZERO).cast(), 0) };
        self.is_rounded.then_some(QuantizedRhs { values: Weights::Packed(self), meaning })
    }

    /// The panel that starts at `col`, from row `row` of B on.
    #[inline]
    pub(super) fn panel(&self, row: usize, col: usize) -> *mut u8 {
        let weights = col * self.k.next_multiple_of(DEPTH_MULTIPLE) + row * panel_cols(self.isa);
        self.region
            .as_mut_ptr()
            .wrapping_add(self.offset + (weights >> usize::from(self.extremes.fit_nibbles())))
    }

    /// The sums of the panel that starts at `col`.
    pub(super) fn column_sums(&self, col: usize) -> *const i32 {
        assert!(!self.is_rounded, "rounded weights have scales");
        self.column(col)
    }

    fn column(&self, col: usize) -> *mut i32 {
        self.panel(0, self.n.next_multiple_of(panel_cols(self.isa))).cast::<i32>().wrapping_add(col)
    }
}

fn footprint(isa: Isa, extremes: Extremes, [k, n]: [usize; 2]) -> usize {
    let column = k.next_multiple_of(DEPTH_MULTIPLE) >> usize::from(extremes.fit_nibbles());
    n.next_multiple_of(panel_cols(isa)).saturating_mul(column + size_of::<i32>())
}

impl Packer {
    /// Packs the `[k, n]` matrix `source`, whose batch strides are ignored, for use with `cpu`. If its values span no
    /// more than 4 bits, that is what each takes.
    ///
    /// # Safety
    /// Every element of `source` is readable.
    pub unsafe fn pack_bytes(
        &mut self,
        cpu: &Cpu,
        pool: &Pool,
        source: &ByteView,
        sizes: [usize; 2],
    ) -> Result<PackedBytes, OutOfMemory> {
        let extremes = cpu.isa.dispatch(Measure { source, sizes });
        // SAFETY: the caller's promise.
        unsafe { self.fill_bytes(cpu, pool, Source::Integers(source), extremes, sizes) }
    }

    /// As [`Packer::pack_bytes`], for floats. They are rounded to 8 bits, with a scale for each column. A column with
    /// a value that is not finite stands for NaNs.
    ///
    /// # Safety
    /// Every element of `source` is readable.
    pub unsafe fn round(
        &mut self,
        cpu: &Cpu,
        pool: &Pool,
        source: &View,
        sizes: [usize; 2],
    ) -> Result<PackedBytes, OutOfMemory> {
        // SAFETY: the caller's promise.
        unsafe {
            self.fill_bytes(cpu, pool, Source::Floats(source), Extremes { low: -LEVELS, high: LEVELS }, sizes)
        }
    }

    unsafe fn fill_bytes(
        &mut self,
        cpu: &Cpu,
        pool: &Pool,
        source: Source<'_>,
        extremes: Extremes,
        [k, n]: [usize; 2],
    ) -> Result<PackedBytes, OutOfMemory> {
        let (region, offset) = self.find_room(footprint(cpu.isa, extremes, [k, n]))?;
        let is_rounded = matches!(source, Source::Floats(_));
        let matrix = PackedBytes { region, offset, isa: cpu.isa, extremes, is_rounded, k, n };
        self.take_room(matrix.bytes());
        // SAFETY: the source is only read.
        let source = unsafe { AssertSync::new(source) };
        pool.run(n.div_ceil(TASK_COLS), &|task, _| {
            cpu.isa.dispatch(PackColumns { source: *source.get(), matrix: &matrix, first: task * TASK_COLS });
        });
        Ok(matrix)
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Integers(&'a ByteView),
    Floats(&'a View),
}

/// The first step of [`Packer::pack_bytes`], whose caller vouches for the memory.
struct Measure<'a> {
    source: &'a ByteView,
    sizes: [usize; 2],
}

impl Kernel for Measure<'_> {
    type Output = Extremes;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Extremes {
        let Measure { source: &ByteView { data, is_signed, strides }, sizes: [k, n] } = self;
        let (rows, cols) = ((k, strides.row), (n, strides.col));
        let [(lines, line_stride), (length, stride)] =
            if strides.row == 1 && strides.col != 1 { [cols, rows] } else { [rows, cols] };
        let (least, mut low, mut high) = (Extremes::of_type(is_signed).low, u8::MAX, u8::MIN);
        let mut note = |byte: u8| {
            let rank = byte.wrapping_sub(least as u8);
            (low, high) = (low.min(rank), high.max(rank));
        };
        for line in (0..lines).map(|line| data.wrapping_offset(line as isize * line_stride)) {
            // SAFETY: the line lies in the source.
            unsafe {
                match stride {
                    1 => (0..length).for_each(|index| note(*line.add(index))),
                    _ => (0..length).for_each(|index| note(*line.offset(index as isize * stride))),
                }
            }
        }
        Extremes { low: least + i32::from(low.min(high)), high: least + i32::from(high) }
    }
}

/// One task of [`Packer::fill_bytes`], whose caller vouches for the memory.
struct PackColumns<'a> {
    source: Source<'a>,
    matrix: &'a PackedBytes,
    first: usize,
}

impl Kernel for PackColumns<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let PackColumns { source, matrix, first } = self;
        let (width, base) = (panel_cols(S::ISA), matrix.extremes.base());
        let mut staging = [MaybeUninit::<u8>::uninit(); STAGED_ROWS * MAX_PANEL_COLS];
        let staged = staging.as_mut_ptr().cast::<u8>();
        let mut floats = [[0.0; MAX_PANEL_COLS]; STAGED_ROWS];
        for col in (first..matrix.n.min(first + TASK_COLS)).step_by(width) {
            let cols = width.min(matrix.n - col);
            let blocks = (0..matrix.k).step_by(STAGED_ROWS).map(|row| (row, STAGED_ROWS.min(matrix.k - row)));
            let mut sums = [0; MAX_PANEL_COLS];
            // SAFETY: the blocks lie in the source, and only this task writes this panel and these columns' numbers.
            unsafe {
                let fetch = |view: &View, (row, rows), floats: &mut [[f32; MAX_PANEL_COLS]]| {
                    let to = Target::scratch(floats.as_mut_ptr().cast(), MAX_PANEL_COLS, rows, cols);
                    copy_view(simd, &view.advanced(view.strides.offset(row, col)), to);
                };
                let mut scales = [0.0; MAX_PANEL_COLS];
                if let Source::Floats(view) = source {
                    for (row, rows) in blocks.clone() {
                        fetch(view, (row, rows), &mut floats);
                        for values in &floats[..rows] {
                            scales
                                .iter_mut()
                                .zip(values)
                                .for_each(|(most, &x)| *most = largest_magnitude(*most, x));
                        }
                    }
                }
                let factors = scales.each_mut().map(scale_to);
                for (row, rows) in blocks {
                    let mut integers = [[0; MAX_PANEL_COLS]; STAGED_ROWS];
                    let block = match source {
                        Source::Integers(view) => view.advanced(view.strides.offset(row, col)),
                        Source::Floats(view) => {
                            fetch(view, (row, rows), &mut floats);
                            for (integers, values) in integers.iter_mut().zip(&floats[..rows]) {
                                (0..width)
                                    .for_each(|col| integers[col] = rounded(values[col] * factors[col]));
                            }
                            let strides = Strides::new(&[], MAX_PANEL_COLS as isize, 1);
                            ByteView { data: integers.as_ptr().cast(), is_signed: true, strides }
                        }
                    };
                    let (panel, in_nibbles) = (matrix.panel(row, col), matrix.extremes.fit_nibbles());
                    interleave::<S>(
                        &block,
                        [rows, cols],
                        base,
                        if in_nibbles { staged } else { panel },
                        &mut sums,
                    );
                    if in_nibbles {
                        join_nibbles(simd, staged, rows.next_multiple_of(DEPTH_MULTIPLE), panel);
                    }
                }
                let numbers = if matrix.is_rounded { scales.as_ptr().cast() } else { sums.as_ptr() };
                matrix.column(col).copy_from_nonoverlapping(numbers, width);
            }
        }
    }
}
