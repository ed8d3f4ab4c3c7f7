//! The three back ends agree with each other, and with values worked out without eggfuse.

use eggfuse::{Backend, Tensor};

use crate::models::{BACKENDS, assert_close, compile, floats, run_model, uniform};
use crate::support::{EGGFUSE, examples, ir_opt, root, run};

fn on_every_backend(text: &str, inputs: &[(&str, &Tensor)], expected: &[f32]) {
    for backend in BACKENDS {
        let outputs = run_model(&compile(text, backend), inputs).unwrap();
        assert_close(outputs[0].as_slice().unwrap(), expected, &backend.to_string());
    }
}

#[test]
fn every_example_and_lowering_test_passes_the_check() {
    let lowering =
        std::fs::read_dir(root().join("tests/ir/lower")).unwrap().map(|entry| entry.unwrap().path());
    for path in examples().into_iter().chain(lowering.filter(|path| path.extension().unwrap() == "mlir")) {
        for backend in ["native", "interp"] {
            let printed = run(EGGFUSE, &["run", path.to_str().unwrap(), "--check", "--backend", backend], "");
            assert_eq!(printed.code, 0, "{} on {backend}: {}", path.display(), printed.stderr);
            assert!(printed.stdout.contains("check: agrees"));
        }
    }
}

#[test]
fn printed_ir_runs_the_same_at_every_level() {
    let folder = tempfile::tempdir().unwrap();
    let output_of = |flags: &[&str]| {
        let (file, out) = (folder.path().join("block.mlir"), folder.path().to_str().unwrap());
        std::fs::write(&file, ir_opt(&[&["examples/llama_block.mlir"], flags].concat(), "").success())
            .unwrap();
        run(EGGFUSE, &["run", file.to_str().unwrap(), "--dim", "sequence=5", "--output-dir", out], "")
            .success();
        let arrays = eggfuse_formats::arrays::read(&folder.path().join("output_0.npy")).unwrap();
        arrays[0].1.iter().map(|value| value.to_f32()).collect::<Vec<_>>()
    };
    let expected = output_of(&[]);
    for flags in [&["--fuse"][..], &["--convert-to-loops"], &["--lower"], &["--fuse", "--lower"]] {
        assert_close(&output_of(flags), &expected, &flags.join(" "));
    }
}

#[test]
fn a_linear_layer_matches_plain_loops_at_every_row_count() {
    const TEXT: &str =
        "func @main(%x: tensor<n x 70 x f32>, %w: tensor<70 x 83 x f32>, %b: tensor<83 x f32>) {
        %product = prim.matmul %x, %w
        %sum = prim.add %product, %b
        %y = prim.tanh %sum
        return %y
    }";
    let (w, b) = (uniform(&[70, 83], 1), uniform(&[83], 2));
    // One model for all the shapes, so that each run starts from the plan of the one before.
    for model in BACKENDS.map(|backend| compile(TEXT, backend)) {
        for n in [7, 1, 0, 300, 7] {
            let x = uniform(&[n, 70], 3);
            let dot = |i: usize, j: usize| {
                (0..70).map(|k| floats(&x)[i * 70 + k] * floats(&w)[k * 83 + j]).sum::<f32>()
            };
            let expected: Vec<_> =
                (0..n * 83).map(|at| (dot(at / 83, at % 83) + floats(&b)[at % 83]).tanh()).collect();
            let outputs = run_model(&model, &[("x", &x), ("w", &w), ("b", &b)]).unwrap();
            assert_close(floats(&outputs[0]), &expected, &format!("{n} rows"));
        }
    }
}

