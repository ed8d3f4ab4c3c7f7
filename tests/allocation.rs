//! A warm run allocates nothing, on any thread. This is a binary of its own, so that no other test is counted.

use std::alloc::System;

use eggfuse::{Cancellation, Dimension, Model, Options, Tensor};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn a_warm_run_allocates_nothing() {
    let model = Model::load_with("examples/llama_block.mlir", &Options::new().threads(2)).unwrap();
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
        assert_eq!(counts[2..], [0; 3], "with {sequence} positions");
    }
}
