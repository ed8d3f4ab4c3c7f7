"""NumPy functions and PyTorch modules."""

from __future__ import annotations

import torch
from jit import activations
from section import Section, Setup
from torch_compile import modules


def measure(setup: Setup) -> Section:
    section = Section("NumPy and PyTorch")
    torch.set_num_threads(setup.threads)
    activations(section)
    modules(section)
    return section
