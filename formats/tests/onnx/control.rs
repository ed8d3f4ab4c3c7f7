//! Branches, local functions, and graphs that cannot run.

use eggfuse_dialects::{prim, reference};
use eggfuse_formats::onnx::proto::{AttributeProto, FunctionProto, NodeProto};
use eggfuse_formats::onnx::{Model, Specialization};
use eggfuse_ir::{Elem, Tensor};
use prost::Message;

use crate::build::*;

fn flag(value: bool) -> Tensor {
    Tensor::from_values(Elem::Bool, &[1], &[value]).unwrap()
}

fn branch(graph: Graph, call: &str, then: Graph, otherwise: Graph) -> Graph {
    graph.node_with(call, [("then_branch", subgraph(then)), ("else_branch", subgraph(otherwise))])
}

fn negative_or_same(graph: Graph) -> Model {
    let then = Graph::default().node("n = Neg x").outputs("n");
    let otherwise = Graph::default().outputs("x");
    branch(graph, "y = If condition", then, otherwise).outputs("y").model(18)
}

#[test]
fn a_constant_condition_leaves_one_branch() {
    let model =
        negative_or_same(Graph::default().input("x", Elem::F32, "n").stored("condition", &flag(true)));
    assert_eq!(general(&model).all_ops().map(|op| op.kind.name).collect::<Vec<_>>(), ["prim.neg"]);
}

#[test]
fn a_computed_condition_is_decided_in_the_run() {
    let graph = Graph::default().input("x", Elem::F32, "1").stored("zero", &floats(&[], &[0.0]));
    let model = negative_or_same(graph.node("condition = Less x zero"));
    for x in [-2.0, 2.0] {
        assert_eq!(run(&model, &[floats(&[1], &[x])]).unwrap(), [floats(&[1], &[2.0])]);
    }
}

#[test]
fn a_conditional_squeeze_assumes_that_the_axis_stays() {
    let graph = Graph::default().input("x", Elem::F32, "n").vector("one", &[1]).vector("axes", &[0]);
    let graph = graph.node("n = Shape x").node("condition = Equal n one");
    let then = Graph::default().node("s = Squeeze x axes").outputs("s");
    let otherwise = Graph::default().outputs("x");
    let model = branch(graph, "y = If condition", then, otherwise).outputs("y").model(18);
    assert_eq!(run(&model, &[counting(&[3])]).unwrap(), [counting(&[3])]);
    assert_says(&run(&model, &[counting(&[1])]).unwrap_err(), "found n = 1");
}

#[test]
fn nested_branches_that_differ_in_rank_import_without_doubling_the_work() {
    let graph = Graph::default().input("x", Elem::F32, "n").vector("one", &[1]).vector("axes", &[0]);
    let graph = graph.node("n = Shape x").node("condition = Equal n one");
    let squeezed = Graph::default().node("s = Squeeze x axes").outputs("s");
    let nested = (0..28).fold(Graph::default().outputs("x"), |inner, depth| {
        let name = format!("y{depth}");
        branch(Graph::default(), &format!("{name} = If condition"), squeezed.clone(), inner).outputs(&name)
    });
    let model = branch(graph, "y = If condition", squeezed, nested).outputs("y").model(18);
    assert_eq!(run(&model, &[counting(&[3])]).unwrap(), [counting(&[3])]);
}

#[test]
fn a_shape_may_come_from_a_branch_that_a_large_tensor_decides() {
    let graph = Graph::default().stored("large", &counting(&[1000])).stored("zero", &floats(&[], &[0.0]));
    let graph = graph.node("sum = ReduceSum large").node("condition = Less zero sum");
    let graph = graph.vector("sizes", &[2, 3]).vector("second", &[1]).vector("outside", &[9]);
    let pick = |index: &str| Graph::default().node(&format!("size = Gather sizes {index}")).outputs("size");
    let graph = branch(graph, "shape = If condition", pick("second"), pick("outside"));
    let model = graph.node("y = ConstantOfShape shape").outputs("y").model(18);
    assert_eq!(run(&model, &[]).unwrap(), [floats(&[3], &[0.0; 3])]);
}

