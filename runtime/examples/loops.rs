//! Times fused loops on the JIT and on the strip executor, on one thread.
//!
//!     cargo run --release -p eggfuse-runtime --example loops [ROWS [COLUMNS]]
//!     cargo run --release -p eggfuse-runtime --example loops dump NAME > NAME.bin

use std::error::Error;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eggfuse_dialects::DIALECTS;
use eggfuse_dialects::loops::Verified;
use eggfuse_ir::{NoWeights, Tensor};
use eggfuse_runtime::codegen::{Compiler, Kernel};
use eggfuse_runtime::{Cpu, Engine, Executable, Isa, Machine, Precision};

/// Each computes `%y` from the matrices `%x` and `%u` and the row `%w`. `T` is a matrix's type.
const CASES: &[(&str, &str, &str)] = &[
    ("bias_residual", "f32", "%0 = prim.add %x, %w : T  %y = prim.add %0, %u : T"),
    ("bias_gelu", "f32", "%0 = prim.add %x, %w : T  %y = nn.gelu %0 : T"),
    ("swiglu", "f32", "%y = nn.swiglu %x, %u : T"),
    ("swiglu_bf16", "bf16", "%y = nn.swiglu %x, %u : T"),
    (
        "add_rms_norm",
        "f32",
        "%0 = prim.add %x, %u : T  %y = nn.rms_norm %0, %w {axes = [1], epsilon = 1e-6} : T",
    ),
    (
        "add_layer_norm",
        "f32",
        "%0 = prim.add %x, %u : T  %y = nn.layer_norm %0, %w, %w {axes = [1], epsilon = 1e-6} : T",
    ),
    ("softmax", "f32", "%y = nn.softmax %x {axis = 1} : T"),
    ("rope", "f32", "%y = nn.rope %x, %w, %w : T"),
    ("rope_interleaved", "f32", "%y = nn.rope %x, %w, %w {interleaved = true} : T"),
    (
        "custom",
        "f32",
        "%0 = prim.exp %x : T  %1 = prim.log %0 : T  %2 = prim.tanh %1 : T  %3 = prim.sin %x : T  %y = prim.mul %2, %3 : T",
    ),
    ("int64_mul_add", "i64", "%0 = prim.mul %x, %u : T  %y = prim.add %0, %w : T"),
    (
        "causal_softmax",
        "f32",
        "%i = prim.iota {size = ROWS}  %query = prim.reshape %i : tensor<ROWS x 1 x i64>
         %key = prim.iota {size = COLUMNS}  %is_seen = prim.le %key, %query
         %0 = prim.select %is_seen, %x, %w : T  %y = nn.softmax %0 {axis = 1} : T",
    ),
];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let isa = Cpu::detect()?.isa;
    if let [command, name] = &args[..]
        && command == "dump"
    {
        let case = CASES.iter().find(|case| case.0 == name).ok_or("there is no such case")?;
        let kernel = compile(&lower(case, [128, 3072])?, isa).remove(0);
        return Ok(std::io::stdout().write_all(kernel.machine_code().ok_or("there is no JIT for this CPU")?)?);
    }
    let size = |at: usize, default| args.get(at).map_or(Ok(default), |text| text.parse());
    let sizes = [size(0, 128)?, size(1, 3072)?];
    println!("{isa}, {sizes:?}, best time in µs\n{:18}{:>10}{:>10}{:>10}", "", "compile", "JIT", "strips");
    for case in CASES {
        let program = lower(case, sizes)?;
        let compiling = best_micros(|| drop(compile(&program, isa)));
        let [jit, strips] = [Engine::Jit, Engine::Strips].map(|engine| time(&program, engine, isa));
        println!("{:18}{compiling:10.1}{:10.1}{:10.1}", case.0, jit?, strips?);
    }
    Ok(())
}

fn lower(&(name, elem, body): &(&str, &str, &str), [rows, columns]: [usize; 2]) -> Result<Verified> {
    let body = body.replace("ROWS", &rows.to_string()).replace("COLUMNS", &columns.to_string());
    let text =
        format!("func.func @main(%x: T, %u: T, %w: tensor<{columns} x {elem}>) -> T {{ {body} return %y }}");
    let module = eggfuse_ir::parse(
        &text.replace('T', &format!("tensor<{rows} x {columns} x {elem}>")),
        name,
        DIALECTS,
    )?;
    Ok(eggfuse_lower::lower(&module.functions[0], &Default::default())?)
}

fn compile(program: &Verified, isa: Isa) -> Vec<Kernel> {
    let (mut compiler, bodies) =
        (Compiler::new(isa, true), program.steps.iter().filter_map(|step| step.work.body()));
    bodies.map(|(body, _)| compiler.compile(body, &|id| program.buffers[id].ty.elem())).collect()
}

fn time(program: &Verified, engine: Engine, isa: Isa) -> Result<f64> {
    let machine = Arc::new(Machine::new(engine, Cpu::with_isa(isa), Precision::F32, 1));
    let executable = Executable::load(program.clone(), &NoWeights, machine)?;
    let inputs = program.signature.typed_params().map(|(_, ty)| {
        Tensor::from_fn(ty.elem(), &ty.sizes(&Default::default())?, |at| 3.0 * (at as f64).sin())
    });
    let inputs = inputs.collect::<std::result::Result<Vec<_>, _>>()?;
    let mut call = executable
        .accept(inputs.iter().map(Tensor::view))?
        .fit(inputs.iter().map(|input| &input.data()[..]), None)?;
    // On cache lines, as in the arena.
    let mut buffers: Vec<Vec<u8>> =
        inputs.iter().chain(&inputs[..1]).map(|input| vec![0; input.data().len() + 64]).collect();
    let mut aligned: Vec<&mut [u8]> = Vec::new();
    for (buffer, input) in buffers.iter_mut().zip(inputs.iter().cycle()) {
        let start = buffer.as_ptr().align_offset(64);
        aligned.push_mut(&mut buffer[start..][..input.data().len()]).copy_from_slice(input.data());
    }
    let (output, inputs) = aligned.split_last_mut().expect("there is an output");
    let mut run = || call.run(inputs.iter().map(|input| &**input), [&mut **output].into_iter(), None);
    run()?;
    Ok(best_micros(|| run().expect("it ran before")))
}

fn best_micros(mut work: impl FnMut()) -> f64 {
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while start.elapsed() < Duration::from_millis(60) {
        let before = Instant::now();
        work();
        best = best.min(before.elapsed());
    }
    best.as_secs_f64() * 1e6
}
