//! The ways from a graph to its outputs.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use eggfuse::{Backend, DType, Model, OnnxOptions, OnnxTarget, Options, TensorView, ir};
use eggfuse_formats::arrays;
use eggfuse_ir::{Elem, Function, Module, Tensor, TensorRef};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Case;
use super::expect::Expected;

type Route = fn(ir::Module, u64) -> eggfuse::Result<Model>;

const THROUGH_ONNX: &str = "ONNX, then native";

const ROUTES: [(&str, Route); 4] = [
    ("native", |module, _| Model::from_module(&module, &options(Backend::Native))),
    ("some tensor passes, then the reference", |module, seed| {
        let passes =
            some_of("canonicalize,fold-constants,cse,einsum-to-matmul,saturate,canonicalize,dce", seed);
        Model::from_module(&through_text(module, &passes)?, &options(Backend::Reference))
    }),
    ("some loop passes, then the interpreter", |module, seed| {
        let names: Vec<_> = eggfuse_lower::LOOP_PASSES.iter().map(|pass| pass.name).collect();
        let passes = format!(
            "{},einsum-to-matmul,convert-to-loops,{}",
            some_of("fuse", seed),
            some_of(&names.join(","), seed)
        );
        Model::from_module(&through_text(module, &passes)?, &options(Backend::Interp))
    }),
    (THROUGH_ONNX, |module, seed| Model::from_onnx_bytes(onnx(module, seed)?, &options(Backend::Native))),
];

fn options(backend: Backend) -> Options {
    Options::new().backend(backend).threads(1)
}

fn some_of(passes: &str, seed: u64) -> String {
    let mut random = SmallRng::seed_from_u64(seed);
    passes.split(',').filter(|_| random.random_bool(0.8)).collect::<Vec<_>>().join(",")
}

fn through_text(mut module: ir::Module, passes: &str) -> eggfuse::Result<ir::Module> {
    module.run_passes(passes)?;
    let text = module.to_string();
    let again = ir::Module::parse(&text)?;
    assert_eq!(again.to_string(), text, "the text does not read back as itself");
    Ok(again)
}

fn onnx(mut module: ir::Module, seed: u64) -> eggfuse::Result<Vec<u8>> {
    module.run_passes("fuse")?;
    module.to_onnx(&OnnxOptions::new().target(if seed.is_multiple_of(4) {
        OnnxTarget::OnnxRuntime
    } else {
        OnnxTarget::Standard
    }))
}

pub(super) fn text(function: &Function) -> String {
    Module::from(function.clone()).to_string()
}

pub(super) fn check(case: &Case, expected: &[Vec<Expected>], seed: u64) -> Result<(), String> {
    let module = ir::Module::parse(&text(&case.function)).map_err(|error| error.report())?;
    ROUTES.iter().try_for_each(|(name, route)| {
        let follow = || {
            let model = route(module.clone(), seed).map_err(|error| error.to_string())?;
            let applies = |output: &Expected| output.holds_in_onnx || *name != THROUGH_ONNX;
            let mut runs =
                case.runs.iter().zip(expected).filter(|(_, expected)| expected.iter().all(applies));
            runs.try_for_each(|(inputs, expected)| run(&model, inputs, expected))
        };
        let outcome = catch_unwind(AssertUnwindSafe(follow)).unwrap_or_else(|_| Err("panicked".into()));
        outcome.map_err(|message| format!("{name}: {message}"))
    })
}

fn run(model: &Model, inputs: &[Tensor], expected: &[Expected]) -> Result<(), String> {
    let views = model.inputs().iter().zip(inputs).map(|(info, input)| {
        (info.name(), TensorView::from_bytes(info.dtype(), input.sizes(), input.data()).unwrap())
    });
    let outputs = model.run(&views.collect::<Vec<_>>()).map_err(|error| error.to_string())?;
    assert_eq!(outputs.len(), expected.len());
    for ((output, expected), info) in outputs.iter().zip(expected).zip(model.outputs()) {
        let found =
            TensorRef { elem: elem_of(output.dtype()), sizes: output.shape(), data: output.as_bytes() };
        expected.compare(found).map_err(|message| format!("{} {message}", info.name()))?;
    }
    Ok(())
}

/// The two enums name their variants alike.
fn elem_of(dtype: DType) -> Elem {
    Elem::ALL.into_iter().find(|elem| format!("{elem:?}") == format!("{dtype:?}")).unwrap()
}

/// For another runtime to check: the fused export, the last run's tensors, and each output's tolerance.
pub(super) fn save(case: &Case, expected: &[Vec<Expected>], folder: &Path) {
    let seed = folder.file_name().unwrap().to_str().unwrap().parse().unwrap();
    let (inputs, expected) = (case.runs.last().unwrap(), expected.last().unwrap());
    let write = |name: &str, bytes: Vec<u8>| fs::write(folder.join(name), bytes).unwrap();
    fs::create_dir_all(folder).unwrap();
    write("model.onnx", onnx(ir::Module::parse(&text(&case.function)).unwrap(), seed).unwrap());
    for (index, (param, input)) in case.function.params.iter().zip(inputs).enumerate() {
        write(&format!("input_{index}.pb"), arrays::proto_bytes(&param.name, input.view()));
    }
    for (index, output) in expected.iter().enumerate() {
        write(&format!("output_{index}.pb"), arrays::proto_bytes("", output.tensor.view()));
    }
    write(
        "tolerances.txt",
        expected.iter().map(|output| format!("{}\n", output.tolerance)).collect::<String>().into(),
    );
}
