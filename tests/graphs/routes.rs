//! The ways from a graph to its outputs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use eggfuse::{Backend, DType, Model, OnnxOptions, OnnxTarget, Options, Precision, TensorView, ir};
use eggfuse_dialects::DIALECTS;
use eggfuse_ir::{Elem, Function, Module, PrintOptions, Tensor, TensorRef};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::expect::Expected;
use super::{Case, patterns, saved};

type Route = fn(ir::Module, u64) -> eggfuse::Result<Model>;

const THROUGH_ONNX: &str = "ONNX, then native";

const ROUTES: [(&str, Route); 4] = [
    ("native", |module, seed| Model::from_module(&module, &options(seed))),
    ("some tensor passes, then the reference", |module, seed| {
        let passes = "canonicalize,fold-constants,cse,einsum-to-matmul,saturate,canonicalize,move-slices,drop-padding,\
                      pair-windows,dce";
        let module = through_text(module, &some_of(passes, seed), seed)?;
        Model::from_module(&module, &options(seed).backend(Backend::Reference))
    }),
    ("some loop passes, then the interpreter", |module, seed| {
        let names: Vec<_> = eggfuse_lower::LOOP_PASSES.iter().map(|pass| pass.name).collect();
        let passes = format!(
            "{},einsum-to-matmul,convert-to-loops,{}",
            some_of("fuse,drop-padding", seed),
            some_of(&names.join(","), seed)
        );
        Model::from_module(&through_text(module, &passes, seed)?, &options(seed).backend(Backend::Interp))
    }),
    (THROUGH_ONNX, |module, seed| Model::from_onnx_bytes(onnx(module, seed)?, &options(seed))),
];

/// A third of the seeds have the user's rule file.
fn options(seed: u64) -> Options {
    static WITH_RULES: LazyLock<Options> =
        LazyLock::new(|| Options::new().rules_text("rules", patterns::RULES).unwrap());
    // Unless it is told this precision, a product with blocks rounds its activations.
    if seed % 3 == 1 { WITH_RULES.clone() } else { Options::new() }.threads(1).precision(Precision::F32)
}

fn some_of(passes: &str, seed: u64) -> String {
    let mut random = SmallRng::seed_from_u64(seed);
    passes.split(',').filter(|_| random.random_bool(0.8)).collect::<Vec<_>>().join(",")
}

/// Every fifth seed goes on through MLIR's generic form.
fn through_text(mut module: ir::Module, passes: &str, seed: u64) -> eggfuse::Result<ir::Module> {
    module.run_passes_with(passes, &options(seed))?;
    let text = module.to_string();
    let generic = seed.is_multiple_of(5).then(|| {
        let module = eggfuse_ir::parse(&text, "printed", DIALECTS).unwrap();
        eggfuse_ir::print(&module, PrintOptions { locations: false, generic: true })
    });
    let again = ir::Module::parse(generic.as_ref().unwrap_or(&text))?;
    assert_eq!(again.to_string(), text, "the text does not read back as itself");
    Ok(again)
}

fn onnx(mut module: ir::Module, seed: u64) -> eggfuse::Result<Vec<u8>> {
    module.run_passes_with("fuse", &options(seed))?;
    module.to_onnx(&onnx_options(seed))
}

pub(super) fn onnx_options(seed: u64) -> OnnxOptions {
    OnnxOptions::new().target(if seed.is_multiple_of(4) {
        OnnxTarget::OnnxRuntime
    } else {
        OnnxTarget::Standard
    })
}

pub(super) fn text(function: &Function) -> String {
    Module::from(function.clone()).to_string()
}

/// Follows the routes whose names begin with `only`.
pub(super) fn check(case: &Case, expected: &[Vec<Expected>], seed: u64, only: &str) -> Result<(), String> {
    let module = ir::Module::parse(&text(&case.function)).map_err(|error| error.report())?;
    ROUTES.iter().filter(|(name, _)| name.starts_with(only)).try_for_each(|(name, route)| {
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

pub(super) fn run(model: &Model, inputs: &[Tensor], expected: &[Expected]) -> Result<(), String> {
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

/// For another runtime to check the fused export, if graphs are being saved.
pub(super) fn save(case: &Case, expected: &[Vec<Expected>], seed: u64) {
    let Some(folder) = saved::folder(&format!("graph-{seed}")) else { return };
    saved::model(&folder, "export", &onnx(ir::Module::parse(&text(&case.function)).unwrap(), seed).unwrap());
    let names = Vec::from_iter(case.function.params.iter().map(|param| &*param.name));
    for (index, (inputs, expected)) in case.runs.iter().zip(expected).enumerate() {
        saved::call(&folder, index, &names, inputs, Some(expected));
    }
}
