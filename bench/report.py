"""Measures the figures of docs/performance.md, and prints each table as Markdown.

Engines take turns, each in a process of its own, and an engine's figure is its best over the rounds.
Run it through `bench/run`, with nothing else running.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import offline  # noqa: F401

import numpy as np
import single_ops
import zoo
from chart import ratio_chart
from engines import Figures, measure, run_json

PEERS = ["onnxruntime", "onnxruntime-tuned", "openvino"]
MODEL_CASES = [
    "minilm:0",
    "minilm:1",
    "minilm:3",
    "minilm:4",
    "bert:0",
    "bert:1",
    "gpt2:0",
    "vit:0",
    "smollm2:0",
]
CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Case:
    label: str
    model: Path
    data: Path


@dataclass
class Bench:
    folder: Path
    threads: int
    rounds: int

    def case(self, name: str) -> Case:
        """`bert:1` is the second input of the model `bert`. Its files are written if they are missing."""
        model, _, index = name.partition(":")
        spec, folder = (zoo.MODELS | single_ops.MODELS)[model], self.folder / model
        if not (folder / "case.json").exists():
            zoo.save(folder, spec)
        shape = "x".join(map(str, next(iter(spec.feeds[int(index or 0)].values())).shape))
        label = f"{model} {shape}" if index else model
        return Case(label, folder / "model.onnx", folder / f"test_data_set_{index or 0}")

    def race(self, case: Case, entrants: dict[str, tuple[str, Path, str]]) -> dict[str, Figures]:
        """Each entrant is an engine, a model file and a precision."""
        best: dict[str, Figures] = {}
        for _ in range(self.rounds):
            for name, (engine, model, precision) in entrants.items():
                try:
                    figures = measure(engine, model, case.data, self.threads, precision)
                except RuntimeError:
                    # The offline optimiser breaks some models, and then nobody would use it.
                    if engine == "onnxruntime-tuned":
                        continue
                    raise
                best[name] = figures.best(best.get(name, figures))
        return best

    def against_peers(self, names: Iterable[str]) -> dict[str, float]:
        header("Case", "eggfuse ms", "ONNX Runtime ms", "OpenVINO ms", "Ratio", "First result ms", "Peak MB")
        ratios = {}
        for case in map(self.case, names):
            # OpenVINO takes 8 GB on this one.
            peers = PEERS[:2] if case.label == "einsum_chain" else PEERS
            found = self.race(case, {engine: (engine, case.model, "f32") for engine in ["eggfuse", *peers]})
            ours, openvino = found.pop("eggfuse"), found.get("openvino")
            runtime = min(found[name].median_ms for name in PEERS[:2] if name in found)
            best = Figures(*map(min, zip(*(vars(peer).values() for peer in found.values()), strict=True)))
            ratios[case.label] = best.median_ms / ours.median_ms
            row(
                case.label,
                *(f"{time:.3g}" for time in (ours.median_ms, runtime)),
                f"{openvino.median_ms:.3g}" if openvino else "",
                f"{ratios[case.label]:.2f}",
                f"{ours.first_result_ms:.0f} ({best.first_result_ms:.0f})",
                f"{ours.peak_mb:.0f} ({best.peak_mb:.0f})",
            )
        return ratios


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True).stdout


def models(bench: Bench) -> None:
    ratios = bench.against_peers(MODEL_CASES)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios.values()):.2f}.")
    chart = ratio_chart("Speed relative to the faster of ONNX Runtime and OpenVINO", ratios)
    (bench.folder / "performance.svg").write_text(chart)


def operators(bench: Bench) -> None:
    bench.against_peers(single_ops.MODELS)


def fusion(bench: Bench) -> None:
    peak = run_json(["peak", bench.threads])
    print(
        f"The peaks are {peak['gflop_per_s']:.0f} GFLOP/s ({peak['isa']}) and {peak['gb_per_s']:.0f} GB/s.\n"
    )
    stages = {
        "none": "einsum-to-matmul,convert-to-loops,hoist-constants,tile-loops,plan-memory",
        "loops": "lower",
    }
    header("Case", "No fusion ms", "Loop fusion only ms", "All fusion ms", "Gain", "Share of peak")
    for case in map(bench.case, ["minilm:0", "minilm:4", "bert:0", "smollm2:0"]):
        entrants = {"all": ("eggfuse", case.model, "f32")}
        for name, passes in stages.items():
            text = case.model.with_name(f"{name}.mlir")
            output_of(
                "ir-opt", case.model, f"--pass-pipeline=canonicalize,fold-constants,cse,{passes}", "-o", text
            )
            entrants[name] = ("eggfuse", text, "f32")
        found = bench.race(case, entrants)
        times = [found[name].median_ms for name in ("none", "loops", "all")]
        profile = output_of(
            "eggfuse", "run", case.model, "--inputs", case.data, "--threads", bench.threads, "--profile"
        )
        share = float(profile.splitlines()[-1].split()[3]) / peak["gflop_per_s"]
        row(case.label, *(f"{time:.3g}" for time in times), f"{times[0] / times[2]:.2f}", f"{share:.0%}")


def bf16(bench: Bench) -> None:
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    header("Case", "f32 ms", "bf16 ms", "OpenVINO bf16 ms", "Least cosine", "Largest error")
    for case in map(bench.case, ["minilm:0", "minilm:3", "bert:0", "bert:1", "gpt2:0", "vit:0", "smollm2:0"]):
        entrants = {precision: ("eggfuse", case.model, precision) for precision in ("f32", "bf16")}
        found = bench.race(case, entrants | ({"peer": ("openvino", case.model, "bf16")} if has_bf16 else {}))
        exact, rounded = (_first_output(case, precision) for precision in ("f32", "bf16"))
        cosines = (
            (exact * rounded).sum(-1) / np.linalg.norm(exact, axis=-1) / np.linalg.norm(rounded, axis=-1)
        )
        error = np.abs(exact - rounded).max() / np.abs(exact).max()
        times = (f"{found[name].median_ms:.3g}" if name in found else "" for name in ("f32", "bf16", "peer"))
        row(case.label, *times, f"{cosines.min():.5f}", f"{error:.1e}")


def int8(bench: Bench) -> None:
    header(
        "Case",
        "f32 ms",
        "`int8` ms",
        "Error",
        "File ms",
        "ONNX Runtime ms",
        "OpenVINO ms",
        "The file's error",
    )
    for case in map(bench.case, ["minilm:0", "minilm:1", "minilm:3", "bert:0"]):
        file = Case(case.label, _quantized(case.model), case.data)
        entrants = {precision: ("eggfuse", case.model, precision) for precision in ("f32", "int8")}
        entrants |= {engine: (engine, file.model, "f32") for engine in ("eggfuse", "onnxruntime", "openvino")}
        times = [f"{figures.median_ms:.3g}" for figures in bench.race(case, entrants).values()]
        exact = _first_output(case, "f32")
        rounded = _first_output(case, "int8"), _first_output(file, "f32")
        errors = [f"{np.linalg.norm(own - exact) / np.linalg.norm(exact):.3f}" for own in rounded]
        row(case.label, *times[:2], errors[0], *times[2:], errors[1])


def _quantized(model: Path) -> Path:
    """The model after ONNX Runtime's dynamic quantiser, cached beside it. Its weights have 7 bits, with which
    ONNX Runtime does not saturate on any CPU."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    path = model.with_name("int8.onnx")
    if not path.exists():
        proto = onnx.load(model)
        del proto.graph.value_info[:]
        quantize_dynamic(proto, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
    return path


def _first_output(case: Case, precision: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as out:
        output_of(
            "eggfuse", "run", case.model, "--inputs", case.data, "--precision", precision, "--output-dir", out
        )
        output: np.ndarray = np.load(Path(out) / "output_0.npy").astype(float)
        return output


def generation(bench: Bench) -> None:
    import llama_peer
    from huggingface_hub import snapshot_download

    checkpoint = Path(snapshot_download(CHECKPOINT, allow_patterns=["*.json", "model.safetensors"]))
    command = ["eggfuse", "bench", checkpoint, "--threads", bench.threads, "--precision", "bf16", "--json"]
    command += ["--prompt-tokens", llama_peer.PROMPT, "--new-tokens", llama_peer.GENERATE]
    llama_peer.write_gguf(checkpoint, gguf := bench.folder / "timing.gguf")
    ours, theirs = [], []
    for _ in range(bench.rounds):
        theirs.append(llama_peer.rates(gguf, bench.threads))
        figures = run_json(command)
        ours.append([figures["prompt_tokens_per_s"], figures["generated_tokens_per_s"]])
    header("Tokens a second", "eggfuse", "llama.cpp", "Ratio")
    labels = [f"prompt of {llama_peer.PROMPT}", f"generating {llama_peer.GENERATE}"]
    for label, own, peer in zip(labels, np.max(ours, 0), np.max(theirs, 0), strict=True):
        row(label, f"{own:.0f}", f"{peer:.0f}", f"{own / peer:.2f}")


def export(bench: Bench) -> None:
    files = [bench.case(name).model for name in zoo.MODELS]
    print(
        output_of(
            sys.executable, Path(__file__).with_name("export_speed.py"), *files, "--threads", bench.threads
        )
    )


SECTIONS: dict[str, Callable[[Bench], None]] = {
    section.__name__: section for section in (models, operators, fusion, bf16, int8, generation, export)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=SECTIONS, help="a table to measure; the default is all"
    )
    parser.add_argument(
        "--folder", type=Path, default=Path("target/bench"), help="for the models and the chart"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.only or SECTIONS:
        print(f"\n## {name}\n")
        SECTIONS[name](Bench(args.folder, args.threads, args.rounds))


if __name__ == "__main__":
    main()
