//! Writing each element of a row several times over, as nearest-neighbour upsampling does.

use crate::simd::{Kernel, MAX_LANES, Simd};
use crate::view::AssertSync;
use crate::{Cpu, Matrices, Pool};

/// About how many elements a task writes.
const TASK_ELEMENTS: usize = 16 << 10;

/// From `[batch.., length]` to `[batch.., length, times]`, for elements of 4 bytes that are dense after the batch axes.
#[derive(Clone, Copy, Debug)]
pub struct Repetition<'a> {
    pub batch: &'a [usize],
    pub length: usize,
    pub times: usize,
}

/// Whoever makes one vouches for the memory.
struct Task<'a> {
    sizes: &'a Repetition<'a>,
    views: &'a [Matrices; 2],
    rows: std::ops::Range<usize>,
}

impl Repetition<'_> {
    /// # Safety
    /// Every element of `x` is readable, and `result` is writable and overlaps nothing.
    pub unsafe fn run(&self, x: Matrices, result: Matrices, cpu: &Cpu, pool: &Pool) {
        let (rows, written) = (self.batch.iter().product::<usize>(), self.length * self.times);
        let Some(each) = TASK_ELEMENTS.checked_div(written).map(|each| each.max(1)) else { return };
        // SAFETY: tasks write disjoint rows.
        let views = unsafe { AssertSync::new([x, result]) };
        pool.run_sized(rows.div_ceil(each), rows * written / cpu.lanes(), &|task, _| {
            cpu.isa.dispatch(Task {
                sizes: self,
                views: views.get(),
                rows: task * each..rows.min((task + 1) * each),
            });
        });
    }
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        // Each call is a loop of its own, which the compiler vectorises if it knows the count.
        match self.sizes.times {
            2 => self.write(2),
            3 => self.write(3),
            4 => self.write(4),
            times => self.write(times),
        }
    }
}

impl Task<'_> {
    #[inline(always)]
    fn write(&self, times: usize) {
        const CHUNK: usize = MAX_LANES / 2;
        let &Repetition { batch, length, .. } = self.sizes;
        let mut starts = self.views.map(|view| view.matrix::<u32>(batch, self.rows.start));
        let mut index = [0; crate::MAX_BATCH_RANK];
        (0..batch.len()).rfold(self.rows.start, |rest, axis| {
            index[axis] = rest % batch[axis];
            rest / batch[axis]
        });
        for _ in self.rows.clone() {
            let ([from, to], whole) = (starts, length / CHUNK * CHUNK);
            // SAFETY: the elements lie within the row.
            unsafe {
                for first in (0..whole).step_by(CHUNK) {
                    let chunk = from.add(first).cast::<[u32; CHUNK]>().read_unaligned();
                    (0..CHUNK * times)
                        .for_each(|at| to.add(first * times + at).write_unaligned(chunk[at / times]));
                }
                (whole * times..length * times)
                    .for_each(|at| to.add(at).write_unaligned(from.add(at / times).read_unaligned()));
            }
            // Rows are short, so the next is found without dividing.
            for axis in (0..batch.len()).rev() {
                let wraps = index[axis] + 1 == batch[axis];
                let steps = if wraps { -(index[axis] as isize) } else { 1 };
                index[axis] = index[axis].wrapping_add_signed(steps);
                starts = [0, 1]
                    .map(|view| starts[view].wrapping_offset(steps * self.views[view].strides.batch[axis]));
                if !wraps {
                    break;
                }
            }
        }
    }
}
