//! Constants at the ends of their range, in value or in size.

use eggfuse_passes::{FusionOptions, fold_constants, fuse};

use crate::support::{counts, parse, run};

#[test]
fn positions_that_wrap_are_no_causal_mask() {
    let attention = |offset: i32| {
        let text = format!(
            "func @main(%x: tensor<4 x 4 x f32>) {{
               %positions = prim.iota {{size = 4}}
               %column = prim.cast %positions : tensor<4 x i32>
               %row = prim.reshape %column : tensor<4 x 1 x i32>
               %offset = prim.constant {{value = {offset}}} : tensor<i32>
               %last = prim.add %row, %offset
               %show = prim.le %column, %last
               %zero = prim.constant {{value = 0.0}} : tensor<f32>
               %hide = prim.constant {{value = -inf}} : tensor<f32>
               %bias = prim.select %show, %zero, %hide
               %y = nn.attention %x, %x, %x, %bias {{scale = 1.0, zero_rows = \"masked\"}}
               return %y
             }}"
        );
        parse(&text).remove(0)
    };
    for (offset, is_causal) in [(1, true), (i32::MAX, false)] {
        // Without folding first, as when the sizes are symbolic.
        let mut function = attention(offset);
        fuse(&mut function, &FusionOptions::default()).unwrap();
        assert_eq!(function.all_ops().any(|op| op.attrs.get("causal").is_some()), is_causal);
        assert_eq!(run(&function), run(&attention(offset)));
    }
}

#[test]
fn a_huge_constant_of_one_number_is_not_spelled_out() {
    let text =
        "func @main(%x: tensor<131072 x f32>, %cos: tensor<131072 x f32>, %sin: tensor<131072 x f32>) {
       %row = prim.reshape %x : tensor<1 x 131072 x f32>
       %ones = prim.constant {value = 1.0} : tensor<131072 x 131072 x f32>
       %mixed = prim.matmul %row, %ones
       %a = prim.mul %row, %cos
       %b = prim.mul %mixed, %sin
       %y = prim.add %a, %b
       return %y
     }";
    let mut function = parse(text).remove(0);
    fuse(&mut function, &FusionOptions::default()).unwrap();
    assert!(counts(&function).is_empty());
}

#[test]
fn folding_an_empty_tensor_takes_no_time_for_its_other_axes() {
    let mut text =
        "func @main() { %v0 = prim.constant {value = []} : tensor<68719476736 x 0 x i8>".to_owned();
    text.extend((0..100).map(|at| format!(" %v{} = prim.cumsum %v{at} {{axis = 1}}", at + 1)));
    let mut function = parse(&format!("{text} return %v100 }}")).remove(0);
    fold_constants(&mut function).unwrap();
    assert_eq!(function.all_ops().count(), 1);
}
