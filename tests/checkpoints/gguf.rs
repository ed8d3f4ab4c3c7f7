//! GGUF files: their layout, their tokenizers, and damage.

use std::path::PathBuf;

use eggfuse::{ErrorKind, Finish, Generator, Message, Options};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tiny::{Tiny, assert_close, logits, some_tokens, write};

/// Its name, sizes, type and bytes.
type Stored = (String, Vec<usize>, u32, Vec<u8>);

struct Gguf {
    metadata: Value,
    tensors: Vec<Stored>,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// Its type and its bytes.
fn encoded(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(own) => (8, text(own)),
        Value::Array(items) => {
            let head =
                [&encoded(&items[0]).0.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
            (9, head.into_iter().chain(items.iter().flat_map(|item| encoded(item).1)).collect())
        }
        number if number.is_u64() => (4, (number.as_u64().unwrap() as u32).to_le_bytes().into()),
        number => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
    }
}

impl Gguf {
    fn of(tiny: &Tiny, changes: Value) -> Gguf {
        let mut metadata = json!({
            "general.architecture": "llama", "llama.context_length": 32, "llama.embedding_length": 24,
            "llama.block_count": 2, "llama.feed_forward_length": 20, "llama.attention.head_count": 4,
            "llama.attention.head_count_kv": 2, "llama.attention.key_length": 8,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
        });
        metadata.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let renames = "model.layers=blk model.embed_tokens=token_embd model.norm=output_norm lm_head=output \
            input_layernorm=attn_norm post_attention_layernorm=ffn_norm self_attn.o=attn_output self_attn.=attn_ mlp.=ffn_ _proj=";
        let stored = |(name, (sizes, values)): (&String, &(Vec<usize>, Vec<f32>))| {
            let pairs = renames.split(' ').filter_map(|pair| pair.split_once('='));
            let name = pairs.fold(name.clone(), |name, (from, to)| name.replace(from, to));
            let (rows, is_turned) = (
                Vec::from_iter(values.chunks(values.len() / sizes[0])),
                name.contains("_q.") || name.contains("_k."),
            );
            let row = |at: usize| rows[if is_turned { at / 8 * 8 + at % 2 * 4 + at % 8 / 2 } else { at }];
            (
                name,
                sizes.clone(),
                0,
                (0..sizes[0]).flat_map(row).flat_map(|value| value.to_le_bytes()).collect(),
            )
        };
        Gguf { metadata, tensors: tiny.tensors.iter().map(stored).collect() }
    }

