"""Plots size against KL divergence, from the tables of docs/quantization.md.

Usage: plot.py docs/quantization.md docs/quantization.svg

Needs matplotlib.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

OURS, PEERS = "#2f7fd1", "#d9822b"


@dataclass
class Point:
    label: str
    ours: bool  # Our rows are options, in code font.
    figures: dict[str, float]


def cells_of(block: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in block.split("\n")]


def read_tables(page: str) -> dict[str, list[Point]]:
    """Each table with the columns MB and KLD, by the model that its first column names."""
    tables = {}
    for block in page.split("\n\n"):
        head, *rows = cells_of(block)
        if "MB" not in head or "KLD" not in head:
            continue
        tables[head[0]] = [
            Point(
                row[0].replace("`", ""),
                row[0].startswith("`"),
                {name: float(cell) for name, cell in zip(head[1:], row[1:], strict=True) if cell},
            )
            for row in rows[1:]
            if row
        ]
    return tables


def plot(tables: dict[str, list[Point]], out: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, grid = plt.subplots(
        1, len(tables), figsize=(4.4 * len(tables), 4.4), squeeze=False, layout="constrained"
    )
    for panel, (model, points) in zip(grid[0], tables.items(), strict=True):
        for index, point in enumerate(points):
            at = (point.figures["MB"], point.figures["KLD"])
            colour = OURS if point.ours else PEERS
            panel.plot(*at, "o" if point.ours else "s", color=colour, markersize=4)
            shift = (4, -9 if index % 2 else 3)  # Neighbours' labels then miss each other.
            panel.annotate(point.label, at, shift, textcoords="offset points", color=colour, size=8)
        panel.set(title=model, xlabel="File size, MB", ylabel="KL divergence, nats", yscale="log")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.yaxis.set_minor_formatter(NullFormatter())
        left, right = panel.get_xlim()
        panel.set_xlim(left, right + 0.35 * (right - left))  # Room for the labels.
        panel.margins(y=0.1)
        panel.grid(alpha=0.25)
    figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    plot(read_tables(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
