//! Models whose shapes are not what eggfuse guesses, or what they declare. Each is run as it is and as exported.

use eggfuse::ir::Module;
use eggfuse::{Model, OnnxOptions, OnnxReport, OnnxTarget, Options, Tensor};
use eggfuse_formats::onnx::proto::{ModelProto, NodeProto};
use prost::Message;

use super::protos::{branch, graph, integers, model, node, port, weight, with_int, with_ints};
use super::{assert_agree, count, graph_of, opset_of, parse, reference};
use crate::models::{BACKENDS, assert_close, floats, inputs_for, run_model, uniform};

fn exported(source: &ModelProto, options: &OnnxOptions) -> (Vec<u8>, OnnxReport) {
    let mut module = Module::from_onnx_bytes(source.encode_to_vec()).unwrap();
    module.run_passes("fuse").unwrap();
    module.to_onnx_with_report(options).unwrap()
}

/// 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, &Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as f32))).unwrap()
}

fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

/// `nodes`, and then `y` as the SiLU of `z`.
fn then_silu(nodes: Vec<NodeProto>) -> Vec<NodeProto> {
    [nodes, vec![node("gate = Sigmoid z"), node("y = Mul z gate")]].concat()
}

/// The model and its export for each target give `expected` on every back end, for inputs that count from 0.
#[track_caller]
fn assert_gives(source: &ModelProto, inputs: &[&[usize]], shape: &[usize], expected: impl Into<Vec<f32>>) {
    let names = source.graph.as_ref().unwrap().input.iter().map(|info| &*info.name);
    let inputs: Vec<_> = names.zip(inputs.iter().map(|shape| counting(shape))).collect();
    let expected = expected.into();
    let exports = [OnnxTarget::Standard, OnnxTarget::OnnxRuntime]
        .map(|target| exported(source, &OnnxOptions::new().target(target)).0);
    for (index, bytes) in [source.encode_to_vec()].iter().chain(&exports).enumerate() {
        for backend in BACKENDS {
            let model = Model::from_onnx_bytes(bytes.clone(), &Options::new().backend(backend)).unwrap();
            let what = format!("model {index} on {backend:?}");
            let outputs = run_model(&model, &inputs).unwrap_or_else(|error| panic!("{what}: {error}"));
            assert_eq!(outputs[0].shape(), shape, "{what}");
            assert_close(floats(&outputs[0]), &expected, &what);
        }
    }
}

#[test]
fn a_squeeze_without_axes_may_drop_a_symbolic_one() {
    let nodes = vec![node("z = Squeeze x"), with_ints(node("y = Transpose z"), "perm", &[1, 0])];
    let source = model(18, graph(&["x f32 b s 2"], nodes, &["y f32 2 b"]), vec![]);
    assert_gives(&source, &[&[3, 1, 2]], &[2, 3], [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]);
}

/// `z` is `x` without its axis 1, if that has size 1.
fn conditional_squeeze() -> Vec<NodeProto> {
    let arms = [vec![node("dropped = Squeeze x one")], vec![node("kept = Identity x")]];
    let test = ["sizes = Shape x", "size = Gather sizes one", "is_unit = Equal size one"].map(node);
    [&test[..], &[branch("z = If is_unit", arms)]].concat()
}

#[test]
fn a_branch_on_a_size_may_go_the_unusual_way() {
    let nodes = [conditional_squeeze(), vec![node("u = Unsqueeze z one"), node("y = Conv u k")]].concat();
    let source = model(
        18,
        graph(&["x f32 b c t", "k f32 1 1 2"], nodes, &["y f32 b 1 n"]),
        vec![integers("one", &[1])],
    );
    assert_gives(&source, &[&[2, 1, 3], &[1, 1, 2]], &[2, 1, 2], [1.0, 2.0, 4.0, 5.0]);

    let graph = graph(&["x f32 b s 2"], then_silu(conditional_squeeze()), &["y f32 b 2"]);
    let source = model(18, graph, vec![integers("one", &[1])]);
    assert_eq!(count(&exported(&source, &OnnxOptions::new()).0, "Swish"), 1);
    assert_gives(&source, &[&[2, 1, 2]], &[2, 2], [0.0, 1.0, 2.0, 3.0].map(silu));
    assert_gives(&source, &[&[1, 2, 2]], &[1, 2, 2], [0.0, 1.0, 2.0, 3.0].map(silu));
}

