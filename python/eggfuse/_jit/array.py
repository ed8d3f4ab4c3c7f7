"""The stand-in for an array, which answers NumPy's protocols by building ops."""

from __future__ import annotations

import inspect
import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._arrays import dtype_named
from .place import refusal
from .sizes import Dims, Shape
from .trace import DType, Trace, active

F = TypeVar("F", bound=Callable[..., Any])

#: What stands for each NumPy function, or each method of a ufunc, and whether NumPy's may give a view.
_TRACEABLE: dict[str, tuple[Callable[..., Any], bool]] = {}
#: The array's methods that are the NumPy function of the same name.
_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "conj", "copy", "cumsum", "diagonal", "dot", "max", "mean",
    "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
}  # fmt: skip


def traces(*names: str, view: bool = False) -> Callable[[F], F]:
    """Names are under `numpy`, and by default the function's own without a last underscore."""

    def register(function: F) -> F:
        _TRACEABLE.update(dict.fromkeys(names or [function.__name__.rstrip("_")], (function, view)))
        return function

    return register


def _dispatch(name: str, *args: Any, **kwargs: Any) -> Any:
    if name not in _TRACEABLE:
        raise refusal(f"`{name}` is not supported")
    function, is_view = _TRACEABLE[name]
    out = kwargs.pop("out", None)
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        name = args[0].__name__ if isinstance(next(iter(args), None), np.ufunc) else name
        raise refusal(f"`{name}` is not supported with these arguments: {error}") from None
    result = function(*args, **kwargs)
    if out is not None:
        return _write(out, result)
    return _fresh(result, bound.args[0] if is_view else None)


def _fresh(result: Any, base: Any) -> Any:
    """An object of its own, since either may later be assigned to."""
    if isinstance(result, list | tuple):
        return type(result)(_fresh(part, base) for part in result)
    return Traced(result.value, base) if isinstance(result, Traced) else result


def _write(out: Any, result: Traced) -> Traced:
    if not isinstance(out, Traced):
        raise refusal("a traced value cannot be written to an ordinary array: write `a = a + x` for `a += x`")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output from {result.dtype} to {out.dtype} under 'same_kind'")
    out[...] = result
    return out


