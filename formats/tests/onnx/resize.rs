//! The sizes and the picks of fractional scales.

use eggfuse_ir::Elem;

use crate::build::*;

/// What a nearest `Resize` of a symbolic length makes of `0..length`.
fn picks(length: usize, scale: f64, transform: &'static str, rounding: &'static str) -> Vec<f64> {
    let graph = Graph::default().input("x", Elem::F32, "n").stored("scales", &floats(&[1], &[scale]));
    let attributes = [("coordinate_transformation_mode", text(transform)), ("nearest_mode", text(rounding))];
    let model = graph.node_with("y = Resize x _ scales", attributes).outputs("y").model(19);
    numbers(&run_any_shape(&model, &[counting(&[length])])[0])
}

#[test]
fn a_scale_gives_the_size_that_its_decimal_would() {
    for (length, scale, expected) in
        [(10, 0.7, 7), (10, 0.9, 9), (5, 1.4, 7), (3, 10.0 / 3.0, 10), (1, 0.3, 0)]
    {
        assert_eq!(picks(length, scale, "asymmetric", "floor").len(), expected, "{length} by {scale}");
    }
}

#[test]
fn the_rounding_of_a_scale_does_not_move_a_pick() {
    assert_eq!(picks(9, 1.0 / 3.0, "asymmetric", "floor"), [0.0, 3.0, 6.0]);
    assert_eq!(picks(10, 0.2, "half_pixel", "ceil"), [2.0, 7.0]);
    assert_eq!(picks(12, 1.0 / 6.0, "half_pixel", "round_prefer_ceil"), [3.0, 9.0]);
}

#[test]
fn a_scale_that_changes_no_size_changes_nothing() {
    assert_eq!(picks(4, 1.2, "asymmetric", "floor"), [0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn halving_and_doubling_serve_any_length() {
    for (scale, length, expected) in [
        (0.5, 5, &[0.5, 2.5][..]),
        (0.5, 1, &[]),
        (2.0, 1, &[0.0; 2]),
        (2.0, 3, &[0.0, 0.25, 0.75, 1.25, 1.75, 2.0]),
    ] {
        let graph = Graph::default().input("x", Elem::F32, "n").stored("scales", &floats(&[1], &[scale]));
        let model =
            graph.node_with("y = Resize x _ scales", [("mode", text("linear"))]).outputs("y").model(19);
        assert_eq!(run(&model, &[counting(&[length])]).unwrap(), [floats(&[expected.len()], expected)]);
    }
}

#[test]
fn a_quotient_of_sizes_scales_one_to_the_other() {
    let graph = Graph::default().input("x", Elem::F32, "short").input("skip", Elem::F32, "long");
    let graph = graph.node("a = Shape x").node("b = Shape skip");
    let graph = graph.node_with("from = Cast a", [("to", int(1))]).node_with("to = Cast b", [("to", int(1))]);
    let model = graph.node("scales = Div to from").node("y = Upsample x scales").outputs("y").model(9);
    let picks = numbers(&run_any_shape(&model, &[counting(&[7]), counting(&[13])])[0]);
    assert_eq!(picks, [0., 0., 1., 1., 2., 2., 3., 3., 4., 4., 5., 5., 6.]);
}
