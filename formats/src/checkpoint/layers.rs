//! The parts that every family is made of, spelled in `prim` as PyTorch code spells them. Finding their fusions is left
//! to the passes.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use eggfuse_dialects::prim::{Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Builder, Dim, Elem, Function, Location, Result, Type, Value};

use super::shards::Shards;
use crate::heads::{SWAP_HEADS, repeat_heads};

/// The inputs that a tokenizer gives, each `[batch, sequence]`.
pub const INPUT_IDS: &str = "input_ids";
pub const ATTENTION_MASK: &str = "attention_mask";
pub const TOKEN_TYPE_IDS: &str = "token_type_ids";

#[derive(Clone, Copy)]
pub(crate) enum Activation {
    Identity,
    Silu,
    Gelu,
    GeluTanh,
    Relu,
    Tanh,
    Sigmoid,
}

/// As `config.json` names them.
pub(super) const ACTIVATIONS: &[(&str, Activation)] = &[
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("gelu", Activation::Gelu),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("relu", Activation::Relu),
];

/// Builds ops on the weights of a checkpoint.
pub(crate) struct Layers<'a> {
    pub b: Builder<'a>,
    pub shards: &'a Shards,
}

/// Some rows of a weight.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub first: usize,
    pub size: usize,
    /// If each head is so many pairs of neighbours, their first rows are put before their second.
    pub pairs: Option<usize>,
}

impl Rows {
    pub(super) fn new(first: usize, size: usize) -> Rows {
        Rows { first, size, pairs: None }
    }

    fn of(self, b: &mut Builder<'_>, all: Value) -> Result<Value> {
        let rows = if b.shape(all)[0] == Dim::from(self.size) {
            all
        } else {
            b.slice(all, 0, self.first, self.size)?
        };
        let Some(pairs) = self.pairs else { return Ok(rows) };
        let shape = b.shape(rows);
        let split = [(self.size / pairs / 2).into(), pairs.into(), 2.into(), shape[1..].iter().product()];
        let halves = b.reshape(rows, &split).and_then(|split| b.transpose(split, &[0, 2, 1, 3]))?;
        b.reshape(halves, &shape)
    }
}

pub(crate) fn token_input(function: &mut Function, name: &str) -> Value {
    function.add_param(name, Type::tensor(Elem::I64, ["batch", "sequence"].map(Dim::symbol)))
}

impl<'a> Layers<'a> {
    pub(crate) fn new(function: &'a mut Function, shards: &'a Shards) -> Layers<'a> {
        Layers { b: Builder::new(function), shards }
    }

    /// Gives the ops that follow the location of a PyTorch module.
    pub(crate) fn enter(&mut self, module: &str) {
        self.b.loc = Location::Node(module.into());
    }

    pub(super) fn parameter(&mut self, name: &str, sizes: &[usize]) -> Result<Value> {
        self.shards.weight(&mut self.b, name, sizes, |_, all| Ok(all))
    }

    /// The rows at `ids` of a table of these `sizes`.
    pub(super) fn embedding(&mut self, ids: Value, module: &str, sizes: [usize; 2]) -> Result<Value> {
        self.enter(module);
        self.shards
            .weight(&mut self.b, &format!("{module}.weight"), &sizes, |b, table| b.gather(table, ids, 0))
    }

    /// `sizes` are the matrix's as it is stored: outputs, then inputs.
    pub(crate) fn linear(
        &mut self,
        x: Value,
        module: &str,
        sizes: [usize; 2],
        has_bias: bool,
    ) -> Result<Value> {
        self.linear_of(x, module, sizes, has_bias, Rows::new(0, sizes[0]))
    }

    /// The same for some of its outputs.
    pub(super) fn linear_of(
        &mut self,
        x: Value,
        module: &str,
        sizes: [usize; 2],
        has_bias: bool,
        rows: Rows,
    ) -> Result<Value> {
        self.enter(module);
        let (shards, b) = (self.shards, &mut self.b);
        let read = |b: &mut Builder<'_>, name, sizes| {
            shards.weight(b, &format!("{module}.{name}"), sizes, |b, all| rows.of(b, all))
        };
        let matrix = read(b, "weight", &sizes).and_then(|matrix| b.transpose(matrix, &[1, 0]))?;
        let product = b.matmul(x, matrix)?;
        if has_bias {
            read(b, "bias", &sizes[..1]).and_then(|bias| b.add(product, bias))
        } else {
            Ok(product)
        }
    }

    /// Over the last axis. `offset` is added to the weight.
    pub(super) fn rms_norm(&mut self, x: Value, module: &str, epsilon: f64, offset: f64) -> Result<Value> {
        self.enter(module);
        let weight = self.parameter(&format!("{module}.weight"), &[self.width(x)])?;
        let b = &mut self.b;
        let weight = if offset == 0.0 { weight } else { b.binary_scalar(Binary::Add, weight, offset)? };
        let squares = b.mul(x, x)?;
        let mean = b.reduce(Reduction::Mean, squares, &[b.rank(x) - 1])?;
        let padded = b.binary_scalar(Binary::Add, mean, epsilon)?;
        let rms = b.sqrt(padded)?;
        let normal = b.div(x, rms)?;
        b.mul(normal, weight)
    }

    pub(super) fn layer_norm(&mut self, x: Value, module: &str, epsilon: f64) -> Result<Value> {
        self.enter(module);
        let mean = self.b.reduce(Reduction::Mean, x, &[self.b.rank(x) - 1])?;
        let centred = self.b.sub(x, mean)?;
        let weighted = self.rms_norm(centred, module, epsilon, 0.0)?;
        self.add_bias(weighted, module)
    }

    fn add_bias(&mut self, x: Value, module: &str) -> Result<Value> {
        let bias = self.parameter(&format!("{module}.bias"), &[self.width(x)])?;
        self.b.add(x, bias)
    }

    fn width(&self, x: Value) -> usize {
        self.b.shape(x).last().and_then(Dim::as_usize).expect("a layer's width is a number")
    }
}

