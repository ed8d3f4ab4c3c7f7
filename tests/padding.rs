//! Random transformers on padded batches: dropping the padding changes no answer, whether or not it leaks.

use std::fmt::Write;

use eggfuse::{Backend, Model, Options, Tensor};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::models::{BACKENDS, compile_with, floats, run_model, uniform};
use crate::support::{ir_opt, read};

/// A function of `%x: [B, S, 8]`, `%mask: [B, S]` and `%w: [8, 8]`.
struct Transformer {
    text: String,
    count: usize,
    random: SmallRng,
    /// Whether some op mixes the padding into what is read.
    leaks: bool,
}

impl Transformer {
    /// `B` and `S` in `op` stand for the sizes.
    fn op(&mut self, op: &str) -> String {
        self.count += 1;
        writeln!(self.text, "  %v{} = {op}", self.count).unwrap();
        format!("%v{}", self.count)
    }

    fn pick(&mut self, count: usize) -> usize {
        self.random.random_range(0..count)
    }

    fn number(&mut self, value: &str) -> String {
        self.op(&format!("prim.constant {{value = {value}}} : tensor<f32>"))
    }

    fn reshape(&mut self, x: &str, shape: &str, elem: &str) -> String {
        self.op(&format!("prim.reshape {x} : tensor<{shape} x {elem}>"))
    }

    fn linear(&mut self, x: &str) -> String {
        match self.pick(3) {
            0 => self.op(&format!("prim.matmul {x}, %w")),
            1 => {
                let rows = self.reshape(x, "B*S x 8", "f32");
                let product = self.op(&format!("prim.matmul {rows}, %w"));
                self.reshape(&product, "B x S x 8", "f32")
            }
            _ => {
                let by_position = self.op(&format!("prim.transpose {x} {{perm = [1, 0, 2]}}"));
                let product = self.op(&format!("prim.matmul {by_position}, %w"));
                self.op(&format!("prim.transpose {product} {{perm = [1, 0, 2]}}"))
            }
        }
    }

    fn masked(&mut self, scores: &str) -> String {
        let mut is_seen = self.reshape("%flags", "B x 1 x 1 x S", "i1");
        match self.pick(4) {
            0 => is_seen = self.op(&format!("prim.and {is_seen}, %is_earlier")),
            1 => {
                let queries = self.reshape("%flags", "B x 1 x S x 1", "i1");
                is_seen = self.op(&format!("prim.and {is_seen}, {queries}"));
            }
            _ => {}
        }
        let fill = *["-inf", "-3.4028235e38", "-1e30"].choose(&mut self.random).unwrap();
        let (fill, zero) = (self.number(fill), self.number("0.0"));
        if self.random.random() {
            return self.op(&format!("prim.select {is_seen}, {scores}, {fill}"));
        }
        let bias = self.op(&format!("prim.select {is_seen}, {zero}, {fill}"));
        self.op(&format!("prim.add {scores}, {bias}"))
    }

    fn attention(&mut self, x: &str, is_masked: bool) -> String {
        let [q, k, v] = ["[0, 2, 1, 3]", "[0, 2, 3, 1]", "[0, 2, 1, 3]"].map(|perm| {
            let flat = self.linear(x);
            let heads = self.reshape(&flat, "B x S x 2 x 4", "f32");
            self.op(&format!("prim.transpose {heads} {{perm = {perm}}}"))
        });
        let mut scores = self.op(&format!("prim.matmul {q}, {k}"));
        match self.pick(4) {
            0 => scores = self.op(&format!("prim.tanh {scores}")),
            1 => scores = self.op(&format!("prim.sub {scores}, %distance")),
            _ => {}
        }
        let scores = if is_masked { self.masked(&scores) } else { scores };
        let weights = self.op(&format!("nn.softmax {scores} {{axis = 3}}"));
        let heads = self.op(&format!("prim.matmul {weights}, {v}"));
        let tokens = self.op(&format!("prim.transpose {heads} {{perm = [0, 2, 1, 3]}}"));
        self.reshape(&tokens, "B x S x 8", "f32")
    }

    fn layer(&mut self, x: &str) -> String {
        let attended = self.attention(x, true);
        let extra = match self.pick(3) {
            0 => "%waves".into(),
            1 => self.op("prim.reduce_mean %weights {axes = [1]}"),
            _ => self.linear(x),
        };
        let sum = self.op(&format!("prim.add {attended}, {extra}"));
        self.op(&format!("nn.layer_norm {sum} {{axes = [2], epsilon = 0.5}}"))
    }

    fn leak(&mut self, x: &str) -> String {
        let mixed = match self.pick(4) {
            0 => self.op(&format!("prim.reduce_mean {x} {{axes = [1]}}")),
            1 => self.op(&format!("prim.reduce_max {x} {{axes = [0, 1, 2]}}")),
            2 => self.op(&format!("prim.slice {x} {{axis = 1, start = S - 1, size = S, step = -1}}")),
            _ => self.attention(x, false),
        };
        self.op(&format!("prim.add {x}, {mixed}"))
    }

