import os
import pickle
import shutil
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import eggfuse


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def same(a, b):
    return all(np.array_equal(x, y) for x, y in zip(a, b, strict=True))


def test_only_the_import_differs_from_onnx_runtime(minilm):
    def use(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(minilm, sess_options=options, providers=["CPUExecutionProvider"])
        ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
        return ports, [session.run(None, tokens(*shape))[0] for shape in [(1, 16), (3, 37)]]

    (ports, outputs), (expected_ports, expected) = use(eggfuse), use(onnxruntime)
    assert ports == expected_ports
    for found, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4, strict=True)


def test_eight_threads_with_mixed_shapes_get_the_bits_that_one_gets(minilm):
    session, feeds = eggfuse.InferenceSession(minilm), [tokens(*shape) for shape in [(1, 3), (2, 9), (1, 20)]]
    expected = [session.run(None, feed) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda k: same(session.run(None, feeds[k % 3]), expected[k % 3]), range(48)))


def test_other_threads_run_during_a_call(minilm):
    session, seen = eggfuse.InferenceSession(minilm), False
    worker = threading.Thread(target=session.run, args=(None, tokens(4, 128)))
    worker.start()
    while worker.is_alive():
        seen |= session._model.is_running()
    assert seen


def test_layout_and_byte_order_do_not_matter(layer, feed):
    session = eggfuse.InferenceSession(layer.SerializeToString())
    x, expected = feed["x"], session.run(None, feed)
    spread = np.repeat(x, 2, axis=1)[:, ::2]
    for variant in [np.asfortranarray(x), spread, x[::-1].copy()[::-1], x.astype(">f4"), x.tolist()]:
        assert same(session.run(None, {"x": variant, "ids": np.arange(3, dtype=np.int32)}), expected)
    assert same(session.run(["twice"], feed), [[0, 2, 4]])
    assert session.run(["y"], feed | {"x": x[:0]})[0].shape == (0, 40)


def test_outputs_outlive_the_session_and_are_writable(layer, feed):
    twice = eggfuse.InferenceSession(layer.SerializeToString()).run(None, feed)[1]
    twice += 1
    assert twice.tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("elem", "value"),
    [("bf16", np.array([1.5], ml_dtypes.bfloat16)), ("i1", np.array(True)), ("f16", np.float16(2))],
)
def test_element_types_and_scalars_pass_through(tmp_path, elem, value):
    path = tmp_path / "identity.mlir"
    path.write_text(f"func @main(%x: tensor<{'1 x ' * value.ndim}{elem}>) {{ return %x }}")
    np.testing.assert_array_equal(
        eggfuse.InferenceSession(path).run(None, {"x": value})[0], value, strict=True
    )


def test_a_bad_call_says_what_was_expected(layer, feed):
    session = eggfuse.InferenceSession(layer.SerializeToString())
    for names, inputs, message in [
        (None, {"x": feed["x"]}, r'input "ids": expected int64\[m\], found nothing'),
        (None, feed | {"x": feed["x"].T}, r"expected float32\[n, 24\], found float32\[24, 5\]"),
        (None, feed | {"x": feed["x"].astype(float)}, "found float64"),
        (None, feed | {"x": feed["x"].astype(complex)}, "complex128"),
        (["z"], feed, "found 'z'"),
    ]:
        with pytest.raises(ValueError, match=message):
            session.run(names, inputs)


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_holds_the_model(layer, feed, tmp_path, external):
    (folder := tmp_path / "model").mkdir()
    onnx.save(layer, folder / "m.onnx", save_as_external_data=external, location="m.data")
    session = eggfuse.InferenceSession(folder / "m.onnx")
    expected, pickled = session.run(None, feed), pickle.dumps(session)
    shutil.rmtree(folder)
    assert same(pickle.loads(pickle.dumps(pickle.loads(pickled))).run(None, feed), expected)


