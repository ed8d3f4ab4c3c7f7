//! Windows over each channel by itself: depthwise convolutions and max pools. A vector holds neighbouring channels.

use std::mem::MaybeUninit;

use super::{Source, Windows};
use crate::gemm::Finished;
use crate::microkernel::{MAX_PANEL_COLS as TILE_COLS, panel_cols};
use crate::simd::{Kernel, Simd};
use crate::view::AssertSync;
use crate::{Cpu, GemmShape, Matrices, Output, Pool};

/// The windows that share each load of a weight.
const GROUP: usize = 4;
const TILE_ROWS: usize = 8 * GROUP;

#[repr(align(64))]
struct Sums(MaybeUninit<[[f32; TILE_COLS]; TILE_ROWS]>);

/// Up to [`TILE_ROWS`] windows of one line. Whoever makes one vouches for the memory.
struct Task<'a> {
    windows: &'a Windows<'a>,
    image: &'a Matrices,
    filters: Option<Matrices>,
    output: &'a Output<'a>,
    line: usize,
    first: usize,
    worker: usize,
}

impl Windows<'_> {
    /// Gives each window of f32 its sum under `filters`, which are `[batch.., taps, channels]`, or without any its
    /// maximum. The output has a matrix for each line.
    ///
    /// # Safety
    /// Every element of the image and the filters is readable. The output is as for [`Gemm::run`](crate::Gemm::run).
    pub unsafe fn by_channel(
        &self,
        image: &Matrices,
        filters: Option<Matrices>,
        output: &Output<'_>,
        cpu: &Cpu,
        pool: &Pool,
    ) {
        if self.count() == 0 || self.channels == 0 {
            return;
        }
        let pieces = self.sweeps[2].windows.div_ceil(TILE_ROWS);
        let work = (self.count() * self.channels.div_ceil(cpu.lanes())).saturating_mul(self.taps());
        // SAFETY: tasks write disjoint parts of the output.
        let shared = unsafe { AssertSync::new((image, filters, output)) };
        pool.run_sized(self.lines.iter().product::<usize>() * pieces, work, &|task, worker| {
            let (&(image, filters, output), line, first) =
                (shared.get(), task / pieces, task % pieces * TILE_ROWS);
            cpu.isa.dispatch(Task { windows: self, image, filters, output, line, first, worker });
        });
    }
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let &Windows { lines, sweeps: [depth, height, width], channels } = self.windows;
        if let Some(filters) = &mut self.filters {
            let image = self.line / (depth.windows * height.windows);
            filters.data = filters.matrix::<f32>(self.windows.batch(), image).cast();
        }
        let (source, rows) =
            (self.windows.source(self.image, self.line), TILE_ROWS.min(width.windows - self.first));
        let mut tile = Sums(MaybeUninit::uninit());
        let sums = tile.0.as_mut_ptr().cast::<f32>();
        for start in (0..channels).step_by(TILE_COLS) {
            let end = channels.min(start + TILE_COLS);
            for row in (0..rows).step_by(GROUP) {
                let mut channel = start;
                while channel < end {
                    let (at, to) =
                        ([self.first + row, channel], sums.wrapping_add(row * TILE_COLS + channel - start));
                    // SAFETY: these channels exist, and the tile has room for whole groups and whole vectors.
                    channel += unsafe {
                        match self.filters {
                            Some(_) => self.widest_group::<S, false>(simd, &source, at, end - channel, to),
                            None => self.widest_group::<S, true>(simd, &source, at, end - channel, to),
                        }
                    };
                }
            }
            let first = self.line * width.windows + self.first;
            let finished = Finished {
                rows: first..first + rows,
                cols: start..end,
                sums,
                row_stride: TILE_COLS,
                rhs_stride: 0,
                rhs_count: 1,
                worker: self.worker,
            };
            // SAFETY: the rows are finished, and their place in the output is this task's alone.
            unsafe {
                self.output.emit(
                    simd,
                    &GemmShape { batch: lines, m: width.windows, k: 0, n: channels },
                    &finished,
                )
            };
        }
    }
}

