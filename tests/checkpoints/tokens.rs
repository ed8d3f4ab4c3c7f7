//! Generating tokens through the cache.

use eggfuse::{Backend, ErrorKind, Finish, Generator, Options, Sampling, Tokens};
use eggfuse_formats::checkpoint::Checkpoint;
use serde_json::{Value, json};

use super::tiny::{Tiny, assert_close, logits, shown, some_tokens, write};
use crate::support::{EGGFUSE, ir_opt, run};

fn all(tokens: &mut Tokens) -> Vec<u32> {
    tokens.map(Result::unwrap).collect()
}

#[test]
fn steps_through_the_cache_give_the_logits_of_the_whole_sequence() {
    let window = json!({"model_type": "qwen2", "use_sliding_window": true, "sliding_window": 5, "max_window_layers": 1});
    for (changes, prompt_length, backend) in [
        (json!({}), 1, Backend::Native),
        (json!({}), 3, Backend::Interp),
        (json!({}), 3, Backend::Reference),
        (json!({"max_position_embeddings": 700, "tie_word_embeddings": true}), 601, Backend::Native),
        (json!({"_attn_implementation": "eager"}), 4, Backend::Native),
        (window.clone(), 2, Backend::Native),
        (window, 9, Backend::Native),
    ] {
        let folder = Tiny::new(changes.clone()).save(1);
        let prompt = some_tokens(prompt_length);
        let generator = Generator::load_with(&folder, &Options::new().backend(backend)).unwrap();
        let mut tokens = generator.generate(&prompt, &Sampling::new().seed(1)).unwrap();
        let mut stepped = Vec::new();
        for _ in 0..9 {
            tokens.next().unwrap().unwrap();
            stepped.extend_from_slice(tokens.logits());
        }
        let whole = logits(&folder, &Options::new(), &[&prompt, &tokens.generated()[..8]].concat(), 1);
        assert_close(&stepped, &whole[(prompt_length - 1) * 40..], format!("{changes} on {backend}"));
    }
}

#[test]
fn dynamic_scaling_sees_the_length_of_the_whole_prompt_in_every_chunk() {
    let changes = json!({"max_position_embeddings": 100, "rope_scaling": {"type": "dynamic", "factor": 4}});
    let folder = Tiny::new(changes).save(1);
    let prompt = some_tokens(300);
    let mut tokens = Generator::load(&folder).unwrap().generate(&prompt, &Sampling::greedy()).unwrap();
    tokens.next().unwrap().unwrap();
    assert_close(tokens.logits(), &logits(&folder, &Options::new(), &prompt, 1)[299 * 40..], "dynamic");
}

#[test]
fn only_attention_does_work_that_grows_with_the_context() {
    for key_heads in [1, 2, 4] {
        let folder =
            Tiny::new(json!({"num_key_value_heads": key_heads, "max_position_embeddings": 997})).save(1);
        let step = Checkpoint::open(folder.path()).unwrap().cached_step().unwrap();
        let loops = ir_opt(&["--fuse", "--lower"], step.to_string()).success();
        assert_eq!(loops.matches("loop.attention").count(), 2);
        let is_sized = |line: &&str| {
            ["alloc", "nest", "matmul", "call"].iter().any(|op| line.contains(&format!("loop.{op} ")))
        };
        for line in loops.lines().filter(is_sized) {
            assert!(!line.contains("past") && !line.contains("997"), "{line}");
        }
    }
}

#[test]
fn generation_stops_at_any_end_token_at_the_limit_and_at_the_context() {
    let folder = Tiny::new(json!({})).save(1);
    let prompt = some_tokens(4);
    let sampling = Sampling::new().temperature(2.0).seed(5);
    let generate = |sampling: &Sampling| {
        let mut tokens = Generator::load(&folder).unwrap().generate(&prompt, sampling).unwrap();
        (all(&mut tokens), tokens.finish().unwrap())
    };
    let (text, finish) = generate(&sampling);
    assert_eq!((text.len(), finish), (29, Finish::ContextFull));
    assert_eq!(generate(&sampling.clone().max_tokens(3)), (text[..3].to_vec(), Finish::MaxTokens));
    assert_ne!(generate(&sampling.clone().seed(6)).0, text);
    write(&folder, "generation_config.json", json!({"eos_token_id": [99, text[6]]}).to_string());
    let end = text.iter().position(|&token| token == text[6]).unwrap();
    assert_eq!(generate(&sampling), (text[..end].to_vec(), Finish::EndToken));
}

#[test]
fn a_restart_and_other_threads_give_what_a_fresh_start_gives() {
    let folder = Tiny::new(json!({})).save(1);
    let generator = Generator::load(&folder).unwrap();
    let sampling = Sampling::greedy().max_tokens(6);
    let prompts = [some_tokens(9), some_tokens(9), some_tokens(14), some_tokens(3), vec![7, 1, 2]];
    let fresh = prompts.clone().map(|prompt| {
        let mut tokens = generator.generate(&prompt, &sampling).unwrap();
        std::thread::spawn(move || (all(&mut tokens), tokens))
    });
    let mut reused = generator.generate(&[1], &sampling).unwrap();
    for (prompt, fresh) in prompts.iter().zip(fresh) {
        let (expected, fresh) = fresh.join().unwrap();
        reused.restart(prompt).unwrap();
        assert_eq!(all(&mut reused), expected);
        assert_close(reused.logits(), fresh.logits(), format!("{prompt:?}"));
    }
}

#[test]
fn bad_prompts_and_settings_are_refused() {
    let folder = Tiny::new(json!({})).save(1);
    let generator = Generator::load(&folder).unwrap();
    for (prompt, sampling, kind, message) in [
        (vec![], Sampling::new(), ErrorKind::Input, "at least one token"),
        (vec![1; 33], Sampling::new(), ErrorKind::Input, "33 tokens, but the model's context holds 32"),
        (vec![40], Sampling::new(), ErrorKind::Input, "the token 40"),
        (vec![1], Sampling::new().temperature(f32::NAN), ErrorKind::Usage, "temperature"),
        (vec![1], Sampling::new().top_p(1.5), ErrorKind::Usage, "top-p"),
    ] {
        let error = generator.generate(&prompt, &sampling).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(message), "{error}");
    }
}

#[test]
fn bench_reports_token_rates() {
    let folder = Tiny::new(json!({})).save(1);
    let bench = |new| {
        run(EGGFUSE, &["bench", shown(&folder), "--prompt-tokens", "9", "--new-tokens", new, "--json"], "")
    };
    let figures: Value = serde_json::from_str(&bench("4").success()).unwrap();
    assert!(
        ["prompt_tokens_per_s", "generated_tokens_per_s"].iter().all(|key| figures[key].as_f64() > Some(0.0))
    );
    bench("33").fails(1, "context holds 32");
}
