#![no_main]

use std::fs;
use std::sync::LazyLock;

use eggfuse_formats::checkpoint::WEIGHTS;
use tempfile::TempDir;

/// An input holds the first few of these, with form feeds between them.
const FILES: [&str; 7] = [
    "config.json",
    "generation_config.json",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "pooling/config.json",
    "dense/config.json",
];

/// The modules of one layer of most families, after their prefix. Each has a weight and a bias.
const MODULES: [(&str, &str); 6] = [
    ("", "embed_tokens norm lm_head score linear pooler.dense classifier pre_classifier"),
    ("classifier.", "dense out_proj"),
    ("embeddings.", "word_embeddings position_embeddings token_type_embeddings LayerNorm"),
    (
        "layers.0.",
        "input_layernorm post_attention_layernorm pre_feedforward_layernorm post_feedforward_layernorm \
         self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj",
    ),
    (
        "encoder.layer.0.",
        "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm \
         attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm \
         intermediate.dense output.dense output.LayerNorm",
    ),
    (
        "transformer.layer.0.",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
    ),
];

/// Zeros as safetensors, for two heads and with every other size 8.
fn weights() -> Vec<u8> {
    let mut tensors = vec![("encoder.relative_attention_bias.weight".to_owned(), vec![32, 2])];
    tensors.extend(["q", "k"].map(|side| (format!("layers.0.self_attn.{side}_norm.weight"), vec![4])));
    for (prefix, names) in MODULES {
        for name in names.split(' ') {
            let rank = if name.to_lowercase().ends_with("norm") { 1 } else { 2 };
            tensors.push((format!("{prefix}{name}.weight"), vec![8; rank]));
            tensors.push((format!("{prefix}{name}.bias"), vec![8]));
        }
    }
    let mut end = 0;
    let entries = tensors.iter().map(|(name, shape)| {
        let start = end;
        end += size_of::<f32>() * shape.iter().product::<usize>();
        format!(r#""{name}": {{"dtype": "F32", "shape": {shape:?}, "data_offsets": [{start}, {end}]}}"#)
    });
    let header = format!("{{{}}}", Vec::from_iter(entries).join(","));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; end]].concat()
}

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    for module in ["", "pooling", "dense"].map(|name| folder.path().join(name)) {
        fs::create_dir_all(&module).and_then(|()| fs::write(module.join(WEIGHTS), weights())).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.split(|&byte| byte == b'\x0c');
    for path in FILES.map(|name| FOLDER.path().join(name)) {
        match parts.next() {
            Some(part) => fs::write(path, part).unwrap(),
            None => drop(fs::remove_file(path)),
        }
    }
    eggfuse_fuzz::open_checkpoint(FOLDER.path());
});
