"""Three PyTorch models under `torch.compile`, beside eager PyTorch and Inductor."""

from __future__ import annotations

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
from section import Section, figure
from torch.utils._pytree import tree_leaves

TURNS = 5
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


MODELS = {"Performer attention": performer, "MiniLM": minilm, "SmolLM2": smollm2}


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


def race(section: Section, name: str) -> None:
    torch.compiler.reset()
    torch.manual_seed(0)
    model, feeds = MODELS[name]()
    engines: list[Callable[..., Any]] = [
        torch.compile(model, backend=own, dynamic=True, fullgraph=True) for own in ("eggfuse", "inductor")
    ]
    compiling = [figure(sum(seconds(engine, feed) for feed in feeds)) for engine in engines]
    engines.append(model)
    for feed in feeds:
        case = f"{name}, {'x'.join(map(str, next(iter(feed.values())).shape))}"
        error = difference(engines[0](**feed), model(**feed))
        if not error < 1e-4:
            raise SystemExit(f"{case}: the outputs differ from eager's by {error:.1e}")
        turns = [[turn(engine, feed) for engine in engines] for _ in range(TURNS)]
        ours, inductor, eager = map(statistics.median, zip(*turns, strict=True))
        ratios = section.ratio(case, eager / ours), section.ratio(f"{case} beside Inductor", inductor / ours)
        section.row(case, ours * 1e3, *ratios, "{} ({})".format(*compiling) if feed is feeds[0] else "")


def modules(section: Section) -> None:
    section.say(f"""
        Under `torch.compile`, each model compiles once, with no fallback, and runs on three shapes. A time is
        the median of {TURNS} turns in one process. Inductor's time to compile is in brackets.""")
    section.table("Model, input", "ms", "Ratio: eager PyTorch", "Inductor", "Seconds to compile")
    warnings.filterwarnings("error", "eggfuse leaves")
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        for name in MODELS:
            race(section, name)
