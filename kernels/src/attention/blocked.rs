//! Attention for many queries, a panel or two of them to a task.
//!
//! Everything is held transposed, with a query to a lane: `scores' = K * Q'` and `output' = V' * weights'`.
//! So K and V are the microkernel's left operands, which it reads in place, and the softmax needs no
//! operation across lanes.

use std::ops::Range;
use std::ptr::null;
use std::sync::OnceLock;

use super::skip::{BiasOutline, Findings};
use super::softmax::{column_max, kept, normalise, weigh_column, weight};
use super::{Attention, AttentionShape, Head, Matrix, skip};
use crate::copy::{Source, Target, copy_block};
use crate::microkernel::{Encoding, MAX_PANEL_COLS, Panel, STRIP_ROWS, Strip, panel_cols};
use crate::prefetch::CACHE_LINE;
use crate::scratch::Layout;
use crate::simd::{Kernel, Simd};
use crate::split::EvenSplit;
use crate::view::AssertSync;
use crate::{Cpu, Isa, Pool};

/// The most keys in a block: its scores should stay in L1.
const BLOCK_KEYS: usize = 64;

/// Two narrow panels share each load of K and V, whose strided rows often collide in L1.
const fn task_queries(isa: Isa) -> usize {
    if 2 * panel_cols(isa) <= MAX_PANEL_COLS { 2 * panel_cols(isa) } else { panel_cols(isa) }
}

/// Offsets into one worker's scratch, in floats. Each buffer's rows have a lane for each of a task's queries.
struct Buffers {
    queries: usize,
    scores: usize,
    /// A block of `bias` or of `keep`.
    mask: usize,
    /// The weighted sum of the values so far.
    weighted: usize,
    /// One row each: the largest score so far, and the sum of the weights relative to it.
    max: usize,
    total: usize,
    floats: usize,
}

impl Buffers {
    fn new(shape: &AttentionShape<'_>) -> Buffers {
        let mut layout = Layout::default();
        let mut rows = |count: usize| layout.add(count * MAX_PANEL_COLS);
        Buffers {
            queries: rows(shape.depth),
            scores: rows(BLOCK_KEYS),
            mask: rows(BLOCK_KEYS),
            weighted: rows(shape.value_depth),
            max: rows(1),
            total: rows(1),
            floats: layout.floats(),
        }
    }
}

/// Each worker's [`Buffers`], then [`Findings`] for as many tasks as the narrowest panels make.
pub(super) fn scratch_floats(shape: &AttentionShape<'_>, threads: usize) -> usize {
    let tasks = shape.matrices() * shape.queries.div_ceil(task_queries(Isa::Scalar));
    Buffers::new(shape).floats * threads + tasks * size_of::<Findings>().div_ceil(size_of::<f32>())
}

/// # Safety
/// As for [`Attention::run`]; `scratch` holds [`scratch_floats`].
pub(super) unsafe fn run(attention: &Attention<'_>, cpu: &Cpu, pool: &Pool, scratch: *mut f32) {
    let shape = &attention.shape;
    let buffers = Buffers::new(shape);
    let panels = EvenSplit::at_most(shape.queries.div_ceil(cpu.lanes()), task_queries(cpu.isa) / cpu.lanes());
    let tasks = shape.matrices() * panels.parts;
    // SAFETY: the scratch has aligned room for these after the buffers.
    let findings = unsafe {
        let findings = scratch.add(buffers.floats * pool.threads()).cast::<Findings>();
        (0..tasks).for_each(|task| findings.add(task).write(Findings::default()));
        std::slice::from_raw_parts(findings, tasks)
    };
    // SAFETY: tasks write disjoint rows of the output, and workers disjoint parts of the scratch.
    let shared = unsafe { AssertSync::new((attention, scratch)) };
    pool.run_sized(tasks, shape.vector_operations(cpu), &|index, worker| {
        let &(attention, scratch) = shared.get();
        let (head, panel) = (index / panels.parts, index % panels.parts);
        let vectors = panels.range(panel);
        let same_bias =
            attention.bias.map_or(0, |bias| shape.first_alike(head, |axis| bias.is_broadcast(axis)));
        let same_keys = shape.first_alike(head, |axis| attention.shares_keys(axis));
        cpu.isa.dispatch(Task {
            attention,
            head: attention.head(head),
            queries: vectors.start * cpu.lanes()..shape.queries.min(vectors.end * cpu.lanes()),
            vectors: vectors.len(),
            width: vectors.len() * cpu.lanes(),
            buffers: &buffers,
            scratch: scratch.wrapping_add(worker * buffers.floats),
            bias_outline: &findings[same_bias * panels.parts + panel].bias,
            keys_and_values_are_modest: &findings[same_keys].keys_and_values_are_modest,
        });
    });
}

