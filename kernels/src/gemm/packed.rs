//! Weights, laid out once in the order in which the microkernel reads them.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use half::f16;

use super::Precision;
use crate::copy::{Target, copy_view};
use crate::microkernel::{Encoding, MAX_PANEL_COLS, Panel, panel_cols};
use crate::prefetch::CACHE_LINE;
use crate::simd::{Element, Kernel, Simd};
use crate::view::AssertSync;
use crate::{AlignedBytes, Cpu, FloatType, Isa, NumberType, OutOfMemory, Pool, View};

/// Pages cost nothing until they are touched, so a region's unused end is free.
const REGION_BYTES: usize = 64 << 20;
/// The columns that one task packs.
const TASK_COLS: usize = 256;
/// The most rows that pass through the staging buffer at once.
const STAGED_ROWS: usize = 128;

/// A `[k, n]` right-hand side, as panels of a few columns each. Clones share the memory.
#[derive(Clone, Debug)]
pub struct PackedMatrix {
    region: Arc<AlignedBytes>,
    offset: usize,
    pub(super) isa: Isa,
    pub(super) encoding: Encoding,
    k: usize,
    n: usize,
}

impl PackedMatrix {
    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.k, self.n]
    }

    /// How the values are stored, which may be narrower than their source.
    pub fn element(&self) -> FloatType {
        match self.encoding {
            Encoding::F32 => FloatType::F32,
            Encoding::F16 => FloatType::F16,
            Encoding::Bf16 | Encoding::Bf16Pairs => FloatType::Bf16,
        }
    }

    /// What products with it multiply in.
    pub fn number_type(&self) -> NumberType {
        if self.encoding == Encoding::Bf16Pairs { NumberType::Bf16 } else { NumberType::F32 }
    }

    /// The memory that it takes up.
    pub fn bytes(&self) -> usize {
        self.n.div_ceil(panel_cols(self.isa)) * self.panel_bytes()
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.encoding.depth(self.k) * panel_cols(self.isa) * self.encoding.entry_bytes()
    }

    /// The panel that starts at `col`, from its own row `row` on.
    #[inline]
    pub(super) fn panel(&self, row: usize, col: usize) -> Panel {
        let (width, encoding) = (panel_cols(self.isa), self.encoding);
        let offset = self.offset + (col * encoding.depth(self.k) + row * width) * encoding.entry_bytes();
        let data = self.region.as_mut_ptr().wrapping_add(offset);
        Panel { data, encoding, row_bytes: (width * encoding.entry_bytes()) as isize }
    }
}

/// Packs a model's matrices side by side into a few huge-page regions, each of which lives as long as
/// any matrix in it.
#[derive(Debug, Default)]
pub struct Packer {
    precision: Precision,
    region: Option<Arc<AlignedBytes>>,
    used: usize,
}

impl Packer {
    pub fn new(precision: Precision) -> Packer {
        Packer { precision, ..Packer::default() }
    }

    /// Packs the `[k, n]` matrix `source`, whose batch strides are ignored, for use with `cpu`.
    ///
    /// 16-bit values stay as they are. `f32` values become `bf16` if the precision asks for it, or if
    /// they all are exactly that.
    ///
    /// # Safety
    /// Every element of `source` is readable.
    pub unsafe fn pack(
        &mut self,
        cpu: &Cpu,
        pool: &Pool,
        source: &View,
        [k, n]: [usize; 2],
    ) -> Result<PackedMatrix, OutOfMemory> {
        let rounds = self.precision == Precision::Bf16;
        let encoding = match source.element {
            FloatType::F16 => Encoding::F16,
            _ if rounds && cpu.multiplies_bf16() => Encoding::Bf16Pairs,
            // SAFETY: the caller's promise.
            FloatType::F32 if !rounds && !unsafe { samples_are_bf16(source, k, n) } => Encoding::F32,
            _ => Encoding::Bf16,
        };
        let mut matrix = self.place(cpu.isa, encoding, k, n)?;
        // SAFETY: the caller's promise, and no other matrix has this place.
        unsafe {
            if !fill(pool, source, &matrix, rounds) {
                matrix = self.place(cpu.isa, Encoding::F32, k, n)?;
                fill(pool, source, &matrix, rounds);
            }
        }
        self.take_room(matrix.bytes());
        Ok(matrix)
    }

    fn place(
        &mut self,
        isa: Isa,
        encoding: Encoding,
        k: usize,
        n: usize,
    ) -> Result<PackedMatrix, OutOfMemory> {
        let width = panel_cols(isa);
        let bytes = n
            .div_ceil(width)
            .saturating_mul(encoding.depth(k))
            .saturating_mul(width * encoding.entry_bytes());
        let (region, offset) = self.find_room(bytes)?;
        Ok(PackedMatrix { region, offset, isa, encoding, k, n })
    }

    /// A region and an offset into it, which do not yet count as used.
    pub(crate) fn find_room(&mut self, bytes: usize) -> Result<(Arc<AlignedBytes>, usize), OutOfMemory> {
        let region = match &self.region {
            Some(region) if self.used.saturating_add(bytes) <= region.len() => region,
            _ => {
                let region = AlignedBytes::zeroed(bytes.max(REGION_BYTES))?;
                self.used = 0;
                self.region.insert(Arc::new(region))
            }
        };
        Ok((Arc::clone(region), self.used))
    }

