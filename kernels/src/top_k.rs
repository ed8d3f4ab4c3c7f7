//! The `k` greatest elements of each row, in order. Ties go to the lower index.
//!
//! An element of any type becomes a signed integer of its own width, its rank, so there is one kernel for each width.
//! The loops are written for the compiler to vectorise.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::ops::{BitAnd, BitXor, Not, Range};

use crate::simd::{Kernel, Simd};
use crate::view::AssertSync;
use crate::{Cpu, Matrices, Pool, scratch};

/// Elements of one row that are ranked at once, and skipped at once if none is good enough.
const CHUNK: usize = 64;
/// Rows that are searched side by side, if `k` is at most [`FEW`].
const LANES: usize = 16;
const FEW: usize = 8;
/// A dense row that is longer is better searched by itself.
const SHORT: usize = 256;
/// About how many elements one task reads.
const TASK: usize = 1 << 14;

/// How an element's bits are to be read.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    Signed,
    Unsigned,
    /// Both zeros are equal, and every NaN is the greatest.
    Float {
        exponent_bits: u32,
    },
}

/// What to take from what.
#[derive(Clone, Copy, Debug)]
pub struct Selection<'a> {
    pub batch: &'a [usize],
    pub length: usize,
    pub k: usize,
    pub smallest: bool,
    /// Of one element: 1, 2, 4 or 8.
    pub bytes: usize,
    pub encoding: Encoding,
}

/// The complement of a rank, and an index: the least is the best.
type Candidate = (i64, usize);

impl Selection<'_> {
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        threads * self.room() * size_of::<Candidate>()
    }

    /// The most candidates that a row holds at once.
    fn room(&self) -> usize {
        self.length.min(2 * self.k + CHUNK)
    }

    /// Writes the elements to `values`, and their positions to `indices` as i64. The last batch axis runs along rows.
    ///
    /// # Safety
    /// `k` is at most `length`. `x` is readable at every index of `[batch.., length]`. The others are writable at
    /// every index of `[batch.., k]`, and overlap nothing.
    pub unsafe fn run(
        &self,
        x: Matrices,
        values: Matrices,
        indices: Matrices,
        cpu: &Cpu,
        pool: &Pool,
        scratch: &mut [MaybeUninit<u8>],
    ) {
        if self.k == 0 || self.batch.contains(&0) {
            return;
        }
        let (&rows, outer) = self.batch.split_last().unwrap_or((&1, &[]));
        let is_across = self.k <= FEW
            && rows >= LANES / 2
            && (self.length <= SHORT || x.strides.col != 1)
            && u32::try_from(self.length).is_ok();
        let per_task = TASK.div_ceil(self.length).next_multiple_of(if is_across { LANES } else { 1 });
        let (matrices, parts) = (outer.iter().product::<usize>(), rows.div_ceil(per_task));
        let room =
            scratch::checked(scratch, self.scratch_bytes(pool.threads())).cast::<MaybeUninit<Candidate>>();
        // SAFETY: tasks write different rows, and workers have different rooms.
        let shared = unsafe { AssertSync::new(([x, values, indices], room)) };
        pool.run_sized(matrices * parts, matrices * rows * self.length / 2, &|task, worker| {
            let (lines, room) = *shared.get();
            let [x, values, indices] = lines.map(|lines| Matrix {
                data: lines.data,
                offset: lines.strides.batch_offset(outer, task / parts),
                row: lines.strides.row,
                column: lines.strides.col,
            });
            let first = task % parts * per_task;
            // SAFETY: `scratch` was checked to hold a room for each worker.
            let room = unsafe { std::slice::from_raw_parts_mut(room.add(worker * self.room()), self.room()) };
            let rows = first..rows.min(first + per_task);
            cpu.isa.dispatch(Task { selection: self, x, values, indices, rows, is_across, room });
        });
    }
}

/// A signed integer.
trait Rank: Copy + Ord + Into<i64> + Not<Output = Self> + BitAnd<Output = Self> + BitXor<Output = Self> {
    const MIN: Self;

    fn truncated(bits: i64) -> Self;
    fn negated(self) -> Self;
}

macro_rules! ranks {
    ($($ty:ty)*) => {$(
        impl Rank for $ty {
            const MIN: $ty = <$ty>::MIN;

            #[inline(always)]
            fn truncated(bits: i64) -> $ty {
                bits as $ty
            }

            #[inline(always)]
            fn negated(self) -> $ty {
                self.wrapping_neg()
            }
        }
    )*};
}
ranks!(i8 i16 i32 i64);

/// Turns the bits of elements into integers that are greatest for the best.
#[derive(Clone, Copy)]
struct Ranking<R> {
    /// Its bits, for floats.
    infinity: Option<R>,
    flip: R,
}

impl<R: Rank> Ranking<R> {
    #[inline(always)]
    fn new(selection: &Selection<'_>) -> Ranking<R> {
        let reversal = R::truncated(-i64::from(selection.smallest));
        match selection.encoding {
            Encoding::Signed => Ranking { infinity: None, flip: reversal },
            Encoding::Unsigned => Ranking { infinity: None, flip: reversal ^ R::MIN },
            Encoding::Float { exponent_bits } => {
                let greatest: i64 = (!R::MIN).into();
                Ranking { infinity: Some(R::truncated(greatest ^ greatest >> exponent_bits)), flip: reversal }
            }
        }
    }

    #[inline(always)]
    fn apply<const N: usize>(self, mut elements: [R; N]) -> [R; N] {
        if let Some(infinity) = self.infinity {
            for bits in &mut elements {
                let magnitude = *bits & !R::MIN;
                let signed = if magnitude == *bits { magnitude } else { magnitude.negated() };
                *bits = if magnitude > infinity { !R::MIN } else { signed };
            }
        }
        elements.iter_mut().for_each(|rank| *rank = *rank ^ self.flip);
        elements
    }
}

