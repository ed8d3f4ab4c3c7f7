"""Measures each section of docs/performance.md, and writes the page. Run it through `bench/run`."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

import offline  # noqa: F401

from chart import ratio_chart
from engines import output_of, run_json
from section import Section, Setup

#: Modules with a function `measure`, in the order of the page.
SECTIONS = [
    "savings",
    "sentences",
    "models",
    "precision",
    "generation",
    "front_ends",
    "packages",
    "operators",
    "fusion",
    "exports",
]
DOCS = Path(__file__).parent.parent / "docs"
INTRODUCTION = """\
# Performance

`bench/run` writes this page, so every figure on it is from one run on one machine. It downloads the models
and installs the peers. `bench/run --only NAME` prints one section, and `cargo bench -p eggfuse-bench` times
single kernels and passes.

![The main ratios, as bars](performance.svg)
"""


def method(setup: Setup) -> Section:
    section, peak = Section("Method"), run_json(["peak", setup.threads])
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = (
        f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']})" if "model" in cpu else "CPU"
    )
    units = [
        flag for flag in ("avx512_vnni", "avx_vnni", "avx512_bf16") if flag in cpu.get("flags", "").split()
    ]
    section.say(f"""
        The machine has {os.cpu_count()} cores of an {name}, with {", ".join([peak["isa"], *units])}. At best
        it does {peak["gflop_per_s"]:.0f} GFLOP/s in f32, and reads {peak["gb_per_s"]:.0f} GB/s. Every engine
        has {setup.threads} threads. The peers are ONNX Runtime {version("onnxruntime")}, OpenVINO
        {version("openvino")}, PyTorch {version("torch")}, and llama.cpp as llama-cpp-python
        {version("llama-cpp-python")} compiles it for this CPU. No other CPU was timed.""")
    section.say(f"""
        **A ratio is how many times as fast as its peer eggfuse is,** and one below 1 is in bold. Unless a
        section says otherwise, engines take turns for {setup.rounds} rounds, each in a process of its own; a
        time is an engine's lowest median over the rounds; and the peer is the fastest of OpenVINO and ONNX
        Runtime, which runs with and without its offline optimiser for transformers. On a shared host the same
        case can vary by a fifth or more between runs, so take a ratio between 0.8 and 1.2 as level.""")
    return section


def behind(sections: list[Section]) -> Section:
    summary = Section("Where a peer is faster")
    summary.table("Section", "Cases")
    for section in sections:
        if section.behind:
            anchor = section.title.lower().replace(" ", "-")
            summary.row(f"[{section.title}](#{anchor})", "; ".join(section.behind))
    return summary


def measure_apart(name: str, setup: Setup) -> Section:
    """In a process of its own, so that no section's threads or memory weigh on another."""
    python = setup.folder / "packages/bin/python" if name == "packages" else sys.executable
    printed = output_of(python, __file__, *sys.argv[1:], "--child", name, stderr=None)
    return Section(**json.loads(printed.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=SECTIONS, help="print this section, and write no page"
    )
    parser.add_argument("--folder", type=Path, default=Path("target/bench"), help=argparse.SUPPRESS)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    setup = Setup(args.folder, args.threads, args.rounds)
    if args.child:
        print(json.dumps(dataclasses.asdict(importlib.import_module(args.child).measure(setup))))
    elif args.only:
        for name in args.only:
            print(measure_apart(name, setup).markdown())
    else:
        first, sections = method(setup), [measure_apart(name, setup) for name in SECTIONS]
        parts = [section.markdown() for section in [first, behind(sections), *sections]]
        (DOCS / "performance.md").write_text("\n".join([INTRODUCTION, *parts]), encoding="utf-8")
        headlines = {label: ratio for section in sections for label, ratio in section.headlines.items()}
        (DOCS / "performance.svg").write_text(ratio_chart(headlines), encoding="utf-8")


if __name__ == "__main__":
    main()