    /// Counts the room that was last found as used.
    pub(crate) fn take_room(&mut self, bytes: usize) {
        self.used = (self.used + bytes).next_multiple_of(CACHE_LINE);
    }
}

/// Whether a few values spread over the `f32` matrix are exactly `bf16`, so that all are likely to be.
unsafe fn samples_are_bf16(source: &View, k: usize, n: usize) -> bool {
    const SAMPLES: usize = 32;
    let is_bf16 = |sample| {
        let value = source.advanced(source.strides.offset(k / SAMPLES * sample, sample * 7 % n));
        // SAFETY: the indices lie in the matrix, which the caller vouches for.
        unsafe { value.data.cast::<u32>().read_unaligned() & 0xffff == 0 }
    };
    k > 0 && n > 0 && (0..SAMPLES).all(is_bf16)
}

/// Copies `source` into `matrix`; false if a value is not exactly `bf16` and should be, unless it `rounds`.
unsafe fn fill(pool: &Pool, source: &View, matrix: &PackedMatrix, rounds: bool) -> bool {
    let exact = AtomicBool::new(true);
    // SAFETY: the source is only read.
    let source = unsafe { AssertSync::new(source) };
    let tasks = if matrix.k == 0 { 0 } else { matrix.n.div_ceil(TASK_COLS) };
    pool.run(tasks, &|task, _| {
        let columns = PackColumns { source: source.get(), matrix, rounds, first: task * TASK_COLS };
        if exact.load(Relaxed) && !matrix.isa.dispatch(columns) {
            exact.store(false, Relaxed);
        }
    });
    exact.into_inner()
}

/// One task of [`fill`], whose caller vouches for the memory.
struct PackColumns<'a> {
    source: &'a View,
    matrix: &'a PackedMatrix,
    rounds: bool,
    first: usize,
}

impl Kernel for PackColumns<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let PackColumns { source, matrix, rounds, first } = self;
        let (width, end) = (panel_cols(S::ISA), matrix.n.min(first + TASK_COLS));
        // Follow the source's own order, so that it is read as a few long streams. Even counts of rows
        // keep pairs together.
        let (sweep_cols, sweep_rows) =
            if source.strides.col == 1 { (TASK_COLS, 16) } else { (width, STAGED_ROWS) };
        let mut exact = true;
        for sweep in (first..end).step_by(sweep_cols) {
            for row in (0..matrix.k).step_by(sweep_rows) {
                for col in (sweep..end.min(sweep + sweep_cols)).step_by(width) {
                    let block = source.advanced(source.strides.offset(row, col));
                    let size = [sweep_rows.min(matrix.k - row), width.min(end - col)];
                    let panel = matrix.panel(matrix.encoding.depth(row), col);
                    // SAFETY: the block lies in the source, and only this task writes these panels.
                    exact &= unsafe { pack_block(simd, &block, size, panel, rounds) };
                }
            }
        }
        exact
    }
}

#[inline(always)]
unsafe fn pack_block<S: Simd>(
    simd: S,
    block: &View,
    [rows, cols]: [usize; 2],
    panel: Panel,
    rounds: bool,
) -> bool {
    let width = panel_cols(S::ISA);
    let to = panel.data.cast_mut();
    let mut staging = MaybeUninit::<[f32; STAGED_ROWS * MAX_PANEL_COLS]>::uninit();
    let staged = staging.as_mut_ptr().cast::<f32>();
    let mut all_bits = simd.zero();
    // SAFETY: the caller vouches for the block and the panel; `staged` is written before it is read.
    unsafe {
        if panel.encoding == Encoding::F32 {
            copy_view(simd, block, Target::scratch(to.cast(), width, rows, cols));
            return true;
        }
        let in_pairs = panel.encoding == Encoding::Bf16Pairs;
        let padded_rows = if in_pairs { rows.next_multiple_of(2) } else { rows };
        if cols < width || rows < padded_rows {
            staged.write_bytes(0, padded_rows * width);
        }
        copy_view(simd, block, Target::scratch(staged, width, rows, cols));
        // Two staged vectors, this far apart, make one of the panel.
        let apart = if in_pairs { width } else { S::LANES };
        for index in (0..padded_rows * width / 2).step_by(S::LANES) {
            let from = staged.add(2 * index - if in_pairs { index % width } else { 0 });
            let (mut low, mut high) = (simd.load(from), simd.load(from.add(apart)));
            let to = to.cast::<f32>().add(index);
            if panel.encoding == Encoding::F16 {
                f16::store(simd, to.cast(), low);
                f16::store(simd, to.cast::<f16>().add(S::LANES), high);
                continue;
            }
            if rounds {
                low = simd.bf16_in_upper_halves(low);
                high = simd.and(simd.bf16_in_upper_halves(high), simd.splat_bits(0xffff_0000));
            } else {
                all_bits = simd.or(all_bits, simd.or(low, high));
            }
            simd.store(to, simd.or(simd.shr(low, 16), high));
        }
    }
    // Under the exponent of 1, any low bit makes a number other than 1.
    let one = simd.splat(1.0);
    simd.all(simd.eq(simd.or(simd.and(all_bits, simd.splat_bits(0xffff)), one), one))
}
