//! The decoder.

use eggfuse_dialects::prim::{self, Binary, Prim, Unary};
use eggfuse_ir::{Builder, Dim, Elem, Function, Relation, Result, Type, Value, attrs};

use super::config::Config;
use super::families::{Joined, Names};
use super::layers::{
    ATTENTION_MASK, INPUT_IDS, Layers, Rows, activate, attend, last_token, padding_bias, split_heads,
    token_input,
};
use super::rope::Tables;
use super::shards::Shards;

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
        Decoder {
            layers: Layers::new(function, shards),
            config,
            names: config.storage.names,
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
        let logits = self.layers.linear(x, head, [self.config.vocabulary, self.config.width], false)?;
        capped(&mut self.layers.b, logits, self.config.logit_cap)
    }

    fn whole_sequence(&mut self, ids: Value) -> Result<Value> {
        let sequence = self.layers.b.shape(ids)[1].clone();
        if !self.config.ropes[0].adapts_to_length() {
            self.layers.enter("max_position_embeddings");
            self.layers.b.guard(sequence.clone(), Relation::AtMost, self.config.context.into());
        }
        self.hidden_states(ids, &sequence)
    }

    fn hidden_states(&mut self, ids: Value, length: &Dim) -> Result<Value> {
        let (config, table) = (self.config, self.tied(self.names.embedding, self.names.head));
        let mut x = self.layers.embedding(ids, table, [config.vocabulary, config.width])?;
        if config.family.scales_embedding {
            x = self.layers.b.binary_scalar(Binary::Mul, x, (config.width as f64).sqrt())?;
        }
        self.layers.enter("model.rotary_emb");
        let sequence = self.layers.b.shape(ids)[1].clone();
        let tables =
            config.ropes.iter().map(|rope| rope.tables(&mut self.layers.b, &self.past, &sequence, length));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        for (index, layer) in config.layers.iter().enumerate() {
            x = self.residual(x, index, 0, |own, x| {
                own.attention(x, index, layer.rope.map(|rope| tables[rope]))
            })?;
            x = self.residual(x, index, 1, |own, x| own.mlp(x, index))?;
        }
        self.rms_norm(x, self.names.last_norm)
    }

    fn within(&self, layer: usize, module: &str) -> String {
        format!("{}.{layer}.{module}", self.names.layers)
    }

    /// `x` plus the first or the second `half` of a layer, between its norms.
    fn residual(
        &mut self,
        x: Value,
        layer: usize,
        half: usize,
        body: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let normed = self.rms_norm(x, &self.within(layer, self.names.norms[half]))?;
        let mut change = body(self, normed)?;
        if self.config.family.has_post_norms {
            change = self.rms_norm(change, &self.within(layer, self.names.post_norms[half]))?;
        }
        self.layers.b.add(x, change)
    }

    fn mlp(&mut self, x: Value, layer: usize) -> Result<Value> {
        let (&Config { width, mlp_width, activation, storage, .. }, bias) =
            (self.config, self.config.biases.mlp);
        let modules = self.names.gate_up_down.map(|module| self.within(layer, module));
        let joined = self.within(layer, self.names.joined_gate_up);
        let project = |layers: &mut Layers<'_>, index: usize| match storage.joins_gate_up {
            true => layers.linear_of(
                x,
                &joined,
                [2 * mlp_width, width],
                bias,
                Rows::new(index * mlp_width, mlp_width),
            ),
            false => layers.linear(x, &modules[index], [mlp_width, width], bias),
        };
        let gate =
            project(&mut self.layers, 0).and_then(|gate| activate(&mut self.layers.b, gate, activation))?;
        let hidden = project(&mut self.layers, 1).and_then(|up| self.layers.b.mul(gate, up))?;
        self.layers.linear(hidden, &modules[2], [width, mlp_width], bias)
    }

    fn attention(&mut self, x: Value, layer: usize, tables: Option<Tables>) -> Result<Value> {
        let (config, [mut q, mut k, v]) = (self.config, self.project_heads(x, layer)?);
        for (heads, norm) in [&mut q, &mut k].into_iter().zip(self.names.head_norms) {
            if config.family.has_head_norms {
                *heads = self.rms_norm(*heads, &self.within(layer, norm))?;
            }
            self.layers.enter(&self.within(layer, self.names.attention));
            *heads = tables.map_or(Ok(*heads), |tables| tables.rotate(&mut self.layers.b, *heads))?;
        }
        let window = config.layers[layer].window;
        // No query sees the cached tokens before this one.
        let first = window.map_or(Dim::ZERO, |window| (&self.past - (window - 1)).maximum(&Dim::ZERO));
        let k = self.remember(k, 2 * layer, &first)?;
        let v = self.remember(v, 2 * layer + 1, &first)?;
        let (offset, padding) = (&self.past - &first, self.padding);
        let attended = attend(&mut self.layers.b, [q, k, v], |b, products| {
            let scaled = b.binary_scalar(Binary::Mul, products, config.score_scale)?;
            let scores = capped(b, scaled, config.score_cap)?;
            let scores = causal_bias(b, &b.shape(products)[2..], &offset, window)
                .and_then(|bias| b.add(scores, bias))?;
            padding.map_or(Ok(scores), |bias| b.add(scores, bias))
        })?;
        let sizes = [config.width, config.heads * config.head_width];
        self.layers.linear(attended, &self.within(layer, self.names.output), sizes, config.biases.output)
    }

    /// Queries, keys and values, each `[batch, heads, sequence, head width]`.
    fn project_heads(&mut self, x: Value, layer: usize) -> Result<[Value; 3]> {
        let &Config { width, heads, key_heads, head_width, storage, .. } = self.config;
        let (bias, group) = (self.config.biases.qkv, heads / key_heads);
        let (joined, all) =
            (self.within(layer, self.names.joined_qkv), [(heads + 2 * key_heads) * head_width, width]);
        let mut by_key_head = None;
        if storage.joined_qkv == Some(Joined::ByKeyHead) {
            let shape =
                [&self.layers.b.shape(x)[..2], &[key_heads, group + 2, head_width].map(Dim::from)].concat();
            by_key_head = Some(
                self.layers
                    .linear(x, &joined, all, bias)
                    .and_then(|flat| self.layers.b.reshape(flat, &shape))?,
            );
        }
        // `start` and `count` are in heads for each key head.
        let mut project = |index: usize, start: usize, count: usize| {
            let pairs = (storage.pairs_neighbours && index < 2).then_some(head_width / 2);
            let [first, size] = [start, count].map(|heads| heads * key_heads * head_width);
            let flat = match (by_key_head, storage.joined_qkv) {
                (Some(all), _) => self.layers.b.slice(all, 3, start, count)?,
                (_, Some(_)) => self.layers.linear_of(x, &joined, all, bias, Rows { first, size, pairs })?,
                (_, None) => {
                    let module = self.within(layer, self.names.qkv[index]);
                    self.layers.linear_of(x, &module, [size, width], bias, Rows { first: 0, size, pairs })?
                }
            };
            split_heads(&mut self.layers.b, flat, count * key_heads, head_width)
        };
        Ok([project(0, 0, group)?, project(1, group, 1)?, project(2, group + 1, 1)?])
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
        self.layers.rms_norm(x, module, self.config.epsilon, self.config.storage.norm_offset)
    }
}

fn capped(b: &mut Builder<'_>, x: Value, cap: Option<f64>) -> Result<Value> {
    let Some(cap) = cap else { return Ok(x) };
    let share = b.binary_scalar(Binary::Div, x, cap).and_then(|share| b.unary(Unary::Tanh, share))?;
    b.binary_scalar(Binary::Mul, share, cap)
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
