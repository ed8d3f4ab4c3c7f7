//! Quantised products on every instruction set against plain loops.
#![allow(unsafe_code)]

mod common;

use std::sync::Mutex;

use common::{Freedom, Layout, UNTOUCHED, on_every_pool, pick, random_batch, seeds};
use eggfuse_kernels::{
    Activations, ByteView, Cpu, FloatType, GemmShape, Meaning, Method, Output, Packer, Pool, QuantizedGemm,
    QuantizedRhs, Tile, View, Weights,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const FREE: Freedom = Freedom { broadcast: true, strided_cols: true };

/// A tensor with a random layout, and its values in row-major order.
struct Operand<T> {
    buffer: Vec<T>,
    layout: Layout,
    is_signed: bool,
    values: Vec<f64>,
}

impl Operand<u8> {
    /// Its values span a random part of their type, and are often at the ends of that.
    fn bytes(rng: &mut SmallRng, batch: &[usize], matrix: [usize; 2], is_signed: bool) -> Self {
        let width = pick(rng, &[0, 15, 16, 128, 129, 255, 255]);
        let low = rng.random_range(0..=255 - width) - if is_signed { 128 } else { 0 };
        let ends = pick(rng, &[None, None, Some(0.0), Some(0.5), Some(1.0)]);
        let layout = Layout::random(rng, batch, matrix, FREE);
        let mut value = |_| match ends {
            Some(share) => low + width * i32::from(rng.random_bool(share)),
            None => low + rng.random_range(0..=width),
        };
        let numbers: Vec<i32> = (0..layout.len).map(&mut value).collect();
        let values = layout.indices().into_iter().map(|i| numbers[i].into()).collect();
        Operand { buffer: numbers.iter().map(|&number| number as u8).collect(), layout, is_signed, values }
    }

    fn view(&self) -> ByteView {
        let data = self.buffer.as_ptr().wrapping_add(self.layout.origin);
        ByteView { data, is_signed: self.is_signed, strides: self.layout.strides() }
    }
}

impl Operand<f32> {
    fn floats(rng: &mut SmallRng, batch: &[usize], matrix: [usize; 2], size: f32) -> Self {
        let layout = Layout::random(rng, batch, matrix, FREE);
        let buffer: Vec<f32> = (0..layout.len).map(|_| rng.random_range(-size..size)).collect();
        let values = layout.indices().into_iter().map(|i| buffer[i].into()).collect();
        Operand { buffer, layout, is_signed: true, values }
    }

    fn view(&self) -> View {
        let data = self.buffer.as_ptr().wrapping_add(self.layout.origin).cast();
        View { data, element: FloatType::F32, strides: self.layout.strides() }
    }
}

fn random_shape<'a>(rng: &mut SmallRng, batch: &'a [usize]) -> GemmShape<'a> {
    let m = pick(rng, &[0, 1, 1, 2, 3, 5, 7, 16, 17, 33, 290]);
    let k = pick(rng, &[0, 1, 3, 16, 33, 64, 130, 192, 801]);
    let n = pick(rng, &[0, 1, 7, 16, 33, 64, 100, 130]);
    GemmShape { batch, m: if batch.is_empty() { m } else { m.min(33) }, k, n }
}

/// Folds the terms of each element of the product. A `b` of one matrix serves the whole batch.
fn reference(shape: GemmShape<'_>, a: &[f64], b: &[f64], term: fn(f64, f64) -> f64) -> Vec<f64> {
    let GemmShape { batch, m, k, n } = shape;
    let mut result = vec![0.0; batch.iter().product::<usize>() * m * n];
    for (row, sums) in result.chunks_mut(n.max(1)).enumerate() {
        for depth in 0..k {
            let b = &b[(row / m * k + depth) * n % b.len()..];
            sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum += term(a[row * k + depth], b));
        }
    }
    result
}

/// The results for each right-hand side in turn, which must be the same on pools of any size.
fn run(cpu: &Cpu, pools: &[Pool], stored: Option<&Layout>, gemm: QuantizedGemm<'_>) -> Vec<f32> {
    let GemmShape { batch, m, n, .. } = gemm.shape;
    let matrices: usize = batch.iter().product();
    let bytes = |threads| gemm.method.scratch_bytes(&gemm.shape, gemm.rhs.len(), threads);
    on_every_pool(pools, bytes, |pool, scratch| {
        let results = Mutex::new(vec![None; gemm.rhs.len() * matrices * m * n]);
        let collect = |tile: &Tile| {
            let mut results = results.lock().unwrap();
            for (rhs, data) in tile.data.into_iter().take_while(|data| !data.is_null()).enumerate() {
                for (row, col) in (0..tile.rows).flat_map(|row| (0..tile.cols).map(move |col| (row, col))) {
                    let at = ((rhs * matrices + tile.batch) * m + tile.row0 + row) * n + tile.col0 + col;
                    // SAFETY: the element lies in the tile.
                    assert!(results[at].replace(unsafe { *data.add(row * tile.row_stride + col) }).is_none());
                }
            }
        };
        let mut buffer = vec![UNTOUCHED; stored.map_or(0, |layout| layout.len)];
        let output = stored.map_or(Output::Epilogue(&collect), |layout| Output::Store {
            data: buffer.as_mut_ptr().wrapping_add(layout.origin),
            strides: layout.strides(),
        });
        // SAFETY: each view covers its operand.
        unsafe { QuantizedGemm::run_together(&[QuantizedGemm { output, ..gemm }], cpu, pool, scratch) };
        match stored {
            Some(layout) => layout.read_output(buffer),
            None => results.into_inner().unwrap().into_iter().map(Option::unwrap).collect(),
        }
    })
}

