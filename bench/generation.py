"""Language models in GGUF files, beside llama.cpp."""

from __future__ import annotations

import ctypes
import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import offline  # noqa: F401

import gguf
import llama_cpp as llama
import ml_dtypes
import numpy as np
from cases import normal
from engines import run_json
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from section import Section, Setup, figure
from zoo import CHECKPOINT

PROMPT, GENERATE = 256, 64
#: What differs from the checkpoint in the shape of Llama 3.2 1B, apart from the vocabulary.
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
FILES = [("SmolLM2-135M", "Q4_0"), ("SmolLM2-135M", "Q8_0"), ("SmolLM2-135M", "BF16"), ("1B", "Q4_K_M")]
Weights = Iterable[tuple[str, np.ndarray]]


def random_weights(config: dict[str, int]) -> Iterator[tuple[str, np.ndarray]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    shapes = {f"self_attn.{name}_proj": (width if name in "qo" else keys, width) for name in "qkvo"}
    shapes |= {
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    layer = {name: (normal(*shape) / 50).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], np.ones(width))
    yield "model.embed_tokens.weight", (normal(config["vocab_size"], width) / 50).astype(ml_dtypes.bfloat16)
    yield "model.norm.weight", np.ones(width)
    for index in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{index}.{name}.weight", weight) for name, weight in layer.items())


def write_gguf(config: dict[str, int], weights: Weights, path: Path) -> None:
    """A file fit for timing only: it has no tokenizer, and Q/K rows keep their order."""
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
    for name, weight in weights:
        name = str(names.get_name(name, try_suffixes=(".weight",)))
        if weight.ndim == 1:
            writer.add_tensor(name, weight.astype(np.float32))
        else:
            writer.add_tensor(name, weight.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(folder: Path, model: str, kind: str) -> Path:
    path = folder / f"{model}.{kind}.gguf"
    if path.exists():
        return path
    if kind == "BF16":
        checkpoint = Path(snapshot_download(CHECKPOINT, allow_patterns=["*.json", "model.safetensors"]))
        config = json.loads((checkpoint / "config.json").read_text())
        if model == "1B":
            write_gguf(config | BILLION, random_weights(config | BILLION), path)
        else:
            write_gguf(config, load_file(checkpoint / "model.safetensors").items(), path)
        return path
    params = llama.llama_model_quantize_default_params()
    params.ftype = gguf.LlamaFileType[f"MOSTLY_{kind}"]
    if llama.llama_model_quantize(bytes(gguf_file(folder, model, "BF16")), bytes(path), ctypes.byref(params)):
        raise RuntimeError(f"llama.cpp could not write {path}")
    return path


def rates(path: Path, threads: int) -> list[float]:
    """llama.cpp's best rates for a prompt and for generation, each from an empty cache."""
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


def measure(setup: Setup) -> Section:
    section, quiet = Section("Generation"), llama.llama_log_callback(lambda *_: None)
    llama.llama_log_set(quiet, None)
    section.say(f"""
        Tokens a second as llama-bench defines them, for a prompt of {PROMPT} and for generating {GENERATE}.
        Both engines read the same GGUF file, and llama.cpp's rate, in brackets, is its better one with and
        without flash attention. The 1B model has random weights in the shape of Llama 3.2's. Each generated
        token reads the whole file, so generation is bound by memory in both engines. eggfuse reads BF16 under
        `--precision bf16`.""")
    section.table(
        "File", "Prompt", "Ratio", "Generation", "Ratio", "GB/s", "Peak memory over the file's size"
    )
    for model, kind in FILES:
        path, name = gguf_file(setup.folder, model, kind), f"{model} in {kind}"
        command = ["eggfuse", "bench", path, "--threads", setup.threads, "--json"]
        command += [
            "--prompt-tokens",
            PROMPT,
            "--new-tokens",
            GENERATE,
            *["--precision=bf16"] * (kind == "BF16"),
        ]
        ours, theirs = [], []
        for _ in range(setup.rounds):
            theirs.append(rates(path, setup.threads))
            figures = run_json(command)
            ours.append([figures["prompt_tokens_per_s"], figures["generated_tokens_per_s"]])
        cells, best, size = [], np.max(ours, 0), path.stat().st_size
        for job, own, peer in zip(["prompt", "generation"], best, np.max(theirs, 0), strict=True):
            headline = f"{job}, {name}, beside llama.cpp" if kind in ("Q8_0", "Q4_K_M") else None
            cells += [
                f"{figure(own)} ({figure(peer)})",
                section.ratio(f"{job}, {name}", own / peer, headline=headline),
            ]
        section.row(name, *cells, best[1] * size / 1e9, figures["peak_mb"] * 2**20 / size)
    return section
