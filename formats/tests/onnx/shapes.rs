//! Symbolic dimensions, guards and specialisation.

use eggfuse_dialects::{prim, reference};
use eggfuse_formats::onnx::{ImportError, Model, Specialization};
use eggfuse_ir::{Elem, Function};

use crate::build::*;

fn with_shapes(shapes: &[(&str, &[usize])]) -> Specialization {
    let shapes = shapes.iter().map(|&(name, sizes)| (name.into(), sizes.into())).collect();
    Specialization { shapes, ..Specialization::default() }
}

fn guards(function: &Function) -> Vec<String> {
    function.guards.iter().map(ToString::to_string).collect()
}

/// Adds the first rows of a table of 8, as BERT does its positions.
fn positions() -> Model {
    Graph::default()
        .input("x", Elem::F32, "length 2")
        .stored("table", &counting(&[8, 2]))
        .vector("zero", &[0])
        .node_with("length = Shape x", [("end", int(1))])
        .node("rows = Slice table zero length")
        .node("sum = Add x rows")
        .outputs("sum")
        .model(18)
}

#[test]
fn a_chain_of_shape_operators_leaves_only_the_reshape() {
    let model = Graph::default()
        .input("x", Elem::F32, "batch length 6")
        .stored("first", &ints(&[], &[0]))
        .vector("axes", &[0])
        .vector("rest", &[-1, 3])
        .node("shape = Shape x")
        .node("batch = Gather shape first")
        .node("lead = Unsqueeze batch axes")
        .node_with("target = Concat lead rest", [("axis", int(0))])
        .node("y = Reshape x target")
        .outputs("y")
        .model(18);
    let function = general(&model);
    let ops: Vec<_> = function.all_ops().map(|op| (op.kind, function.ty(op.result()).to_string())).collect();
    assert_eq!(ops, [(&prim::RESHAPE, "tensor<batch x 2*length x 3 x f32>".to_owned())]);
    assert_eq!(guards(&function), [""; 0]);
}

#[test]
fn a_slice_that_usually_fits_is_guarded() {
    let model = positions();
    assert_eq!(run(&model, &[counting(&[2, 2])]).unwrap(), [floats(&[2, 2], &[0.0, 2.0, 4.0, 6.0])]);
    assert_eq!(
        run(&model, &[counting(&[9, 2])]).unwrap_err(),
        "node \"rows\": expected length <= 8, found length = 9"
    );
    assert_eq!(
        refusal(&model, &with_shapes(&[("x", &[9, 2])])),
        "node \"sum\": Add: expected shapes that broadcast, found [9, 2] and [8, 2]: 9 is not 8"
    );
}

#[test]
fn shapes_must_fit_what_the_model_declares() {
    assert_says(&refusal(&positions(), &with_shapes(&[("x", &[4, 3])])), "expected tensor<length x 2 x f32>");
}

#[test]
fn sizes_that_must_agree_get_one_name_from_the_start() {
    let model = Graph::default()
        .input("a", Elem::F32, "n")
        .input("b", Elem::F32, "m")
        .node("negative = Neg b")
        .node("y = Add a negative")
        .outputs("y negative")
        .model(18);
    let function = general(&model);
    assert_eq!(guards(&function), ["n == m"]);
    assert!(function.typed_outputs().all(|(_, ty)| ty.to_string() == "tensor<n x f32>"));

    // The other way for them to broadcast fails the guard, and is served by an import for those shapes.
    let inputs = [counting(&[3]), floats(&[1], &[1.0])];
    assert_says(&run(&model, &inputs).unwrap_err(), "node \"y\": expected n == m");
    let special = model.import(&with_shapes(&[("a", &[3]), ("b", &[1])])).unwrap();
    let outputs = reference::run(&special.functions[0], &inputs, &*model.weights()).unwrap();
    assert_eq!(outputs[0], floats(&[3], &[-1.0, 0.0, 1.0]));
}

#[test]
fn a_shape_from_an_input_is_found_in_the_run_or_else_asked_for() {
    let model = Graph::default()
        .input("x", Elem::F32, "6")
        .input("target", Elem::I64, "2")
        .node("y = Reshape x target")
        .outputs("y")
        .model(18);
    let general = general(&model);
    for [rows, columns] in [[2, 3], [6, 1]] {
        let outputs =
            reference::run(&general, &[counting(&[6]), ints(&[2], &[rows, columns])], &*model.weights());
        assert_eq!(outputs.unwrap(), [counting(&[rows as usize, columns as usize])]);
    }
    let mut given = Specialization { fixes_sizes: true, ..Specialization::default() };
    assert_eq!(model.import(&given).unwrap_err(), ImportError::NeedsValue(vec!["target".into()]));
    given.values.insert("target".into(), ints(&[2], &[-1, 2]));
    let function = model.import(&given).unwrap().functions.remove(0);
    let outputs = reference::run(&function, &[counting(&[6]), ints(&[2], &[-1, 2])], &*model.weights());
    assert_eq!(outputs.unwrap(), [counting(&[3, 2])]);
}

