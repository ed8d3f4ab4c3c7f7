//! The families beyond Llama's own formula, against transformers.

use eggfuse::{Generator, Options, Sampling};
use serde_json::{Value, json};

use super::tiny::{Tiny, assert_close, logits};

const TOKENS: [u32; 9] = [3, 17, 5, 30, 22, 9, 1, 38, 12];

/// With the first three logits after [`TOKENS`], as transformers 5.27 gives them for the weights of [`model`].
fn families() -> [(Value, [f32; 3]); 6] {
    [
        (
            json!({"model_type": "qwen3", "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 8}}),
            [0.86472, -0.47794, -1.19047],
        ),
        (json!({"model_type": "mistral", "sliding_window": 3}), [0.92323, -1.08206, -0.26176]),
        (
            json!({"model_type": "gemma2", "sliding_window": 3, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 6}),
            [1.19944, -1.92509, -0.18835],
        ),
        (
            json!({"model_type": "gemma3_text", "sliding_window": 3, "sliding_window_pattern": 2, "query_pre_attn_scalar": 6, "rope_local_base_freq": 10, "rope_scaling": {"rope_type": "linear", "factor": 8}}),
            [1.79663, -2.03593, 0.36120],
        ),
        (
            json!({"model_type": "smollm3", "no_rope_layer_interval": 2, "use_sliding_window": true, "sliding_window": 3}),
            [0.64057, -0.52998, -1.27213],
        ),
        (
            json!({"model_type": "phi3", "hidden_size": 32, "partial_rotary_factor": 0.5, "original_max_position_embeddings": 6, "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 5]}}),
            [1.06818, -0.16532, -1.15691],
        ),
    ]
}

fn model(changes: Value) -> Tiny {
    let plain = Tiny::new(changes);
    let (family, width) = (plain.config["model_type"].as_str().unwrap(), plain.size("hidden_size"));
    let mut shapes =
        Vec::from_iter(plain.tensors.iter().map(|(name, (shape, _))| (name.clone(), shape.clone())));
    for (module, shape, families) in [
        ("self_attn.q_norm", vec![8], "qwen3 gemma3_text"),
        ("self_attn.k_norm", vec![8], "qwen3 gemma3_text"),
        ("pre_feedforward_layernorm", vec![width], "gemma2 gemma3_text"),
        ("post_feedforward_layernorm", vec![width], "gemma2 gemma3_text"),
        ("self_attn.qkv_proj", vec![64, width], "phi3"),
        ("mlp.gate_up_proj", vec![40, width], "phi3"),
    ] {
        let layers = (0..2).filter(|_| families.contains(family));
        shapes.extend(layers.map(|layer| (format!("model.layers.{layer}.{module}.weight"), shape.clone())));
    }
    let mut tiny = Tiny::with_shapes(plain.config.clone(), shapes);
    for (name, (_, values)) in &mut tiny.tensors {
        let seed = name.bytes().map(usize::from).sum::<usize>();
        for (at, value) in values.iter_mut().enumerate() {
            *value = (((seed + 7 * at * at + 13 * at) % 47) as f32 - 23.0) / 64.0
                + f32::from(name.contains("norm"));
        }
    }
    tiny
}

#[test]
fn each_gives_the_logits_of_transformers() {
    for (changes, expected) in families() {
        let found = logits(model(changes.clone()).save(1), &Options::new(), &TOKENS, 1);
        assert_close(&found[8 * 40..][..3], &expected, changes);
    }
}

/// Under LongRoPE the text becomes long on the way, and short again at the restart.
#[test]
fn each_step_gives_the_logits_of_the_text_so_far() {
    for (changes, _) in families() {
        let folder = model(changes.clone()).save(1);
        let mut tokens =
            Generator::load(&folder).unwrap().generate(&TOKENS[..1], &Sampling::greedy()).unwrap();
        for length in [5, 6, 7, 9, 4] {
            tokens.restart(&TOKENS[..length]).unwrap();
            tokens.next().unwrap().unwrap();
            let whole = logits(&folder, &Options::new(), &TOKENS[..length], 1);
            assert_close(tokens.logits(), &whole[(length - 1) * 40..], format!("{changes} at {length}"));
        }
    }
}
