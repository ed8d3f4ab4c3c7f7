//! Attention on every instruction set against plain `f64` loops.
#![allow(unsafe_code)]

mod common;

use common::{Freedom, Layout, UNTOUCHED, on_every_pool, pick, random_batch, seeds};
use eggfuse_kernels::{Attention, AttentionShape, Cpu, Isa, Pool, Rows, ZeroRows};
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

    fn rows(&self) -> Rows<T> {
        rows(self.buffer.as_ptr(), &self.layout)
    }
}

fn rows<T>(buffer: *const T, layout: &Layout) -> Rows<T> {
    Rows::new(buffer.wrapping_add(layout.origin), &layout.strides().batch, layout.strides().row)
}

struct Case<'a> {
    shape: AttentionShape<'a>,
    q: Operand<f32>,
    k: Operand<f32>,
    v: Operand<f32>,
    bias: Option<Operand<f32>>,
    keep: Option<Operand<u8>>,
    causal_offset: Option<isize>,
    zero_rows: ZeroRows,
}

const SCALE: f32 = 0.3;

/// Masks as models have them: none, causal, a window, padding on either side, and scattered.
fn random_bias(rng: &mut SmallRng, batch: &[usize], [queries, keys]: [usize; 2]) -> Operand<f32> {
    let masked = pick(rng, &[f32::NEG_INFINITY, f32::MIN, f32::MIN, -1e30]);
    let visible = pick(rng, &[0.0, 1.0]);
    let (pattern, edge) = (rng.random_range(0..6), rng.random_range(0..=keys));
    Operand::random(rng, batch, [queries, keys], |rng, query, key| {
        let hidden = [false, key > query, key.abs_diff(query) > 20, key >= edge, key < edge, rng.random()];
        if hidden[pattern] { masked } else { visible * rng.random_range(-2.0f32..2.0) }
    })
}

impl<'a> Case<'a> {
    fn random(rng: &mut SmallRng, batch: &'a [usize]) -> Self {
        let queries = pick(rng, &[0, 1, 1, 1, 3, 4, 5, 16, 37, 64, 130]);
        let keys = pick(rng, &[0, 1, 7, 16, 37, 64, 130, 200, 300]);
        let (depth, value_depth) =
            (pick(rng, &[0, 1, 5, 16, 32, 40, 64]), pick(rng, &[0, 1, 7, 16, 32, 64, 83]));
        let mut normal = |size| Operand::random(rng, batch, size, |rng, _, _| rng.random_range(-2.0..2.0));
        let (q, k, v) = (normal([queries, depth]), normal([keys, depth]), normal([keys, value_depth]));
        let keep = |rng: &mut SmallRng| {
            Operand::random(rng, batch, [queries, keys], |rng, _, _| pick(rng, &[0, 1, 255]))
        };
        let offsets = [0, keys as isize - queries as isize, -3, 20, isize::MIN, isize::MAX];
        Case {
            shape: AttentionShape { batch, queries, keys, depth, value_depth },
            q,
            k,
            v,
            bias: rng.random_bool(0.7).then(|| random_bias(rng, batch, [queries, keys])),
            keep: rng.random_bool(0.2).then(|| keep(rng)),
            causal_offset: rng.random_bool(0.3).then(|| pick(rng, &offsets)),
            zero_rows: [ZeroRows::None, ZeroRows::Masked, ZeroRows::Nan][rng.random_range(0..3)],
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

    fn score(&self, head: usize, query: usize, key: usize) -> f64 {
        if self.causal_offset.is_some_and(|offset| key as i128 > query as i128 + offset as i128) {
            return f64::NEG_INFINITY;
        }
        let term = |col| f64::from(self.q.at(head, query, col)) * f64::from(self.k.at(head, key, col));
        let kept = self.keep.as_ref().is_none_or(|keep| keep.at(head, query, key) != 0);
        let product =
            if kept { f64::from(SCALE) * (0..self.shape.depth).map(term).sum::<f64>() } else { 0.0 };
        product + self.bias.as_ref().map_or(0.0, |bias| bias.at(head, query, key).into())
    }

    fn reference(&self, head: usize, query: usize) -> Vec<f64> {
        let scores: Vec<f64> = (0..self.shape.keys).map(|key| self.score(head, query, key)).collect();
        if scores.is_empty()
            || self.zero_rows == ZeroRows::Nan
                && scores.iter().any(|&score| score.is_nan() || score == f64::INFINITY)
            || self.zero_rows != ZeroRows::None && scores.iter().all(|&score| score == f64::NEG_INFINITY)
        {
            return vec![0.0; self.shape.value_depth];
        }
        let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<f64> = scores.iter().map(|score| (score - max).exp()).collect();
        let total: f64 = weights.iter().sum();
        let weighted =
            |col| weights.iter().enumerate().map(move |(key, w)| w * f64::from(self.v.at(head, key, col)));
        (0..self.shape.value_depth).map(|col| weighted(col).sum::<f64>() / total).collect()
    }

    fn run(&self, cpu: &Cpu, pools: &[Pool], output: &Layout) -> Vec<f32> {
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
                    bias: self.bias.as_ref().map(Operand::rows),
                    keep: self.keep.as_ref().map(Operand::rows),
                    causal_offset: self.causal_offset,
                    zero_rows: self.zero_rows,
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
        shape: AttentionShape { batch: &[], queries, keys, depth: 1, value_depth: 1 },
        q: Operand::dense([queries, 1], |_| 1.0),
        k: Operand::dense([keys, 1], k),
        v: Operand::dense([keys, 1], v),
        bias: None,
        keep: None,
        causal_offset: None,
        zero_rows: ZeroRows::None,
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
        let expected: Vec<f64> =
            all_queries.flat_map(|row| case.reference(row / queries, row % queries)).collect();
        for cpu in Isa::available().map(Cpu::with_isa) {
            for (index, (got, &want)) in
                case.run(&cpu, &pools, &output).into_iter().zip(&expected).enumerate()
            {
                let close = (f64::from(got) - want).abs() <= 1e-5 || got.is_nan() && want.is_nan();
                assert!(
                    close,
                    "seed {seed}, {}, {:?}: element {index} is {got}, not {want}",
                    cpu.isa, case.shape
                );
            }
        }
    }
}