const UNSET: Output<'static> = Output::Epilogue(&|_| unreachable!());

fn pools() -> [Pool; 2] {
    [Pool::new(1), Pool::new(3)]
}

#[test]
fn integer_sums_are_exact() {
    let pools = &pools();
    for seed in seeds(400) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let batch = &random_batch(rng);
        let shape @ GemmShape { m, k, n, .. } = random_shape(rng, batch);
        let is_signed = rng.random();
        let [a, a_zero] = [k, 1].map(|cols| Operand::bytes(rng, batch, [m, cols], is_signed));
        let stored = rng
            .random_bool(0.5)
            .then(|| Layout::random(rng, batch, [m, n], Freedom { broadcast: false, ..FREE }));
        let side = |_| {
            let (is_packed, is_signed) = rng.random::<(bool, bool)>();
            let batch = if is_packed { &[][..] } else { batch };
            (is_packed, [k, 1].map(|rows| Operand::bytes(rng, batch, [rows, n], is_signed)))
        };
        let sides: Vec<_> = (0..if stored.is_some() { 1 } else { 1 + seed % 4 }).map(side).collect();

        let left: Vec<f64> = a.values.iter().enumerate().map(|(at, x)| x - a_zero.values[at / k]).collect();
        let product = |(_, [b, zero]): &(bool, [Operand<u8>; 2])| {
            let centred =
                b.values.iter().enumerate().map(|(at, x)| x - zero.values[at / (k * n) * n + at % n]);
            reference(shape, &left, &centred.collect::<Vec<_>>(), |a, b| a * b)
        };
        let expected: Vec<i32> =
            sides.iter().filter(|_| n > 0).flat_map(product).map(|sum| sum as i32).collect();
        for cpu in Cpu::available() {
            let mut packer = Packer::default();
            // SAFETY: the view covers its operand.
            let mut pack =
                |b: &Operand<u8>| unsafe { packer.pack_bytes(&cpu, &pools[1], &b.view(), [k, n]).unwrap() };
            let packed: Vec<_> = sides.iter().map(|(is_packed, [b, _])| is_packed.then(|| pack(b))).collect();
            let rhs = sides.iter().zip(&packed).map(|((_, [b, zero]), packed)| QuantizedRhs {
                values: packed.as_ref().map_or(Weights::View(b.view()), Weights::Packed),
                meaning: Meaning::Integer { zero: zero.view() },
            });
            let (a, rhs) =
                (Activations::Integers { values: a.view(), zero: a_zero.view() }, &Vec::from_iter(rhs));
            let found = run(
                &cpu,
                pools,
                stored.as_ref(),
                QuantizedGemm { shape, method: Method::Exact, a, rhs, output: UNSET },
            );
            let found: Vec<i32> = found.into_iter().map(|bits| bits.to_bits() as i32).collect();
            assert!(found == expected, "seed {seed} on {}: {shape:?}", cpu.name());
        }
    }
}

/// How far rounding may move each value of `a`: half a step of a scale that two of the largest in its row can set.
fn steps(a: &[f64], k: usize) -> Vec<f64> {
    let largest = |row: &[f64]| row.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
    a.chunks(k.max(1)).flat_map(|row| vec![largest(row) / 127.0; k]).collect()
}

fn assert_close(found: &[f32], expected: &[f64], bounds: &[f64], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for ((&found, expected), bound) in found.iter().zip(expected).zip(bounds) {
        assert!((f64::from(found) - expected).abs() <= *bound, "{what}: {found} for {expected} ± {bound}");
    }
}

