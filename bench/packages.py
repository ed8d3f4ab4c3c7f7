#!/usr/bin/env python3
"""Packages that are built on ONNX Runtime, run as they are and under `eggfuse.patch_onnxruntime()`.

    packages.py [NAME...]

By itself, this makes one call and only compares the answers. packages.txt lists what to install.
"""

from __future__ import annotations

import argparse
import inspect
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import offline  # noqa: F401

import numpy as np
from section import Section, Setup
from texts import MINILM, MINILM_ONNX, QUERY, RERANKER, paragraphs

#: From the number of a call to its answer.
Job = Callable[[int], Any]
PACKAGES: dict[str, Callable[[], Job]] = {}
CACHE = Path.home() / ".cache" / "eggfuse-bench"
#: As a share of the largest magnitude in an answer.
TOLERANCE = 2e-3
#: Rounding activations to 8 bits turns any last bit into a whole step, within ONNX Runtime too.
ROUNDED_TOLERANCE = {"flashrank": 0.15}
CALLS = 6


def package(load: Callable[[], Job]) -> Callable[[], Job]:
    PACKAGES[load.__name__] = load
    return load


def texts(call: int, count: int = 16) -> list[str]:
    return paragraphs(count * (call + 1))[-count:]


def speech(call: int) -> Any:
    """Some seconds of a buzzing voice with pauses, at 16 kHz."""
    t = np.arange(16000 * (8 + call)) / 16000
    voice = sum(np.sin(2 * np.pi * k * (120 * t + 4 * np.sin(5 * t))) / k for k in range(1, 20))
    return (0.2 * voice * np.maximum(np.sin(3 * t), 0)).astype(np.float32)


def exported(name: str, task: str) -> Path:
    """A folder with the model as optimum exports it."""
    folder = CACHE / name.replace("/", "--")
    if not folder.exists():
        from optimum.exporters.onnx import main_export

        main_export(
            name, folder.with_suffix(".partial"), task=task, library_name="transformers", do_validation=False
        )
        folder.with_suffix(".partial").rename(folder)
    return folder


def minilm(folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    names = (
        "config.json special_tokens_map.json tokenizer_config.json tokenizer.json vocab.txt onnx/model.onnx"
    )
    for name in names.split():
        if not (folder / Path(name).name).exists():
            shutil.copy(hf_hub_download(MINILM_ONNX, name), folder)
    return folder


@package
def fastembed_embed() -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM_ONNX, PoolingType.MEAN, True, ModelSource(hf=MINILM_ONNX), 384)
    model = TextEmbedding(MINILM_ONNX)
    return lambda call: list(model.embed(texts(call)))


@package
def fastembed_rerank() -> Job:
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    TextCrossEncoder.add_custom_model(RERANKER, ModelSource(hf=RERANKER), model_file="model.onnx")
    model = TextCrossEncoder(RERANKER, specific_model_path=str(exported(RERANKER, "text-classification")))
    return lambda call: list(model.rerank(QUERY, texts(call)))


@package
def chromadb() -> Job:
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    # With the files in place, it downloads nothing.
    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = minilm(CACHE / "chromadb" / "onnx").parent
    model = ONNXMiniLM_L6_V2()
    return lambda call: model(texts(call))


@package
def flashrank() -> Job:
    from flashrank import Ranker, RerankRequest
    from flashrank.Config import model_file_map
    from onnxruntime.quantization import quantize_dynamic

    # Its own models are such rerankers, quantised in this way.
    name = "ms-marco-MiniLM-L-12-v2"
    if not (CACHE / name / model_file_map[name]).exists():
        shutil.copytree(exported(RERANKER, "text-classification"), CACHE / name, dirs_exist_ok=True)
        quantize_dynamic(CACHE / name / "model.onnx", CACHE / name / model_file_map[name], reduce_range=True)
    model = Ranker(name, cache_dir=str(CACHE), log_level="ERROR")

    def scores(call: int) -> list[float]:
        passages = [{"id": index, "text": text} for index, text in enumerate(texts(call))]
        ranked = model.rerank(RerankRequest(QUERY, passages))
        return [passage["score"] for passage in sorted(ranked, key=lambda passage: passage["id"])]

    return scores


@package
def sentence_transformers() -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(exported(MINILM, "feature-extraction")), backend="onnx")
    return lambda call: model.encode(texts(call))


@package
def optimum_features() -> Job:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    folder = minilm(CACHE / "minilm")
    model = ORTModelForFeatureExtraction.from_pretrained(folder, use_io_binding=True)
    tokenise = AutoTokenizer.from_pretrained(folder)
    options = {"padding": True, "truncation": True, "return_tensors": "pt"}
    return lambda call: model(**tokenise(texts(call), **options)).last_hidden_state.numpy()


def generator(model: Any, inputs: Callable[[int], Any]) -> Job:
    options = {"min_new_tokens": 24, "max_new_tokens": 24, "do_sample": False}
    return lambda call: model.generate(**inputs(call), **options).numpy()


def prompts(folder: Path) -> Callable[[int], Any]:
    from transformers import AutoTokenizer

    tokenise = AutoTokenizer.from_pretrained(folder)
    return lambda call: tokenise(f"summarize: {texts(call, 1)[0]}", return_tensors="pt")


