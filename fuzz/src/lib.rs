//! What the targets do with a module that was accepted. An error is fine anywhere; a panic is a fault.

use std::path::Path;

use eggfuse::{Model, Options, Tensor, ir};
use eggfuse_dialects::DIALECTS;
use eggfuse_dialects::loops::{Program, Work};
use eggfuse_formats::checkpoint::Checkpoint;
use eggfuse_formats::sentences::{Task, TextModel};
use eggfuse_ir::{Attr, Bindings, Dim, PrintOptions};

/// The size of every symbol in a run.
const SYMBOL: usize = 3;
/// A program with a larger buffer or loop is valid, but would be taken for a hang.
const MOST_POINTS: usize = 1 << 16;

/// Builds every function that a folder or a GGUF file can stand for.
pub fn open_checkpoint(path: &Path) {
    let checkpoint = Checkpoint::open(path).into_iter();
    let generating =
        checkpoint.flat_map(|checkpoint| [checkpoint.whole_sequence(), checkpoint.cached_step()]);
    let on_texts =
        [Task::Embed, Task::Rerank].map(|task| TextModel::open(path, task).map(|model| model.module));
    generating.chain(on_texts).flatten().for_each(|module| module.verify().unwrap());
}

/// Prints, fuses and lowers the module, and runs it natively if it is small.
pub fn exercise(mut module: ir::Module) {
    reads_back(&module);
    let _ = module.run_passes("fuse");
    if module.run_passes("lower").is_err() {
        return;
    }
    let lowered =
        eggfuse_ir::parse(&reads_back(&module), "lowered", DIALECTS).expect("it has just been read");
    let Some(Ok(program)) = lowered.entry().map(Program::read) else { return };
    let mut bindings = Bindings::default();
    for (param, ty) in program.signature.typed_params() {
        ty.shape()
            .iter()
            .filter_map(Dim::as_symbol)
            .for_each(|symbol| _ = bindings.bind(symbol, SYMBOL as i64));
        param.binds.iter().for_each(|symbol| _ = bindings.bind(symbol, 0));
    }
    if !is_small(&program, &bindings) {
        return;
    }
    let Ok(model) = Model::from_module(&module, &Options::new().threads(1)) else { return };
    let zeros = model.inputs().iter().zip(program.signature.typed_params()).map(|(info, (_, ty))| {
        Tensor::zeros(info.dtype(), &ty.sizes(&bindings).expect("it is small")).expect("it is small")
    });
    let tensors: Vec<_> = zeros.collect();
    let _ = model.run(
        &model.inputs().iter().zip(&tensors).map(|(info, x)| (info.name(), x.view())).collect::<Vec<_>>(),
    );
}

fn reads_back(module: &ir::Module) -> String {
    let text = module.to_string();
    let again = ir::Module::parse(&text).unwrap_or_else(|error| panic!("{}\n{text}", error.report()));
    assert_eq!(again.to_string(), text);
    let read = |text: &str| {
        eggfuse_ir::parse(text, "printed", DIALECTS).unwrap_or_else(|error| panic!("{error}\n{text}"))
    };
    let generic = eggfuse_ir::print(&read(&text), PrintOptions { locations: false, generic: true });
    assert_eq!(read(&generic).to_string(), text);
    text
}

fn is_small(program: &Program, bindings: &Bindings) -> bool {
    let fits = |dims: &[Dim]| {
        let points =
            dims.iter().try_fold(1usize, |points, dim| points.checked_mul(bindings.size(dim).ok()?.max(1)));
        points.is_some_and(|points| points <= MOST_POINTS)
    };
    let steps = program.all_steps();
    let touches: Vec<_> = steps.iter().flat_map(|step| step.work.touches()).collect();
    // Turns and taps take time, and show in no buffer.
    let repeats = steps.iter().flat_map(|step| match &step.work {
        Work::Loop(repeated) => vec![repeated.turns.count.clone()],
        Work::Kernel(call) => call.attrs.get("taps").and_then(Attr::as_dims).unwrap_or_default().to_vec(),
        _ => Vec::new(),
    });
    fits(&Vec::from_iter(repeats))
        && program.buffers.values().all(|buffer| fits(buffer.ty.shape()))
        && steps.iter().filter_map(|step| step.work.body()).all(|(_, extents)| fits(extents))
        && touches.iter().flat_map(|touch| &touch.range).all(|(_, extents)| fits(extents))
}
