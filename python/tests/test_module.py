"""The IR from Python, the fusion switches, and the manual's examples."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import eggfuse

ROOT = Path(__file__).parents[2]
GELU = ROOT / "examples/gelu.mlir"


def test_a_module_goes_through_passes_and_text():
    module = eggfuse.Module.parse(GELU.read_text())
    assert "1 x nn.gelu" in module.explain()
    assert "nn.gelu" not in str(module.run_passes("fuse", fusion="gelu=off"))
    with pytest.raises(ValueError, match="did you mean `fuse`"):
        module.run_passes("fusee")
    assert "nn.gelu" in str(module.run_passes("saturate{approximate=true},dce"))
    assert str(pickle.loads(pickle.dumps(module))) == str(module)
    mish = eggfuse.Module.load(ROOT / "examples/mish.mlir")
    assert "my.mish" in str(mish.run_passes("fuse", rules=ROOT / "examples/mish.rules"))


def test_a_session_keeps_its_switches():
    feed = {"x": np.linspace(-3, 3, 384, dtype=np.float32)[None]}
    session = pickle.loads(pickle.dumps(eggfuse.InferenceSession(GELU, fusion={"all": False})))
    assert session._choices.fusion == (("all", False),)
    np.testing.assert_allclose(
        session.run(None, feed), eggfuse.InferenceSession(GELU).run(None, feed), atol=1e-6
    )
    with pytest.raises(ValueError, match='found "gleu"'):
        eggfuse.InferenceSession(GELU, fusion={"gleu": False})
    with pytest.raises(ValueError, match="expected True, False"):
        eggfuse.InferenceSession(GELU, fusion="gelu")


def test_the_manuals_examples_that_check_themselves_run():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    checked = [example for example in examples if "assert" in example]
    assert len(checked) >= 2
    for example in checked:
        exec(example, {"__name__": "manual"})
