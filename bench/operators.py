"""Single operators at the sizes of real models, among them those at which eggfuse is slowest."""

from __future__ import annotations

import numpy as np
from cases import Model, normal, spelled
from engines import Entrant, peers, race
from section import Section, Setup

ROWS = (128, 3072)


def einsum(name: str, equation: str, a: np.ndarray, b: np.ndarray) -> Model:
    return spelled(name, f'y = Einsum<equation="{equation}">(a, b)', {"a": a, "b": b})


OF_TRANSFORMERS = [
    spelled("matmul", "y = MatMul(a, b)", {"a": normal(1024, 256), "b": normal(256, 1024)}),
    einsum("einsum of scores", "bihd,bjhd->bhij", normal(2, 256, 8, 64), normal(2, 256, 8, 64)),
    einsum("einsum of a Performer", "bhnd,bhne->bhde", normal(1, 8, 1024, 256), normal(1, 8, 1024, 64)),
    spelled(
        "SwiGLU",
        "n = Neg(g) e = Exp(n) d = Add(e, one) s = Div(one, d) a = Mul(g, s) y = Mul(a, u)",
        {"g": normal(*ROWS), "u": normal(*ROWS)},
        one=1,
    ),
    spelled(
        "GeGLU",
        "d = Div(g, root2) e = Erf(d) a = Add(e, one) h = Mul(g, half) m = Mul(h, a) y = Mul(m, u)",
        {"g": normal(*ROWS), "u": normal(*ROWS)},
        root2=2**0.5,
        one=1,
        half=0.5,
    ),
    spelled(
        "an activation that no rule knows",
        "e = Exp(x) a = Add(e, one) l = Log(a) t = Tanh(l) m = Mul(x, t)"
        " s = Sin(x) h = Mul(s, half) y = Add(m, h)",
        {"x": normal(*ROWS)},
        one=1,
        half=0.5,
    ),
    spelled(
        "residual and RMSNorm",
        "s = Add(x, r) p = Pow(s, two) m = ReduceMean<axes=[-1]>(p) v = Add(m, eps) q = Sqrt(v) n = Div(s, q)"
        " y = Mul(n, w)",
        {"x": normal(*ROWS), "r": normal(*ROWS), "w": normal(ROWS[1])},
        two=2,
        eps=1e-5,
    ),
]
SLOWEST = [
    spelled(
        "convolution to one channel",
        "y = Conv<pads=[1,1,1,1]>(x, w)",
        {"x": normal(1, 32, 160, 160)},
        w=normal(1, 32, 3, 3),
    ),
    spelled("small pool", "y = MaxPool<kernel_shape=[2,2],strides=[2,2]>(x)", {"x": normal(1, 256, 14, 14)}),
    spelled(
        "GridSample", "y = GridSample(x, at)", {"x": normal(1, 32, 96, 96), "at": normal(1, 96, 96, 2) / 2}
    ),
    spelled("transpose of bytes", "y = Transpose(x)", {"x": (abs(normal(1024, 1024)) * 9).astype(np.uint8)}),
    spelled("mean of short rows", "y = ReduceMean<axes=[1]>(x)", {"x": normal(200_000, 3)}),
    spelled("tanh in f64", "y = Tanh(x)", {"x": normal(*ROWS).astype(np.float64)}),
]


def time_singly(setup: Setup, section: Section, models: list[Model], headlines: dict[str, str]) -> None:
    section.table("Graph, first input", "ms", "The peer's", "Ratio")
    for model in models:
        case = model.case(setup)
        # OpenVINO would compute f64 in f32.
        is_wide = any(value.dtype == np.float64 for value in model.feeds[0].values())
        others = [Entrant("onnxruntime", case.model)] if is_wide else peers(case.model, tuned=False)
        ours, peer = (
            own.median_ms for own in race(setup, case.data, {"ours": case.ours(), "peer": others}).values()
        )
        section.row(
            case.label, ours, peer, section.ratio(model.name, peer / ours, headline=headlines.get(model.name))
        )


def measure(setup: Setup) -> Section:
    section = Section("Single operators")
    section.say(
        "The parts of a transformer, spelled in primitives. ONNX Runtime's offline optimiser is not used."
    )
    time_singly(setup, section, OF_TRANSFORMERS, {})
    section.say("""
        These stand for the kinds of operator at which eggfuse is known to be weakest. For f64 the peer is
        ONNX Runtime, since OpenVINO would compute in f32.""")
    time_singly(setup, section, SLOWEST, {"GridSample": "GridSample, one of the weakest operators"})
    return section
