import copy
import gc
import math
import os
import sys
import tomllib
import warnings
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from eggfuse._torch import _runner, backend  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:eggfuse leaves")


@pytest.fixture(autouse=True)
def _afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def loads(monkeypatch):
    """How many weights each model that is loaded has packed."""
    counts, load = [], _runner._load

    def counting(model, weights):
        counts.append(len(weights))
        return load(model, weights)

    monkeypatch.setattr(_runner, "_load", counting)
    return counts


def compiled(function, **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, equal_nan=True, check_stride=True)


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert EntryPoint("", project["entry-points"]["torch_dynamo_backends"]["eggfuse"], "").load() is backend


def test_dynamic_shapes_compile_once(loads):
    module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16))
    fast = compiled(module, dynamic=True)
    for shape in (2, 3), (5, 7), (4, 4):
        x = torch.randn(*shape, 8)
        assert_same(fast(x), module(x))
    assert loads == [4]


def attention(x, **options):
    return F.scaled_dot_product_attention(x, x, x, **options)


FUNCTIONS = {
    "einsum": lambda x: torch.einsum("bnd,bmd,bme->bne", x, x, x),
    "a constant": lambda x: torch.cat([torch.tensor([]), x]) + torch.tensor([2.0]),
    "pieces": lambda x: x.chunk(2, -1)[1] * x.split([1, 7], -1)[0] + x.unbind(-1)[2][..., None],
    "strides": lambda x: (x.transpose(0, 2) * 2, (x + 1)[:, 1:]),
    "no tensors": lambda x: (x.shape[1] * 2, None, x + 1),
    "sizes below zero": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).unflatten(1, (-(-x.shape[1] // 4), 4)),
    "sizes from floats": lambda x: x[:, : int(x.shape[1] * 0.69999999)] + 1,
    "floors": lambda x: (x.round() // 0.1, x.round() % 0.1),
    "angles": lambda x: torch.atan2(x.round(), x.flip(-1).round()),
    "the sign of NaN": lambda x: x.log().sign(),
    "a squeeze of nothing": lambda x: x[:1].squeeze(-1).squeeze((0, 2)) + 1,
    "a sum without its start": lambda x: torch.baddbmm(x.log()[..., :1], x, x.mT, beta=0, alpha=0.5),
    "an assertion": lambda x: F.one_hot(x.argmax(-1), 8),
    "causal attention": lambda x: attention(x[:, None], is_causal=True),
    "grouped attention": lambda x: F.scaled_dot_product_attention(
        x[None], x[None, :1], x[None, 1:], enable_gqa=True
    ),
    "attention of three axes": lambda x: attention(x, is_causal=True),
    "rows that see nothing": lambda x: attention(x[:, None], attn_mask=x[:, None, :, :1] > 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_agree(name):
    function = FUNCTIONS[name]
    fast = compiled(function, dynamic=True)
    for length in 3, 10, 13:
        x = torch.randint(-8, 8, (2, length, 8)) / 4
        assert_same(fast(x), function(x))


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layer_agrees(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[3], [5]])
    assert_same(compiled(layer)(x, src_key_padding_mask=padding), layer(x, src_key_padding_mask=padding))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int32])
def test_other_types_and_layouts(dtype):
    x = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2]
    assert_same(compiled(lambda x: x + x)(x), x + x)


def test_python_numbers_are_not_frozen():
    fast, x = compiled(lambda x, a, n: x * (a * 0.1) + n, dynamic=True), torch.randn(4)
    for a, n in (0.5, 2), (1.5, 7), (-3.0, 9):
        assert_same(fast(x, a, n), x * (a * 0.1) + n)


def test_inputs_are_written_to_and_views_share_memory():
    def function(x):
        y = x.add_(1) * 2
        return x[1], y, y.t()

    x = torch.zeros(2, 3)
    row, y, transposed = compiled(function)(x)
    row += 1
    y[0, 1] = 9
    assert x.tolist() == [[1, 1, 1], [2, 2, 2]] and transposed[1, 0] == 9
    x.resize_(100)


def test_buffers_are_updated(loads):
    module = nn.BatchNorm1d(4)
    twin = copy.deepcopy(module)
    fast = compiled(module)
    for x in torch.randn(3, 5, 4):
        assert_same(fast(x), twin(x))
    assert_same(module.state_dict(), twin.state_dict())
    assert len(loads) == 1


CHANGES = {
    "in place": lambda module: module.weight.add_(0.125),
    "through data": lambda module: module.weight.data.add_(0.125),
    "through NumPy": lambda module: module.weight.detach().numpy().__iadd__(0.125),
    "new data": lambda module: setattr(module.weight, "data", torch.randn(4, 4)),
    "a new parameter": lambda module: setattr(module, "weight", nn.Parameter(torch.randn(4, 4))),
    "loaded": lambda module: module.load_state_dict(nn.Linear(4, 4).state_dict()),
    "assigned": lambda module: module.load_state_dict(nn.Linear(4, 4).state_dict(), assign=True),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changed_weights_are_seen_and_stop_compiling(name, loads):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    fast = compiled(module)
    for _ in range(20):
        assert_same(fast(x), module(x))
        CHANGES[name](module)
    assert len(loads) <= (17 if name == "assigned" else 3)


def test_a_change_is_seen_by_every_graph():
    module = nn.Linear(4, 4)
    fast = compiled(module, dynamic=False)
    for _ in range(2):
        for x in torch.randn(2, 4), torch.randn(3, 4):
            assert_same(fast(x), module(x))
        module.weight.data.add_(1)


def test_access_without_a_change_compiles_nothing(loads):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    fast = compiled(module)
    fast(x)
    module.weight.data_ptr()
    fast(x)
    assert loads == [2]


@pytest.mark.parametrize("owner", ["NumPy", "PyTorch", "a file"])
def test_writes_through_an_older_array_are_seen(owner, tmp_path, loads):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    if owner == "PyTorch":
        array = module.weight.detach().numpy()
    else:
        array = np.ones((4, 4), np.float32)
        if owner == "a file":
            np.save(tmp_path / "weight.npy", array)
            array = np.load(tmp_path / "weight.npy", mmap_mode="c")
        module.weight.data = torch.from_numpy(array)
    fast = compiled(module)
    for _ in range(3):
        assert_same(fast(x), module(x))
        array += 1
    assert loads[0] == (2 if owner == "a file" and os.path.exists("/proc/self/pagemap") else 1)


def test_instances_keep_their_own_weights_until_they_go(loads, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    modules, x = [nn.Linear(4, 4) for _ in range(3)], torch.randn(3, 4)
    fast = compiled(lambda module, x: module(x))
    for index in [0, 1, 2] * 2:
        assert_same(fast(modules[index], x), modules[index](x))
    assert loads == [2, 2, 2]
    del modules[1:]
    gc.collect()
    assert len(list(tmp_path.glob("eggfuse-*"))) == 1


@pytest.mark.parametrize("index", [-1, 5])
def test_a_bad_index_raises_what_pytorch_does(index):
    module, good = nn.Embedding(5, 4), torch.tensor([0, 4])
    fast = compiled(module)
    fast(good)
    with pytest.raises(IndexError):
        fast(torch.tensor([0, index]))
    assert_same(fast(good), module(good))


def assert_falls_back(function, x, cause):
    fast = compiled(function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seed in range(2):
            torch.manual_seed(seed)
            found = fast(x)
            torch.manual_seed(seed)
            assert_same(found, function(x))
    (message,) = [str(warning.message) for warning in caught if "eggfuse" in str(warning.message)]
    assert cause in message
    return found


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: F.dropout(x, 0.5), "random"),
        (lambda x: torch.fft.fft(x).abs(), "complex"),
        (lambda x: torch.linalg.det(x), "Det"),
        (lambda x: F.avg_pool2d(x[None], 2, divisor_override=1), "divisor_override"),
        (lambda x: x.double() * 0.1, "double precision"),
        (lambda x: x.to("meta") + 1, "meta"),
        (lambda x: (x + 1).t().as_strided((2, 2), (1, 2)) * 2, "layout"),
    ],
)
def test_what_eggfuse_lacks_runs_in_pytorch(function, cause):
    assert_falls_back(function, torch.randn(3, 3), cause)


def test_gradients_are_left_to_pytorch():
    module = nn.Linear(4, 4)
    with torch.enable_grad():
        assert_falls_back(module, torch.ones(3, 4), "gradients").sum().backward()
    assert_same(module.bias.grad, torch.full((4,), 3.0))


def test_a_wrong_result_is_not_returned(monkeypatch):
    monkeypatch.setattr(_runner, "as_tensor", lambda array, dtype: torch.full(array.shape, math.pi))
    assert_falls_back(lambda x: x + 1, torch.ones(3), "differ")


def test_a_missing_package_is_named(monkeypatch):
    for name in "_trace", "_runner", "_export":
        monkeypatch.delitem(sys.modules, f"eggfuse._torch.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert_falls_back(lambda x: x + 1, torch.ones(3), "eggfuse[torch]")


def test_inference_mode(loads):
    with torch.inference_mode():
        module, x = nn.Linear(4, 4), torch.randn(3, 4)
        fast = compiled(module)
        for _ in range(2):
            assert_same(fast(x), module(x))
            module.weight.add_(1)
    assert loads == [2, 2]
