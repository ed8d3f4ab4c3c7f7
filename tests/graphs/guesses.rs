//! Random ONNX models, as they are and as exported, must take every call that an import for just that call takes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use eggfuse::{Backend, Model, OnnxReport, Options, ir};
use eggfuse_dialects::reference;
use eggfuse_formats::onnx::proto::ModelProto;
use eggfuse_ir::{NoWeights, Tensor};
use prost::Message;

use super::expect::{self, Expected};
use super::{Case, MOST_FAILURES, models, routes, saved, seeds};

/// How much the comparisons could have caught.
#[derive(Debug, Default)]
struct Tally {
    calls: usize,
    with_an_empty_axis: usize,
    /// Those that break a guard, or give one name two sizes.
    against_a_guess: usize,
    exports_with_a_fallback: usize,
}

/// `None` if the model does not take `inputs`.
fn expected(proto: &ModelProto, inputs: &[Tensor]) -> Option<Vec<Expected>> {
    let function = models::specialised(proto, inputs)?;
    reference::run(&function, inputs, &NoWeights).ok()?;
    expect::outputs(&Case { function, runs: vec![inputs.into()] }, expect::QUICK).pop()
}

fn export(original: &[u8], seed: u64) -> eggfuse::Result<(Vec<u8>, OnnxReport)> {
    let mut module = ir::Module::from_onnx_bytes(original)?;
    module.run_passes("fuse")?;
    module.to_onnx_with_report(&routes::onnx_options(seed))
}

fn check(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let (proto, calls) = models::model_and_calls(seed);
    let expected: Vec<_> = calls.iter().map(|inputs| expected(&proto, inputs)).collect();
    let original = proto.encode_to_vec();
    let folder = saved::folder(&format!("model-{seed}"));
    folder.iter().for_each(|folder| saved::model(folder, "original", &original));
    let (export, report) = export(&original, seed).map_err(|error| format!("the export: {error}"))?;
    let names = Vec::from_iter(proto.graph.iter().flat_map(|graph| &graph.input).map(|info| &*info.name));
    if let Some(folder) = &folder {
        saved::model(folder, "export", &export);
        for (index, (inputs, expected)) in calls.iter().zip(&expected).enumerate() {
            saved::call(folder, index, &names, inputs, expected.as_deref());
        }
    }

    let taken =
        || calls.iter().zip(&expected).filter_map(|(inputs, expected)| Some((inputs, expected.as_ref()?)));
    let general =
        eggfuse_formats::onnx::Model::from_bytes(original.clone()).unwrap().import(&Default::default());
    for (inputs, _) in taken() {
        let binds = |module: &eggfuse_ir::Module| {
            module.functions[0].bind(inputs.iter().map(Tensor::view), &mut Default::default()).is_ok()
        };
        tally.calls += 1;
        tally.with_an_empty_axis += usize::from(inputs.iter().any(Tensor::is_empty));
        tally.against_a_guess += usize::from(general.as_ref().is_ok_and(|module| !binds(module)));
    }
    tally.exports_with_a_fallback += usize::from(report.to_string().contains("takes a fallback"));

    let export_backend = if seed.is_multiple_of(3) { Backend::Native } else { Backend::Reference };
    for (name, bytes, backend) in
        [("original", original, Backend::Native), ("export", export, export_backend)]
    {
        let model = Model::from_onnx_bytes(bytes, &Options::new().backend(backend).threads(1));
        let model = model.map_err(|error| format!("loading the {name}: {error}"))?;
        for (inputs, expected) in taken() {
            let shapes = Vec::from_iter(inputs.iter().map(Tensor::sizes));
            routes::run(&model, inputs, expected)
                .map_err(|error| format!("the {name} on {shapes:?}: {error}"))?;
        }
    }
    Ok(())
}

#[test]
fn random_graphs_in_onnx_keep_their_answers_whatever_is_guessed() {
    let mut failures = 0;
    let mut tally = Tally::default();
    for seed in seeds() {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(seed, &mut tally)));
        if let Err(failure) = outcome.unwrap_or_else(|_| Err("panicked".into())) {
            eprintln!("model {seed}: {failure}");
            failures += 1;
            assert!(failures < MOST_FAILURES, "too many failures to go on");
        }
    }
    eprintln!("{} models: {tally:?}", seeds().count());
    assert_eq!(failures, 0);
    assert!(
        tally.calls < 500 || 30 * tally.with_an_empty_axis.min(tally.against_a_guess) > tally.calls,
        "the calls have become too usual to catch much"
    );
}
