"""Writes the first inputs of `gguf`, `config` or `onnx`: write.py TARGET FOLDER. The last needs `onnx`."""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Seeds = Iterator[tuple[str, bytes]]


def text(string: str) -> bytes:
    return struct.pack("<Q", len(string)) + string.encode()


def typed(value: Any) -> bytes:
    match value:
        case str():
            return struct.pack("<I", 8) + text(value)
        case list():
            items = [typed(item) for item in value]
            return struct.pack("<I4sQ", 9, items[0][:4], len(items)) + b"".join(item[4:] for item in items)
        case int():
            return struct.pack("<II", 4, value)
    return struct.pack("<If", 6, value)


def gguf() -> Seeds:
    """Models of one layer. Their tensors share their bytes, so that most mutations fall in the header."""
    f32, q4_0, q8_0 = 0, 2, 8
    sizes = {"context_length": 16, "embedding_length": 32, "feed_forward_length": 32, "block_count": 1}
    sizes |= {"attention.head_count": 1, "attention.head_count_kv": 1, "attention.key_length": 32}
    families: list[tuple[str, dict[str, Any], str]] = [
        ("llama", {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0}, "attn_output.bias"),
        ("qwen3", {"pooling_type": 3, "rope.freq_base": 1e6}, "attn_q_norm.weight attn_k_norm.weight"),
        ("gemma2", {"attention.sliding_window": 4}, "post_attention_norm.weight post_ffw_norm.weight"),
    ]
    for family, settings, more in families:
        keys = {f"{family}.{key}": value for key, value in (sizes | settings).items()}
        keys |= {"general.architecture": family, "tokenizer.ggml.tokens": ["a", "<|end|>"]}
        matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
        vectors = ["attn_norm.weight", "ffn_norm.weight", *more.split()]
        tensors = [("token_embd.weight", [32, 2], q8_0), ("output_norm.weight", [32], f32)]
        tensors += [(f"blk.0.{name}.weight", [32, 32], q4_0) for name in matrices]
        tensors += [(f"blk.0.{name}", [32], f32) for name in vectors]
        header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
        header += b"".join(text(key) + typed(value) for key, value in keys.items())
        for name, shape, kind in tensors:
            header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, 0)
        yield family, header + bytes(-len(header) % 32 + 32 * 18)


def config() -> Seeds:
    """The files of a folder, as `fuzz_targets/config.rs` splits them, and with the sizes of its weights."""
    sizes = ["hidden_size", "intermediate_size", "vocab_size", "max_position_embeddings", "num_labels"]
    usual = dict.fromkeys(sizes, 8) | {"num_hidden_layers": 1, "num_attention_heads": 2}
    decoder = {"num_key_value_heads": 2, "head_dim": 4, "sliding_window": 4}
    classifier = {"architectures": ["BertForSequenceClassification"], "type_vocab_size": 8}
    families: dict[str, dict[str, Any]] = {
        "llama": {"rope_scaling": {"type": "linear", "factor": 2}},
        "mistral": decoder | {"architectures": ["MistralForSequenceClassification"]},
        "qwen2": decoder | {"rope_scaling": {"rope_type": "yarn", "factor": 2}},
        "gemma3_text": decoder | {"layer_types": ["sliding_attention"]},
        "bert": classifier | {"hidden_act": "gelu"},
        "roberta": classifier | {"pad_token_id": 1},
        "mpnet": {"layer_norm_eps": 1e-5},
        "distilbert": {"dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 2},
    }
    modules = {"Transformer": "", "Pooling": "pooling", "Dense": "dense", "Normalize": "last"}
    others = [
        {"eos_token_id": [1, 2], "do_sample": True, "temperature": 0.5},
        [{"type": f"sentence_transformers.models.{name}", "path": path} for name, path in modules.items()],
        {"prompts": {"query": "q: "}, "default_prompt_name": "query", "activation_fn": "torch.nn.Sigmoid"},
        {"max_seq_length": 8, "do_lower_case": True},
        {"pooling_mode": ["weightedmean"], "pooling_mode_cls_token": True, "include_prompt": False},
        {"in_features": 8, "out_features": 8, "use_residual": True, "activation_function": "torch.nn.GELU"},
    ]
    for family, settings in families.items():
        first = {"model_type": family} | usual | settings
        yield family, json.dumps(first).encode()
        yield f"{family}-sentences", "\f".join(map(json.dumps, [first, *others])).encode()


def onnx() -> Seeds:
    from onnx.parser import parse_model

    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    for graph in (Path(__file__).parent / "graphs.onnxtxt").read_text().split("\n\n"):
        model = parse_model(header + graph)
        yield model.graph.name, model.SerializeToString()


for name, seed in {"gguf": gguf, "config": config, "onnx": onnx}[sys.argv[1]]():
    Path(sys.argv[2], name).write_bytes(seed)
