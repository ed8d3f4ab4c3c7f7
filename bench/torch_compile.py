#!/usr/bin/env python3
"""`torch.compile(backend="eggfuse")` beside eager PyTorch and Inductor.

Each model is compiled once, with dynamic shapes, and run on three. It is an error if eggfuse leaves a graph
to PyTorch or gives other outputs. A compile time is that of the first calls. Inductor starts with no cache.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import offline  # noqa: F401

import torch
import transformers
from torch.utils._pytree import tree_leaves

THREADS = 2
Feed = dict[str, torch.Tensor]
Case = tuple[torch.nn.Module, list[Feed]]


class Performer(torch.nn.Module):
    """Attention by positive random features, from "Rethinking Attention with Performers"."""

    def __init__(self, width: int = 512, heads: int = 8, features: int = 256) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.out = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.directions = torch.nn.Buffer(torch.randn(features, width // heads))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        x = x * x.shape[-1] ** -0.25
        along = torch.einsum("bhnd,md->bhnm", x, self.directions)
        return torch.exp(along - x.square().sum(-1, keepdim=True) / 2) * len(self.directions) ** -0.5

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = self.features(q), self.features(k)
        context = torch.einsum("bhnm,bhnd->bhmd", k, v)
        scale = 1 / torch.einsum("bhnm,bhm->bhn", q, k.sum(2))
        return self.out(torch.einsum("bhnm,bhmd,bhn->bnhd", q, context, scale).flatten(2))


def performer() -> Case:
    return Performer().eval(), [{"x": torch.randn(*shape, 512)} for shape in [(2, 256), (2, 1024), (4, 700)]]


def tokens(*shapes: tuple[int, int]) -> list[Feed]:
    return [
        {
            "input_ids": torch.randint(1000, 20000, shape),
            "attention_mask": torch.ones(shape, dtype=torch.int64),
        }
        for shape in shapes
    ]


def minilm() -> Case:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model, tokens((2, 16), (4, 128), (8, 200))


def smollm2() -> Case:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M", dtype=torch.float32
    )
    return model, tokens((1, 16), (1, 100), (1, 256))


MODELS = {"performer": performer, "minilm": minilm, "smollm2": smollm2}


def tensors(output: Any) -> list[torch.Tensor]:
    """Those of a cache too."""
    found = []
    for leaf in tree_leaves(output):
        if not isinstance(leaf, torch.Tensor):
            found += [tensor for keys, values, *_ in leaf for tensor in (keys, values)]
        else:
            found.append(leaf)
    return found


def difference(found: Any, expected: Any) -> float:
    """The largest, as a share of its tensor's largest element."""
    pairs = zip(tensors(found), tensors(expected), strict=True)
    return torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max().item()


def seconds(engine: Callable[..., Any], feed: Feed) -> float:
    start = time.perf_counter()
    engine(**feed)
    return time.perf_counter() - start


def turn(engine: Callable[..., Any], feed: Feed) -> float:
    # The threads of the engine before spin for a while after its last call.
    time.sleep(0.05)
    return min(seconds(engine, feed) for _ in range(2))


def race(name: str, backends: list[str], rounds: int) -> None:
    torch.compiler.reset()
    torch.manual_seed(0)
    model, feeds = MODELS[name]()
    engines: dict[str, Callable[..., Any]] = {"eager": model}
    for backend in backends:
        engines[backend] = torch.compile(model, backend=backend, dynamic=True, fullgraph=True)
        taken = sum(seconds(engines[backend], feed) for feed in feeds)
        print(f"{name}: {backend} compiles in {taken:.1f} s", flush=True)
    for feed in feeds:
        shape = "x".join(map(str, next(iter(feed.values())).shape))
        error = difference(engines["eggfuse"](**feed), model(**feed))
        if not error < 1e-4:
            raise SystemExit(f"{name} {shape}: the outputs differ from eager's by {error:.1e}")
        turns = [[turn(engine, feed) for engine in engines.values()] for _ in range(rounds)]
        times = [statistics.median(column) for column in zip(*turns, strict=True)]
        columns = [
            f"{engine} {taken * 1e3:7.1f} ms {times[0] / taken:4.2f}x"
            for engine, taken in zip(engines, times, strict=True)
        ]
        print(f"{name:10}{shape:12}{'   '.join(columns)}   differs by {error:.0e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument(
        "--no-inductor", action="store_true", help="leave out Inductor, which is slow to compile"
    )
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(THREADS)
    warnings.filterwarnings("error", "eggfuse leaves")
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for name in args.models:
            race(name, ["eggfuse"] if args.no_inductor else ["eggfuse", "inductor"], args.rounds)


if __name__ == "__main__":
    main()
