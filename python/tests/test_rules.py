import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import eggfuse

RULES = """eggfuse-rules 2
op my.mish(x) = x * tanh(log(1 + exp(x)))
op my.norm(x; eps) = x / (reduce_mean(abs(x)) + eps)
"""
FEED = {"x": np.array([[-100, -20, -1, 0], [0.5, 3, 20, 100]], np.float32)}

MISH = {
    "operator": "y = Mish(x)",
    "softplus": "s = Softplus(x) t = Tanh(s) y = Mul(t, x)",
    "plain": "e = Exp(x) a = Add(one, e) s = Log(a) t = Tanh(s) y = Mul(x, t)",
    "safe": "a = Abs(x) n = Neg(a) e = Exp(n) p = Add(e, one) l = Log(p) r = Relu(x) s = Add(l, r) "
    "t = Tanh(s) y = Mul(x, t)",
    "sigmoid": "s = Softplus(x) d = Add(s, s) g = Sigmoid(d) h = Add(g, g) t = Sub(h, one) y = Mul(x, t)",
}


def model(body):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        g (float[n, 4] x) => (float[n, 4] y) <float one = {{1.0}}, int64[1] last = {{1}}> {{ {body} }}""")


def calls(body, target):
    """The nodes of the export, once ONNX Runtime has shown that it agrees with its source."""
    source = model(body)
    fused = eggfuse.fuse(source, target=target, rules=RULES)
    onnx.checker.check_model(fused, full_check=True)
    before, after = (
        onnxruntime.InferenceSession(m.SerializeToString()).run(None, FEED) for m in (source, fused)
    )
    np.testing.assert_allclose(after[0], before[0], rtol=1e-5, atol=1e-6)
    return list(fused.graph.node)


@pytest.mark.parametrize("target", ["standard", "onnxruntime"])
@pytest.mark.parametrize("spelling", MISH)
def test_onnx_runtime_runs_a_declared_op(spelling, target):
    assert [(node.domain, node.op_type) for node in calls(MISH[spelling], target)] == [("my", "mish")]


@pytest.mark.parametrize("target", ["standard", "onnxruntime"])
def test_a_declared_op_keeps_its_attributes(target):
    (node,) = calls("a = Abs(x) m = ReduceMean(a, last) d = Add(m, one) y = Div(x, d)", target)
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {"axes": [1], "eps": 1.0}


def test_a_pickle_keeps_its_rules(tmp_path):
    # Unlike its definition, the op does not overflow at 100.
    source = model("e = Exp(x) a = Add(one, e) y = Log(a)").SerializeToString()
    (path := tmp_path / "my.rules").write_text("eggfuse-rules 2\nop my.softplus(x) = log(1 + exp(x))")
    pickled = pickle.dumps(eggfuse.InferenceSession(source, rules=[path, RULES]))
    path.unlink()
    assert pickle.loads(pickled).run(None, FEED)[0].max() == 100


def test_a_pickle_from_before_rules_opens():
    session = eggfuse.InferenceSession.__new__(eggfuse.InferenceSession)
    session.__setstate__((model("y = Neg(x)").SerializeToString(), 0, "f32"))
    np.testing.assert_array_equal(session.run(None, FEED)[0], -FEED["x"])


def test_bad_rules_are_refused_with_their_place(tmp_path):
    (path := tmp_path / "my.rules").write_text("eggfuse-rules 2\nop mish(x) = exp(x)")
    with pytest.raises(RuntimeError, match=r"my\.rules:2:4.*needs a domain"):
        eggfuse.fuse(model("y = Neg(x)"), rules=path)
    with pytest.raises(OSError, match="missing"):
        eggfuse.InferenceSession(model("y = Neg(x)").SerializeToString(), rules=tmp_path / "missing")
