//! The families of decoders, as data. Each entry serves safetensors and GGUF alike.

/// What a kind of file calls its modules. Those after `layers` lie within a layer.
pub(super) struct Names {
    pub embedding: &'static str,
    pub last_norm: &'static str,
    pub head: &'static str,
    pub layers: &'static str,
    /// Before the attention, and before the MLP.
    pub norms: [&'static str; 2],
    /// After each.
    pub post_norms: [&'static str; 2],
    pub attention: &'static str,
    pub qkv: [&'static str; 3],
    pub joined_qkv: &'static str,
    pub head_norms: [&'static str; 2],
    pub output: &'static str,
    pub gate_up_down: [&'static str; 3],
    pub joined_gate_up: &'static str,
}

const NAMES: Names = Names {
    embedding: "model.embed_tokens",
    last_norm: "model.norm",
    head: "lm_head",
    layers: "model.layers",
    norms: ["input_layernorm", "post_attention_layernorm"],
    post_norms: ["post_attention_layernorm", "post_feedforward_layernorm"],
    attention: "self_attn",
    qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    joined_qkv: "self_attn.qkv_proj",
    head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    output: "self_attn.o_proj",
    gate_up_down: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
    joined_gate_up: "mlp.gate_up_proj",
};

/// How one matrix holds the queries, the keys and the values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Joined {
    InTurn,
    /// For each key head: its query heads, its key and its value.
    ByKeyHead,
}

/// How the weights lie in a file.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    pub names: &'static Names,
    pub joined_qkv: Option<Joined>,
    pub joins_gate_up: bool,
    /// What is added to the weight of each norm.
    pub norm_offset: f64,
    /// Whether the rows of Q and K that RoPE turns together are neighbours, and not half a head apart.
    pub pairs_neighbours: bool,
}

const STORAGE: Storage = Storage {
    names: &NAMES,
    joined_qkv: None,
    joins_gate_up: false,
    norm_offset: 0.0,
    pairs_neighbours: false,
};

#[derive(Clone, Copy)]
pub(super) struct Family {
    /// Its `model_type`s. The first is also its architecture in GGUF.
    pub names: &'static [&'static str],
    /// The defaults of its class in transformers, in JSON. A setting that only some families have counts just for those
    /// that list it.
    pub defaults: &'static str,
    pub storage: Storage,
    pub pairs_neighbours_in_gguf: bool,
    pub has_qkv_bias: bool,
    pub has_head_norms: bool,
    pub has_post_norms: bool,
    /// By the root of the width.
    pub scales_embedding: bool,
}

const PLAIN: Family = Family {
    names: &[],
    defaults: "{}",
    storage: STORAGE,
    pairs_neighbours_in_gguf: false,
    has_qkv_bias: false,
    has_head_norms: false,
    has_post_norms: false,
    scales_embedding: false,
};

const GEMMA: Family = Family {
    storage: Storage {
        names: &Names { norms: ["input_layernorm", "pre_feedforward_layernorm"], ..NAMES },
        norm_offset: 1.0,
        ..STORAGE
    },
    has_post_norms: true,
    scales_embedding: true,
    ..PLAIN
};

pub(super) static FAMILIES: &[Family] = &[
    Family {
        names: &["llama"],
        defaults: r#"{"attention_bias": false, "mlp_bias": false}"#,
        pairs_neighbours_in_gguf: true,
        ..PLAIN
    },
    Family {
        names: &["qwen2"],
        defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        has_qkv_bias: true,
        ..PLAIN
    },
    Family {
        names: &["internlm2"],
        defaults: r#"{"vocab_size": 103168, "bias": true}"#,
        storage: Storage {
            names: &Names {
                embedding: "model.tok_embeddings",
                head: "output",
                norms: ["attention_norm", "ffn_norm"],
                attention: "attention",
                joined_qkv: "attention.wqkv",
                output: "attention.wo",
                gate_up_down: ["feed_forward.w1", "feed_forward.w3", "feed_forward.w2"],
                ..NAMES
            },
            joined_qkv: Some(Joined::ByKeyHead),
            ..STORAGE
        },
        pairs_neighbours_in_gguf: true,
        ..PLAIN
    },
    Family {
        names: &["qwen3"],
        defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768, "head_dim": 128,
            "attention_bias": false, "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        has_head_norms: true,
        ..PLAIN
    },
    Family {
        names: &["mistral", "ministral"],
        defaults: r#"{"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "sliding_window": 4096}"#,
        pairs_neighbours_in_gguf: true,
        ..PLAIN
    },
    Family {
        names: &["gemma2"],
        defaults: r#"{"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
            "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "attention_bias": false,
            "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 2,
            "attn_logit_softcapping": 50, "final_logit_softcapping": 30}"#,
        ..GEMMA
    },
    Family {
        names: &["gemma3", "gemma3_text"],
        defaults: r#"{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
            "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "attention_bias": false,
            "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
            "final_logit_softcapping": null, "rope_theta": 1e6, "rope_local_base_freq": 1e4}"#,
        has_head_norms: true,
        ..GEMMA
    },
    Family {
        names: &["phi3"],
        defaults: r#"{"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
            "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "sliding_window": null,
            "partial_rotary_factor": 1}"#,
        storage: Storage { joined_qkv: Some(Joined::InTurn), joins_gate_up: true, ..STORAGE },
        ..PLAIN
    },
    Family {
        names: &["smollm3"],
        defaults: r#"{"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
            "num_key_value_heads": 4, "max_position_embeddings": 32768, "tie_word_embeddings": true, "rope_theta": 2e6,
            "attention_bias": false, "mlp_bias": false, "use_sliding_window": false, "sliding_window": null,
            "no_rope_layer_interval": 4}"#,
        pairs_neighbours_in_gguf: true,
        ..PLAIN
    },
];
