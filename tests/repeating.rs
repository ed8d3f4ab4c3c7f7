//! Loops, at both levels.

use crate::models::assert_back_ends_agree;
use crate::support::ir_opt;

#[test]
fn a_body_is_fused_and_what_it_reads_outlives_every_turn() {
    let lowered = assert_back_ends_agree(
        "func @main(%x: tensor<n x 2 x 8 x f32>, %first: tensor<2 x 8 x f32>, %w: tensor<8 x 8 x f32>) {
           %early = prim.exp %first
           %last, %other, %all = prim.loop %first, %early {count = n}
               (%turn: tensor<i64>, %a: tensor<2 x 8 x f32>, %b: tensor<2 x 8 x f32>) {
             %shifted = prim.mul %early, %b
             %own = prim.matmul %shifted, %w
             %gate = prim.sigmoid %own
             %gated = prim.mul %own, %gate
             %row = prim.gather %x, %turn {axis = 0}
             %sum = prim.add %gated, %row
             %next = prim.tanh %sum
             yield %next, %a, %sum
           }
           return %last, %other, %all
         }",
        &[0, 1, 5],
    );
    assert_eq!(lowered.split_once("loop.for").unwrap().1.matches("loop.nest").count(), 3, "{lowered}");
}

#[test]
fn what_no_turn_changes_leaves_the_loop() {
    let lowered = assert_back_ends_agree(
        "func @main(%x: tensor<n x 8 x f32>, %w: tensor<8 x 8 x f32>) {
           %same, %y = prim.loop %w, %x {count = n} (%turn: tensor<i64>, %held: tensor<8 x 8 x f32>, %state: tensor<n x 8 x f32>) {
             %square = prim.matmul %held, %held
             %matrix = prim.sin %square
             %sums = prim.matmul %state, %matrix
             %next = prim.sigmoid %sums
             yield %held, %next
           }
           return %same, %y
         }",
        &[0, 3],
    );
    let (_, rest) = lowered.split_once("loop.for").unwrap();
    assert!(rest.contains("states = 1") && rest.matches("loop.matmul").count() == 1, "{lowered}");
}

#[test]
fn a_spelling_in_a_body_is_found_once_its_constants_have_left() {
    let text = "func @main(%x: tensor<n x f32>) {
        %y = prim.loop %x {count = 3} (%turn: tensor<i64>, %state: tensor<n x f32>) {
          %scale = prim.constant {value = 1.702} : tensor<f32>
          %logit = prim.mul %state, %scale
          %gate = prim.sigmoid %logit
          %next = prim.mul %state, %gate
          yield %next
        }
        return %y
    }";
    assert!(ir_opt(&["--fuse"], text).success().contains("nn.quick_gelu"));
}

#[test]
fn an_inner_loop_stops_on_its_condition() {
    assert_back_ends_agree(
        "func @main(%x: tensor<n x f32>) {
           %go = prim.constant {value = true} : tensor<i1>
           %y = prim.loop %x {count = n} (%outer: tensor<i64>, %state: tensor<n x f32>) {
             %step = prim.sin %state
             %on, %sum = prim.loop %go, %state {count = 1000000000, conditional = true}
                 (%inner: tensor<i64>, %flag: tensor<i1>, %total: tensor<n x f32>) {
               %more = prim.lt %inner, %outer
               %next = prim.add %total, %step
               yield %more, %next
             }
             %bounded = prim.tanh %sum
             yield %bounded
           }
           return %y
         }",
        &[0, 4],
    );
}

#[test]
fn a_loop_that_does_not_add_up_is_refused() {
    let program = |body: &str| {
        format!(
            "func @main(%x: buffer<4 x f32>) {{
               %index = loop.alloc : buffer<i64>
               %y = loop.output : buffer<3 x 4 x f32>
               loop.for %index, %y {{count = 3, states = 0}} {{ {body} }}
               return %y
             }}"
        )
    };
    ir_opt(&[], program("loop.yield %x")).success();
    ir_opt(&[], program("")).fails(1, "expected a loop.for to end with a loop.yield");
    ir_opt(&[], program("loop.yield %y")).fails(1, "expected 3 of buffer<3 x 4 x f32> to fill");
    ir_opt(&[], program("loop.yield %x  loop.yield %x")).fails(1, "only at the end of a loop.for");
}
