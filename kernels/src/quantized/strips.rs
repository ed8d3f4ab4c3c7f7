//! The product of a task's rows with one chunk of a panel, a strip of a few rows at a time.

use std::hint::black_box;

use super::blocks::Slabs;
use super::panels::{PANEL_VECTORS, QUAD};
use super::plan::TILE_COLS;
use super::rows::Terms;
use crate::peak::chains;
use crate::prefetch::{Ahead, CACHE_LINE, Level, prefetch};
#[cfg(target_arch = "aarch64")]
use crate::simd::Neon;
use crate::simd::{Arith, Dot, Lanes, Scalar, Simd};
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512, Pairs};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::simd::{Quads, Widened};
use crate::{ByteProducts, Cpu, Isa};

/// How the integer sums of one span join a row's running sums.
#[derive(Clone, Copy)]
pub(super) enum Fold {
    /// As they are.
    Integers,
    /// As floats, times the scale of the row's span.
    Scaled,
    /// The same, with the weights' own scales and offsets, of which each span has one row.
    Blocks { scales: *const f32, offsets: *const f32 },
}

impl Fold {
    /// `totals` with `sums` in it, for one vector of the panel.
    ///
    /// # Safety
    /// The terms are readable, and so is a vector `at` floats into the scales and the offsets.
    #[inline(always)]
    pub(super) unsafe fn apply<S: Simd>(
        self,
        simd: S,
        totals: S::V,
        sums: S::V,
        terms: *const Terms<f32>,
        at: usize,
    ) -> S::V {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Fold::Integers => simd.add_bits(totals, sums),
                Fold::Scaled => simd.fma(simd.integers_to_floats(sums), simd.splat((*terms).unit), totals),
                Fold::Blocks { scales, offsets } => fold_block(
                    simd,
                    totals,
                    sums,
                    *terms,
                    [simd.load(scales.add(at)), simd.load(offsets.add(at))],
                ),
            }
        }
    }
}

/// For weights that stand for `w scale - offset`.
#[inline(always)]
pub(super) fn fold_block<S: Simd>(
    simd: S,
    totals: S::V,
    sums: S::V,
    terms: Terms<f32>,
    [scale, offset]: [S::V; 2],
) -> S::V {
    let scaled = simd.mul(simd.integers_to_floats(sums), simd.splat(terms.unit));
    simd.fma(simd.neg(offset), simd.splat(terms.sum), simd.fma(scaled, scale, totals))
}

/// `sums += A * B` for one chunk of one panel.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) rows: usize,
    /// The rows of B, which are a whole number of the steps that the tile unit would take.
    pub(super) depth: usize,
    /// The rows of B from one fold to the next.
    pub(super) span: usize,
    pub(super) a: *const u8,
    pub(super) a_stride: usize,
    /// Those of the first row's first span.
    pub(super) terms: *const Terms<f32>,
    pub(super) terms_per_row: usize,
    pub(super) b: *const u8,
    pub(super) fold: Fold,
    /// [`TILE_COLS`] to a row.
    pub(super) sums: *mut f32,
    /// Whether the sums so far are zeros, and not yet written.
    pub(super) is_first: bool,
    /// The weights to prefetch meanwhile.
    pub(super) next: *const u8,
    pub(super) next_bytes: usize,
}

impl Product {
    /// The same for the rows from `row` on.
    #[inline(always)]
    pub(super) fn skip_rows(&self, row: usize) -> Product {
        Product {
            rows: self.rows - row,
            a: self.a.wrapping_add(row * self.a_stride),
            terms: self.terms.wrapping_add(row * self.terms_per_row),
            sums: self.sums.wrapping_add(row * TILE_COLS),
            ..*self
        }
    }
}

/// A way to multiply bytes on vectors.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    pub(super) multiply: unsafe fn(&Product),
    pub(super) multiply_row: unsafe fn(&Slabs, &Product),
    /// Does this many rounds of nothing but multiplying, and gives the number of multiply-adds.
    pub(crate) exercise: fn(usize) -> usize,
}

impl Unit {
    /// The fastest that is exact. The operands `fit_pairs` if no two neighbouring products can overflow an `i16`.
    pub(crate) fn new(cpu: &Cpu, fit_pairs: bool) -> Unit {
        match (cpu.isa, cpu.byte_products >= ByteProducts::Dot, fit_pairs) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, true, _) => Unit::of::<Quads<Avx512>>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, false, true) => Unit::of::<Pairs<Avx512>>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, false, false) => Unit::of::<Widened<Avx512>>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, true, _) => Unit::of::<Quads<Avx2>>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, false, true) => Unit::of::<Pairs<Avx2>>(),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, false, false) => Unit::of::<Widened<Avx2>>(),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, true, _) => Unit::of::<Quads<Neon>>(),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, false, _) => Unit::of::<Widened<Neon>>(),
            _ => Unit::of::<Scalar>(),
        }
    }

    /// Whether operands that fit pairs are multiplied faster.
    pub(super) fn saturates(cpu: &Cpu) -> bool {
        matches!(cpu.isa, Isa::Avx2 | Isa::Avx512) && cpu.byte_products == ByteProducts::Plain
    }

    fn of<D: Dot>() -> Unit {
        Unit { multiply: multiply::<D>, multiply_row: Slabs::multiply_row::<D>, exercise: exercise::<D> }
    }
}