def gguf(metadata, tensors):
    """`metadata` has texts and whole numbers. Each tensor is 4 or 4 x 4 floats, and gets 64 bytes."""

    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    for key, value in metadata.items():
        is_text = isinstance(value, str)
        header += text(key) + (
            struct.pack("<I", 8) + text(value) if is_text else struct.pack("<II", 4, value)
        )
    for at, (name, rank) in enumerate(tensors):
        header += text(f"{name}.weight") + struct.pack(f"<I{rank}QIQ", rank, *[4] * rank, 0, 64 * at)
    return header + bytes(-len(header) % 32) + np.linspace(-1, 1, 16 * len(tensors), dtype="<f4").tobytes()


@pytest.mark.parametrize("extension", ["gguf", "GGUF"])
def test_a_pickle_holds_every_part_of_a_split_file(tmp_path, extension):
    metadata = {"general.architecture": "llama", "split.count": 2}
    metadata |= {f"llama.{key}_length": 4 for key in ("context", "embedding", "feed_forward")}
    metadata |= {"llama.block_count": 1, "llama.attention.head_count": 1}
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    parts = [
        [("token_embd", 2), ("output_norm", 1), ("blk.0.attn_norm", 1), ("blk.0.ffn_norm", 1)],
        [(f"blk.0.{name}", 2) for name in matrices],
    ]
    (folder := tmp_path / "model").mkdir()
    for number, tensors in enumerate(parts, 1):
        (folder / f"m-{number:05}-of-00002.{extension}").write_bytes(gguf(metadata, tensors))
    session, feed = eggfuse.InferenceSession(min(folder.iterdir())), {"input_ids": np.array([[2, 1]])}
    expected, pickled = session.run(None, feed), pickle.dumps(session)
    shutil.rmtree(folder)
    assert same(pickle.loads(pickled).run(None, feed), expected)


def test_a_session_is_not_pickled_as_the_model_that_replaced_it(layer, tmp_path):
    onnx.save(layer, tmp_path / "m.onnx")
    session = eggfuse.InferenceSession(tmp_path / "m.onnx")
    other = onnx.ModelProto.FromString(layer.SerializeToString())
    other.producer_version = "the next release"
    onnx.save(other, tmp_path / "m.onnx")
    with pytest.raises(OSError, match="has changed since the model was loaded"):
        pickle.dumps(session)


def test_a_pickle_holds_no_file_from_outside_the_models_folder(layer, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside").write_bytes(b"not the model's")
    (folder / "link").symlink_to(tmp_path / "outside")
    model = onnx.ModelProto.FromString(layer.SerializeToString())
    unused = model.graph.initializer.add(name="unused", data_type=onnx.TensorProto.UINT8, dims=[1])
    unused.data_location = onnx.TensorProto.EXTERNAL
    unused.external_data.add(key="location", value="link")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    assert b"not the model's" not in pickle.dumps(eggfuse.InferenceSession(folder / "m.onnx"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_can_run_even_if_a_run_was_in_progress(minilm):
    session, feed = eggfuse.InferenceSession(minilm), tokens(1, 16)
    expected = session.run(None, feed)
    worker = threading.Thread(target=session.run, args=(None, tokens(4, 128)))
    for start in (lambda: None, worker.start):
        start()
        if (child := os.fork()) == 0:
            os._exit(0 if same(session.run(None, feed), expected) else 1)
        assert os.waitpid(child, 0)[1] == 0
    worker.join()


def test_the_import_loads_no_optional_part_and_still_offers_every_name():
    program = """
import sys, eggfuse
assert not {"torch", "eggfuse._jit", "eggfuse._patch"} & set(sys.modules)
assert all(name in dir(eggfuse) and getattr(eggfuse, name) for name in eggfuse.__all__)
assert not hasattr(eggfuse, "absent")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_tools_come_with_the_package(minilm):
    def run(tool, *args):
        return subprocess.run([Path(sys.executable).with_name(tool), *args], capture_output=True, text=True)

    assert "6 attention, 6 gelu, 13 layer_norm" in run("eggfuse", "inspect", minilm).stdout
    assert run("ir-opt", "--no-such-flag").returncode == 2
