//! Pools and convolutions whose windows are larger than their inputs, and integer convolution.

use eggfuse_ir::{Elem, Tensor};

use crate::build::*;

const VAST: i64 = 1 << 30;

#[test]
fn a_pool_of_a_short_input_has_a_partial_window_or_none() {
    for (operator, partial) in [("MaxPool", 1.0), ("AveragePool", 0.5)] {
        for (stride, expected) in [(1, floats(&[1, 1, 0], &[])), (2, floats(&[1, 1, 1], &[partial]))] {
            let attributes = [("kernel_shape", list(&[3])), ("strides", list(&[stride]))];
            let graph = Graph::default().input("x", Elem::F32, "1 1 length");
            let model = graph.node_with(&format!("y = {operator} x"), attributes).outputs("y").model(18);
            assert_eq!(run_any_shape(&model, &[counting(&[1, 1, 2])]), [expected], "{operator}");
        }
    }
}

#[test]
fn a_vast_window_costs_no_more_than_its_input() {
    for declared in ["1 2 2 3", "batch 2 height width"] {
        let pooled = |call, outputs, more: &[_]| {
            let attributes = [&[("kernel_shape", list(&[VAST; 2]))], more].concat();
            let graph = Graph::default().input("x", Elem::F32, declared).node_with(call, attributes);
            run_any_shape(&graph.outputs(outputs).model(22), &[counting(&[1, 2, 2, 3])])
        };
        let once = [("strides", list(&[VAST; 2])), ("ceil_mode", int(1)), ("count_include_pad", int(1))];
        assert_eq!(pooled("y = AveragePool x", "y", &once), [floats(&[1, 2, 1, 1], &[2.5, 8.5])]);
        let everywhere = pooled("y at = MaxPool x", "y at", &[("auto_pad", text("SAME_UPPER"))]);
        assert!(everywhere.iter().all(|result| numbers(result) == [[5.0; 6], [11.0; 6]].concat()));
    }
}

#[test]
fn a_pool_may_stride_over_vast_padding() {
    let attributes =
        [("kernel_shape", list(&[VAST])), ("strides", list(&[VAST])), ("pads", list(&[VAST - 1; 2]))];
    assert_eq!(numbers(&apply(22, "AveragePool a", attributes, &[counting(&[1, 1, 3])])), [0.0, 1.5]);
}

#[test]
fn padding_that_no_window_reaches_takes_no_taps_away() {
    let attributes = [("kernel_shape", list(&[5])), ("strides", list(&[5])), ("pads", list(&[3, 1]))];
    assert_eq!(numbers(&apply(22, "MaxPool a", attributes, &[counting(&[1, 1, 5])])), [1.0]);
}

#[test]
fn a_kernel_may_be_nearly_as_long_as_its_input() {
    let result = apply(22, "Conv a b", [], &[counting(&[1, 1, 132]), counting(&[1, 1, 131])]);
    let expected = [0, 1].map(|start| (0..131).map(|tap| f64::from(tap * (start + tap))).sum::<f64>());
    assert_eq!(numbers(&result), expected);
}

#[test]
fn a_vast_dilation_stores_no_padding() {
    let attributes = [("dilations", list(&[VAST; 2])), ("pads", list(&[VAST; 4]))];
    let result = apply(22, "Conv a b", attributes, &[counting(&[1, 1, 2, 2]), counting(&[1, 1, 3, 3])]);
    assert_eq!(numbers(&result), [0.0, 4.0, 8.0, 12.0]);
}

#[test]
fn an_integer_convolution_is_exact_and_pads_with_its_zero_point() {
    let bytes = |sizes: &[usize], value: i64| Tensor::from_fn(Elem::U8, sizes, |_| value).unwrap();
    let for_each_filter = ints(&[2], &[0, 254]).convert(Elem::U8).unwrap();
    for (channels, groups) in [(1001, 1), (2, 2)] {
        let depth = channels / groups;
        let inputs = [
            bytes(&[1, channels, 1], 255),
            bytes(&[2, depth, 3], 255),
            bytes(&[], 2),
            for_each_filter.clone(),
        ];
        let attributes = [("pads", list(&[1, 1])), ("group", int(groups as i64))];
        let expected = ints(&[1, 2, 1], &[253 * 255 * depth as i64, 253 * depth as i64]);
        assert_eq!(
            apply(10, "ConvInteger a b c d", attributes, &inputs),
            expected.convert(Elem::I32).unwrap()
        );
    }
}
