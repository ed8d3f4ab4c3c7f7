//! The form of each `nn` op.

use eggfuse::ir::Module;
use eggfuse::{Model, OnnxOptions, OnnxTarget, Tensor};
use prost::Message;

use super::protos::{node, port, with_int};
use super::{assert_agree, count, fused, inputs_for, opset_of, parse, reference, round_trip};
use crate::models::{floats, run_model};
use crate::support::root;

/// The standard target, and ONNX Runtime's with and without the newer standard operators.
fn targets() -> [OnnxOptions; 3] {
    let contrib = OnnxOptions::new().target(OnnxTarget::OnnxRuntime);
    [OnnxOptions::new(), contrib.clone(), contrib.opset(17)]
}

/// Checks every target and an old opset, and gives the standard export.
#[track_caller]
fn export(params: &str, body: &str) -> Vec<u8> {
    println!("{body}");
    let module = parse(&format!("func.func @main({params}) {{ {body}  return %y }}"));
    for options in targets().iter().skip(1).chain([&OnnxOptions::new().opset(11)]) {
        round_trip(&module, options);
    }
    round_trip(&module, &OnnxOptions::new())
}

#[test]
fn each_op_has_its_operator_at_the_lowest_opset() {
    let params = "%x: tensor<n x 4 x 6 x f32>, %w: tensor<6 x f32>, %r: tensor<4 x 1 x f32>";
    for (op, operator, opset) in [
        ("gelu %x", "Gelu", 20),
        ("gelu_tanh %x", "Gelu", 20),
        ("quick_gelu %x", "Swish", 24),
        ("silu %x", "Swish", 24),
        ("swiglu %x, %w", "Swish", 24),
        ("geglu %x, %w {activation = \"tanh\"}", "Gelu", 20),
        ("softmax %x {axis = 1}", "Softmax", 14),
        ("layer_norm %x, %w, %w {axes = [2], epsilon = 0.1}", "LayerNormalization", 17),
        ("layer_norm %x, %r, %w {axes = [1], epsilon = 0.1}", "LayerNormalization", 17),
        ("layer_norm %x {axes = [0, 2], epsilon = 0.1}", "LayerNormalization", 17),
        ("rms_norm %x, %r {axes = [2], epsilon = 0.1}", "RMSNormalization", 23),
        ("rms_norm %x, %w {axes = [1, 2], epsilon = 0.1}", "RMSNormalization", 23),
    ] {
        let bytes = export(params, &format!("%y = nn.{op}"));
        assert_eq!((count(&bytes, operator), opset_of(&bytes)), (1, opset), "{op}");
    }
}

#[test]
fn a_scalar_does_not_go_to_fast_gelu() {
    for (ty, expected) in [("n x f32", 1), ("f32", 0)] {
        let module =
            parse(&format!("func.func @main(%x: tensor<{ty}>) {{ %y = nn.gelu_tanh %x return %y }}"));
        for options in &targets()[1..] {
            assert_eq!(count(&round_trip(&module, options), "FastGelu"), expected, "{ty}");
        }
    }
}

#[test]
fn attention_takes_any_rank_and_grouping() {
    for (q, kv, bias) in [
        ("n x 4", "5 x 4", "5"),
        ("4 x n x 4", "2 x 5 x 4", "n x 1"),
        ("n x 1 x 3 x 4", "1 x 2 x n x 4", "n x 1 x 1 x n"),
        ("n x 2 x 4 x 3 x 4", "n x 1 x 2 x 5 x 4", "2 x 1 x 3 x 5"),
    ] {
        let params = format!(
            "%q: tensor<{q} x f32>, %k: tensor<{kv} x f32>, %v: tensor<{kv} x f32>, %b: tensor<{bias} x f32>"
        );
        for rest in ["{", "{causal = 0,", "{causal = -1,", ", %b {causal = 2,", ", %b {zero_rows = \"nan\","]
        {
            let bytes = export(&params, &format!("%y = nn.attention %q, %k, %v {rest} scale = 0.3}}"));
            assert_eq!(count(&bytes, "Attention"), 1);
        }
    }
}