def _needs_values(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise refusal(what)

    return refuse


class _Namespace:
    """The Array API is NumPy's own, but for two functions that do not dispatch there."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def take(self, x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
        return _dispatch("take", x, indices, axis)

    def asarray(self, x: Any, /, dtype: Any = None, *, copy: bool | None = None, device: Any = None) -> Any:
        if not isinstance(x, Traced):
            return np.asarray(x, dtype, copy=copy, device=device)
        return x.astype(x.dtype if dtype is None else dtype, copy=bool(copy))


_NAMESPACE = _Namespace()


class Traced(NDArrayOperatorsMixin):
    """An array whose type is known, but not its elements."""

    device = "cpu"

    def __init__(self, value: int, base: Any = None) -> None:
        self._trace: Trace = active()
        self._value = value
        self.dtype: DType = dtype_named(self._trace.type_of(value)[0])
        #: The arrays that would share its memory in NumPy, and are still referred to.
        self._aliases: weakref.WeakValueDictionary[int, Traced] = (
            base._aliases if isinstance(base, Traced) else weakref.WeakValueDictionary()
        )
        self._aliases[id(self)] = self
        self._part_of: tuple[Traced, tuple[Any, ...]] | None = None

    @property
    def value(self) -> int:
        if active() is not self._trace:
            raise refusal("a traced array is used outside the call that it belongs to")
        return self._value

    def _assign(self, new: Traced) -> None:
        """An array and the parts that were indexed from it stay alike. No other view can follow."""
        whole, key = self._part_of or (self, None)
        parts = [(alias, alias._part_of) for alias in self._aliases.values() if alias is not whole]
        if not all(origin and origin[0] is whole for _, origin in parts):
            raise refusal("an argument, or an array that has a view, cannot be changed: copy it first")
        whole._value = (new if key is None else _dispatch("__setitem__", whole, key, new)).value
        for part, origin in parts:
            part._value = _dispatch("__getitem__", *origin or ()).value

    @property
    def dims(self) -> Dims:
        """The shape, which stays symbolic."""
        return self._trace.type_of(self.value)[1]

    @property
    def shape(self) -> Shape:
        return tuple(map(self._trace.sizes.fix, self.dims))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:
        return _dispatch("transpose", self)

    @property
    def mT(self) -> Traced:
        return _dispatch("matrix_transpose", self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self._trace.sizes.fix(self.dims[0])

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        dims = self._trace.type_of(self._value)[1]
        return f"<traced {self.dtype}[{', '.join(map(str, dims))}]>"

    def __getitem__(self, key: Any) -> Traced:
        parts = key if isinstance(key, tuple) else (key,)
        is_advanced = any(isinstance(part, Traced | np.ndarray | list) for part in parts)
        result = _dispatch("__getitem__", self, parts)
        if is_advanced or not result.ndim:
            return result
        view = Traced(result.value, self)
        view._part_of = self, parts
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assign(_dispatch("__setitem__", self, key if isinstance(key, tuple) else (key,), value))

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise refusal(f"`ndarray.{name}` is not supported")
        raise AttributeError(f"an array has no attribute {name!r}")

    def astype(self, dtype: Any, *, copy: bool = True) -> Traced:
        return _dispatch("astype", self, dtype, copy=copy) if copy or dtype != self.dtype else self

    def clip(self, min: Any = None, max: Any = None) -> Traced:
        return _dispatch("clip", self, min, max)

    def flatten(self) -> Traced:
        return self.ravel().copy()

    def reshape(self, *shape: Any, **options: Any) -> Traced:
        return _dispatch("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Traced:
        return _dispatch("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def __pow__(self, power: Any) -> Any:
        # An array's operator takes this short cut, whose type differs for booleans.
        return np.square(self) if type(power) is int and power == 2 and self.ndim else np.power(self, power)

    def __copy__(self, *_: Any) -> Traced:
        return self.copy()

    __deepcopy__ = __copy__

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return _NAMESPACE

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch(f"{function.__module__}.{function.__name__}".removeprefix("numpy."), *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out, *_ = kwargs.pop("out", [None])
        # What has no axes is as a rule a NumPy scalar, for which `+=` gives a new one.
        if out is not None and not (out is inputs[0] and out.ndim == 0):
            kwargs["out"] = out
        if method == "outer":
            return _dispatch("outer of a ufunc", ufunc, *inputs, **kwargs)
        if method != "__call__":
            return _dispatch(f"{ufunc.__name__}.{method}", *inputs, **kwargs)
        if ufunc.signature:
            return _dispatch(ufunc.__name__, *inputs, **kwargs)
        return _dispatch("ufunc", ufunc, *inputs, **kwargs)

    __bool__ = _needs_values("a branch cannot depend on a traced value: use np.where")
    __float__ = __int__ = __index__ = __complex__ = __round__ = _needs_values(
        "a traced value cannot become a Python number: use NumPy's functions, and not those of `math`"
    )
    __array__ = _needs_values(
        "a traced value cannot become an ordinary array, nor index one; `x.__array_namespace__()` has an "
        "`asarray` and a `take` that trace"
    )


def prim(name: str, *operands: Traced, result: tuple[DType, Dims] | None = None, **attributes: Any) -> Traced:
    """Builds one op of the `prim` dialect."""
    return Traced(active().op(name, [operand.value for operand in operands], attributes, result))


def lift(x: Any, dtype: Any = None) -> Traced:
    """Anything that NumPy takes for an array, converted to `dtype` if that is given."""
    if isinstance(x, list | tuple) and any(isinstance(part, Traced) for part in x):
        x = _dispatch("stack", x)
    if isinstance(x, np.ma.MaskedArray | np.matrix):
        raise refusal(f"a {type(x).__name__} is not supported")
    if not isinstance(x, Traced):
        x = Traced(active().constant(np.asarray(x, dtype)))
    return x if dtype is None or x.dtype == dtype else prim("cast", x, result=(np.dtype(dtype), x.dims))


def miniature(x: Any) -> Any:
    """Something small of the same type and rank, for which NumPy's answer has the type that is wanted."""
    if isinstance(x, int | float | complex) or x is None:
        return x
    x = x if isinstance(x, Traced | np.ndarray | np.generic) else lift(x)
    return np.ones((1,) * x.ndim, x.dtype)


def axes_of(axis: Any, rank: int) -> list[int]:
    """From one axis, several, or `None` for all. Negative ones count from the end."""
    axes = [*map(operator.index, range(rank) if axis is None else np.atleast_1d(axis))]
    if outside := [axis for axis in axes if not -rank <= axis < rank]:
        raise np.exceptions.AxisError(outside[0], rank)
    if len({axis % rank for axis in axes}) < len(axes):
        raise ValueError("repeated axis")
    return [axis % rank for axis in axes]
