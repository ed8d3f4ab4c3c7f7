"""The operators that quantisers write, against ONNX Runtime. With 7-bit weights it cannot saturate."""

import itertools

import numpy as np
import onnxruntime
import pytest
from graphs import MICROSOFT, model_of
from onnx import TensorProto, helper

import eggfuse

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def scales(*shape):
    return RANDOM.uniform(0.005, 0.02, shape).astype(np.float32)


def unsigned(*shape):
    return RANDOM.integers(0, 256, shape, dtype=np.uint8)


def signed(*shape):
    return RANDOM.integers(-64, 64, shape, dtype=np.int8)


def nibbles(data_type, *shape):
    packed = unsigned((int(np.prod(shape)) + 1) // 2)
    return TensorProto(data_type=data_type, dims=shape, raw_data=packed.tobytes())


def check_graph(nodes, feed, stored, steps=0):
    """A rounded result may fall on the other side of a tie, which is one of its `steps`."""
    model, options = model_of(nodes, feed, stored), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model, options).run(None, feed)
    tolerance = 1e-5 * np.abs(expected).max() if expected.dtype.kind == "f" else steps
    for session in (
        eggfuse.InferenceSession(model),
        onnxruntime.InferenceSession(eggfuse.fuse(model), options),
    ):
        (found,) = session.run(None, feed)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found.astype(float), expected.astype(float), atol=tolerance, rtol=0)


def check(operator, *inputs, domain=MICROSOFT, fed=0, steps=0, **attributes):
    """One node, with all inputs stored but that at `fed`. `None` leaves one out."""
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    stored = {name: value for name, value in zip(names, inputs, strict=True) if name}
    feed = {names[fed]: stored.pop(names[fed])}
    check_graph([helper.make_node(operator, names, ["y"], domain=domain, **attributes)], feed, stored, steps)


pytestmark = pytest.mark.filterwarnings("ignore::eggfuse.FuseWarning")


@pytest.mark.parametrize("columns", [(), (20,)])
def test_products_of_bytes(columns):
    a, a_scale, a_zero = unsigned(2, 7, 40), scales(), unsigned()
    b, b_scale, b_zero = signed(40, 20), scales(*columns), signed(*columns)
    result = np.array(0.1, np.float32), np.array(120, np.uint8)
    check("MatMulInteger", a, b, a_zero, b_zero, domain="")
    check("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *result, domain="", steps=1)
    check("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, floats(20))
    check("MatMulIntegerToFloat", a, b, a_scale, b_scale)
    check("DynamicQuantizeMatMul", floats(2, 7, 40), b, b_scale, b_zero, floats(20))
    check("DynamicQuantizeMatMul", floats(40), b, b_scale)
    bias = RANDOM.integers(-999, 999, 20, dtype=np.int32)
    check("QGemm", a[0], a_scale, a_zero, b.T, b_scale, b_zero, bias, transB=1, alpha=0.5)
    check("QGemm", a[0].T, a_scale, a_zero, b, b_scale, b_zero, None, *result, transA=1, steps=1)


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention(unidirectional):
    inputs = unsigned(2, 5, 16), signed(16, 48), floats(48), scales(), scales(48), np.array([5, 3], np.int32)
    check("QAttention", *inputs, unsigned(), signed(48), num_heads=2, unidirectional=unidirectional)


def test_convolution():
    x, w = unsigned(1, 4, 6, 7), unsigned(6, 2, 3, 3) // 2
    check("ConvInteger", x, w, unsigned(), unsigned() // 2, domain="", group=2, pads=[1, 0, 1, 2])


@pytest.mark.parametrize(("bits", "depth", "block"), list(itertools.product([2, 4, 8], [96, 70], [16, 32])))
def test_blocked_weights(bits, depth, block):
    blocks = -(-depth // block)
    inputs = floats(2, 3, depth), unsigned(20, blocks, block * bits // 8), scales(20, blocks)
    sizes = {"K": depth, "N": 20, "bits": bits, "block_size": block}
    check("MatMulNBits", *inputs, **sizes)
    check("MatMulNBits", *inputs, unsigned(20, -(-blocks * bits // 8)), None, floats(20), **sizes)
    if bits == 4:
        check("MatMulNBits", *inputs, 8 + floats(20, blocks), **sizes)
        check("MatMulNBits", *inputs, None, RANDOM.integers(0, blocks, depth, dtype=np.int32), **sizes)


@pytest.mark.parametrize("data_type", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize("depth", [64, 45])
def test_blocks_of_nibbles(data_type, depth):
    blocks, ids = -(-depth // 16), np.array([[8, 0, -2], [3, 3, 1]])
    table, scale, zero = nibbles(data_type, 9, depth), scales(9, blocks), nibbles(data_type, 9, blocks)
    check("GatherBlockQuantized", table, ids, scale, zero, fed=1, block_size=16)
    check("GatherBlockQuantized", table, ids, scale, fed=1, block_size=16)
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale", "zero"], ["rows"], axis=1, block_size=16),
        helper.make_node("Gemm", ["x", "rows"], ["y"], transB=1),
    ]
    check_graph(nodes, {"x": floats(3, depth)}, {"w": table, "scale": scale, "zero": zero})


@pytest.mark.parametrize("bits", [4, 8])
def test_tables_of_bytes(bits):
    inputs = unsigned(9, 48 * bits // 8), np.array([8, 0, 3]), scales(9, 3)
    check("GatherBlockQuantized", *inputs, fed=1, block_size=16, bits=bits)
    check("GatherBlockQuantized", *inputs, unsigned(9, -(-3 * bits // 8)), fed=1, block_size=16, bits=bits)