    fn pooled(&mut self, x: &str) -> String {
        match self.pick(7) {
            0 => self.op(&format!("prim.slice {x} {{axis = 1, start = 0, size = 1}}")),
            1 => self.op(&format!("prim.slice {x} {{axis = 1, start = S - 1, size = 1}}")),
            2 => self.op(&format!("prim.mul %weights, {x}")),
            3 => {
                let row = self.reshape("%weights", "B x 1 x S", "f32");
                self.op(&format!("prim.matmul {row}, {x}"))
            }
            4 => {
                let (is_real, least) = (self.reshape("%flags", "B x S x 1", "i1"), self.number("-9.0"));
                let real = self.op(&format!("prim.select {is_real}, {x}, {least}"));
                self.op(&format!("prim.reduce_max {real} {{axes = [1]}}"))
            }
            5 => {
                let (rows, places) =
                    (self.reshape(x, "B*S x 8", "f32"), self.op("prim.reduce_sum %mask {axes = [1]}"));
                let (one, places) =
                    (self.op("prim.constant {value = 1} : tensor<i64>"), self.reshape(&places, "B", "i64"));
                let last = self.op(&format!("prim.sub {places}, {one}"));
                self.op(&format!("prim.gather {rows}, {last} {{axis = 0}}"))
            }
            _ => {
                let weighted = self.op(&format!("prim.mul {x}, %weights"));
                self.op(&format!("prim.reduce_sum {weighted} {{axes = [1]}}"))
            }
        }
    }

    fn new(seed: u64, [batch, length]: [&str; 2], is_pooled: bool) -> Transformer {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut it = Transformer {
            text: HEADER.into(),
            count: 0,
            leaks: is_pooled && random.random_ratio(1, 4),
            random,
        };
        let first = it.layer("%x");
        let mut x = it.layer(&first);
        if it.leaks {
            x = it.leak(&x);
        }
        let x = it.op(&format!("prim.tanh {x}"));
        let y = if is_pooled { it.pooled(&x) } else { x };
        it.text = format!("{}  return {y}\n}}", it.text).replace('B', batch).replace('S', length);
        it
    }
}

const HEADER: &str =
    "func @main(%x: tensor<B x S x 8 x f32>, %mask: tensor<B x S x i64>, %w: tensor<8 x 8 x f32>) {
  %flags = prim.cast %mask : tensor<B x S x i1>
  %column = prim.reshape %mask : tensor<B x S x 1 x i64>
  %weights = prim.cast %column : tensor<B x S x 1 x f32>
  %j = prim.iota {size = S}
  %i = prim.reshape %j : tensor<S x 1 x i64>
  %is_earlier = prim.le %j, %i
  %positions = prim.cast %i : tensor<S x 1 x f32>
  %waves = prim.sin %positions
  %gap = prim.sub %i, %j
  %far = prim.abs %gap
  %distance = prim.cast %far : tensor<S x S x f32>
";

/// Each row is padded on the right, on the left or not at all, has holes, or has nothing.
fn mask(random: &mut SmallRng, [batch, length]: [usize; 2]) -> Vec<i64> {
    let mut row = |_| {
        let (kind, real) = (random.random_range(0..8), random.random_range(1..=length));
        let is_real = |at: usize| match kind {
            0..3 => at < real,
            3 | 4 => at >= length - real,
            5 => random.random(),
            _ => kind == 6,
        };
        Vec::from_iter((0..length).map(is_real).map(i64::from))
    };
    (0..batch).flat_map(&mut row).collect()
}

