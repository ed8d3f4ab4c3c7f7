//! What `config.json` says of a decoder, as transformers 4 and 5 write it.

use serde_json::Value;

use super::encoder;
use super::families::{FAMILIES, Family, Storage};
use super::layers::{ACTIVATIONS, Activation};
use super::rope::Rope;
use super::settings::{Settings, whole_number};

const WIDEST_HEAD: usize = 1 << 16;
/// The most elements in one layer's keys, which keeps them within the limit on a tensor's size.
const LARGEST_CACHE: usize = 1 << 32;

/// What may follow a family's name in that of a class. One without a head takes it from tied embeddings.
const HEADS: [&str; 4] = ["forcausallm", "model", "forsequenceclassification", "forconditionalgeneration"];
/// For these, `null` differs from an absent setting: it means that there is none.
const NULLABLE: [&str; 5] = [
    "sliding_window",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "num_key_value_heads",
    "head_dim",
];

/// Which projections add a bias.
pub(super) struct Biases {
    pub qkv: bool,
    pub output: bool,
    pub mlp: bool,
}

pub(super) struct Layer {
    /// How many of the latest tokens its attention sees, unless it sees all.
    pub window: Option<usize>,
    /// Which of the ropes turns its queries and keys.
    pub rope: Option<usize>,
}

pub struct Config {
    pub vocabulary: usize,
    /// The most tokens in a text.
    pub context: usize,
    /// The tokens that end a text.
    pub end_tokens: Vec<u32>,
    /// `generation_config.json`.
    pub generation: Settings,
    pub(super) family: &'static Family,
    pub(super) storage: Storage,
    pub(super) width: usize,
    pub(super) mlp_width: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) head_width: usize,
    pub(super) layers: Vec<Layer>,
    pub(super) ropes: Vec<Rope>,
    pub(super) score_scale: f64,
    /// The bounds that a tanh puts on them.
    pub(super) score_cap: Option<f64>,
    pub(super) logit_cap: Option<f64>,
    pub(super) epsilon: f64,
    pub(super) activation: Activation,
    pub(super) biases: Biases,
    pub(super) ties_embeddings: bool,
}

impl Config {
    pub(super) fn read(whole: &Settings, generation: Settings) -> Result<Config, String> {
        let family = family(whole)?;
        let defaults = Settings::new("", serde_json::from_str(family.defaults).expect("it is a JSON object"));
        // A model that also sees images keeps its decoder's settings apart.
        let file =
            if whole.get("text_config").is_some() { whole.object("text_config")? } else { whole.clone() };
        let file = &file.with_defaults(&defaults, &NULLABLE);
        let own = &file.only(|key| defaults.has(key));
        for (key, causal) in [("is_causal", true), ("use_bidirectional_attention", false)] {
            if file.flag(key, causal)? != causal {
                return Err(file.refuse(key, causal));
            }
        }
        let width = file.size("hidden_size", 4096)?;
        let heads = file.size("num_attention_heads", 32)?;
        let key_heads = file.size("num_key_value_heads", heads)?;
        if heads % key_heads != 0 {
            let expected = format!("a divisor of the {heads} attention heads");
            return Err(file.refuse("num_key_value_heads", expected));
        }
        let head_width = file.size("head_dim", width / heads)?;
        if head_width % 2 != 0 || !(2..=WIDEST_HEAD).contains(&head_width) {
            let expected = format!("an even number up to {WIDEST_HEAD}, by default {width} / {heads}");
            return Err(file.refuse("head_dim", expected));
        }
        let ropes = Rope::read_all(file, own, head_width)?;
        let cap = |key| own.get(key).map(|_| own.positive(key, None)).transpose();
        let attention_bias = own.flag("attention_bias", false)? || own.flag("bias", false)?;
        let activation = if own.has("hidden_activation") { "hidden_activation" } else { "hidden_act" };
        Ok(Config {
            vocabulary: file.size("vocab_size", 32000)?,
            context: ropes[0].context().min(LARGEST_CACHE / (key_heads * head_width)),
            end_tokens: [end_tokens(whole)?, end_tokens(file)?, end_tokens(&generation)?].concat(),
            generation,
            family,
            storage: family.storage,
            width,
            mlp_width: file.size("intermediate_size", 11008)?,
            heads,
            key_heads,
            head_width,
            layers: layers(file, own, ropes.len() - 1)?,
            ropes,
            score_scale: own.positive("query_pre_attn_scalar", head_width as f64)?.powf(-0.5),
            score_cap: cap("attn_logit_softcapping")?,
            logit_cap: cap("final_logit_softcapping")?,
            epsilon: file.non_negative("rms_norm_eps", 1e-6)?,
            activation: file.choice(activation, Some(Activation::Silu), ACTIVATIONS)?,
            biases: Biases {
                qkv: attention_bias || family.has_qkv_bias,
                output: attention_bias,
                mlp: own.flag("mlp_bias", false)?,
            },
            ties_embeddings: file.flag("tie_word_embeddings", false)?,
        })
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    /// Whether a text of this length has other keys at all its positions than a short one, as under LongRoPE.
    pub fn is_long(&self, length: usize) -> bool {
        self.ropes.iter().any(|rope| rope.is_long(length))
    }

    /// The shape of one layer's cached keys, or values. Each head's rows are adjacent, as attention reads them.
    pub fn cache_sizes(&self) -> [usize; 4] {
        [1, self.key_heads, self.context, self.head_width]
    }
}

/// `model_type` decides, as it does in transformers, but `architectures` may name a head other than the logits'.
fn family(file: &Settings) -> Result<&'static Family, String> {
    let types = Vec::from_iter(
        FAMILIES.iter().flat_map(|family| family.names.iter().map(move |&name| (name, family))),
    );
    let class = file.architecture().map(str::to_lowercase);
    let stem = class.as_ref().and_then(|class| HEADS.iter().find_map(|head| class.strip_suffix(head)));
    let named =
        types.iter().find(|(name, _)| Some(&*name.replace('_', "")) == stem).map(|&(_, family)| family);
    let family = file.choice("model_type", named, &types).map_err(|_| {
        let names = types.iter().map(|own| own.0).chain(encoder::FAMILIES.iter().map(|own| own.0));
        file.refuse("model_type", format!("one of {}", Vec::from_iter(names).join(", ")))
    })?;
    if class.is_some() && named.is_none() {
        return Err(
            file.refuse("architectures", "a causal language model, a bare model or a sequence classifier")
        );
    }
    Ok(family)
}

