"""Draws the README's chart. Usage: python3 tests/bench/chart.py FIGURES.json > docs/speed.svg"""

import json
import pathlib
import sys
from xml.sax.saxutils import escape

from tables import median, short

SHOWN = ["deepfm", "wide-f32", "wide-bf16", "ftrl", "server", "mlp", "rows-1"]
COLUMN, NAMES, BAR, LINE, MARGIN = 430, 150, 210, 20, 16
OURS, THEIRS = "#1f6fd0", "#a3abb5"


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}"{style}>{escape(words)}</text>'


def rates_of(work):
    return {name: median(turns) for name, turns in work["sides"].items() if turns}


def panel(work, left, top):
    """A work's bars, on a scale of its own."""
    rates = rates_of(work)
    yield text(left, top, work["title"], ' font-weight="bold"')
    for line, (name, rate) in enumerate(sorted(rates.items(), key=lambda it: -it[1]), 1):
        x, y, width = left + NAMES, top + line * LINE, BAR * rate / max(rates.values())
        colour = OURS if name.startswith("paramux") else THEIRS
        yield text(x - 8, y, name, ' text-anchor="end"')
        yield f'<rect x="{x}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>'
        yield text(x + width + 6, y, short(rate))


def chart(figures):
    works = [figures["works"][name] for name in SHOWN if name in figures["works"]]
    works = [work for work in works if rates_of(work)]
    parts, top = [], MARGIN + LINE // 2
    for pair in (works[at : at + 2] for at in range(0, len(works), 2)):
        for column, work in enumerate(pair):
            parts += panel(work, MARGIN + column * COLUMN, top)
        top += LINE * (2 + max(len(rates_of(work)) for work in pair))
    caption = f"Rows a second, medians on {figures['machine']}. Each group has its own scale."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * COLUMN}" height="{top + MARGIN}"'
            ' font-family="sans-serif" font-size="13" fill="#24292f">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            text(MARGIN, top, caption, ' fill="#57606a"'),
            "</svg>",
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(chart(json.loads(pathlib.Path(sys.argv[1]).read_text())))
