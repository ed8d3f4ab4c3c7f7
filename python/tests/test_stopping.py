"""Ctrl-C and `RunOptions.terminate`. Each test shows that the work had not simply run to its end."""

import contextlib
import http.server
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import eggfuse


@contextlib.contextmanager
def after_a_moment(action):
    timer = threading.Timer(0.1, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def stopped_by_ctrl_c():
    with pytest.raises(KeyboardInterrupt), after_a_moment(press_ctrl_c):
        yield


def chain(length, last="MatMul"):
    """`x` to a high power, one step at a time."""
    names = ["x", *(f"v{k}" for k in range(1, length)), "y"]
    nodes = [onnx.helper.make_node("MatMul", [names[k], "x"], [names[k + 1]]) for k in range(length)]
    nodes[-1].op_type = last
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", "n"]) for name in "xy")
    graph = onnx.helper.make_graph(nodes, "chain", [x], [y])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]).SerializeToString()


SMALL, LARGE = ({"x": np.eye(size, dtype=np.float32)} for size in (2, 512))


@pytest.fixture(scope="module")
def powers():
    return eggfuse.InferenceSession(chain(2000))


def is_usable(session):
    return np.array_equal(session.run(None, SMALL)[0], SMALL["x"])


def test_a_signal_is_handled_during_a_run_and_its_exception_ends_it(powers):
    def handle(*_):
        raise TimeoutError(powers._model.is_running(), is_usable(powers))

    previous = signal.signal(signal.SIGINT, handle)
    try:
        with pytest.raises(TimeoutError) as caught, after_a_moment(press_ctrl_c):
            powers.run(None, LARGE)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert caught.value.args == (True, True)
    assert is_usable(powers)


def test_ctrl_c_stops_a_load_before_it_reaches_the_models_mistake():
    model = chain(50_000, last="NoSuchOperator")
    with pytest.raises(BaseException) as caught, after_a_moment(press_ctrl_c):
        eggfuse.InferenceSession(model)
    assert caught.type is KeyboardInterrupt and caught.value.__context__ is None


def test_ctrl_c_stops_fusing_before_it_writes(tmp_path):
    model = chain(50_000)
    with stopped_by_ctrl_c():
        eggfuse.fuse(model, tmp_path / "fused.onnx")
    assert not list(tmp_path.iterdir())


def test_ctrl_c_stops_generation(counter):
    endless = {"eos_token_id": None, "max_position_embeddings": 50_000}
    config = counter / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | endless))
    generator, pieces = eggfuse.Generator(counter), []
    stream = generator.stream("one", temperature=0, max_tokens=40_000)
    with stopped_by_ctrl_c():
        pieces.extend(stream)
    assert len(pieces) < 40_000
    assert generator.generate("one", temperature=0, max_tokens=1) == " two"


@pytest.mark.parametrize("silent_in", ["HEAD", "GET"])
def test_ctrl_c_stops_a_download_that_has_fallen_silent(layer, tmp_path, monkeypatch, silent_in):
    body = layer.SerializeToString()
    pressed, stopped, gave_up = (threading.Event() for _ in range(3))

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.fall_silent("HEAD")
            self.send_response(200)
            for name, value in [("X-Repo-Commit", "0" * 40), ("ETag", "1"), ("Content-Length", len(body))]:
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body[:100])
            self.fall_silent("GET")
            self.wfile.write(body[100:])

        def fall_silent(self, method):
            if method == silent_in and not pressed.is_set():
                pressed.set()
                press_ctrl_c()
                if not stopped.wait(8):
                    gave_up.set()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in [
            name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")
        ]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        with pytest.raises(KeyboardInterrupt):
            eggfuse.InferenceSession("hf:owner/name/model.onnx")
        assert len(eggfuse.InferenceSession("hf:owner/name/model.onnx").get_inputs()) == 2
        stopped.set()
        server.shutdown()
    assert not gave_up.is_set()


def test_terminate_stops_the_runs_that_have_those_options(powers):
    options = eggfuse.RunOptions()
    assert options.terminate is False
    with ThreadPoolExecutor(2) as pool, after_a_moment(lambda: setattr(options, "terminate", True)):
        for run in [pool.submit(powers.run, None, LARGE, options) for _ in range(2)]:
            with pytest.raises(RuntimeError, match="terminate flag"):
                run.result()
    with pytest.raises(RuntimeError, match="terminate flag"):
        powers.run(None, SMALL, options)
    assert is_usable(powers)
    options.terminate = False
    assert np.array_equal(powers.run(None, SMALL, options)[0], SMALL["x"])
