//! Attention on every instruction set against plain `f64` loops.
#![allow(unsafe_code)]

mod common;

use common::{Freedom, Layout, UNTOUCHED, on_every_pool, pick, random_batch, seeds};
use eggfuse_kernels::{
    Attention, AttentionShape, Cpu, Isa, KEY_GRAIN, Outline, PRODUCT_BOUNDS, Pool, Precision, Rows, Scoring,
    TILE_QUERIES, Tile, Weighting, ZeroRows,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

struct Operand<T> {
    buffer: Vec<T>,
    layout: Layout,
    indices: Vec<usize>,
    size: [usize; 2],
}

impl<T: Copy + Default> Operand<T> {
    /// A random layout, filled with `value(rng, row, col)`.
    fn random(
        rng: &mut SmallRng,
        batch: &[usize],
        size: [usize; 2],
        value: impl Fn(&mut SmallRng, usize, usize) -> T,
    ) -> Self {
        let layout = Layout::random(rng, batch, size, Freedom { broadcast: true, strided_cols: false });
        let (mut buffer, indices) = (vec![T::default(); layout.len], layout.indices());
        for (element, &index) in indices.iter().enumerate() {
            buffer[index] = value(rng, element / size[1] % size[0], element % size[1]);
        }
        Operand { buffer, layout, indices, size }
    }

    /// A row-major matrix, filled with `value(index)`.
    fn dense(size: [usize; 2], value: fn(usize) -> T) -> Self {
        let layout = Layout::dense(&[], size);
        Operand { buffer: (0..layout.len).map(value).collect(), indices: layout.indices(), layout, size }
    }

    fn at(&self, matrix: usize, row: usize, col: usize) -> T {
        self.buffer[self.indices[(matrix * self.size[0] + row) * self.size[1] + col]]
    }
}

impl Operand<f32> {
    fn rows(&self) -> Rows {
        rows(self.buffer.as_ptr(), &self.layout)
    }
}

fn rows(buffer: *const f32, layout: &Layout) -> Rows {
    Rows::new(buffer.wrapping_add(layout.origin), &layout.strides().batch, layout.strides().row)
}

struct Case<'a> {
    shape: AttentionShape<'a>,
    q: Operand<f32>,
    k: Operand<f32>,
    v: Operand<f32>,
    bias: Option<Operand<f32>>,
    sink: Option<Operand<f32>>,
    causal_offset: Option<isize>,
    weighting: Weighting,
    precision: Precision,
}

/// Adds a bias to the products, or multiplies them by it if they are the weights.
struct Biased<'a> {
    case: &'a Case<'a>,
    outlines: Vec<Outline>,
}

impl<'a> Biased<'a> {
    fn new(case: &'a Case<'a>) -> Option<Biased<'a>> {
        let (bias, AttentionShape { batch, queries, keys, .. }) = (case.bias.as_ref()?, case.shape);
        let is_direct = case.weighting == Weighting::Direct;
        let outline = |index: usize| {
            let (matrix, first) = (index / case.shape.tiles(), index % case.shape.tiles() * TILE_QUERIES);
            let mut outline = Outline::empty();
            for keys in (0..keys).step_by(KEY_GRAIN).map(|key| key..keys.min(key + KEY_GRAIN)) {
                let rows = first..queries.min(first + TILE_QUERIES);
                let mut values =
                    rows.flat_map(|query| keys.clone().map(move |key| bias.at(matrix, query, key)));
                if values.clone().all(|x| if is_direct { x == 0.0 } else { x <= -1e4 }) {
                    let most =
                        if is_direct { f32::NEG_INFINITY } else { values.fold(f32::NEG_INFINITY, f32::max) };
                    for (ceiling, bound) in outline.ceilings.iter_mut().zip(PRODUCT_BOUNDS) {
                        *ceiling = ceiling.max(most + bound);
                    }
                    continue;
                }
                if values.all(|x| x == f32::from(is_direct)) {
                    outline.unchanged = keys.clone();
                }
                outline.visible.push(keys);
            }
            outline
        };
        Some(Biased {
            case,
            outlines: (0..batch.iter().product::<usize>() * case.shape.tiles()).map(outline).collect(),
        })
    }
}

impl Scoring for Biased<'_> {
    fn outline(&self, matrix: usize, tile: usize) -> &Outline {
        &self.outlines[matrix * self.case.shape.tiles() + tile]
    }

    unsafe fn apply(&self, tile: &Tile) {
        for (row, col) in (0..tile.rows).flat_map(|row| (0..tile.cols).map(move |col| (row, col))) {
            // SAFETY: the caller's promise.
            let score = unsafe { &mut *tile.data[0].cast_mut().add(row * tile.row_stride + col) };
            *score =
                self.case.biased(f64::from(*score), [tile.batch, tile.row0 + row, tile.col0 + col]) as f32;
        }
    }
}

