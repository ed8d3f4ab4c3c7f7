//! The register-blocked product of a few rows of A with one panel of B.
//!
//! Each result is one chain of multiply-adds in the order of `k`. How a product is cut into
//! strips, panels and chunks therefore never changes a bit of it.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m512;
use std::hint::black_box;

use half::f16;

use crate::Isa;
use crate::prefetch::{Ahead, CACHE_LINE, Level, prefetch};
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx512, Avx512Bf16};
use crate::simd::{Element, Simd};

/// The most rows in a strip.
pub(crate) const STRIP_ROWS: usize = 6;
/// The most columns in any instruction set's panel, and a multiple of each one's.
pub(crate) const MAX_PANEL_COLS: usize = 64;
/// A panel of more bytes than this comes from L2 for each strip.
const L1_PANEL_BYTES: usize = 16 << 10;
/// How far ahead such a panel is fetched, where its rows are too wide for the hardware's prefetcher to keep up.
const NEAR_ROWS: isize = 6;

/// The vectors across a panel: as many as leave a strip's sums in registers.
const fn panel_vectors(isa: Isa) -> usize {
    if matches!(isa, Isa::Avx2) { 2 } else { 4 }
}

pub(crate) const fn panel_cols(isa: Isa) -> usize {
    panel_vectors(isa) * isa.lanes()
}

/// `to = from + A * B` for one strip.
#[derive(Clone, Copy)]
pub(crate) struct Strip {
    /// 1 to [`STRIP_ROWS`].
    pub(crate) rows: usize,
    /// The vectors in a row of the result. A panel of 2-byte entries is always whole, whatever this says.
    pub(crate) vectors: usize,
    /// The rows of the panel.
    pub(crate) depth: usize,
    /// For a panel of [`Encoding::Bf16Pairs`], each `f32` here is such a pair instead.
    pub(crate) a: *const f32,
    /// Along a column of A, and along a row.
    pub(crate) a_strides: [isize; 2],
    pub(crate) b: Panel,
    /// Null for zeros.
    pub(crate) from: *const f32,
    pub(crate) from_stride: isize,
    pub(crate) to: *mut f32,
    pub(crate) to_stride: isize,
    pub(crate) ahead: Ahead,
}

/// Rows of B, one panel wide.
#[derive(Clone, Copy)]
pub(crate) struct Panel {
    pub(crate) data: *const u8,
    pub(crate) encoding: Encoding,
    pub(crate) row_bytes: isize,
}

/// What a row of a panel holds for each of its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    F32,
    F16,
    /// Each two neighbouring vectors share one of 32-bit lanes, the first in the low halves, so that
    /// one shift or mask widens them.
    Bf16,
    /// The values of two neighbouring rows of B, the first in the low half. Zeros follow an odd last row.
    Bf16Pairs,
}

impl Encoding {
    pub(crate) const fn entry_bytes(self) -> usize {
        match self {
            Encoding::F32 | Encoding::Bf16Pairs => 4,
            Encoding::F16 | Encoding::Bf16 => 2,
        }
    }

    /// The rows of a panel that hold `k` rows of B.
    pub(crate) fn depth(self, k: usize) -> usize {
        if self == Encoding::Bf16Pairs { k.div_ceil(2) } else { k }
    }
}

/// How a panel's entries are loaded into lanes.
const WORDS: u8 = 0;
const F16: u8 = 1;
const BF16: u8 = 2;

/// The instruction that adds products to sums in the vectors of `S`.
trait Multiplier<S: Simd>: Copy {
    fn simd(self) -> S;
    /// Calls `body` in a function that is compiled for the instruction.
    fn enable(self, body: impl FnOnce());
    fn multiply_add(self, a: S::V, b: S::V, sum: S::V) -> S::V;
}

impl<S: Simd> Multiplier<S> for S {
    #[inline(always)]
    fn simd(self) -> S {
        self
    }

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        self.vectorize(body);
    }

    #[inline(always)]
    fn multiply_add(self, a: S::V, b: S::V, sum: S::V) -> S::V {
        self.fma(a, b, sum)
    }
}

#[cfg(target_arch = "x86_64")]
impl Multiplier<Avx512> for Avx512Bf16 {
    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.avx512()
    }

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        self.vectorize(body);
    }

    #[inline(always)]
    fn multiply_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
        self.dot_pairs(a, b, sum)
    }
}

impl Strip {
    /// # Safety
    /// A, B and `from` are readable and `to` is writable, over the rows, depth and vectors given.
    #[inline]
    pub(crate) unsafe fn multiply<S: Simd>(&self, simd: S) {
        // SAFETY: the caller's promise. The constant conditions leave out what `S` never runs.
        unsafe {
            match self.b.encoding {
                Encoding::F32 => self.with_words(simd),
                Encoding::Bf16Pairs => {
                    #[cfg(target_arch = "x86_64")]
                    if let Some(unit) = Avx512Bf16::detect() {
                        return self.with_words::<Avx512>(unit);
                    }
                    unreachable!("pairs are packed only for a CPU that multiplies them");
                }
                Encoding::F16 | Encoding::Bf16 => {
                    if const { panel_vectors(S::ISA) == 2 } {
                        self.with_halves::<S, 2>(simd);
                    } else {
                        self.with_halves::<S, 4>(simd);
                    }
                }
            }
        }
    }

