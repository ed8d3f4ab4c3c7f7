//! Operators against values worked out from their definitions.

use eggfuse_formats::onnx::Specialization;
use eggfuse_ir::{Elem, Tensor};

use crate::build::*;

#[test]
fn what_an_operator_does_not_understand_is_an_error() {
    let refused = |call, attributes: &[_]| {
        let graph = Graph::default().input("x", Elem::F32, "2").node_with(call, attributes.to_vec());
        refusal(&graph.outputs("y").model(20), &Specialization::default())
    };
    assert_eq!(
        refused("y = Relu x", &[("alpha", float(0.1))]),
        "node \"y\": Relu: unsupported attribute `alpha`"
    );
    assert_says(&refused("y = Relu x x", &[]), "unsupported input 1");
    assert_says(&refused("z y = Relu x", &[]), "unsupported output 1");
    assert_says(
        &refused("y = Gelu x", &[("approximate", text("fast"))]),
        "to be one of [\"none\", \"tanh\"]",
    );
    assert_says(&refused("y = Softmax x", &[("axis", int(1))]), "expected an axis from -1 to 0, found 1");
}

#[test]
fn softmax_spans_the_trailing_axes_before_opset_13() {
    let zeros = [floats(&[1, 2, 2], &[0.0; 4])];
    assert_close(&apply(11, "Softmax a", [("axis", int(1))], &zeros), &floats(&[1, 2, 2], &[0.25; 4]));
    assert_close(&apply(13, "Softmax a", [("axis", int(1))], &zeros), &floats(&[1, 2, 2], &[0.5; 4]));
}

#[test]
fn axes_come_as_an_attribute_or_an_input() {
    let x = counting(&[2, 3]);
    let sums = floats(&[2, 1], &[3.0, 12.0]);
    assert_eq!(apply(11, "ReduceSum a", [("axes", list(&[-1]))], std::slice::from_ref(&x)), sums);
    assert_eq!(apply(13, "ReduceSum a b", [], &[x, ints(&[1], &[1])]), sums);
}

#[test]
fn a_zero_in_a_reshape_copies_unless_allowed() {
    assert_eq!(
        apply(13, "Reshape a b", [], &[counting(&[2, 3, 2]), ints(&[2], &[0, -1])]),
        counting(&[2, 6])
    );
    let empty = [counting(&[3, 0]), ints(&[2], &[0, 5])];
    assert_eq!(apply(14, "Reshape a b", [("allowzero", int(1))], &empty), counting(&[0, 5]));
}

#[test]
fn mod_takes_the_sign_of_the_divisor_unless_fmod() {
    let operands = [ints(&[3], &[-7, 7, 6]), ints(&[3], &[3, -3, -3])];
    assert_eq!(apply(13, "Mod a b", [], &operands), ints(&[3], &[2, -2, 0]));
    assert_eq!(apply(13, "Mod a b", [("fmod", int(1))], &operands), ints(&[3], &[-1, 1, 0]));
}

#[test]
fn convolution_matches_its_definition_for_each_grouping() {
    const CHANNELS: usize = 4;
    const LENGTH: usize = 9;
    for groups in [1, 2, 4] {
        let members = CHANNELS / groups;
        let inputs =
            [wavy(&[1, CHANNELS, LENGTH], 1), wavy(&[CHANNELS, members, 3], 2), wavy(&[CHANNELS], 3)];
        let [x, weight, bias] = inputs.each_ref().map(numbers);
        let expected = Tensor::from_fn(Elem::F32, &[1, CHANNELS, 4], |at| {
            let filter = at / 4;
            let output = at % 4;
            let term = |index: usize| {
                let position = (output * 2 + index % 3 * 2).checked_sub(1).filter(|&at| at < LENGTH)?;
                let channel = filter / members * members + index / 3;
                Some(x[channel * LENGTH + position] * weight[filter * members * 3 + index])
            };
            bias[filter] + (0..members * 3).filter_map(term).sum::<f64>()
        });
        let attributes = [
            ("group", int(groups as i64)),
            ("strides", list(&[2])),
            ("dilations", list(&[2])),
            ("pads", list(&[1, 2])),
        ];
        assert_close(&apply(11, "Conv a b c", attributes, &inputs), &expected.unwrap());
    }
}

