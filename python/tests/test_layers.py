"""Convolutions, pools, recurrent layers and loops with seeded random attributes, against ONNX Runtime."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

import eggfuse

SEEDS = range(int(os.environ.get("EGGFUSE_TEST_SEEDS", "40")))


def model(body, feed, weights=(), outputs="y", opset=22, symbolic=False):
    """`body` is in ONNX's text syntax. With `symbolic`, no input's first or last size is declared."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g () => () {{ {body} }}')
    for name, value in feed.items():
        ends = (0, value.ndim - 1) if symbolic else ()
        shape = [f"{name}{axis}" if axis in ends else size for axis, size in enumerate(value.shape)]
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in dict(weights).items())
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return proto.SerializeToString()


def agree(body, feed, weights=(), **options):
    data = model(body, feed, weights, **options)
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(data, plain).run(None, feed)
    for ours, theirs in zip(eggfuse.InferenceSession(data).run(None, feed), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=body, strict=True)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, count, low, high):
        return self.rng.integers(low, high + 1, count).tolist()

    def floats(self, *shape):
        return self.rng.standard_normal(shape, dtype=np.float32)

    def sliding(self):
        """Attributes, the kernel and the input's spatial sizes."""
        rank = self.one(1, 2, 2, 3)
        kernel, dilations = self.ints(rank, 1, 4), self.one([1] * rank, self.ints(rank, 1, 3))
        spare = self.ints(rank, 0, self.one(2, (600, 40, 5)[rank - 1]))
        sizes = [k * d + more for k, d, more in zip(kernel, dilations, spare, strict=True)]
        pads = [self.ints(1, 0, k - 1)[0] for k in kernel * 2]
        strides = self.one([1] * rank, self.ints(rank, 1, 3))
        return f"strides={strides}, dilations={dilations}, pads={pads}", kernel, sizes

    def groups(self):
        """The groups, and the channels and the filters of each."""
        return self.one(
            (1, 1, 20),
            (1, 3, 70),
            (1, 17, 5),
            (1, 64, 65),
            (2, 9, 18),
            (3, 1, 1),
            (70, 1, 1),
            (9, 1, 2),
            (8, 3, 2),
        )


# The pointwise convolution first leaves the channels innermost.
LAYOUTS = ("i = Identity(x)", "i = Conv(x, mix)")


