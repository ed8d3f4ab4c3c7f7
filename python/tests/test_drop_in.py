"""ONNX Runtime's interface, beside ONNX Runtime."""

import pickle
import queue
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import eggfuse
from eggfuse.capi import onnxruntime_pybind11_state as errors


@pytest.fixture
def described(layer):
    layer.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    layer.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [24, 40]))
    layer.producer_name, layer.model_version, layer.doc_string = "tests", 7, "A layer"
    onnx.helper.set_model_props(layer, {"labels": "a\nb"})
    return layer.SerializeToString()


def members(value):
    return {name for name in dir(value) if not name.startswith("_")}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_every_member_and_its_default(name):
    ours, theirs = getattr(eggfuse, name)(), getattr(onnxruntime, name)()
    assert members(theirs) <= members(ours)
    for member in members(theirs):
        default = getattr(theirs, member)
        assert callable(default) or getattr(ours, member) == getattr(default, "value", default), member


def test_a_session_describes_its_model_as_onnxruntime_does(described):
    ours, theirs = eggfuse.InferenceSession(described), onnxruntime.InferenceSession(described)
    for ask in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = ([(a.name, a.type, a.shape) for a in getattr(s, ask)()] for s in (ours, theirs))
        assert found == expected
    for member in members(theirs.get_modelmeta()):
        assert getattr(ours.get_modelmeta(), member) == getattr(theirs.get_modelmeta(), member)
    assert ours.get_provider_options() == theirs.get_provider_options()


def test_a_model_loads_and_pickles_under_any_name(described, feed, tmp_path):
    (tmp_path / "weights.bin").write_bytes(described)
    session = pickle.loads(pickle.dumps(eggfuse.InferenceSession(tmp_path / "weights.bin")))
    np.testing.assert_array_equal(session.run(["twice"], feed)[0], [0, 2, 4])


def test_errors_have_both_classes(layer, feed, tmp_path):
    load, model = eggfuse.InferenceSession, layer.SerializeToString()
    layer.graph.node[0].op_type = "Det"
    for fail, own, plain, words in [
        (lambda: load(model).run(None, feed | {"x": np.zeros(3)}), errors.InvalidArgument, ValueError, '"x"'),
        (lambda: load(tmp_path / "absent.onnx"), errors.NoSuchFile, OSError, r"absent\.onnx"),
        (lambda: load(b"text"), errors.InvalidProtobuf, RuntimeError, "expected an ONNX model"),
        (lambda: load(model[:-9]), errors.InvalidProtobuf, RuntimeError, "truncated"),
        (lambda: load(layer.SerializeToString()), errors.NotImplemented, RuntimeError, "Det"),
    ]:
        with pytest.raises(own, match=words) as caught:
            fail()
        assert isinstance(caught.value, plain)


def test_the_class_of_an_error_does_not_depend_on_names(layer):
    node = onnx.helper.make_node("Softmax", ["x"], ["y"], name="unsupported_ops/a", axis=7)
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    layer.graph.CopyFrom(onnx.helper.make_graph([node], "graph", [x], [y]))
    with pytest.raises(errors.InvalidGraph, match="unsupported_ops/a"):
        eggfuse.InferenceSession(layer.SerializeToString())


def test_an_unreadable_part_is_both_a_file_error_and_a_failure(tmp_path):
    (tmp_path / "config.json").mkdir()
    with pytest.raises(errors.NoSuchFile, match=r"config\.json") as caught:
        eggfuse.InferenceSession(tmp_path)
    assert isinstance(caught.value, RuntimeError)


def test_an_unknown_keyword_warns(layer):
    model = layer.SerializeToString()
    with pytest.warns(UserWarning, match="'threads'; set SessionOptions.intra_op_num_threads"):
        eggfuse.InferenceSession(model, threads=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        eggfuse.InferenceSession(model, disabled_optimizers=[], enable_fallback=0, read_config_from_model=0)


def test_an_option_that_matters_works_or_warns(layer, feed, tmp_path):
    options = eggfuse.SessionOptions()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("n", 5)
    with pytest.warns(UserWarning, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.warns(UserWarning, match="add_initializer"):
        options.add_initializer("w", None)
    options.enable_profiling, options.optimized_model_filepath = True, str(tmp_path / "fused.onnx")
    with pytest.warns(UserWarning, match="enable_profiling"):
        session = eggfuse.InferenceSession(layer.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [5, 24]
    fused = onnxruntime.InferenceSession(options.optimized_model_filepath).run(["y"], feed)
    np.testing.assert_allclose(fused, session.run(["y"], feed), atol=1e-5)


def test_bindings_read_and_write_the_callers_memory(layer, feed):
    session = eggfuse.InferenceSession(layer.SerializeToString())
    binding, y = session.io_binding(), np.zeros((5, 40), np.float32)
    binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, (5, 24), feed["x"].ctypes.data)
    binding.bind_ortvalue_input("ids", eggfuse.OrtValue.ortvalue_from_numpy(feed["ids"]))
    binding.bind_output("twice")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    feed["ids"] += 1
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], [2, 4, 6])
    np.testing.assert_array_equal(y, session.run(["y"], feed)[0])
    binding.bind_output("y", "cpu", 0, np.float32, (4, 40), y.ctypes.data)
    with pytest.raises(ValueError, match=r"expected memory for float32\[5, 40\]"):
        session.run_with_iobinding(binding)


def test_an_asynchronous_run_calls_back(layer, feed):
    answers = queue.Queue()
    eggfuse.InferenceSession(layer.SerializeToString()).run_async(
        ["twice"], feed, lambda *a: answers.put(a), 9
    )
    (twice,), data, message = answers.get(timeout=60)
    assert (twice.tolist(), data, message) == ([0, 2, 4], 9, "")


PATCHED = """
import importlib.machinery, importlib.metadata, importlib.util, pickle, sys
if sys.argv[2] == "absent":
    find = importlib.machinery.PathFinder.find_spec
    importlib.machinery.PathFinder.find_spec = lambda n, *rest: None if n == "onnxruntime" else find(n, *rest)
import eggfuse, numpy as np
eggfuse.patch_onnxruntime(precision="bf16")
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
assert bool(importlib.util.find_spec("onnxruntime.quantization")) == (sys.argv[2] != "absent")
feed = {"x": np.linspace(0, 1, 24, dtype=np.float32)[None], "ids": np.arange(1)}
patched = pickle.loads(pickle.dumps(onnxruntime.InferenceSession(sys.argv[1])))
sessions = [eggfuse.InferenceSession(sys.argv[1], precision=p) for p in (None, "bf16")]
exact, rounded = (own.run(["y"], feed)[0] for own in sessions)
assert (patched.run(["y"], feed)[0] == rounded).all() and (exact != rounded).any()
files = [str(getattr(module, "__file__", "")) for module in sys.modules.values()]
assert not any("pybind11_state." in file.removesuffix(".py") for file in files)
"""


@pytest.mark.parametrize("onnxruntime_is", ["installed", "absent"])
def test_the_patch_stands_in_with_its_options(layer, tmp_path, onnxruntime_is):
    onnx.save(layer, tmp_path / "layer.onnx")
    subprocess.run([sys.executable, "-c", PATCHED, tmp_path / "layer.onnx", onnxruntime_is], check=True)