#[test]
fn a_branch_that_is_not_taken_puts_no_condition_on_sizes() {
    let best = vec![node("index = ArgMax weight"), node("row = Gather x index")];
    let arms = [best, vec![node("zeros = ConstantOfShape shape")]];
    let nodes = vec![
        node("sum = ReduceSum weight"),
        with_int(node("any = Cast sum"), "to", 9),
        branch("z = If any", arms),
    ];
    let graph = graph(&["x f32 n 2", "weight f32 n"], then_silu(nodes), &["y f32 1 2"]);
    let source = model(18, graph, vec![integers("shape", &[1, 2])]);
    assert_gives(&source, &[&[3, 2], &[3]], &[1, 2], [4.0, 5.0].map(silu));
    assert_gives(&source, &[&[0, 2], &[0]], &[1, 2], [0.0, 0.0]);
}

/// The SiLU of the last two positions of a cache.
fn last_two(opset: i64) -> ModelProto {
    let nodes = vec![with_int(node("all = Concat past x"), "axis", 0), node("z = Slice all first end")];
    let graph = graph(&["past f32 p", "x f32 s"], then_silu(nodes), &["y f32 n"]);
    model(opset, graph, vec![integers("first", &[-2]), integers("end", &[i64::MAX])])
}

#[test]
fn a_slice_may_reach_past_a_short_axis() {
    assert_gives(&last_two(18), &[&[0], &[1]], &[1], [0.0]);
    assert_gives(&last_two(18), &[&[4], &[1]], &[2], [silu(3.0), 0.0]);
}

#[test]
fn the_report_says_what_becomes_of_the_other_shapes() {
    let (bytes, report) = exported(&last_two(18), &OnnxOptions::new());
    assert_eq!((count(&bytes, "Swish"), Vec::from_iter(report.fused())), (1, vec![("silu", 1)]));
    assert_eq!(report.notes(), ["a run takes a fallback of 4 nodes unless: 0 <= p + s - 2"]);

    let (bytes, report) = exported(&last_two(18), &OnnxOptions::new().fallback(false));
    assert_eq!((count(&bytes, "If"), report.notes()), (0, vec!["a run fails unless: 0 <= p + s - 2".into()]));
    let export = Model::from_onnx_bytes(bytes, &reference()).unwrap();
    let error = run_model(&export, &[("past", counting(&[0])), ("x", counting(&[1]))]).unwrap_err();
    assert!(error.to_string().contains("expect 0 <= p + s - 2"), "{error}");
}

#[test]
fn one_name_may_stand_for_two_sizes() {
    let sizes = ["new = Shape x", "total = Shape mask", "past = Sub total new"].map(node);
    let nodes =
        [&sizes[..], &[with_int(node("offset = Cast past"), "to", 1), node("z = Add x offset")]].concat();
    let source =
        model(18, graph(&["x f32 sequence", "mask f32 sequence"], then_silu(nodes), &["y f32 n"]), vec![]);
    assert_gives(&source, &[&[2], &[2]], &[2], [0.0, 1.0].map(silu));
    assert_gives(&source, &[&[2], &[5]], &[2], [3.0, 4.0].map(silu));
}

#[test]
fn a_model_may_be_valid_only_if_its_shared_names_lie() {
    let sizes =
        ["new = Shape x", "total = Shape mask", "past = Sub total new", "y = Reshape w past"].map(node);
    let reshape = with_int(sizes[3].clone(), "allowzero", 1);
    let graph =
        graph(&["x f32 n", "mask f32 n", "w f32 3"], [&sizes[..3], &[reshape]].concat(), &["y f32 3"]);
    assert_gives(&model(18, graph, vec![]), &[&[2], &[5], &[3]], &[3], [0.0, 1.0, 2.0]);
}

/// `part` is as many elements of `x` as the root of its length, and is declared to have `declared`.
fn with_stale_shape(declared: &str, after: &[NodeProto]) -> ModelProto {
    let nodes = [
        node("length = Shape x"),
        with_int(node("real = Cast length"), "to", 1),
        node("root = Sqrt real"),
        with_int(node("end = Cast root"), "to", 7),
        node("part = Slice x zero end"),
    ];
    let mut graph = graph(&["x f32 n"], then_silu([&nodes, after].concat()), &["y f32 m"]);
    graph.value_info.push(port(&format!("part f32 {declared}")));
    model(18, graph, vec![integers("zero", &[0]), integers("three", &[3])])
}

#[test]
fn a_declared_shape_is_used_only_in_the_calls_that_have_it() {
    let source = with_stale_shape("2", &[node("z = Slice part zero three")]);
    assert_eq!(count(&exported(&source, &OnnxOptions::new()).0, "Swish"), 1);
    assert_gives(&source, &[&[4]], &[2], [0.0, 1.0].map(silu));
    assert_gives(&source, &[&[16]], &[3], [0.0, 1.0, 2.0].map(silu));

    let count = [
        node("count = Shape part"),
        with_int(node("offset = Cast count"), "to", 1),
        node("z = Add x offset"),
    ];
    for declared in ["n", "7", "2 2"] {
        let source = with_stale_shape(declared, &count);
        assert_gives(&source, &[&[4]], &[4], [2.0, 3.0, 4.0, 5.0].map(silu));
    }
}

