//! What an ONNX model keeps on its way through.

use eggfuse::ir::Module;
use eggfuse::{Model, OnnxOptions};
use eggfuse_formats::onnx::proto::{Entry, ModelProto, NodeProto};
use prost::Message;

use super::protos::{graph, model, node, weight, with_graph, with_ints};
use super::{assert_agree, decoded, fused, graph_of, operators, opset_of, reference};
use crate::models::{inputs_for, uniform};

fn export(model: &ModelProto) -> Vec<u8> {
    fused(Module::from_onnx_bytes(model.encode_to_vec()).unwrap(), &OnnxOptions::new())
}

/// The model and its export, ready to run.
fn both(model: &ModelProto) -> [Model; 2] {
    [model.encode_to_vec(), export(model)].map(|bytes| Model::from_onnx_bytes(bytes, &reference()).unwrap())
}

/// `last` after a SiLU of `x` that is called `silu`.
fn after_silu(last: NodeProto) -> Vec<NodeProto> {
    vec![node("gate = Sigmoid x"), node("silu = Mul x gate"), last]
}

#[test]
fn the_interface_and_the_metadata_are_kept() {
    let graph =
        graph(&["x f32 batch 4", "unused f32 2"], after_silu(node("y = Add silu w")), &["y f32 rows 4"]);
    let mut source = model(13, graph, vec![weight("w", &[4]), weight("dead", &[100])]);
    let entry = vec![Entry { key: "license".into(), value: "MIT".into() }];
    (source.doc_string, source.producer_name, source.model_version) = ("About".into(), "maker".into(), 5);
    source.metadata_props = entry.clone();
    let graph = source.graph.as_mut().unwrap();
    (graph.doc_string, graph.metadata_props, graph.input[0].doc_string) =
        ("A graph".into(), entry, "Rows".into());

    let bytes = export(&source);
    assert_eq!(operators(&bytes), ["Swish", "Add"]);
    assert_eq!(graph_of(&bytes).initializer.len(), 1);
    let described = |mut model: ModelProto| {
        let graph = model.graph.as_mut().unwrap();
        (graph.node, graph.initializer, graph.value_info) = Default::default();
        ModelProto { opset_import: Vec::new(), ir_version: 0, ..model }
    };
    assert_eq!(described(decoded(&bytes)), described(source));
}

#[test]
fn an_initialiser_that_is_an_input_can_still_be_overridden() {
    let graph = graph(&["x f32 n 4", "w f32 4"], after_silu(node("y = Mul silu w")), &["y f32 n 4"]);
    let [source, export] = both(&model(13, graph, vec![weight("w", &[4])]));
    let mut inputs = inputs_for(&source, 2);
    assert_agree(&source, &export, &inputs);
    inputs.push(("w", uniform(&[4], 99)));
    assert_agree(&source, &export, &inputs);
}

#[test]
fn convolution_and_pooling_come_back_as_such() {
    let nodes = vec![
        with_ints(node("c = Conv image w"), "pads", &[1, 1, 1, 1]),
        node("r = Relu c"),
        with_ints(node("x = MaxPool r"), "kernel_shape", &[2, 2]),
        node("dead = Conv image w"),
    ];
    let nodes = [nodes, after_silu(node("y = GlobalAveragePool silu"))].concat();
    let source =
        model(13, graph(&["image f32 n 2 5 5"], nodes, &["y f32 n 4 1 1"]), vec![weight("w", &[4, 2, 3, 3])]);
    assert_eq!(operators(&export(&source)), ["Conv", "Relu", "MaxPool", "Swish", "GlobalAveragePool"]);
    let [source, export] = both(&source);
    assert_agree(&source, &export, &inputs_for(&source, 2));
}

#[test]
fn a_pooling_that_is_a_step_of_a_fused_op_fuses() {
    let norm = [
        "mean = GlobalAveragePool x",
        "again = GlobalAveragePool x",
        "centred = Sub x mean",
        "deviation = Sub x again",
        "square = Mul deviation deviation",
        "variance = GlobalAveragePool square",
        "root = Sqrt variance",
        "z = Div centred root",
    ];
    let softmax = ["top = GlobalMaxPool x", "shifted = Sub x top", "z = Softmax shifted"];
    for (nodes, fused) in [(&norm[..], "LayerNormalization"), (&softmax, "Softmax")] {
        let nodes = nodes.iter().chain(&["y = GlobalAveragePool z"]).map(|text| node(text)).collect();
        let source = model(13, graph(&["x f32 2 3 8"], nodes, &["y f32 2 3 1", "z f32 2 3 8"]), vec![]);
        assert_eq!(operators(&export(&source)), [fused, "GlobalAveragePool"]);
        let [source, export] = both(&source);
        assert_agree(&source, &export, &inputs_for(&source, 2));
    }
}