#[test]
fn scaled_weights_give_what_they_stand_for() {
    let pools = &pools();
    for seed in seeds(300) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let batch = &random_batch(rng);
        let shape @ GemmShape { m, k, n, .. } = random_shape(rng, batch);
        let (block, (is_packed, is_signed)) =
            (pick(rng, &[16, 32, 48, 64, 128, 256, usize::MAX]), rng.random());
        let (own_batch, blocks) = (if is_packed { &[][..] } else { batch }, k.div_ceil(block).max(1));
        let mut a = Operand::floats(rng, batch, [m, k], 2.0);
        // Rounding changes no such value, so then even a small mistake shows.
        let is_lossless = rng.random();
        if is_lossless {
            a.buffer.iter_mut().for_each(|x| *x = 0.0);
            for row in a.layout.indices().chunks(k.max(1)).filter(|_| a.layout.strides().col != 0) {
                row.iter().step_by(2).for_each(|&at| a.buffer[at] = pick(rng, &[-3.0, 0.0, 3.0]));
            }
            a.values = a.layout.indices().into_iter().map(|at| a.buffer[at].into()).collect();
        }
        let w = Operand::bytes(rng, own_batch, [k, n], is_signed);
        let [scale, zero] = [0.1, 100.0].map(|size| Operand::floats(rng, own_batch, [blocks, n], size));
        let of_block = |at: usize| (at / (k * n) * blocks + at / n % k / block) * n + at % n;
        let each = |number: &dyn Fn(f64, f64, f64) -> f64| -> Vec<f64> {
            let weights = w.values.iter().enumerate();
            weights.map(|(at, &w)| number(w, zero.values[of_block(at)], scale.values[of_block(at)])).collect()
        };
        let (b, sizes) = (each(&|w, zero, scale| (w - zero) * scale), each(&|_, _, scale| 512.0 * scale));
        let product = |a: &[f64], b: &[f64], term| if n == 0 { vec![] } else { reference(shape, a, b, term) };
        let expected = product(&a.values, &b, |a, b| a * b);
        let tight = product(&a.values, &sizes, |a, b| 1e-6 * (a * b).abs());
        let rounding = product(&steps(&a.values, k), &b, |step, b| step * b.abs());
        let loose: Vec<f64> = tight.iter().zip(rounding).map(|(tight, rounding)| tight + rounding).collect();
        for cpu in Cpu::available() {
            // SAFETY: the view covers its operand.
            let packed = is_packed.then(|| unsafe {
                Packer::default().pack_bytes(&cpu, &pools[1], &w.view(), [k, n]).unwrap()
            });
            let values = packed.as_ref().map_or(Weights::View(w.view()), Weights::Packed);
            let rhs = &[QuantizedRhs {
                values,
                meaning: Meaning::Scaled { scale: scale.view(), zero: zero.view() },
            }];
            for (method, bounds) in [
                (Method::Widened { block }, &tight),
                (Method::Rounded { block }, if is_lossless { &tight } else { &loose }),
            ] {
                let gemm =
                    QuantizedGemm { shape, method, a: Activations::Floats(a.view()), rhs, output: UNSET };
                let what = format!("seed {seed} on {}: {method:?}, {shape:?}", cpu.name());
                assert_close(&run(&cpu, pools, None, gemm), &expected, bounds, &what);
            }
        }
    }
}

fn rounded_product(cpu: &Cpu, pools: &[Pool], shape: GemmShape<'_>, a: View, b: View) -> Vec<f32> {
    // SAFETY: the view covers its operand.
    let packed = unsafe { Packer::default().round(cpu, &pools[1], &b, [shape.k, shape.n]).unwrap() };
    let (method, rhs) = (Method::Rounded { block: usize::MAX }, &[packed.with_own_scales().unwrap()]);
    run(cpu, pools, None, QuantizedGemm { shape, method, a: Activations::Floats(a), rhs, output: UNSET })
}

#[test]
fn rounded_floats_stay_close_and_rows_stay_apart() {
    let pools = &pools();
    for seed in seeds(60) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let shape = random_shape(rng, &[]);
        let shape @ GemmShape { m, k, n, .. } =
            GemmShape { m: shape.m.max(1), k: shape.k.max(33), n: shape.n.max(16), ..shape };
        let (a, b) = (Operand::floats(rng, &[], [m, k], 5.0), Operand::floats(rng, &[], [k, n], 0.1));
        let expected = reference(shape, &a.values, &b.values, |a, b| a * b);
        let bounds = vec![k as f64 * 5.0 * 0.1 * 1.6 / 127.0; m * n];
        for cpu in Cpu::available() {
            let found = rounded_product(&cpu, pools, shape, a.view(), b.view());
            assert_close(&found, &expected, &bounds, &format!("seed {seed} on {}", cpu.name()));
            let alone = rounded_product(&cpu, pools, GemmShape { m: 1, ..shape }, a.view(), b.view());
            assert_eq!(alone, found[..n], "seed {seed} on {}", cpu.name());
        }
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_only_its_row_or_column() {
    let (pools, shape) = (&pools(), GemmShape { batch: &[], m: 6, k: 200, n: 20 });
    let view = |values: &[f32], cols| View {
        data: values.as_ptr().cast(),
        element: FloatType::F32,
        strides: Layout::dense(&[], [1, cols]).strides(),
    };
    let (mut a, mut b) = (vec![1.0; 6 * 200], vec![0.5; 200 * 20]);
    (a[200 + 150], a[3 * 200], b[7 * 20 + 2]) = (f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
    a[5 * 200..].fill(0.0);
    for cpu in Cpu::available() {
        for (at, found) in
            rounded_product(&cpu, pools, shape, view(&a, 200), view(&b, 20)).into_iter().enumerate()
        {
            match (at / 20, at % 20) {
                (1 | 3, _) | (_, 2) => assert!(found.is_nan()),
                (5, _) => assert_eq!(found, 0.0),
                _ => assert!((found - 100.0).abs() < 1.0, "{found}"),
            }
        }
    }
}