impl Task<'_> {
    /// Does as many of the channels that are `left` as the registers hold, and says how many that was.
    #[inline(always)]
    unsafe fn widest_group<S: Simd, const IS_MAX: bool>(
        &self,
        simd: S,
        source: &Source,
        at: [usize; 2],
        left: usize,
        to: *mut f32,
    ) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            if const { panel_cols(S::ISA) == 4 * S::LANES } && left >= 4 * S::LANES {
                self.group::<S, 4, IS_MAX>(simd, source, at, S::LANES, to)
            } else if left >= 2 * S::LANES {
                self.group::<S, 2, IS_MAX>(simd, source, at, S::LANES, to)
            } else {
                self.group::<S, 1, IS_MAX>(simd, source, at, left.min(S::LANES), to)
            }
        }
    }

    /// [`GROUP`] windows from `window` on, even past the last, and `VECTORS` of `lanes` channels from `channel` on.
    #[inline(always)]
    unsafe fn group<S: Simd, const VECTORS: usize, const IS_MAX: bool>(
        &self,
        simd: S,
        source: &Source,
        [window, channel]: [usize; 2],
        lanes: usize,
        to: *mut f32,
    ) -> usize {
        let padding: &[f32; TILE_COLS] = &const { [if IS_MAX { f32::NEG_INFINITY } else { 0.0 }; TILE_COLS] };
        let ([depth, height, width], stride) = (self.windows.sweeps, self.image.strides.row);
        let (mut weights, next_tap) = self.filters.map_or((padding.as_ptr(), 0), |filters| {
            (filters.data.cast::<f32>().cast_const().wrapping_add(channel), filters.strides.row)
        });
        let mut totals = [[simd.splat(padding[0]); VECTORS]; GROUP];
        for deep in 0..depth.taps {
            for high in 0..height.taps {
                let line = self.windows.line(source, [deep, high]);
                let length = if line.is_some() { width.length } else { 0 };
                let line = self
                    .image
                    .data
                    .cast::<f32>()
                    .cast_const()
                    .wrapping_offset(line.unwrap_or(0) + channel as isize);
                for tap in 0..width.taps {
                    // SAFETY: the caller's promise.
                    let factors = unsafe { load::<S, VECTORS>(simd, weights, lanes) };
                    for (member, totals) in totals.iter_mut().enumerate() {
                        let at = width.position(window + member, tap);
                        let inside = line.wrapping_offset((at as isize).wrapping_mul(stride));
                        let from = std::hint::select_unpredictable(at < length, inside, padding.as_ptr());
                        // SAFETY: it is a pixel of the image, or the padding.
                        let pixel = unsafe { load::<S, VECTORS>(simd, from, lanes) };
                        for ((total, x), factor) in totals.iter_mut().zip(pixel).zip(factors) {
                            *total = match IS_MAX {
                                true => simd.select(simd.eq(x, x), simd.max(x, *total), x),
                                false => simd.fma(x, factor, *total),
                            };
                        }
                    }
                    weights = weights.wrapping_offset(next_tap);
                }
            }
        }
        for (member, totals) in totals.iter().enumerate() {
            for (vector, &total) in totals.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { simd.store(to.add(member * TILE_COLS + vector * S::LANES), total) };
            }
        }
        VECTORS * lanes
    }
}

/// Only a lone vector may be partial.
#[inline(always)]
unsafe fn load<S: Simd, const VECTORS: usize>(simd: S, from: *const f32, lanes: usize) -> [S::V; VECTORS] {
    let mut vectors = [simd.zero(); VECTORS];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = unsafe {
            if VECTORS > 1 || lanes == S::LANES {
                simd.load(from.add(index * S::LANES))
            } else {
                simd.load_partial(from, lanes)
            }
        };
    }
    vectors
}
