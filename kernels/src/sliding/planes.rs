//! Windows over images of one channel, as when each channel lies by itself. A vector holds neighbouring windows.
//!
//! A task first copies the lines that it needs, padded and split by their position within a step. Then every tap is a
//! plain load.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Sweep, Windows};
use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::view::AssertSync;
use crate::{Cpu, Matrices, Pool};

/// The floats that a task copies, which stay in the L1 cache.
const ROOM: usize = 5120;
const TASK_COLS: usize = 512;
/// The vectors that share each weight.
const GROUP: usize = 6;

#[repr(align(64))]
struct Lines(MaybeUninit<[f32; ROOM]>);

/// How a plane is cut into tasks.
#[derive(Clone, Copy)]
struct Plan {
    rows: usize,
    cols: usize,
    /// The floats of one phase of a copied line. A line has one for each position within a step.
    phase: usize,
    /// The entries and the phases from one tap to the next.
    shift: (usize, usize),
}

/// Some windows of one plane. Whoever makes one vouches for the memory.
struct Task<'a> {
    windows: &'a Windows<'a>,
    plan: Plan,
    /// The image, the filter if there is one, and the result.
    starts: (*const f32, Option<*const f32>, *mut f32),
    /// Between the image's lines, the filter's taps and the result's lines.
    strides: [isize; 3],
    rows: Range<usize>,
    cols: Range<usize>,
}

/// How a tap joins its window's total.
#[derive(Clone, Copy)]
enum Tap {
    Weighted(*const f32),
    Max,
    MaxOrNan,
}

impl Sweep {
    /// From the first tap of one window to the last of `windows`.
    fn reach(&self, windows: usize) -> usize {
        (windows - 1) * self.step + (self.taps - 1) * self.dilation + 1
    }
}

impl Windows<'_> {
    fn plan(&self) -> Option<Plan> {
        let [depth, height, width] = self.sweeps;
        let is_plane =
            self.channels == 1 && (depth.length, depth.taps, depth.windows, depth.before) == (1, 1, 1, 0);
        let cols = width.windows.clamp(1, TASK_COLS.min(ROOM / 2 / width.step / height.reach(1)).max(1));
        let phase =
            width.reach(cols.next_multiple_of(MAX_LANES)).div_ceil(width.step).next_multiple_of(MAX_LANES);
        let spare = (ROOM / phase / width.step).checked_sub(height.reach(1))?;
        let shift = (width.dilation / width.step, width.dilation % width.step);
        is_plane.then_some(Plan { rows: spare / height.step + 1, cols, phase, shift })
    }

    /// Whether [`Windows::by_plane`] takes these sizes.
    pub fn suits_planes(&self) -> bool {
        self.plan().is_some()
    }

    /// As [`Windows::by_channel`]. Each line of the image and of the result is dense.
    ///
    /// # Safety
    /// Every element of the image and the filters is readable, and `result` is writable and overlaps nothing.
    pub unsafe fn by_plane(
        &self,
        image: Matrices,
        filters: Option<Matrices>,
        result: Matrices,
        cpu: &Cpu,
        pool: &Pool,
    ) {
        let (plan, [_, height, width], batch) =
            (self.plan().expect("the sizes suit"), self.sweeps, self.batch());
        let (down, across) = (height.windows.div_ceil(plan.rows), width.windows.div_ceil(plan.cols));
        let work = (self.count() / cpu.lanes()).saturating_mul(self.taps());
        // SAFETY: tasks write disjoint parts of the result.
        let shared = unsafe { AssertSync::new((image, filters, result)) };
        pool.run_sized(batch.iter().product::<usize>() * down * across, work, &|task, _| {
            let (&(image, filters, result), plane) = (shared.get(), task / across / down);
            let (row, col) = (task / across % down * plan.rows, task % across * plan.cols);
            let filter = filters.map(|filters| filters.matrix::<f32>(batch, plane).cast_const());
            let between_lines = |view: Matrices| view.strides.batch[batch.len() + 1];
            cpu.isa.dispatch(Task {
                windows: self,
                plan,
                starts: (image.matrix(batch, plane), filter, result.matrix(batch, plane)),
                strides: [
                    between_lines(image),
                    filters.map_or(0, |filters| filters.strides.row),
                    between_lines(result),
                ],
                rows: row..height.windows.min(row + plan.rows),
                cols: col..width.windows.min(col + plan.cols),
            });
        });
    }
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut lines = Lines(MaybeUninit::uninit());
        let lines = lines.0.as_mut_ptr().cast::<f32>();
        // SAFETY: the plan leaves room for these lines, which are written before they are read.
        unsafe {
            // Each call is a loop of its own, which the compiler vectorises if it knows the step.
            let has_nan = match self.windows.sweeps[2].step {
                1 => self.copy(simd, lines, 1),
                2 => self.copy(simd, lines, 2),
                step => self.copy(simd, lines, step),
            };
            match self.starts.1 {
                Some(filter) => self.combine(simd, lines, Tap::Weighted(filter)),
                None if has_nan => self.combine(simd, lines, Tap::MaxOrNan),
                None => self.combine(simd, lines, Tap::Max),
            }
        }
    }
}

