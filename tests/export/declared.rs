//! Declared ops, as functions.

use eggfuse::ir::Module;
use eggfuse::{Model, OnnxOptions, OnnxTarget, Options};
use prost::Message;

use super::protos::{graph, model, node};
use super::{assert_agree, decoded, operators, reference, round_trip};
use crate::models::{inputs_for, parse};

fn with_mish() -> Options {
    Options::new().rules_text("mish", "eggfuse-rules 2\nop my.mish(x) = x * tanh(log(1 + exp(x)))").unwrap()
}

fn fused(bytes: &[u8], options: &Options, target: OnnxTarget) -> Vec<u8> {
    let mut module = Module::from_onnx_bytes(bytes).unwrap();
    module.run_passes_with("fuse", options).unwrap();
    module.to_onnx(&OnnxOptions::new().target(target)).unwrap()
}

#[test]
fn onnx_activations_are_opened_only_to_become_part_of_an_op() {
    let nodes =
        ["a = Mish x", "b = Softplus a", "c = Tanh b", "d = Mul a c", "e = Softplus d", "y = HardSwish e"];
    let source =
        model(18, graph(&["x f32 n 4"], nodes.map(node).into(), &["y f32 n 4"]), vec![]).encode_to_vec();
    let load = |bytes: &[u8]| Model::from_onnx_bytes(bytes, &reference()).unwrap();
    for target in [OnnxTarget::Standard, OnnxTarget::OnnxRuntime] {
        let export = fused(&source, &with_mish(), target);
        assert_eq!(operators(&export), ["mish", "mish", "Softplus", "HardSwish"]);
        let [function] = &decoded(&export).functions[..] else { panic!("expected one function") };
        assert_eq!((&*function.domain, &*function.name), ("my", "mish"));
        assert_agree(&load(&source), &load(&export), &inputs_for(&load(&source), 3));
        assert_eq!(operators(&fused(&export, &with_mish(), target)), operators(&export));
    }
    let without = fused(&source, &with_mish().fusion("my.mish", false), OnnxTarget::Standard);
    assert_eq!(operators(&without), ["Mish", "Softplus", "Tanh", "Mul", "Softplus", "HardSwish"]);
}

#[test]
fn one_function_serves_for_all_attributes() {
    let module = parse(
        r#"op "com.acme.norm(x; eps) = rms_norm(x, epsilon = eps) - reduce_sum(x) * eps"
           func @main(%x: tensor<n x 4 x f32>) {
             %a = com.acme.norm %x {axes = [1], eps = 0.5}
             %y = com.acme.norm %a {axes = [0], eps = 0.125}
             return %y
           }"#,
    );
    for opset in [12, 13, 18] {
        let export = round_trip(&module, &OnnxOptions::new().opset(opset));
        assert_eq!(operators(&export), ["norm", "norm"]);
        let [function] = &decoded(&export).functions[..] else { panic!("expected one function") };
        assert_eq!(
            (&*function.domain, &function.attribute[..]),
            ("com.acme", &["eps".into(), "axes".into()][..])
        );
    }
    let (_, report) = module.to_onnx_with_report(&OnnxOptions::new().opset(11)).unwrap();
    assert!(report.notes()[0].starts_with("expanded: 2 com.acme.norm, since"), "{report}");
}

#[test]
fn an_op_has_a_function_for_each_body() {
    let module = parse(
        r#"op "my.half(x) = sin(slice(x, axis = 0, start = 0, size = size(x, 0) / 2))"
           op "my.cos(x) = cos(x)"
           func @main(%x: tensor<n x 4 x f32>) {
             %both = prim.concat %x, %x {axis = 0}
             %a = my.half %both
             %b = my.cos %a
             %wide = prim.cast %b : tensor<n x 4 x f16>
             %c = my.cos %wide
             %y = prim.cast %c : tensor<n x 4 x f32>
             return %y
           }"#,
    );
    let export = round_trip(&module, &OnnxOptions::new());
    assert_eq!(operators(&export), ["Concat", "half", "cos", "Cast", "cos_2", "Cast"]);
}
