import numpy as np
import onnx
import onnxruntime
import pytest

import eggfuse


def operators(model):
    return [node.op_type for node in model.graph.node]


def test_a_fused_model_gives_the_same_outputs_on_onnx_runtime(layer, feed):
    fused = eggfuse.fuse(layer)
    assert "Gelu" in operators(fused) and "Erf" not in operators(fused)
    before, after = (
        onnxruntime.InferenceSession(m.SerializeToString()).run(None, feed) for m in (layer, fused)
    )
    np.testing.assert_allclose(after[0], before[0], atol=1e-5)


def test_paths_and_bytes_work_too(layer, tmp_path):
    onnx.save(layer, path := tmp_path / "m.onnx")
    assert operators(onnx.load_from_string(eggfuse.fuse(path.read_bytes(), opset=17))).count("Erf") == 1
    eggfuse.fuse(path, path)
    assert "Gelu" in operators(onnx.load(path))
    with pytest.raises(ValueError, match="onnxruntime"):
        eggfuse.fuse(path, target="tensorrt")


def test_what_ir_opt_reports_is_logged_and_warned_of(layer, caplog):
    with caplog.at_level("INFO", "eggfuse"), pytest.warns(eggfuse.FuseWarning, match="expanded: 1 gelu"):
        eggfuse.fuse(layer, opset=17)
    assert "7 nodes before" in caplog.text and "opset is capped at 17" in caplog.text


def test_shapes_that_break_an_assumption_take_the_fallback():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[n, 2] x, float[n, 2] z) => (float[n, 2] y) { s = Add(x, z) g = Sigmoid(s) y = Mul(s, g) }""")
    feed = {"x": np.ones((3, 2), np.float32), "z": np.ones((1, 2), np.float32)}
    with pytest.warns(eggfuse.FuseWarning, match="takes a fallback"):
        fused = eggfuse.fuse(model)
    (y,) = onnxruntime.InferenceSession(fused.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(y, np.full((3, 2), 2 / (1 + np.exp(-2))), atol=1e-6)
    with pytest.warns(eggfuse.FuseWarning, match="a run fails unless"):
        lean = eggfuse.fuse(model, fallback=False)
    with pytest.raises(Exception, match=r"expect z\.shape"):
        onnxruntime.InferenceSession(lean.SerializeToString()).run(None, feed)
