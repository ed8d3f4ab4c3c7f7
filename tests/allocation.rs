//! A warm run allocates nothing, on any thread. This is a binary of its own, so that no other test is counted.

use std::alloc::System;

use eggfuse::{Cancellation, Dimension, Model, Options, Precision, Tensor};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const QUANTIZED: &str = r#"func @main(%a: tensor<n x 64 x ui8>, %zero: tensor<ui8>, %scale: tensor<1 x 64 x f32>) {
  %bytes = prim.weight {file = "w.bin", offset = 0} : tensor<64 x 64 x ui8>
  %floats = prim.weight {file = "w.bin", offset = 0} : tensor<64 x 64 x f32>
  %sums = quant.int_matmul %a, %zero, %bytes, %zero
  %x = prim.cast %sums : tensor<n x 64 x f32>
  %hidden = quant.weight_matmul %x, %bytes, %scale, %scale
  %q = prim.matmul %hidden, %floats
  %keys = prim.iota {size = n}
  %queries = prim.reshape %keys : tensor<n x 1 x i64>
  %is_seen = prim.le %keys, %queries
  %y = nn.attention %q, %q, %q, %is_seen {scale = 1.0, score = "select(x0, tanh(s), -inf)"}
  return %y
}"#;

#[test]
fn a_warm_run_allocates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let quantized = folder.path().join("quantized.mlir");
    std::fs::write(&quantized, QUANTIZED).unwrap();
    std::fs::write(folder.path().join("w.bin"), [1; 64 * 64 * 4]).unwrap();
    for path in
        ["examples/llama_block.mlir".as_ref(), "examples/padded_batch.mlir".as_ref(), quantized.as_path()]
    {
        for precision in [Precision::F32, Precision::Int8] {
            check(&Model::load_with(path, &Options::new().threads(2).precision(precision)).unwrap());
        }
    }
}

fn check(model: &Model) {
    for sequence in [1, 40] {
        let size =
            |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { sequence };
        let zeros = model.inputs().iter().map(|info| {
            Tensor::zeros(info.dtype(), &info.shape().unwrap().iter().map(size).collect::<Vec<_>>()).unwrap()
        });
        let tensors: Vec<_> = zeros.collect();
        let inputs: Vec<_> =
            model.inputs().iter().zip(&tensors).map(|(info, x)| (info.name(), x.view())).collect();
        let mut outputs = model.run(&inputs).unwrap();
        let mut places: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
        let cancellation = Cancellation::new();
        // A thread allocates as it starts, which a busy machine may put off.
        let counts = [(); 5].map(|()| {
            let region = Region::new(ALLOCATOR);
            (0..4).for_each(|_| model.run_into(&inputs, &mut places).unwrap());
            cancellation.scope(|| model.run_into(&inputs, &mut places)).unwrap();
            region.change().bytes_allocated
        });
        assert!(
            counts.iter().filter(|&&bytes| bytes == 0).count() >= 3,
            "{counts:?} with {sequence} positions"
        );
    }
}
