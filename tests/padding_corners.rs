//! Computing only the rows that are read must not stop a valid function from running.

use crate::models::assert_back_ends_agree;

/// `ops` make `%y` from a product `%h` and its masked form `%read`. `k` is found in the run, and is 1.
fn check(ops: &str) -> String {
    let text = format!(
        "func @main(%x: tensor<2 x 6 x 4 x f32>, %w: tensor<4 x 4 x f32>, %mask: tensor<2 x 6 x 1 x f32>,
                    %other: tensor<3 x 5 x 4 x f32>, %other_mask: tensor<3 x 5 x 1 x f32>,
                    %none: tensor<2 x 6 x 0 x f32>, %no_weights: tensor<0 x 4 x f32>) {{
           %one = prim.constant {{value = 1}} : tensor<i64>
           prim.bind %one {{symbol = k}}
           %h = prim.matmul %x, %w
           %read = prim.mul %h, %mask
           {ops}
           return %read, %y
         }}"
    );
    assert_back_ends_agree(&text, &[1])
}

#[test]
fn each_batch_gets_a_symbol_of_its_own() {
    let lowered = check("%g = prim.matmul %other, %w  %y = prim.mul %g, %other_mask");
    assert!(lowered.contains("tokens_2"), "{lowered}");
}

#[test]
fn an_empty_operand_is_not_packed() {
    check("%g = prim.matmul %none, %no_weights  %t = prim.cos %g  %y = prim.mul %t, %mask");
}

#[test]
fn the_live_rows_do_not_depend_on_a_size_that_is_found_later() {
    check("%y = prim.slice %h {axis = 1, start = k, size = 1}");
    check(
        "%bias = prim.reshape %mask : tensor<2 x 1 x 6 x f32>
         %a = nn.attention %h, %h, %h, %bias {scale = 1.0, causal = k}
         %y = prim.mul %a, %mask",
    );
}

#[test]
fn a_slice_does_not_move_above_the_size_that_it_takes() {
    check(
        "%t = prim.cos %x
         prim.bind %one {symbol = late}
         %u = prim.sin %t
         %y = prim.slice %u {axis = 1, start = late, size = 1}",
    );
}
