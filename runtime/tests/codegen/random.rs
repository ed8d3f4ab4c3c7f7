//! The JIT, the strip executor and the interpreter agree on random loop bodies.

use eggfuse_runtime::{Engine, Isa};

use super::generate::{Mix, case};
use super::{assert_same, compile, has_jit, machine, run};

/// 400 of them, unless `EGGFUSE_TEST_SEEDS` gives another count, as it does under an emulator.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("EGGFUSE_TEST_SEEDS").map_or(400, |count| count.parse().unwrap())
}

/// Compares `engine` with `reference` on each instruction set, errors included.
fn agree(mix: Mix, engine: Engine, reference: Engine) {
    let isas = Isa::available().filter(|&isa| engine != Engine::Jit || has_jit(isa));
    let machines: Vec<_> =
        isas.map(|isa| (isa, machine(engine, isa, 2), machine(reference, isa, 1))).collect();
    for seed in seeds() {
        let case = case(seed, mix);
        let run = |machine| run(machine, &case.text, &case.inputs, &case.outputs);
        let mut interpreted = None;
        for (isa, tested, trusted) in &machines {
            let context = || format!("on {isa} with seed {seed}:\n{}", case.text);
            if engine == Engine::Jit {
                assert!(compile(&case.text, *isa).machine_code().is_some(), "the JIT declined {}", context());
            }
            let expected = match reference {
                Engine::Interpreter => &*interpreted.get_or_insert_with(|| run(trusted)),
                _ => &run(trusted),
            };
            match (run(tested), expected) {
                (Ok(got), Ok(expected)) => assert_same(&got, expected, context),
                (got, expected) => {
                    let [got, expected] =
                        [&got, expected].map(|result| result.as_ref().err().map(ToString::to_string));
                    assert_eq!(got, expected, "{}", context());
                    assert!(
                        got.is_some_and(|error| error.contains("is out of range")),
                        "{expected:?} {}",
                        context()
                    );
                }
            }
        }
    }
}

#[test]
fn strips_agree_with_the_interpreter_on_every_type() {
    agree(Mix { f64: true, ..Mix::INTEGERS }, Engine::Strips, Engine::Interpreter);
}

#[test]
fn strips_agree_with_the_interpreter_on_floats() {
    agree(Mix::FLOATS, Engine::Strips, Engine::Interpreter);
}

#[test]
fn the_jit_agrees_with_the_interpreter_on_floats() {
    agree(Mix::FLOATS, Engine::Jit, Engine::Interpreter);
}

#[test]
fn the_jit_agrees_with_the_interpreter_on_integers() {
    agree(Mix::INTEGERS, Engine::Jit, Engine::Interpreter);
}

#[test]
fn the_jit_agrees_with_the_interpreter_on_epilogues() {
    agree(Mix { epilogue: true, ..Mix::INTEGERS }, Engine::Jit, Engine::Interpreter);
}

#[test]
fn the_jit_and_strips_round_elementary_functions_alike() {
    agree(Mix { functions: true, ..Mix::FLOATS }, Engine::Jit, Engine::Strips);
}

#[test]
fn the_jit_reduces_floats_in_the_order_of_strips_if_a_body_has_integers() {
    agree(Mix { functions: true, ordered_sums: true, ..Mix::INTEGERS }, Engine::Jit, Engine::Strips);
}