#[test]
fn tensors_that_survive_keep_their_names() {
    let nodes = [
        // The name that the export would make up for the result of its first node.
        after_silu(node("Swish_output = MatMul silu w")),
        ["scaled = Mul Swish_output b", "same = Identity scaled", "y = Tanh same"].map(node).into(),
    ];
    let graph = graph(&["x f32 n 4"], nodes.concat(), &["y f32 n 20"]);
    let graph = graph_of(&export(&model(14, graph, vec![weight("w", &[4, 20]), weight("b", &[20])])));
    let spelled =
        |node: &NodeProto| format!("{} = {} {}", node.output[0], node.op_type, node.input.join(" "));
    assert_eq!(
        Vec::from_iter(graph.node.iter().map(spelled)),
        ["silu = Swish x", "Swish_output = MatMul silu w", "scaled = Mul Swish_output b", "y = Tanh scaled"]
    );
    assert_eq!(
        Vec::from_iter(graph.value_info.iter().map(|info| &info.name)),
        ["silu", "Swish_output", "scaled"]
    );
}

#[test]
fn an_unknown_operator_passes_through_with_what_it_captures() {
    let body = graph(&[], vec![node("literal = Add silu w")], &["literal f32 n 4"]);
    let custom = with_graph(with_ints(node("y = custom.Apply x"), "sizes", &[1, 2]), "body", body);
    let source =
        model(13, graph(&["x f32 n 4"], after_silu(custom.clone()), &["y f32 n 4"]), vec![weight("w", &[4])]);
    let bytes = export(&source);
    let graph = graph_of(&bytes);
    let imports = decoded(&bytes).opset_import;
    let [swish, apply] = &graph.node[..] else { panic!("{:?}", operators(&bytes)) };
    assert_eq!(
        (&apply.input, &apply.output, &apply.attribute[0]),
        (&custom.input, &custom.output, &custom.attribute[0])
    );
    let add = &apply.subgraphs().next().unwrap().node[0];
    assert_eq!(add.input, [swish.output[0].clone(), graph.initializer[0].name.clone()]);
    assert_ne!(add.output[0], graph.initializer[0].name);
    assert_eq!((&*imports[1].domain, imports[1].version), ("custom", 3));
}

#[test]
fn the_opset_stops_short_of_a_change_in_an_unknown_operator() {
    let source = model(13, graph(&["x f32 n 4"], after_silu(node("y = Det silu")), &["y f32 n 4"]), vec![]);
    let bytes = export(&source);
    assert!(opset_of(&bytes) < 22);
    assert_eq!(operators(&bytes), ["Sigmoid", "Mul", "Det"]);

    let newer = model(22, source.graph.unwrap(), vec![]);
    assert_eq!(operators(&export(&newer)), ["Swish", "Det"]);
    let capped =
        Module::from_onnx_bytes(newer.encode_to_vec()).unwrap().to_onnx(&OnnxOptions::new().opset(17));
    assert!(capped.unwrap_err().to_string().contains("Det needs opset 22"));
}

#[test]
fn a_shape_that_is_an_input_is_still_read_in_each_run() {
    let graph =
        graph(&["x f32 3 4", "shape i64 2"], after_silu(node("y = Reshape silu shape")), &["y f32 a b"]);
    let source = model(14, graph, vec![]);
    assert_eq!(operators(&export(&source)), ["Swish", "Reshape"]);
    let [source, export] = both(&source);
    for shape in [[2i64, 6], [12, 1]] {
        let shape = eggfuse::Tensor::new(&[2], &shape).unwrap();
        assert_agree(&source, &export, &[("x", uniform(&[3, 4], 0)), ("shape", shape)]);
    }
}

#[test]
fn branches_fuse_and_keep_their_condition() {
    let then = graph(&[], after_silu(node("a = Neg silu")), &["a f32 n 4"]);
    let otherwise = graph(&[], vec![node("b = Identity x")], &["b f32 n 4"]);
    let branch = with_graph(with_graph(node("y = If flag"), "then_branch", then), "else_branch", otherwise);
    let source = model(16, graph(&["x f32 n 4", "flag i1"], vec![branch], &["y f32 n 4"]), vec![]);
    let graph = graph_of(&export(&source));
    assert!(graph.with_subgraphs().iter().flat_map(|graph| &graph.node).any(|node| node.op_type == "Swish"));
    let [source, export] = both(&source);
    for flag in [true, false] {
        let flag = eggfuse::Tensor::new(&[], &[flag]).unwrap();
        assert_agree(&source, &export, &[("x", uniform(&[3, 4], 0)), ("flag", flag)]);
    }
}

#[test]
fn sizes_that_broadcast_are_not_taken_to_be_equal() {
    let graph = graph(&["x f32 n 4", "z f32 m 4"], after_silu(node("y = Add silu z")), &["y f32 rows 4"]);
    let [source, export] = both(&model(14, graph, vec![]));
    for (n, m) in [(3, 3), (3, 1), (1, 3)] {
        assert_agree(&source, &export, &[("x", uniform(&[n, 4], 0)), ("z", uniform(&[m, 4], 1))]);
    }
}

#[test]
fn a_bias_that_broadcasts_one_way_may_still_have_size_1() {
    let inputs = ["x f32 n 4", "w f32 4 4", "z f32 m 4"];
    let graph = graph(&inputs, after_silu(node("y = Gemm silu w z")), &["y f32 n 4"]);
    let [source, export] = both(&model(14, graph, vec![]));
    for m in [3, 1] {
        let inputs = [("x", uniform(&[3, 4], 0)), ("w", uniform(&[4, 4], 1)), ("z", uniform(&[m, 4], 2))];
        assert_agree(&source, &export, &inputs);
    }
}
