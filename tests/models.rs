//! Running models through the library.

use eggfuse::{Backend, Model, Options, Tensor, ir};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub(crate) fn compile(text: &str, backend: Backend) -> Model {
    let module = ir::Module::parse(text).unwrap_or_else(|error| panic!("{}", error.report()));
    Model::from_module(&module, &Options::new().backend(backend)).unwrap()
}

pub(crate) fn run_model(model: &Model, inputs: &[(&str, &Tensor)]) -> eggfuse::Result<Vec<Tensor>> {
    model.run(&inputs.iter().map(|(name, tensor)| (*name, tensor.view())).collect::<Vec<_>>())
}

/// Floats from -1 to 1.
pub(crate) fn uniform(shape: &[usize], seed: u64) -> Tensor {
    let mut random = SmallRng::seed_from_u64(seed);
    let values: Vec<f32> =
        (0..shape.iter().product()).map(|_: usize| random.random_range(-1.0..1.0)).collect();
    Tensor::new(shape, &values).unwrap()
}

pub(crate) fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().unwrap()
}

#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: &[f32], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= 1e-5 * (1.0 + expected.abs()),
            "{what}: [{index}] is {found}, not {expected}"
        );
    }
}
