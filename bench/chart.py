"""A bar chart of speed ratios, as SVG."""

from __future__ import annotations

from xml.sax.saxutils import escape

LEFT, UNIT, ROW, TOP = 190, 260, 24, 36


def ratio_chart(title: str, ratios: dict[str, float]) -> str:
    """A dashed line marks 1, where eggfuse and its peer are level."""
    width, bottom = LEFT + UNIT * max(1.5, *ratios.values()) + 60, TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {bottom + 10}" width="{width:.0f}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, UNIT * ratio
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{ROW - 6}" fill="#6ea8dc"/>',
            f'<text x="{LEFT + max(length, UNIT) + 6:.0f}" y="{y + 14}">{ratio:.2f}</text>',
        ]
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom}" stroke="#333" stroke-dasharray="4 3"/>')
    return "\n".join([*parts, "</svg>\n"])
