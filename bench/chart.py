"""A bar chart of speed ratios, as SVG."""

from __future__ import annotations

from math import ceil, floor, log2
from xml.sax.saxutils import escape

LABELS, DOUBLING, ROW, TOP = 380, 62, 20, 50
AHEAD, BEHIND = "#3b82c4", "#d9622b"


def ratio_chart(ratios: dict[str, float]) -> str:
    """The scale is logarithmic, and bars start at 1, where eggfuse and its peer are level."""
    low, high = floor(log2(min(1, *ratios.values()))), ceil(log2(max(2, *ratios.values())))
    level, bottom = LABELS - low * DOUBLING, TOP + ROW * len(ratios)
    width = level + high * DOUBLING + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 8}" width="{width}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Times as fast as the peer: ONNX Runtime or OpenVINO,'
        " whichever is faster, unless one is named</text>",
    ]
    for power in range(low, high + 1):
        x, colour = level + power * DOUBLING, "#ddd" if power else "#333"
        parts += [
            f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{colour}"/>',
            f'<text x="{x}" y="{TOP - 9}" text-anchor="middle" fill="#666">{2**power:g}</text>',
        ]
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y, end = TOP + ROW * row, level + DOUBLING * log2(ratio)
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{min(level, end):.0f}" y="{y}" width="{abs(end - level):.0f}" height="{ROW - 5}"'
            f' fill="{AHEAD if ratio >= 1 else BEHIND}"/>',
            f'<text x="{max(level, end) + 6:.0f}" y="{y + 12}">{ratio:.{0 if ratio >= 10 else 2}f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
