//! Random linear algebra gives the same answer after it has been rearranged, at every size.

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Slice, Unary};
use eggfuse_dialects::reference;
use eggfuse_ir::{
    Bindings, Builder, Dim, Elem, Function, Module, NoWeights, Result, Shape, Tensor, Type, Value, attrs,
};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::support::{fused, parse};

const SEEDS: u64 = 1000;
const SYMBOLS: [&str; 2] = ["m", "n"];

/// Builds an expression of a given shape from the top down.
struct Generator<'f> {
    b: Builder<'f>,
    rng: SmallRng,
    /// Everything so far, for a later part to share.
    values: Vec<Value>,
}

impl Generator<'_> {
    fn size(&mut self) -> Dim {
        match self.rng.random_range(0..7) {
            at @ 0..2 => Dim::symbol(SYMBOLS[at]),
            size => [1, 2, 3, 4, 6][size - 2].into(),
        }
    }

    fn leaf(&mut self, shape: &[Dim]) -> Result<Value> {
        let ty = Type::tensor(Elem::F64, shape);
        match ty.static_sizes().filter(|_| self.rng.random()) {
            Some(sizes) => self.b.constant(&random(&mut self.rng, &sizes)),
            None => Ok(self.b.function.add_param(format!("x{}", self.values.len()), ty)),
        }
    }

    /// What broadcasts to `shape`.
    fn smaller(&mut self, shape: &[Dim], depth: usize) -> Result<Value> {
        let own = shape[self.rng.random_range(0..=shape.len())..].iter();
        let own: Shape = own.map(|size| if self.rng.random() { size.clone() } else { Dim::ONE }).collect();
        self.value(&own, depth / 2)
    }

    fn value(&mut self, shape: &[Dim], depth: usize) -> Result<Value> {
        let alike: Vec<_> = self.values.iter().copied().filter(|&x| self.b.shape(x)[..] == *shape).collect();
        let value = match alike.choose(&mut self.rng) {
            Some(&shared) if self.rng.random_ratio(2, 3) && depth < 3 => shared,
            _ if depth == 0 || !(2..5).contains(&shape.len()) => self.leaf(shape)?,
            _ => self.op(shape, depth - 1)?,
        };
        self.values.push(value);
        Ok(value)
    }

    /// What follows the last of `states`.
    fn layer(&mut self, states: &[Value], width: &Dim) -> Result<Value> {
        let (last, earlier) = (*states.last().unwrap(), *states.choose(&mut self.rng).unwrap());
        let inner = self.size();
        let mut project = |x: Value, widths: &[&Dim]| {
            widths.windows(2).try_fold(x, |x, pair| {
                let weight = self.value(&[pair[0].clone(), pair[1].clone()], 0)?;
                self.b.matmul(x, weight)
            })
        };
        let (a, b) = match states.len() % 2 {
            0 => (earlier, project(last, &[width, width])?),
            _ => (project(last, &[width, width])?, project(earlier, &[width, &inner, width])?),
        };
        if self.rng.random_ratio(1, 4) { Ok(b) } else { self.b.add(a, b) }
    }

    fn op(&mut self, shape: &[Dim], depth: usize) -> Result<Value> {
        let (rank, axis, extra) = (shape.len(), self.rng.random_range(0..shape.len()), self.size());
        let with =
            |axis: usize, size: Dim| Shape::from(Type::tensor(Elem::F64, shape).with_dim(axis, size).shape());
        let inserted = [&shape[..axis], std::slice::from_ref(&extra), &shape[axis..]].concat();
        match self.rng.random_range(0..15) {
            kind @ 0..6 => {
                let (left, right) = (with(rank - 1, extra.clone()), with(rank - 2, extra));
                let (batch, shallow) =
                    (self.rng.random_range(0..=rank - 2), self.rng.random_range(0..=depth));
                let (left, right) = match self.rng.random() {
                    true => (self.value(&left, depth)?, self.value(&right[batch..], shallow)?),
                    false => (self.value(&left[batch..], shallow)?, self.value(&right, depth)?),
                };
                match kind {
                    0 => self.b.op(&prim::EINSUM, &[left, right], attrs! { equation: "...ik,...kj->...ij" }),
                    _ => self.b.matmul(left, right),
                }
            }
            6 | 7 => {
                let x = self.value(shape, depth)?;
                let y =
                    if self.rng.random() { self.value(shape, depth)? } else { self.smaller(shape, depth)? };
                self.b.binary(*[Binary::Add, Binary::Sub].choose(&mut self.rng).unwrap(), x, y)
            }
            8 => {
                let (x, y) = (self.value(shape, depth)?, self.smaller(shape, depth)?);
                self.b.mul(y, x)
            }
            9 => {
                let (x, y) = (self.value(shape, depth)?, self.smaller(shape, depth)?);
                let positive = self.b.unary(Unary::Abs, y)?;
                self.b.div(x, positive)
            }
            10 => {
                let (x, op) =
                    (self.value(&inserted, depth)?, [Reduction::Sum, Reduction::Mean].choose(&mut self.rng));
                let reduced = self.b.reduce(*op.unwrap(), x, &[axis])?;
                self.b.reshape(reduced, shape)
            }
            11 => {
                let mut perm: Vec<usize> = (0..rank).collect();
                perm.shuffle(&mut self.rng);
                let from: Shape =
                    (0..rank).map(|at| shape[perm.iter().position(|&p| p == at).unwrap()].clone()).collect();
                let x = self.value(&from, depth)?;
                self.b.transpose(x, &perm)
            }
            12 => {
                let from = match shape[axis].exact_div(&2.into()) {
                    Some(half) => [&shape[..axis], &[half, 2.into()], &shape[axis + 1..]].concat(),
                    None => [&shape[..rank - 2], &[Dim::ONE, &shape[rank - 2] * &shape[rank - 1]]].concat(),
                };
                let x = self.value(&from, depth)?;
                self.b.reshape(x, shape)
            }
            13 => {
                let x = self.value(&with(axis, &shape[axis] * 2 + 1), depth)?;
                let step = self.rng.random_range(1..3);
                self.b.strided_slice(x, &Slice { axis, start: Dim::ONE, size: shape[axis].clone(), step })
            }
            _ => {
                let (from, indices) = match shape[axis].as_usize().filter(|_| self.rng.random()) {
                    Some(count) => (with(axis, extra + 2), vec![count]),
                    None => ([&shape[..axis], &[extra + 2], &shape[axis..]].concat().into(), vec![]),
                };
                let x = self.value(&from, depth)?;
                let indices = Tensor::from_fn(Elem::I64, &indices, |_| self.rng.random_range(-2..2i64))?;
                let indices = self.b.constant(&indices)?;
                self.b.gather(x, indices, axis)
            }
        }
    }
}

