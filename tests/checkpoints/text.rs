//! Text in and out: the tokenizer, chat templates and `eggfuse generate`.

use eggfuse::{Generator, Message, Sampling};
use serde_json::{Map, json};
use tempfile::TempDir;

use super::tiny::{Tiny, shown, write};
use crate::support::{EGGFUSE, run};

const START: u32 = 256;
const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}
  {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
  {% generation %}{{ message['role'][0].upper() + ':' + message.content.strip() }}
{% endgeneration %}
{% endfor %}{% if add_generation_prompt %}A:{% endif %}";

/// A checkpoint whose tokens are the bytes, and one that starts a text.
fn checkpoint() -> TempDir {
    let folder = Tiny::new(json!({"vocab_size": 257, "max_position_embeddings": 200})).save(1);
    let bytes: Map<_, _> = (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
    let start = json!({"id": START, "content": "<s>", "special": true, "single_word": false, "lstrip": false,
        "rstrip": false, "normalized": false});
    let single =
        json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": bytes, "merges": [], "byte_fallback": true},
        "added_tokens": [start],
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "post_processor": {"type": "TemplateProcessing", "single": single, "pair": single,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}}},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    });
    write(&folder, "tokenizer.json", tokenizer.to_string());
    let config = json!({"chat_template": [{"name": "default", "template": TEMPLATE}], "bos_token": {"content": "<s>"}});
    write(&folder, "tokenizer_config.json", config.to_string());
    folder
}

fn started(text: &str) -> Vec<u32> {
    [START].into_iter().chain(text.bytes().map(u32::from)).collect()
}

#[test]
fn a_conversation_goes_through_the_template_and_starts_once() {
    let folder = checkpoint();
    let messages = [Message::system(" Be <brief>. "), Message::user("語?")];
    let generator = Generator::load(&folder).unwrap();
    assert_eq!(generator.encode("héllo").unwrap(), started("héllo"));
    assert_eq!(generator.decode(&started("héllo")).unwrap(), "héllo");
    assert_eq!(generator.encode_chat(&messages).unwrap(), started("S:Be <brief>.\nU:語?\nA:"));
    let refusal = generator.encode_chat(&[Message::new("tool", "")]).unwrap_err().to_string();
    assert!(refusal.contains("no tools here"), "{refusal}");

    write(&folder, "chat_template.jinja", "{{ bos_token }}\r\n{{ messages | length }}\r\n");
    assert_eq!(Generator::load(&folder).unwrap().encode_chat(&messages).unwrap(), started("\n2"));
}

