//! Arithmetic on sizes wraps and rounds as its element type does.

use eggfuse_formats::onnx::data_type_of;
use eggfuse_ir::{Elem, Tensor};

use crate::build::*;

/// `size` is the length of `x` in `elem`, `k` is `constant`, and `seven` is 7.
fn with_size(elem: Elem, constant: i64) -> Graph {
    let number = |value| ints(&[1], &[value]).convert(elem).unwrap();
    let graph = Graph::default().input("x", Elem::Bool, "n").node("shape = Shape x");
    let graph = graph.node_with("size = Cast shape", [("to", int(data_type_of(elem).into()))]);
    graph.stored("k", &number(constant)).stored("seven", &number(7))
}

fn of_length(length: usize) -> [Tensor; 1] {
    [Tensor::from_fn(Elem::Bool, &[length], |_| false).unwrap()]
}

#[test]
fn a_hash_of_a_size_wraps_with_no_guard() {
    for (elem, factor, expected) in [
        (Elem::I8, 100, 5i8.wrapping_mul(100).rem_euclid(7).into()),
        (Elem::I32, 1_640_531_527, 5i32.wrapping_mul(1_640_531_527).rem_euclid(7).into()),
        (Elem::U32, 2_654_435_761, (5u32.wrapping_mul(2_654_435_761) % 7).into()),
        (Elem::I64, 1 << 61, 5i64.wrapping_mul(1 << 61).rem_euclid(7)),
    ] {
        let graph = with_size(elem, factor).node("hash = Mul size k").node("y = Mod hash seven");
        let graph = graph.node_with("wide = Cast y", [("to", int(7))]);
        let model = graph.clone().outputs("wide").model(18);
        assert!(general(&model).guards.is_empty(), "{elem}");
        assert_eq!(run(&model, &of_length(5)).unwrap(), [ints(&[1], &[expected])], "{elem}");

        let model = graph.node("zeros = ConstantOfShape wide").outputs("zeros").model(18);
        assert_eq!(run_any_shape(&model, &of_length(5))[0].sizes(), [expected as usize], "{elem}");
    }
}

#[test]
fn a_size_rounds_as_a_float() {
    for (elem, exact) in
        [(Elem::Bf16, 1 << 8), (Elem::F16, 1 << 11), (Elem::F32, 1 << 24), (Elem::F64, 1 << 53)]
    {
        let graph = with_size(elem, exact).node("sum = Add size k").node("rest = Sub sum k");
        let model = graph.node_with("y = Cast rest", [("to", int(7))]).outputs("y").model(18);
        assert_eq!(run(&model, &of_length(3)).unwrap(), [ints(&[1], &[4])], "{elem}");
    }
}

#[test]
fn a_power_of_a_size_wraps() {
    let graph = with_size(Elem::I64, 2).node("square = Pow size k").node("y = Mul square square");
    let model = graph.outputs("y").model(18);
    assert_eq!(run(&model, &of_length(70_000)).unwrap(), [ints(&[1], &[70_000i64.wrapping_pow(4)])]);
}

#[test]
fn a_negative_quotient_rounds_towards_zero_with_no_guard() {
    let graph = with_size(Elem::I64, 12).node("short = Sub size k").node("y = Div short seven");
    assert_eq!(run(&graph.outputs("y").model(18), &of_length(2)).unwrap(), [ints(&[1], &[-1])]);
}

#[test]
fn a_shape_computed_in_i32_stays_symbolic() {
    let graph = with_size(Elem::I32, 3).node("thrice = Mul size k");
    let graph = graph.node_with("wide = Cast thrice", [("to", int(7))]).node("y = ConstantOfShape wide");
    assert_eq!(run(&graph.outputs("y").model(18), &of_length(5)).unwrap()[0].sizes(), [15]);
}
