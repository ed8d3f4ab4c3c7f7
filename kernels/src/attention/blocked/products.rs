//! A block's two products, and what each prefetches meanwhile.
//!
//! The rows of one head lie far apart, where no hardware prefetcher follows them.

use std::ops::Range;
use std::ptr::null;

use super::{Buffers, Task};
use crate::attention::{Head, Matrix};
use crate::microkernel::{Encoding, Panel, STRIP_ROWS, Strip, panel_cols};
use crate::prefetch::{Ahead, CACHE_LINE};
use crate::simd::Simd;
use crate::split::EvenSplit;

/// `to = left * right`, or `to += left * right`.
struct Product {
    /// A block of K, or of V transposed.
    left: *const f32,
    left_strides: [isize; 2],
    rows: usize,
    depth: usize,
    /// Offsets of buffers.
    right: usize,
    to: usize,
    accumulates: bool,
}

impl Task<'_> {
    /// Multiplies `keys` with the queries. The last block fetches the output's rows, and the next task's queries.
    pub(super) fn score<S: Simd>(&self, simd: S, keys: &Range<usize>, is_last: bool) {
        let (shape, k) = (&self.attention.shape, self.head.k);
        let Buffers { queries, scores, .. } = *self.buffers;
        let product = Product {
            left: k.at(keys.start, 0),
            left_strides: [k.stride, 1],
            rows: keys.len(),
            depth: shape.depth,
            right: queries,
            to: scores,
            accumulates: false,
        };
        if !is_last {
            return self.multiply(simd, product, std::iter::empty());
        }
        // A call fetches as many rows as the product is deep.
        let starts = |rows: &Range<usize>| rows.clone().step_by(shape.depth.max(1));
        let output = starts(&self.queries).flat_map(|row| lines(self.head.output, row, shape.value_depth));
        let next_queries =
            starts(&self.next.queries).flat_map(|row| lines(self.next.head.q, row, shape.depth));
        self.multiply(simd, product, output.chain(next_queries));
    }

    /// Adds the values of `keys` by their weights, and fetches the next block's keys and values.
    pub(super) fn add_values<S: Simd>(&self, simd: S, keys: &Range<usize>, is_last: bool) {
        let (shape, v) = (&self.attention.shape, self.head.v);
        let Buffers { scores, weighted, .. } = *self.buffers;
        let product = Product {
            left: v.at(keys.start, 0),
            left_strides: [1, v.stride],
            rows: shape.value_depth,
            depth: keys.len(),
            right: scores,
            to: weighted,
            accumulates: true,
        };
        let (Head { k, v, .. }, next) = if is_last { (self.next.head, 0) } else { (self.head, keys.end) };
        self.multiply(simd, product, lines(k, next, shape.depth).chain(lines(v, next, shape.value_depth)));
    }

    /// Each call of the microkernel takes one of `ahead`.
    fn multiply<S: Simd>(&self, simd: S, product: Product, mut ahead: impl Iterator<Item = Ahead>) {
        let stride = self.width as isize;
        let panel_vectors = panel_cols(S::ISA) / S::LANES;
        let strips = EvenSplit::at_most(product.rows, STRIP_ROWS);
        for rows in (0..strips.parts).map(|strip| strips.range(strip)) {
            for vector in (0..self.vectors).step_by(panel_vectors) {
                let right = self.at::<S>(product.right, 0, vector).cast_const();
                let to = self.at::<S>(product.to, rows.start, vector);
                let strip = Strip {
                    rows: rows.len(),
                    vectors: panel_vectors.min(self.vectors - vector),
                    depth: product.depth,
                    a: product.left.wrapping_offset(rows.start as isize * product.left_strides[0]),
                    a_strides: product.left_strides,
                    b: Panel {
                        data: right.cast(),
                        encoding: Encoding::F32,
                        row_bytes: stride * size_of::<f32>() as isize,
                    },
                    from: if product.accumulates { to } else { null() },
                    from_stride: stride,
                    to,
                    to_stride: stride,
                    ahead: ahead.next().unwrap_or(Ahead::idle(right)),
                };
                // SAFETY: see `Task`.
                unsafe { strip.multiply(simd) };
            }
        }
    }
}

/// Each cache line of a `row` of `cols` elements, and the same line of the rows below it.
fn lines(matrix: Matrix<f32>, row: usize, cols: usize) -> impl Iterator<Item = Ahead> {
    let stride = matrix.stride * size_of::<f32>() as isize;
    (0..cols).step_by(CACHE_LINE / size_of::<f32>()).map(move |col| Ahead::lines(matrix.at(row, col), stride))
}
