"""Attention operators against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from graphs import MICROSOFT, model_of
from onnx import helper

import eggfuse

RANDOM = np.random.default_rng(0)
HEADS, KEY_HEADS, WIDTH = 4, 2, 32


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def check(operator, inputs, outputs, stored=(), **attributes):
    """`inputs` of `None` are left out. The model and its export must both give what ONNX Runtime does."""
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    feed = {name: value for name, value in zip(names, inputs, strict=True) if name}
    weights = {names[at]: feed.pop(names[at]) for at in stored}
    model = model_of([helper.make_node(operator, names, outputs, **attributes)], feed, weights, outputs, 23)
    expected = onnxruntime.InferenceSession(model).run(None, feed)
    for session in (eggfuse.InferenceSession(model), onnxruntime.InferenceSession(eggfuse.fuse(model))):
        for found, wanted in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=2e-5)


pytestmark = pytest.mark.filterwarnings("ignore::eggfuse.FuseWarning")


@pytest.mark.parametrize("is_causal", [0, 1])
def test_capped_scores(is_causal):
    q, k, v = floats(2, HEADS, 7, WIDTH), floats(2, KEY_HEADS, 7, WIDTH), floats(2, KEY_HEADS, 7, WIDTH)
    check("Attention", [q, k, v, floats(7, 7)], ["y"], softcap=1.5, is_causal=is_causal)


# The new tokens, the length of the cache, and each row's tokens once the new ones have joined them.
STEPS = [(9, 0, [9, 9]), (1, 11, [12, 12]), (1, 11, [12, 5]), (6, 30, [36]), (1, 20, [7, 3]), (5, 20, [5, 5])]
VARIANTS = [
    {},
    {"local_window_size": 4, "softcap": 1.5, "scale": 0.3},
    {"do_rotary": 1},
    {"do_rotary": 1, "rotary_interleaved": 1, "pairs": 8, "is_packed": True},
    {"has_sinks": True, "local_window_size": 3},
    {"smooth_softmax": 1, "has_bias": True},
]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("new", "cached", "lengths"), STEPS)
def test_group_query_attention(new, cached, lengths, variant):
    attributes = {"domain": MICROSOFT, "num_heads": HEADS, "kv_num_heads": KEY_HEADS, **variant}
    batch, pairs, total = len(lengths), attributes.pop("pairs", WIDTH // 2), max(lengths)
    projections = [floats(batch, new, heads * WIDTH) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
    if attributes.pop("is_packed", False):
        projections = [np.concatenate(projections, -1), None, None]
    inputs = [
        *projections,
        *(floats(batch, KEY_HEADS, cached, WIDTH) for _ in "kv"),
        np.array(lengths, np.int32) - 1,
        np.array(total, np.int32),
        *(floats(40, pairs) / 2 if "do_rotary" in variant else None for _ in "cs"),
        None,
        floats(1, HEADS, new, total) if attributes.pop("has_bias", False) else None,
        floats(HEADS) if attributes.pop("has_sinks", False) else None,
    ]
    check("GroupQueryAttention", inputs, ["y", "keys", "values"], stored=[6], **attributes)
