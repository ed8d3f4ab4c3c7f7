"""Ufuncs. NumPy says what types each works in, and a formula says what it does in them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .array import Traced, lift, miniature, prim, traces
from .layout import broadcast_dims, spread
from .place import refusal

_Formula = Callable[..., Any]


def _primitive(name: str, **of_kind: _Formula) -> _Formula:
    """`of_kind` has what it is for booleans (`b`) or for integers (`i`), where that differs."""
    return lambda *xs: of_kind.get(xs[0].dtype.kind.replace("u", "i"), partial(prim, name))(*xs)


def _same(x: Traced) -> Traced:
    return x


def _is_integral(x: Traced) -> bool:
    return x.dtype.kind in "biu"


def _floor_divmod(a: Traced, b: Traced) -> tuple[Any, Any]:
    rest = prim("rem", a, b)
    is_over = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = prim("div", a, b) if _is_integral(a) else np.where(b == 0, a / b, np.rint((a - rest) / b))
    return quotient - lift(is_over, a.dtype), np.where(is_over, rest + b, rest)


def _has_minus(x: Traced) -> Any:
    return (x < 0) | (1 / x < 0)


def _cosh(x: Traced) -> Any:
    # Halving first keeps the last finite results from overflowing.
    root = np.exp(abs(x) / 2)
    return root * (root / 2) + 0.5 / root / root


def _area(x: Traced, excess: Any) -> Any:
    """`log(1 + excess)`, or for a large `x`, whose excess overflows, the `log(2 x)` that it tends to."""
    is_large = x > 1e9
    return np.log1p(np.where(is_large, x - 1, excess)) + lift(is_large, x.dtype) * math.log(2)


def _arcsinh(x: Traced) -> Any:
    size, square = abs(x), x * x
    return np.sign(x) * _area(size, size + square / (1 + np.sqrt(1 + square)))


def _arctan2(y: Traced, x: Traced) -> Any:
    ratio = np.where(abs(y) == abs(x), np.sign(abs(y)), abs(y / x))
    return np.copysign(np.where(_has_minus(x), math.pi - np.arctan(ratio), np.arctan(ratio)), y)


def _hypot(a: Traced, b: Traced) -> Any:
    most, least = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    length = np.where(most == 0, most, most * np.sqrt(1 + np.square(least / most)))
    return np.where(np.isinf(a) | np.isinf(b), math.inf, length)


def _logaddexp(a: Traced, b: Traced) -> Any:
    # Equal infinities have no difference.
    return np.maximum(a, b) + np.log1p(np.exp(-abs(np.where(a == b, 0, a - b))))


def _never(x: Traced) -> Traced:
    return spread(lift(False), x.dims)


_EXACT: dict[str, _Formula] = {
    "add": _primitive("add", b=partial(prim, "or")),
    "subtract": _primitive("sub"),
    "multiply": _primitive("mul", b=partial(prim, "and")),
    "divide": _primitive("div"),
    "power": _primitive("pow"),
    "float_power": _primitive("pow"),
    "fmod": _primitive("rem"),
    "maximum": _primitive("max"),
    "minimum": _primitive("min"),
    "negative": _primitive("neg"),
    "positive": _same,
    "conjugate": _same,
    "absolute": _primitive("abs", b=_same),
    "fabs": _primitive("abs"),
    "sign": _primitive("sign", i=lambda x: lift(x > 0, x.dtype) - lift(x < 0, x.dtype)),
    "floor": _primitive("floor", b=_same, i=_same),
    "ceil": _primitive("ceil", b=_same, i=_same),
    "rint": _primitive("round"),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: prim("div", lift(1, x.dtype), x),
    **{name: _primitive(name) for name in ["sqrt", "exp", "log", "log1p", "sin", "cos", "tanh", "erf"]},
    "arctan": _primitive("atan"),
    "expit": _primitive("sigmoid"),
    "equal": _primitive("eq"),
    "not_equal": lambda a, b: ~(a == b),
    "less": _primitive("lt"),
    "less_equal": _primitive("le"),
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "bitwise_and": _primitive("and"),
    "bitwise_or": _primitive("or"),
    "bitwise_xor": _primitive("xor"),
    "invert": _primitive("not"),
    "logical_and": lambda a, b: lift(a, bool) & lift(b, bool),
    "logical_or": lambda a, b: lift(a, bool) | lift(b, bool),
    "logical_xor": lambda a, b: lift(a, bool) ^ lift(b, bool),
    "logical_not": lambda x: ~lift(x, bool),
    "isnan": _primitive("is_nan", b=_never, i=_never),
    "isinf": lambda x: _never(x) if _is_integral(x) else abs(x) == math.inf,
    "isfinite": lambda x: ~_never(x) if _is_integral(x) else abs(x) < math.inf,
    "fmax": lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.maximum(a, b))),
    "fmin": lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.minimum(a, b))),
    "copysign": lambda a, b: np.where(_has_minus(b), -abs(a), abs(a)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
}
#: These take several roundings, so 16-bit floats go through them in f32.
_WIDENED: dict[str, _Formula] = {
    "floor_divide": lambda a, b: _floor_divmod(a, b)[0],
    "remainder": lambda a, b: _floor_divmod(a, b)[1],
    "exp2": lambda x: 2**x,
    "expm1": lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "cbrt": lambda x: np.copysign(abs(x) ** (1 / 3), x),
    "hypot": _hypot,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arcsin": lambda x: np.arctan(x / np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))),
    "arctan2": _arctan2,
    "sinh": lambda x: np.tanh(x) * _cosh(x),
    "cosh": _cosh,
    "arcsinh": _arcsinh,
    "arccosh": lambda x: _area(x, x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "logit": lambda x: np.where(abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x))),
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def widened(x: Traced) -> Traced:
    return lift(x, np.float32) if x.dtype.name in ("float16", "bfloat16") else x


def _compare_integers(compare: np.ufunc, a: Any, b: Any) -> Any:
    """NumPy compares them exactly even where no type holds both. `None` if one does."""
    for x, number in (a, b), (b, a):
        if isinstance(number, int) and not np.iinfo(x.dtype).min <= number <= np.iinfo(x.dtype).max:
            return spread(lift(compare(miniature(a), miniature(b))), x.dims)
    if np.result_type(miniature(a), miniature(b)).kind != "f":
        return None
    unsigned = compare(lift(a, np.uint64), lift(b, np.uint64))
    return np.where(a < 0, compare(0, 1), np.where(b < 0, compare(1, 0), unsigned))


@traces()
def ufunc(function: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    name = function.__name__
    if name not in _EXACT and name not in _WIDENED:
        raise refusal(f"`{name}` is not supported")
    small = [*map(miniature, inputs)]
    with np.errstate(all="ignore"):
        result = function(*small, dtype=dtype).dtype
    if function in _COMPARISONS and all(type(x) is int or np.asarray(x).dtype.kind in "iu" for x in small):
        exact = _compare_integers(function, *(x if type(x) is int else lift(x) for x in inputs))
        if exact is not None:
            return exact
    # Python's own numbers are weak: they take the type of what they meet.
    given = [type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in small]
    fixed: Any = (None,) * len(given) + (None if dtype is None else np.dtype(dtype),)
    types = function.resolve_dtypes((*given, None), signature=fixed)
    operands = [lift(x, own) for x, own in zip(inputs, types, strict=False)]
    broadcast_dims(*(x.dims for x in operands))
    if function is np.power and type(inputs[1]) is float and inputs[1] == 0.5:
        return np.sqrt(operands[0])
    return lift(
        _EXACT[name](*operands) if name in _EXACT else _WIDENED[name](*map(widened, operands)), result
    )


@traces()
def where(condition: Any, x: Any, y: Any, /) -> Traced:
    dtype = np.where(True, miniature(x), miniature(y)).dtype
    # Here alone a Python integer that is out of range wraps.
    choices = (np.asarray(own).astype(dtype) if type(own) is int else own for own in (x, y))
    operands = [lift(condition, bool), *(lift(own, dtype) for own in choices)]
    broadcast_dims(*(own.dims for own in operands))
    return prim("select", *operands)


@traces()
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    x: Any = lift(a, np.clip(miniature(a), miniature(low), miniature(high)).dtype)
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    if low is not None and not (limits and type(low) is int and low <= limits.min):
        x = np.maximum(x, lift(low, x.dtype))
    if high is not None and not (limits and type(high) is int and high >= limits.max):
        x = np.minimum(x, lift(high, x.dtype))
    return x


@traces("round", "around")
def round_(a: Traced, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    rounded = (
        np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale if decimals else np.rint(a)
    )
    return lift(rounded, np.round(miniature(a), decimals).dtype)


@traces()
def nan_to_num(x: Traced, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if _is_integral(x):
        return x
    special = np.array([math.nan, math.inf, -math.inf], x.dtype)
    for_nan, most, least = np.nan_to_num(special, nan=nan, posinf=posinf, neginf=neginf)
    return np.where(np.isnan(x), for_nan, np.where(x == math.inf, most, np.where(x == -math.inf, least, x)))
