//! Reading, fusing and running functions.

use std::collections::BTreeMap;

use eggfuse_dialects::{DIALECTS, reference};
use eggfuse_ir::{Function, NoWeights, Tensor};
use eggfuse_passes::{FusionOptions, canonicalize, cse, fold_constants, fuse};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub(crate) fn parse(text: &str) -> Vec<Function> {
    eggfuse_ir::parse(text, "test.mlir", DIALECTS).unwrap().functions
}

/// `prelude`, which defines `%v0` from `%x`, and then `length` times `step`, in which `@` is the value before.
pub(crate) fn chain(prelude: &str, step: &str, length: usize) -> Function {
    let line = |at: usize| format!("%v{} = {}\n", at + 1, step.replace('@', &format!("%v{at}")));
    let steps: String = (0..length).map(line).collect();
    parse(&format!("func @main(%x: tensor<n x f32>) {{ {prelude} {steps} return %v{length} }}")).remove(0)
}

pub(crate) fn fused(function: Function) -> Function {
    fused_with(function, &FusionOptions::default())
}

pub(crate) fn fused_with(mut function: Function, options: &FusionOptions) -> Function {
    for pass in [canonicalize, fold_constants, canonicalize] {
        pass(&mut function).unwrap();
    }
    assert!(fuse(&mut function, options).unwrap().is_saturated);
    cse(&mut function).unwrap();
    function.verify().unwrap();
    function
}

/// How many there are of each fused op.
pub(crate) fn counts(function: &Function) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    for op in function.all_ops().filter(|op| op.kind.dialect() == "nn") {
        *counts.entry(op.kind.mnemonic()).or_default() += 1;
    }
    counts
}

/// The first output, for inputs that depend only on the parameters' types.
pub(crate) fn run(function: &Function) -> Vec<f64> {
    run_with(function, &[])
}

/// The same, with each input starting as `first` does.
pub(crate) fn run_with(function: &Function, first: &[f64]) -> Vec<f64> {
    let mut rng = SmallRng::seed_from_u64(0);
    let random = |(_, ty): (_, &eggfuse_ir::Type)| {
        let element = |at: usize| first.get(at).copied().unwrap_or_else(|| rng.random_range(-2.0..2.0));
        Tensor::from_fn(ty.elem(), &ty.static_sizes().unwrap(), element).unwrap()
    };
    let inputs: Vec<_> = function.typed_params().map(random).collect();
    reference::run(function, &inputs, &NoWeights).unwrap()[0].iter().map(|value| value.to_f64()).collect()
}
