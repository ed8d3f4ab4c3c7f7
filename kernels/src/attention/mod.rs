//! Scaled dot-product attention, a block of keys at a time, with a running softmax.
//!
//! [`blocked`] is for many queries, and [`decode`] for the few of token generation. Masks, biases and caps are the
//! caller's [`Scoring`], whose [`Outline`]s say which keys can be left out.

mod blocked;
mod decode;
mod outline;
mod rows;
mod softmax;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;

pub use outline::{KEY_GRAIN, KeyRanges, Outline, PRODUCT_BOUNDS, Scoring, TILE_QUERIES};
use rows::Matrix;
pub use rows::{ABSENT, Rows};

use crate::copy::ReadAsF32;
use crate::simd::Simd;
use crate::{Cpu, MAX_BATCH_RANK, MAX_RHS, Pool, Precision, Tile, scratch};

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
    /// Whether some of the operands are [packed](Rows::packed).
    pub is_packed: bool,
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

    /// The number of [`Outline`]s for each matrix of the batch.
    pub fn tiles(&self) -> usize {
        self.queries.div_ceil(TILE_QUERIES)
    }

    /// Whether the products are in bf16.
    pub fn multiplies_bf16(&self, precision: Precision, cpu: &Cpu) -> bool {
        precision != Precision::F32 && !self.decodes() && cpu.multiplies_bf16()
    }

    fn decodes(&self) -> bool {
        self.queries <= decode::MAX_QUERIES && !self.is_packed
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

/// One call: `output = weighting(scoring(scale * q . k)) * v`.
///
/// Query heads that share their keys and values are spelled as an innermost batch dimension along
/// which `k` and `v` have stride 0. NaN scores give NaN, and no keys at all give zeros.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub shape: AttentionShape<'a>,
    /// `[batch.., queries, depth]`.
    pub q: Rows,
    /// `[batch.., keys, depth]`.
    pub k: Rows,
    /// `[batch.., keys, value_depth]`.
    pub v: Rows,
    /// `[batch.., queries, value_depth]`, made from a pointer that may be written through.
    pub output: Rows,
    pub scale: f32,
    pub scoring: Option<&'a dyn Scoring>,
    /// `[batch.., queries, 1]`: one more score in each row's softmax, which has no value.
    pub sink: Option<Rows>,
    /// With an offset, query `i` sees key `j` only if `j <= i + offset`; other keys have no weight.
    /// Keys and values that no query sees are never read.
    pub causal_offset: Option<isize>,
    pub weighting: Weighting,
    pub precision: Precision,
}

/// How scores become weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weighting {
    Softmax(ZeroRows),
    /// They are the weights.
    Direct,
}

impl Weighting {
    /// A score that gives no weight.
    fn hidden(self) -> f32 {
        if self == Weighting::Direct { 0.0 } else { f32::NEG_INFINITY }
    }
}

/// Which queries get weights of 0 where their softmax is NaN.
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
    /// apart from the inputs. The shape says whether any is packed.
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
        let empty_sum = Attention { weighting: Weighting::Direct, scoring: None, ..*self };
        let attention = if shape.keys == 0 { &empty_sum } else { self };
        // SAFETY: the caller's promise, and the scratch was checked.
        unsafe {
            if shape.decodes() {
                decode::run(attention, cpu, pool, scratch);
            } else {
                blocked::run(attention, cpu, pool, scratch);
            }
        }
    }

    /// Whether the heads along a batch axis have the same keys and values.
    fn shares_keys(&self, axis: usize) -> bool {
        self.shape.batch[axis] == 1
            || [self.k, self.v].iter().all(|rows| rows.is_broadcast(self.shape.batch, axis))
    }

    /// How many keys, from the first, `query` sees.
    #[inline]
    fn visible_keys(&self, query: usize) -> usize {
        let keys = self.shape.keys;
        self.causal_offset.map_or(keys, |offset| (query + 1).saturating_add_signed(offset).min(keys))
    }

    /// Turns the products at `data`, whose rows are `stride` apart, into scores.
    ///
    /// # Safety
    /// They are readable and writable, and the queries lie in the tile that has this outline.
    #[inline]
    unsafe fn score(
        &self,
        outline: Option<&Outline>,
        [matrix, worker]: [usize; 2],
        [queries, keys]: [&Range<usize>; 2],
        (data, stride): (*mut f32, usize),
    ) {
        let Some((scoring, outline)) = self.scoring.zip(outline) else { return };
        for part in outline.changed(keys) {
            let mut tile = Tile {
                batch: matrix,
                row0: queries.start,
                col0: part.start,
                rows: queries.len(),
                cols: part.len(),
                data: [null(); MAX_RHS],
                row_stride: stride,
                worker,
            };
            tile.data[0] = data.wrapping_add(part.start - keys.start);
            // SAFETY: the caller's promise.
            unsafe { scoring.apply(&tile) };
        }
    }

    /// A vector of the result of `query` from `col` on, under weights of 0: NaN where a value is not finite.
    ///
    /// # Safety
    /// `v` holds the values of one of the call's heads, and has that column.
    #[cold]
    unsafe fn weightless<S: Simd>(&self, simd: S, v: Matrix, query: usize, col: usize) -> S::V {
        let lanes = S::LANES.min(self.shape.value_depth - col);
        simd.vectorize(
            #[inline(always)]
            || {
                let mut sum = simd.zero();
                // SAFETY: the caller's promise.
                for row in (0..self.visible_keys(query)).filter_map(|key| unsafe { v.row(key) }) {
                    // SAFETY: the caller's promise.
                    sum = simd.fma(simd.zero(), unsafe { f32::load_lanes(simd, row.add(col), lanes) }, sum);
                }
                sum
            },
        )
    }

    fn head(&self, index: usize) -> Head {
        let batch = self.shape.batch;
        Head {
            q: self.q.matrix(batch, index),
            k: self.k.matrix(batch, index),
            v: self.v.matrix(batch, index),
            output: self.output.matrix(batch, index),
            sink: self.sink.as_ref().map(|sink| sink.matrix(batch, index)),
        }
    }
}

/// The operands at one batch index.
#[derive(Clone, Copy)]
struct Head {
    q: Matrix,
    k: Matrix,
    v: Matrix,
    output: Matrix,
    sink: Option<Matrix>,
}

impl Head {
    /// # Safety
    /// `query` is one of the call's.
    #[inline(always)]
    unsafe fn sink(&self, query: usize) -> Option<f32> {
        // SAFETY: the caller's promise.
        self.sink.map(|sink| unsafe { sink.at(query, 0).read_unaligned() })
    }
}
