//! Attention with random scores and masks, spelled in primitives, on every instruction set against the reference.

use std::fmt::Write;
use std::process::Command;

use eggfuse::{Backend, ErrorKind, Tensor};
use eggfuse_kernels::{Cpu, Isa};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::models::{BACKENDS, assert_close, compile, floats, run_model, uniform};
use crate::support::ir_opt;

const HEADER: &str = "func @main(%q: tensor<2 x m x 8 x f32>, %k: tensor<2 x n x 8 x f32>, %v: tensor<2 x n x 5 x f32>,
                                 %ids: tensor<2 x 1 x n x f32>, %own: tensor<m x 1 x f32>, %table: tensor<7 x f32>,
                                 %slopes: tensor<2 x 1 x 1 x f32>) {
  %keys = prim.transpose %k {perm = [0, 2, 1]}
  %products = prim.matmul %q, %keys
  %j = prim.iota {size = n}
  %rows = prim.iota {size = m}
  %i = prim.reshape %rows : tensor<m x 1 x i64>
  %gap = prim.sub %i, %j
  %distance = prim.abs %gap
  %far = prim.cast %distance : tensor<m x n x f32>
";

struct Spelling<'a> {
    text: String,
    count: usize,
    random: &'a mut SmallRng,
}

impl Spelling<'_> {
    fn op(&mut self, op: &str, operands: &[&str]) -> String {
        self.count += 1;
        writeln!(self.text, "  %v{} = {op} {}", self.count, operands.join(", ")).unwrap();
        format!("%v{}", self.count)
    }

    fn number(&mut self, choices: &[&str], elem: &str) -> String {
        let value = choices.choose(self.random).unwrap();
        self.op(&format!("prim.constant {{value = {value}}} : tensor<{elem}>"), &[])
    }

    fn condition(&mut self, depth: usize) -> String {
        let width = self.number(&["1", "5", "16", "40"], "i64");
        match self.random.random_range(0..if depth == 0 { 6 } else { 12 }) {
            0 => self.op("prim.le", &["%j", "%i"]),
            1 => self.op("prim.lt", &["%distance", &width]),
            2 => self.op("prim.eq", &["%ids", "%own"]),
            3 => self.op("prim.lt", &["%j", &width]),
            4 => {
                let [a, b] = ["%i", "%j"].map(|position| self.op("prim.div", &[position, &width]));
                self.op("prim.eq", &[&a, &b])
            }
            5 => {
                let first = self.number(&["1.0", "2.0"], "f32");
                self.op("prim.le", &[&first, "%ids"])
            }
            6 => {
                let inner = self.condition(depth - 1);
                self.op("prim.not", &[&inner])
            }
            choice => {
                let [a, b] = [(); 2].map(|()| self.condition(depth - 1));
                self.op(if choice < 10 { "prim.and" } else { "prim.or" }, &[&a, &b])
            }
        }
    }

    fn changed(&mut self, s: &str) -> String {
        let number = self.number(&["0.5", "-2.0", "3.0"], "f32");
        match self.random.random_range(0..7) {
            0 => self.op("prim.tanh", &[s]),
            1 => self.op("prim.mul", &[s, &number]),
            2 => self.op("prim.max", &[s, &number]),
            3 => {
                let alibi = self.op("prim.mul", &["%far", "%slopes"]);
                self.op("prim.sub", &[s, &alibi])
            }
            4 => {
                let last = self.number(&["6"], "i64");
                let bucket = self.op("prim.min", &["%distance", &last]);
                let bias = self.op("prim.gather", &["%table", &format!("{bucket} {{axis = 0}}")]);
                self.op("prim.add", &[s, &bias])
            }
            5 => {
                let base = self.number(&["0.9"], "f32");
                let decay = self.op("prim.pow", &[&base, "%far"]);
                self.op("prim.mul", &[s, &decay])
            }
            _ => {
                let sine = self.op("prim.sin", &[s]);
                self.op("prim.add", &[s, &sine])
            }
        }
    }

    fn masked(&mut self, s: &str, fills: &[&str], op: &str) -> String {
        let (condition, fill) = (self.condition(2), self.number(fills, "f32"));
        if self.random.random() {
            return self.op("prim.select", &[&condition, s, &fill]);
        }
        let neutral = self.number(&[if op == "prim.add" { "0.0" } else { "1.0" }], "f32");
        let mask = self.op("prim.select", &[&condition, &neutral, &fill]);
        self.op(op, &[s, &mask])
    }

    fn weights(&mut self) -> String {
        let mut s = "%products".to_owned();
        for _ in 0..self.random.random_range(0..3) {
            s = self.changed(&s);
        }
        if self.random.random_bool(0.2) {
            let gate = self.op("prim.sigmoid", &[&s]);
            return self.masked(&gate, &["0.0"], "prim.mul");
        }
        s = self.masked(&s, &["-inf", "-3.4028235e38", "-1e20"], "prim.add");
        if self.random.random_bool(0.8) {
            return self.op("nn.softmax", &[&format!("{s} {{axis = 2}}")]);
        }
        let sink = self.op("prim.broadcast", &["%slopes : tensor<2 x m x 1 x f32>"]);
        let all = self.op("prim.concat", &[&s, &format!("{sink} {{axis = 2}}")]);
        let weights = self.op("nn.softmax", &[&format!("{all} {{axis = 2}}")]);
        self.op("prim.slice", &[&format!("{weights} {{axis = 2, start = 0, size = n}}")])
    }
}

