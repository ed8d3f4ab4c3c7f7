"""`eggfuse.jit`: what fuses, when it compiles, and what it refuses."""

import math
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import eggfuse


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype(dtype)


def silu(x, _):
    return x / (1 + np.exp(-x))


def gelu(x, _):
    return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATIONS = {
    "silu": silu,
    "gelu_tanh": gelu,
    "swiglu": lambda x, up: silu(x, up) * up,
    "geglu": lambda x, up: gelu(x, up) * up,
}


@eggfuse.jit
def softmax(x):
    x = x - x.max(-1, keepdims=True)
    np.exp(x, out=x)
    x /= x.sum(-1, keepdims=True)
    return x


def counted(function):
    """The function compiled, and a list that grows each time that it is traced."""
    traces = []
    return eggfuse.jit(lambda *args, **kwargs: traces.append(1) or function(*args, **kwargs)), traces


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_fuses_and_is_rounded_once(name, dtype):
    compiled, (x, up) = eggfuse.jit(ACTIVATIONS[name]), floats(2, 9, 40, dtype=dtype)
    assert f"nn.{name} " in compiled.ir(x, up)
    found, exact = compiled(x, up), ACTIVATIONS[name](x.astype(float), up.astype(float))
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype(float), exact, max(float(ml_dtypes.finfo(dtype).eps), 1e-5), 1e-6)


def test_an_explanation_names_the_lines():
    assert f"prim.exp at {__file__}:{silu.__code__.co_firstlineno + 1}:21" in eggfuse.jit(silu).explain(
        floats(3), 0
    )
    assert "nn." not in eggfuse.jit(fusion={"silu": False})(silu).ir(floats(3), 0)


def test_jitted_functions_fuse_across_calls():
    def attend(q, k, v):
        return softmax(q @ k.mT / math.sqrt(len(q.T))) @ v

    q, k, v = floats(5, 8), floats(7, 8), floats(7, 3)
    assert "nn.attention" in eggfuse.jit(attend).ir(q, k, v)
    np.testing.assert_allclose(
        eggfuse.jit(attend)(q, k, v), scipy.special.softmax(q @ k.T / 8**0.5, -1) @ v, atol=1e-6
    )


def test_it_compiles_once_for_each_rank_and_type():
    def function(x, y):
        return np.concatenate([(x * y)[:, 1:], x.sum(1, keepdims=True)], 1).reshape(-1)

    compiled, traces = counted(function)
    for shape, dtype, count in [((4, 4), "f4", 1), ((1, 9), "f4", 1), ((0, 1), "f4", 1), ((3, 2), "f8", 2)]:
        x = floats(*shape, dtype=dtype)
        np.testing.assert_allclose(compiled(x, x + 1), function(x, x + 1), atol=1e-6)
        assert len(traces) == count


def test_it_compiles_again_for_a_size_that_it_has_read():
    compiled, traces = counted(lambda x: x / len(x))
    for shape, count in [((2, 3), 1), ((2, 5), 1), ((4, 5), 2), ((2, 1), 2)]:
        assert compiled(np.ones(shape))[0, 0] == 1 / shape[0]
        assert len(traces) == count


def test_other_arguments_are_constants_unless_they_are_numpy_scalars():
    compiled, traces = counted(lambda x, by: x * by)
    x = np.array([1], np.int8)
    assert [compiled(x, by=by).dtype for by in (1, 1.0, 1)] == [np.int8, np.float64, np.int8]
    assert [compiled(x, np.float32(by))[0] for by in (2, 3)] == [2, 3]
    assert len(traces) == 3


def test_an_array_that_it_closes_over_is_read_when_it_compiles():
    weights = np.eye(3, dtype=np.float32)
    compiled = eggfuse.jit(lambda x: x @ weights)
    compiled(floats(2, 3))
    weights *= 2
    np.testing.assert_array_equal(compiled(floats(4, 3)), floats(4, 3))


