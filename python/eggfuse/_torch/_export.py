"""ATen operators to an ONNX file, by the translations of PyTorch's exporter."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import InlinePass, NameFixPass, RemoveUnusedNodesPass
from onnxscript.version_converter import convert_version
from torch.fx import GraphModule, Node
from torch.onnx._internal.exporter import _core, _fx_passes, _ir_passes

from .._arrays import as_bytes
from ._memory import as_array
from ._operators import OPSET, registry
from ._refusal import Refusal
from ._split import add_call

aten = torch.ops.aten

# Their meaning depends on a layout in memory, which ONNX has no notion of.
_STRIDED = (aten.as_strided.default, aten.as_strided_scatter.default, aten.as_strided_copy.default)


# Which argument is the index. ONNX counts a negative one from the end, and to these it is an error.
_INDICES = {
    aten.embedding.default: 1,
    aten.gather.default: 2,
    aten.index_select.default: 2,
    aten.scatter.src: 2,
    aten.scatter.value: 2,
    aten.scatter_add.default: 2,
    aten.scatter_reduce.two: 2,
}


def _forbid_negative_index(node: Node, position: int) -> None:
    index: Any = node.args[position]
    value = index.meta["val"]
    with node.graph.inserting_before(node), value.fake_mode:
        negative = add_call(node.graph, value < 0, aten.lt.Scalar, index, 0)
        beyond = torch.iinfo(value.dtype).max
        node.update_arg(
            position, add_call(node.graph, value, aten.masked_fill.Scalar, index, negative, beyond)
        )


def _prepared(core: GraphModule) -> GraphModule:
    module = GraphModule(core, copy.deepcopy(core.graph))
    _fx_passes.insert_type_promotion_nodes(module)
    for node in list(module.graph.nodes):
        if node.target in _STRIDED:
            raise Refusal(f"{node.target} depends on the layout in memory")
        if isinstance(node.target, torch._ops.OpOverload) and not registry().is_registered(node.target):
            raise Refusal(f"{node.target} is not supported")
        if node.op == "get_attr":
            node.meta["val"] = getattr(module, node.target)
        if node.target in _INDICES:
            _forbid_negative_index(node, _INDICES[node.target])
    return module


def translate(core: GraphModule) -> onnx.ModelProto:
    """A model with an input for each of the graph's, be it a weight or not."""
    module = _prepared(core)
    graph = ir.Graph([], [], nodes=[], name="graph")
    model = ir.Model(graph, ir_version=11)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        _core._translate_fx_graph(
            module.graph, model, graph_like=graph, owned_graphs={}, lower="at_conversion", registry=registry()
        )
        _ir_passes.add_opset_imports(model)
        InlinePass()(model)
        convert_version(model, OPSET)
        RemoveUnusedNodesPass()(model)
        NameFixPass()(model)
        proto: onnx.ModelProto = ir.to_proto(model)
    # A symbol that tracing has fixed is written as a name.
    for port in proto.graph.input:
        for size in port.type.tensor_type.shape.dim:
            if size.dim_param.isdigit():
                size.dim_value = int(size.dim_param)
    return proto


def save(model: onnx.ModelProto, weights: Mapping[str, torch.Tensor], folder: Path) -> Path:
    """Writes the model with `weights` in the place of the inputs of those names."""
    model = copy.deepcopy(model)
    with open(folder / "weights", "wb") as file:
        for port in [port for port in model.graph.input if port.name in weights]:
            weight = weights[port.name]
            model.graph.input.remove(port)
            tensor = model.graph.initializer.add(
                name=port.name, data_type=port.type.tensor_type.elem_type, dims=weight.shape
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(as_bytes(as_array(weight)).data)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path
