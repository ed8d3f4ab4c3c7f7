//! The JIT, the strip executor and the interpreter agree on random loop nests.

use eggfuse_ir::{Scalar, Tensor};
use eggfuse_runtime::{Engine, Isa};

use super::generate::{Mix, case};
use super::{compile, has_jit, machine, run};

/// 400 of them, unless `EGGFUSE_TEST_SEEDS` gives another count, as it does under an emulator.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("EGGFUSE_TEST_SEEDS").map_or(400, |count| count.parse().unwrap())
}

fn assert_same(got: &[Tensor], expected: &[Tensor], context: impl Fn() -> String) {
    for (output, (got, expected)) in got.iter().zip(expected).enumerate() {
        let differs = |&(_, pair): &(usize, (Scalar, Scalar))| match pair {
            (Scalar::Float(a), Scalar::Float(b)) => a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan()),
            (a, b) => a != b,
        };
        if let Some((at, (got, expected))) = got.iter().zip(expected.iter()).enumerate().find(differs) {
            panic!("%out{output}[{at}] is {got}, not {expected}, {}", context());
        }
    }
}

fn agree_with_the_interpreter(mix: Mix, engine: Engine) {
    let interpreter = machine(Engine::Interpreter, Isa::Scalar, 1);
    let machines: Vec<_> = Isa::available().map(|isa| machine(engine, isa, 2)).collect();
    for seed in seeds() {
        let case = case(seed, mix);
        let expected = run(&interpreter, &case.text, &case.inputs, &case.outputs).unwrap();
        for machine in &machines {
            let got = run(machine, &case.text, &case.inputs, &case.outputs).unwrap();
            assert_same(&got, &expected, || {
                format!("on {} with seed {seed}:\n{}", machine.cpu().isa, case.text)
            });
        }
    }
}

#[test]
fn strips_agree_with_the_interpreter_on_every_type() {
    agree_with_the_interpreter(Mix::AllTypes, Engine::Strips);
}

#[test]
fn strips_agree_with_the_interpreter_on_floats() {
    agree_with_the_interpreter(Mix::Floats, Engine::Strips);
}

#[test]
fn the_jit_agrees_with_the_interpreter() {
    agree_with_the_interpreter(Mix::Floats, Engine::Jit);
}

#[test]
fn the_jit_and_strips_round_elementary_functions_alike() {
    for isa in Isa::available().filter(|&isa| has_jit(isa)) {
        let machines = [machine(Engine::Jit, isa, 1), machine(Engine::Strips, isa, 2)];
        for seed in seeds() {
            let case = case(seed, Mix::Functions);
            assert!(
                compile(&case.text, isa).machine_code().is_some(),
                "the JIT declined seed {seed} on {isa}"
            );
            let [jit, strips] = machines
                .each_ref()
                .map(|machine| run(machine, &case.text, &case.inputs, &case.outputs).unwrap());
            assert_same(&jit, &strips, || format!("on {isa} with seed {seed}:\n{}", case.text));
        }
    }
}