impl Task<'_> {
    fn padding(&self) -> f32 {
        if self.starts.1.is_some() { 0.0 } else { f32::NEG_INFINITY }
    }

    /// Says whether there may be a NaN.
    #[inline(always)]
    unsafe fn copy<S: Simd>(&self, simd: S, lines: *mut f32, step: usize) -> bool {
        let ([_, height, width], size) = (self.windows.sweeps, self.plan.phase);
        let (count, mut sum) = (height.reach(self.rows.len()), simd.zero());
        for at in (0..count * step * size).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            unsafe { simd.store(lines.add(at), simd.splat(self.padding())) };
        }
        for phase in 0..step {
            // The entries of this phase that lie within a line.
            let first = (width.position(self.cols.start, 0) as isize).saturating_add_unsigned(phase);
            let up_to = |end: usize| {
                (end as isize).saturating_sub(first).max(0).cast_unsigned().div_ceil(step).min(size)
            };
            let inside = up_to(0)..up_to(width.length);
            for line in 0..count {
                let position = height.position(self.rows.start, 0).wrapping_add(line);
                if position >= height.length || inside.is_empty() {
                    continue;
                }
                let start = position as isize * self.strides[0] + first + (inside.start * step) as isize;
                // SAFETY: these entries lie within the image's line and the copy.
                unsafe {
                    let (from, to) =
                        (self.starts.0.offset(start), lines.add((line * step + phase) * size + inside.start));
                    for at in (0..inside.len()).step_by(S::LANES) {
                        let (from, lanes) = (from.add(at * step), S::LANES.min(inside.len() - at));
                        let values = every(simd, from, step, lanes);
                        simd.store_partial(to.add(at), lanes, values);
                        sum = simd.add(sum, values);
                    }
                }
            }
        }
        !simd.all(simd.eq(sum, sum))
    }

    #[inline(always)]
    unsafe fn combine<S: Simd>(&self, simd: S, lines: *const f32, how: Tap) {
        let ([_, height, _], rows, vectors) =
            (self.windows.sweeps, self.rows.len(), self.cols.len().div_ceil(S::LANES));
        // A group that would pass the end overlaps the one before, or repeats the last row.
        if (height.step, height.dilation) == (1, 1) && rows >= GROUP {
            for first in (0..rows).step_by(GROUP).map(|first| first.min(rows - GROUP)) {
                for vector in 0..vectors {
                    // SAFETY: the caller's promise.
                    unsafe {
                        self.group::<S, true>(
                            simd,
                            lines,
                            how,
                            std::array::from_fn(|row| (first + row, vector)),
                        )
                    };
                }
            }
        } else {
            let mut next = (0, 0);
            while next.0 < rows {
                let mut places = [next; GROUP];
                for place in &mut places {
                    *place = (next.0.min(rows - 1), next.1);
                    next = if next.1 + 1 < vectors { (next.0, next.1 + 1) } else { (next.0 + 1, 0) };
                }
                // SAFETY: the caller's promise.
                unsafe { self.group::<S, false>(simd, lines, how, places) };
            }
        }
    }

    /// The vectors of windows at `places`. If they are `STACKED`, each one's next tap down is one that its neighbour had.
    #[inline(always)]
    unsafe fn group<S: Simd, const STACKED: bool>(
        &self,
        simd: S,
        lines: *const f32,
        how: Tap,
        places: [(usize, usize); GROUP],
    ) {
        let ([_, height, width], size) = (self.windows.sweeps, self.plan.phase);
        let line = width.step * size;
        let starts =
            places.map(|(row, vector)| lines.wrapping_add(row * height.step * line + vector * S::LANES));
        let (mut totals, mut pixels) = ([simd.splat(self.padding()); GROUP], [simd.zero(); GROUP]);
        let (mut column, mut phase) = (0, 0);
        // SAFETY: the filter has each tap, the copy reaches to the last tap of whole vectors of windows, and those that
        // are stored are the task's own.
        unsafe {
            for tap in 0..width.taps {
                let first = column + phase * size;
                for member in (1..GROUP).filter(|_| STACKED) {
                    pixels[member] = simd.load(starts[member - 1].add(first));
                }
                for high in 0..height.taps {
                    let weight = (high * width.taps + tap) as isize * self.strides[1];
                    for member in 0..GROUP {
                        let x = match STACKED && member + 1 < GROUP {
                            true => pixels[member + 1],
                            false => simd.load(starts[member].add(first + high * height.dilation * line)),
                        };
                        pixels[member] = x;
                        totals[member] = match how {
                            Tap::Weighted(filter) => simd.fma(
                                x,
                                simd.splat(filter.offset(weight).read_unaligned()),
                                totals[member],
                            ),
                            Tap::Max => simd.max(x, totals[member]),
                            Tap::MaxOrNan => simd.select(simd.eq(x, x), simd.max(x, totals[member]), x),
                        };
                    }
                }
                (column, phase) = (column + self.plan.shift.0, phase + self.plan.shift.1);
                if phase >= width.step {
                    (column, phase) = (column + 1, phase - width.step);
                }
            }
            for ((row, vector), total) in places.into_iter().zip(totals) {
                let col = self.cols.start + vector * S::LANES;
                let to =
                    self.starts.2.offset((self.rows.start + row) as isize * self.strides[2] + col as isize);
                simd.store_partial(to, S::LANES.min(self.cols.end - col), total);
            }
        }
    }
}

/// Loads `lanes` floats that lie `step` apart.
#[inline(always)]
unsafe fn every<S: Simd>(simd: S, from: *const f32, step: usize, lanes: usize) -> S::V {
    let mut values = [0.0; MAX_LANES];
    // SAFETY: the caller's promise; the array holds a vector.
    unsafe {
        match step {
            1 => simd.load_partial(from, lanes),
            2 => {
                let count = 2 * lanes - 1;
                let rest = simd.load_partial(from.wrapping_add(S::LANES), count.saturating_sub(S::LANES));
                simd.evens(simd.load_partial(from, count.min(S::LANES)), rest)
            }
            _ => {
                (0..lanes).for_each(|lane| values[lane] = from.add(lane * step).read_unaligned());
                simd.load(values.as_ptr())
            }
        }
    }
}
