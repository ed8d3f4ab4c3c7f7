//! A rule from a file applies only where its test says that it holds.

use eggfuse_ir::Function;
use eggfuse_passes::FusionOptions;

use crate::support::{chain, fused_with, parse};

/// How many ops are left of `function` under `rule`.
fn ops_left(rule: &str, function: Function) -> usize {
    let mut options = FusionOptions::default();
    options.add_rules(&format!("eggfuse-rules 1\nrule own {rule}"), "own.rules").unwrap();
    fused_with(function, &options).all_ops().count()
}

#[test]
fn only_an_infinity_matches_an_infinity() {
    let clamp = |bound: &str| {
        let prelude = format!("%bound = prim.constant {{value = {bound}}} : tensor<f32>  %v0 = prim.sin %x");
        ops_left("exact: max(x, -inf) => x", chain(&prelude, "prim.max @, %bound", 1))
    };
    assert_eq!(clamp("-inf"), 1);
    assert_eq!(clamp("0.5"), 3);
    assert_eq!(clamp("inf"), 3);
}

#[test]
fn a_variable_is_never_an_integer() {
    let rule = "exact: select(eq(x / 2 * 2, x), a, b) => select(eq(x, x), a, b)";
    let parity = |elem: &str| {
        let text = format!(
            "func @main(%x: tensor<n x {elem}>, %a: tensor<n x f32>, %b: tensor<n x f32>) {{
               %two = prim.constant {{value = 2}} : tensor<{elem}>
               %half = prim.div %x, %two
               %whole = prim.mul %half, %two
               %is_even = prim.eq %whole, %x
               %y = prim.select %is_even, %a, %b
               return %y
             }}"
        );
        ops_left(rule, parse(&text).remove(0))
    };
    assert_eq!(parity("f32"), 2);
    assert_eq!(parity("i32"), 5);
}

/// Both operands of each sum lead to the same sum, so there are 2^50 paths to try.
#[test]
fn a_deep_pattern_takes_bounded_time() {
    let side = format!("cos(x){}", " + x".repeat(50));
    let doubling = chain("%v0 = prim.sin %x", "prim.add @, @", 60);
    assert_eq!(ops_left(&format!("exact: {side} => {side}"), doubling), 61);
}
