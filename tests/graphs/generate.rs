//! A well-typed graph from a seed: a few moves, each of which builds on the values so far.

use eggfuse_dialects::prim::Prim;
use eggfuse_ir::{Bindings, Builder, Dim, Elem, Function, Result, Scalar, Shape, Tensor, Type, Value};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Case, control, moves, patterns, products};

const SYMBOLS: [&str; 2] = ["n", "m"];
/// The most that a symbol stands for.
pub(super) const LARGEST_SYMBOL: i64 = 19;
const MOST_ELEMENTS: i64 = 6000;

pub(super) type Move = fn(&mut Generator<'_>) -> Result<Value>;

pub(super) struct Generator<'a> {
    pub b: Builder<'a>,
    pub random: SmallRng,
    pub values: Vec<Value>,
    /// Whether each move must take the last value.
    is_chain: bool,
}

pub(super) fn case(seed: u64) -> Case {
    let mut function = Function::new("main");
    let mut g = Generator {
        b: Builder::new(&mut function),
        random: SmallRng::seed_from_u64(seed),
        values: Vec::new(),
        is_chain: false,
    };
    // A symbol must be a whole dimension of some parameter.
    g.b.function.add_param("sizes", Type::tensor(Elem::F32, SYMBOLS.map(Dim::symbol)));
    let length = g.random.random_range(1..12);
    while g.values.len() < length {
        g.step(Generator::any_move);
    }
    for (index, value) in g.values.clone().into_iter().enumerate() {
        if index + 1 == length || g.chance(0.2) {
            g.b.function.add_output(format!("y{index}"), value);
        }
    }
    let mut random = g.random;
    function.remove_dead_ops();
    let run = |_| {
        let mut size = || *[0, 1, 1, 2, 3, 5, 7, 8, LARGEST_SYMBOL].choose(&mut random).unwrap();
        let bindings: Bindings = SYMBOLS.into_iter().map(|symbol| (symbol.into(), size())).collect();
        function
            .typed_params()
            .map(|(_, ty)| tensor(&mut random, ty.elem(), &ty.sizes(&bindings).unwrap()))
            .collect()
    };
    Case { runs: (0..2).map(run).collect(), function }
}

fn largest(dim: &Dim) -> i64 {
    dim.substitute(&|_| Some(LARGEST_SYMBOL.into())).as_constant().unwrap()
}

fn is_small(ty: &Type) -> bool {
    ty.shape().iter().map(|dim| largest(dim).max(1)).product::<i64>() <= MOST_ELEMENTS
}

/// Small values, with enough ties and zeros to matter to comparisons.
fn tensor(random: &mut SmallRng, elem: Elem, sizes: &[usize]) -> Tensor {
    let element = |_| match elem {
        Elem::Bool => Scalar::from(random.random_bool(0.6)),
        _ if elem.is_float() && random.random_bool(0.85) => random.random_range(-2.0..2.0).into(),
        _ => random.random_range(if elem.is_unsigned() { 0 } else { -3 }..4i64).into(),
    };
    Tensor::from_fn(elem, sizes, element).unwrap()
}

