//! Tiny checkpoints with random weights.

use std::collections::BTreeMap;
use std::path::Path;

use eggfuse::{Model, Options, TensorView};
use half::{bf16, f16};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

pub(crate) struct Tiny {
    pub config: Value,
    /// Each is a matrix or a vector, of values that bf16 and f16 both hold exactly.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    pub dtype: &'static str,
}

impl Tiny {
    /// A Llama of two layers, with `changes` to its config.
    pub(crate) fn new(changes: Value) -> Tiny {
        let mut config = json!({
            "model_type": "llama", "vocab_size": 40, "hidden_size": 24, "intermediate_size": 20,
            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8,
            "max_position_embeddings": 32, "rms_norm_eps": 1e-5,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let empty = Tiny::with_shapes(config, Vec::new());
        Tiny::with_shapes(empty.config.clone(), empty.shapes())
    }

    pub(crate) fn with_shapes(config: Value, shapes: Vec<(String, Vec<usize>)>) -> Tiny {
        let mut tiny = Tiny { config, tensors: BTreeMap::new(), dtype: "BF16" };
        let mut random = SmallRng::seed_from_u64(1);
        for (name, shape) in shapes {
            let mean = if name.to_lowercase().contains("norm") { 1.0 } else { 0.0 };
            let value = |_| mean + f32::from(random.random_range(-24i8..=24)) / 64.0;
            let values = (0..shape.iter().product()).map(value).collect();
            tiny.tensors.insert(name, (shape, values));
        }
        tiny
    }

    pub(crate) fn size(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap() as usize
    }

    fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        let [vocabulary, width, mlp] =
            ["vocab_size", "hidden_size", "intermediate_size"].map(|key| self.size(key));
        let [q, kv] =
            ["num_attention_heads", "num_key_value_heads"].map(|key| self.size(key) * self.size("head_dim"));
        let is_on = |key: &str| self.config[key] == true;
        let qkv_bias = is_on("attention_bias") || self.config["model_type"] == "qwen2";
        let mut shapes = Vec::new();
        let mut add = |module: &str, shape: &[usize], has_bias: bool| {
            shapes.push((format!("{module}.weight"), shape.to_vec()));
            shapes.extend(has_bias.then(|| (format!("{module}.bias"), vec![shape[0]])));
        };
        for layer in 0..self.size("num_hidden_layers") {
            for (module, shape, has_bias) in [
                ("input_layernorm", &[width][..], false),
                ("self_attn.q_proj", &[q, width], qkv_bias),
                ("self_attn.k_proj", &[kv, width], qkv_bias),
                ("self_attn.v_proj", &[kv, width], qkv_bias),
                ("self_attn.o_proj", &[width, q], is_on("attention_bias")),
                ("post_attention_layernorm", &[width], false),
                ("mlp.gate_proj", &[mlp, width], is_on("mlp_bias")),
                ("mlp.up_proj", &[mlp, width], is_on("mlp_bias")),
                ("mlp.down_proj", &[width, mlp], is_on("mlp_bias")),
            ] {
                add(&format!("model.layers.{layer}.{module}"), shape, has_bias);
            }
        }
        add("model.embed_tokens", &[vocabulary, width], false);
        add("model.norm", &[width], false);
        if !is_on("tie_word_embeddings") {
            add("lm_head", &[vocabulary, width], false);
        }
        shapes
    }

    /// The files of the checkpoint, with an index if there are several shards.
    pub(crate) fn files(&self, shards: usize) -> BTreeMap<String, Vec<u8>> {
        let mut files =
            BTreeMap::from([("config.json".to_owned(), format!("{:#}", self.config).into_bytes())]);
        let mut map = Map::new();
        for shard in 0..shards {
            let file =
                if shards == 1 { "model.safetensors".into() } else { format!("model-{shard}.safetensors") };
            let mut header = Map::new();
            let mut data = Vec::new();
            for (name, (shape, values)) in self.tensors.iter().skip(shard).step_by(shards) {
                let start = data.len();
                values.iter().for_each(|&value| match self.dtype {
                    "BF16" => data.extend(bf16::from_f32(value).to_le_bytes()),
                    "F16" => data.extend(f16::from_f32(value).to_le_bytes()),
                    _ => data.extend(value.to_le_bytes()),
                });
                let entry = json!({"dtype": self.dtype, "shape": shape, "data_offsets": [start, data.len()]});
                header.insert(name.clone(), entry);
                map.insert(name.clone(), json!(file));
            }
            let header = Value::Object(header).to_string().into_bytes();
            files.insert(file, [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat());
        }
        if shards > 1 {
            files
                .insert("model.safetensors.index.json".into(), json!({"weight_map": map}).to_string().into());
        }
        files
    }

    pub(crate) fn save(&self, shards: usize) -> TempDir {
        let folder = TempDir::new().unwrap();
        self.files(shards).iter().for_each(|(name, bytes)| write(&folder, name, bytes));
        folder
    }
}

pub(crate) fn write(folder: &TempDir, name: &str, contents: impl AsRef<[u8]>) {
    std::fs::write(folder.path().join(name), contents).unwrap();
}

pub(crate) fn shown(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

pub(crate) fn some_tokens(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| (index * index + 3 * index + 7) % 37).collect()
}

/// The logits of the whole-sequence model for `tokens`, as a batch of `rows`.
pub(crate) fn logits(folder: impl AsRef<Path>, options: &Options, tokens: &[u32], rows: usize) -> Vec<f32> {
    let ids: Vec<i64> = tokens.iter().map(|&id| id.into()).collect();
    let shape = [rows, tokens.len() / rows];
    let model = Model::load_with(folder, options).unwrap();
    let outputs = model.run(&[("input_ids", TensorView::new(&shape, &ids).unwrap())]).unwrap();
    outputs[0].as_slice().unwrap().to_vec()
}

#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: &[f32], what: impl std::fmt::Display) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < 1e-4, "{what}: logit {index} is {found}, not {expected}");
    }
}
