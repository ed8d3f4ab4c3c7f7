//! The examples compute what their comments say.

use eggfuse_dialects::{DIALECTS, reference};
use eggfuse_ir::{Bindings, NoWeights, Tensor};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The block's output for the first `sequence` positions of one fixed input, with all values uniform in ±√3.
fn llama_block(sequence: i64) -> Vec<f64> {
    let module = eggfuse_ir::parse(include_str!("../examples/llama_block.mlir"), "llama", DIALECTS).unwrap();
    let (function, bindings) =
        (module.entry().unwrap(), Bindings::from_iter([("sequence".into(), sequence)]));
    let inputs = function.typed_params().zip(0..).map(|((_, ty), seed)| {
        let mut random = SmallRng::seed_from_u64(seed);
        Tensor::from_fn(ty.elem(), &ty.sizes(&bindings).unwrap(), |_| random.random_range(-1.732..1.732))
            .unwrap()
    });
    let outputs = reference::run(function, &inputs.collect::<Vec<_>>(), &NoWeights).unwrap();
    outputs[0].iter().map(|value| value.to_f64()).collect()
}

#[test]
fn the_llama_block_is_causal_and_of_order_one() {
    let (short, long) = (llama_block(3), llama_block(8));
    assert!(short.iter().zip(&long).all(|(a, b)| (a - b).abs() < 1e-5));
    let rms = (long.iter().map(|x| x * x).sum::<f64>() / long.len() as f64).sqrt();
    assert!((1.0..2.0).contains(&rms), "{rms}");
}
