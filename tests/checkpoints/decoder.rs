//! `input_ids` to `logits`: the maths, the switches, and bad checkpoints.

use std::f64::consts::TAU;

use eggfuse::{Backend, Options};
use serde_json::{Value, json};

use super::formula::Formula;
use super::tiny::{Tiny, assert_close, logits, shown, some_tokens, write};
use crate::support::{EGGFUSE, ir_opt, run};

fn powers(base: f64) -> [f64; 4] {
    [0.0, 0.25, 0.5, 0.75].map(|exponent| base.powf(-exponent))
}

#[test]
fn each_setting_gives_the_logits_of_its_formula() {
    const ALL: usize = usize::MAX;
    let plain = powers(1e4);
    let llama3 = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 100});
    let kept = (100.0 * plain[1] / TAU - 1.0) / 3.0;
    let dynamic = json!({"type": "dynamic", "factor": 2.0});
    for (changes, frequencies, window) in [
        (json!({}), plain, ALL),
        (json!({"num_key_value_heads": 1, "tie_word_embeddings": true, "rope_theta": 50}), powers(50.0), ALL),
        (json!({"num_key_value_heads": 4, "attention_bias": true, "mlp_bias": true}), plain, ALL),
        (
            json!({"_attn_implementation": "eager", "use_npu_rms_norm": false, "rope_scaling": null}),
            plain,
            ALL,
        ),
        (
            json!({"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 9}}),
            powers(9.0).map(|f| f / 4.0),
            ALL,
        ),
        (
            json!({"rope_scaling": llama3}),
            [1.0, plain[1] * (kept + (1.0 - kept) / 8.0), plain[2] / 8.0, plain[3] / 8.0],
            ALL,
        ),
        (json!({"rope_scaling": dynamic}), plain, ALL),
        (
            json!({"rope_scaling": dynamic, "max_position_embeddings": 6}),
            powers(1e4 * 3f64.powf(8.0 / 6.0)),
            ALL,
        ),
        (json!({"model_type": "qwen2", "sliding_window": 3, "max_window_layers": 1}), plain, ALL),
        (
            json!({"model_type": "qwen2", "sliding_window": 3, "max_window_layers": 1, "use_sliding_window": true}),
            plain,
            3,
        ),
    ] {
        let tiny = Tiny::new(changes.clone());
        let tokens = some_tokens(24);
        let formula = Formula { tiny: &tiny, frequencies, window };
        let expected: Vec<_> = tokens.chunks(12).flat_map(|row| formula.logits(row)).collect();
        for backend in [Backend::Native, Backend::Reference] {
            let found = logits(tiny.save(1), &Options::new().backend(backend), &tokens, 2);
            assert_close(&found, &expected, format!("{changes} on {backend}"));
        }
    }
}

#[test]
fn the_form_of_the_files_changes_nothing() {
    let mut tiny = Tiny::new(json!({}));
    let tokens = some_tokens(5);
    let expected = logits(tiny.save(1), &Options::new(), &tokens, 1);
    for (dtype, shards) in [("F16", 1), ("F32", 3)] {
        tiny.dtype = dtype;
        let folder = tiny.save(shards);
        for (name, contents) in tiny.files(shards).into_iter().filter(|(name, _)| name.ends_with(".json")) {
            let json: Value = serde_json::from_slice(&contents).unwrap();
            write(&folder, &name, format!("\u{feff}{json:#}\n").replace('\n', "\r\n"));
        }
        assert_close(&logits(&folder, &Options::new(), &tokens, 1), &expected, dtype);
    }
}

#[test]
fn the_modules_that_wrap_a_decoder_may_be_in_its_names_or_not() {
    let tokens = some_tokens(5);
    for (is_tied, body, head) in [
        (true, "", ""),
        (false, "", ""),
        (false, "_orig_mod.model.", "_orig_mod."),
        (false, "module.base_model.model.model.", "module.base_model.model."),
    ] {
        let mut tiny = Tiny::new(json!({"tie_word_embeddings": is_tied, "architectures": ["LlamaModel"]}));
        let expected = logits(tiny.save(1), &Options::new(), &tokens, 1);
        let renamed = |name: &str| {
            name.strip_prefix("model.").map_or(format!("{head}{name}"), |rest| format!("{body}{rest}"))
        };
        tiny.tensors = tiny.tensors.into_iter().map(|(name, tensor)| (renamed(&name), tensor)).collect();
        assert_close(&logits(tiny.save(2), &Options::new(), &tokens, 1), &expected, body);

        tiny.tensors.insert("module.norm.weight".into(), (vec![24], vec![0.0; 24]));
        ir_opt(&[shown(&tiny.save(1))], "").fails(1, "expected one tensor for \"model.norm.weight\"");
    }
}

#[test]
fn a_number_that_is_not_finite_matters_only_where_it_is_read() {
    let tiny = Tiny::new(json!({"rope_parameters": {"unused": {"__float__": "NaN"}}}));
    let (folder, tokens) = (tiny.save(1), some_tokens(5));
    let expected = logits(&folder, &Options::new(), &tokens, 1);
    let add = |settings: &str| {
        write(&folder, "config.json", format!("{{{settings}, {}", &tiny.config.to_string()[1..]))
    };
    add(r#""note": "a \" NaN \\", "limits": [-Infinity, NaN], "max_grad_norm": Infinity"#);
    assert_close(&logits(&folder, &Options::new(), &tokens, 1), &expected, "unused settings");
    add(r#""rope_theta": NaN"#);
    ir_opt(&[shown(&folder)], "").fails(1, "rope_theta: expected a positive number, found \"NaN\"");
}

#[test]
fn internlm2_is_a_llama_with_packed_projections() {
    let llama = Tiny::new(json!({"attention_bias": true}));
    let mut packed = Tiny::new(json!({"model_type": "internlm2"}));
    let renamed = [
        ("embed_tokens", "tok_embeddings"),
        ("lm_head", "output"),
        ("input_layernorm", "attention_norm"),
        ("post_attention_layernorm", "ffn_norm"),
        ("self_attn.o_proj", "attention.wo"),
        ("self_attn.q_proj", "attention.wqkv"),
        ("mlp.gate_proj", "feed_forward.w1"),
        ("mlp.down_proj", "feed_forward.w2"),
        ("mlp.up_proj", "feed_forward.w3"),
    ];
    packed.tensors.clear();
    for (name, mut tensor) in llama.tensors.clone() {
        if name.contains("q_proj") {
            let parts =
                ["q_proj", "k_proj", "v_proj"].map(|part| &llama.tensors[&name.replace("q_proj", part)].1);
            let of_key_head =
                |head| parts.map(|part| part.chunks(part.len() / 2).nth(head).unwrap()).concat();
            (tensor.0[0], tensor.1) = (2 * tensor.0[0], (0..2).flat_map(of_key_head).collect());
        }
        packed.tensors.insert(renamed.iter().fold(name, |name, (old, new)| name.replace(old, new)), tensor);
    }
    let [found, expected] =
        [packed, llama].map(|tiny| logits(tiny.save(1), &Options::new(), &some_tokens(14), 2));
    assert_close(&found, &expected, "internlm2");
}

#[test]
fn the_config_switches_fusions_and_a_flag_overrides_it() {
    let counts = |text: &str| {
        ["attention", "rms_norm", "rope", "swiglu"].map(|op| text.matches(&format!("nn.{op} ")).count())
    };
    let off = json!({"_attn_implementation": "eager", "use_npu_rms_norm": false});
    for (changes, flags, expected) in [
        (json!({}), &[][..], [2, 5, 4, 2]),
        (
            json!({"_attn_implementation": "npu_fusion_attention", "use_npu_rms_norm": true}),
            &[],
            [2, 5, 4, 2],
        ),
        (json!({"_attn_implementation": "sdpa"}), &["--fusion", "attention=off"], [0, 5, 4, 2]),
        (off.clone(), &[], [0, 0, 4, 2]),
        (off, &["--fusion", "rms_norm=on"], [0, 5, 4, 2]),
    ] {
        let folder = Tiny::new(changes).save(1);
        let plain = ir_opt(&[shown(&folder)], "").success();
        assert!(!plain.contains("= nn."), "{plain}");
        assert_eq!(counts(&ir_opt(&[&[shown(&folder), "--fuse"], flags].concat(), "").success()), expected);
        assert_eq!(counts(&ir_opt(&[&["--fuse"], flags].concat(), &plain).success()), expected);
        let report =
            run(EGGFUSE, &[&["run", shown(&folder), "--dim", "sequence=5"], flags].concat(), "").success();
        assert_eq!(
            ["2 attention", "5 rms_norm"].map(|op| report.contains(op)),
            [expected[0] > 0, expected[1] > 0]
        );
    }
    ir_opt(&["--fusion", "atention=off"], "").fails(2, "found \"atention\"");
}

#[test]
fn a_setting_that_cannot_be_honoured_is_named() {
    let mut tiny = Tiny::new(json!({}));
    let folder = tiny.save(1);
    let good = tiny.config.clone();
    for (key, value, message) in [
        ("model_type", json!("gpt2"), "model_type: expected one of llama, qwen2, internlm2, "),
        ("architectures", json!(["LlamaForQuestionAnswering"]), "LlamaForQuestionAnswering"),
        ("rope_scaling", json!({"rope_type": "proportional"}), "rope_scaling.rope_type"),
        ("rope_scaling", json!({"type": "linear"}), "rope_scaling.factor"),
        ("partial_rotary_factor", json!(0.5), "partial_rotary_factor"),
        ("quantization_config", json!({"bits": 4}), "quantization_config"),
        ("hidden_act", json!("mish"), "hidden_act"),
        ("num_key_value_heads", json!(3), "a divisor of the 4 attention heads"),
        ("num_attention_heads", json!(0), "num_attention_heads"),
        ("use_npu_rms_norm", json!("yes"), "use_npu_rms_norm: expected true or false"),
        ("intermediate_size", json!(21), "gate_proj.weight\": expected the shape [21, 24]"),
        ("num_hidden_layers", json!(3), "\"model.layers.2.input_layernorm.weight\" is missing"),
        ("max_position_embeddings", json!(4), "sequence <= 4"),
    ] {
        tiny.config = good.clone();
        tiny.config[key] = value;
        write(&folder, "config.json", tiny.config.to_string());
        run(EGGFUSE, &["run", shown(&folder), "--dim", "sequence=5"], "").fails(1, message);
    }
}

#[test]
fn a_damaged_file_is_named() {
    let tiny = Tiny::new(json!({}));
    for (file, contents, message) in [
        ("model-1.safetensors", None, "model-1.safetensors: No such file"),
        ("model-1.safetensors", Some(tiny.files(2)["model-1.safetensors"][..3000].to_vec()), "truncated"),
        ("model-0.safetensors", Some("version https://git-lfs.github.com/spec/v1".into()), "Git LFS"),
        ("model.safetensors.index.json", None, "expected model.safetensors or"),
        ("config.json", None, "no config.json"),
        ("config.json", Some("{\n,".into()), "line 2"),
    ] {
        let folder = tiny.save(2);
        match contents {
            Some(contents) => write(&folder, file, contents),
            None => std::fs::remove_file(folder.path().join(file)).unwrap(),
        }
        ir_opt(&[shown(&folder)], "").fails(1, message);
    }
}

#[test]
fn an_index_names_only_files_in_its_folder() {
    let tiny = Tiny::new(json!({}));
    let (folder, other) = (tiny.save(2), tiny.save(1));
    let open_with_shard = |name: &str| {
        let index = json!({"weight_map": {"lm_head.weight": name}});
        write(&folder, "model.safetensors.index.json", index.to_string());
        ir_opt(&[shown(&folder)], "")
    };
    let elsewhere = other.path().join("model.safetensors");
    for name in ["../model.safetensors", "a/../../model.safetensors", elsewhere.to_str().unwrap(), ""] {
        open_with_shard(name).fails(1, "expected a file in the checkpoint's folder");
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(other.path(), folder.path().join("linked")).unwrap();
        open_with_shard("linked/model.safetensors").fails(1, "is outside the checkpoint's folder");
        std::os::unix::fs::symlink(&elsewhere, folder.path().join("linked.safetensors")).unwrap();
        open_with_shard("linked.safetensors").success();
    }
}