#[test]
fn products_of_different_widths_give_the_same_bits_together_as_apart() {
    let text = |results: &str| {
        format!(
            "func @main(%x: tensor<n x 70 x f32>, %w: tensor<70 x 200 x f32>, %u: tensor<70 x m x f32>) {{
              %a = prim.matmul %x, %w
              %product = prim.matmul %x, %u
              %b = prim.tanh %product
              return {results}
            }}"
        )
    };
    assert_eq!(ir_opt(&["--lower"], text("%a, %b")).success().matches("loop.matmul").count(), 1);
    let models = ["%a, %b", "%a", "%b"].map(|results| compile(&text(results), Backend::Native));
    for (n, m) in [(1, 83), (300, 7), (5, 0), (0, 5), (30, 200), (30, 500)] {
        let inputs =
            [("x", uniform(&[n, 70], 0)), ("w", uniform(&[70, 200], 1)), ("u", uniform(&[70, m], 2))];
        let [both, a, b] = models.each_ref().map(|model| run_model(model, &inputs).unwrap());
        assert_eq!([floats(&both[0]), floats(&both[1])], [floats(&a[0]), floats(&b[0])], "{n} x {m}");
    }
}

#[test]
fn layer_norm_matches_its_formula() {
    let text = "func @main(%x: tensor<2 x 4 x f32>) { %y = nn.layer_norm %x {axes = [1], epsilon = 0.75} return %y }";
    let x = Tensor::new(&[2, 4], &[1.0f32, 3.0, 1.0, 0.0, 1e4, 1e4, 1e4, 1e4]).unwrap();
    let deviation = (1.1875f32 + 0.75).sqrt();
    on_every_backend(
        text,
        &[("x", &x)],
        &[-0.25, 1.75, -0.25, -1.25, 0.0, 0.0, 0.0, 0.0].map(|x| x / deviation),
    );
}

#[test]
fn all_readers_of_a_16_bit_value_see_the_same_number() {
    let text = "func @main(%x: tensor<n x f32>) {
        %narrow = prim.cast %x : tensor<n x f16>
        %square = prim.mul %narrow, %narrow
        %normal = nn.layer_norm %square {axes = [0], epsilon = 1e-6}
        %y = prim.cast %normal : tensor<n x f32>
        return %y
    }";
    on_every_backend(text, &[("x", &Tensor::new(&[1], &[1.6377f32]).unwrap())], &[0.0]);
}

#[test]
fn an_einsum_over_nothing_is_zero_whatever_its_other_operands_hold() {
    let text = r#"func @main(%a: tensor<1 x f32>, %b: tensor<n x f32>) {
        %y = prim.einsum %a, %b {equation = "i,j->i"}
        return %y
    }"#;
    on_every_backend(
        text,
        &[("a", &Tensor::new(&[1], &[f32::NAN]).unwrap()), ("b", &uniform(&[0], 0))],
        &[0.0],
    );
}

#[test]
fn causal_attention_matches_its_formula() {
    let text = "func @main(%q: tensor<2 x 1 x f32>, %k: tensor<2 x 1 x f32>, %v: tensor<2 x 1 x f32>) {
        %y = nn.attention %q, %k, %v {scale = 0.5, causal = 0}
        return %y
    }";
    let [q, k, v] =
        [[1.0, 2.0], [0.0, 3f32.ln()], [4.0, 8.0]].map(|values| Tensor::new(&[2, 1], &values).unwrap());
    on_every_backend(text, &[("q", &q), ("k", &k), ("v", &v)], &[4.0, 0.25 * 4.0 + 0.75 * 8.0]);
}

#[test]
fn a_tied_output_is_its_parameter_updated() {
    let text = "func @main(%cache: tensor<4 x f32>, %new: tensor<n x f32>, %at: tensor<i64> {binds = at})
        -> (tensor<4 x f32> {tied = %cache}) {
        %updated = prim.update_slice %cache, %new {axis = 0, start = at}
        return %updated
    }";
    let (cache, new) = (Tensor::new(&[4], &[1f32; 4]).unwrap(), Tensor::new(&[2], &[5f32, 6.0]).unwrap());
    let [inside, outside] = [1i64, 3].map(|at| Tensor::new(&[], &[at]).unwrap());
    on_every_backend(text, &[("cache", &cache), ("new", &new), ("at", &inside)], &[1.0, 5.0, 6.0, 1.0]);
    for backend in BACKENDS {
        assert!(
            run_model(&compile(text, backend), &[("cache", &cache), ("new", &new), ("at", &outside)])
                .is_err()
        );
    }
}