fn random(rng: &mut SmallRng, sizes: &[usize]) -> Tensor {
    Tensor::from_fn(Elem::F64, sizes, |_| rng.random_range(-1.0..1.0)).unwrap()
}

fn expression(seed: u64) -> Function {
    let mut function = Function::new("main");
    for symbol in SYMBOLS {
        function.add_param(symbol, Type::tensor(Elem::F64, [Dim::symbol(symbol)]));
    }
    let mut generator =
        Generator { b: Builder::new(&mut function), rng: SmallRng::seed_from_u64(seed), values: vec![] };
    for output in 0..1 + seed % 2 {
        let shape: Shape = (0..2 + seed % 3 / 2).map(|_| generator.size()).collect();
        let value = generator.value(&shape, 2 + seed as usize % 3).unwrap();
        generator.b.function.add_output(format!("y{output}"), value);
    }
    function
}

/// Layers of one width, each of which may read any before it. Their terms share factors, and any two axes could be mixed up.
fn residual_layers(seed: u64) -> Function {
    let mut function = Function::new("main");
    let mut generator =
        Generator { b: Builder::new(&mut function), rng: SmallRng::seed_from_u64(seed), values: vec![] };
    let width = [Dim::symbol("n"), 4.into()][seed as usize % 2].clone();
    let x = generator.b.function.add_param("x", Type::tensor(Elem::F64, [Dim::symbol("m"), width.clone()]));
    let mut states = vec![x];
    for _ in 0..4 + seed % 6 {
        let state = generator.layer(&states, &width).unwrap();
        states.push(state);
    }
    function.add_output("y", *states.last().unwrap());
    function
}

fn bindings(sizes: [i64; 2]) -> Bindings {
    SYMBOLS.into_iter().map(Into::into).zip(sizes).collect()
}

