"""Seeded random NumPy programs, compiled and as they are."""

import os
import random

import numpy as np
import pytest
import scipy.special

import eggfuse

SEEDS = int(os.environ.get("EGGFUSE_TEST_SEEDS", 150))
TYPES = ["float32"] * 5 + ["float64", "int64", "int32", "int8", "uint8", "uint64", "bool"]
NAMES = {"np": np, "special": scipy.special}

# These give exact results from exact operands, so any op may follow them.
EXACT = """
a + b; a - b; a * b; -a; abs(a); a + 2; a * 0.5; 3 - a; a * np.float32(2); a + np.int16(1); a // 2; a % 3
a // b; a % b; np.fmod(a, b); a ** 2; np.square(a); np.sign(a); np.floor(a); np.ceil(a); np.trunc(a)
np.rint(a); np.round(a); np.maximum(a, b); np.minimum(a, 1); np.fmax(a, b); np.clip(a, -1, 2); a.clip(0.5)
np.heaviside(a, b); np.nan_to_num(a); a < b; a >= 1; a == b; a != 300; a > -1; a & b; a | b; a ^ b; ~a
np.logical_and(a, b); np.logical_not(a); np.isnan(a); np.isinf(a); np.isfinite(a); np.where(a > 0, a, b)
np.where(a, 1, b); np.where(a < 1, 0.5, 2); a.astype(np.float32); a.astype(bool); np.astype(a > 0, np.int16)
a + np.arange(3); np.multiply(a, [[1], [2]]); a.sum(); a.sum(k); np.sum(a, axis=(0, k), keepdims=True)
a.max(k); np.min(a, keepdims=True); a.any(k); np.all(a); np.add.reduce(a); np.maximum.reduce(a, k)
a.argmax(k); np.argmin(a); a.cumsum(k); np.cumsum(a); np.diff(a, axis=k); np.count_nonzero(a, k)
np.max(a, k, initial=1); np.sort(a, k); np.argsort(a, k, stable=True); np.trace(a); a @ b; a @ a.mT
np.dot(a, b); np.outer(a, b); np.inner(a, a); np.tensordot(a, a, (k, k)); np.vecdot(a, b)
np.einsum('...i,...i->...', a, b); np.einsum('ij,kj->ik', a, b); np.einsum('i...', a); np.einsum('ii', a); a.T
np.swapaxes(a, 0, k); np.moveaxis(a, 0, k); a.reshape(-1); a.reshape(-1, 2); a.reshape(3, -1); a.ravel()
a.reshape(a.shape[::-1]); a / len(a) * len(a) > 9; np.squeeze(a); np.expand_dims(a, k); np.flip(a, k)
np.roll(a, 2, k); np.concatenate([a, b], k); np.stack([a, a], k); np.vstack([a, b]); np.hstack([a, b])
np.split(a, 2, k)[1]; np.array_split(a, 2, k)[0]; np.repeat(a, 2, k); np.tile(a, (2, 1)); np.pad(a, (1, 2))
np.pad(a, 1, 'edge'); np.broadcast_to(a, (2, 4, 3)); np.zeros_like(a); np.full_like(a, 2); np.tril(a)
np.triu(a, 1); np.diagonal(a, k); a[0]; a[-1]; a[..., 1]; a[1:]; a[:-1]; a[..., ::2]; a[::-1]; a[..., 3:0:-2]
a[-2:, None]; a[:, 1:3]; a[2:1]; a[:9]; a[[0, -1]]; a[:, [1, 0]]; a[[0, 1], [1, 0]]; a[0, ..., [0, 1]]
a[[[0], [1]], None, [0, 1]]; a[:, [0], 1]; a[np.array([True, False, True])]; a[(b > 0) * 1]
np.take(a, [1, 0], k); np.take_along_axis(a, a.argsort(k, stable=True), k); put(a, 0, 1)
put(a, np.s_[..., ::2], 2); put(a, a > 0, 0); put(a, np.s_[1:], a[:-1]); put(a, [1, 0], b)
bump(a, np.s_[..., 1:]); bump(a, 0)
np.ptp(a, k); np.nansum(a); np.select([a > 0, b > 0], [a, b], 1); np.append(a, b); np.flipud(a); np.fliplr(a)
np.broadcast_arrays(a, b)[1]; np.matvec(a, b); np.add.accumulate(a); np.maximum.outer(a, b)
"""
# These round, so they come last.
ROUNDED = """
a / b; a / 3; a ** 0.5; abs(a) ** 1.5; np.sqrt(a); np.exp(a); np.log(a); np.log1p(a); np.expm1(a); np.exp2(a)
np.log2(a); np.log10(a); np.sin(a); np.cos(a); np.tan(a); np.tanh(a); np.sinh(a); np.cosh(a); np.arctan(a)
np.arcsin(a); np.arccos(a); np.arcsinh(a); np.arccosh(a); np.arctanh(a); np.arctan2(a, b + 0.25)
np.hypot(a, b); np.logaddexp(a, b); np.cbrt(a); special.erf(a); special.expit(a); special.log_expit(a)
a.mean(k); np.mean(a); a.var(k); np.std(a, ddof=1); a.prod(k); np.linalg.norm(a)
np.linalg.norm(a, 1, k, True); np.radians(a); np.float_power(a, 2); np.round(a, 2)
np.average(a, k); np.average(a, k, abs(b) + 1); np.sinc(a); special.logit(a / 4)
"""
EXACT, ROUNDED = (
    [part.strip() for part in text.strip().replace("\n", ";").split(";")] for text in (EXACT, ROUNDED)
)