    #[inline]
    unsafe fn with_words<S: Simd>(&self, unit: impl Multiplier<S>) {
        // SAFETY: as in `multiply`.
        unsafe {
            if self.vectors == 1 {
                self.with_rows::<S, 1, WORDS>(unit);
            } else if const { panel_vectors(S::ISA) == 2 } {
                self.with_rows::<S, 2, WORDS>(unit);
            } else {
                match self.vectors {
                    2 => self.with_rows::<S, 2, WORDS>(unit),
                    3 => self.with_rows::<S, 3, WORDS>(unit),
                    _ => self.with_rows::<S, 4, WORDS>(unit),
                }
            }
        }
    }

    #[inline]
    unsafe fn with_halves<S: Simd, const VECTORS: usize>(&self, simd: S) {
        // SAFETY: as in `multiply`.
        unsafe {
            match self.b.encoding {
                Encoding::F16 => self.with_rows::<S, VECTORS, F16>(simd),
                _ => self.with_rows::<S, VECTORS, BF16>(simd),
            }
        }
    }

    #[inline]
    unsafe fn with_rows<S: Simd, const VECTORS: usize, const B: u8>(&self, unit: impl Multiplier<S>) {
        macro_rules! rows {
            ($($rows:literal)*) => {
                match self.rows {
                    $($rows => unit.enable(
                        #[inline(always)]
                        // SAFETY: as in `multiply`.
                        move || unsafe { self.run::<S, $rows, VECTORS, B>(unit) },
                    ),)*
                    _ => unreachable!("a strip has 1 to {STRIP_ROWS} rows"),
                }
            };
        }
        rows!(1 2 3 4 5 6);
    }

    #[inline(always)]
    unsafe fn run<S: Simd, const ROWS: usize, const VECTORS: usize, const B: u8>(
        &self,
        unit: impl Multiplier<S>,
    ) {
        let simd = unit.simd();
        let at =
            |stride: isize, row: usize, vector: usize| row as isize * stride + (vector * S::LANES) as isize;
        let row_bytes = VECTORS * S::LANES * if B == WORDS { 4 } else { 2 };
        let mut sums = [[simd.zero(); VECTORS]; ROWS];
        // SAFETY: as in `multiply`.
        unsafe {
            if !self.from.is_null() {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = simd.load(self.from.offset(at(self.from_stride, row, vector)));
                    }
                }
            }
            // Each call is a loop of its own, with a constant number of prefetches.
            let is_wide = row_bytes > CACHE_LINE;
            if is_wide && self.ahead.whole_rows {
                self.accumulate::<S, ROWS, VECTORS, B>(unit, &mut sums, row_bytes, 0);
            } else if is_wide && self.depth * row_bytes > L1_PANEL_BYTES {
                self.accumulate::<S, ROWS, VECTORS, B>(unit, &mut sums, CACHE_LINE, row_bytes);
            } else {
                self.accumulate::<S, ROWS, VECTORS, B>(unit, &mut sums, CACHE_LINE, 0);
            }
            let (to, to_stride) = (self.to, self.to_stride);
            for (row, sums) in sums.iter().enumerate() {
                for (vector, &sum) in sums.iter().enumerate() {
                    simd.store(to.offset(at(to_stride, row, vector)), sum);
                }
            }
        }
    }

    /// Each step prefetches `ahead_bytes` of what lies ahead, and `near_bytes` of a coming row of B.
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize, const B: u8>(
        &self,
        unit: impl Multiplier<S>,
        sums: &mut [[S::V; VECTORS]; ROWS],
        ahead_bytes: usize,
        near_bytes: usize,
    ) {
        let simd = unit.simd();
        let Strip { a, a_strides, b: Panel { data: mut b, row_bytes, .. }, mut ahead, .. } = *self;
        // Opaque pointers share one index; otherwise the compiler spends an addition on each row.
        let a_rows: [_; ROWS] =
            black_box(std::array::from_fn(|row| a.wrapping_offset(row as isize * a_strides[0])));
        let mut a_index = 0;
        for _ in 0..self.depth {
            prefetch(ahead.start, ahead_bytes, Level::L2);
            prefetch(b.wrapping_offset(NEAR_ROWS * row_bytes), near_bytes, Level::L1);
            // SAFETY: as in `multiply`.
            let b_row = unsafe { load_panel_row::<S, VECTORS, B>(simd, b) };
            for (a_row, sums) in a_rows.iter().zip(sums.iter_mut()) {
                // SAFETY: as in `multiply`.
                let a = simd.splat(unsafe { a_row.offset(a_index).read_unaligned() });
                for (sum, &b) in sums.iter_mut().zip(&b_row) {
                    *sum = unit.multiply_add(a, b, *sum);
                }
            }
            a_index += a_strides[1];
            b = b.wrapping_offset(row_bytes);
            ahead = ahead.advanced(ahead.step);
        }
    }
}

#[inline(always)]
unsafe fn load_panel_row<S: Simd, const VECTORS: usize, const B: u8>(
    simd: S,
    row: *const u8,
) -> [S::V; VECTORS] {
    let mut vectors = [simd.zero(); VECTORS];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: as in `Strip::multiply`.
        *vector = unsafe {
            match B {
                WORDS => simd.load(row.cast::<f32>().wrapping_add(index * S::LANES)),
                F16 => f16::load(simd, row.cast::<f16>().wrapping_add(index * S::LANES)),
                _ => {
                    let pair = simd.load(row.cast::<f32>().wrapping_add(index / 2 * S::LANES));
                    if index % 2 == 0 {
                        simd.shl(pair, 16)
                    } else {
                        simd.and(pair, simd.splat_bits(0xffff_0000))
                    }
                }
            }
        };
    }
    vectors
}
