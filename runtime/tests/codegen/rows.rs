//! What random nests rarely reach: errors, sharing, spills, and values that wait in an output.

use std::fmt::Write;

use eggfuse_ir::{Elem, Tensor};
use eggfuse_runtime::codegen::Compiler;
use eggfuse_runtime::{Engine, Isa};

use super::{compile_with, has_jit, machine, native_machines, run};

/// A function from `%x` to `%y`, with one nest over their rows. `ROW` stands for a plain access.
fn rows_function(body: &str) -> String {
    let ty = "buffer<rows x columns x f32>";
    let body = body.replace("ROW", "{strides = [columns, 1]}");
    format!(
        "func.func @main(%x: {ty}) -> {ty} {{
           %y = loop.output : {ty}
           loop.nest {{extents = [rows, columns], tile = 1024}} {{ {body} }}
           return %y
         }}"
    )
}

fn softmax(source: &str) -> String {
    rows_function(&format!(
        r#"%0 = loop.load {source} ROW : f32
           %max = loop.reduce %0 {{kind = "max"}} : f32
           %1 = prim.sub %0, %max : f32
           %2 = prim.exp %1 : f32
           %sum = loop.reduce %2 {{kind = "sum"}} : f32
           %3 = prim.div %2, %sum : f32
           loop.store %3, %y ROW"#
    ))
}

fn waves(rows: usize, columns: usize) -> [Tensor; 1] {
    [Tensor::from_fn(Elem::F32, &[rows, columns], &mut |at| 5.0 * (at as f64).sin()).unwrap()]
}

fn assert_close_to_the_interpreter(text: &str, data: &[Tensor]) {
    let expected = run(&machine(Engine::Interpreter, Isa::Scalar, 1), text, data, data).unwrap();
    for machine in native_machines(2) {
        let got = run(&machine, text, data, data).unwrap();
        for (got, expected) in got[0].iter().zip(expected[0].iter()).map(|(a, b)| (a.to_f64(), b.to_f64())) {
            assert!((got - expected).abs() <= 2e-6 * expected.abs(), "{got} is not {expected}:\n{text}");
        }
    }
}

#[test]
fn softmax_is_right_in_place_and_out_of_it() {
    for (rows, columns) in [(300, 1), (70, 3), (9, 77), (3, 2500)] {
        for source in ["%x", "%y"] {
            assert_close_to_the_interpreter(&softmax(source), &waves(rows, columns));
        }
    }
}

#[test]
fn more_live_values_than_registers_are_spilled() {
    for count in [10, 20, 45, 80] {
        let mut body = "%v0 = loop.load %x ROW : f32\n".to_owned();
        for at in 0..count {
            writeln!(body, "%v{} = prim.{} %v{at}, %v0 : f32", at + 1, ["add", "sub", "add"][at % 3])
                .unwrap();
        }
        writeln!(body, "%s{count} = prim.neg %v{count} : f32").unwrap();
        for at in (0..count).rev() {
            writeln!(body, "%s{at} = prim.sub %v{at}, %s{} : f32", at + 1).unwrap();
        }
        let text = rows_function(&(body + "loop.store %s0, %y ROW"));
        assert!(
            Isa::available().all(|isa| super::compile(&text, isa).machine_code().is_some() == has_jit(isa))
        );
        assert_close_to_the_interpreter(&text, &waves(3, 101));
    }
}

#[test]
fn bits_do_not_depend_on_the_thread_count() {
    let (text, data) = (softmax("%x"), waves(200, 1000));
    for (one, several) in native_machines(1).zip(native_machines(3)) {
        let [one, several] = [one, several].map(|machine| run(&machine, &text, &data, &data).unwrap());
        assert!(one[0].data() == several[0].data());
    }
}

#[test]
fn bodies_that_differ_only_in_their_strides_share_machine_code() {
    for isa in Isa::available().filter(|&isa| has_jit(isa)) {
        let mut compiler = Compiler::new(isa, true);
        let texts = [
            softmax("%x"),
            softmax("%x").replace("[columns, 1]", "[2*columns, 1]"),
            softmax("%x").replace("exp", "erf"),
        ];
        let kernels = texts.map(|text| compile_with(&mut compiler, &text));
        let [first, second, other] = kernels.each_ref().map(|kernel| kernel.machine_code().unwrap().as_ptr());
        assert!(first == second && first != other);
    }
}

#[test]
fn the_first_index_out_of_range_is_reported_with_its_place() {
    let text = "func.func @main(%table: buffer<10 x 8 x f32>, %ids: buffer<n x i64>) -> buffer<n x 8 x f32> {
      %y = loop.output : buffer<n x 8 x f32>
      loop.nest {extents = [n, 8], tile = 64} {
        %0 = loop.load %ids {strides = [1, 0]} : i64
        %1 = prim.check_index %0 {size = 10} : i64
        %2 = loop.load %table, %1 {strides = [0, 1], index_stride = 8} : f32
        loop.store %2, %y {strides = [8, 1]}
      }
      return %y
    }";
    let id = |at: usize| if at < 9_000 { at as i64 % 20 - 10 } else { -(at as i64) };
    let inputs = [waves(10, 8)[0].clone(), Tensor::from_fn(Elem::I64, &[20_000], &mut |at| id(at)).unwrap()];
    for machine in native_machines(2) {
        let error = run(&machine, text, &inputs, &waves(20_000, 8)).unwrap_err().to_string();
        assert!(error.starts_with("nest.mlir:5:"), "{error}");
        assert!(error.ends_with("index -9000 is out of range for an axis of size 10"), "{error}");
    }
}

#[test]
fn a_gather_checks_every_lane_of_a_row_and_none_past_it() {
    let text = "func.func @main(%table: buffer<size x f32>, %ids: buffer<n x i64>) -> buffer<n x f32> {
      %y = loop.output : buffer<n x f32>
      loop.nest {extents = [n]} {
        %0 = loop.load %ids {strides = [1]} : i64
        %one = prim.constant {value = 1} : i64
        %1 = prim.sub %one, %0 : i64
        %2 = prim.check_index %1 {size = size} : i64
        %3 = loop.load %table, %2 {strides = [0], index_stride = 1} : f32
        loop.store %3, %y {strides = [1]}
      }
      return %y
    }";
    // The index is `1 - id`, so the zeros that lanes past the row's end hold would be out of range.
    const COUNT: usize = 87;
    let floats = |count| Tensor::from_fn(Elem::F32, &[count], |_| 1.0).unwrap();
    for machine in native_machines(1) {
        let error = |size: usize, first_wrong: usize| {
            let ids = Tensor::from_fn(Elem::I64, &[COUNT], |at| {
                if at < first_wrong { 1 } else { (at as i64 + 3) << 40 }
            });
            run(&machine, text, &[floats(size), ids.unwrap()], &[floats(COUNT)])
                .err()
                .map(|error| error.to_string())
        };
        assert_eq!(error(1, COUNT), None);
        assert!(error(0, COUNT).unwrap().ends_with("index 0 is out of range for an axis of size 0"));
        for first_wrong in 0..COUNT {
            let expected = format!("index {} is out of range", 1 - ((first_wrong as i64 + 3) << 40));
            assert!(error(1, first_wrong).unwrap().contains(&expected), "{expected}");
        }
    }
}
