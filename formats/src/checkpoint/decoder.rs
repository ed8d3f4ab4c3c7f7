//! The decoder.

use eggfuse_dialects::prim::{self, Binary, Prim};
use eggfuse_ir::{Builder, Dim, Elem, Function, Relation, Result, Type, Value, attrs};

use super::config::{Config, Family};
use super::layers::{
    ATTENTION_MASK, INPUT_IDS, Layers, activate, attend, last_token, padding_bias, split_heads, token_input,
};
use super::rope::Tables;
use super::shards::Shards;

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
    let ids = token_input(&mut function, INPUT_IDS);
    let mut decoder = Decoder::new(&mut function, config, shards, Dim::ZERO);
    let logits = decoder.whole_sequence(ids).and_then(|x| decoder.logits(x))?;
    function.add_output("logits", logits);
    Ok(function)
}

/// The padding is on the right. With `labels`, it classifies each text by its last token.
pub(super) fn on_padded_batch(config: &Config, shards: &Shards, labels: Option<usize>) -> Result<Function> {
    let mut function = Function::new("main");
    let [ids, mask] = [INPUT_IDS, ATTENTION_MASK].map(|name| token_input(&mut function, name));
    let mut decoder = Decoder::new(&mut function, config, shards, Dim::ZERO);
    decoder.padding = Some(padding_bias(&mut decoder.layers.b, mask)?);
    let mut x = decoder.whole_sequence(ids)?;
    if let Some(labels) = labels {
        let last = last_token(&mut decoder.layers.b, x, mask)?;
        x = decoder.layers.linear(last, "score", [labels, config.width], false)?;
    }
    function.add_output(if labels.is_some() { "logits" } else { "last_hidden_state" }, x);
    Ok(function)
}

pub(super) fn cached_step(config: &Config, shards: &Shards) -> Result<Function> {
    let mut function = Function::new("step");
    let ids = function.add_param(INPUT_IDS, Type::tensor(Elem::I64, [Dim::ONE, Dim::symbol("sequence")]));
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
    let logits = decoder.hidden_states(ids, &length).and_then(|x| decoder.logits(x))?;
    let logits = decoder.layers.b.slice(logits, 1, Dim::symbol("sequence") - 1, 1)?;
    let cache = decoder.cache;
    function.add_output("logits", logits);
    for (param, updated) in (first_cache..).zip(cache) {
        function.add_output(format!("new_{}", function.params[param].name), updated);
        function.outputs.last_mut().expect("it was just added").tied = Some(param);
    }
    Ok(function)
}

struct Decoder<'a> {
    layers: Layers<'a>,
    config: &'a Config,
    names: &'static Names,
    /// How many tokens came before these.
    past: Dim,
    /// The keys and the values of each layer in turn. Empty for a whole sequence.
    cache: Vec<Value>,
    /// What hides the padding from the scores.
    padding: Option<Value>,
}

impl<'a> Decoder<'a> {
    fn new(function: &'a mut Function, config: &'a Config, shards: &'a Shards, past: Dim) -> Decoder<'a> {
        let names = if config.family == Family::InternLm2 { &INTERNLM2 } else { &LLAMA };
        Decoder {
            layers: Layers::new(function, shards),
            config,
            names,
            past,
            cache: Vec::new(),
            padding: None,
        }
    }

    /// Tied embeddings are saved under either name. If both are there, each is used, as in transformers.
    fn tied(&self, own: &'static str, other: &'static str) -> &'static str {
        let is_stored = |module: &str| self.layers.shards.contains(&format!("{module}.weight"));
        if self.config.ties_embeddings && !is_stored(own) && is_stored(other) { other } else { own }
    }

    fn logits(&mut self, x: Value) -> Result<Value> {
        let head = self.tied(self.names.head, self.names.embedding);
        self.layers.linear(x, head, [self.config.vocabulary, self.config.width], false)
    }

    fn whole_sequence(&mut self, ids: Value) -> Result<Value> {
        let sequence = self.layers.b.shape(ids)[1].clone();
        if !self.config.rope.adapts_to_length() {
            self.layers.enter("max_position_embeddings");
            self.layers.b.guard(sequence.clone(), Relation::AtMost, self.config.context.into());
        }
        self.hidden_states(ids, &sequence)
    }

    fn hidden_states(&mut self, ids: Value, length: &Dim) -> Result<Value> {
        let (config, table) = (self.config, self.tied(self.names.embedding, self.names.head));
        let mut x = self.layers.embedding(ids, table, [config.vocabulary, config.width])?;
        self.layers.enter("model.rotary_emb");
        let sequence = self.layers.b.shape(ids)[1].clone();
        let tables = config.rope.tables(&mut self.layers.b, &self.past, &sequence, length)?;
        for layer in 0..config.layers() {
            x = self.layer(x, layer, tables)?;
        }
        self.rms_norm(x, "model.norm")
    }

