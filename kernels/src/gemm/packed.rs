//! Weights, laid out once in the order in which the microkernel reads them.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use half::f16;

use crate::copy::{Target, copy_view};
use crate::microkernel::{CACHE_LINE, MAX_PANEL_COLS, Panel, panel_cols};
use crate::simd::{Element, Kernel, Simd};
use crate::view::AssertSync;
use crate::{AlignedBytes, Cpu, FloatType, Isa, OutOfMemory, Pool, View};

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
    element: FloatType,
    k: usize,
    n: usize,
}

impl PackedMatrix {
    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.k, self.n]
    }

    /// How the values are stored, which may be narrower than their source if that loses nothing.
    pub fn element(&self) -> FloatType {
        self.element
    }

    /// The memory that it takes up.
    pub fn bytes(&self) -> usize {
        self.n.div_ceil(panel_cols(self.isa)) * self.panel_bytes()
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.k * panel_cols(self.isa) * self.element.bytes()
    }

    /// The panel that starts at `col`, from `row` on.
    #[inline]
    pub(super) fn panel(&self, row: usize, col: usize) -> Panel {
        let width = panel_cols(self.isa);
        let offset = self.offset + (col * self.k + row * width) * self.element.bytes();
        let data = self.region.as_mut_ptr().wrapping_add(offset);
        Panel { data, element: self.element, row_bytes: (width * self.element.bytes()) as isize }
    }
}

/// Packs a model's matrices side by side into a few huge-page regions, each of which lives as long as
/// any matrix in it.
#[derive(Debug, Default)]
pub struct Packer {
    region: Option<Arc<AlignedBytes>>,
    used: usize,
}

impl Packer {
    /// Packs the `[k, n]` matrix `source`, whose batch strides are ignored, for use with `cpu`.
    ///
    /// 16-bit values stay as they are, and `f32` values that are all exactly `bf16` become that.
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
        // SAFETY: the caller's promise.
        let narrow = source.element == FloatType::F32 && unsafe { samples_are_bf16(source, k, n) };
        let mut matrix = self.place(cpu.isa, if narrow { FloatType::Bf16 } else { source.element }, k, n)?;
        // SAFETY: the caller's promise, and no other matrix has this place.
        unsafe {
            if !fill(pool, source, &matrix) {
                matrix = self.place(cpu.isa, FloatType::F32, k, n)?;
                fill(pool, source, &matrix);
            }
        }
        self.used = (matrix.offset + matrix.bytes()).next_multiple_of(CACHE_LINE);
        Ok(matrix)
    }

    /// Finds room for a matrix, without yet counting it as used.
    fn place(
        &mut self,
        isa: Isa,
        element: FloatType,
        k: usize,
        n: usize,
    ) -> Result<PackedMatrix, OutOfMemory> {
        let width = panel_cols(isa);
        let bytes = n.div_ceil(width).saturating_mul(k).saturating_mul(width * element.bytes());
        let region = match &self.region {
            Some(region) if self.used.saturating_add(bytes) <= region.len() => region,
            _ => {
                let region = AlignedBytes::zeroed(bytes.max(REGION_BYTES))?;
                self.used = 0;
                self.region.insert(Arc::new(region))
            }
        };
        Ok(PackedMatrix { region: Arc::clone(region), offset: self.used, isa, element, k, n })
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

/// Copies `source` into `matrix`; false if a value does not fit its element type.
unsafe fn fill(pool: &Pool, source: &View, matrix: &PackedMatrix) -> bool {
    let exact = AtomicBool::new(true);
    // SAFETY: the source is only read.
    let source = unsafe { AssertSync::new(source) };
    let tasks = if matrix.k == 0 { 0 } else { matrix.n.div_ceil(TASK_COLS) };
    pool.run(tasks, &|task, _| {
        let columns = PackColumns { source: source.get(), matrix, first: task * TASK_COLS };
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
    first: usize,
}

impl Kernel for PackColumns<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let PackColumns { source, matrix, first } = self;
        let (width, end) = (panel_cols(S::ISA), matrix.n.min(first + TASK_COLS));
        // Follow the source's own order, so that it is read as a few long streams.
        let (sweep_cols, sweep_rows) =
            if source.strides.col == 1 { (TASK_COLS, 16) } else { (width, STAGED_ROWS) };
        let mut exact = true;
        for sweep in (first..end).step_by(sweep_cols) {
            for row in (0..matrix.k).step_by(sweep_rows) {
                for col in (sweep..end.min(sweep + sweep_cols)).step_by(width) {
                    let block = source.advanced(source.strides.offset(row, col));
                    let size = [sweep_rows.min(matrix.k - row), width.min(end - col)];
                    // SAFETY: the block lies in the source, and only this task writes these panels.
                    exact &= unsafe { pack_block(simd, &block, size, matrix.panel(row, col)) };
                }
            }
        }
        exact
    }
}

#[inline(always)]
unsafe fn pack_block<S: Simd>(simd: S, block: &View, [rows, cols]: [usize; 2], panel: Panel) -> bool {
    let width = panel_cols(S::ISA);
    let to = panel.data.cast_mut();
    let mut staging = MaybeUninit::<[f32; STAGED_ROWS * MAX_PANEL_COLS]>::uninit();
    let staged = staging.as_mut_ptr().cast::<f32>();
    let mut all_bits = simd.zero();
    // SAFETY: the caller vouches for the block and the panel; `staged` is written before it is read.
    unsafe {
        if panel.element == FloatType::F32 {
            copy_view(simd, block, Target::scratch(to.cast(), width, rows, cols));
            return true;
        }
        if cols < width {
            staged.write_bytes(0, rows * width);
        }
        copy_view(simd, block, Target::scratch(staged, width, rows, cols));
        for index in (0..rows * width).step_by(2 * S::LANES) {
            let (low, high) = (simd.load(staged.add(index)), simd.load(staged.add(index + S::LANES)));
            let to = to.cast::<f16>().add(index);
            if panel.element == FloatType::F16 {
                f16::store(simd, to, low);
                f16::store(simd, to.add(S::LANES), high);
            } else {
                simd.store(to.cast(), simd.or(simd.shr(low, 16), high));
                all_bits = simd.or(all_bits, simd.or(low, high));
            }
        }
    }
    // Under the exponent of 1, any low bit makes a number other than 1.
    let one = simd.splat(1.0);
    simd.all(simd.eq(simd.or(simd.and(all_bits, simd.splat_bits(0xffff)), one), one))
}
