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
