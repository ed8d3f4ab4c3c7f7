//! The library as an embedder uses it.

use eggfuse::{Backend, DType, Dimension, ErrorKind, Model, Options, Tensor};

use crate::models::{compile, inputs_for, run_model, uniform};
use crate::support::root;

const ADD: &str =
    "func @main(%a: tensor<n x 2 x f32>, %b: tensor<n x 2 x f32>) { %y = prim.add %a, %b return %y }";

#[test]
fn a_model_describes_its_inputs_and_outputs() {
    let model = compile(ADD, Backend::Native);
    let input = &model.inputs()[1];
    let output = &model.outputs()[0];
    assert_eq!((input.name(), input.dtype(), output.name()), ("b", DType::F32, "y"));
    assert_eq!(output.shape().unwrap(), [Dimension::Symbolic("n".into()), Dimension::Fixed(2)]);
}

#[test]
fn an_input_that_does_not_fit_is_named() {
    let model = compile(ADD, Backend::Native);
    let good = uniform(&[3, 2], 0);
    let integers = Tensor::zeros(DType::I64, &[3, 2]).unwrap();
    let cases: [(&[(&str, &Tensor)], &str); 6] = [
        (&[("a", &good)], r#"input "b": expected float32[n, 2], found nothing"#),
        (&[("a", &good), ("b", &uniform(&[3], 0))], r#"input "b": expected float32[n, 2], found float32[3]"#),
        (&[("b", &good), ("a", &integers)], r#"input "a": expected float32[n, 2], found int64[3, 2]"#),
        (&[("a", &good), ("b", &uniform(&[4, 2], 0))], "where n is 3"),
        (&[("a", &good), ("b", &good), ("c", &good)], r#"expected the inputs ["a", "b"], found "c""#),
        (&[("a", &good), ("b", &good), ("a", &good)], "expected each of the 2 inputs once"),
    ];
    for (inputs, message) in cases {
        let error = run_model(&model, inputs).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(message), "{error}");
    }
}

#[test]
fn a_place_of_the_wrong_shape_is_refused() {
    let model = compile(ADD, Backend::Native);
    let x = uniform(&[3, 2], 0);
    let mut y = uniform(&[2, 3], 0);
    let error = model.run_into(&[("a", x.view()), ("b", x.view())], &mut [y.view_mut()]).unwrap_err();
    assert_eq!(error.to_string(), r#"output "y": expected float32[3, 2], found float32[2, 3]"#);
}

#[test]
fn eight_threads_with_mixed_shapes_get_the_bits_that_one_gets() {
    let load = |threads| {
        Model::load_with(root().join("examples/llama_block.mlir"), &Options::new().threads(threads))
    };
    let (alone, shared) = (load(1).unwrap(), load(3).unwrap());
    let cases = [1, 5, 33, 70].map(|size| {
        let inputs = inputs_for(&alone, size);
        (run_model(&alone, &inputs).unwrap(), inputs)
    });
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (shared, cases) = (&shared, &cases);
            scope.spawn(move || {
                for (expected, inputs) in cases.iter().cycle().skip(thread).take(6) {
                    assert!(run_model(shared, inputs).unwrap() == *expected);
                }
            });
        }
    });
}

#[test]
fn a_run_writes_all_over_a_dropped_output_and_never_over_a_live_one() {
    let text = "func @main(%x: tensor<n x f32>) {
        %zeros = prim.constant {value = 0.0} : tensor<5000 x f32>
        %y = prim.concat %zeros, %x {axis = 0}
        return %y
    }";
    let model = compile(text, Backend::Native);
    let run = |x: &[f32]| {
        let output = run_model(&model, &[("x", Tensor::new(&[x.len()], x).unwrap())]).unwrap().remove(0);
        assert!(output.as_slice::<f32>().unwrap() == [&[0.0; 5000], x].concat());
        output
    };
    let (live, mut dropped) = (run(&[1.0]), run(&[2.0]));
    let address = dropped.as_bytes().as_ptr();
    dropped.as_bytes_mut().fill(0xff);
    drop(dropped);
    // This would take the memory, had it gone back to the allocator.
    let _rival = live.clone();
    assert_eq!(run(&[3.0]).as_bytes().as_ptr(), address);
    run(&[4.0, 5.0]);
    assert_eq!(live.as_slice::<f32>().unwrap()[5000], 1.0);
}