#[test]
fn a_guard_in_nested_branches_binds_only_the_calls_that_reach_it() {
    const DEPTH: usize = 16;
    let graph = Graph::default().input("x", Elem::F32, "n").input("z", Elem::F32, "m");
    let graph = (0..=DEPTH).fold(graph, |graph, depth| graph.input(&format!("flag{depth}"), Elem::Bool, "1"));
    let same = Graph::default().outputs("x");
    let nested = (1..=DEPTH).fold(Graph::default().node("sum = Add x z").outputs("sum"), |inner, depth| {
        let call = format!("y{depth} = If flag{depth}");
        branch(Graph::default(), &call, same.clone(), inner).outputs(&format!("y{depth}"))
    });
    let model = branch(graph, "y = If flag0", same, nested).outputs("y").model(18);
    let run_with = |z_length, set_flag| {
        let flags = (0..=DEPTH).map(|depth| flag(Some(depth) == set_flag));
        run(&model, &[counting(&[2]), counting(&[z_length])].into_iter().chain(flags).collect::<Vec<_>>())
    };
    assert_eq!(run_with(2, None).unwrap(), [floats(&[2], &[0.0, 2.0])]);
    assert_eq!(run_with(3, Some(5)).unwrap(), [counting(&[2])]);
    assert_says(&run_with(3, None).unwrap_err(), "node \"sum\": expected");
}

/// One head that attends to `keys`, which are also its values, under an additive mask.
fn attend(graph: Graph, keys: &str) -> Graph {
    graph
        .node_with(&format!("transposed = Transpose {keys}"), [("perm", list(&[0, 2, 1]))])
        .node("scores = MatMul x transposed")
        .node("masked = Add scores mask")
        .node("weights = Softmax masked")
        .node(&format!("attended = MatMul weights {keys}"))
        .outputs(&format!("attended {keys}"))
}

#[test]
fn a_merged_decoder_imports_once_for_every_past_length() {
    const WIDTH: usize = 4;
    let graph = Graph::default()
        .input("x", Elem::F32, "1 new 4")
        .input("mask", Elem::F32, "total")
        .input("past", Elem::F32, "1 past 4")
        .input("use_cache", Elem::Bool, "1");
    let with_past = attend(Graph::default().node_with("all = Concat past x", [("axis", int(1))]), "all");
    let model = branch(graph, "y present = If use_cache", with_past, attend(Graph::default(), "x"));
    let model = model.outputs("y present").model(18);
    let function = general(&model);
    assert_eq!(function.all_ops().filter(|op| op.is(&prim::IF)).count(), 1);

    // Without the cache, `past` is a placeholder of any length.
    for (past_length, use_cache) in [(0, false), (1, false), (0, true), (1, true), (40, true)] {
        let x = wavy(&[1, 1, WIDTH], 1);
        let past = wavy(&[1, past_length, WIDTH], 2);
        let keys = [if use_cache { numbers(&past) } else { Vec::new() }, numbers(&x)].concat();
        let mask = wavy(&[keys.len() / WIDTH], 3);
        let score = |key: &[f64]| key.iter().zip(numbers(&x)).map(|(k, q)| k * q).sum::<f64>();
        let weights: Vec<f64> =
            keys.chunks(WIDTH).zip(numbers(&mask)).map(|(k, m)| (score(k) + m).exp()).collect();
        let mean = |column: usize| {
            keys.chunks(WIDTH).zip(&weights).map(|(key, weight)| key[column] * weight).sum::<f64>()
                / weights.iter().sum::<f64>()
        };
        let expected = floats(&[1, 1, WIDTH], &[0, 1, 2, 3].map(mean));

        let outputs =
            reference::run(&function, &[x, mask, past, flag(use_cache)], &*model.weights()).unwrap();
        assert_close(&outputs[0], &expected);
        assert_close(&outputs[1], &floats(&[1, keys.len() / WIDTH, WIDTH], &keys));
    }
}

fn with_function(graph: Graph, body: Vec<NodeProto>) -> Vec<u8> {
    let mut proto = graph.proto(18);
    proto.functions.push(FunctionProto {
        name: "Leak".into(),
        domain: "local".into(),
        input: vec!["x".into()],
        output: vec!["y".into()],
        attribute_proto: vec![AttributeProto { name: "slope".into(), ..float(0.5) }],
        node: body,
        ..FunctionProto::default()
    });
    proto.encode_to_vec()
}