#[derive(Clone, Copy)]
struct Matrix {
    data: *mut u8,
    offset: isize,
    row: isize,
    column: isize,
}

impl Matrix {
    #[inline(always)]
    fn at<T>(&self, row: usize, column: usize) -> *mut T {
        self.data
            .cast::<T>()
            .wrapping_offset(self.offset + row as isize * self.row + column as isize * self.column)
    }
}

/// `count` elements that are `stride` apart, and then copies of the last.
///
/// # Safety
/// Those elements are readable, and there is at least one.
#[inline(always)]
unsafe fn read<R: Rank, const N: usize>(first: *const R, stride: isize, count: usize) -> [R; N] {
    // SAFETY: the caller's promise.
    unsafe {
        if stride == 1 && count == N {
            return first.cast::<[R; N]>().read_unaligned();
        }
        let mut elements = [R::MIN; N];
        for (index, element) in elements.iter_mut().enumerate() {
            *element = first.offset(index.min(count - 1) as isize * stride).read_unaligned();
        }
        elements
    }
}

/// Some rows of one matrix. It is made only under the promise of [`Selection::run`].
struct Task<'a> {
    selection: &'a Selection<'a>,
    x: Matrix,
    values: Matrix,
    indices: Matrix,
    rows: Range<usize>,
    is_across: bool,
    room: &'a mut [MaybeUninit<Candidate>],
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        match self.selection.bytes {
            1 => self.select::<i8>(),
            2 => self.select::<i16>(),
            4 => self.select::<i32>(),
            8 => self.select::<i64>(),
            bytes => unreachable!("no element has {bytes} bytes"),
        }
    }
}

impl Task<'_> {
    #[inline(always)]
    fn select<R: Rank>(mut self) {
        let ranking = Ranking::<R>::new(self.selection);
        for row in self.rows.clone().step_by(if self.is_across { LANES } else { 1 }) {
            if self.is_across { self.across(ranking, row) } else { self.along(ranking, row) }
        }
    }

    /// Keeps what beats the `k`th best so far, and works that out again each time that `k` more have been kept.
    #[inline(always)]
    fn along<R: Rank>(&mut self, ranking: Ranking<R>, row: usize) {
        let &Selection { length, k, .. } = self.selection;
        let (mut kept, mut bar) = (0, None);
        for start in (0..length).step_by(CHUNK) {
            let count = CHUNK.min(length - start);
            // SAFETY: these are elements of the row.
            let ranks: [R; CHUNK] =
                ranking.apply(unsafe { read(self.x.at(row, start), self.x.column, count) });
            if Some(ranks.iter().fold(R::MIN, |best, &rank| best.max(rank))) <= bar {
                continue;
            }
            for (index, &rank) in (start..).zip(&ranks[..count]) {
                self.room[kept].write((!rank.into(), index));
                kept += usize::from(Some(rank) > bar);
            }
            if kept >= 2 * k {
                // SAFETY: they were written above.
                bar = Some(R::truncated(!keep_best(unsafe { self.room[..kept].assume_init_mut() }, k)));
                kept = k;
            }
        }
        // SAFETY: they were written above.
        let candidates = unsafe { self.room[..kept].assume_init_mut() };
        keep_best(candidates, k);
        candidates[..k].sort_unstable();
        for place in 0..k {
            // SAFETY: it is one of the candidates.
            self.write::<R>(row, place, unsafe { self.room[place].assume_init() }.1);
        }
    }

    /// An insertion sort of a row in each lane.
    #[inline(always)]
    fn across<R: Rank>(&self, ranking: Ranking<R>, first: usize) {
        let (&Selection { length, k, .. }, count) = (self.selection, LANES.min(self.rows.end - first));
        let mut best = [([R::MIN; LANES], [0u32; LANES]); FEW];
        for column in 0..length {
            // SAFETY: these are elements of the task's rows.
            let new: [R; LANES] = ranking.apply(unsafe { read(self.x.at(first, column), self.x.row, count) });
            let mut carried = (new, [column as u32; LANES]);
            for held in &mut best[..k.min(column)] {
                let wins: [bool; LANES] = from_fn(|lane| new[lane] > held.0[lane]);
                exchange(&wins, &mut carried.0, &mut held.0);
                exchange(&wins, &mut carried.1, &mut held.1);
            }
            if column < k {
                best[column] = carried;
            }
        }
        for (place, (_, indices)) in best[..k].iter().enumerate() {
            for (row, &index) in (first..).zip(&indices[..count]) {
                self.write::<R>(row, place, index as usize);
            }
        }
    }

    #[inline(always)]
    fn write<R: Rank>(&self, row: usize, place: usize, index: usize) {
        // SAFETY: `row` is the task's, `place` is below `k`, and `index` is below `length`.
        unsafe {
            self.values.at::<R>(row, place).write_unaligned(self.x.at::<R>(row, index).read_unaligned());
            self.indices.at::<i64>(row, place).write_unaligned(index as i64);
        }
    }
}

/// Moves the `k` best to the front, and gives the first half of the worst of them.
fn keep_best(candidates: &mut [Candidate], k: usize) -> i64 {
    candidates.select_nth_unstable(k - 1).1.0
}

#[inline(always)]
fn exchange<T: Copy>(lanes: &[bool; LANES], a: &mut [T; LANES], b: &mut [T; LANES]) {
    for lane in 0..LANES {
        (a[lane], b[lane]) = if lanes[lane] { (b[lane], a[lane]) } else { (a[lane], b[lane]) };
    }
}