    fn bytes(&self, tensors: &[Stored]) -> Vec<u8> {
        let metadata = self.metadata.as_object().unwrap();
        let (mut header, mut data) = (b"GGUF\x03\0\0\0".to_vec(), Vec::new());
        header.extend(
            [tensors.len(), metadata.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()),
        );
        for (key, (kind, bytes)) in metadata.iter().map(|(key, value)| (key, encoded(value))) {
            header.extend([text(key), kind.to_le_bytes().into(), bytes].concat());
        }
        for (name, sizes, kind, bytes) in tensors {
            data.resize(data.len().next_multiple_of(32), 0);
            header.extend(text(name).into_iter().chain((sizes.len() as u32).to_le_bytes()));
            header.extend(sizes.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
            header.extend(kind.to_le_bytes().into_iter().chain((data.len() as u64).to_le_bytes()));
            data.extend(bytes);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        [header, data].concat()
    }

    fn save(&self, folder: &TempDir, name: &str) -> PathBuf {
        write(folder, name, self.bytes(&self.tensors));
        folder.path().join(name)
    }

    fn load(&self) -> Result<Generator, eggfuse::Error> {
        Generator::load(self.save(&tempfile::tempdir().unwrap(), "model.gguf"))
    }
}

/// The two parts of a tiny model.
pub(super) fn split_file() -> [Vec<u8>; 2] {
    let gguf = Gguf::of(&Tiny::new(json!({})), json!({"split.count": 2}));
    [gguf.bytes(&gguf.tensors[..9]), gguf.bytes(&gguf.tensors[9..])]
}

#[test]
fn a_file_gives_the_logits_of_its_checkpoint_whole_or_split() {
    let tiny = Tiny::new(json!({"attention_bias": true, "rope_scaling": {"type": "linear", "factor": 2}}));
    let (folder, tokens) = (tiny.save(1), some_tokens(7));
    let expected = logits(&folder, &Options::new(), &tokens, 1);
    let mut gguf =
        Gguf::of(&tiny, json!({"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 2.0}));
    let whole = [gguf.save(&folder, "model.GGUF"), gguf.save(&folder, "sha256-0f")];
    gguf = Gguf::of(&tiny, json!({"split.count": 2}));
    gguf.tensors.push(("rope_freqs.weight".into(), vec![4], 0, 2f32.to_le_bytes().repeat(4)));
    write(&folder, "m-00001-of-00002.gguf", gguf.bytes(&gguf.tensors[..9]));
    let second = folder.path().join("m-00002-of-00002.gguf");
    let missing = Generator::load(folder.path().join("m-00001-of-00002.gguf")).unwrap_err();
    assert!(
        missing.kind() == ErrorKind::Io && missing.to_string().contains("m-00002-of-00002.gguf"),
        "{missing}"
    );
    std::fs::write(&second, gguf.bytes(&gguf.tensors[9..])).unwrap();
    for path in whole.into_iter().chain([second]) {
        assert_close(&logits(&path, &Options::new(), &tokens, 1), &expected, path.display());
    }
}

#[test]
fn what_is_not_understood_is_named() {
    let tiny = Tiny::new(json!({}));
    let refusal = |gguf: &Gguf| gguf.load().unwrap_err().to_string();
    for (changes, message) in [
        (json!({"general.architecture": "mamba"}), "general.architecture: expected one of llama, "),
        (json!({"llama.expert_count": 8}), "llama.expert_count: expected nothing"),
        (json!({"llama.block_count": 3}), "\"blk.2.attn_norm.weight\" is missing"),
        (json!({"llama.rope.scaling.type": "other"}), "llama.rope.scaling.type"),
        (json!({"llama.rope.dimension_count": 4}), "partial_rotary_factor"),
        (json!({"general.alignment": 0}), "general.alignment"),
        (json!({"split.count": 3}), "split.count"),
    ] {
        let found = refusal(&Gguf::of(&tiny, changes));
        assert!(found.contains(message), "{found}");
    }
    for (name, sizes, kind, message) in [
        ("blk.0.attn_sinks.weight", vec![4], 0, "has no place"),
        ("output.weight", vec![1], 0, "found it twice"),
        ("x", vec![256], 23, "found IQ4_XS"),
        ("x", vec![40], 8, "whole blocks of 32"),
        ("x", vec![1 << 40, 1 << 40], 0, "cut short"),
    ] {
        let mut gguf = Gguf::of(&tiny, json!({}));
        gguf.tensors.push((name.into(), sizes, kind, vec![0; 16]));
        assert!(refusal(&gguf).contains(message), "{}", refusal(&gguf));
    }
}

#[test]
fn a_damaged_header_is_an_error() {
    let (gguf, folder) =
        (Gguf::of(&Tiny::new(json!({})), json!({"names": ["a", "b"]})), tempfile::tempdir().unwrap());
    let bytes = gguf.bytes(&gguf.tensors);
    let open = |bytes: &[u8]| {
        write(&folder, "model.gguf", bytes);
        eggfuse::ir::Module::load(folder.path().join("model.gguf")).map(drop).map_err(|error| error.kind())
    };
    for at in (0..1600).step_by(3) {
        assert_eq!(open(&bytes[..at]), Err(ErrorKind::Model), "cut at {at}");
        let changed = [&bytes[..at], &[0xff; 2], &bytes[at + 2..]].concat();
        assert!(matches!(open(&changed), Ok(()) | Err(ErrorKind::Model)), "changed at {at}");
    }
}

fn with_tokenizer(model: &str, pieces: &str, mut changes: Value) -> Generator {
    let pieces = Vec::from_iter(pieces.split(' '));
    changes["tokenizer.ggml.model"] = model.into();
    changes["tokenizer.ggml.token_type"] = (0..pieces.len()).map(|id| if id < 3 { 3 } else { 1 }).collect();
    changes["tokenizer.ggml.scores"] = (0..pieces.len()).map(|id| -0.5 - id as f64).collect();
    changes["tokenizer.ggml.tokens"] = pieces.clone().into();
    Gguf::of(&Tiny::new(json!({"vocab_size": pieces.len()})), changes).load().unwrap()
}

#[test]
fn both_kinds_of_tokenizer_are_read() {
    let pieces = with_tokenizer("llama", "<unk> <s> </s> bc ab ▁a ▁ a b c <0x21>", json!({}));
    assert_eq!(pieces.encode("abc!</s>ab").unwrap(), [1, 5, 3, 10, 2, 6, 4]);
    assert_eq!(pieces.decode(&[1, 5, 3, 10, 5]).unwrap(), "abc! a");
    for (pre, expected) in
        [("smollm", &[3, 4, 7, 0][..]), ("gpt-2", &[8, 7, 0]), ("llama-bpe", &[1, 8, 7, 0])]
    {
        let changes = json!({"tokenizer.ggml.pre": pre, "tokenizer.ggml.merges": ["Ġ a", "1 2"]});
        let bytes = with_tokenizer("gpt2", "<a> <b> <c> 1 2 a Ġ Ġa 12", changes);
        assert_eq!(bytes.encode("12 a<a>").unwrap(), expected, "{pre}");
        assert_eq!(bytes.decode(expected).unwrap(), "12 a");
    }
}

#[test]
fn a_template_takes_variables_and_text_ends_at_a_stop() {
    let changes = json!({
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}{{ 'c' if enable_thinking }}",
        "tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.add_space_prefix": false, "general.sampling.top_k": 1,
    });
    let generator = with_tokenizer("llama", "<unk> <s> </s> a b c d e f g h i j k l m", changes);
    let (messages, thinking) =
        ([Message::user("a")], generator.with_template_variable("enable_thinking", "true").unwrap());
    assert_eq!(
        [&generator, &thinking].map(|own| own.encode_chat(&messages).unwrap()),
        [vec![1, 3], vec![1, 3, 5]]
    );
    assert_eq!(generator.with_template_variable("thinking", "true").unwrap_err().kind(), ErrorKind::Usage);

    let sampling = generator.recommended_sampling().unwrap().repetition_penalty(9.0).max_tokens(12);
    let whole: String = generator.chat(&messages, &sampling).unwrap().map(Result::unwrap).collect();
    let stop = &whole[2..4];
    let mut text = generator.chat(&messages, &sampling.clone().stop(stop)).unwrap();
    assert_eq!(text.by_ref().map(Result::unwrap).collect::<String>(), whole[..whole.find(stop).unwrap()]);
    assert_eq!(text.tokens().finish(), Some(Finish::StopString));
    assert_eq!(generator.generate(&[1], &sampling.stop(stop)).unwrap_err().kind(), ErrorKind::Usage);
}
