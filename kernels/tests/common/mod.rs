//! Tensors with random layouts, for comparing kernels with plain loops.

use eggfuse_kernels::{AlignedBytes, Pool, Strides};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

/// Where a `[batch.., rows, cols]` tensor's elements lie in a buffer of `len`.
pub(crate) struct Layout {
    shape: Vec<usize>,
    strides: Vec<isize>,
    pub(crate) origin: usize,
    pub(crate) len: usize,
}

/// What a random layout may do, besides padding, reordering and reversing the outer axes.
#[derive(Clone, Copy)]
pub(crate) struct Freedom {
    pub(crate) broadcast: bool,
    pub(crate) strided_cols: bool,
}

impl Layout {
    pub(crate) fn dense(batch: &[usize], matrix: [usize; 2]) -> Layout {
        let shape = [batch, &matrix].concat();
        let strides =
            (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize).collect();
        Layout { strides, origin: 0, len: shape.iter().product::<usize>().max(1), shape }
    }

    pub(crate) fn random(
        rng: &mut SmallRng,
        batch: &[usize],
        matrix: [usize; 2],
        freedom: Freedom,
    ) -> Layout {
        if rng.random_bool(0.4) {
            return Layout::dense(batch, matrix);
        }
        let shape = [batch, &matrix].concat();
        let cols_axis = shape.len() - 1;
        let mut innermost_first: Vec<usize> = (0..shape.len()).rev().collect();
        innermost_first[usize::from(!freedom.strided_cols)..].shuffle(rng);
        let (mut strides, mut origin, mut len) = (vec![0; shape.len()], 0, 1);
        for axis in innermost_first {
            let free = axis != cols_axis || freedom.strided_cols;
            if free && freedom.broadcast && rng.random_bool(0.25) {
                continue;
            }
            len += usize::from(free && rng.random_bool(0.3));
            strides[axis] = len as isize;
            if free && rng.random_bool(0.15) {
                strides[axis] = -strides[axis];
                origin += len * shape[axis].saturating_sub(1);
            }
            len *= shape[axis].max(1);
        }
        Layout { shape, strides, origin, len }
    }

    pub(crate) fn strides(&self) -> Strides {
        let (batch, matrix) = self.strides.split_at(self.shape.len() - 2);
        Strides::new(batch, matrix[0], matrix[1])
    }

    /// The buffer index of each element, in row-major order.
    pub(crate) fn indices(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![self.origin], |outer, (&size, &stride)| {
            let along = |start: usize| (0..size as isize).map(move |i| start.strict_add_signed(i * stride));
            outer.into_iter().flat_map(along).collect()
        })
    }

    /// The elements of an output, after checking that the gaps between them still hold [`UNTOUCHED`].
    pub(crate) fn read_output(&self, mut buffer: Vec<f32>) -> Vec<f32> {
        let values =
            self.indices().into_iter().map(|i| std::mem::replace(&mut buffer[i], UNTOUCHED)).collect();
        assert!(buffer.iter().all(|&x| x == UNTOUCHED), "a kernel wrote outside its output");
        values
    }
}

pub(crate) const UNTOUCHED: f32 = 12345.0;

/// `0..usual`, unless `EGGFUSE_TEST_SEEDS` gives another count, as it does under an emulator.
pub(crate) fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("EGGFUSE_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

pub(crate) fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

pub(crate) fn random_batch(rng: &mut SmallRng) -> Vec<usize> {
    pick::<&[usize]>(rng, &[&[], &[], &[1], &[3], &[5], &[2, 3], &[2, 1, 2], &[2, 0]]).to_vec()
}

/// Runs `kernel` with exactly `bytes(threads)` of NaN scratch on pools of several sizes, checks that
/// the results have the same bits, and returns them.
pub(crate) fn on_every_pool(
    pools: &[Pool],
    bytes: impl Fn(usize) -> usize,
    kernel: impl Fn(&Pool, &mut [std::mem::MaybeUninit<u8>]) -> Vec<f32>,
) -> Vec<f32> {
    let run = |pool: &Pool| {
        let bytes = bytes(pool.threads());
        let mut scratch = AlignedBytes::zeroed(bytes + 4096).unwrap();
        scratch.as_mut_slice().fill(0xff);
        // SAFETY: only the bytes beyond the scratch are read afterwards.
        let result = kernel(pool, unsafe { &mut scratch.as_scratch()[..bytes] });
        assert!(scratch.as_slice()[bytes..].iter().all(|&byte| byte == 0xff), "a kernel overran its scratch");
        result
    };
    let first = run(&pools[0]);
    for pool in &pools[1..] {
        let same =
            first.iter().zip(run(pool)).all(|(a, b)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan());
        assert!(same, "the result depends on the thread count");
    }
    first
}
