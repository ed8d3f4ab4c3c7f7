//! A convolution's patches as rows of a matrix, a cache-sized slab at a time, so that any GEMM can multiply them.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Windows;
use crate::split::EvenSplit;
use crate::view::AssertSync;
use crate::{Matrices, Pool, SCRATCH_ALIGN, scratch};

/// What a slab should take of the L2 cache.
const SLAB_BYTES: usize = 256 << 10;
/// With fewer rows the filters are fetched too often, and more gain nothing.
const SLAB_ROWS: [usize; 2] = [96, 264];
/// With fewer slabs than this for each thread, the threads share each product instead.
const SLABS_PER_THREAD: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Patches<'a> {
    pub windows: Windows<'a>,
    pub element_bytes: usize,
    /// Whether the images of the batch have filters of their own, so that no slab may span two.
    pub keeps_images_apart: bool,
}

/// Some patches, one after another. Each holds the channels of each tap.
pub struct Slab<'a> {
    /// Counted through the batch.
    pub rows: Range<usize>,
    /// The batch index of the first.
    pub image: usize,
    pub data: *const u8,
    /// What its product may use.
    pub pool: &'a Pool,
    pub scratch: &'a mut [MaybeUninit<u8>],
}

/// A *stack* is the rows that a slab may span.
struct Plan {
    stacks: usize,
    stack_rows: usize,
    slabs: EvenSplit,
    /// Whether each slab is a task, rather than a parallel region.
    is_by_tasks: bool,
    slab_bytes: usize,
}

