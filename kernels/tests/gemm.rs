//! Matrix products on every instruction set against plain `f64` loops.
#![allow(unsafe_code)]

mod common;

use std::cell::OnceCell;
use std::sync::Mutex;

use common::{Freedom, Layout, UNTOUCHED, on_every_pool, pick, random_batch, seeds};
use eggfuse_kernels::{
    Cpu, FloatType, Gemm, GemmShape, Isa, Output, Packer, Pool, Precision, Rhs, Strides, Tile, View,
};
use half::{bf16, f16};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// A random tensor at an odd address, and its values in row-major order.
struct Operand {
    bytes: Vec<u8>,
    layout: Layout,
    element: FloatType,
    values: Vec<f32>,
}

impl Operand {
    fn random(rng: &mut SmallRng, batch: &[usize], matrix: [usize; 2]) -> Operand {
        let element = pick(rng, &[FloatType::F32, FloatType::F32, FloatType::F16, FloatType::Bf16]);
        let layout = Layout::random(rng, batch, matrix, Freedom { broadcast: true, strided_cols: true });
        let mut bytes = vec![0];
        let mut append = |x: f32| {
            let (value, bits) = match element {
                FloatType::F32 => (x, x.to_bits()),
                FloatType::F16 => (f16::from_f32(x).into(), f16::from_f32(x).to_bits().into()),
                FloatType::Bf16 => (bf16::from_f32(x).into(), bf16::from_f32(x).to_bits().into()),
            };
            bytes.extend(&bits.to_le_bytes()[..element.bytes()]);
            value
        };
        let buffer: Vec<f32> = (0..layout.len).map(|_| append(rng.random_range(-1.0..1.0))).collect();
        Operand { values: layout.indices().into_iter().map(|i| buffer[i]).collect(), bytes, layout, element }
    }

    fn values(&self, rounded: bool) -> Vec<f32> {
        self.values.iter().map(|&x| if rounded { bf16::from_f32(x).into() } else { x }).collect()
    }

    fn view(&self) -> View {
        let data = self.bytes.as_ptr().wrapping_add(1 + self.layout.origin * self.element.bytes());
        View { data, element: self.element, strides: self.layout.strides() }
    }
}

/// Each element of the product, and the sum of its terms' sizes. A `b` of one matrix serves the whole batch.
fn reference(shape: GemmShape<'_>, a: &[f32], b: &[f32]) -> Vec<(f64, f64)> {
    let GemmShape { batch, m, k, n } = shape;
    let mut result = vec![(0.0, 0.0); batch.iter().product::<usize>() * m * n];
    for (row, sums) in result.chunks_mut(n.max(1)).enumerate() {
        for depth in 0..k {
            for (sum, &b) in sums.iter_mut().zip(&b[(row / m * k + depth) * n % b.len()..]) {
                let term = f64::from(a[row * k + depth]) * f64::from(b);
                *sum = (sum.0 + term, sum.1 + term.abs());
            }
        }
    }
    result
}

/// Adds a tile to `results`, which are `[rhs, batch, m, n]`, so that a tile seen twice shows.
fn collect(shape: GemmShape<'_>, tile: &Tile, results: &mut [f32]) {
    let matrices: usize = shape.batch.iter().product();
    for (rhs, data) in tile.data.into_iter().take_while(|data| !data.is_null()).enumerate() {
        for row in 0..tile.rows {
            let start = ((rhs * matrices + tile.batch) * shape.m + tile.row0 + row) * shape.n + tile.col0;
            for (col, result) in results[start..][..tile.cols].iter_mut().enumerate() {
                // SAFETY: the element lies in the tile.
                *result += unsafe { *data.add(row * tile.row_stride + col) };
            }
        }
    }
}