#[test]
fn pooling_keeps_a_last_partial_window_under_ceil_mode() {
    let attributes = || [("kernel_shape", list(&[2])), ("strides", list(&[2])), ("ceil_mode", int(1))];
    let x = [counting(&[1, 1, 5])];
    assert_eq!(apply(19, "MaxPool a", attributes(), &x), floats(&[1, 1, 3], &[1.0, 3.0, 4.0]));
    assert_eq!(apply(19, "AveragePool a", attributes(), &x), floats(&[1, 1, 3], &[0.5, 2.5, 4.0]));
}

#[test]
fn padding_continues_a_tensor_in_each_mode() {
    for (mode, expected) in [
        ("reflect", [2., 1., 0., 1., 2., 1.]),
        ("edge", [0., 0., 0., 1., 2., 2.]),
        ("wrap", [1., 2., 0., 1., 2., 0.]),
    ] {
        let padded = apply(19, "Pad a b", [("mode", text(mode))], &[counting(&[3]), ints(&[2], &[2, 1])]);
        assert_eq!(numbers(&padded), expected, "{mode}");
    }
}

#[test]
fn tuples_index_the_leading_axes() {
    let x = counting(&[2, 3]);
    let tuples = ints(&[2, 2], &[1, -1, 0, 1]);
    assert_eq!(apply(18, "GatherND a b", [], &[x.clone(), tuples.clone()]), floats(&[2], &[5.0, 1.0]));
    let added =
        apply(18, "ScatterND a b c", [("reduction", text("add"))], &[x, tuples, floats(&[2], &[10.0, 20.0])]);
    assert_eq!(numbers(&added), [0.0, 21.0, 2.0, 3.0, 4.0, 15.0]);
}

#[test]
fn an_index_past_its_own_axis_names_the_node() {
    let graph = Graph::default().input("indices", Elem::I64, "1 1").stored("x", &counting(&[2, 3]));
    let model = graph.node_with("y = GatherElements x indices", [("axis", int(1))]).outputs("y").model(18);
    let error = run(&model, &[ints(&[1, 1], &[3])]).unwrap_err();
    assert!(
        error.starts_with("node \"y\"") && error.ends_with("index 3 is out of range for an axis of size 3"),
        "{error}"
    );
}

#[test]
fn an_integer_product_is_exact_past_what_f32_holds() {
    let filled = |sizes: &[usize]| Tensor::from_fn(Elem::U8, sizes, |_| 255).unwrap();
    let product = apply(10, "MatMulInteger a b", [], &[filled(&[1, 1001]), filled(&[1001, 1])]);
    assert_eq!(numbers(&product), [255.0 * 255.0 * 1001.0]);
}

#[test]
fn quantising_saturates_or_refuses_the_type() {
    let quantised = |elem| {
        let graph =
            Graph::default().stored("x", &floats(&[2], &[-1e10, 1e10])).stored("scale", &floats(&[], &[1.0]));
        let graph = graph.stored("zero", &ints(&[], &[0]).convert(elem).unwrap());
        graph.node("y = QuantizeLinear x scale zero").outputs("y").model(21)
    };
    assert_eq!(numbers(&run(&quantised(Elem::I16), &[]).unwrap()[0]), [-32768.0, 32767.0]);
    assert_says(&refusal(&quantised(Elem::I32), &Specialization::default()), "unsupported output type i32");
}

#[test]
fn the_mean_of_integers_does_not_wrap() {
    let largest = |sizes: &[usize]| Tensor::from_fn(Elem::I32, sizes, |_| i64::from(i32::MAX)).unwrap();
    assert_eq!(apply(18, "ReduceMean a", [], &[largest(&[2])]), largest(&[1]));
}