const HEADS: &str = "%x: tensor<1 x 4 x 2 x 2 x f32>, %keys: tensor<1 x 4 x 2 x 2 x f32>, \
                     %values: tensor<1 x 4 x 2 x 2 x f32>, %bias: tensor<4 x 4 x f32>";
const SPLIT: &str = "%q = prim.transpose %x {perm = [0, 2, 1, 3]}  %k = prim.transpose %keys {perm = [0, 2, 1, 3]} \
                     %v = prim.transpose %values {perm = [0, 2, 1, 3]}";

/// Checks an attention over [`HEADS`] once for each change: an input, a range of its elements and their value.
#[track_caller]
fn assert_keeps_meaning(body: &str, changes: &[(usize, std::ops::Range<usize>, f32)]) {
    let module = parse(&format!("func.func @main({HEADS}) {{ {SPLIT} {body}  return %y }}"));
    let source = Model::from_module(&module, &reference()).unwrap();
    for options in targets() {
        let export = Model::from_onnx_bytes(module.to_onnx(&options).unwrap(), &reference()).unwrap();
        for (input, range, value) in changes {
            let mut inputs = inputs_for(&source, 0);
            let mut values = floats(&inputs[*input].1).to_vec();
            values[range.clone()].fill(*value);
            inputs[*input].1 = Tensor::new(inputs[*input].1.shape(), &values).unwrap();
            assert_agree(&source, &export, &inputs);
        }
    }
}

#[test]
fn hidden_rows_and_nans_give_what_they_gave() {
    let changes =
        [(3, 0..4, f32::NEG_INFINITY), (3, 4..6, f32::MIN), (0, 0..1, f32::NAN), (2, 0..1, f32::NAN)];
    for rows in ["", ", zero_rows = \"masked\"", ", zero_rows = \"nan\""] {
        assert_keeps_meaning(&format!("%y = nn.attention %q, %k, %v, %bias {{scale = 0.5{rows}}}"), &changes);
    }
}

#[test]
fn a_mask_that_replaces_scores_still_hides_a_nan() {
    for (shape, operators) in [("4", 1), ("4 x 1", 0)] {
        let body = format!(
            "%keep = prim.constant {{value = [false, true, true, true]}} : tensor<{shape} x i1> \
             %y = nn.attention %q, %k, %v, %bias, %keep {{scale = 0.5}}"
        );
        assert_keeps_meaning(&body, &[(1, 0..4, f32::NAN)]);
        let bytes = export(HEADS, &format!("{SPLIT} {body}"));
        assert_eq!((count(&bytes, "Attention"), count(&bytes, "Softmax")), (operators, 1 - operators));
    }
}

#[test]
fn a_query_that_sees_no_key_may_hold_a_nan() {
    let first_query = [(0, 0..4, f32::NAN)];
    for (keep, causal) in
        [("[false, false, false, false]", ""), ("[false, true, true, true]", ", causal = 0")]
    {
        let body = format!(
            "%keep = prim.constant {{value = {keep}}} : tensor<4 x i1> \
             %y = nn.attention %q, %k, %v, %bias, %keep {{scale = 0.5{causal}}}"
        );
        assert_keeps_meaning(&body, &first_query);
    }
    let late_keys = "%y = nn.attention %q, %k, %v {scale = 0.5, causal = -1, zero_rows = \"masked\"}";
    assert_keeps_meaning(late_keys, &first_query);
}

#[test]
fn an_f16_mask_is_shifted_so_that_its_rows_keep_their_scores() {
    let module = parse(
        "func.func @main(%x: tensor<2 x 4 x f32>, %bias: tensor<2 x 2 x f32>) {
           %q = prim.cast %x : tensor<2 x 4 x f16>
           %mask = prim.cast %bias : tensor<2 x 2 x f16>
           %a = nn.attention %q, %q, %q, %mask {scale = 0.5}
           %y = prim.cast %a : tensor<2 x 4 x f32>
           return %y
         }",
    );
    // The export, with the mask that its `Attention` gets as the output.
    let mut export = super::decoded(&module.to_onnx(&OnnxOptions::new()).unwrap());
    let graph = export.graph.as_mut().unwrap();
    let mask = &graph.node.iter().find(|node| node.op_type == "Attention").unwrap().input[3];
    graph.node.push(with_int(node(&format!("mask = Cast {mask}")), "to", 1));
    graph.output = vec![port("mask f32 1 1 2 2")];
    let export = Model::from_onnx_bytes(export.encode_to_vec(), &reference()).unwrap();
    let mut inputs = inputs_for(&export, 0);
    inputs[1].1 = Tensor::new(&[2, 2], &[-1e4f32, -1e4, 0.0, -1e4]).unwrap();
    assert_eq!(floats(&run_model(&export, &inputs).unwrap()[0]), [0.0, 0.0, 0.0, -1e4]);
}

