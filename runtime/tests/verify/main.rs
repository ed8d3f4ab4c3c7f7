//! Programs that are built by hand, wrongly. Each is refused, or runs within its buffers.
//!
//! The interpreter checks every index, so it panics on an access that the verifier should have refused. What native
//! code does with the same programs is seen by running this under a memory checker.

mod mutate;

use std::sync::Arc;

use eggfuse_dialects::DIALECTS;
use eggfuse_dialects::loops::{Program, Verified, Work, kernels};
use eggfuse_ir::{Bindings, Elem, NoWeights, Result, Tensor};
use eggfuse_runtime::{Cpu, Engine, Executable, Isa, Machine, Precision};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Between them they have every kind of step, of buffer but weights, and of node.
const SAMPLES: &str = include_str!("samples.mlir");

fn samples() -> Vec<Program> {
    let module = eggfuse_ir::parse(SAMPLES, "samples.mlir", DIALECTS).unwrap();
    let lower = |function| eggfuse_lower::lower(function, &Default::default()).unwrap().into_program();
    module.functions.iter().map(lower).collect()
}

/// Runs with `size` for every symbol. Each argument is an allocation of exactly its size.
fn run(program: &Verified, machine: &Arc<Machine>, size: i64) -> Result<()> {
    let bindings: Bindings = program.signature.symbols().into_iter().map(|symbol| (symbol, size)).collect();
    let mut inputs = Vec::new();
    for (_, ty) in program.signature.typed_params() {
        inputs.push(Tensor::from_fn(ty.elem(), &ty.sizes(&bindings)?, |index| (index as i64 + size) % 3)?);
    }
    let before: Vec<Vec<u8>> = inputs.iter().map(|input| input.data().to_vec()).collect();
    let executable = Executable::load(program.clone(), &NoWeights, Arc::clone(machine))?;
    let mut call = executable
        .accept(inputs.iter().map(Tensor::view))?
        .fit(inputs.iter().map(|input| &input.data()[..]), None)?;
    let zeros = |(elem, sizes): (Elem, &[usize])| vec![0; elem.bytes() * sizes.iter().product::<usize>()];
    let mut outputs: Vec<Vec<u8>> = call.outputs().map(zeros).collect();
    call.run(inputs.iter().map(|input| &input.data()[..]), outputs.iter_mut().map(Vec::as_mut_slice), None)?;
    assert!(inputs.iter().map(|input| &input.data()[..]).eq(&before), "an input was overwritten");
    Ok(())
}

fn machines() -> Vec<Arc<Machine>> {
    let native = Isa::available().map(|isa| (Engine::Jit, isa));
    let engines = [(Engine::Interpreter, Isa::Scalar)].into_iter().chain(native);
    engines
        .map(|(engine, isa)| Arc::new(Machine::new(engine, Cpu::with_isa(isa), Precision::F32, 2)))
        .collect()
}

#[test]
fn the_samples_run_and_call_every_kernel() {
    let samples = samples();
    for def in kernels::ALL {
        let mut steps = samples.iter().flat_map(Program::all_steps);
        assert!(steps.any(|step| matches!(&step.work, Work::Kernel(call) if call.is(def))), "{def:?}");
    }
    for (sample, machine) in
        samples.iter().flat_map(|sample| machines().into_iter().map(move |it| (sample, it)))
    {
        run(&sample.clone().verify().unwrap(), &machine, 5).unwrap();
    }
}

#[test]
fn a_matmul_of_bytes_is_refused() {
    let text = "func @main(%x: buffer<4 x 4 x i8>) {
      %y = loop.output : buffer<4 x 4 x f32>
      loop.matmul %x, %x {extents = [4, 4], depth = 4, strides = [[4, 1], [4, 1]]} (%product: f32) {
        loop.store %product, %y {strides = [4, 1]}
      }
      return %y
    }";
    let read =
        |text: &str| Program::read(&eggfuse_ir::parse(text, "bytes.mlir", DIALECTS).unwrap().functions[0]);
    let mut program = read(&text.replace("i8", "f32")).unwrap().into_program();
    mutate::retype(&mut program, 0, Elem::I8);
    for error in [program.verify().unwrap_err(), read(text).unwrap_err()] {
        assert_eq!(
            error.message,
            "loop.matmul: expected `lhs` to hold f32, f16 or bf16, found buffer<4 x 4 x i8>"
        );
    }
}

#[test]
fn mutants_are_refused_or_run_within_their_buffers() {
    let count = std::env::var("EGGFUSE_MUTATIONS").map_or(3000, |count| count.parse().unwrap());
    let (samples, machines) = (samples(), machines());
    let (mut refused, mut misfit, mut ran) = (0, 0, 0);
    for seed in 0..count {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut program = samples[seed as usize % samples.len()].clone();
        (0..random.random_range(1..=2)).for_each(|_| mutate::mutate(&mut program, &mut random));
        let Ok(verified) = program.verify() else {
            refused += 1;
            continue;
        };
        verified.write().unwrap_or_else(|error| panic!("seed {seed} is verified but ill-typed: {error}"));
        let size = [0, 1, 2, 5, 19][random.random_range(0..5)];
        let outcomes: Vec<_> = machines.iter().map(|machine| run(&verified, machine, size)).collect();
        *if outcomes.iter().all(Result::is_ok) { &mut ran } else { &mut misfit } += 1;
    }
    println!("{refused} refused by the verifier, {misfit} refused in a call, {ran} ran");
    assert!(
        refused > count / 4 && ran > count / 10 && misfit > 0,
        "the mutations no longer reach every outcome"
    );
}