fn inputs(random: &mut SmallRng) -> Vec<(&'static str, Tensor)> {
    let [m, n] = *[[1, 90], [3, 17], [50, 50], [70, 300], [110, 110]].choose(random).unwrap();
    let length = random.random_range(10..60);
    let ids = |shape: &[usize], row: usize| {
        let values = (0..shape.iter().product()).map(|at: usize| (at % row / length) as f32);
        Tensor::new(shape, &values.collect::<Vec<_>>()).unwrap()
    };
    let mut tensors =
        [[2, m, 8], [2, n, 8], [2, n, 5]].map(|shape| uniform(&shape, random.random_range(0..99)));
    if random.random_bool(0.4) {
        let x = &mut tensors[random.random_range(0..3)];
        let mut values = floats(x).to_vec();
        let at = random.random_range(0..values.len());
        values[at] = *[f32::NAN, f32::INFINITY, f32::NEG_INFINITY].choose(random).unwrap();
        *x = Tensor::new(x.shape(), &values).unwrap();
    }
    let others = [
        ids(&[2, 1, n], n),
        ids(&[m, 1], m),
        uniform(&[7], 1),
        Tensor::new(&[2, 1, 1], &[0.25f32, 0.01]).unwrap(),
    ];
    ["q", "k", "v", "ids", "own", "table", "slopes"]
        .into_iter()
        .zip(tensors.into_iter().chain(others))
        .collect()
}

/// The instruction set is chosen when a process starts, so each has a process of its own.
#[test]
fn random_scores_agree_with_the_reference_on_every_instruction_set() {
    if std::env::var_os("EGGFUSE_ISA").is_none() {
        for cpu in Isa::available().map(Cpu::with_isa) {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let output = command.arg("random_scores_agree").env("EGGFUSE_ISA", cpu.name()).output().unwrap();
            assert!(output.status.success(), "{}: {}", cpu.name(), String::from_utf8_lossy(&output.stdout));
        }
        return;
    }
    for seed in 0..std::env::var("EGGFUSE_TEST_SEEDS").map_or(60, |count| count.parse().unwrap()) {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut spelling = Spelling { text: HEADER.into(), count: 0, random };
        let weights = spelling.weights();
        let text = format!("{}  %y = prim.matmul {weights}, %v\n  return %y\n}}", spelling.text);
        let lowered = ir_opt(&["--fuse", "--lower"], &text).success();
        assert!(lowered.contains("attention") && !lowered.contains("m x n x"), "{text}\n{lowered}");

        // Fusion may turn a NaN behind a mask into a number, so it is what fusion gives that must be matched in full.
        let fused = ir_opt(&["--fuse"], &text).success();
        let models = [
            compile(&text, Backend::Reference),
            compile(&fused, Backend::Reference),
            compile(&text, Backend::Native),
        ];
        for _ in 0..2 {
            let inputs = inputs(random);
            let skips_values =
                fused.contains("causal") && floats(&inputs[2].1).iter().any(|x| !x.is_finite());
            let outputs = models.each_ref().map(|model| run_model(model, &inputs).unwrap());
            let [source, expected, found] = outputs.each_ref().map(|own| floats(&own[0]));
            let is_close = |a: f32, b: f32| a == b || (a - b).abs() <= 1e-4 * (1.0 + b.abs());
            for (at, &found) in found.iter().enumerate() {
                let (source, expected) = (source[at], expected[at]);
                // A tiny weight is 0, which makes NaN of an infinite value.
                let is_alike = !expected.is_finite() && (skips_values || !found.is_finite());
                assert!(
                    is_close(expected, source) || source.is_nan(),
                    "seed {seed}: {expected} for {source}\n{text}"
                );
                assert!(is_close(found, expected) || is_alike, "seed {seed}: {found} for {expected}\n{text}");
            }
        }
    }
}