/// With this, and with operands in 64ths, only the weights are rounded to bf16.
const SCALE: f32 = 0.25;

/// Masks as models have them: none, causal, a window, padding on either side, stripes, and scattered.
fn random_bias(
    rng: &mut SmallRng,
    batch: &[usize],
    [queries, keys]: [usize; 2],
    is_factor: bool,
) -> Operand<f32> {
    let masked = if is_factor { 0.0 } else { pick(rng, &[f32::NEG_INFINITY, f32::MIN, f32::MIN, -1e30]) };
    let spread = pick(rng, &[0.0, 1.0]);
    let (pattern, edge) = (rng.random_range(0..7), rng.random_range(0..=keys));
    Operand::random(rng, batch, [queries, keys], |rng, query, key| {
        let hidden = [
            false,
            key > query,
            key.abs_diff(query) > 20,
            key >= edge,
            key < edge,
            key / 16 % 2 == 0,
            rng.random(),
        ];
        if hidden[pattern] { masked } else { f32::from(is_factor) + spread * rng.random_range(-2.0f32..2.0) }
    })
}

impl<'a> Case<'a> {
    fn random(rng: &mut SmallRng, batch: &'a [usize]) -> Self {
        let queries = pick(rng, &[0, 1, 1, 1, 3, 4, 5, 16, 37, 64, 130, 300]);
        let keys = pick(rng, &[0, 1, 7, 16, 37, 64, 130, 200, 300]);
        let (depth, value_depth) =
            (pick(rng, &[0, 1, 5, 16, 32, 40, 64]), pick(rng, &[0, 1, 7, 16, 32, 64, 83]));
        let mut normal =
            |size| Operand::random(rng, batch, size, |rng, _, _| rng.random_range(-128..128) as f32 / 64.0);
        let (q, k, v) = (normal([queries, depth]), normal([keys, depth]), normal([keys, value_depth]));
        let zero_rows = pick(rng, &[ZeroRows::None, ZeroRows::Masked, ZeroRows::Nan]);
        let is_direct = rng.random_bool(0.2);
        let offsets = [0, keys as isize - queries as isize, -3, 20, isize::MIN, isize::MAX];
        Case {
            shape: AttentionShape { batch, queries, keys, depth, value_depth, is_packed: false },
            q,
            k,
            v,
            bias: rng.random_bool(0.7).then(|| random_bias(rng, batch, [queries, keys], is_direct)),
            sink: (!is_direct && rng.random_bool(0.2))
                .then(|| Operand::random(rng, batch, [queries, 1], |rng, _, _| rng.random_range(-9.0..9.0))),
            causal_offset: rng.random_bool(0.3).then(|| pick(rng, &offsets)),
            weighting: if is_direct { Weighting::Direct } else { Weighting::Softmax(zero_rows) },
            precision: pick(rng, &[Precision::F32, Precision::F32, Precision::F32, Precision::Bf16]),
        }
    }

    /// Puts a NaN where a mask may hide it, which must not stop it from spreading.
    fn poison(&mut self, rng: &mut SmallRng) {
        let mut targets = vec![&mut self.q, &mut self.k];
        targets.extend(&mut self.bias);
        // Whether a value that causality hides is read is left open.
        targets.extend(self.causal_offset.is_none().then_some(&mut self.v));
        let target = targets.swap_remove(rng.random_range(0..targets.len()));
        let index = rng.random_range(0..target.buffer.len());
        target.buffer[index] = f32::NAN;
    }

    fn biased(&self, product: f64, [head, query, key]: [usize; 3]) -> f64 {
        match self.bias.as_ref().map(|bias| f64::from(bias.at(head, query, key))) {
            Some(factor) if self.weighting == Weighting::Direct => product * factor,
            bias => product + bias.unwrap_or(0.0),
        }
    }

    fn score(&self, head: usize, query: usize, key: usize) -> f64 {
        if self.causal_offset.is_some_and(|offset| key as i128 > query as i128 + offset as i128) {
            return if self.weighting == Weighting::Direct { 0.0 } else { f64::NEG_INFINITY };
        }
        let term = |col| f64::from(self.q.at(head, query, col)) * f64::from(self.k.at(head, key, col));
        self.biased(f64::from(SCALE) * (0..self.shape.depth).map(term).sum::<f64>(), [head, query, key])
    }

