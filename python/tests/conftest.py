import os

# ONNX Runtime and the hub's client otherwise send usage reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download


@pytest.fixture(scope="session")
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture
def layer():
    """`y = gelu(x w)` with GELU spelled out, and `twice = 2 ids`."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[n, 24] x, int64[m] ids) => (float[n, 40] y, int64[m] twice)
        <float half = {0.5}, float one = {1.0}, float root = {1.4142135}> {
            p = MatMul(x, w) d = Div(p, root) e = Erf(d) a = Add(e, one) h = Mul(p, half) y = Mul(h, a)
            twice = Add(ids, ids)
        }""")
    weight = np.random.default_rng(0).standard_normal((24, 40), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


@pytest.fixture
def feed():
    return {"x": np.random.default_rng(1).standard_normal((5, 24), dtype=np.float32), "ids": np.arange(3)}
