//! Large inputs run, and those past a limit are refused.

use std::fmt::Write;

use eggfuse::{Backend, Model, Options, Tensor, ir};

use crate::models::{compile, floats, run_model};
use crate::support::{EGGFUSE, ir_opt, run};

#[test]
fn a_long_chain_needs_no_deep_stack() {
    const LENGTH: usize = 10_000;
    let mut text = "func @main(%v0: tensor<n x f32>, %one: tensor<n x f32>) {\n".to_owned();
    for index in 0..LENGTH {
        let op = if index % 2 == 0 { "add" } else { "max" };
        writeln!(text, "%v{} = prim.{op} %v{index}, %one", index + 1).unwrap();
    }
    text += &format!("return %v{LENGTH} }}");
    let (zero, one) = (Tensor::new(&[1], &[0f32]).unwrap(), Tensor::new(&[1], &[1f32]).unwrap());
    let run = move || run_model(&compile(&text, Backend::Native), &[("v0", &zero), ("one", &one)]).unwrap();
    let outputs = std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
    assert_eq!(floats(&outputs[0]), [(LENGTH / 2) as f32]);
}

#[test]
fn deep_nesting_and_huge_tensors_are_refused() {
    let nested = format!("func @main(%c: tensor<i1>) {{ {}", "prim.if %c {".repeat(100_000));
    ir_opt(&[], nested).fails(1, "nest deeper than the limit of 128");
    ir_opt(&[], "func @main(%x: tensor<1000000000 x 1000000000 x f32>) { return %x }")
        .fails(1, "limit of 64 GiB");
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_that_needs_more_memory_than_there_is_is_refused() {
    // A thousand outputs of 16 GiB each.
    let mut text =
        "func @main(%x: tensor<f32>) { %v0 = prim.broadcast %x : tensor<65536 x 65536 x f32>\n".to_owned();
    (0..1000).for_each(|index| writeln!(text, "%v{} = prim.sin %v{index}", index + 1).unwrap());
    let outputs: Vec<_> = (1..=1000).map(|index| format!("%v{index}")).collect();
    run(EGGFUSE, &["run", "/dev/stdin"], format!("{text} return {} }}", outputs.join(", ")))
        .fails(1, "out of memory");
}

#[test]
fn any_number_of_threads_may_be_asked_for() {
    let module =
        ir::Module::parse("func @main(%x: tensor<2 x 2 x f32>) { %y = prim.matmul %x, %x return %y }");
    let model = Model::from_module(&module.unwrap(), &Options::new().threads(usize::MAX)).unwrap();
    let x = Tensor::new(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    assert_eq!(floats(&run_model(&model, &[("x", &x)]).unwrap()[0]), [7.0, 10.0, 15.0, 22.0]);
}

#[test]
fn too_many_symbols_are_refused() {
    let params: Vec<_> = (0..2049).map(|index| format!("%x{index}: tensor<n{index} x f32>")).collect();
    ir_opt(&[], format!("func @main({}) {{ return %x0 }}", params.join(", "))).fails(1, "limit of 2048");
}