fn check_random_product(seed: u64, precision: Precision, pools: &[Pool]) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let batch = &random_batch(rng);
    let m = pick(rng, &[0, 1, 1, 2, 5, 6, 7, 16, 25, 37, 64, 290]);
    let k = pick(rng, &[0, 1, 3, 16, 33, 51, 64, 130, 530]);
    let n = pick(rng, &[0, 1, 7, 16, 32, 48, 64, 65, 100, 128, 272]);
    let shape = GemmShape { batch, m, k, n };
    let stored = rng.random_bool(0.5);
    let packed: Vec<bool> =
        (0..if stored { 1 } else { rng.random_range(1..=4) }).map(|_| rng.random()).collect();
    let a = Operand::random(rng, batch, [m, k]);
    let bs: Vec<_> =
        packed.iter().map(|&packed| Operand::random(rng, if packed { &[] } else { batch }, [k, n])).collect();
    let output = Layout::random(rng, batch, [m, n], Freedom { broadcast: false, strided_cols: true });
    // The reference rounds the operands that the precision says, so that only the sums' errors remain.
    let expect = |rounds_a: bool| -> Vec<_> {
        let product = |(b, &packed): (&Operand, &bool)| {
            let rounds = precision == Precision::Bf16 && packed && b.element != FloatType::F16;
            reference(shape, &a.values(rounds && rounds_a), &b.values(rounds))
        };
        bs.iter().zip(&packed).flat_map(product).collect()
    };
    let expectations = [OnceCell::new(), OnceCell::new()];

    let mut packer = Packer::new(precision);
    for cpu in Isa::available().map(Cpu::with_isa) {
        let rounds_a = precision == Precision::Bf16 && cpu.multiplies_bf16();
        let expected = expectations[usize::from(rounds_a)].get_or_init(|| expect(rounds_a));
        // SAFETY: the view covers its operand.
        let mut pack = |b: &Operand| unsafe { packer.pack(&cpu, &pools[1], &b.view(), [k, n]).unwrap() };
        let matrices: Vec<_> = bs.iter().zip(&packed).map(|(b, packed)| packed.then(|| pack(b))).collect();
        let rhs: &Vec<_> = &bs
            .iter()
            .zip(&matrices)
            .map(|(b, matrix)| matrix.as_ref().map_or(Rhs::View(b.view()), Rhs::Packed))
            .collect();
        let results = on_every_pool(
            pools,
            |threads| shape.scratch_bytes(rhs.len(), precision, threads),
            |pool, scratch| {
                let mut buffer = vec![UNTOUCHED; output.len];
                let store = Output::Store {
                    data: buffer.as_mut_ptr().wrapping_add(output.origin),
                    strides: output.strides(),
                };
                let results = Mutex::new(vec![0.0; expected.len()]);
                let epilogue = |tile: &Tile| collect(shape, tile, &mut results.lock().unwrap());
                let gemm = Gemm {
                    shape,
                    a: a.view(),
                    rhs,
                    output: if stored { store } else { Output::Epilogue(&epilogue) },
                };
                // SAFETY: the views cover their operands, and the output is a buffer of its own.
                unsafe { gemm.run(&cpu, pool, scratch) };
                if stored { output.read_output(buffer) } else { results.into_inner().unwrap() }
            },
        );
        for (index, (&got, &(sum, size))) in results.iter().zip(expected).enumerate() {
            // The worst case of a sequential sum, which broadcast operands come near.
            let close = (f64::from(got) - sum).abs() <= size * (k + 1) as f64 * f64::from(f32::EPSILON) / 2.0;
            assert!(close, "seed {seed}, {}, {shape:?}: element {index} is {got}, not {sum}", cpu.isa);
        }
    }
}

#[test]
fn random_products_agree_with_plain_loops() {
    let pools = [1, 2, 5].map(Pool::new);
    seeds(500).for_each(|seed| check_random_product(seed, Precision::F32, &pools));
}

#[test]
fn random_bf16_products_agree_with_plain_loops_on_rounded_operands() {
    let pools = [1, 2, 5].map(Pool::new);
    seeds(250).for_each(|seed| check_random_product(!seed, Precision::Bf16, &pools));
}

