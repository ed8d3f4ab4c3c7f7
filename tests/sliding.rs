//! Convolutions and pools on each back end, and the layouts around them.

use eggfuse::{Backend, Tensor};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::models::{assert_back_ends_agree, compile, floats, run_model};
use crate::support::ir_opt;

#[test]
fn random_windows_agree_with_their_definitions() {
    for seed in 0..36 {
        let mut random = SmallRng::seed_from_u64(seed);
        let rank = random.random_range(1..=3);
        let mut list = |range: std::ops::RangeInclusive<i64>| {
            Vec::from_iter((0..rank).map(|_| random.random_range(range.clone())))
        };
        let (taps, steps, dilations, before, after) =
            (list(1..=3), list(1..=2), list(1..=2), list(-1..=2), list(0..=2));
        let attrs = format!(
            "taps = {taps:?}, steps = {steps:?}, dilations = {dilations:?}, before = {before:?}, after = {after:?}"
        );
        let spatial = ["640", "9 x 29", "6 x 7 x 8"][rank - 1];
        let (channels, count) = (*[2, 5, 37].choose(&mut random).unwrap(), taps.iter().product::<i64>());
        // Half of the images have each channel by itself.
        let (ty, perm) = match seed % 2 {
            0 => (format!("b x {spatial} x {channels}"), Vec::from_iter(0..rank + 2)),
            _ => (
                format!("b x {channels} x {spatial}"),
                [0].into_iter().chain(2..rank + 2).chain([1]).collect(),
            ),
        };
        let (filters, op) = match seed / 2 % 3 {
            0 => (format!("b x {} x 19", count * channels.min(5)), format!("nn.conv %few, %w {{{attrs}}}")),
            1 => {
                (format!("{count} x {channels}"), format!("nn.conv %image, %w {{{attrs}, depthwise = true}}"))
            }
            _ => ("1".into(), format!("nn.max_pool %image {{{attrs}}}")),
        };
        let text = format!(
            "func @main(%x: tensor<{ty} x f32>, %w: tensor<{filters} x f32>) {{
               %image = prim.transpose %x {{perm = {perm:?}}}
               %few = prim.slice %image {{axis = {}, start = 0, size = {}}}
               %y = {op}
               %z = prim.tanh %y
               return %z
             }}",
            rank + 1,
            channels.min(5)
        );
        assert_back_ends_agree(&text, &[0, 2]);
    }
}

#[test]
fn what_follows_a_convolution_is_its_epilogue_whatever_the_order_of_the_axes() {
    let window = "taps = [3], steps = [1], dilations = [1], before = [1], after = [1]";
    let text = format!(
        "func @main(%x: tensor<b x n x 8 x f32>, %w: tensor<24 x 8 x f32>, %scale: tensor<8 x 1 x f32>) {{
           %sums = nn.conv %x, %w {{{window}}}
           %first = prim.transpose %sums {{perm = [0, 2, 1]}}
           %scaled = prim.mul %first, %scale
           %skip = prim.transpose %x {{perm = [0, 2, 1]}}
           %sum = prim.add %scaled, %skip
           %active = prim.tanh %sum
           %last = prim.transpose %active {{perm = [0, 2, 1]}}
           %y = nn.conv %last, %w {{{window}}}
           return %y
         }}"
    );
    let lowered = assert_back_ends_agree(&text, &[1, 30]);
    assert_eq!(
        (lowered.matches("loop.conv").count(), lowered.matches("loop.nest").count()),
        (2, 0),
        "{lowered}"
    );
}

#[test]
fn wide_convolutions_pair_their_windows_unless_products_are_to_stay() {
    let text = "func @main(%x: tensor<2 x n x 64 x f32>, %large: tensor<384 x 64 x f32>) {
        %small = prim.constant {value = 0.1} : tensor<f32>
        %w = prim.mul %large, %small
        %y = nn.conv %x, %w {taps = [2, 3], steps = [1, 1], dilations = [1, 1], before = [1, 2], after = [0, 0]}
        return %y
    }";
    assert_eq!(assert_back_ends_agree(text, &[0, 1, 2, 13]).matches("loop.conv").count(), 4);
    assert_eq!(
        ir_opt(&["--lower", "--fusion", "products=off"], text).success().matches("loop.conv").count(),
        1
    );
}

#[test]
fn a_nan_reaches_just_the_maxima_that_see_it() {
    for perm in ["[0, 1]", "[1, 0]"] {
        let text = format!(
            "func @main(%x: tensor<20 x 20 x f32>) {{
               %image = prim.transpose %x {{perm = {perm}}}
               %y = nn.max_pool %image {{taps = [3], steps = [1], dilations = [1], before = [1], after = [1]}}
               %z = prim.reduce_max %y {{axes = [0]}}
               return %y, %z
             }}"
        );
        let values = Vec::from_iter((0..400).map(|at| if at == 5 * 21 { f32::NAN } else { at as f32 }));
        let results =
            run_model(&compile(&text, Backend::Native), &[("x", Tensor::new(&[20, 20], &values).unwrap())])
                .unwrap();
        let nans = |output: usize| {
            Vec::from_iter(
                (0..floats(&results[output]).len()).filter(|&at| floats(&results[output])[at].is_nan()),
            )
        };
        assert_eq!([nans(0), nans(1)], [vec![85, 105, 125], vec![5]]);
    }
}

#[test]
fn work_across_rows_agrees_with_its_definition() {
    let lowered = assert_back_ends_agree(
        "func @main(%x: tensor<2 x n x 37 x f32>) {
           %mean = prim.reduce_mean %x {axes = [0, 1]}
           %least = prim.reduce_min %x {axes = [1]}
           %down = prim.cumsum %x {axis = 1}
           %along = prim.cumsum %x {axis = 2}
           %turned = prim.transpose %x {perm = [0, 2, 1]}
           %across = prim.exp %turned
           %doubles = prim.cast %x : tensor<2 x n x 37 x f64>
           %others = prim.transpose %doubles {perm = [0, 2, 1]}
           %gram = prim.matmul %others, %doubles
           %single = prim.cast %gram : tensor<2 x 37 x 37 x f32>
           return %mean, %least, %down, %along, %across, %single
         }",
        &[1, 7, 600],
    );
    assert_eq!(lowered.matches("loop.down_columns").count(), 4, "{lowered}");
}

#[test]
fn short_rows_and_wide_types_are_reduced_as_defined() {
    for (elem, width) in [("f32", 3), ("f64", 4), ("i64", 24), ("i32", 70)] {
        let lowered = assert_back_ends_agree(
            &format!(
                "func @main(%x: tensor<5 x n x {width} x f32>) {{
                   %nine = prim.constant {{value = 9.0}} : tensor<f32>
                   %scaled = prim.mul %x, %nine
                   %wide = prim.cast %scaled : tensor<5 x n x {width} x {elem}>
                   %most = prim.reduce_max %wide {{axes = [1]}}
                   %sum = prim.reduce_sum %wide {{axes = [1]}}
                   %least = prim.reduce_min %wide {{axes = [1, 2]}}
                   %both = prim.add %most, %sum
                   %all = prim.max %both, %least
                   %y = prim.cast %all : tensor<5 x 1 x {width} x f32>
                   return %y
                 }}"
            ),
            &[1, 21, 600],
        );
        assert_eq!(lowered.matches("loop.down_columns").count(), 2, "{lowered}");
    }
}
