//! Scaled dot-product attention, a block of keys at a time, with a running softmax.
//!
//! Neither path packs K or V. [`blocked`] puts queries in the lanes, and [`decode`], for the few
//! queries of token generation, puts a head's features there.

mod blocked;
mod decode;
mod skip;
mod softmax;

use std::mem::MaybeUninit;

use crate::{Cpu, MAX_BATCH_RANK, Pool, Strides, scratch};

/// The sizes of an attention. Any may be 0.
#[derive(Clone, Copy, Debug)]
pub struct AttentionShape<'a> {
    /// At most [`MAX_BATCH_RANK`] dimensions, heads included.
    pub batch: &'a [usize],
    pub queries: usize,
    pub keys: usize,
    /// The length of a query and of a key.
    pub depth: usize,
    /// The length of a value.
    pub value_depth: usize,
}

impl AttentionShape<'_> {
    /// The scratch memory that [`Attention::run`] needs on a pool of `threads`. It is the same on every
    /// CPU, and does not depend on the number of keys.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        let floats = if self.decodes() {
            decode::scratch_floats(self)
        } else {
            blocked::scratch_floats(self, threads.max(1))
        };
        floats * size_of::<f32>()
    }

    fn decodes(&self) -> bool {
        self.queries <= decode::MAX_QUERIES
    }

    fn matrices(&self) -> usize {
        self.batch.iter().product()
    }

    /// The batch index that is `index` with 0 along the `ignored` axes.
    fn first_alike(&self, index: usize, ignored: impl Fn(usize) -> bool) -> usize {
        let (mut first, mut step) = (index, 1);
        for (axis, &size) in self.batch.iter().enumerate().rev() {
            if ignored(axis) {
                first -= index / step % size * step;
            }
            step *= size;
        }
        first
    }

    fn vector_operations(&self, cpu: &Cpu) -> usize {
        let per_score = (self.depth + self.value_depth).div_ceil(cpu.lanes()) + 2;
        (self.matrices() * self.queries).saturating_mul(self.keys).saturating_mul(per_score)
    }
}

/// A `[batch.., rows, cols]` tensor whose rows are contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Rows<T> {
    data: *const T,
    strides: Strides,
}

impl<T> Rows<T> {
    /// Strides are in elements, and may be negative, or 0 to broadcast. `data` needs no alignment.
    ///
    /// # Panics
    /// If there are more than [`MAX_BATCH_RANK`] batch strides.
    pub fn new(data: *const T, batch_strides: &[isize], row_stride: isize) -> Self {
        Rows { data, strides: Strides::new(batch_strides, row_stride, 1) }
    }

    fn is_broadcast(&self, axis: usize) -> bool {
        self.strides.batch[axis] == 0
    }

    fn matrix(&self, batch: &[usize], index: usize) -> Matrix<T> {
        Matrix {
            data: self.data.wrapping_offset(self.strides.batch_offset(batch, index)),
            stride: self.strides.row,
        }
    }
}

/// One matrix of a batch of [`Rows`].
#[derive(Clone, Copy)]
struct Matrix<T> {
    data: *const T,
    stride: isize,
}

impl<T> Matrix<T> {
    #[inline(always)]
    fn at(&self, row: usize, col: usize) -> *const T {
        self.data.wrapping_offset(row as isize * self.stride + col as isize)
    }
}

/// One call: `output = softmax((keep ? scale * q . k : 0) + bias) * v`.
///
/// Query heads that share their keys and values are spelled as an innermost batch dimension along
/// which `k` and `v` have stride 0. NaN scores give NaN, and no keys at all give zeros.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    pub shape: AttentionShape<'a>,
    /// `[batch.., queries, depth]`.
    pub q: Rows<f32>,
    /// `[batch.., keys, depth]`.
    pub k: Rows<f32>,
    /// `[batch.., keys, value_depth]`.
    pub v: Rows<f32>,
    /// `[batch.., queries, value_depth]`, made from a pointer that may be written through.
    pub output: Rows<f32>,
    pub scale: f32,
    /// `[batch.., queries, keys]`.
    pub bias: Option<Rows<f32>>,
    /// `[batch.., queries, keys]`; any byte but 0 keeps its product.
    pub keep: Option<Rows<u8>>,
    /// With an offset, query `i` sees key `j` only if `j <= i + offset`; other scores become `-inf`.
    /// Keys and values that no query sees are never read.
    pub causal_offset: Option<isize>,
    pub zero_rows: ZeroRows,
}

/// Which queries give zeros where their softmax is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroRows {
    None,
    /// Those whose scores are all `-inf`.
    Masked,
    /// All of them.
    Nan,
}

impl Attention<'_> {
    /// Computes the attention without allocating. The result does not depend on the thread count.
    ///
    /// # Safety
    /// Every element of the inputs is readable. The output's elements are writable, distinct, and
    /// apart from the inputs.
    ///
    /// # Panics
    /// If `scratch` is not [aligned](crate::SCRATCH_ALIGN) or is smaller than
    /// [`AttentionShape::scratch_bytes`], or if there are too many batch dimensions.
    pub unsafe fn run(&self, cpu: &Cpu, pool: &Pool, scratch: &mut [MaybeUninit<u8>]) {
        let shape = &self.shape;
        assert!(shape.batch.len() <= MAX_BATCH_RANK, "too many batch dimensions");
        if shape.queries == 0 || shape.value_depth == 0 || shape.batch.contains(&0) {
            return;
        }
        let scratch = scratch::checked(scratch, shape.scratch_bytes(pool.threads()));
        // SAFETY: the caller's promise, and the scratch was checked.
        unsafe {
            if shape.decodes() {
                decode::run(self, cpu, pool, scratch);
            } else {
                blocked::run(self, cpu, pool, scratch);
            }
        }
    }

    /// Whether the heads along a batch axis have the same keys and values.
    fn shares_keys(&self, axis: usize) -> bool {
        self.shape.batch[axis] == 1 || (self.k.is_broadcast(axis) && self.v.is_broadcast(axis))
    }

    /// How many keys, from the first, `query` sees.
    #[inline]
    fn visible_keys(&self, query: usize) -> usize {
        let keys = self.shape.keys;
        self.causal_offset.map_or(keys, |offset| (query + 1).saturating_add_signed(offset).min(keys))
    }

    /// With no keys, the result is an empty sum.
    fn zeroed_rows(&self) -> ZeroRows {
        if self.shape.keys == 0 { ZeroRows::Masked } else { self.zero_rows }
    }

    fn head(&self, index: usize) -> Head {
        let batch = self.shape.batch;
        Head {
            q: self.q.matrix(batch, index),
            k: self.k.matrix(batch, index),
            v: self.v.matrix(batch, index),
            output: self.output.matrix(batch, index),
            bias: self.bias.as_ref().map(|bias| bias.matrix(batch, index)),
            keep: self.keep.as_ref().map(|keep| keep.matrix(batch, index)),
        }
    }
}

/// The operands at one batch index.
#[derive(Clone, Copy)]
struct Head {
    q: Matrix<f32>,
    k: Matrix<f32>,
    v: Matrix<f32>,
    output: Matrix<f32>,
    bias: Option<Matrix<f32>>,
    keep: Option<Matrix<u8>>,
}
