//! Running models through the library.

use std::borrow::Borrow;

use eggfuse::{Backend, Dimension, Model, Options, Tensor, TensorInfo, ir};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub(crate) const BACKENDS: [Backend; 3] = [Backend::Native, Backend::Interp, Backend::Reference];

pub(crate) fn parse(text: &str) -> ir::Module {
    ir::Module::parse(text).unwrap_or_else(|error| panic!("{}", error.report()))
}

pub(crate) fn compile(text: &str, backend: Backend) -> Model {
    compile_with(text, Options::new().backend(backend))
}

pub(crate) fn compile_with(text: &str, options: Options) -> Model {
    Model::from_module(&parse(text), &options).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub(crate) fn run_model(
    model: &Model,
    inputs: &[(&str, impl Borrow<Tensor>)],
) -> eggfuse::Result<Vec<Tensor>> {
    model.run(&inputs.iter().map(|(name, tensor)| (*name, tensor.borrow().view())).collect::<Vec<_>>())
}

/// Floats for each of the model's inputs, with every symbol at `size`.
pub(crate) fn inputs_for(model: &Model, size: usize) -> Vec<(&str, Tensor)> {
    let size_of = |dimension: &Dimension| if let Dimension::Fixed(fixed) = dimension { *fixed } else { size };
    let shape = |info: &TensorInfo| info.shape().unwrap().iter().map(size_of).collect::<Vec<_>>();
    model.inputs().iter().zip(0..).map(|(info, seed)| (info.name(), uniform(&shape(info), seed))).collect()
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

/// Checks the interpreter and native code, before and after a trip through loop text, against the reference. Native code
/// must give the same bits on any number of threads. Returns that text.
#[track_caller]
pub(crate) fn assert_back_ends_agree(text: &str, sizes: &[usize]) -> String {
    let lowered = crate::support::ir_opt(&["--fuse", "--lower"], text).success();
    let on_threads = |text, threads| compile_with(text, Options::new().threads(threads));
    let reference = compile(text, Backend::Reference);
    let models =
        [on_threads(text, 1), on_threads(text, 3), on_threads(&lowered, 2), compile(text, Backend::Interp)];
    for &size in sizes {
        let inputs = inputs_for(&reference, size);
        let results = models.each_ref().map(|model| run_model(model, &inputs).unwrap());
        for (output, expected) in run_model(&reference, &inputs).unwrap().iter().enumerate() {
            assert_eq!(results[0][output].as_bytes(), results[1][output].as_bytes(), "{text}");
            for found in &results {
                assert_eq!(found[output].shape(), expected.shape(), "{text}");
                assert_close(floats(&found[output]), floats(expected), text);
            }
        }
    }
    lowered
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