fn multiply_adds(function: &Function) -> f64 {
    let count = |op| function.instance(op).workload().multiply_adds.evaluate(&bindings([256, 256])).unwrap();
    function.all_ops().map(|op| count(op) as f64).sum()
}

#[test]
fn rearranging_keeps_the_answer() {
    keeps_the_answer(expression, SEEDS);
}

#[test]
fn factoring_layers_keeps_the_answer() {
    keeps_the_answer(residual_layers, SEEDS / 4);
}

fn keeps_the_answer(generate: fn(u64) -> Function, seeds: u64) {
    let mut halved = 0;
    for seed in 0..seeds {
        let source = generate(seed);
        let result = fused(source.clone());
        halved += u64::from(2.0 * multiply_adds(&result) < multiply_adds(&source));
        let mut rng = SmallRng::seed_from_u64(seed);
        for sizes in [[2, 3], [1, 2], [0, 2], [2, 0], [0, 0]].map(bindings) {
            let input = |(_, ty): (_, &Type)| {
                random(&mut rng, &ty.shape().iter().map(|size| sizes.size(size).unwrap()).collect::<Vec<_>>())
            };
            let inputs: Vec<Tensor> = source.typed_params().map(input).collect();
            let [expected, found] =
                [&source, &result].map(|f| reference::run(f, &inputs, &NoWeights).unwrap());
            let [expected, found] =
                [&expected, &found].map(|all| all.iter().flat_map(Tensor::iter).map(|x| x.to_f64()));
            // An empty axis gives NaNs, by a mean or a division, which a sum over nothing may then hide.
            let is_empty = sizes.iter().any(|(_, size)| size == 0);
            let agrees = |(a, b): (f64, f64)| {
                (a - b).abs() <= 1e-9 * (1.0 + a.abs()) || (!a.is_finite() && (is_empty || !b.is_finite()))
            };
            assert!(
                expected.zip(found).all(agrees),
                "seed {seed} at {sizes:?}:\n{}{}",
                Module::from(source),
                Module::from(result)
            );
        }
    }
    assert!(halved > seeds / 10, "only {halved} were halved");
}

#[test]
fn the_mean_of_no_rows_stays_nan() {
    let text = "func @main(%x: tensor<n x 64 x f64>, %w: tensor<64 x 64 x f64>, %bias: tensor<64 x f64>) {
      %p = prim.matmul %x, %w
      %h = prim.add %p, %bias
      %y = prim.reduce_mean %h {axes = [0]}
      return %y
    }";
    let source = parse(text).remove(0);
    let result = fused(source.clone());
    assert!(100.0 * multiply_adds(&result) < multiply_adds(&source));
    let inputs = [&[0, 64][..], &[64, 64], &[64]].map(|sizes| random(&mut SmallRng::seed_from_u64(0), sizes));
    assert!(reference::run(&result, &inputs, &NoWeights).unwrap()[0].iter().all(|x| x.to_f64().is_nan()));
}

/// Side by side, or one after another.
#[test]
fn any_number_of_linear_layers_become_one() {
    for layers in [2, 12, 50] {
        for input in ["%x", "@"] {
            let layer = |at: usize| {
                let (before, join) =
                    (format!("%y{at}"), if input == "@" { "prim.add %b#, %b#" } else { "prim.add @, %b#" });
                format!(
                    "%w# = prim.weight {{file = \"w#\", offset = 0}} : tensor<64 x 64 x f32>
                     %b# = prim.weight {{file = \"b#\", offset = 0}} : tensor<64 x f32>
                     %p# = prim.matmul {input}, %w#
                     %r# = {join}
                     %y# = prim.add %p#, %r#\n"
                )
                .replace('@', &before)
                .replace('#', &(at + 1).to_string())
            };
            let body: String = (0..layers).map(layer).collect();
            let text = format!(
                "func @main(%x: tensor<n x 64 x f32>) {{ %y0 = prim.neg %x {body} return %y{layers} }}"
            );
            let result = fused(parse(&text).remove(0));
            let in_each_run =
                result.all_ops().filter(|op| op.is(&prim::MATMUL) && result.instance(op).is_symbolic());
            assert_eq!(in_each_run.count(), 1, "{}", Module::from(result.clone()));
        }
    }
}
