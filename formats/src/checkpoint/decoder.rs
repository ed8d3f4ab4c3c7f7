//! The decoder, spelled in `prim` as its PyTorch code spells it. Finding its fusions is left to the passes.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use eggfuse_dialects::prim::{self, Binary, Prim, Reduction, Unary};
use eggfuse_ir::{Builder, Dim, Elem, Function, Location, Relation, Result, Type, Value, attrs};

use super::config::{Activation, Config, Family};
use super::rope::Tables;
use super::shards::Shards;
use crate::heads::{SWAP_HEADS, repeat_heads};

/// What a family calls its modules. All but the first two lie within a layer.
struct Names {
    embedding: &'static str,
    head: &'static str,
    attention_norm: &'static str,
    attention: &'static str,
    output: &'static str,
    mlp_norm: &'static str,
    gate_up_down: [&'static str; 3],
}

const LLAMA: Names = Names {
    embedding: "model.embed_tokens",
    head: "lm_head",
    attention_norm: "input_layernorm",
    attention: "self_attn",
    output: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    gate_up_down: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
};

const INTERNLM2: Names = Names {
    embedding: "model.tok_embeddings",
    head: "output",
    attention_norm: "attention_norm",
    attention: "attention",
    output: "attention.wo",
    mlp_norm: "ffn_norm",
    gate_up_down: ["feed_forward.w1", "feed_forward.w3", "feed_forward.w2"],
};

pub(super) fn whole_sequence(config: &Config, shards: &Shards) -> Result<Function> {
    let mut function = Function::new("main");
    let sequence = Dim::symbol("sequence");
    let ids = function.add_param("input_ids", Type::tensor(Elem::I64, [&Dim::symbol("batch"), &sequence]));
    let mut decoder = Decoder::new(&mut function, config, shards, Dim::ZERO);
    if !config.rope.adapts_to_length() {
        decoder.enter("max_position_embeddings");
        decoder.b.guard(sequence.clone(), Relation::AtMost, config.context.into());
    }
    let logits = decoder.logits(ids, &sequence)?;
    function.add_output("logits", logits);
    Ok(function)
}

pub(super) fn cached_step(config: &Config, shards: &Shards) -> Result<Function> {
    let mut function = Function::new("step");
    let ids = function.add_param("input_ids", Type::tensor(Elem::I64, [Dim::ONE, Dim::symbol("sequence")]));
    let [past, length] = ["past", "length"].map(|name| {
        function.add_param(name, Type::tensor(Elem::I64, [Dim::ONE; 0]));
        function.params.last_mut().expect("it was just added").binds = Some(name.into());
        Dim::symbol(name)
    });
    let first_cache = function.params.len();
    let names = (0..config.layers()).flat_map(|layer| [format!("keys.{layer}"), format!("values.{layer}")]);
    let cache =
        names.map(|name| function.add_param(name, Type::tensor(Elem::F32, config.cache_sizes()))).collect();

    let mut decoder = Decoder { cache, ..Decoder::new(&mut function, config, shards, past) };
    let logits = decoder.logits(ids, &length)?;
    let cache = decoder.cache;
    function.add_output("logits", logits);
    for (param, updated) in (first_cache..).zip(cache) {
        function.add_output(format!("new_{}", function.params[param].name), updated);
        function.outputs.last_mut().expect("it was just added").tied = Some(param);
    }
    Ok(function)
}

struct Decoder<'a> {
    b: Builder<'a>,
    config: &'a Config,
    shards: &'a Shards,
    names: &'static Names,
    /// How many tokens came before these.
    past: Dim,
    /// The keys and the values of each layer in turn. Empty for a whole sequence.
    cache: Vec<Value>,
}