#[test]
fn a_node_that_passes_through_never_meets_the_zeros_of_a_wrong_guess() {
    let after = [
        node("again = Slice part zero end"),
        with_int(node("addends = Cast steps"), "to", 1),
        node("z = Add again addends"),
    ];
    for declared in [&[][..], &["z f32 3"]] {
        let mut source = with_stale_shape("2", &after);
        let graph = source.graph.as_mut().unwrap();
        graph.initializer.push(integers("steps", &[1, 2, 3]));
        graph.value_info.extend(declared.iter().map(|info| port(info)));
        assert_gives(&source, &[&[9]], &[3], [1.0, 3.0, 5.0].map(silu));
    }
}

#[test]
fn the_scale_of_a_norm_may_have_size_1() {
    let nodes = vec![node("z = LayerNormalization x scale")];
    let source = model(18, graph(&["x f32 1 k", "scale f32 m"], then_silu(nodes), &["y f32 1 k"]), vec![]);
    assert_gives(&source, &[&[1, 2], &[2]], &[1, 2], [0.0, silu(0.99998)]);
    assert_gives(&source, &[&[1, 2], &[1]], &[1, 2], [0.0, 0.0]);
}

#[test]
fn a_fallback_shares_the_weights_and_is_respelled_for_the_new_opset() {
    let nodes = vec![
        node("sum = Add x bias"),
        node("t = Transpose w"),
        node("product = MatMul sum t"),
        with_ints(node("wide = Unsqueeze product"), "axes", &[0]),
        node("weights = Softmax wide"),
        with_ints(node("z = ReduceMax weights"), "axes", &[1]),
    ];
    let graph = graph(&["x f32 n 300", "bias f32 n 300"], then_silu(nodes), &["y f32 1 1 400"]);
    let source = model(11, graph, vec![weight("w", &[400, 300])]);
    let (bytes, _) = exported(&source, &OnnxOptions::new());
    assert_eq!((opset_of(&bytes), count(&bytes, "Swish")), (24, 1));
    assert!(bytes.len() < source.encoded_len() + 10_000);
    let [source, export] =
        [source.encode_to_vec(), bytes].map(|bytes| Model::from_onnx_bytes(bytes, &reference()).unwrap());
    for rows in [2, 1] {
        assert_agree(&source, &export, &[("x", uniform(&[2, 300], 0)), ("bias", uniform(&[rows, 300], 1))]);
    }
}

#[test]
fn a_part_stays_unfused_if_its_fallback_cannot_be_written() {
    let mut source = last_two(10);
    source.graph.as_mut().unwrap().node[2] = node("gate = Erf z");
    let (bytes, report) = exported(&source, &OnnxOptions::new().opset(10));
    assert_eq!((count(&bytes, "If"), report.notes()), (0, vec![]));
    assert!(graph_of(&bytes).node.iter().all(|node| !node.name.starts_with("expect")));
}

#[test]
fn the_fused_nodes_stay_in_a_branch_if_zeros_would_make_them_fail() {
    for (operator, in_main_graph) in [("Mul", 1), ("Div", 0)] {
        let nodes = vec![node(&format!("c = {operator} a b")), with_int(node("z = Cast c"), "to", 1)];
        let source = model(18, graph(&["a i64 n", "b i64 n"], then_silu(nodes), &["y f32 n"]), vec![]);
        let (bytes, report) = exported(&source, &OnnxOptions::new());
        assert_eq!((count(&bytes, "Swish"), report.fused().count()), (in_main_graph, 1), "{operator}");
    }
}

#[test]
fn no_empty_axis_reaches_an_operator_that_refuses_it() {
    let module = parse(
        "func.func @main(%q: tensor<2 x 3 x f32>, %k: tensor<n x 3 x f32>) {
           %y = nn.attention %q, %k, %k {scale = 0.5}
           %z = nn.rms_norm %k {axes = [0], epsilon = 0.1}
           return %y, %z
         }",
    );
    let bytes = module.to_onnx(&OnnxOptions::new()).unwrap();
    let source = Model::from_module(&module, &reference()).unwrap();
    let export = Model::from_onnx_bytes(bytes.clone(), &reference()).unwrap();
    assert_agree(&source, &export, &inputs_for(&source, 0));
    let nodes = graph_of(&bytes).node;
    for (operator, input) in [("Attention", 1), ("RMSNormalization", 0)] {
        let read = &nodes.iter().find(|node| node.op_type == operator).unwrap().input[input];
        assert!(nodes.iter().any(|node| node.op_type == "Pad" && node.output[0] == *read), "{operator}");
    }
}