impl Patches<'_> {
    fn row_bytes(&self) -> usize {
        self.windows.taps().saturating_mul(self.windows.channels).saturating_mul(self.element_bytes)
    }

    fn plan(&self, threads: usize) -> Plan {
        let stacks = if self.keeps_images_apart { self.windows.batch().iter().product() } else { 1 };
        let stack_rows = self.windows.count().checked_div(stacks).unwrap_or(0);
        let fewest =
            stack_rows.div_ceil((SLAB_BYTES / self.row_bytes().max(1)).clamp(SLAB_ROWS[0], SLAB_ROWS[1]));
        let is_by_tasks = threads == 1 || stacks * fewest >= SLABS_PER_THREAD * threads;
        let parts = match is_by_tasks {
            true if stacks == 1 => fewest.next_multiple_of(threads),
            true => fewest,
            false => 1,
        };
        let slabs = EvenSplit::new(stack_rows, parts);
        let bytes = slabs.range(0).len().saturating_mul(self.row_bytes()).min(isize::MAX as usize);
        Plan { stacks, stack_rows, slabs, is_by_tasks, slab_bytes: bytes.next_multiple_of(SCRATCH_ALIGN) }
    }

    /// What [`Patches::for_each_slab`] needs, if a product of so many rows on so many threads needs `product_bytes`.
    pub fn scratch_bytes(&self, threads: usize, product_bytes: impl Fn(usize, usize) -> usize) -> usize {
        let plan = self.plan(threads);
        let (copies, each) = if plan.is_by_tasks { (threads, 1) } else { (1, threads) };
        let product = product_bytes(plan.slabs.range(0).len(), each).min(isize::MAX as usize);
        plan.slab_bytes.saturating_add(product.next_multiple_of(SCRATCH_ALIGN)).saturating_mul(copies)
    }

    /// Shows `multiply` each patch once, on any worker. Every byte of the padding is `fill`. `alone` has one thread.
    ///
    /// # Safety
    /// Every element of `image` is readable.
    ///
    /// # Panics
    /// If `scratch` is not aligned, or cannot hold the slabs.
    pub unsafe fn for_each_slab(
        &self,
        (image, fill): (&Matrices, u8),
        [pool, alone]: [&Pool; 2],
        scratch: &mut [MaybeUninit<u8>],
        multiply: &(dyn Fn(Slab<'_>) + Sync),
    ) {
        if self.windows.count() == 0 {
            return;
        }
        let plan = self.plan(pool.threads());
        let copies = if plan.is_by_tasks { pool.threads() } else { 1 };
        let own_bytes = scratch.len() / copies / SCRATCH_ALIGN * SCRATCH_ALIGN;
        let start = scratch::checked(scratch, plan.slab_bytes * copies).cast::<u8>();
        // SAFETY: the image is only read, and workers write disjoint parts of the scratch.
        let shared = unsafe { AssertSync::new((image, start)) };
        let image_rows = self.windows.sweeps.iter().map(|sweep| sweep.windows).product::<usize>();
        let slab = |index: usize, worker: usize, pool: &Pool| {
            let (first, rows) =
                (index / plan.slabs.parts * plan.stack_rows, plan.slabs.range(index % plan.slabs.parts));
            let data = || shared.get().1.wrapping_add(worker * own_bytes);
            let shares = EvenSplit::new(rows.len(), pool.threads());
            pool.run_sized(shares.parts, plan.slab_bytes / 16, &|share, _| {
                let (own, first) = (shares.range(share), first + rows.start);
                let to = data().wrapping_add(own.start * self.row_bytes());
                // SAFETY: the caller's promise, and the slab has room for its rows.
                unsafe { self.gather(shared.get().0, fill, first + own.start..first + own.end, to) };
            });
            // SAFETY: the rest of this worker's part.
            let scratch = unsafe {
                std::slice::from_raw_parts_mut(
                    data().add(plan.slab_bytes).cast(),
                    own_bytes - plan.slab_bytes,
                )
            };
            let rows = first + rows.start..first + rows.end;
            multiply(Slab { image: rows.start / image_rows, rows, data: data(), pool, scratch });
        };
        if plan.is_by_tasks {
            pool.run(plan.stacks * plan.slabs.parts, &|index, worker| slab(index, worker, alone));
        } else {
            (0..plan.stacks).for_each(|index| slab(index, 0, pool));
        }
    }

    /// # Safety
    /// The image is readable, and `to` has room for the rows.
    unsafe fn gather(&self, image: &Matrices, fill: u8, mut rows: Range<usize>, mut to: *mut u8) {
        let [depth, height, width] = self.windows.sweeps;
        let (unit, row_bytes) = (self.element_bytes as isize, self.row_bytes());
        let (pixel, stride) = (self.windows.channels * self.element_bytes, image.strides.row * unit);
        let are_taps_adjacent = stride == pixel as isize && width.dilation == 1;
        while !rows.is_empty() && pixel > 0 {
            let (source, first) =
                (self.windows.source(image, rows.start / width.windows), rows.start % width.windows);
            let count = rows.len().min(width.windows - first);
            for outer in 0..depth.taps * height.taps {
                let line = self.windows.line(&source, [outer / height.taps, outer % height.taps]);
                let from = image.data.wrapping_offset(line.unwrap_or(0) * unit);
                let length = if line.is_some() { width.length } else { 0 };
                for window in 0..count {
                    let to = to.wrapping_add(window * row_bytes + outer * width.taps * pixel);
                    let at = |tap| width.position(first + window, tap);
                    let is_one_run = are_taps_adjacent && at(0) < length && at(width.taps - 1) < length;
                    let (runs, bytes) =
                        if is_one_run { (1, width.taps * pixel) } else { (width.taps, pixel) };
                    for run in 0..runs {
                        // SAFETY: the caller's promise; only positions within the line are read.
                        unsafe {
                            match at(run) {
                                at if at < length => to
                                    .add(run * pixel)
                                    .copy_from_nonoverlapping(from.offset(at as isize * stride), bytes),
                                _ => to.add(run * pixel).write_bytes(fill, bytes),
                            }
                        }
                    }
                }
            }
            rows.start += count;
            to = to.wrapping_add(count * row_bytes);
        }
    }
}
