//! GGUF's metadata as the `config.json` and the `generation_config.json` that it stands for.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::checkpoint::config::Config;
use crate::checkpoint::families::FAMILIES;
use crate::checkpoint::settings::Settings;

/// Tensors that hold a divisor for each of RoPE's frequencies: for any text, for a short one and for a long one.
pub(super) const ROPE_DIVISORS: [&str; 3] =
    ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];

/// Keys after the architecture's name. The first five are required.
const RENAMED: &[(&str, &str)] = &[
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("block_count", "num_hidden_layers"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("attention.causal", "is_causal"),
    ("attention.sliding_window", "sliding_window"),
    ("attention.sliding_window_pattern", "sliding_window_pattern"),
    ("attention.rope_pattern", "no_rope_layers"),
    ("attn_logit_softcapping", "attn_logit_softcapping"),
    ("final_logit_softcapping", "final_logit_softcapping"),
    ("rope.freq_base", "rope_theta"),
    ("rope.freq_base_swa", "rope_local_base_freq"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
];
const REQUIRED: usize = 5;
/// Those that are read further down, or that the tensors' shapes imply, or that change no logit.
const OTHERS: &str = "rope.dimension_count rope.scaling.type rope.scaling.factor rope.scale_linear rope.scaling.attn_factor \
    rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow attention.value_length vocab_size rope.scaling.finetuned \
    tensor_data_layout pooling_type";

const SAMPLING: [(&str, &str); 5] = [
    ("temp", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("penalty_repeat", "repetition_penalty"),
];
/// Many files name only one of the tokens that end a turn.
const END_TEXTS: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
];
/// The number of layers of the Gemma models that scale their scores by the width over the heads. No key says so.
const SCALED_BY_WIDTH: [(&str, usize); 2] = [("gemma2", 46), ("gemma3", 62)];

pub(super) fn config(
    metadata: &Settings,
    path: &Path,
    vocabulary: Option<usize>,
    divisors: &Map<String, Value>,
) -> Result<Config, String> {
    let names = Vec::from_iter(FAMILIES.iter().map(|family| (family.names[0], family.names[0])));
    let name = metadata.choice("general.architecture", None, &names)?;
    let key = |key: &str| format!("{name}.{key}");
    let is_set = |key: &str| metadata.get(key).filter(|value| value.as_f64() != Some(0.0));
    for (full, own) in
        metadata.keys().filter_map(|full| Some((full, full.strip_prefix(name)?.strip_prefix('.')?)))
    {
        if is_set(full).is_some()
            && !RENAMED.iter().map(|pair| pair.0).chain(OTHERS.split(' ')).any(|known| known == own)
        {
            return Err(metadata.refuse(full, "nothing, since it is not supported"));
        }
    }
    let sizes = RENAMED[..REQUIRED]
        .iter()
        .map(|(own, _)| metadata.size(&key(own), None))
        .collect::<Result<Vec<_>, _>>()?;
    let (positions, layers, width_per_head) = (sizes[0], sizes[2], sizes[1] / sizes[4]);
    let head_width = metadata.size(&key("attention.key_length"), width_per_head)?;
    let turned = metadata.size(&key("rope.dimension_count"), head_width)?;
    let mut file = json!({
        "model_type": name,
        "vocab_size": vocabulary,
        "head_dim": head_width,
        "num_key_value_heads": null,
        "tie_word_embeddings": true,
        "rope_theta": 1e4,
        "query_pre_attn_scalar": if SCALED_BY_WIDTH.contains(&(name, layers)) { width_per_head } else { head_width },
        // The half keeps the product with the head's width from rounding down.
        "partial_rotary_factor": (turned as f64 + 0.5) / head_width as f64,
        "original_max_position_embeddings": positions,
        "rope_scaling": rope_scaling(metadata, &key, divisors)?,
        "eos_token_id": end_tokens(metadata),
    });
    if name != "gemma2" {
        file["sliding_window"] = Value::Null;
    }
    for (own, theirs) in RENAMED {
        if let Some(value) = is_set(&key(own)) {
            file[theirs] = value.clone();
        }
    }
    if let Value::Array(slides) = file["sliding_window_pattern"].clone() {
        let kind = |slides: &Value| {
            if *slides == true || *slides == 1 { "sliding_attention" } else { "full_attention" }
        };
        (file["layer_types"], file["sliding_window_pattern"]) =
            (slides.iter().map(kind).collect(), Value::Null);
    }
    let sampling = |(own, theirs): (&str, &str)| {
        Some((theirs.to_owned(), metadata.get(&format!("general.sampling.{own}"))?.clone()))
    };
    let mut generation: Map<_, _> = SAMPLING.into_iter().filter_map(sampling).collect();
    generation.extend((!generation.is_empty()).then(|| ("do_sample".into(), true.into())));
    let (place, Value::Object(file)) = (format!("{}, as config.json: ", path.display()), file) else {
        unreachable!("it is an object")
    };
    Config::read(&Settings::new(&place, file), Settings::new(place, generation))
}

fn rope_scaling(
    metadata: &Settings,
    key: &dyn Fn(&str) -> String,
    divisors: &Map<String, Value>,
) -> Result<Value, String> {
    let [kind, factor, gain] =
        ["type", "factor", "attn_factor"].map(|own| key(&format!("rope.scaling.{own}")));
    let kinds = [("none", "default"), ("linear", "linear"), ("yarn", "yarn"), ("longrope", "default")];
    let (scaling, amplitude) =
        (metadata.choice(&kind, Some("linear"), &kinds)?, metadata.positive(&gain, 1.0)?);
    let slowing = metadata.non_negative(&factor, metadata.non_negative(&key("rope.scale_linear"), 0.0)?)?;
    let scaling = if slowing == 0.0 || slowing == 1.0 { "default" } else { scaling };
    let [any, short, long] = ROPE_DIVISORS.map(|name| divisors.get(name));
    match (scaling, any.or(short)) {
        ("default", Some(short)) => Ok(
            json!({"rope_type": "longrope", "short_factor": short, "long_factor": any.or(long), "attention_factor": amplitude}),
        ),
        (_, Some(_)) => Err(metadata.refuse(&factor, "nothing, since a tensor scales the frequencies")),
        ("yarn", None) => {
            let [fast, slow] =
                ["fast", "slow"].map(|own| metadata.get(&key(&format!("rope.scaling.yarn_beta_{own}"))));
            let amplitude = amplitude * (1.0 + 0.1 * slowing.max(1.0).ln());
            Ok(
                json!({"rope_type": scaling, "factor": slowing, "beta_fast": fast, "beta_slow": slow, "attention_factor": amplitude}),
            )
        }
        _ if amplitude != 1.0 => Err(metadata.refuse(&gain, "1 without YaRN or LongRoPE")),
        _ => Ok(json!({"rope_type": scaling, "factor": slowing})),
    }
}

fn end_tokens(metadata: &Settings) -> Vec<Value> {
    let named =
        ["eos", "eot", "eom"].map(|name| metadata.get(&format!("tokenizer.ggml.{name}_token_id")).cloned());
    let texts =
        metadata.get("tokenizer.ggml.tokens").and_then(Value::as_array).into_iter().flatten().enumerate();
    let known = texts.filter(|(_, text)| text.as_str().is_some_and(|text| END_TEXTS.contains(&text)));
    named.into_iter().flatten().chain(known.map(|(id, _)| id.into())).collect()
}