#[test]
fn an_output_that_nothing_reads_need_not_be_supported() {
    let graph =
        Graph::default().stored("x", &counting(&[2])).node("y more = Relu x").node("unused = Neg more");
    assert_eq!(run(&graph.outputs("y").model(18), &[]).unwrap(), [counting(&[2])]);
}

#[test]
fn a_residual_rms_norm_gives_its_statistics() {
    let graph =
        Graph::default().stored("x", &floats(&[1, 1, 2], &[1.0, 1.0])).stored("gain", &counting(&[2]));
    let graph = graph.node("y mean inverse sum = com.microsoft.SkipSimplifiedLayerNormalization x x gain");
    let results = run(&graph.outputs("y mean inverse sum").model(18), &[]).unwrap();
    assert_close(&results[0], &counting(&[1, 1, 2]));
    assert_eq!(results[1..].iter().flat_map(numbers).collect::<Vec<_>>(), [0.0, 0.5, 2.0, 2.0]);
}

#[test]
fn the_simplified_norm_gives_its_inverse_root() {
    let graph = Graph::default().stored("x", &floats(&[1, 2], &[4.0, -4.0])).stored("gain", &counting(&[2]));
    let model = graph.node("y inverse = SimplifiedLayerNormalization x gain").outputs("inverse").model(18);
    assert_close(&run(&model, &[]).unwrap()[0], &floats(&[1, 1], &[0.25]));
}

#[test]
fn an_old_batch_norm_may_have_statistics_for_each_position() {
    let plane = |values| floats(&[1, 2], values);
    let inputs =
        [counting(&[2, 1, 2]), plane(&[1., 2.]), plane(&[0., 10.]), plane(&[1., 0.]), plane(&[1., 4.])];
    let attributes = [("spatial", int(0)), ("epsilon", float(0.0))];
    assert_eq!(numbers(&apply(8, "BatchNormalization a b c d e", attributes, &inputs)), [-1., 11., 1., 13.]);
}

#[test]
fn an_old_batch_norm_trains_if_it_names_its_statistics() {
    let graph = Graph::default().stored("x", &counting(&[2, 1])).stored("one", &floats(&[1], &[1.0]));
    let call = "y mean variance saved_mean saved_variance = BatchNormalization x one one one one";
    let model = graph.node_with(call, [("epsilon", float(0.0))]).outputs("y mean").model(9);
    let results = run(&model, &[]).unwrap();
    assert_close(&results[0], &floats(&[2, 1], &[0.0, 2.0]));
    assert_close(&results[1], &floats(&[1], &[0.95]));
}

#[test]
fn an_old_clip_has_finite_bounds_by_default() {
    let x = [floats(&[2], &[f64::INFINITY, -1.0])];
    assert_eq!(numbers(&apply(9, "Clip a", [("min", float(0.0))], &x)), [f32::MAX.into(), 0.0]);
    assert_eq!(apply(11, "Clip a", [], &x), x[0]);
}

#[test]
fn the_size_that_a_reshape_infers_beside_an_empty_axis_is_the_same_for_fixed_shapes() {
    for declared in ["batch 4 3", "batch width 3", "0 4 3"] {
        let graph = Graph::default().input("x", Elem::F32, declared).vector("target", &[0, -1, 2]);
        let model = graph.node("y = Reshape x target").outputs("y").model(18);
        assert_eq!(run_any_shape(&model, &[counting(&[0, 4, 3])]), [counting(&[0, 6, 2])], "{declared}");
    }
}

#[test]
fn an_empty_part_of_a_concat_need_not_match() {
    // Empty parts alone give the sizes of the first.
    for (declared, length, expected) in
        [("heads past", 3, [2, 3]), ("5 past", 3, [2, 3]), ("heads 0", 0, [5, 0])]
    {
        let graph = Graph::default().input("past", Elem::F32, declared).input("new", Elem::F32, "2 length");
        let model = graph.node_with("y = Concat past new", [("axis", int(1))]).outputs("y").model(18);
        assert_eq!(
            run_any_shape(&model, &[counting(&[5, 0]), counting(&[2, length])]),
            [counting(&expected)],
            "{declared}"
        );
    }
}
