//! Work on weights alone runs once, at load.

use eggfuse::{Backend, Model, Options, Precision, Tensor};
use eggfuse_dialects::loops::Work;

use crate::models::{assert_close, compile, floats, parse, run_model, uniform};

/// Lowers without folding constants first, so that these stand for weights.
fn lowered(text: &str, options: &Options) -> Model {
    let mut module = parse(text);
    module.run_passes("lower").unwrap();
    Model::from_module(&module, options).unwrap()
}

/// A call runs the `expected` steps, and agrees with the reference.
#[track_caller]
fn assert_steps(body: &str, expected: &[&str]) {
    let text = format!(
        "func @main(%x: tensor<n x 2 x 2 x f32>) {{
          %a = prim.constant {{value = [0.5, -1.0, 2.0, 0.25]}} : tensor<2 x 2 x f32>
          %b = prim.constant {{value = [2.0, 3.0, -4.0, 1.5]}} : tensor<2 x 2 x f32>
          {body}
          return %y
        }}"
    );
    let x = uniform(&[3, 2, 2], 0);
    let reference = run_model(&compile(&text, Backend::Reference), &[("x", &x)]).unwrap();
    for backend in [Backend::Native, Backend::Interp] {
        let model = lowered(&text, &Options::new().backend(backend));
        assert_close(floats(&run_model(&model, &[("x", &x)]).unwrap()[0]), floats(&reference[0]), body);
    }
    let module = eggfuse_ir::parse(&text, "test", eggfuse_dialects::DIALECTS).unwrap();
    let program = eggfuse_lower::lower(&module.functions[0], &Default::default()).unwrap();
    let in_calls = program.steps.iter().filter(|step| !step.work.runs_at_load(&program.buffers));
    let names =
        in_calls.map(|step| if let Work::Kernel(call) = &step.work { call.def.op.name } else { "loop.nest" });
    assert_eq!(names.collect::<Vec<_>>(), expected, "{body}");
}

#[test]
fn every_kernel_runs_at_load() {
    for constant in [
        "%w = prim.matmul %a, %b",
        "%w = nn.attention %a, %b, %b {scale = 1.0}",
        "%w, %at = prim.top_k %b {k = 2}",
    ] {
        assert_steps(&format!("{constant} %y = prim.matmul %x, %w"), &["loop.matmul"]);
    }
}

#[test]
fn weights_that_are_expanded_to_the_batch_are_still_weights() {
    assert_steps(
        "%copies = prim.broadcast %a : tensor<n x 2 x 2 x f32>
         %change = prim.matmul %copies, %b
         %w = prim.add %a, %change
         %y = prim.matmul %x, %w",
        &["loop.matmul"],
    );
}

#[test]
fn a_call_takes_no_part_in_a_product_at_load() {
    // The first could be its epilogue, and the second shares its left-hand side and its shape.
    assert_steps(
        "%w = prim.matmul %a, %b
         %first = prim.slice %x {axis = 0, start = 0, size = 1}
         %y = prim.mul %w, %first",
        &["loop.nest"],
    );
    assert_steps("%w = prim.matmul %a, %b %y = prim.matmul %a, %w", &["loop.matmul"]);
}

/// `w + a b` is `[1 + 2^-12, 1]` if nothing rounds `b`, and the product with it shows whether it was packed.
#[test]
fn a_lower_precision_rounds_only_the_finished_weight() {
    let views = [
        "%merged = prim.reshape %sum : tensor<1 x 2 x f32>",
        "%merged = prim.reshape %sum : tensor<1 x 1 x 1 x 2 x f32>",
        "%column = prim.reshape %sum : tensor<1 x 2 x 1 x f32>
         %merged = prim.transpose %column {perm = [0, 2, 1]}",
    ];
    for view in views {
        let text = format!(
            "func @main(%x: tensor<n x 1 x 1 x f32>) {{
              %w = prim.constant {{value = [-1023.999755859375, -1024.0]}} : tensor<1 x 2 x f32>
              %a = prim.constant {{value = [1.0]}} : tensor<1 x 1 x f32>
              %b = prim.constant {{value = [1025.0, 1025.0]}} : tensor<1 x 2 x f32>
              %change = prim.matmul %a, %b
              %sum = prim.add %w, %change
              {view}
              %y = prim.matmul %x, %merged
              return %y
            }}"
        );
        let x = Tensor::new(&[1, 1, 1], &[1f32]).unwrap();
        for (precision, first) in [(Precision::F32, 1.0 + 1.0 / 4096.0), (Precision::Bf16, 1.0)] {
            let outputs = run_model(&lowered(&text, &Options::new().precision(precision)), &[("x", &x)]);
            assert_eq!(floats(&outputs.unwrap()[0]), [first, 1.0], "{view}");
        }
    }
}
