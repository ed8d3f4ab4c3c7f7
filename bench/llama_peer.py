"""Times llama.cpp on a bf16 Llama checkpoint, at its best over flash attention on and off."""

from __future__ import annotations

import json
import time
from pathlib import Path

import offline  # noqa: F401

import gguf
import llama_cpp as llama
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file

PROMPT, GENERATE = 256, 64


def write_gguf(checkpoint: Path, path: Path) -> None:
    """A file fit for timing only: it has no tokenizer, and Q/K rows keep their order."""
    config = json.loads((checkpoint / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(checkpoint / "model.safetensors").items():
        name = str(names.get_name(name, try_suffixes=(".weight",)))
        if weight.ndim == 1:
            writer.add_tensor(name, weight.astype(np.float32))
        else:
            writer.add_tensor(name, weight.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rates(path: Path, threads: int) -> list[float]:
    """Prompt and generation rates as llama-bench defines them: each from an empty cache."""
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    found = []
    for flash_attention in (0, 1):
        params = llama.llama_context_default_params()
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = flash_attention
        context = llama.llama_init_from_model(model, params)

        def rate(steps: int, width: int, context: object = context) -> float:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
            ids = (llama.llama_token * width)(*range(1000, 1000 + width))
            start = time.perf_counter()
            for _ in range(steps):
                if llama.llama_decode(context, llama.llama_batch_get_one(ids, width)):
                    raise RuntimeError("llama_decode failed")
            llama.llama_synchronize(context)
            return steps * width / (time.perf_counter() - start)

        rate(1, PROMPT)
        found.append([np.median([rate(*shape) for _ in range(3)]) for shape in ((1, PROMPT), (GENERATE, 1))])
        llama.llama_free(context)
    llama.llama_model_free(model)
    return list(np.max(found, 0))
