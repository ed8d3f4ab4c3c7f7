"""Small ONNX models from nodes and arrays."""

from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"


def model_of(nodes, feed, stored, outputs=("y",), opset=21):
    """The inputs have the types of the arrays in `feed`. `stored` are arrays or `TensorProto`s."""
    graph = helper.make_graph(nodes, "g", [], [*map(helper.make_empty_tensor_value_info, outputs)])
    for name, value in feed.items():
        data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(helper.make_tensor_value_info(name, data_type, value.shape))
    for name, value in stored.items():
        graph.initializer.append(value if isinstance(value, TensorProto) else numpy_helper.from_array(value))
        graph.initializer[-1].name = name
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
