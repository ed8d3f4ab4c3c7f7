import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import eggfuse

WORDS = ["one", "two", "three", "end"]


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


def test_text_runs_to_its_end_or_its_limit(counter):
    assert eggfuse.generate(counter, "one", temperature=0).split() == ["two", "three"]
    assert list(eggfuse.Generator(counter).stream("one", temperature=0, max_tokens=1)) == [" two"]


def test_the_chat_template_applies_unless_the_prompt_is_raw(counter):
    (counter / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": "{{ messages[0].content }} two"})
    )
    generator = eggfuse.Generator(counter)
    assert generator.generate([{"role": "user", "content": "one"}], temperature=0) == "three"
    assert generator.generate("one", temperature=0) == "three"
    assert generator.generate("one", raw=True, temperature=0).split() == ["two", "three"]
    with pytest.raises(ValueError, match="16"):
        generator.generate("one " * 20)