    /// A row of the result, and the sum of its weights' magnitudes.
    fn reference(&self, head: usize, query: usize) -> (Vec<f64>, f64) {
        let mut weights: Vec<f64> = (0..self.shape.keys).map(|key| self.score(head, query, key)).collect();
        if let Weighting::Softmax(zero_rows) = self.weighting {
            weights.extend(self.sink.as_ref().map(|sink| f64::from(sink.at(head, query, 0))));
            let is_masked = zero_rows == ZeroRows::Nan && weights.iter().any(|score| score.is_nan())
                || zero_rows != ZeroRows::None && weights.iter().all(|&score| score == f64::NEG_INFINITY);
            let max = weights.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let total: f64 = weights.iter().map(|score| (score - max).exp()).sum();
            weights.iter_mut().for_each(|x| *x = if is_masked { 0.0 } else { (*x - max).exp() / total });
        }
        let weighted =
            |col| (0..self.shape.keys).map(|key| weights[key] * f64::from(self.v.at(head, key, col))).sum();
        ((0..self.shape.value_depth).map(weighted).collect(), weights.iter().map(|x| x.abs()).sum())
    }

    fn run(&self, cpu: &Cpu, pools: &[Pool], output: &Layout) -> Vec<f32> {
        let scoring = Biased::new(self);
        on_every_pool(
            pools,
            |threads| self.shape.scratch_bytes(threads),
            |pool, scratch| {
                let mut buffer = vec![UNTOUCHED; output.len];
                let attention = Attention {
                    shape: self.shape,
                    q: self.q.rows(),
                    k: self.k.rows(),
                    v: self.v.rows(),
                    output: rows(buffer.as_mut_ptr(), output),
                    scale: SCALE,
                    scoring: scoring.as_ref().map(|own| own as &dyn Scoring),
                    sink: self.sink.as_ref().map(Operand::rows),
                    causal_offset: self.causal_offset,
                    weighting: self.weighting,
                    precision: self.precision,
                };
                // SAFETY: the views cover their operands, and the output is a buffer of its own.
                unsafe { attention.run(cpu, pool, scratch) };
                output.read_output(buffer)
            },
        )
    }
}

/// Unmasked attention of depth 1, whose queries are 1.
fn simple_case(queries: usize, keys: usize, k: fn(usize) -> f32, v: fn(usize) -> f32) -> Case<'static> {
    Case {
        shape: AttentionShape { batch: &[], queries, keys, depth: 1, value_depth: 1, is_packed: false },
        q: Operand::dense([queries, 1], |_| 1.0),
        k: Operand::dense([keys, 1], k),
        v: Operand::dense([keys, 1], v),
        bias: None,
        sink: None,
        causal_offset: None,
        weighting: Weighting::Softmax(ZeroRows::None),
        precision: Precision::F32,
    }
}

fn assert_every_result_is(case: &Case<'_>, expected: f32) {
    for cpu in Isa::available().map(Cpu::with_isa) {
        let results = case.run(&cpu, &[Pool::new(2)], &case.q.layout);
        assert!(results.iter().all(|x| (x - expected).abs() < 1e-6), "{}: {results:?}", cpu.isa);
    }
}

#[test]
fn keys_that_no_query_sees_are_not_read() {
    let cache = |key| if key < 150 { 1.0 } else { f32::NAN };
    for queries in [1, 37] {
        let causal_offset = Some(150 - queries as isize);
        assert_every_result_is(&Case { causal_offset, ..simple_case(queries, 300, cache, cache) }, 1.0);
    }
}

#[test]
fn a_huge_product_outweighs_a_mask() {
    let case = simple_case(8, 64, |key| if key == 50 { 1e32 } else { 1.0 }, |key| key as f32);
    let bias = Operand::dense([8, 64], |index| if index % 64 < 10 { 0.0 } else { -1e30 });
    assert_every_result_is(&Case { bias: Some(bias), ..case }, 50.0);
}

#[test]
fn random_attentions_agree_with_plain_loops() {
    let pools = [1, 2, 5].map(Pool::new);
    for seed in seeds(900) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let batch = random_batch(rng);
        let mut case = Case::random(rng, &batch);
        if seed % 3 == 0 {
            case.poison(rng);
        }
        let AttentionShape { queries, value_depth, .. } = case.shape;
        let output = Layout::random(
            rng,
            &batch,
            [queries, value_depth],
            Freedom { broadcast: false, strided_cols: false },
        );
        let all_queries = 0..batch.iter().product::<usize>() * queries;
        let expected: Vec<_> = all_queries.map(|row| case.reference(row / queries, row % queries)).collect();
        for cpu in Isa::available().map(Cpu::with_isa) {
            let tolerance = if case.shape.multiplies_bf16(case.precision, &cpu) { 1.0 / 128.0 } else { 1e-5 };
            for (index, got) in case.run(&cpu, &pools, &output).into_iter().enumerate() {
                let (row, weight) = &expected[index / value_depth];
                let want = row[index % value_depth];
                let close = (f64::from(got) - want).abs() <= tolerance * weight.max(1.0)
                    || got.is_nan() && want.is_nan();
                assert!(
                    close,
                    "seed {seed}, {}, {:?}: element {index} is {got}, not {want}",
                    cpu.isa, case.shape
                );
            }
        }
    }
}
