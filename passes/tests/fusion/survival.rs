//! Each fused op is found again after it has been expanded and respelled at random, and gives the same answer.

use eggfuse_ir::Module;

use crate::respell::respell;
use crate::support::{counts, fused, parse, run};

const SEEDS: u64 = 100;

const PARAMS: &str = "%x: tensor<2x4x3x8xf32>, %y: tensor<2x4x3x8xf32>, %k: tensor<2x4x5x8xf32>, %v: tensor<2x4x5x6xf32>, \
    %shared: tensor<2x2x5x8xf32>, %w: tensor<8xf32>, %b: tensor<8xf32>, %cos: tensor<3x8xf32>, %sin: tensor<3x8xf32>, \
    %bias: tensor<2x1x1x5xf32>";

const OPS: &[&str] = &[
    "nn.gelu %x",
    "nn.gelu_tanh %x",
    "nn.quick_gelu %x",
    "nn.silu %x",
    "nn.swiglu %x, %y",
    "nn.geglu %x, %y {activation = \"erf\"}",
    "nn.geglu %x, %y {activation = \"tanh\"}",
    "nn.rms_norm %x, %w {axes = [3], epsilon = 1e-3}",
    "nn.layer_norm %x, %w, %b {axes = [3], epsilon = 1e-3}",
    "nn.layer_norm %x {axes = [1, 2], epsilon = 1e-3}",
    "nn.softmax %x {axis = 1}",
    "nn.rope %x, %cos, %sin",
    "nn.rope %x, %cos, %sin {interleaved = true}",
    "nn.attention %x, %k, %v, %bias {scale = 0.3}",
    "nn.attention %x, %shared, %shared {scale = 0.3, causal = 2, zero_rows = \"nan\"}",
];

#[test]
fn fusions_survive_respelling() {
    let mut lost = Vec::new();
    for op in OPS {
        let original =
            parse(&format!("func.func @main({PARAMS}) {{ %result = {op}\n return %result }}")).remove(0);
        let expected = run(&original);
        for seed in 0..SEEDS {
            let respelled = respell(&original, seed);
            let found = fused(respelled.clone());
            let is_close = |(a, b): (&f64, f64)| (a - b).abs() <= 1e-4 * (1.0 + a.abs());
            assert!(
                expected.iter().zip(run(&found)).all(is_close),
                "{op}, seed {seed}:\n{}",
                Module::from(respelled)
            );
            if counts(&found) != counts(&original) {
                lost.push(format!("{op}, seed {seed}:\n{}", Module::from(found)));
            }
        }
    }
    assert!(lost.is_empty(), "{} were lost:\n{}", lost.len(), lost.concat());
}
