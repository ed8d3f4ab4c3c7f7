import json
import os

# ONNX Runtime and the hub's client otherwise send usage reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["one", "two", "three", "end"]


@pytest.fixture(scope="session")
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture
def layer():
    """`y = gelu(x w)` with GELU spelled out, and `twice = 2 ids`."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[n, 24] x, int64[m] ids) => (float[n, 40] y, int64[m] twice)
        <float half = {0.5}, float one = {1.0}, float root = {1.4142135}> {
            p = MatMul(x, w) d = Div(p, root) e = Erf(d) a = Add(e, one) h = Mul(p, half) y = Mul(h, a)
            twice = Add(ids, ids)
        }""")
    weight = np.random.default_rng(0).standard_normal((24, 40), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


@pytest.fixture
def feed():
    return {"x": np.random.default_rng(1).standard_normal((5, 24), dtype=np.float32), "ids": np.arange(3)}


@pytest.fixture
def counter(tmp_path):
    """A Llama whose layer does nothing, and whose head maps each word to the next."""
    sizes = {"hidden_size": 4, "intermediate_size": 4, "vocab_size": 4, "max_position_embeddings": 16}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "eos_token_id": 3}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **sizes, **counts}))
    identity = np.eye(4, dtype=np.float32)
    weights = {"model.embed_tokens": identity, "lm_head": np.roll(identity, 1, axis=0)}
    for name in ["model.norm", "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm"]:
        weights[name] = np.ones(4, np.float32)
    for name in [*(f"self_attn.{x}" for x in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        weights[f"model.layers.0.{name}_proj"] = np.zeros_like(identity)
    save_file({f"{name}.weight": value for name, value in weights.items()}, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "end"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path