/// Every `unsafe` block below stays within what [`run`] was promised: these queries, keys that one
/// of them sees, and this worker's buffers.
struct Task<'a> {
    attention: &'a Attention<'a>,
    head: Head,
    queries: Range<usize>,
    /// The vectors, and the floats, in a row of each buffer.
    vectors: usize,
    width: usize,
    buffers: &'a Buffers,
    scratch: *mut f32,
    bias_outline: &'a OnceLock<BiasOutline>,
    keys_and_values_are_modest: &'a OnceLock<bool>,
}

impl Kernel for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let shape = &self.attention.shape;
        self.transpose_in(simd, self.head.q, 0..shape.depth, self.buffers.queries);
        for vector in 0..self.vectors {
            self.scale(simd, self.buffers.queries, shape.depth, vector, simd.splat(self.attention.scale));
        }
        self.fill(simd, self.buffers.max, 1, f32::NEG_INFINITY);
        self.fill(simd, self.buffers.total, 1, 0.0);
        self.fill(simd, self.buffers.weighted, shape.value_depth, 0.0);

        let visible = self.attention.visible_keys(self.queries.end - 1);
        let outline = match self.head.bias {
            Some(bias) => find(
                simd,
                self.bias_outline,
                #[inline(always)]
                || {
                    // SAFETY: see `Task`.
                    unsafe { BiasOutline::scan(simd, bias, self.queries.clone(), visible) }
                },
            ),
            None => BiasOutline::without_bias(visible),
        };
        let BiasOutline { unmasked, zero } = outline;
        self.attend(simd, unmasked.clone(), &zero);
        if unmasked.len() < visible && !self.can_skip_masked_keys(simd) {
            self.attend(simd, 0..unmasked.start, &zero);
            self.attend(simd, unmasked.end..visible, &zero);
        }
        self.finish(simd);
    }
}