#[test]
fn a_size_that_is_no_polynomial_is_found_once_in_the_run() {
    let model = Graph::default()
        .input("x", Elem::F32, "n")
        .node("n = Shape x")
        .node_with("real = Cast n", [("to", int(1))])
        .node("root = Sqrt real")
        .node_with("side = Cast root", [("to", int(7))])
        .node_with("target = Concat side side", [("axis", int(0))])
        .node("y = Reshape x target")
        .outputs("y")
        .model(18);
    let function = general(&model);
    assert_eq!(function.found_symbols().count(), 1);
    assert_eq!(reference::run(&function, &[counting(&[9])], &*model.weights()).unwrap(), [counting(&[3, 3])]);
}

#[test]
fn a_choice_by_size_between_extreme_values_is_exact() {
    let halves = |value: f64| floats(&[1], &[value]).convert(Elem::F16).unwrap();
    let model = Graph::default()
        .input("x", Elem::F32, "n")
        .vector("four", &[4])
        .node("n = Shape x")
        .node("is_short = Less n four")
        .vector("zero", &[0])
        .vector("least", &[i64::MIN])
        .node("integer = Where is_short zero least")
        .stored("huge", &floats(&[1], &[1e30]))
        .stored("huger", &floats(&[1], &[2e30]))
        .node("float = Where is_short huge huger")
        .node("is_less = Less float huger")
        .stored("even", &halves(2048.0))
        .stored("one", &halves(1.0))
        .node("half = Where is_short even one")
        .node("sum = Add half one")
        .node_with("rounded = Cast sum", [("to", int(7))])
        .outputs("integer is_less rounded")
        .model(18);
    for (length, expected) in [(2, [0, 1, 2048]), (5, [i64::MIN, 0, 2])] {
        let outputs = run(&model, &[counting(&[length])]).unwrap();
        assert_eq!(Vec::from_iter(outputs.iter().map(|output| output.get(0).to_i64())), expected);
    }
}

#[test]
fn an_endless_shape_is_refused_before_it_is_computed() {
    let graph = Graph::default().input("x", Elem::F32, "n").vector("count", &[1 << 21]).vector("one", &[1]);
    let model = graph.node("target = Expand one count").node("y = Reshape x target").outputs("y").model(18);
    assert_says(&refusal(&model, &Specialization::default()), "expected a list of at most 1048576 numbers");
}

/// ONNX's own definition, on a range of integers.
fn slice_by_definition(length: i64, start: i64, end: i64, step: i64) -> Vec<f64> {
    let from_start = |index: i64| if index < 0 { index.saturating_add(length) } else { index };
    let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let start = from_start(start).max(0).min(high);
    let end = from_start(end).clamp(low, high);
    let indices = (0..).map(|count| start + count * step);
    indices
        .take_while(|&index| if step > 0 { index < end } else { index > end })
        .map(|index| index as f64)
        .collect()
}

#[test]
fn a_symbolic_slice_is_right_whenever_its_guards_hold() {
    const BOUNDS: [i64; 9] = [i64::MIN, -5, -2, -1, 0, 1, 2, 4, i64::MAX];
    let cases = BOUNDS
        .iter()
        .flat_map(|&a| BOUNDS.iter().flat_map(move |&b| [-2, -1, 1, 3].map(|step| (a, b, step))));
    let (mut served, mut total) = (0, 0);
    for (start, end, step) in cases {
        let graph =
            Graph::default().input("x", Elem::F32, "n").vector("start", &[start]).vector("end", &[end]);
        let model = graph.vector("step", &[step]).node("y = Slice x start end _ step").outputs("y").model(13);
        let general = general(&model);
        for length in 0..8 {
            let x = [counting(&[length])];
            let expected = slice_by_definition(length as i64, start, end, step);
            let outputs =
                reference::run(&general, &x, &*model.weights()).inspect(|_| served += 1).or_else(|_| {
                    let special = model.import(&with_shapes(&[("x", &[length])])).unwrap();
                    reference::run(&special.functions[0], &x, &*model.weights())
                });
            assert_eq!(numbers(&outputs.unwrap()[0]), expected, "{start}:{end}:{step} of {length}");
            total += 1;
        }
    }
    assert!(2 * served > total, "the general import served {served} of {total}");
}