def put(array, key, value):
    array = array.copy()
    array[key] = value
    return array


def bump(array, key):
    array = array.copy()
    watcher = array[::-1]
    array[key] += 1
    return watcher


def run(steps, inputs):
    values = list(inputs)
    for expression, a, b, k in steps:
        values.append(
            eval(expression, NAMES | {"a": values[a], "b": values[b], "k": k, "put": put, "bump": bump})
        )
    return tuple(values[len(inputs) :])


def outcome(steps, inputs):
    """What NumPy gives, unless it refuses or leaves the range in which floats are exact."""
    try:
        with np.errstate(all="ignore"):
            results = run(steps, inputs)
    except (ValueError, TypeError, IndexError, ArithmeticError, AttributeError):
        return None
    for x in results[: len(steps) - (steps[-1][0] in ROUNDED)]:
        limit = 30 if x.dtype == np.float16 else 2000
        if x.ndim > 5 or x.size > 5000 or (x.dtype.kind == "f" and not np.all(abs(x) < limit)):
            return None
    return results


def arrays(draw, kinds, lengths):
    values = np.random.default_rng(draw.getrandbits(32))
    shapes = [[lengths[axis] for axis in axes] for _, axes in kinds]
    whole = [
        values.integers(-4 * (own[0] != "u"), 5, shape) for (own, _), shape in zip(kinds, shapes, strict=True)
    ]
    return [
        np.asarray(x / 2 if own[0] == "f" else x).astype(own)
        for x, (own, _) in zip(whole, kinds, strict=True)
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_agrees_in_value_type_and_shape(seed):
    draw = random.Random(seed)
    kinds = [(draw.choice(TYPES), draw.choice(["ab", "ab", "b", "cab", "bb", "ba"])) for _ in range(2)]
    sizes = [{axis: draw.choice([1, 2, 3, 3, 4, 4, 6, 17]) for axis in "abc"} for _ in range(3)]
    calls = [arrays(draw, kinds, own) for own in [*sizes, {**sizes[0], draw.choice("abc"): 0}]]
    steps = []
    while len(steps) < 6:
        operands = (draw.randrange(len(steps) + 2) for _ in range(2))
        step = (draw.choice(EXACT if len(steps) < 5 else ROUNDED), *operands, draw.choice([0, 1, -1]))
        results = outcome([*steps, step], calls[0])
        # NumPy's scalars and its arrays of no axes differ in a few corners.
        if results and results[step[1] - 2 if step[1] > 1 else 0].ndim + (step[1] < 2):
            steps.append(step)
    compiled = eggfuse.jit(lambda x, y: run(steps, (x, y)))
    for inputs in calls:
        expected = outcome(steps, inputs)
        for step, found, wanted in zip(
            steps, compiled(*inputs) if expected else [], expected or [], strict=False
        ):
            context = f"{step} of {steps} on {[(x.dtype.name, x.shape) for x in inputs]}"
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), context
            if wanted.dtype.kind == "f" and step[0] in ROUNDED:
                tolerance = 16 * np.finfo(wanted.dtype).eps
                np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=context)
            else:
                np.testing.assert_array_equal(found, wanted, context)