impl Task<'_> {
    #[inline(always)]
    fn at<S: Simd>(&self, buffer: usize, row: usize, vector: usize) -> *mut f32 {
        self.scratch.wrapping_add(buffer + row * self.width + vector * S::LANES)
    }

    #[inline(always)]
    fn fill<S: Simd>(&self, simd: S, buffer: usize, rows: usize, value: f32) {
        for vector in 0..rows * self.vectors {
            // SAFETY: see `Task`.
            unsafe { simd.store(self.at::<S>(buffer, 0, vector), simd.splat(value)) };
        }
    }

    /// Copies these `cols` of the queries' rows in `matrix` to rows of `buffer`.
    fn transpose_in<S: Simd, T: Source>(
        &self,
        simd: S,
        matrix: Matrix<T>,
        cols: Range<usize>,
        buffer: usize,
    ) {
        let to = Target::scratch(self.at::<S>(buffer, 0, 0), self.width, cols.len(), self.queries.len());
        // SAFETY: see `Task`.
        unsafe { copy_block(simd, matrix.at(self.queries.start, cols.start), [1, matrix.stride], to) };
    }

    /// Multiplies one vector of each of a buffer's first `rows` by `factor`.
    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, buffer: usize, rows: usize, vector: usize, factor: S::V) {
        let mut at = self.at::<S>(buffer, 0, vector);
        for _ in 0..rows {
            // SAFETY: see `Task`.
            unsafe { simd.store(at, simd.mul(simd.load(at), factor)) };
            at = at.wrapping_add(self.width);
        }
    }

    /// Whether the keys that the bias masks are sure to add nothing to what has been summed.
    #[inline(always)]
    fn can_skip_masked_keys<S: Simd>(&self, simd: S) -> bool {
        let (Attention { shape, scale, .. }, Head { q, k, v, .. }) = (self.attention, self.head);
        let keys = self.attention.visible_keys(shape.queries - 1);
        // SAFETY: see `Task`; the head's last query sees these keys.
        unsafe {
            let maxima = std::slice::from_raw_parts(self.at::<S>(self.buffers.max, 0, 0), self.queries.len());
            maxima.iter().all(|&max| max > skip::UNMASKED)
                && scale.abs() * (shape.depth as f32) < skip::MODEST
                && skip::is_modest(simd, q, self.queries.clone(), shape.depth)
                && find(
                    simd,
                    self.keys_and_values_are_modest,
                    #[inline(always)]
                    || {
                        skip::is_modest(simd, k, 0..keys, shape.depth)
                            && skip::is_modest(simd, v, 0..keys, shape.value_depth)
                    },
                )
        }
    }

    /// Adds `keys` to the running softmax. Those that are `unbiased` have a bias of 0.
    fn attend<S: Simd>(&self, simd: S, keys: Range<usize>, unbiased: &Range<usize>) {
        let Buffers { queries, scores, weighted, .. } = *self.buffers;
        let (shape, Head { k, v, .. }) = (&self.attention.shape, self.head);
        let blocks = EvenSplit::at_most(keys.len(), BLOCK_KEYS);
        for block in (0..blocks.parts).map(|block| blocks.range(block)).filter(|block| !block.is_empty()) {
            let block = keys.start + block.start..keys.start + block.end;
            let size = [block.len(), shape.depth];
            let key_rows = Operand { data: k.at(block.start, 0), strides: [k.stride, 1], size };
            self.multiply(simd, key_rows, [queries, scores], false, std::iter::empty());
            simd.vectorize(
                #[inline(always)]
                || {
                    self.mask(simd, &block, unbiased);
                    self.weigh(simd, &block);
                },
            );
            let size = [shape.value_depth, block.len()];
            let value_columns = Operand { data: v.at(block.start, 0), strides: [1, v.stride], size };
            // This product steps through the keys, so it can fetch the next block's rows as it goes.
            let next = lines(k, block.end, shape.depth).chain(lines(v, block.end, shape.value_depth));
            self.multiply(
                simd,
                value_columns,
                [scores, weighted],
                true,
                next.filter(|_| block.end < keys.end),
            );
        }
    }

    /// Multiplies `left` with the buffer `right`, and stores or adds the product to the buffer `to`. Each call of
    /// the microkernel prefetches one of `ahead`: a start, and the bytes to go on by at each step in depth.
    fn multiply<S: Simd>(
        &self,
        simd: S,
        left: Operand,
        [right, to]: [usize; 2],
        accumulate: bool,
        mut ahead: impl Iterator<Item = (*const u8, isize)>,
    ) {
        let (stride, per_panel) = (self.width as isize, panel_cols(S::ISA) / S::LANES);
        let strips = EvenSplit::at_most(left.size[0], STRIP_ROWS);
        let panels =
            |strip| (0..self.vectors).step_by(per_panel).map(move |vector| (strips.range(strip), vector));
        for (rows, vector) in (0..strips.parts).flat_map(panels) {
            let (right, to) =
                (self.at::<S>(right, 0, vector).cast_const().cast(), self.at::<S>(to, rows.start, vector));
            let (ahead, ahead_step) = ahead.next().unwrap_or((right, 0));
            let strip = Strip {
                rows: rows.len(),
                vectors: per_panel.min(self.vectors - vector),
                depth: left.size[1],
                a: left.data.wrapping_offset(rows.start as isize * left.strides[0]),
                a_strides: left.strides,
                b: Panel {
                    data: right,
                    encoding: Encoding::F32,
                    row_bytes: stride * size_of::<f32>() as isize,
                },
                from: if accumulate { to } else { null() },
                from_stride: stride,
                to,
                to_stride: stride,
                ahead,
                ahead_step,
            };
            // SAFETY: see `Task`.
            unsafe { strip.multiply(simd) };
        }
    }

    /// Applies `keep`, `bias` and causality to a block's scores.
    #[inline(always)]
    fn mask<S: Simd>(&self, simd: S, keys: &Range<usize>, unbiased: &Range<usize>) {
        let mask = self.at::<S>(self.buffers.mask, 0, 0);
        let lanes = |keys: Range<usize>| (0..keys.len() * self.vectors).map(|vector| vector * S::LANES);
        // SAFETY: see `Task`.
        unsafe {
            if let Some(keep) = self.head.keep {
                self.transpose_in(simd, keep, keys.clone(), self.buffers.mask);
                let scores = self.at::<S>(self.buffers.scores, 0, 0);
                for lane in lanes(keys.clone()) {
                    simd.store(
                        scores.add(lane),
                        kept(simd, simd.load(scores.add(lane)), simd.load(mask.add(lane))),
                    );
                }
            }
            let first_biased = if unbiased.contains(&keys.start) { unbiased.end } else { keys.start };
            if let Some(bias) = self.head.bias
                && first_biased < keys.end
            {
                self.transpose_in(simd, bias, first_biased..keys.end, self.buffers.mask);
                let scores = self.at::<S>(self.buffers.scores, first_biased - keys.start, 0);
                for lane in lanes(first_biased..keys.end) {
                    simd.store(
                        scores.add(lane),
                        simd.add(simd.load(scores.add(lane)), simd.load(mask.add(lane))),
                    );
                }
            }
            if let Some(offset) = self.attention.causal_offset {
                for key in keys.start.max(self.attention.visible_keys(self.queries.start))..keys.end {
                    let blind_queries = (key as isize - offset) as usize - self.queries.start;
                    for vector in 0..blind_queries.div_ceil(S::LANES) {
                        let score = self.at::<S>(self.buffers.scores, key - keys.start, vector);
                        let blind = simd.first_lanes(blind_queries - vector * S::LANES);
                        simd.store(
                            score,
                            simd.select(blind, simd.splat(f32::NEG_INFINITY), simd.load(score)),
                        );
                    }
                }
            }
        }
    }

    /// Turns a block's scores into weights, and rescales the earlier sums to the new maximum.
    #[inline(always)]
    fn weigh<S: Simd>(&self, simd: S, keys: &Range<usize>) {
        let (shape, buffers, width) = (self.attention.shape, self.buffers, self.width);
        for vector in 0..self.vectors {
            let [scores, max_at, total_at] =
                [buffers.scores, buffers.max, buffers.total].map(|buffer| self.at::<S>(buffer, 0, vector));
            // SAFETY: see `Task`.
            unsafe {
                let old_max = simd.load(max_at);
                let max = column_max(simd, scores, width, keys.len(), old_max);
                let total = weigh_column(simd, scores, width, keys.len(), max);
                let (decay, old_total) = (weight(simd, old_max, max), simd.load(total_at));
                simd.store(max_at, max);
                simd.store(total_at, simd.fma(old_total, decay, total));
                if !simd.all(simd.eq(old_total, simd.zero())) {
                    self.scale(simd, buffers.weighted, shape.value_depth, vector, decay);
                }
            }
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, simd: S) {
        let (value_depth, zeroed) = (self.attention.shape.value_depth, self.attention.zeroed_rows());
        let Buffers { weighted, total, .. } = *self.buffers;
        let to = Target {
            data: self.head.output.at(self.queries.start, 0).cast_mut(),
            row_stride: self.head.output.stride,
            rows: self.queries.len(),
            cols: value_depth,
            padded: false,
        };
        // SAFETY: see `Task`.
        unsafe {
            for vector in 0..self.vectors {
                let total = simd.load(self.at::<S>(total, 0, vector));
                for row in 0..value_depth {
                    let weighted = self.at::<S>(weighted, row, vector);
                    simd.store(weighted, normalise(simd, simd.load(weighted), total, zeroed));
                }
            }
            copy_block(simd, self.at::<S>(weighted, 0, 0), [1, self.width as isize], to);
        }
    }
}

/// A block of K, or of V transposed; `strides` and `size` are for its rows, then its columns.
struct Operand {
    data: *const f32,
    strides: [isize; 2],
    size: [usize; 2],
}

/// Each cache line of a `row` of `cols` elements, with the distance in bytes to the same line of the next row.
fn lines(matrix: Matrix<f32>, row: usize, cols: usize) -> impl Iterator<Item = (*const u8, isize)> {
    let stride = matrix.stride * size_of::<f32>() as isize;
    (0..cols).step_by(CACHE_LINE / size_of::<f32>()).map(move |col| (matrix.at(row, col).cast(), stride))
}

/// The finding in `cell`, from `scan` if no other task has made it yet.
fn find<S: Simd, T: Clone>(simd: S, cell: &OnceLock<T>, scan: impl FnOnce() -> T) -> T {
    cell.get().cloned().unwrap_or_else(|| {
        let finding = simd.vectorize(scan);
        cell.get_or_init(|| finding).clone()
    })
}
