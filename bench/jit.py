"""Four activations under `eggfuse.jit`, beside NumPy, numexpr, `jax.jit` and PyTorch's own operators."""

from __future__ import annotations

import functools
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numexpr
import numpy as np
import torch
from section import Section
from torch.nn import functional

import eggfuse

SILU = "x / (1 + exp(-x))"
GELU = "x / (1 + exp(-1.5957691216057308 * (x + 0.044715 * x * x * x)))"
Activation = Callable[[Any, Any], Any]
CASES: dict[str, tuple[str, Activation]] = {
    "SiLU": (SILU, lambda x, _: functional.silu(x)),
    "GELU": (GELU, lambda x, _: functional.gelu(x, approximate="tanh")),
    "SwiGLU": (f"{SILU} * up", lambda x, up: functional.silu(x) * up),
    "GeGLU": (f"{GELU} * up", lambda x, up: functional.gelu(x, approximate="tanh") * up),
}
ROUNDS = 7


def spelled(formula: str, exp: Any) -> Activation:
    return eval(f"lambda x, up: {formula}", {"exp": exp})


def race(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(ROUNDS):
        for name, call in calls.items():
            # The last engine's threads go to sleep.
            time.sleep(0.1)
            best[name] = min(best[name], statistics.median(timeit.repeat(call, number=1, repeat=100)))
    return best


def compare(section: Section, name: str, formula: str, eager: Activation) -> None:
    x, up = np.random.default_rng(0).standard_normal((2, 128, 3072), np.float32)
    tensors, on_device = [torch.from_numpy(x), torch.from_numpy(up)], [jax.device_put(x), jax.device_put(up)]
    compiled, by_jax = eggfuse.jit(spelled(formula, np.exp)), jax.jit(spelled(formula, jax.numpy.exp))
    # numexpr computes in f64 wherever it meets a literal float.
    constants = {"1.5957691216057308": "a", "0.044715": "b"}
    in_f32 = functools.reduce(lambda text, pair: text.replace(*pair), constants.items(), formula)
    names = {"x": x, "up": up} | {letter: np.float32(text) for text, letter in constants.items()}
    times = race(
        {
            "eggfuse": lambda: compiled(x, up),
            "NumPy": functools.partial(spelled(formula, np.exp), x, up),
            "numexpr": lambda: numexpr.evaluate(in_f32, names),
            "jax.jit": lambda: by_jax(*on_device).block_until_ready(),
            "PyTorch": lambda: eager(*tensors),
        }
    )
    ours, few = times.pop("eggfuse"), x[0, :8]
    small = min(timeit.repeat(lambda: compiled(few, few), number=2000, repeat=ROUNDS)) / 2000
    expected = eager(*tensors).numpy()
    if not abs(compiled(x, up) - expected).max() < 1e-5 * abs(expected).max():
        raise SystemExit(f"{name}: the result differs from PyTorch's")
    headlines = {"NumPy": "SwiGLU under eggfuse.jit, beside NumPy"} if name == "SwiGLU" else {}
    ratios = [
        section.ratio(f"{name} beside {peer}", own / ours, headline=headlines.get(peer))
        for peer, own in times.items()
    ]
    section.row(name, ours * 1e6, *ratios, small * 1e6)


def activations(section: Section) -> None:
    section.say(f"""
        Under `eggfuse.jit`, four activations are spelled with `exp`, `*` and `/`, on 128 x 3072 in f32.
        PyTorch has its own operators for them. The engines share one process and take {ROUNDS} turns, on
        their own numbers of threads.""")
    section.table("Function", "µs", "Ratio: NumPy", "numexpr", "`jax.jit`", "PyTorch", "µs on 8 elements")
    for name, case in CASES.items():
        compare(section, name, *case)