impl Generator<'_> {
    pub(super) fn any_move(g: &mut Generator<'_>) -> Result<Value> {
        let table = match g.random.random_range(0..100) {
            0..62 => moves::MOVES,
            62..83 => patterns::PATTERNS,
            83..95 => products::PRODUCTS,
            _ => control::CONTROL,
        };
        g.pick(table)(g)
    }

    /// A move that does not apply to the values that it picked leaves only dead ops.
    pub(super) fn step(&mut self, make: Move) {
        let value = make(self).ok().filter(|&value| is_small(&self.b.ty(value)));
        self.values.extend(value);
    }

    /// Up to `most` of `moves`, each on the result of the one before. No later move sees the values between.
    pub(super) fn chain(&mut self, x: Value, moves: &[Move], most: usize) -> Value {
        let (known, was_chain) = (self.values.len(), std::mem::replace(&mut self.is_chain, true));
        self.values.push(x);
        for _ in 0..self.random.random_range(most.div_ceil(2)..=most) {
            let make = self.pick(moves);
            self.step(make);
        }
        self.is_chain = was_chain;
        self.values.drain(known..).next_back().unwrap()
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    pub(super) fn dim(&mut self) -> Dim {
        match self.random.random_range(0..40) {
            0 => Dim::ZERO,
            1..12 => Dim::symbol(self.pick(&SYMBOLS)),
            _ => self.pick(&[1i64, 1, 2, 2, 3, 4, 5, 6, 8, 9, 16, 17, 33, 70]).into(),
        }
    }

    pub(super) fn float(&mut self) -> Elem {
        if self.chance(0.75) { Elem::F32 } else { self.pick(&[Elem::F16, Elem::Bf16, Elem::F64]) }
    }

    pub(super) fn elem(&mut self) -> Elem {
        if self.chance(0.7) { self.float() } else { self.pick(&Elem::ALL) }
    }

    pub(super) fn axis(&mut self, x: Value) -> Result<usize> {
        let rank = self.b.rank(x);
        if rank == 0 { Err("no axis".into()) } else { Ok(self.random.random_range(0..rank)) }
    }

    /// A value whose type suits `wanted`: mostly a recent one, so that the graph is deep and shares values.
    pub(super) fn value(&mut self, wanted: impl Fn(&Type) -> bool) -> Result<Value> {
        if self.is_chain {
            return self
                .values
                .last()
                .copied()
                .filter(|&x| wanted(&self.b.ty(x)))
                .ok_or("it does not suit".into());
        }
        let suitable: Vec<_> = self.values.iter().copied().filter(|&x| wanted(&self.b.ty(x))).collect();
        match suitable.last() {
            Some(&last) if self.chance(0.6) => Ok(last),
            Some(_) if self.chance(0.8) => Ok(self.pick(&suitable)),
            _ => {
                let (elem, rank) = (self.elem(), self.pick(&[0, 1, 2, 2, 2, 3, 3, 4]));
                let ty = Type::tensor(elem, (0..rank).map(|_| self.dim()));
                if wanted(&ty) { self.fresh(&ty) } else { Err("no such value".into()) }
            }
        }
    }

    pub(super) fn any(&mut self) -> Result<Value> {
        self.value(|_| true)
    }

    pub(super) fn any_float(&mut self) -> Result<Value> {
        self.value(|ty| ty.elem().is_float())
    }

    /// A value of exactly this type.
    pub(super) fn typed(&mut self, elem: Elem, shape: &[Dim]) -> Result<Value> {
        let ty = Type::tensor(elem, shape);
        let same: Vec<_> = self.values.iter().copied().filter(|&x| self.b.ty(x) == ty).collect();
        if !same.is_empty() && self.chance(0.7) { Ok(self.pick(&same)) } else { self.fresh(&ty) }
    }

    /// A value that broadcasts to `shape`.
    pub(super) fn broadcasting(&mut self, elem: Elem, shape: &[Dim]) -> Result<Value> {
        if self.chance(0.5) {
            return self.typed(elem, shape);
        }
        let first = self.random.random_range(0..=shape.len());
        let part: Shape =
            shape[first..].iter().map(|dim| if self.chance(0.3) { Dim::ONE } else { dim.clone() }).collect();
        self.typed(elem, &part)
    }

    /// A constant or a new parameter.
    fn fresh(&mut self, ty: &Type) -> Result<Value> {
        if !is_small(ty) {
            return Err("too large".into());
        }
        // No parameter can have a size that a run finds.
        let is_found = |dim: &Dim| {
            let mut is_found = false;
            dim.visit_symbols(&mut |symbol| is_found |= !SYMBOLS.contains(&&**symbol));
            is_found
        };
        if let Some(axis) = ty.shape().iter().position(is_found) {
            let whole = self.fresh(&ty.with_dim(axis, largest(&ty.shape()[axis])))?;
            return self.b.slice(whole, axis, 0, &ty.shape()[axis]);
        }
        match ty.static_sizes() {
            Some(_) if self.chance(0.4) => self.constant(ty.elem(), ty.shape()),
            _ => Ok(self.b.function.add_param(format!("x{}", self.b.function.params.len()), ty.clone())),
        }
    }

    pub(super) fn constant(&mut self, elem: Elem, shape: &[Dim]) -> Result<Value> {
        let ty = Type::tensor(elem, shape);
        let sizes = ty.static_sizes().filter(|_| is_small(&ty)).ok_or("too large, or symbolic")?;
        self.b.constant(&tensor(&mut self.random, elem, &sizes))
    }
}
