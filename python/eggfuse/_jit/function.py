"""A jitted function, and the graphs that it has compiled."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arrays import as_bytes
from .._choices import Choices, Fusion, Precision, read_fusion
from .._rules import Rules, read_rules
from .array import Traced, lift
from .sizes import Shape, evaluate
from .trace import ACTIVE, Trace
from .trees import flatten, rebuild

P = ParamSpec("P")
R = TypeVar("R")

#: The most recent of each that a function keeps.
_MAX_GRAPHS = 64
_MAX_SHAPES = 1024


class _Graph:
    """What a function does for arguments of one structure, rank and type, at the sizes that it allows."""

    def __init__(
        self, function: Callable[..., Any], structure: Hashable, arrays: Sequence[NDArray[Any]]
    ) -> None:
        trace = Trace()
        token = ACTIVE.set(trace)
        try:
            names = _names(function, structure, len(arrays))
            inputs = [Traced(trace.input(name, array)) for name, array in zip(names, arrays, strict=True)]
            # Each is a view of the caller's array, so it cannot be assigned to.
            args, kwargs = rebuild(structure, (Traced(x.value, x) for x in inputs))
            results: list[Any] = []
            self.results = flatten(function(*args, **kwargs), results)
            outputs = [*map(lift, results)]
            self.outputs = [(output.dims, output.dtype) for output in outputs]
            self.module = trace.finish([output.value for output in outputs])
        finally:
            ACTIVE.reset(token)
        self.sizes = trace.sizes
        self.model: _native.Model | None = None


def _names(function: Callable[..., Any], structure: Hashable, count: int) -> list[str]:
    """The parameters' own, if each array is a whole argument."""
    slots = [object() for _ in range(count)]
    args, kwargs = rebuild(structure, iter(slots))
    try:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
    except ValueError:  # A built-in function may have no signature.
        given = {}
    names = {id(value): name for name, value in given.items()}
    if all(id(slot) in names for slot in slots):
        return [names[id(slot)] for slot in slots]
    return [f"arg{index}" for index in range(count)]


def _runner(
    graph: _Graph, model: _native.Model, arrays: Sequence[NDArray[Any]]
) -> Callable[[Sequence[Any]], Any]:
    """For arrays of just these shapes and types. All that can be is worked out beforehand."""
    shapes = [array.shape for array in arrays]
    values = graph.sizes.bind(shapes) or {}
    outputs = [(evaluate(dims, values), dtype) for dims, dtype in graph.outputs]
    dtypes = [array.dtype.newbyteorder("=") for array in arrays]
    run, results = _native.Call(model, shapes, [shape for shape, _ in outputs]).run, graph.results
    # Python's buffer protocol has no bfloat16, and no shape for a scalar.
    is_plain = all(
        shape and dtype.kind != "V" for shape, dtype in [*zip(shapes, dtypes, strict=True), *outputs]
    )

    def call(given: Sequence[Any]) -> Any:
        inputs = [*map(np.ascontiguousarray, given, dtypes)]
        new = [np.empty(shape, dtype) for shape, dtype in outputs]
        if is_plain:
            run(inputs, new)
            return rebuild(results, iter(new))
        run([*map(as_bytes, inputs)], [*map(as_bytes, new)])
        return rebuild(results, (array if array.ndim else array[()] for array in new))

    return call


class Jitted(Generic[P, R]):
    """What `eggfuse.jit` makes of a function. Any number of threads may call it at once."""

    def __init__(self, function: Callable[P, R], choices: Choices) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._choices = function, choices
        self._forget()

    def _forget(self) -> None:
        self._graphs: deque[tuple[object, _Graph]] = deque(maxlen=_MAX_GRAPHS)
        self._runners: dict[Hashable, Callable[[Sequence[Any]], Any]] = {}
        self._lock = threading.RLock()
        self._process = os.getpid()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if ACTIVE.get():
            return self._function(*args, **kwargs)
        # A fork loses the threads, and may have caught a lock that was held.
        if self._process != os.getpid():
            self._forget()
        arrays: Any = args
        types = [(x.shape, x.dtype) for x in arrays if type(x) is np.ndarray]
        structure = None
        if kwargs or len(types) < len(args):
            structure = flatten((args, kwargs), arrays := [])
            types = [(x.shape, x.dtype) for x in arrays]
        key = (structure, *types)
        runner = self._runners.get(key) or self._add_runner(key, args, kwargs)
        return runner(arrays)

    def ir(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The fused IR for these arguments, as text."""
        return str(self._graph(args, kwargs)[0].module.after_passes("fuse", self._choices))

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """What fuses for these arguments, from which lines, and why near misses do not."""
        return self._graph(args, kwargs)[0].module.explain(self._choices)

    def _graph(self, args: Any, kwargs: Any) -> tuple[_Graph, list[NDArray[Any]]]:
        arrays: list[Any] = []
        structure = flatten((args, kwargs), arrays)
        kind = structure, [(x.ndim, x.dtype.name) for x in arrays]
        shapes: list[Shape] = [x.shape for x in arrays]
        with self._lock:
            for own, graph in self._graphs:
                if own == kind and graph.sizes.bind(shapes) is not None:
                    return graph, arrays
            graph = _Graph(self._function, structure, arrays)
            if len(self._graphs) == _MAX_GRAPHS:
                # They would keep the oldest model alive.
                self._runners.clear()
            self._graphs.appendleft((kind, graph))
            return graph, arrays

    def _add_runner(self, key: Hashable, args: Any, kwargs: Any) -> Callable[[Sequence[Any]], Any]:
        with self._lock:
            graph, arrays = self._graph(args, kwargs)
            graph.model = graph.model or _native.Model.of_module(graph.module, self._choices)
            if len(self._runners) >= _MAX_SHAPES:
                self._runners.clear()
            runner = self._runners[key] = _runner(graph, graph.model, arrays)
            return runner

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self._function, self._choices))


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    threads: int = ...,
    precision: Precision | None = ...,
    fusion: Fusion = ...,
    rules: Rules = ...,
) -> Jitted[P, R]: ...
@overload
def jit(
    *, threads: int = ..., precision: Precision | None = ..., fusion: Fusion = ..., rules: Rules = ...
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    function: Any = None,
    /,
    *,
    threads: int = 0,
    precision: Precision | None = None,
    fusion: Fusion = None,
    rules: Rules = (),
) -> Any:
    """Compiles a NumPy function when it is first called, and again for each new rank or type of argument.

    Arrays that it closes over are copied when it compiles. Arguments that are not arrays count as
    constants. The options are those of `InferenceSession`.
    """
    if np.lib.NumpyVersion(np.__version__) < "2.0.0":
        raise ImportError(f"eggfuse.jit follows the types of NumPy 2, but found NumPy {np.__version__}")
    choices = Choices(threads, precision, read_rules(rules), fusion=read_fusion(fusion), shares_threads=True)
    return functools.partial(Jitted, choices=choices) if function is None else Jitted(function, choices)