@package
def optimum_causal() -> Job:
    from optimum.onnxruntime import ORTModelForCausalLM

    folder = exported("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past")
    return generator(ORTModelForCausalLM.from_pretrained(folder), prompts(folder))


@package
def optimum_t5() -> Job:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    folder = exported("google-t5/t5-small", "text2text-generation-with-past")
    return generator(ORTModelForSeq2SeqLM.from_pretrained(folder), prompts(folder))


@package
def optimum_whisper() -> Job:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoFeatureExtractor

    folder = exported("openai/whisper-tiny", "automatic-speech-recognition-with-past")
    features = AutoFeatureExtractor.from_pretrained(folder)
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder)
    return generator(model, lambda call: features(speech(call), sampling_rate=16000, return_tensors="pt"))


@package
def silero_vad() -> Job:
    import torch
    from silero_vad import load_silero_vad

    model = load_silero_vad(onnx=True)
    return lambda call: model.audio_forward(torch.from_numpy(speech(call)), 16000).numpy()


@package
def rapidocr() -> Job:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    # Those in its wheel, by name, so that it downloads nothing.
    files = sorted(Path(inspect.getfile(RapidOCR)).parent.glob("models/*.onnx"))
    stages = {f"{stage}.model_path": stage.lower() for stage in ("Det", "Cls", "Rec")}
    paths = {key: next(str(file) for file in files if word in file.name) for key, word in stages.items()}
    model = RapidOCR(params={"Global.log_level": "error", **paths})

    def read(call: int) -> list[float]:
        page = Image.new("RGB", (800 + 40 * call, 300), "white")
        for line, text in enumerate(texts(call, 5)):
            ImageDraw.Draw(page).text((20, 20 + 55 * line), text[: 25 + 5 * line], "black", font_size=28)
        found = model(np.asarray(page))
        return [*(ord(letter) / 128 for letter in "".join(found.txts)), *found.scores]

    return read


@package
def piper() -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    voice = PiperVoice.load(model, config)
    # The engines draw different noise.
    quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda call: np.concatenate(
        [chunk.audio_float_array for chunk in voice.synthesize(texts(call, 1)[0][:150], quiet)]
    )


def serve(name: str, is_patched: bool, pipe: Connection) -> None:
    if is_patched:
        import eggfuse

        eggfuse.patch_onnxruntime()
    job = PACKAGES[name]()
    pipe.send(None)
    for call in iter(pipe.recv, None):
        start = time.perf_counter()
        answer = job(call)
        pipe.send((time.perf_counter() - start, np.asarray(answer, np.float64)))


def compare(name: str, calls: int) -> tuple[np.ndarray, float]:
    """The seconds of each call on ONNX Runtime and on eggfuse, and how far the answers are apart."""
    spawn, pipes, workers = multiprocessing.get_context("spawn"), [], []
    times, error = np.zeros((calls, 2)), 0.0
    try:
        # ONNX Runtime goes first, and so is the one that exports.
        for is_patched in (False, True):
            ours, theirs = spawn.Pipe()
            workers.append(spawn.Process(target=serve, args=(name, is_patched, theirs), daemon=True))
            workers[-1].start()
            theirs.close()
            pipes.append(ours)
            ours.recv()
        for call in range(calls):
            answers = []
            for engine, pipe in enumerate(pipes):
                # The other engine's threads spin for a while before they sleep.
                time.sleep(0.3)
                pipe.send(call)
                times[call, engine], answer = pipe.recv()
                answers.append(answer)
            expected, found = answers
            gap = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
            error = float(np.maximum(error, gap / np.abs(expected).max()))
    except EOFError:
        sys.exit(f"{name} failed")
    finally:
        for worker in workers:
            worker.terminate()
    if not error <= ROUNDED_TOLERANCE.get(name, TOLERANCE):
        sys.exit(f"{name}: the answers differ by {error:.1e} of the largest")
    return times, error


def measure(setup: Setup) -> Section:
    section = Section("Under other packages")
    section.say(f"""
        Each package runs as it is, on ONNX Runtime, and under
        [`patch_onnxruntime`](python.md#under-another-package), with its own number of threads. The two take
        turns at {CALLS} calls on fresh inputs. Times include the package's own work, but not loading. The
        difference is the largest in any answer, over that answer's largest value. flashrank's model is
        quantised, which turns a last bit into a whole step.""")
    section.table("Package", "Ratio: first call", "later calls", "ms on ONNX Runtime", "Difference")
    for name in PACKAGES:
        (first, *rest), error = compare(name, CALLS)
        label, later = name.replace("_", " "), np.mean(rest, axis=0)
        ratios = (
            section.ratio(f"the first call of {label}", first[0] / first[1]),
            section.ratio(label, later[0] / later[1]),
        )
        section.row(label, *ratios, later[0] * 1e3, f"{error:.0e}" if error else "0")
    return section


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(PACKAGES))
    names = parser.parse_args().names
    if unknown := set(names) - set(PACKAGES):
        parser.error(f"expected names among {list(PACKAGES)}, found {unknown.pop()!r}")
    for name in names or PACKAGES:
        print(f"{name}: the answers differ by {compare(name, 1)[1]:.1e} of the largest")


if __name__ == "__main__":
    main()