#[test]
fn local_functions_take_attributes_and_keep_their_own_names() {
    let slope = AttributeProto { ref_attr_name: "slope".into(), ..float(0.0) };
    let graph = Graph::default().input("y", Elem::F32, "2").node("x = local.Leak y");
    let graph = graph.node_with("z = local.Leak x", [("slope", float(0.25))]).outputs("z");
    let model =
        Model::from_bytes(with_function(graph, vec![node("y = LeakyRelu x", [("alpha", slope)])])).unwrap();
    assert_eq!(run(&model, &[floats(&[2], &[-8.0, 3.0])]).unwrap(), [floats(&[2], &[-1.0, 3.0])]);
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let graph = Graph::default().input("x", Elem::F32, "2").node("y = local.Leak x").outputs("y");
    let error = Model::from_bytes(with_function(graph, vec![node("y = local.Leak x", [])])).err().unwrap();
    assert_says(&error.message, "functions call themselves");
}

#[test]
fn the_graphs_that_a_function_copies_count_towards_the_limit() {
    let large = (0..1000).fold(Graph::default(), |graph, index| graph.node(&format!("v{index} = Neg x")));
    let reference = AttributeProto { ref_attr_name: "body".into(), ..subgraph(Graph::default()) };
    let copy = |index| node(&format!("y{index} = acme.Apply x"), [("body", reference.clone())]);
    let graph = Graph::default().node_with("y = local.Leak x", [("body", subgraph(large))]).outputs("y");
    let error = Model::from_bytes(with_function(graph, (0..1100).map(copy).collect())).err().unwrap();
    assert_eq!(error.to_string(), "node \"y\": functions expand to more than 1048576 nodes");
}

#[test]
fn the_attributes_that_a_function_copies_count_towards_the_limit() {
    let large = AttributeProto { floats: vec![0.0; 1 << 20], ..AttributeProto::default() };
    let reference = AttributeProto { ref_attr_name: "table".into(), ..AttributeProto::default() };
    let copy = |index| node(&format!("y{index} = acme.Apply x"), [("table", reference.clone())]);
    let graph = Graph::default().node_with("y = local.Leak x", [("table", large)]).outputs("y");
    let error = Model::from_bytes(with_function(graph, (0..300).map(copy).collect())).err().unwrap();
    assert_says(&error.message, "functions expand to more than 1073741824 bytes");
}

#[test]
fn a_malformed_graph_names_the_node() {
    let refused = |graph: Graph| refusal(&graph.outputs("y").model(18), &Specialization::default());
    let cycle = Graph::default().node("y = Neg a").node("a = Neg b").node("b = Neg a");
    assert_eq!(refused(cycle), "node \"a\": the graph has a cycle: this node depends on its own output");
    assert_says(
        &refused(Graph::default().node("y = Neg x")),
        "node \"y\": Neg: no input, initialiser or node gives",
    );
    let twice = Graph::default().input("x", Elem::F32, "2").node("y = Neg x").node("y = Abs x");
    assert_says(&refused(twice), "the value \"y\" is given twice");
}

#[test]
fn unknown_operators_import_are_all_listed_and_stop_a_run() {
    let graph = Graph::default().input("x", Elem::F32, "2").node("a = Det x").node("b = Neg a");
    let model = graph.node("c = acme.Warp b").node("y = Det c").outputs("y").model(18);
    let listed: Vec<_> =
        model.unsupported_operators().into_iter().map(|op| (op.operator, op.count)).collect();
    assert_eq!(listed, [("Det".to_owned(), 2), ("acme.Warp".to_owned(), 1)]);
    assert_eq!(
        run(&model, &[counting(&[2])]).unwrap_err(),
        "node \"a\": unsupported operator Det (opset 18)"
    );
}

#[test]
fn a_model_past_a_limit_is_refused_before_it_is_decoded() {
    let field = |tag: u8, contents: Vec<u8>| {
        let mut bytes = vec![tag << 3 | 2];
        prost::encode_length_delimiter(contents.len(), &mut bytes).unwrap();
        [bytes, contents].concat()
    };
    let refusal = |graph| Model::from_bytes(field(7, graph)).err().unwrap().into_message();
    let nodes = field(1, Vec::new()).repeat((1 << 20) + 1);
    assert_says(&refusal(nodes), "more than the limit of 1048576 nodes");
    let attributes = field(5, Vec::new()).repeat(1 << 22);
    assert_says(&refusal(field(1, attributes)), "decodes to more than the limit");
}