/// The product of two dense matrices, and the type that the second was packed as.
fn multiply(cpu: &Cpu, precision: Precision, a: &[f32], b: &[f32], k: usize) -> (Vec<f32>, FloatType) {
    let (shape, pools) = (GemmShape { batch: &[], m: a.len() / k, k, n: b.len() / k }, [Pool::new(2)]);
    let dense = |cols: usize| Strides::new(&[], cols as isize, 1);
    let view = |values: &[f32], cols| View {
        data: values.as_ptr().cast(),
        element: FloatType::F32,
        strides: dense(cols),
    };
    // SAFETY: the view covers the weights.
    let matrix =
        unsafe { Packer::new(precision).pack(cpu, &pools[0], &view(b, shape.n), [k, shape.n]).unwrap() };
    let product = on_every_pool(
        &pools,
        |threads| shape.scratch_bytes(1, precision, threads),
        |pool, scratch| {
            let mut product = vec![0.0; shape.m * shape.n];
            let output = Output::Store { data: product.as_mut_ptr(), strides: dense(shape.n) };
            // SAFETY: the views cover their matrices.
            unsafe {
                Gemm { shape, a: view(a, k), rhs: &[Rhs::Packed(&matrix)], output }.run(cpu, pool, scratch)
            };
            product
        },
    );
    (product, matrix.element())
}

#[test]
fn weights_are_narrowed_only_if_every_one_is_exactly_bf16() {
    let (k, n) = (40, 300);
    let mut last_row = vec![0.0; k];
    last_row[k - 1] = 1.0;
    for cpu in Isa::available().map(Cpu::with_isa) {
        for (last, element) in [(0.5, FloatType::Bf16), (0.1, FloatType::F32)] {
            let weights: Vec<f32> = (1..k * n).map(|i| (i % 251) as f32).chain([last]).collect();
            let expected = (weights[weights.len() - n..].to_vec(), element);
            assert_eq!(multiply(&cpu, Precision::F32, &last_row, &weights, k), expected);
        }
    }
}

#[test]
fn bf16_rounds_ties_to_even_and_keeps_infinities_and_nan() {
    let low_nan = f32::from_bits(0x7f80_0001);
    let values = [257.0, 259.0, -257.5, f32::MAX, f32::NEG_INFINITY, low_nan];
    let rounded = [256.0, 260.0, -258.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let same = |a: &[f32], b: &[f32]| a.iter().zip(b).all(|(a, b)| a == b || a.is_nan() && b.is_nan());
    for cpu in Isa::available().map(Cpu::with_isa) {
        // With a depth of 1, each value is paired with padding.
        let (product, element) = multiply(&cpu, Precision::Bf16, &[1.0], &values, 1);
        assert!(same(&product, &rounded) && element == FloatType::Bf16, "{}: {product:?}", cpu.isa);
        let (product, _) = multiply(&cpu, Precision::Bf16, &values, &[1.0], 1);
        let expected = if cpu.multiplies_bf16() { rounded } else { values };
        assert!(same(&product, &expected), "{}: {product:?}", cpu.isa);
    }
}

#[test]
fn deep_bf16_products_are_within_two_roundings_of_each_term() {
    // Odd, and more pairs than any chunk holds.
    let shape = GemmShape { batch: &[], m: 13, k: 1101, n: 80 };
    let rng = &mut SmallRng::seed_from_u64(0);
    let [a, b] = [shape.m, shape.n]
        .map(|size| (0..size * shape.k).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>());
    let expected = reference(shape, &a, &b);
    let bound = (1.0 + 2f64.powi(-8)).powi(2) * (1.0 + shape.k as f64 * 2f64.powi(-24)) - 1.0;
    for cpu in Isa::available().map(Cpu::with_isa) {
        let (product, _) = multiply(&cpu, Precision::Bf16, &a, &b, shape.k);
        for (&got, &(sum, size)) in product.iter().zip(&expected) {
            assert!((f64::from(got) - sum).abs() <= size * bound, "{}: {got}, not {sum}", cpu.isa);
        }
        let (first_row, _) = multiply(&cpu, Precision::Bf16, &a[..shape.k], &b, shape.k);
        assert_eq!(first_row, product[..shape.n], "a row's result depends on the other rows");
    }
}
