//! What `config.json` says of a decoder, as transformers 4 and 5 write it.

use std::path::Path;

use serde_json::Value;

use super::layers::{ACTIVATIONS, Activation};
use super::rope::Rope;
use super::settings::{Settings, whole_number};
use super::{GENERATION_CONFIG, encoder};

const WIDEST_HEAD: usize = 1 << 16;
/// The most elements in one layer's keys, which keeps them within the limit on a tensor's size.
const LARGEST_CACHE: usize = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Llama,
    Qwen2,
    InternLm2,
}

const MODEL_TYPES: &[(&str, Family)] =
    &[("llama", Family::Llama), ("qwen2", Family::Qwen2), ("internlm2", Family::InternLm2)];
/// What may follow a family's name in that of a class. One without a head takes it from tied embeddings.
const HEADS: [&str; 3] = ["forcausallm", "model", "forsequenceclassification"];

/// Which projections add a bias.
pub(super) struct Biases {
    pub qkv: bool,
    pub output: bool,
    pub mlp: bool,
}

pub struct Config {
    pub vocabulary: usize,
    /// The most tokens in a text.
    pub context: usize,
    /// The tokens that end a text, from `generation_config.json` too.
    pub end_tokens: Vec<u32>,
    pub(super) family: Family,
    pub(super) width: usize,
    pub(super) mlp_width: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) head_width: usize,
    /// For each layer, how many of the latest tokens its attention sees, unless it sees all.
    pub(super) windows: Vec<Option<usize>>,
    pub(super) epsilon: f64,
    pub(super) activation: Activation,
    pub(super) biases: Biases,
    pub(super) ties_embeddings: bool,
    pub(super) rope: Rope,
}

impl Config {
    /// The defaults are those of each family's class in transformers.
    pub(super) fn read(file: &Settings, folder: &Path) -> Result<Config, String> {
        let family = family(file)?;
        if !file.flag("is_causal", true)? {
            return Err(file.refuse("is_causal", "true"));
        }
        let (vocabulary, mlp_width, positions) = match family {
            Family::Llama => (32000, 11008, 2048),
            Family::Qwen2 => (151936, 22016, 32768),
            Family::InternLm2 => (103168, 11008, 2048),
        };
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
        let rope = Rope::read(file, file.size("max_position_embeddings", positions)?, head_width)?;
        let generation = Settings::read(&folder.join(GENERATION_CONFIG))?.unwrap_or_default();
        Ok(Config {
            vocabulary: file.size("vocab_size", vocabulary)?,
            context: rope.context().min(LARGEST_CACHE / (key_heads * head_width)),
            end_tokens: [end_tokens(file)?, end_tokens(&generation)?].concat(),
            family,
            width,
            mlp_width: file.size("intermediate_size", mlp_width)?,
            heads,
            key_heads,
            head_width,
            windows: windows(file, family)?,
            epsilon: file.epsilon("rms_norm_eps", 1e-6)?,
            activation: file.choice("hidden_act", Some(Activation::Silu), ACTIVATIONS)?,
            biases: biases(file, family)?,
            ties_embeddings: file.flag("tie_word_embeddings", false)?,
            rope,
        })
    }

    pub fn layers(&self) -> usize {
        self.windows.len()
    }

    /// The shape of one layer's cached keys, or values. Each head's rows are adjacent, as attention reads them.
    pub fn cache_sizes(&self) -> [usize; 4] {
        [1, self.key_heads, self.context, self.head_width]
    }
}

/// `model_type` decides, as it does in transformers, but `architectures` may name a head other than the logits'.
fn family(file: &Settings) -> Result<Family, String> {
    let class = file.architecture().map(str::to_lowercase);
    let stem = class.as_ref().and_then(|class| HEADS.iter().find_map(|head| class.strip_suffix(head)));
    let named = MODEL_TYPES.iter().find(|(name, _)| Some(*name) == stem).map(|&(_, family)| family);
    let family = file.choice("model_type", named, MODEL_TYPES).map_err(|_| {
        let names = MODEL_TYPES.iter().map(|own| own.0).chain(encoder::FAMILIES.iter().map(|own| own.0));
        file.refuse("model_type", format!("one of {}", Vec::from_iter(names).join(", ")))
    })?;
    if class.is_some() && named.is_none() {
        return Err(
            file.refuse("architectures", "a causal language model, a bare model or a sequence classifier")
        );
    }
    Ok(family)
}

fn biases(file: &Settings, family: Family) -> Result<Biases, String> {
    let attention =
        |key, default| file.flag(key, default).map(|on| Biases { qkv: on, output: on, mlp: false });
    match family {
        Family::Llama => {
            Ok(Biases { mlp: file.flag("mlp_bias", false)?, ..attention("attention_bias", false)? })
        }
        Family::Qwen2 => Ok(Biases { qkv: true, output: false, mlp: false }),
        Family::InternLm2 => attention("bias", true),
    }
}

fn windows(file: &Settings, family: Family) -> Result<Vec<Option<usize>>, String> {
    let layers = file.layers("num_hidden_layers", 32)?;
    if family != Family::Qwen2 {
        return Ok(vec![None; layers]);
    }
    // Here alone `null` differs from an absent setting: it means that there is no window.
    let is_null = file.get("sliding_window").is_none() && file.keys().any(|key| key == "sliding_window");
    let slides = file.flag("use_sliding_window", false)? && !is_null;
    let window = slides.then(|| file.size("sliding_window", 4096)).transpose()?;
    let full_layers = file.value("max_window_layers", Some(28), "a whole number", whole_number)?;
    let by_depth = (0..layers).map(|layer| window.filter(|_| layer >= full_layers)).collect();
    let expected = format!("{layers} of full_attention or, under use_sliding_window, sliding_attention");
    file.value("layer_types", Some(by_depth), expected, |types| {
        let types = types.as_array().filter(|types| types.len() == layers)?.iter();
        let window_of = |kind: &Value| match kind.as_str()? {
            "full_attention" => Some(None),
            "sliding_attention" => window.map(Some),
            _ => None,
        };
        types.map(window_of).collect()
    })
}

fn end_tokens(file: &Settings) -> Result<Vec<u32>, String> {
    file.value("eos_token_id", Some(Vec::new()), "a token or a list of tokens", |value| {
        let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let ids: Vec<i64> = listed.iter().map(Value::as_i64).collect::<Option<_>>()?;
        // Some files write -1 for none.
        Some(ids.into_iter().filter_map(|id| u32::try_from(id).ok()).collect())
    })
}