#[test]
fn an_index_that_is_out_of_range_in_a_bias_is_an_error() {
    let text = "func @main(%q: tensor<n x 4 x f32>, %table: tensor<3 x f32>, %buckets: tensor<n x n x i64>) {
      %bias = prim.gather %table, %buckets {axis = 0}
      %y = nn.attention %q, %q, %q, %bias {scale = 1.0}
      return %y
    }";
    let mut buckets = [0i64; 30 * 30];
    buckets[700] = 3;
    let inputs = [
        ("q", uniform(&[30, 4], 0)),
        ("table", uniform(&[3], 1)),
        ("buckets", Tensor::new(&[30, 30], &buckets).unwrap()),
    ];
    for backend in BACKENDS {
        let error = run_model(&compile(text, backend), &inputs).unwrap_err();
        assert!(error.to_string().contains("index 3"), "{error}");
        assert_eq!(error.kind(), ErrorKind::Input, "{backend}");
    }
}

#[test]
fn the_queries_may_be_the_bias_too() {
    let text = "func @main(%x: tensor<5 x 5 x f32>) {
      %q = prim.abs %x
      %y = nn.attention %q, %x, %x, %q {scale = 0.5}
      return %y
    }";
    let ramp: Vec<f32> = (0..25).map(|at| at as f32 / 10.0 - 1.0).collect();
    let inputs = [("x", Tensor::new(&[5, 5], &ramp).unwrap())];
    let [found, expected] = [Backend::Native, Backend::Reference]
        .map(|backend| run_model(&compile(text, backend), &inputs).unwrap());
    assert_close(floats(&found[0]), floats(&expected[0]), "y");
}

/// All of its scores would be 360 GB, and minutes of work.
#[test]
fn a_window_over_a_long_sequence_sees_only_its_neighbours() {
    const LENGTH: usize = 300_000;
    let text = "func @main(%v: tensor<n x 1 x f32>) {
      %zero = prim.constant {value = 0.0} : tensor<f32>
      %width = prim.constant {value = 2} : tensor<i64>
      %q = prim.mul %v, %zero
      %keys = prim.iota {size = n}
      %queries = prim.reshape %keys : tensor<n x 1 x i64>
      %gap = prim.sub %queries, %keys
      %distance = prim.abs %gap
      %is_near = prim.le %distance, %width
      %y = nn.attention %q, %q, %v, %is_near {scale = 1.0, score = \"select(x0, s, -1e4)\"}
      return %y
    }";
    let ramp: Vec<f32> = (0..LENGTH).map(|position| position as f32).collect();
    let outputs =
        run_model(&compile(text, Backend::Native), &[("v", Tensor::new(&[LENGTH, 1], &ramp).unwrap())]);
    let means = floats(&outputs.unwrap()[0]).to_vec();
    assert_eq!(means[0], 1.0);
    assert!(means[2..LENGTH - 2].iter().zip(&ramp[2..]).all(|(mean, middle)| (mean - middle).abs() < 0.1));
}
