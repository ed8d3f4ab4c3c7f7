"""`eggfuse.jit`: from a NumPy function to a graph, through NumPy's own protocols."""

# Each of these adds to the tables of what can be traced.
from . import derived, elementwise, indexing, layout, products, reductions  # noqa: F401
from .function import jit
from .place import TraceError

__all__ = ["TraceError", "jit"]