#[test]
fn only_the_branch_that_is_taken_runs() {
    let text = "func @main(%flag: tensor<i1>, %x: tensor<2 x f32>, %indices: tensor<2 x i64>) {
        %y = prim.if %flag : tensor<2 x f32> () {
          %taken = prim.gather %x, %indices {axis = 0}
          yield %taken
        } () {
          %negated = prim.neg %x
          yield %negated
        }
        return %y
    }";
    let (x, indices) = (Tensor::new(&[2], &[1f32, 2.0]).unwrap(), Tensor::new(&[2], &[0i64, 7]).unwrap());
    let [no, yes] = [false, true].map(|flag| Tensor::new(&[], &[flag]).unwrap());
    on_every_backend(text, &[("flag", &no), ("x", &x), ("indices", &indices)], &[-1.0, -2.0]);
    for backend in BACKENDS {
        let error = run_model(&compile(text, backend), &[("flag", &yes), ("x", &x), ("indices", &indices)])
            .unwrap_err();
        assert!(
            error.to_string().starts_with("<text>:3:") && error.to_string().contains('7'),
            "{backend}: {error}"
        );
    }
}

#[test]
fn a_bad_constant_index_does_no_harm_in_a_branch_that_is_not_taken() {
    let text = "func @main(%flag: tensor<i1>, %x: tensor<2 x 2 x f32>) {
        %y = prim.if %flag : tensor<2 x 2 x f32> () {
          %table = prim.constant {value = [1.0, 2.0, 3.0, 4.0]} : tensor<2 x 2 x f32>
          %indices = prim.constant {value = [0, 7]} : tensor<2 x i64>
          %rows = prim.gather %table, %indices {axis = 0}
          %product = prim.matmul %x, %rows
          yield %product
        } () {
          yield %x
        }
        return %y
    }";
    let (no, x) = (Tensor::new(&[], &[false]).unwrap(), uniform(&[2, 2], 0));
    on_every_backend(text, &[("flag", &no), ("x", &x)], floats(&x));
}

#[test]
fn a_causal_offset_past_every_key_hides_none() {
    let attend = |causal: &str| {
        let text = format!(
            "func @main(%x: tensor<2 x 2 x f32>) {{ %y = nn.attention %x, %x, %x {{scale = 1.0{causal}}} return %y }}"
        );
        let x = Tensor::new(&[2, 2], &[1f32, 0.0, 0.5, 2.0]).unwrap();
        floats(&run_model(&compile(&text, Backend::Reference), &[("x", &x)]).unwrap()[0]).to_vec()
    };
    assert_eq!(attend(", causal = 9223372036854775807"), attend(""));
}

#[test]
fn parts_of_symbolic_size_fill_an_axis_of_one() {
    let text = "func @main(%x: tensor<2 x n x f32>, %y: tensor<2 x 1 x f32>) {
        %first = prim.slice %x {axis = 1, start = 0, size = min(n, 1)}
        %rest = prim.slice %y {axis = 1, start = 0, size = 1 - min(n, 1)}
        %joined = prim.concat %first, %rest {axis = 1}
        return %joined
    }";
    let y = Tensor::new(&[2, 1], &[5f32, 6.0]).unwrap();
    for (x, expected) in [(&[][..], [5.0, 6.0]), (&[1f32, 2.0, 3.0, 4.0], [1.0, 3.0])] {
        let x = Tensor::new(&[2, x.len() / 2], x).unwrap();
        on_every_backend(text, &[("x", &x), ("y", &y)], &expected);
    }
}