/// `own` are the settings that are particular to the family.
fn layers(file: &Settings, own: &Settings, windowed_rope: usize) -> Result<Vec<Layer>, String> {
    let count = file.layers("num_hidden_layers", 32)?;
    let all_but_every = |key| {
        let period = own.size(key, count + 1)?;
        Ok::<_, String>(Vec::from_iter((1..=count).map(|layer| layer % period != 0)))
    };
    let mut turns = all_but_every("no_rope_layer_interval")?;
    let mut slides = all_but_every("sliding_window_pattern")?;
    if own.has("no_rope_layer_interval") {
        turns = file.value("no_rope_layers", Some(turns), format!("{count} of 0 or 1"), |flags| {
            let flags = flags.as_array()?.get(..count)?.iter();
            flags.map(|flag| flag.as_bool().or(whole_number(flag).map(|flag| flag != 0))).collect()
        })?;
        slides = turns.iter().map(|turns| !turns).collect();
    }
    let has_window = own.flag("use_sliding_window", true)? && own.get("sliding_window").is_some();
    let window = has_window.then(|| own.size("sliding_window", None)).transpose()?;
    let full_layers = own.value("max_window_layers", Some(0), "a whole number", whole_number)?;
    let mut windows =
        Vec::from_iter((0..count).map(|layer| window.filter(|_| slides[layer] && layer >= full_layers)));
    if own.has("sliding_window") {
        let expected = format!("{count} of full_attention or, under use_sliding_window, sliding_attention");
        windows = file.value("layer_types", Some(windows), expected, |types| {
            let window_of = |kind: &Value| match kind.as_str()? {
                "full_attention" => Some(None),
                "sliding_attention" => window.map(Some),
                _ => None,
            };
            types.as_array().filter(|types| types.len() == count)?.iter().map(window_of).collect()
        })?;
    }
    let layer = |(window, turns): (Option<usize>, bool)| Layer {
        window,
        rope: turns.then(|| window.map_or(0, |_| windowed_rope)),
    };
    Ok(windows.into_iter().zip(turns).map(layer).collect())
}

fn end_tokens(file: &Settings) -> Result<Vec<u32>, String> {
    file.value("eos_token_id", Some(Vec::new()), "a token or a list of tokens", |value| {
        let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let ids: Vec<i64> = listed.iter().map(Value::as_i64).collect::<Option<_>>()?;
        // Some files write -1 for none.
        Some(ids.into_iter().filter_map(|id| u32::try_from(id).ok()).collect())
    })
}
