//! Work that is cancelled at any point ends with that error, and spoils nothing.

use std::cell::Cell;

use eggfuse::{Cancellation, ErrorKind, Generator, Model, Options, Sampling, Tensor, ir};
use eggfuse_ir::Interrupt;
use prost::Message;
use serde_json::json;

use crate::checkpoints::tiny::{Tiny, some_tokens};
use crate::export::protos::{graph, model, node, weight};
use crate::models::{BACKENDS, inputs_for, run_model, uniform};
use crate::support::root;

/// Interrupts `work` ever later, until it ends first. Gives its result, and how often that last try was asked to stop.
#[track_caller]
fn after_interruptions<T>(mut work: impl FnMut() -> eggfuse::Result<T>) -> (T, usize) {
    let mut allowed = 0;
    loop {
        let polls = Cell::new(0);
        let outcome = Interrupt::new(&|| polls.replace(polls.get() + 1) >= allowed).during(&mut work);
        match outcome {
            Ok(result) if polls.get() <= allowed => return (result, polls.get()),
            Ok(_) => panic!("the interrupt at poll {allowed} was ignored"),
            Err(error) => {
                assert_eq!(
                    (error.kind(), &*error.to_string()),
                    (ErrorKind::Cancelled, "the call was cancelled")
                );
                assert!(polls.get() < allowed + 20, "the work went on after poll {allowed}");
            }
        }
        allowed += 1 + allowed / 3;
    }
}

#[test]
fn loads_and_runs_stop_on_every_back_end() {
    let path = root().join("examples/llama_block.mlir");
    for options in BACKENDS.map(|backend| Options::new().backend(backend)) {
        let (model, _) = after_interruptions(|| Model::load_with(&path, &options));
        let inputs = inputs_for(&model, 2);
        let (outputs, polls) = after_interruptions(|| run_model(&model, &inputs));
        assert!(polls > 5, "{options:?}");
        assert!(outputs == run_model(&Model::load_with(&path, &options).unwrap(), &inputs).unwrap());
    }
}

#[test]
fn passes_stop_and_leave_the_module_as_it_was() {
    let mut module = ir::Module::load(root().join("examples/llama_block.mlir")).unwrap();
    let mut expected = module.clone();
    expected.run_passes("fuse,lower").unwrap();
    assert!(after_interruptions(|| module.run_passes("fuse,lower")).1 > 100);
    assert_eq!(module.to_string(), expected.to_string());
}

#[test]
fn importing_and_compiling_for_an_inputs_value_stop() {
    let nodes = ["p = MatMul x w", "r = Reshape p shape", "y = Softmax r"].map(node).into();
    let graph = graph(&["x f32 n 12", "shape i64 2"], nodes, &["y f32 a b"]);
    let bytes = model(17, graph, vec![weight("w", &[12, 12])]).encode_to_vec();
    let inputs = [("x", uniform(&[2, 12], 0)), ("shape", Tensor::new(&[2], &[6i64, 4]).unwrap())];
    for options in BACKENDS.map(|backend| Options::new().backend(backend)) {
        let load = || Model::from_onnx_bytes(bytes.clone(), &options);
        let (model, polls) = after_interruptions(load);
        assert!(polls > 1);
        let (outputs, _) = after_interruptions(|| run_model(&model, &inputs));
        assert!(outputs == run_model(&load().unwrap(), &inputs).unwrap());
    }
}

#[test]
fn generation_stops_and_can_be_taken_up_again() {
    let folder = Tiny::new(json!({"max_position_embeddings": 400})).save(1);
    let (generator, _) = after_interruptions(|| Generator::load(&folder));
    let prompt = some_tokens(300);
    let start = || generator.generate(&prompt, &Sampling::greedy().max_tokens(4)).unwrap();
    let (mut whole, mut interrupted) = (start(), start());
    let (tokens, _) = after_interruptions(|| {
        interrupted.restart(&prompt)?;
        interrupted.by_ref().collect::<Result<Vec<_>, _>>()
    });
    assert_eq!(tokens, whole.by_ref().map(Result::unwrap).collect::<Vec<_>>());
    crate::models::assert_close(interrupted.logits(), whole.logits(), "the last logits");
}

#[test]
fn a_handle_stops_its_own_scopes_and_no_other_call() {
    let model = Model::load(root().join("examples/gelu.mlir")).unwrap();
    let inputs = inputs_for(&model, 2);
    let run = || run_model(&model, &inputs).map(drop).map_err(|error| error.kind());
    let (outer, inner) = (Cancellation::new(), Cancellation::new());
    outer.scope(|| {
        assert_eq!(inner.scope(run), Ok(()));
        let elsewhere =
            std::thread::scope(|threads| threads.spawn(|| (outer.cancel(), run()).1).join().unwrap());
        assert_eq!(
            [elsewhere, run(), inner.scope(run)],
            [Ok(()), Err(ErrorKind::Cancelled), Err(ErrorKind::Cancelled)]
        );
    });
    assert_eq!(inner.scope(run), Ok(()));
}
