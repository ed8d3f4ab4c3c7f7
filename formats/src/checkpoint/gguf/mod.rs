//! GGUF files, whole or split, as decoders.

mod header;
mod settings;

use std::path::{Path, PathBuf};

use eggfuse_ir::{Elem, Result};
use serde_json::{Map, Value};

use super::config::{Biases, Config};
use super::families::{Joined, Names, Storage};
use super::settings::Settings;
use super::shards::{Encoding, Shards, Stored};
use crate::weight_files::{PinnedFile, has_magic};
use header::{Header, MAGIC};

const NAMES: Names = Names {
    embedding: "token_embd",
    last_norm: "output_norm",
    head: "output",
    layers: "blk",
    norms: ["attn_norm", "ffn_norm"],
    post_norms: ["post_attention_norm", "post_ffw_norm"],
    attention: "attn",
    qkv: ["attn_q", "attn_k", "attn_v"],
    joined_qkv: "attn_qkv",
    head_norms: ["attn_q_norm", "attn_k_norm"],
    output: "attn_output",
    gate_up_down: ["ffn_gate", "ffn_up", "ffn_down"],
    joined_gate_up: "ffn_up",
};

pub fn has_gguf_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// By its name or its first bytes, since some tools name such a file by its hash.
pub fn is_gguf(path: &Path) -> bool {
    !path.is_dir() && (has_gguf_name(path) || has_magic(path, MAGIC))
}

/// All the files that `NAME-00002-of-00003.gguf` is one of, in order. Any other is whole.
pub fn gguf_parts(path: &Path) -> Vec<PathBuf> {
    let split = || {
        let (start, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
        let (name, own) = start.rsplit_once('-')?;
        let number = |digits: &str| digits.parse::<u16>().ok().filter(|_| digits.len() == 5);
        let (count, extension) = (
            number(count).filter(|count| (1..=*count).contains(&number(own).unwrap_or(0)))?,
            path.extension()?.to_str()?,
        );
        Some(
            (1..=count)
                .map(|part| path.with_file_name(format!("{name}-{part:05}-of-{count:05}.{extension}")))
                .collect(),
        )
    };
    split().unwrap_or_else(|| vec![path.into()])
}

/// The decoder's settings, the metadata and the tensors.
pub(super) fn open(path: &Path) -> Result<(Config, Settings, Shards)> {
    let parts = gguf_parts(path);
    let (mut shards, mut metadata) = (Shards::new(&parts[0], "its header"), None);
    let (mut names, mut divisors) = (Vec::new(), Map::new());
    for part in &parts {
        let (name, file) = shards.files.open(part)?;
        let header = Header::read(&name, &file)?;
        let own = metadata.get_or_insert_with(|| Settings::new(format!("{name}: "), header.metadata));
        if own.get("split.count").and_then(Value::as_u64).unwrap_or(1).max(1) != parts.len() as u64 {
            let expected = format!(
                "{}, as the file's name implies; parts are named NAME-00001-of-0000N.gguf",
                parts.len()
            );
            return Err(own.refuse("split.count", expected).into());
        }
        for tensor in header.tensors {
            if shards.contains(&tensor.name) {
                return Err(
                    format!("{name}: tensor {:?}: expected it once, found it twice", tensor.name).into()
                );
            } else if settings::ROPE_DIVISORS.contains(&&*tensor.name) {
                divisors.insert(tensor.name.clone(), numbers(&tensor, &file)?);
            } else {
                names.push((tensor.name.clone(), tensor.sizes.first().copied()));
            }
            shards.insert(tensor);
        }
    }
    let metadata = metadata.expect("there is a first part");
    let vocabulary = names.iter().find(|(name, _)| name == "token_embd.weight").and_then(|&(_, rows)| rows);
    let mut config = settings::config(&metadata, &parts[0], vocabulary, &divisors)?;
    let has = |tensor: &str| shards.contains(&format!("blk.0.{tensor}"));
    config.biases = Biases {
        qkv: has("attn_q.bias") || has("attn_qkv.bias"),
        output: has("attn_output.bias"),
        mlp: has("ffn_up.bias"),
    };
    config.storage = Storage {
        names: &NAMES,
        joined_qkv: has("attn_qkv.weight").then_some(Joined::InTurn),
        joins_gate_up: config.storage.joins_gate_up,
        norm_offset: 0.0,
        pairs_neighbours: config.family.pairs_neighbours_in_gguf,
    };
    match names.iter().find(|(name, _)| !is_read(&config, name)) {
        Some((name, _)) => {
            Err(format!("{}: the tensor {name:?} has no place in this architecture", parts[0].display())
                .into())
        }
        None => Ok((config, metadata, shards)),
    }
}

/// A short list of f32.
fn numbers(tensor: &Stored, file: &PinnedFile) -> Result<Value> {
    let (Ok(Encoding::Floats(Elem::F32)), &[count @ ..=0xffff]) = (&tensor.encoding, &tensor.sizes[..])
    else {
        return Err(format!("{}: tensor {:?}: expected a short list of F32", tensor.file, tensor.name).into());
    };
    let bytes = file.read(tensor.offset, count * size_of::<f32>())?;
    Ok(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
}

/// Whether the decoder uses a tensor. One that it does not would have changed the answer.
fn is_read(Config { family, biases, .. }: &Config, name: &str) -> bool {
    let mut parts = name.rsplit('.');
    let (kind, module) = (parts.next(), parts.next().unwrap_or_default());
    let kinds: [(&[&str], bool, bool); 8] = [
        (&[NAMES.embedding, NAMES.last_norm, NAMES.head], true, false),
        (&NAMES.norms, true, false),
        (&NAMES.post_norms, family.has_post_norms, false),
        (&NAMES.head_norms, family.has_head_norms, false),
        (&NAMES.qkv, true, biases.qkv),
        (&[NAMES.joined_qkv], true, biases.qkv),
        (&[NAMES.output], true, biases.output),
        (&NAMES.gate_up_down, true, biases.mlp),
    ];
    kinds.iter().any(|&(modules, has_weight, has_bias)| {
        modules.contains(&module)
            && (kind == Some("weight") && has_weight || kind == Some("bias") && has_bias)
    })
}
