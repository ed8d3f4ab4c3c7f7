//! The GEMM, attention and generated loops, each as a small model: `cargo bench -p eggfuse-bench --bench kernels`.
//!
//! An element of throughput is one floating-point operation for the first two, and one point for a loop.

use std::fmt::Write;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use eggfuse::{Dimension, Model, Options, Tensor, ir};

/// Weights of this size come from memory in each run, as a model's do.
const STREAMED_BYTES: usize = 160 << 20;

fn values(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index % 1021) as f32 / 1021.0 - 0.5).collect()
}

fn time(criterion: &mut Criterion, group: &str, name: &str, work: usize, text: &str) {
    let mut group = criterion.benchmark_group(group);
    let mut prepared = None;
    group.throughput(Throughput::Elements(work as u64)).sample_size(20).bench_function(name, |bencher| {
        let (model, tensors) = prepared.get_or_insert_with(|| prepare(text));
        let inputs: Vec<_> =
            model.inputs().iter().zip(tensors.iter()).map(|(info, x)| (info.name(), x.view())).collect();
        let mut outputs = model.run(&inputs).unwrap();
        let mut places: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
        bencher.iter(|| model.run_into(&inputs, &mut places).unwrap());
    });
}

fn prepare(text: &str) -> (Model, Vec<Tensor>) {
    let model = Model::from_module(&ir::Module::parse(text).unwrap(), &Options::new()).unwrap();
    let tensors = model.inputs().iter().map(|info| {
        let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { 1 };
        let shape: Vec<_> = info.shape().unwrap().iter().map(size).collect();
        Tensor::new(&shape, &values(shape.iter().product())).unwrap()
    });
    let tensors = tensors.collect();
    (model, tensors)
}

fn gemm(criterion: &mut Criterion) {
    let weights = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &weights,
        Tensor::new(&[STREAMED_BYTES / 4], &values(STREAMED_BYTES / 4)).unwrap().as_bytes(),
    )
    .unwrap();
    for [m, k, n] in [
        [1, 576, 1536],
        [16, 768, 3072],
        [128, 384, 384],
        [128, 768, 3072],
        [128, 3072, 768],
        [1024, 1536, 384],
    ] {
        let (copies, file) = (STREAMED_BYTES / (4 * k * n), weights.path());
        let mut text = format!("func @main(%x: tensor<{m} x {k} x f32>, %y0: tensor<{m} x {n} x f32>) {{\n");
        for (copy, offset) in (0..copies).map(|copy| (copy, 4 * copy * k * n)) {
            let _ = writeln!(
                text,
                "%w{copy} = prim.weight {{file = {file:?}, offset = {offset}}} : tensor<{k} x {n} x f32>"
            );
            let _ = writeln!(
                text,
                "%p{copy} = prim.matmul %x, %w{copy} %y{} = prim.add %y{copy}, %p{copy}",
                copy + 1
            );
        }
        time(
            criterion,
            "gemm",
            &format!("{m}x{k}x{n}"),
            2 * copies * m * k * n,
            &format!("{text} return %y{copies} }}"),
        );
    }
}

fn attention(criterion: &mut Criterion) {
    for [heads, queries, keys, depth] in [[12, 128, 128, 32], [12, 512, 512, 64], [9, 1, 2048, 64]] {
        let [q, kv] = [queries, keys].map(|rows| format!("tensor<{heads} x {rows} x {depth} x f32>"));
        let text = format!(
            "func @main(%q: {q}, %k: {kv}, %v: {kv}) {{ %y = nn.attention %q, %k, %v {{scale = 0.125}} return %y }}"
        );
        let name = format!("{heads}x{queries}x{keys}x{depth}");
        time(criterion, "attention", &name, 4 * heads * queries * keys * depth, &text);
    }
}

fn loops(criterion: &mut Criterion) {
    let bodies = [
        ("gelu", "%y = nn.gelu %a"),
        ("swiglu", "%y = nn.swiglu %a, %b"),
        ("softmax", "%y = nn.softmax %a {axis = 1}"),
        ("add_layer_norm", "%sum = prim.add %a, %b %y = nn.layer_norm %sum {axes = [1], epsilon = 1e-5}"),
    ];
    for (name, body) in bodies {
        let text = format!(
            "func @main(%a: tensor<128 x 3072 x f32>, %b: tensor<128 x 3072 x f32>) {{ {body} return %y }}"
        );
        time(criterion, "loop", name, 128 * 3072, &text);
    }
}

criterion_group!(benches, gemm, attention, loops);
criterion_main!(benches);