#[test]
fn a_long_chain_listed_backwards_imports() {
    let link = |graph: Graph, index: usize| graph.node(&format!("v{} = Neg v{index}", index + 1));
    let chain = (0..20_000).rev().fold(Graph::default().vector("v0", &[3]), link);
    let model = chain.node("y = ConstantOfShape v20000").outputs("y").model(18);
    assert_eq!(run(&model, &[]).unwrap(), [floats(&[3], &[0.0; 3])]);
}

#[test]
fn a_model_with_too_many_symbols_compiles_for_its_shapes() {
    let input = |graph: Graph, index| graph.input(&format!("x{index}"), Elem::F32, &format!("n{index}"));
    let model = (0..2049).fold(Graph::default(), input).node("y = Neg x0").outputs("y").model(18);
    assert_eq!(model.import(&Specialization::default()).err(), Some(ImportError::NeedsShapes));
}

#[test]
fn a_model_whose_sizes_multiply_out_too_far_compiles_for_its_shapes() {
    let names = Vec::from_iter((0..24).map(|index| format!("x{index}")));
    let input = |graph: Graph, name: &String| graph.input(name, Elem::F32, &format!("n_{name} 1"));
    let model = (names.iter().fold(Graph::default(), input))
        .node_with(&format!("column = Concat {}", names.join(" ")), [("axis", int(0))])
        .node("row = Transpose column")
        .node("square = Mul column row")
        .vector("tall", &[-1, 1])
        .node("long = Reshape square tall")
        .node("y = Mul long row")
        .outputs("y")
        .model(18);
    assert_eq!(model.import(&Specialization::default()).err(), Some(ImportError::NeedsShapes));
    model.import(&with_shapes(&Vec::from_iter(names.iter().map(|name| (&**name, &[1, 1][..]))))).unwrap();
}

#[test]
fn a_rotation_of_heads_of_symbolic_width_compiles_for_its_shapes() {
    for (rotated, width) in [(4, 8), (0, 4)] {
        let model = Graph::default()
            .input("x", Elem::F32, "1 2 3 width")
            .stored("table", &wavy(&[1, 3, 2], 0))
            .node_with("y = RotaryEmbedding x table table", [("rotary_embedding_dim", int(rotated))])
            .outputs("y")
            .model(23);
        assert_eq!(model.import(&Specialization::default()).err(), Some(ImportError::NeedsShapes));
        model.import(&with_shapes(&[("x", &[1, 2, 3, width])])).unwrap();
    }
}

#[test]
fn one_import_serves_every_count_of_nonzero_values() {
    let model = Graph::default()
        .input("x", Elem::F32, "length")
        .node("places = NonZero x")
        .node_with("flags = Cast x", [("to", int(9))])
        .node("kept = Compress x flags")
        .outputs("places kept")
        .model(18);
    assert_eq!(general(&model).found_symbols().count(), 2);
    for (x, places, kept) in [(&[0.0, 5.0, 0.0, 7.0], &[1, 3][..], &[5.0, 7.0][..]), (&[0.0; 4], &[], &[])] {
        let expected = [ints(&[1, places.len()], places), floats(&[kept.len()], kept)];
        assert_eq!(run(&model, &[floats(&[4], x)]).unwrap(), expected);
    }
}

#[test]
fn the_cause_of_a_refusal_does_not_depend_on_its_words() {
    use eggfuse_ir::{Cause, Diagnostic};
    let cause = |model: Model| Diagnostic::from(model.import(&Specialization::default()).unwrap_err()).cause;
    let softmax = |input: &str, attribute| {
        let graph = Graph::default().input(input, Elem::F32, "2");
        graph.node_with(&format!("y = Softmax {input}"), [(attribute, int(7))]).outputs("y").model(18)
    };
    assert_eq!(cause(softmax("x", "axis")), Cause::Model);
    let graph = Graph::default().input("x", Elem::F32, "2");
    assert_eq!(cause(graph.node("y = Add x unsupported").outputs("y").model(18)), Cause::Model);
    assert_eq!(cause(softmax("x", "novelty")), Cause::Unsupported);
    assert_eq!(Model::from_bytes(&b"text"[..]).err().map(|error| error.cause), Some(Cause::Format));
}
