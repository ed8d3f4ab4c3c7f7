"""Parts a graph into what eggfuse computes and the views that PyTorch takes of that.

So outputs share memory with inputs and with each other, and have strides, as they do in eager mode.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true
from torch.utils._pytree import tree_leaves

from ._refusal import Refusal

aten = torch.ops.aten


# PyTorch makes these checks itself, on conditions that eggfuse computes.
_ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default)
_FREE = (aten._unsafe_view.default, aten.sym_numel.default, aten.sym_size.int)
# These hold once the graph is traced.
_SETTLED = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)


@dataclass(frozen=True)
class Parts:
    #: Takes the graph's arguments, and gives numbers that count as further ones.
    numbers: GraphModule
    #: Takes the arguments at `positions`, and gives `results` contiguous tensors.
    core: GraphModule
    positions: list[int]
    results: int
    #: Takes the graph's arguments and then the core's results, and gives the graph's outputs.
    views: GraphModule


def _check(node: Node) -> None:
    for value in tree_leaves(node.meta.get("val")):
        if isinstance(value, torch.Tensor):
            if value.device.type != "cpu":
                raise Refusal(f"it has a tensor on the device {value.device}")
            if value.layout != torch.strided or value.is_nested or value.is_complex():
                raise Refusal("it has a sparse, nested or complex tensor")
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        raise Refusal(f"it has the higher-order operator {node.target}")
    if not isinstance(node.target, torch._ops.OpOverload):
        return
    # Attention has the tag for its dropout, and is only kept whole without that.
    is_attention = node.target is aten.scaled_dot_product_attention.default
    if torch.Tag.nondeterministic_seeded in node.target.tags and not is_attention:
        raise Refusal(f"{node.target} draws from PyTorch's random numbers")
    if not node.target._schema.returns and node.target not in (*_ASSERTIONS, *_SETTLED):
        raise Refusal(f"{node.target} is called for its effect")


def _is_free(node: Node) -> bool:
    """Whether the node reads no elements."""
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return _is_free(node.all_input_nodes[0])
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.is_view or node.target in _FREE
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)


def _is_inexact(node: Node) -> bool:
    """Whether ONNX could get this integer wrong: the exporter has only f32, and divides towards zero."""
    if not isinstance(node.meta.get("val"), torch.SymInt):
        return False
    operands: list[Any] = [x.meta.get("val") if isinstance(x, Node) else x for x in node.args]
    if node.target in (operator.floordiv, operator.mod):
        return not all(statically_known_true(x >= 0) for x in operands)
    return any(isinstance(x, torch.SymFloat) for x in operands)


def _loses_precision(node: Node) -> bool:
    """Whether f64 elements meet a Python float, which the exporter would round to f32."""
    if node.target is aten.scalar_tensor.default and not node.all_input_nodes:
        return False
    values = [
        x.meta.get("val") if isinstance(x, Node) else x for x in tree_leaves((node, node.args, node.kwargs))
    ]
    if node.op == "output" or all(getattr(value, "dtype", None) != torch.float64 for value in values):
        return False
    return any(
        isinstance(value, torch.SymFloat) or (isinstance(value, float) and float(np.float32(value)) != value)
        for value in values
    )


def _numbers(module: GraphModule, wanted: list[Node]) -> GraphModule:
    graph = Graph()
    copies: dict[Node, Node] = {}
    graph.graph_copy(module.graph, copies)
    graph.output([copies[node] for node in wanted])
    graph.eliminate_dead_code(_is_port)
    if not all(_is_port(node) or _is_free(node) for node in graph.nodes):
        raise Refusal("it rounds a number that depends on a tensor's elements")
    return GraphModule(module, graph)


def _is_port(node: Node) -> bool:
    return node.op in ("placeholder", "output")


def add_call(graph: Graph, value: Any, target: Any, *arguments: Any) -> Node:
    node = graph.call_function(target, arguments)
    node.meta["val"] = value
    return node


def _memory_order(value: torch.Tensor) -> list[int]:
    return sorted(range(value.ndim), key=lambda axis: -optimization_hint(value.stride()[axis]))


def _core(module: GraphModule, numbers: list[Node], results: list[Node]) -> tuple[GraphModule, list[int]]:
    graph, arguments = Graph(), module.graph.find_nodes(op="placeholder")
    copies = {node: graph.node_copy(node) for node in arguments}
    for node in numbers:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta["val"] = node.meta["val"]
    # Sizes are read from tensors, since eggfuse knows more of a shape than of a number that it is given.
    sizes: dict[Any, Node] = {}
    for node in arguments:
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr not in sizes:
                sizes[size.node.expr] = add_call(graph, size, aten.sym_size.int, copies[node], axis)
    for node in module.graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt) and value.node.expr in sizes:
            copies[node] = sizes[value.node.expr]
        elif not _is_port(node) and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    outputs = []
    for node in results:
        value = node.meta["val"]
        if not isinstance(value, torch.Tensor):
            raise Refusal("it gives a Python number that depends on a tensor's elements")
        order = _memory_order(value)
        with value.fake_mode:  # type: ignore[attr-defined]
            outputs.append(add_call(graph, value.permute(order), aten.permute.default, copies[node], order))
    graph.output(outputs)
    graph.eliminate_dead_code(_is_port)
    if any(map(_loses_precision, graph.nodes)):
        raise Refusal("it needs a Python float in double precision")
    positions = []
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        if node.users:
            positions.append(position)
        else:
            graph.erase_node(node)
    return GraphModule(module, graph), positions


def _views(module: GraphModule, results: list[Node], free: set[Node]) -> GraphModule:
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in module.graph.find_nodes(op="placeholder")}
    copies |= {node: graph.placeholder(node.name) for node in results}
    for node in results:
        order = _memory_order(node.meta["val"])
        if order != sorted(order):
            inverse = [order.index(axis) for axis in sorted(order)]
            copies[node] = graph.call_function(torch.permute, (copies[node], inverse))
    for node in module.graph.nodes:
        if node in free:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return GraphModule(module, graph)


def split(module: GraphModule) -> Parts:
    for node in module.graph.nodes:
        _check(node)
    free = {node for node in module.graph.nodes if node.op == "output" or node.target in _ASSERTIONS}
    results = []
    for node in reversed(module.graph.nodes):
        if node.op != "placeholder" and not free.isdisjoint(node.users):
            if _is_free(node):
                free.add(node)
            else:
                results.append(node)
    numbers = [node for node in module.graph.nodes if _is_inexact(node)]
    core, positions = _core(module, numbers, results)
    return Parts(_numbers(module, numbers), core, positions, len(results), _views(module, results, free))