#[test]
fn rope_is_one_operator_only_if_its_pairs_share_their_entries() {
    let halves = "%t = prim.concat %a, %a {axis = 1}";
    let neighbours = "%r = prim.reshape %a : tensor<n x 2 x 1 x f32>  %b = prim.broadcast %r : tensor<n x 2 x 2 x f32> \
                      %t = prim.reshape %b : tensor<n x 4 x f32>";
    let fixed = "%t = prim.constant {value = [1.0, 2.0, 1.0, 2.0]} : tensor<4 x f32>";
    let unequal = "%m = prim.neg %a  %t = prim.concat %a, %m {axis = 1}";
    for x in ["n x 4", "2 x 3 x n x 6", "2 x 3 x 2 x n x 4"] {
        for (angles, interleaved, operators) in [
            (halves, false, 1),
            (halves, true, 0),
            (neighbours, true, 1),
            (neighbours, false, 0),
            (fixed, false, 1),
            (fixed, true, 0),
            (unequal, false, 0),
        ] {
            let attrs = if interleaved { "{interleaved = true}" } else { "" };
            let body =
                format!("{angles}  %c = prim.cos %t  %s = prim.sin %t  %y = nn.rope %x, %c, %s {attrs}");
            let bytes = export(&format!("%x: tensor<{x} x f32>, %a: tensor<n x 2 x f32>"), &body);
            assert_eq!(count(&bytes, "RotaryEmbedding"), operators, "{x}: {body}");
        }
    }
}

#[test]
fn signs_that_cancel_leave_rope_one_operator() {
    let signs = "%signs = prim.constant {value = [-1.0, -1.0, 1.0, 1.0]} : tensor<4 x f32>";
    let angles = "%m = prim.neg %a  %t = prim.concat %m, %a {axis = 1}  %c = prim.cos %t";
    for (sines, operators) in [
        ("%u = prim.sin %t  %s = prim.mul %u, %signs", 1),
        ("%u = prim.exp %t  %s = prim.mul %u, %signs", 0),
        ("%u = prim.add %t, %c  %s = prim.mul %u, %signs", 0),
        ("%s = prim.mul %c, %signs", 0),
    ] {
        let body = format!("{signs}  {angles}  {sines}  %y = nn.rope %x, %c, %s");
        let bytes = export("%x: tensor<n x 4 x f32>, %a: tensor<n x 2 x f32>", &body);
        assert_eq!(count(&bytes, "RotaryEmbedding"), operators, "{sines}");
    }
}

#[test]
fn fusing_an_export_again_changes_nothing() {
    for example in ["llama_block", "attention", "gelu"] {
        for options in targets() {
            let mut module = Module::load(root().join(format!("examples/{example}.mlir"))).unwrap();
            module.run_passes("fuse").unwrap();
            let once = round_trip(&module, &options);
            let twice = fused(Module::from_onnx_bytes(once.clone()).unwrap(), &options);
            let sorted = |bytes: &[u8]| {
                // The nodes that compute, check or rename sizes may be spelled otherwise.
                let is_for_sizes =
                    |name: &str| ["dims", "checks", "expect"].iter().any(|own| name.starts_with(own));
                let nodes = super::graph_of(bytes).node.into_iter().filter(|node| !is_for_sizes(&node.name));
                let mut operators: Vec<_> =
                    nodes.map(|node| node.op_type).filter(|name| name != "Reshape").collect();
                operators.sort();
                operators
            };
            assert_eq!(sorted(&once), sorted(&twice), "{example} with {options:?}");
        }
    }
}