    fn layer(&mut self, x: Value, layer: usize, tables: Tables) -> Result<Value> {
        let (config, names) = (self.config, self.names);
        let within = |module: &str| format!("model.layers.{layer}.{module}");
        let normed = self.rms_norm(x, &within(names.attention_norm))?;
        let attended = self.attention(normed, &within(names.attention), layer, tables)?;
        let sizes = [config.width, config.heads * config.head_width];
        let attended = self.layers.linear(attended, &within(names.output), sizes, config.biases.output)?;
        let x = self.layers.b.add(x, attended)?;

        let normed = self.rms_norm(x, &within(names.mlp_norm))?;
        let [gate, up, down] = names.gate_up_down.map(within);
        let bias = config.biases.mlp;
        let gate = self.layers.linear(normed, &gate, [config.mlp_width, config.width], bias)?;
        let gate = activate(&mut self.layers.b, gate, config.activation)?;
        let up = self.layers.linear(normed, &up, [config.mlp_width, config.width], bias)?;
        let hidden = self.layers.b.mul(gate, up)?;
        let down = self.layers.linear(hidden, &down, [config.width, config.mlp_width], bias)?;
        self.layers.b.add(x, down)
    }

    /// The heads' results side by side, before the output projection.
    fn attention(&mut self, x: Value, module: &str, layer: usize, tables: Tables) -> Result<Value> {
        let [q, k, v] = self.project_heads(x, module)?;
        self.layers.enter(module);
        let q = tables.rotate(&mut self.layers.b, q)?;
        let k = tables.rotate(&mut self.layers.b, k)?;
        let window = self.config.windows[layer];
        // No query sees the cached tokens before this one.
        let first = window.map_or(Dim::ZERO, |window| (&self.past - (window - 1)).maximum(&Dim::ZERO));
        let k = self.remember(k, 2 * layer, &first)?;
        let v = self.remember(v, 2 * layer + 1, &first)?;
        let (offset, scale, padding) =
            (&self.past - &first, (self.config.head_width as f64).powf(-0.5), self.padding);
        attend(&mut self.layers.b, [q, k, v], |b, products| {
            let scaled = b.binary_scalar(Binary::Mul, products, scale)?;
            let scores = causal_bias(b, &b.shape(products)[2..], &offset, window)
                .and_then(|bias| b.add(scaled, bias))?;
            padding.map_or(Ok(scores), |bias| b.add(scores, bias))
        })
    }

    /// Queries, keys and values, each `[batch, heads, sequence, head width]`.
    fn project_heads(&mut self, x: Value, module: &str) -> Result<[Value; 3]> {
        let &Config { width, heads, key_heads, head_width, .. } = self.config;
        let tokens = self.layers.b.shape(x);
        let bias = self.config.biases.qkv;
        let group = heads / key_heads;
        let per_token = |sizes: &[usize]| -> Vec<Dim> {
            tokens[..2].iter().cloned().chain(sizes.iter().map(|&size| size.into())).collect()
        };
        // InternLM2's one matrix holds, for each key head, its query heads, its key and its value.
        let mut packed = None;
        if self.config.family == Family::InternLm2 {
            let sizes = [(heads + 2 * key_heads) * head_width, width];
            let all = self.layers.linear(x, &format!("{module}.wqkv"), sizes, bias)?;
            packed = Some(self.layers.b.reshape(all, &per_token(&[key_heads, group + 2, head_width]))?);
        }
        let mut project = |name: &str, start: usize, per_key_head: usize| {
            let heads = per_key_head * key_heads;
            let flat = match packed {
                Some(packed) => self.layers.b.slice(packed, 3, start, per_key_head)?,
                None => {
                    self.layers.linear(x, &format!("{module}.{name}"), [heads * head_width, width], bias)?
                }
            };
            split_heads(&mut self.layers.b, flat, heads, head_width)
        };
        Ok([project("q_proj", 0, group)?, project("k_proj", group, 1)?, project("v_proj", group + 1, 1)?])
    }

    /// Writes `new` into a tensor of the cache, and gives all that it then holds from position `first`.
    fn remember(&mut self, new: Value, tensor: usize, first: &Dim) -> Result<Value> {
        let Some(cache) = self.cache.get_mut(tensor) else { return Ok(new) };
        *cache = self.layers.b.op(
            &prim::UPDATE_SLICE,
            &[*cache, new],
            attrs! { axis: 2usize, start: &self.past },
        )?;
        let count = &self.past + &self.layers.b.shape(new)[2] - first;
        self.layers.b.slice(*cache, 2, first, count)
    }

    fn rms_norm(&mut self, x: Value, module: &str) -> Result<Value> {
        self.layers.rms_norm(x, module, self.config.epsilon, 0.0)
    }
}

/// For scores of these `sizes`. Query `i` sees the keys up to `i + offset`, or the last `window` of them.
fn causal_bias(b: &mut Builder<'_>, sizes: &[Dim], offset: &Dim, window: Option<usize>) -> Result<Value> {
    let (zero, never) = (b.scalar(Elem::F32, 0.0)?, b.scalar(Elem::F32, f64::NEG_INFINITY)?);
    let mut allowed = zero;
    if let Some(window) = window {
        let too_old = b.lower_triangle(&sizes[0], &sizes[1], &(offset - window))?;
        allowed = b.select(too_old, never, zero)?;
    }
    let visible = b.lower_triangle(&sizes[0], &sizes[1], offset)?;
    b.select(visible, allowed, never)
}
