"""Compares a model's first results with PyTorch's, since the exporter may change an operator's meaning."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ._refusal import Refusal


def _agrees(found: torch.Tensor, expected: torch.Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    if not expected.is_floating_point() or not expected.numel():
        return torch.equal(found, expected)
    # Half of the digits: rounding in another order stays well within that, and another function does not.
    share = torch.finfo(expected.dtype).eps ** 0.5
    largest = expected.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(found, expected, rtol=0, atol=share * largest, equal_nan=True)


def check_agreement(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    if not all(_agrees(*pair) for pair in zip(found, expected, strict=True)):
        raise Refusal("its first results differ from PyTorch's by more than rounding")