/// `[batch, sequence, ..]` as `[batch, heads, sequence, width]`.
pub(super) fn split_heads(b: &mut Builder<'_>, x: Value, heads: usize, width: usize) -> Result<Value> {
    let split = b.reshape(x, &[&b.shape(x)[..2], &[heads.into(), width.into()]].concat())?;
    b.transpose(split, &SWAP_HEADS)
}

/// The heads' results side by side. `score` turns the products of queries and keys into scores.
pub(super) fn attend(
    b: &mut Builder<'_>,
    [q, k, v]: [Value; 3],
    score: impl FnOnce(&mut Builder<'_>, Value) -> Result<Value>,
) -> Result<Value> {
    let shape = b.shape(q);
    let (k, v) = (repeat_heads(b, k, 1, &shape[1])?, repeat_heads(b, v, 1, &shape[1])?);
    let products = b.transpose(k, &[0, 1, 3, 2]).and_then(|keys| b.matmul(q, keys))?;
    let scores = score(b, products)?;
    let max = b.reduce(Reduction::Max, scores, &[3])?;
    let exp = b.sub(scores, max).and_then(|shifted| b.exp(shifted))?;
    let weights = b.reduce(Reduction::Sum, exp, &[3]).and_then(|sum| b.div(exp, sum))?;
    let heads = b.matmul(weights, v).and_then(|heads| b.transpose(heads, &SWAP_HEADS))?;
    b.reshape(heads, &[shape[0].clone(), shape[2].clone(), &shape[1] * &shape[3]])
}

/// What is added to the scores so as to hide the keys at which `mask: [batch, sequence]` is 0.
pub(super) fn padding_bias(b: &mut Builder<'_>, mask: Value) -> Result<Value> {
    let shape = b.shape(mask);
    let keys = b.reshape(mask, &[shape[0].clone(), Dim::ONE, Dim::ONE, shape[1].clone()])?;
    let [zero, least] = [b.scalar(Elem::F32, 0.0)?, b.scalar(Elem::F32, f64::from(f32::MIN))?];
    b.cast(keys, Elem::Bool).and_then(|is_seen| b.select(is_seen, zero, least))
}

/// The row of `x: [batch, sequence, width]` at the last 1 of `mask`, whose padding is on the right; or else zeros.
pub(crate) fn last_token(b: &mut Builder<'_>, x: Value, mask: Value) -> Result<Value> {
    let shape = b.shape(x);
    let [batch, sequence, width] = [&shape[0], &shape[1], &shape[2]];
    let lengths = b.reduce(Reduction::Sum, mask, &[1])?;
    let last =
        b.binary_scalar(Binary::Max, lengths, 1).and_then(|some| b.binary_scalar(Binary::Sub, some, 1))?;
    let (texts, stride) = (b.iota(batch).and_then(|all| b.unsqueeze(all, 1))?, b.dims(&[], &shape[1..2])?);
    let rows = b.mul(texts, stride).and_then(|starts| b.add(starts, last))?;
    let (list, rows) = (b.reshape(x, &[batch * sequence, width.clone()])?, b.reshape(rows, &shape[..1])?);
    let (picked, is_any, zero) =
        (b.gather(list, rows, 0)?, b.cast(lengths, Elem::Bool)?, b.scalar(Elem::F32, 0.0)?);
    b.select(is_any, picked, zero)
}

pub(crate) fn activate(b: &mut Builder<'_>, x: Value, activation: Activation) -> Result<Value> {
    // GELU is `x / 2 * (1 + f(x))`, where `f` rises from -1 to 1.
    let rise = match activation {
        Activation::Identity => return Ok(x),
        Activation::Tanh => return b.unary(Unary::Tanh, x),
        Activation::Sigmoid => return b.unary(Unary::Sigmoid, x),
        Activation::Relu => return b.binary_scalar(Binary::Max, x, 0.0),
        Activation::Silu => return b.unary(Unary::Sigmoid, x).and_then(|sigmoid| b.mul(x, sigmoid)),
        Activation::Gelu => {
            let scaled = b.binary_scalar(Binary::Mul, x, FRAC_1_SQRT_2)?;
            b.unary(Unary::Erf, scaled)?
        }
        Activation::GeluTanh => {
            let cube = b.mul(x, x).and_then(|square| b.mul(square, x))?;
            let correction = b.binary_scalar(Binary::Mul, cube, 0.044715)?;
            let corrected = b.add(x, correction)?;
            let scaled = b.binary_scalar(Binary::Mul, corrected, FRAC_2_PI.sqrt())?;
            b.unary(Unary::Tanh, scaled)?
        }
    };
    let half = b.binary_scalar(Binary::Mul, x, 0.5)?;
    let step = b.binary_scalar(Binary::Add, rise, 1.0)?;
    b.mul(half, step)
}