def mixing(draw, channels, rank):
    return draw.floats(channels, channels, *[1] * rank) / np.float32(channels**0.5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions(operator, seed):
    draw = Draw(seed)
    (attributes, kernel, sizes), (groups, channels, filters) = draw.sliding(), draw.groups()
    lead = (groups * filters, channels) if operator == "Conv" else (groups * channels, filters)
    weights = {"w": draw.floats(*lead, *kernel) / 8, "b": draw.floats(groups * filters)}
    weights["mix"] = mixing(draw, groups * channels, len(kernel))
    feed = {"x": draw.floats(draw.one(1, 2), groups * channels, *sizes)}
    if draw.one(False, False, True):
        feed["w"] = weights.pop("w")
    body = f"{draw.one(*LAYOUTS)} c = {operator}<{attributes}, group={groups}>(i, w, b) y = Relu(c)"
    agree(body, feed, weights, symbolic=draw.one(False, True))


@pytest.mark.parametrize("seed", SEEDS)
def test_convolutions_of_integers(seed):
    draw = Draw(seed)
    (attributes, kernel, sizes), (groups, channels, filters) = draw.sliding(), draw.groups()
    feed = {"x": draw.rng.integers(0, 256, (2, groups * channels, *sizes), np.uint8)}
    w = draw.rng.integers(0, 256, (groups * filters, channels, *kernel), np.uint8)
    weights = {"w": w, "xz": np.array(121, np.uint8), "wz": np.array(7, np.uint8)}
    agree(f"y = ConvInteger<{attributes}, group={groups}>(x, w, xz, wz)", feed, weights)


@pytest.mark.parametrize("seed", SEEDS)
def test_pools_and_what_follows_them(seed):
    draw = Draw(seed)
    (attributes, kernel, sizes), channels = draw.sliding(), draw.one(3, 8, 37, 70)
    pool = f"{draw.one('MaxPool', 'AveragePool')}<{attributes}, kernel_shape={kernel}>"
    after = draw.one(
        "Softmax<axis=1>(p)",
        "ReduceMean(p, axes)",
        "ReduceMax(p, axes)",
        "CumSum(p, axis)",
        "Concat<axis=1>(p, p)",
    )
    mode = draw.one("nearest", "linear") if len(kernel) == 2 else "nearest"
    after = draw.one(after, f'Resize<mode="{mode}">(p, , scales)')
    weights = {
        "mix": mixing(draw, channels, len(kernel)),
        "axes": np.array(draw.one([1], [2], list(range(2, len(kernel) + 2)))),
        "axis": np.array(draw.one(1, -1)),
        "scales": np.array([1, 1, *draw.ints(len(kernel), 1, 4)], np.float32),
    }
    body = f"{draw.one(*LAYOUTS)} p = {pool}(i) y = {after}"
    agree(
        body, {"x": draw.floats(2, channels, *sizes)}, weights, outputs="p y", symbolic=draw.one(False, True)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_recurrent_layers(seed):
    draw = Draw(seed)
    cell, gates, switch = draw.one(
        ("RNN", 1, ""), ("GRU", 3, "linear_before_reset=1,"), ("LSTM", 4, "input_forget=1,")
    )
    direction, ways = draw.one(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps, batch, width, hidden = draw.one(1, 2, 9), draw.one(1, 3), 5, draw.one(4, 19)
    rows = gates * hidden
    shapes = {"w": (rows, width), "r": (rows, hidden), "b": (2 * rows,), "p": (3 * hidden,)}
    weights = {name: draw.floats(ways, *shape) / 3 for name, shape in shapes.items()}
    feed = {"x": draw.floats(steps, batch, width), "lengths": np.array(draw.ints(batch, 1, steps), np.int32)}
    feed |= {"h": draw.floats(ways, batch, hidden), "c": draw.floats(ways, batch, hidden)}
    optional = ["b", "lengths", "h", *(["c", "p"] if cell == "LSTM" else [])]
    inputs = ", ".join(draw.one(name, name, '""') for name in optional)
    outputs = ["y", "yh", *(["yc"] if cell == "LSTM" else [])]
    attributes = (
        f'{draw.one("", switch)} {draw.one("", "clip=0.8,")} direction="{direction}", hidden_size={hidden}'
    )
    body = f"{', '.join(outputs)} = {cell}<{attributes}>(x, w, r, {inputs})"
    agree(body, feed, weights, outputs=" ".join(outputs), symbolic=draw.one(False, True))


LOOPS = {
    "swapped states": """y, z = Loop(n, , x, w) <body = b (int64 i, bool go, float[3] p, float[3] q)
        => (bool on, float[3] s, float[3] t) { on = Identity(go) s = Identity(q) t = Add(p, w) }>""",
    "a condition and rows": """y, z = Loop(n, yes, x) <body = b (int64 i, bool go, float[3] p)
        => (bool on, float[3] s, float[3] row) {
        s = Add(p, p) size = ReduceL1<keepdims=0>(s) on = Less(size, limit) row = Mul(s, w) }>""",
    "a condition alone": """z = Identity(x) y = Loop("", yes, x) <body = b (int64 i, bool go, float[3] p)
        => (bool on, float[3] s) { s = Add(p, w) on = Less(i, n) }>""",
    "a growing state": """z = Identity(x) y = Loop(n, yes, x) <body = b (int64 i, bool go, float[k] p)
        => (bool on, float[m] s) { on = Identity(go) s = Concat<axis=0>(p, w) }>""",
    "a loop in a loop": """y, z = Loop(n, , x)
        <body = b (int64 i, bool go, float[3] p) => (bool on, float[3] s, float[3] row) {
        on = Identity(go) early = Tanh(p)
        s = Loop(n, , w) <body = c (int64 j, bool more, float[3] u) => (bool still, float[3] v) {
            still = Identity(more) half = Sin(u) v = Add(half, early) }>
        row = Sub(s, early) }>""",
}


@pytest.mark.parametrize("turns", [1, 2, 7])
@pytest.mark.parametrize("name", LOOPS)
def test_loops(name, turns):
    draw = Draw(turns)
    weights = {"w": draw.floats(3), "yes": np.array(True), "limit": np.array(20, np.float32)}
    agree(LOOPS[name], {"n": np.array(turns), "x": draw.floats(3)}, weights, outputs="y z")


def test_random_numbers_are_new_in_each_call_and_have_their_distribution():
    body = """y = RandomNormalLike<mean=3.0, scale=2.0>(x) z = RandomNormalLike<mean=3.0, scale=2.0>(x)
        u = RandomUniformLike<low=-1.0, high=5.0>(x) coin = Bernoulli(x)
        fixed = RandomUniformLike<seed=7.0>(x)"""
    feed = {"x": np.full((300, 400), 0.25, np.float32)}
    session = eggfuse.InferenceSession(model(body, feed, outputs="y z u coin fixed"))
    (y, z, u, coin, fixed), again = session.run(None, feed), session.run(None, feed)
    # Each bound is over seven standard errors.
    np.testing.assert_allclose([y.mean(), y.std(), u.mean(), u.std()], [3, 2, 2, 3**0.5], atol=0.05)
    assert abs(coin.mean() - 0.25) < 0.01 and u.min() > -1 and u.max() < 5
    for other in (z, again[0], np.roll(y, 1)):
        assert abs(np.corrcoef(y.ravel(), other.ravel())[0, 1]) < 0.025
    np.testing.assert_array_equal(fixed, again[4])


@pytest.mark.parametrize("name", ["Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"])
def test_trigonometry_keeps_its_precision_over_the_whole_range(name):
    sizes = np.concatenate(
        [np.logspace(-30, 38, 3000), 1 - np.logspace(-7, 0, 300), [0, 1, 89.4, np.inf, np.nan]]
    )
    feed = {"x": np.concatenate([sizes, -sizes, 1 + sizes]).astype(np.float32)}
    with np.errstate(all="ignore"):
        exact = getattr(np, name.lower().replace("a", "arc", name[0] == "A"))(
            feed["x"].astype(np.float64)
        ).astype(np.float32)
    (found,) = eggfuse.InferenceSession(model(f"y = {name}(x)", feed)).run(None, feed)
    np.testing.assert_allclose(found, exact, rtol=2e-6)