pub(super) fn token<D: Dot>() -> D {
    D::detect().expect("a `Cpu` names only instructions that this processor has")
}

/// # Safety
/// The operands are readable and the sums writable, for a whole strip past the last row too.
unsafe fn multiply<D: Dot>(product: &Product) {
    let dot = token::<D>();
    let strips = product.rows.div_ceil(D::ROWS);
    let share = product.next_bytes.div_ceil(strips);
    let step = share.div_ceil((product.depth / QUAD).max(1));
    for strip in 0..strips {
        let rest = product.skip_rows(strip * D::ROWS);
        let ahead = Ahead::lines(product.next.wrapping_add(strip * share), step as isize);
        macro_rules! strip {
            ($rows:literal) => {
                dot.enable(
                    #[inline(always)]
                    // SAFETY: the caller's promise.
                    move || unsafe { multiply_strip::<D, $rows>(dot, &rest, ahead) },
                )
            };
        }
        match rest.rows {
            1 => strip!(1),
            2 => strip!(2),
            rows if const { D::ROWS > 4 } && rows > 4 => strip!(6),
            _ => strip!(4),
        }
    }
}

#[inline(always)]
unsafe fn multiply_strip<D: Dot, const ROWS: usize>(dot: D, product: &Product, mut ahead: Ahead) {
    let Product { depth, span, a, a_stride, terms, terms_per_row, b, fold, sums: to, .. } = *product;
    let (simd, lanes) = (dot.simd(), D::Simd::LANES);
    let place = |row: usize, vector: usize| to.wrapping_add(row * TILE_COLS + vector * lanes);
    // Opaque pointers share one index; otherwise the compiler spends an addition on each row.
    let a_rows: [_; ROWS] =
        black_box(std::array::from_fn(|row| a.wrapping_add(row * a_stride).cast::<f32>()));
    let mut totals = [[simd.zero(); PANEL_VECTORS]; ROWS];
    // SAFETY: as in `multiply`.
    unsafe {
        if !product.is_first {
            for_each_vector(
                &mut totals,
                #[inline(always)]
                |total, row, vector| *total = simd.load(place(row, vector)),
            );
        }
        let (mut quad, mut index) = (0, 0);
        while quad < depth / QUAD {
            let mut sums = [[simd.zero(); PANEL_VECTORS]; ROWS];
            let end = (quad + span / QUAD).min(depth / QUAD);
            while quad < end {
                prefetch(ahead.start, CACHE_LINE, Level::L2);
                let row = b.cast::<f32>().add(quad * PANEL_VECTORS * lanes);
                let weights: [Lanes<D>; PANEL_VECTORS] = [simd.load(row), simd.load(row.add(lanes))];
                for_each_vector(
                    &mut sums,
                    #[inline(always)]
                    |sum, row, vector| {
                        *sum = dot.dot(weights[vector], simd.splat(a_rows[row].add(quad).read()), *sum);
                    },
                );
                (quad, ahead) = (quad + 1, ahead.advanced(ahead.step));
            }
            // One loop for each kind of fold, with no choice left in it.
            macro_rules! fold {
                () => {
                    for_each_vector(
                        &mut totals,
                        #[inline(always)]
                        |total, row, vector| {
                            let (terms, at) =
                                (terms.add(row * terms_per_row + index), index * PANEL_VECTORS + vector);
                            *total = fold.apply(simd, *total, sums[row][vector], terms, at * lanes);
                        },
                    )
                };
            }
            match fold {
                Fold::Integers => fold!(),
                Fold::Scaled => fold!(),
                Fold::Blocks { .. } => fold!(),
            }
            index += 1;
        }
        for_each_vector(
            &mut totals,
            #[inline(always)]
            |total, row, vector| simd.store(place(row, vector), *total),
        );
    }
}

#[inline(always)]
#[expect(
    clippy::needless_range_loop,
    reason = "with iterators, the strip leaves its registers unless LTO is on"
)]
fn for_each_vector<V, const ROWS: usize>(
    strip: &mut [[V; PANEL_VECTORS]; ROWS],
    mut visit: impl FnMut(&mut V, usize, usize),
) {
    for row in 0..ROWS {
        for index in 0..PANEL_VECTORS {
            visit(&mut strip[row][index], row, index);
        }
    }
}

fn exercise<D: Dot>(rounds: usize) -> usize {
    let dot = token::<D>();
    QUAD * D::Simd::LANES
        * dot.enable(
            #[inline(always)]
            || {
                chains(
                    rounds,
                    dot.simd().splat_bits(0x0101_0101),
                    #[inline(always)]
                    |sums, weights| dot.dot(weights, sums, sums),
                )
            },
        )
}
