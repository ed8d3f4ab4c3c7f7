//! The encoders that descend from BERT.

use eggfuse_dialects::prim::{self, Binary, Prim};
use eggfuse_ir::{Elem, Function, Relation, Result, Tensor, Value, attrs};

use super::layers::{
    ACTIVATIONS, ATTENTION_MASK, Activation, INPUT_IDS, Layers, TOKEN_TYPE_IDS, activate, attend,
    padding_bias, split_heads, token_input,
};
use super::settings::{Settings, whole_number};
use super::shards::Shards;

/// How a family differs from BERT.
pub(super) struct Family {
    /// The settings for the width, the layers, the heads, the MLP's width and the activation.
    keys: [&'static str; 5],
    /// What comes before a layer's number.
    layers: &'static str,
    /// Within a layer: the queries, the keys, the values, the attention's output and its norm; then the MLP's two
    /// matrices and its norm.
    modules: [&'static str; 8],
    /// Whether positions skip the padding token, and start just after its number.
    counts_from_padding: bool,
    has_token_types: bool,
    has_relative_bias: bool,
    /// What a classifier does to the first token.
    classifier: (&'static str, Activation, &'static str),
}

const BERT: Family = Family {
    keys: ["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"],
    layers: "encoder.layer",
    modules: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
    counts_from_padding: false,
    has_token_types: true,
    has_relative_bias: false,
    classifier: ("pooler.dense", Activation::Tanh, "classifier"),
};

const ROBERTA: Family = Family {
    counts_from_padding: true,
    classifier: ("classifier.dense", Activation::Tanh, "classifier.out_proj"),
    ..BERT
};

const MPNET: Family = Family {
    modules: [
        "attention.attn.q",
        "attention.attn.k",
        "attention.attn.v",
        "attention.attn.o",
        "attention.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ],
    has_token_types: false,
    has_relative_bias: true,
    ..ROBERTA
};

const DISTILBERT: Family = Family {
    keys: ["dim", "n_layers", "n_heads", "hidden_dim", "activation"],
    layers: "transformer.layer",
    modules: [
        "attention.q_lin",
        "attention.k_lin",
        "attention.v_lin",
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
    ],
    has_token_types: false,
    classifier: ("pre_classifier", Activation::Relu, "classifier"),
    ..BERT
};

/// By `model_type`.
pub(super) const FAMILIES: &[(&str, &Family)] = &[
    ("bert", &BERT),
    ("roberta", &ROBERTA),
    ("xlm-roberta", &ROBERTA),
    ("camembert", &ROBERTA),
    ("distilbert", &DISTILBERT),
    ("mpnet", &MPNET),
];

/// MPNet's biases: how many there are for each head, and the distance from which all are alike.
const BUCKETS: usize = 32;
const FARTHEST: i64 = 128;

pub(super) struct Config {
    family: &'static Family,
    vocabulary: usize,
    width: usize,
    layers: usize,
    heads: usize,
    mlp_width: usize,
    activation: Activation,
    epsilon: f64,
    positions: usize,
    padding: Option<usize>,
    token_types: Option<usize>,
}

impl Config {
    pub(super) fn read(file: &Settings, family: &'static Family) -> Result<Config, String> {
        let [width, layers, heads, mlp_width, activation] = family.keys;
        let (width, count) = (file.size(width, 768)?, file.size(heads, 12)?);
        if width % count != 0 {
            return Err(file.refuse(heads, format!("a divisor of the width, {width}")));
        }
        file.choice("position_embedding_type", Some(()), &[("absolute", ())])?;
        if file.flag("is_decoder", false)? {
            return Err(file.refuse("is_decoder", "false"));
        }
        let padding = || file.value("pad_token_id", Some(1), "a token", whole_number);
        Ok(Config {
            family,
            vocabulary: file.size("vocab_size", 30522)?,
            width,
            layers: file.layers(layers, 12)?,
            heads: count,
            mlp_width: file.size(mlp_width, 3072)?,
            activation: file.choice(activation, Some(Activation::Gelu), ACTIVATIONS)?,
            epsilon: file.non_negative("layer_norm_eps", 1e-12)?,
            positions: file.size("max_position_embeddings", 512)?,
            padding: family.counts_from_padding.then(padding).transpose()?,
            token_types: family.has_token_types.then(|| file.size("type_vocab_size", 2)).transpose()?,
        })
    }

    /// The most tokens in a text.
    pub(super) fn context(&self) -> usize {
        self.positions.saturating_sub(self.padding.map_or(0, |padding| padding + 1))
    }

    /// From a tokenizer's outputs to the last hidden states, or to a classifier's logits if there are `labels`.
    pub(super) fn function(&self, shards: &Shards, labels: Option<usize>) -> Result<Function> {
        let mut function = Function::new("main");
        let [ids, mask] = [INPUT_IDS, ATTENTION_MASK].map(|name| token_input(&mut function, name));
        let types = self.token_types.map(|count| (token_input(&mut function, TOKEN_TYPE_IDS), count));
        let mut encoder = Encoder { layers: Layers::new(&mut function, shards), config: self };
        let mut x = encoder.embeddings(ids, types)?;
        let bias = encoder.bias(mask)?;
        for layer in 0..self.layers {
            x = encoder.layer(x, layer, bias)?;
        }
        let logits = labels.map(|labels| encoder.classify(x, labels)).transpose()?;
        function
            .add_output(if labels.is_some() { "logits" } else { "last_hidden_state" }, logits.unwrap_or(x));
        Ok(function)
    }
}

struct Encoder<'a> {
    layers: Layers<'a>,
    config: &'a Config,
}

impl Encoder<'_> {
    fn embeddings(&mut self, ids: Value, types: Option<(Value, usize)>) -> Result<Value> {
        let Encoder { layers, config } = self;
        let mut x = layers.embedding(ids, "embeddings.word_embeddings", [config.vocabulary, config.width])?;
        if let Some((types, count)) = types {
            let rows = layers.embedding(types, "embeddings.token_type_embeddings", [count, config.width])?;
            x = layers.b.add(x, rows)?;
        }
        layers.enter("max_position_embeddings");
        let (sequence, b) = (layers.b.shape(ids)[1].clone(), &mut layers.b);
        b.guard(sequence.clone(), Relation::AtMost, config.context().into());
        let mut positions = b.iota(sequence)?;
        if let Some(padding) = config.padding {
            let is_real =
                b.binary_scalar(Binary::Eq, ids, padding as i64).and_then(|is_padding| b.not(is_padding))?;
            let ones = b.cast(is_real, Elem::I64)?;
            let counted =
                b.op(&prim::CUMSUM, &[ones], attrs! { axis: 1usize }).and_then(|count| b.mul(count, ones))?;
            positions = b.binary_scalar(Binary::Add, counted, padding as i64)?;
        }
        let rows = layers.embedding(
            positions,
            "embeddings.position_embeddings",
            [config.positions, config.width],
        )?;
        let x = layers.b.add(x, rows)?;
        layers.layer_norm(x, "embeddings.LayerNorm", config.epsilon)
    }

    /// What every layer adds to its scores.
    fn bias(&mut self, mask: Value) -> Result<Value> {
        let Encoder { layers, config } = self;
        layers.enter(ATTENTION_MASK);
        let (hiding, b) = (padding_bias(&mut layers.b, mask)?, &mut layers.b);
        if !config.family.has_relative_bias {
            return Ok(hiding);
        }
        let keys = b.iota(&b.shape(mask)[1])?;
        let gaps = b.unsqueeze(keys, 1).and_then(|queries| b.sub(keys, queries))?;
        let gaps = b
            .binary_scalar(Binary::Max, gaps, -FARTHEST)
            .and_then(|x| b.binary_scalar(Binary::Min, x, FARTHEST))?;
        let places = b.binary_scalar(Binary::Add, gaps, FARTHEST)?;
        let buckets: Vec<i64> = (-FARTHEST..=FARTHEST).map(bucket).collect();
        let buckets = b.constant(&Tensor::from_values(Elem::I64, &[buckets.len()], &buckets)?)?;
        let by_gap = layers.embedding(buckets, "encoder.relative_attention_bias", [BUCKETS, config.heads])?;
        let b = &mut layers.b;
        let relative = b.transpose(by_gap, &[1, 0]).and_then(|by_head| b.gather(by_head, places, 1))?;
        b.add(relative, hiding)
    }

    fn layer(&mut self, x: Value, layer: usize, bias: Value) -> Result<Value> {
        let (layers, &Config { family, width, heads, mlp_width, epsilon, activation, .. }) =
            (&mut self.layers, self.config);
        let [q, k, v, output, first_norm, up, down, last_norm] =
            family.modules.map(|module| format!("{}.{layer}.{module}", family.layers));
        let mut project = |module: &str| {
            let flat = layers.linear(x, module, [width, width], true)?;
            split_heads(&mut layers.b, flat, heads, width / heads)
        };
        let projected = [project(&q)?, project(&k)?, project(&v)?];
        layers.enter(&format!("{}.{layer}.attention", family.layers));
        let attended = attend(&mut layers.b, projected, |b, products| {
            let scaled = b.binary_scalar(Binary::Mul, products, ((width / heads) as f64).powf(-0.5))?;
            b.add(scaled, bias)
        })?;
        let x = layers.linear(attended, &output, [width, width], true).and_then(|y| layers.b.add(y, x))?;
        let x = layers.layer_norm(x, &first_norm, epsilon)?;
        let hidden = layers.linear(x, &up, [mlp_width, width], true)?;
        let hidden = activate(&mut layers.b, hidden, activation)?;
        let x = layers.linear(hidden, &down, [width, mlp_width], true).and_then(|y| layers.b.add(y, x))?;
        layers.layer_norm(x, &last_norm, epsilon)
    }

    fn classify(&mut self, x: Value, labels: usize) -> Result<Value> {
        let (layers, &Config { family, width, .. }) = (&mut self.layers, self.config);
        let ((pooler, activation, last), batch) = (family.classifier, layers.b.shape(x)[0].clone());
        layers.enter(pooler);
        let first =
            layers.b.slice(x, 1, 0, 1).and_then(|first| layers.b.reshape(first, &[batch, width.into()]))?;
        let pooled = layers.linear(first, pooler, [width, width], true)?;
        let pooled = activate(&mut layers.b, pooled, activation)?;
        layers.linear(pooled, last, [labels, width], true)
    }
}

/// For a key that is `gap` after its query. Half of the buckets on each side are for one distance each, and the others
/// grow geometrically.
fn bucket(gap: i64) -> i64 {
    let (side, distance) = (BUCKETS as i64 / 2, gap.abs());
    let exact = side / 2;
    let octaves = (distance as f32 / exact as f32).ln() / (FARTHEST as f32 / exact as f32).ln();
    let own =
        if distance < exact { distance } else { (exact + (octaves * exact as f32) as i64).min(side - 1) };
    own + if gap > 0 { side } else { 0 }
}