def test_structures_and_layouts_come_and_go():
    Pair = namedtuple("Pair", "sum same")
    compiled = eggfuse.jit(
        lambda pair, *, more: {"pair": Pair(sum(pair).sum(), pair[0]), "rest": [more, None]}
    )
    x = np.arange(12, dtype=">i4").reshape(3, 4).T[::2]
    result = compiled((x, x), more=np.float16(2))
    assert (result["pair"].sum, result["rest"]) == (2 * x.sum(), [2, None])
    assert np.array_equal(result["pair"].same, x) and not np.shares_memory(result["pair"].same, x)


def test_the_array_api_picks_rows_of_weights():
    table, ids = floats(5, 3), np.array([[4, 0]])
    look_up = eggfuse.jit(lambda ids: ids.__array_namespace__().take(table, ids, axis=0))
    np.testing.assert_array_equal(look_up(ids), table[ids])
    with pytest.raises(ValueError, match=r"test_jit\.py:\d+"):
        look_up(ids + 1)


def test_the_array_api_traces():
    def function(x):
        xp = x.__array_namespace__()
        return xp.concat([xp.pow(xp.asarray(x, dtype=xp.float64), 2), xp.permute_dims(x, (1, 0))])

    np.testing.assert_array_equal(eggfuse.jit(function)(floats(3, 3)), function(floats(3, 3)))


@pytest.mark.parametrize(
    "name",
    [
        "expm1",
        "sinh",
        "cosh",
        "arcsin",
        "arccos",
        "arcsinh",
        "arccosh",
        "arctanh",
        "cbrt",
        "trunc",
        "arctan2",
        "hypot",
        "logaddexp",
        "remainder",
    ],
)
def test_a_formula_holds_at_the_edges(name):
    sizes = np.float32([0, 1e-30, 1e-4, 0.5, 0.9999, 1, 1.0001, 3, 88, 1e30, 3e38, np.inf, np.nan])
    function, x = getattr(np, name), np.concatenate([sizes, -sizes])
    operands = np.meshgrid(*[x] * function.nin)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(eggfuse.jit(function)(*operands), function(*operands), 3e-6)


def change_a_view(x):
    y = x + 1
    flipped = y.T
    y += 1
    return flipped


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"(?s)test_jit.py:\d+:\d+: a branch.*x if x.sum\(\) > 0"),
        (lambda x: np.linalg.inv(x), r"(?s)`linalg.inv` is not supported.*np.linalg.inv\(x\)"),
        (lambda x: scipy.special.gamma(x), "`gamma` is not supported"),
        (lambda x: x.sum(where=x > 0), "unexpected keyword argument 'where'"),
        (lambda x: math.exp(x.max()), "cannot become a Python number"),
        (lambda x: np.asarray(x), "cannot become an ordinary array"),
        (lambda x: x[x > 0], "use np.where"),
        (lambda x: x * 1j, "complex64 is not supported"),
        (lambda x: np.add(x, 1, out=x), "an argument"),
        (lambda x: np.add(x, 1, out=np.zeros((2, 2))), "an ordinary array"),
        (change_a_view, r"(?s)has a view.*y \+= 1"),
    ],
)
def test_what_cannot_be_traced_shows_its_line(function, message):
    with pytest.raises(eggfuse.TraceError, match=message):
        eggfuse.jit(function)(floats(2, 2))


def test_numpys_own_errors_stay():
    compiled = eggfuse.jit(lambda x, y: (x + y)[3])
    compiled(floats(4), floats(4))
    with pytest.raises(ValueError, match=r"broadcast together with shapes \(4,\) \(5,\)"):
        compiled(floats(4), floats(5))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        compiled(floats(3), floats(3))


def test_it_pickles_and_serves_threads():
    assert pickle.loads(pickle.dumps(softmax)) is softmax
    compiled = pickle.loads(pickle.dumps(eggfuse.jit(silu)))
    inputs = [floats(size, 300) for size in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(compiled, inputs, inputs), strict=True):
            np.testing.assert_allclose(found, silu(x, x), 1e-5)
