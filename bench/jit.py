#!/usr/bin/env python3
"""Four activations under `eggfuse.jit`, beside NumPy, numexpr, `jax.jit` and PyTorch's own operators.

Each is 128 x 3072 in f32. The engines take turns, and a time is the lowest median over the rounds.
"""

from __future__ import annotations

import functools
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numexpr
import numpy as np
import torch
from torch.nn import functional

import eggfuse

SILU = "x / (1 + exp(-x))"
GELU = "x / (1 + exp(-1.5957691216057308 * (x + 0.044715 * x * x * x)))"
Activation = Callable[[Any, Any], Any]
CASES: dict[str, tuple[str, Activation]] = {
    "silu": (SILU, lambda x, _: functional.silu(x)),
    "gelu_tanh": (GELU, lambda x, _: functional.gelu(x, approximate="tanh")),
    "swiglu": (f"{SILU} * up", lambda x, up: functional.silu(x) * up),
    "geglu": (f"{GELU} * up", lambda x, up: functional.gelu(x, approximate="tanh") * up),
}
ROUNDS = 7


def spelled(formula: str, exp: Any) -> Activation:
    return eval(f"lambda x, up: {formula}", {"exp": exp})


def error(compiled: Activation, eager: Activation, tensors: list[torch.Tensor], dtype: Any) -> float:
    """From PyTorch's answer in the same type, as a share of its largest value."""
    expected = eager(*tensors).float().numpy()
    found = compiled(*(tensor.float().numpy().astype(dtype) for tensor in tensors)).astype(np.float32)
    return float(abs(found - expected).max() / abs(expected).max())


def race(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(ROUNDS):
        for name, call in calls.items():
            # The last engine's threads go to sleep.
            time.sleep(0.1)
            best[name] = min(best[name], statistics.median(timeit.repeat(call, number=1, repeat=100)))
    return best


def report(name: str, formula: str, eager: Activation) -> None:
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
            "JAX": lambda: by_jax(*on_device).block_until_ready(),
            "PyTorch": lambda: eager(*tensors),
        }
    )
    ours, few = times.pop("eggfuse"), x[0, :8]
    small = min(timeit.repeat(lambda: compiled(few, few), number=2000, repeat=ROUNDS)) / 2000
    halves = [tensor.bfloat16() for tensor in tensors]
    fuses = all(
        f"nn.{name} " in compiled.ir(*[x.astype(own)] * 2) for own in (np.float32, ml_dtypes.bfloat16)
    )
    print(
        f"{name}: {ours * 1e6:.0f} us;",
        *(f"{peer} {own / ours:.2f}x;" for peer, own in times.items()),
        f"8 elements {small * 1e6:.1f} us; fuses {fuses};",
        f"error {error(compiled, eager, tensors, np.float32):.0e} in f32,",
        f"{error(compiled, eager, halves, ml_dtypes.bfloat16):.0e} in bf16",
    )


if __name__ == "__main__":
    for name, case in CASES.items():
        report(name, *case)