fn inputs(mask: &[i64], [batch, length]: [usize; 2], seed: u64) -> [(&'static str, Tensor); 3] {
    let mask = Tensor::new(&[batch, length], mask).unwrap();
    [("x", uniform(&[batch, length, 8], seed)), ("mask", mask), ("w", uniform(&[8, 8], seed + 1))]
}

#[track_caller]
fn assert_alike(found: &[f32], expected: &[f32], what: std::fmt::Arguments<'_>) {
    let is_alike =
        |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-3 * (1.0 + b.abs()) || (a.is_nan() && b.is_nan());
    let wrong = found.iter().zip(expected).position(|pair| !is_alike(pair));
    assert_eq!(
        (found.len(), wrong.map(|at| (at, found[at], expected[at]))),
        (expected.len(), None),
        "{what}"
    );
}

fn explanation(text: &str, flags: &[&str]) -> String {
    let outcome = ir_opt(&[&["--fuse", "--explain"], flags].concat(), text);
    outcome.stderr.split_once("padding of").map_or(String::new(), |(_, rest)| rest.into())
}

#[test]
fn random_transformers_agree_with_the_reference() {
    let count = std::env::var("EGGFUSE_PADDED_GRAPHS").map_or(90, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut random = SmallRng::seed_from_u64(seed);
        let sizes = *[[3, 7], [1, 30], [4, 37], [8, 8], [2, 4]].choose(&mut random).unwrap();
        let names =
            if seed % 3 == 0 { sizes.map(|size| size.to_string()) } else { ["b", "n"].map(String::from) };
        let Transformer { text, leaks, .. } = Transformer::new(seed, [&names[0], &names[1]], true);
        let is_dropped = explanation(&text, &[]).contains("dropped");
        assert!(
            is_dropped != leaks || (leaks && text.matches("nn.softmax").count() == 3),
            "seed {seed}\n{text}"
        );
        let [reference, models @ ..] = [Backend::Reference, Backend::Native, Backend::Interp]
            .map(|backend| compile_with(&text, Options::new().backend(backend)));
        for round in 0..3 {
            let mask = mask(&mut random, sizes);
            let inputs = inputs(&mask, sizes, seed + round);
            let expected = run_model(&reference, &inputs).unwrap();
            for model in &models {
                let found = run_model(model, &inputs).unwrap();
                assert_alike(
                    floats(&found[0]),
                    floats(&expected[0]),
                    format_args!("seed {seed}, {mask:?}\n{text}"),
                );
            }
        }
    }
}

#[test]
fn skipped_padding_is_zero_and_the_rest_is_unchanged() {
    const SIZES: [usize; 2] = [3, 8];
    let mask: Vec<i64> = "111100001111111111010000".bytes().map(|digit| i64::from(digit == b'1')).collect();
    for seed in 0..12 {
        let text = Transformer::new(seed, if seed % 2 == 0 { ["b", "n"] } else { ["3", "8"] }, false)
            .text
            .replace("-inf", "-1e30");
        assert!(explanation(&text, &[]).contains("part of the output"));
        assert!(explanation(&text, &["--skip-padding"]).contains("dropped"));
        let inputs = inputs(&mask, SIZES, seed);
        let whole =
            run_model(&compile_with(&text, Options::new().backend(Backend::Reference)), &inputs).unwrap();
        let kept =
            floats(&whole[0]).iter().enumerate().map(|(at, &x)| if mask[at / 8] == 1 { x } else { 0.0 });
        for backend in BACKENDS {
            let model = compile_with(&text, Options::new().backend(backend).skip_padding(true));
            assert_eq!(model.warnings().count(), 0);
            let found = run_model(&model, &inputs).unwrap();
            assert_alike(
                floats(&found[0]),
                &Vec::from_iter(kept.clone()),
                format_args!("seed {seed}\n{text}"),
            );
        }
    }
}

#[test]
fn skipping_padding_says_if_there_is_none() {
    let model = Model::load_with("examples/gelu.mlir", &Options::new().skip_padding(true)).unwrap();
    assert!(model.warnings().any(|warning| warning.contains("no effect")));
    ir_opt(&["examples/gelu.mlir", "--skip-padding"], "").fails(2, "--skip-padding needs --lower");
}

#[test]
fn an_input_that_is_not_a_number_shows_through_its_mask() {
    let text = read("examples/padded_batch.mlir");
    let mut inputs = inputs(&[1, 1, 0, 0, 1, 0, 0, 0], [2, 4], 0);
    inputs[0].1.as_bytes_mut()[3 * 8 * 4..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    let found = run_model(&compile_with(&text, Options::new()), &inputs).unwrap();
    let (first, second) = floats(&found[0]).split_at(8);
    assert!(first.iter().all(|x| x.is_nan()) && second.iter().all(|x| x.is_finite()));
}

#[test]
fn packed_and_lowered_text_runs_as_its_source_does() {
    let text = read("examples/padded_batch.mlir");
    let inputs = inputs(&[1, 0, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1], [3, 4], 0);
    let expected = run_model(&compile_with(&text, Options::new().fusion("padding", false)), &inputs).unwrap();
    for (pass, op) in [("--drop-padding", "nn.packed_attention"), ("--lower", "loop.bind")] {
        let printed = ir_opt(&["--fuse", pass], &text).success();
        assert!(printed.contains(op), "{printed}");
        for backend in [Backend::Reference, Backend::Native] {
            let found = run_model(&compile_with(&printed, Options::new().backend(backend)), &inputs).unwrap();
            assert_alike(floats(&found[0]), floats(&expected[0]), format_args!("{pass} on {backend}"));
        }
    }
    assert!(
        !ir_opt(&["--fuse", "--lower", "--fusion", "padding=off"], &text).success().contains("loop.bind")
    );
}

#[test]
fn the_op_that_keeps_the_padding_is_named() {
    let text = read("examples/padded_batch.mlir");
    let leaky = text.replace("prim.reduce_sum %real", "prim.reduce_sum %hidden");
    let explained = explanation(&leaky, &[]);
    assert!(explained.contains("kept") && explained.contains("prim.reduce_sum at <stdin>:"), "{explained}");
}