#[test]
fn a_template_sees_what_it_would_in_python() {
    let folder = checkpoint();
    let config = json!({"mask_token": "?", "eos_token": "old", "extra_special_tokens": {"image_token": "!"}});
    write(&folder, "tokenizer_config.json", config.to_string());
    write(&folder, "special_tokens_map.json", json!({"eos_token": "new"}).to_string());
    for (expression, expected) in [
        ("messages | tojson", r#"[{"role": "user", "content": "it's <é> & \n🦀"}]"#),
        ("messages[0].content | tojson(ensure_ascii=true)", r#""it's <\u00e9> & \n\ud83e\udd80""#),
        ("{'b': [1, none], 'a': {}} | tojson(indent=1)", "{\n \"b\": [\n  1,\n  null\n ],\n \"a\": {}\n}"),
        ("{'b': true, 'a': 1e-5} | tojson(separators=(',', ':'), sort_keys=true)", r#"{"a":1e-05,"b":true}"#),
        ("messages", r#"[{'role': 'user', 'content': "it's <é> & \n🦀"}]"#),
        ("[tools is iterable, 'a' is sequence, 2.0] | string", "[False, True, 2.0]"),
        (
            "['é>'.find('>'), 'é'.count(''), 'a b c'.rsplit(' ', 1), nothing | length]",
            "[1, 2, ['a b', 'c'], 0]",
        ),
        ("'a=b=c'.partition('=')[2].removeprefix('b')", "=c"),
        ("strftime_now('%d %b %Y') | length", "11"),
        ("eos_token + mask_token + image_token", "new?!"),
    ] {
        write(&folder, "chat_template.jinja", format!("{{{{ {expression} }}}}"));
        let generator = Generator::load(&folder).unwrap();
        let tokens = generator.encode_chat(&[Message::user("it's <é> & \n🦀")]).unwrap();
        assert_eq!(tokens, generator.encode(expected).unwrap()[1..], "{expression}");
    }
}

#[test]
fn a_vast_prompt_is_refused_after_its_first_part() {
    let folder = checkpoint();
    let (generator, sampling) = (Generator::load(&folder).unwrap(), Sampling::new());
    let prompt = "語 ".repeat(5_000_000);
    let messages = [Message::user(&prompt)];
    for refusal in [
        generator.complete(&prompt, &sampling).unwrap_err(),
        generator.chat(&messages, &sampling).unwrap_err(),
        generator.complete("a", &sampling).unwrap().restart(&messages).unwrap_err(),
    ] {
        let refusal = refusal.to_string();
        assert!(refusal.contains("at least 654") && refusal.ends_with("context holds 200"), "{refusal}");
    }
}

#[test]
fn a_template_that_loops_on_is_stopped() {
    let folder = checkpoint();
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    write(&folder, "chat_template.jinja", endless);
    let refusal = Generator::load(&folder).unwrap().encode_chat(&[Message::user("")]).unwrap_err();
    assert!(refusal.to_string().contains("more than the limit of"), "{refusal}");
}

#[test]
fn the_command_prints_what_the_library_generates() {
    let folder = checkpoint();
    let sampling = Sampling::new().top_k(9).seed(3).max_tokens(12);
    let generator = Generator::load(&folder).unwrap();
    let generate = |flags: &[&str], typed| {
        let common = ["generate", shown(&folder), "--top-k", "9", "--seed", "3", "--max-tokens", "12"];
        run(EGGFUSE, &[&common, flags].concat(), typed)
    };
    let raw: String = generator.complete("é", &sampling).unwrap().map(Result::unwrap).collect();
    let outcome = generate(&["--raw", "--prompt", "é"], "");
    assert!(outcome.stderr.contains("prompt: 3 tokens") && outcome.stderr.contains("generated: 12 tokens"));
    assert_eq!(outcome.success(), format!("{raw}\n"));

    let mut messages = vec![Message::system("s"), Message::user("one")];
    let mut text = generator.chat(&messages, &sampling).unwrap();
    let first: String = text.by_ref().map(Result::unwrap).collect();
    messages.extend([Message::assistant(&first), Message::user("two")]);
    text.restart(&messages).unwrap();
    let second: String = text.map(Result::unwrap).collect();
    assert_eq!(generate(&["--system", "s", "--prompt", "one"], "").success(), format!("{first}\n"));
    assert_eq!(generate(&["--system", "s"], "one\r\n\ntwo\n").success(), format!("{first}\n{second}\n"));

    generate(&["--raw", "--prompt", &"x".repeat(200)], "")
        .fails(1, "201 tokens, but the model's context holds 200");
    generate(&["--prompt", "x", "--temperature", "-1"], "").fails(2, "temperature");
    std::fs::remove_file(folder.path().join("tokenizer_config.json")).unwrap();
    let outcome = generate(&["--prompt", "é"], "");
    assert!(outcome.stderr.contains("no chat template"));
    assert_eq!(outcome.success(), format!("{raw}\n"));
    std::fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    generate(&["--prompt", "x"], "").fails(1, "tokenizer.json");
}

#[test]
fn a_generator_keeps_the_tokenizer_that_it_was_loaded_with() {
    let (folder, messages) = (checkpoint(), [Message::user("hi")]);
    let [first, second] = [(); 2].map(|()| Generator::load(&folder).unwrap());
    let expected = first.encode_chat(&messages).unwrap();
    write(&folder, "tokenizer.json", "");
    write(&folder, "chat_template.jinja", "another model's");
    assert_eq!(second.encode_chat(&messages).unwrap(), expected);
}