impl<'a> Decoder<'a> {
    fn new(function: &'a mut Function, config: &'a Config, shards: &'a Shards, past: Dim) -> Decoder<'a> {
        let names = if config.family == Family::InternLm2 { &INTERNLM2 } else { &LLAMA };
        Decoder { b: Builder::new(function), config, shards, names, past, cache: Vec::new() }
    }

    /// Gives the ops that follow the location of a PyTorch module.
    fn enter(&mut self, module: &str) {
        self.b.loc = Location::Node(module.into());
    }

    fn logits(&mut self, ids: Value, length: &Dim) -> Result<Value> {
        let (config, Names { embedding, head, .. }) = (self.config, self.names);
        // Tied embeddings are saved under either name. If both are there, each is used, as in transformers.
        let shards = self.shards;
        let is_stored = |module: &str| shards.contains(&format!("{module}.weight"));
        let stored = |own: &'static str, other: &'static str| {
            let is_tied = config.ties_embeddings && !is_stored(own) && is_stored(other);
            if is_tied { other } else { own }
        };
        self.enter(embedding);
        let table = format!("{}.weight", stored(embedding, head));
        let table = shards.weight(&mut self.b, &table, &[config.vocabulary, config.width])?;
        let rows = self.b.gather(table, ids, 0)?;
        let mut x = self.b.cast(rows, Elem::F32)?;

        self.enter("model.rotary_emb");
        let sequence = self.b.shape(ids)[1].clone();
        let tables = config.rope.tables(&mut self.b, &self.past, &sequence, length)?;
        for layer in 0..config.layers() {
            x = self.layer(x, layer, tables)?;
        }
        let x = self.rms_norm(x, "model.norm")?;
        self.linear(x, stored(head, embedding), [config.vocabulary, config.width], false)
    }

    fn layer(&mut self, mut x: Value, layer: usize, tables: Tables) -> Result<Value> {
        let (config, names) = (self.config, self.names);
        let within = |module: &str| format!("model.layers.{layer}.{module}");
        let normed = self.rms_norm(x, &within(names.attention_norm))?;
        let mut attended = self.attention(normed, &within(names.attention), layer, tables)?;
        if !self.cache.is_empty() && layer + 1 == config.layers() {
            // The cache is complete, and only the last position's logits are wanted.
            let last = &self.b.shape(x)[1] - 1;
            x = self.b.slice(x, 1, &last, 1)?;
            attended = self.b.slice(attended, 1, &last, 1)?;
        }
        let sizes = [config.width, config.heads * config.head_width];
        let attended = self.linear(attended, &within(names.output), sizes, config.biases.output)?;
        let x = self.b.add(x, attended)?;

        let normed = self.rms_norm(x, &within(names.mlp_norm))?;
        let [gate, up, down] = names.gate_up_down.map(within);
        let bias = config.biases.mlp;
        let gate = self.linear(normed, &gate, [config.mlp_width, config.width], bias)?;
        let gate = activate(&mut self.b, gate, config.activation)?;
        let up = self.linear(normed, &up, [config.mlp_width, config.width], bias)?;
        let hidden = self.b.mul(gate, up)?;
        let down = self.linear(hidden, &down, [config.width, config.mlp_width], bias)?;
        self.b.add(x, down)
    }

    /// The heads' results side by side, before the output projection.
    fn attention(&mut self, x: Value, module: &str, layer: usize, tables: Tables) -> Result<Value> {
        let [q, k, v] = self.project_heads(x, module)?;
        self.enter(module);
        let q = tables.rotate(&mut self.b, q)?;
        let k = tables.rotate(&mut self.b, k)?;
        let window = self.config.windows[layer];
        // No query sees the cached tokens before this one.
        let first = window.map_or(Dim::ZERO, |window| (&self.past - (window - 1)).maximum(&Dim::ZERO));
        let k = self.remember(k, 2 * layer, &first)?;
        let v = self.remember(v, 2 * layer + 1, &first)?;
        let heads = attend(&mut self.b, [q, k, v], &(&self.past - &first), window)?;
        let heads = self.b.transpose(heads, &SWAP_HEADS)?;
        let joined = self.b.ty(x).with_dim(2, self.config.heads * self.config.head_width);
        self.b.reshape(heads, joined.shape())
    }

    /// Queries, keys and values, each `[batch, heads, sequence, head width]`.
    fn project_heads(&mut self, x: Value, module: &str) -> Result<[Value; 3]> {
        let &Config { width, heads, key_heads, head_width, .. } = self.config;
        let tokens = self.b.shape(x);
        let bias = self.config.biases.qkv;
        let group = heads / key_heads;
        let per_token = |sizes: &[usize]| -> Vec<Dim> {
            tokens[..2].iter().cloned().chain(sizes.iter().map(|&size| size.into())).collect()
        };
        // InternLM2's one matrix holds, for each key head, its query heads, its key and its value.
        let mut packed = None;
        if self.config.family == Family::InternLm2 {
            let sizes = [(heads + 2 * key_heads) * head_width, width];
            let all = self.linear(x, &format!("{module}.wqkv"), sizes, bias)?;
            packed = Some(self.b.reshape(all, &per_token(&[key_heads, group + 2, head_width]))?);
        }
        let mut project = |name: &str, start: usize, per_key_head: usize| {
            let heads = per_key_head * key_heads;
            let flat = match packed {
                Some(packed) => self.b.slice(packed, 3, start, per_key_head)?,
                None => self.linear(x, &format!("{module}.{name}"), [heads * head_width, width], bias)?,
            };
            let split = self.b.reshape(flat, &per_token(&[heads, head_width]))?;
            self.b.transpose(split, &SWAP_HEADS)
        };
        Ok([project("q_proj", 0, group)?, project("k_proj", group, 1)?, project("v_proj", group + 1, 1)?])
    }

    /// Writes `new` into a tensor of the cache, and gives all that it then holds from position `first`.
    fn remember(&mut self, new: Value, tensor: usize, first: &Dim) -> Result<Value> {
        let Some(cache) = self.cache.get_mut(tensor) else { return Ok(new) };
        *cache =
            self.b.op(&prim::UPDATE_SLICE, &[*cache, new], attrs! { axis: 2usize, start: &self.past })?;
        let count = &self.past + &self.b.shape(new)[2] - first;
        self.b.slice(*cache, 2, first, count)
    }

    fn rms_norm(&mut self, x: Value, module: &str) -> Result<Value> {
        self.enter(module);
        let weight = self.parameter(&format!("{module}.weight"), &[self.config.width])?;
        let b = &mut self.b;
        let squares = b.mul(x, x)?;
        let mean = b.reduce(Reduction::Mean, squares, &[2])?;
        let padded = b.binary_scalar(Binary::Add, mean, self.config.epsilon)?;
        let rms = b.sqrt(padded)?;
        let normal = b.div(x, rms)?;
        b.mul(normal, weight)
    }

    /// `sizes` are the matrix's as it is stored: outputs, then inputs.
    fn linear(&mut self, x: Value, module: &str, sizes: [usize; 2], has_bias: bool) -> Result<Value> {
        self.enter(module);
        let matrix = self.parameter(&format!("{module}.weight"), &sizes)?;
        let matrix = self.b.transpose(matrix, &[1, 0])?;
        let product = self.b.matmul(x, matrix)?;
        if !has_bias {
            return Ok(product);
        }
        let bias = self.parameter(&format!("{module}.bias"), &sizes[..1])?;
        self.b.add(product, bias)
    }

    /// A weight as f32. Lowering makes the cast a view, so the weight keeps its own type in memory.
    fn parameter(&mut self, name: &str, sizes: &[usize]) -> Result<Value> {
        let stored = self.shards.weight(&mut self.b, name, sizes)?;
        self.b.cast(stored, Elem::F32)
    }
}

/// Query `i` sees the keys up to `i + offset`, or the last `window` of them.
fn attend(b: &mut Builder<'_>, [q, k, v]: [Value; 3], offset: &Dim, window: Option<usize>) -> Result<Value> {
    let (queries, keys) = (b.shape(q), b.shape(k)[2].clone());
    let k = repeat_heads(b, k, 1, &queries[1])?;
    let v = repeat_heads(b, v, 1, &queries[1])?;
    let k = b.transpose(k, &[0, 1, 3, 2])?;
    let products = b.matmul(q, k)?;
    let head_width = queries[3].as_usize().expect("a head's width is a number");
    let scores = b.binary_scalar(Binary::Mul, products, (head_width as f64).powf(-0.5))?;

    let zero = b.scalar(Elem::F32, 0.0)?;
    let never = b.scalar(Elem::F32, f64::NEG_INFINITY)?;
    let mut allowed = zero;
    if let Some(window) = window {
        let too_old = b.lower_triangle(&queries[2], &keys, &(offset - window))?;
        allowed = b.select(too_old, never, zero)?;
    }
    let visible = b.lower_triangle(&queries[2], &keys, offset)?;
    let mask = b.select(visible, allowed, never)?;
    let scores = b.add(scores, mask)?;

    let max = b.reduce(Reduction::Max, scores, &[3])?;
    let shifted = b.sub(scores, max)?;
    let exp = b.exp(shifted)?;
    let sum = b.reduce(Reduction::Sum, exp, &[3])?;
    let weights = b.div(exp, sum)?;
    b.matmul(weights, v)
}

fn activate(b: &mut Builder<'_>, x: Value, activation: Activation) -> Result<Value> {
    // GELU is `x / 2 * (1 + f(x))`, where `f` rises from -1 to 1.
    let rise = match activation {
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
