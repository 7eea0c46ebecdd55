"""Turns the samples of compare.py into medians and ratios, as JSON, a table and a chart.

Usage: report.py OUT RESULTS.json...

Joins the results into OUT.json, OUT.md and OUT.svg. Where two have the same row of the same model,
the later one counts.
"""

import json
import math
import sys
from html import escape
from pathlib import Path
from statistics import median
from typing import Any

from programs import OURS, ROWS

Record = dict[str, Any]

COLOURS = ["#2f7fd1", "#d9822b", "#3a9d6e", "#9467bd"]
INK = "#7d8590"  # Readable on light and dark pages.


def summarize(row: Record) -> None:
    """The spread is the range of the samples as a share of their median."""
    programs = row["programs"]
    for program in programs.values():
        samples = program["samples"]
        program["median"] = median(samples)
        program["spread"] = (max(samples) - min(samples)) / program["median"]
    ours = programs[OURS]
    peer = max((p for p in programs.values() if p is not ours), key=lambda p: p["median"])
    row["fastest_peer"] = peer["name"]
    row["ratio"] = ours["median"] / peer["median"]
    row["no_larger"] = ours["bytes"] <= peer["bytes"]


def speed_cell(program: Record | None) -> str:
    if program is None:
        return "not run"
    spread = f"{program['spread']:.0%}" if len(program["samples"]) > 1 else "once"
    return f"{program['median']:,.{0 if program['median'] >= 100 else 1}f} ({spread})"


def table(heading: list[str], lines: list[list[str]]) -> str:
    return "".join(
        f"| {' | '.join(cells)} |\n" for cells in [heading, ["---"] * len(heading), *lines]
    )


def markdown(result: Record) -> str:
    rows = result["rows"].values()
    names = list(dict.fromkeys(name for row in rows for name in row["programs"]))
    speeds = []
    settings: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        ratio = f"**{row['ratio']:.2f}x** {row['fastest_peer']}"
        ratio += "" if row["no_larger"] else ", whose file is smaller"
        speeds.append([row["title"], *(speed_cell(row["programs"].get(n)) for n in names), ratio])
        for name, program in row["programs"].items():
            flags = f"`{program['setting']}`" if program["setting"] else "default"
            key = name, program["file"], f"{program['bytes'] / 1e6:,.1f}", flags
            settings.setdefault(key, []).append(row["title"])
    used = [
        [*key, "all" if len(titles) == len(rows) else "; ".join(titles)]
        for key, titles in sorted(settings.items(), key=lambda item: names.index(item[0][0]))
    ]
    return (
        f"### {result['model']}\n\nTokens a second on {result['threads']} threads: the median, and "
        "the range of the rounds as a share of it.\n\n"
        + table(["Work", *names, "Against the fastest peer"], speeds)
        + "\n"
        + table(["Program", "File", "MB", "Setting", "Rows"], used)
    )


def chart(results: list[Record]) -> str:
    """A bar for each row and model: our speed over the fastest peer's."""
    left, width, bar, top = 170, 420, 16, 34
    most = math.ceil(max(row["ratio"] for result in results for row in result["rows"].values()))
    parts = []

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        parts.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>')

    def box(x: float, y: float, length: float, index: int) -> None:
        size = f'width="{length:.1f}" height="{bar - 2}"'
        parts.append(f'<rect x="{x}" y="{y}" {size} fill="{COLOURS[index % len(COLOURS)]}"/>')

    for index, result in enumerate(results):
        box(left + 110 * index, 6, bar - 2, index)
        text(left + 110 * index + 20, 18, result["model"])
    y = top
    for key, spec in ROWS.items():
        bars = [(i, r["rows"][key]["ratio"]) for i, r in enumerate(results) if key in r["rows"]]
        if not bars:
            continue
        text(left - 8, y + bar * len(bars) / 2 + 3, spec.title, "end")
        for index, ratio in bars:
            box(left, y, width * ratio / most, index)
            text(left + width * ratio / most + 5, y + 12, f"{ratio:.2f}x")
            y += bar
        y += 10
    peer = left + width / most
    parts.append(f'<path d="M{peer:.1f} {top - 6}V{y}" stroke="{INK}" stroke-dasharray="4 3"/>')
    text(peer, y + 14, "the fastest peer", "middle")
    size = f'width="{left + width + 50}" height="{y + 22}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" '
        f'fill="{INK}" role="img">\n<title>The speed of drywood over the fastest peer\'s</title>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def write_report(results: list[Record], out: Path) -> None:
    for result in results:
        for row in result["rows"].values():
            summarize(row)
    Path(f"{out}.json").write_text(json.dumps(results, indent=1) + "\n")
    Path(f"{out}.md").write_text("\n".join(map(markdown, results)))
    Path(f"{out}.svg").write_text(chart(results))


def join(paths: list[str]) -> list[Record]:
    joined: dict[tuple[str, int], Record] = {}
    for path in paths:
        for result in json.loads(Path(path).read_text()):
            known = joined.setdefault((result["model"], result["threads"]), result)
            rows = known["rows"] | result["rows"]
            known["rows"] = {key: rows[key] for key in ROWS if key in rows}
    return list(joined.values())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    write_report(join(sys.argv[2:]), Path(sys.argv[1]))
