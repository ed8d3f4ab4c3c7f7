//! Loop bodies on the JIT and on the strip executor.

mod extremes;
mod generate;
mod random;
mod rows;

use std::sync::Arc;

use eggfuse_dialects::DIALECTS;
use eggfuse_dialects::loops::{Program, Verified};
use eggfuse_ir::{NoWeights, Result, Scalar, Tensor};
use eggfuse_runtime::codegen::{Compiler, Kernel};
use eggfuse_runtime::{Cpu, Engine, Executable, Isa, Machine, Precision};

fn has_jit(isa: Isa) -> bool {
    matches!(isa, Isa::Avx2 | Isa::Avx512)
}

fn machine(engine: Engine, isa: Isa, threads: usize) -> Arc<Machine> {
    Arc::new(Machine::new(engine, Cpu::with_isa(isa), Precision::F32, threads))
}

fn native_machines(threads: usize) -> impl Iterator<Item = Arc<Machine>> {
    Isa::available()
        .flat_map(move |isa| [Engine::Strips, Engine::Jit].map(|engine| machine(engine, isa, threads)))
}

fn program(text: &str) -> Verified {
    let program =
        eggfuse_ir::parse(text, "nest.mlir", DIALECTS).and_then(|module| Program::read(&module.functions[0]));
    program.unwrap_or_else(|error| panic!("{}", error.render("nest.mlir", text)))
}

/// The kernel of a function's first step.
fn compile_with(compiler: &mut Compiler, text: &str) -> Kernel {
    let program = program(text);
    compiler.compile(program.steps[0].work.body().unwrap().0, &|id| program.buffers[id].ty.elem())
}

fn compile(text: &str, isa: Isa) -> Kernel {
    compile_with(&mut Compiler::new(isa, true), text)
}

/// Runs a lowered function, with outputs that start as copies of `outputs`.
fn run(machine: &Arc<Machine>, text: &str, inputs: &[Tensor], outputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let executable = Executable::load(program(text), &NoWeights, Arc::clone(machine))?;
    let mut results: Vec<Vec<u8>> = outputs.iter().map(|output| output.data().to_vec()).collect();
    let mut call = executable
        .accept(inputs.iter().map(Tensor::view))?
        .fit(inputs.iter().map(|input| &input.data()[..]), None)?;
    call.run(inputs.iter().map(|input| &input.data()[..]), results.iter_mut().map(Vec::as_mut_slice), None)?;
    outputs
        .iter()
        .zip(results)
        .map(|(like, data)| Ok(Tensor::new(like.elem(), like.sizes(), data)?))
        .collect()
}

/// Bit for bit, but that any NaN is as good as another.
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
