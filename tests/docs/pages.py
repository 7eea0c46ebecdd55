"""Reads the manual's pages. As a program, it runs one page's Python samples in the current folder.

Usage: pages.py PAGE
"""

import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(
    r"(?P<excuse><!-- not run: .+ -->\n)?^(?P<indent> *)```(?P<language>.*)\n"
    r"(?P<text>(?:.*\n)*?)(?P=indent)```$",
    re.MULTILINE,
)


@dataclass
class Block:
    page: Path
    line: int  # That of the opening fence.
    language: str
    text: str
    may_run: bool  # False after a comment `<!-- not run: REASON -->`.

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            page,
            text.count("\n", 0, found.start("text")),
            found["language"],
            textwrap.dedent(found["text"]),
            may_run=not found["excuse"],
        )
        for found in FENCED.finditer(text)
    ]


def prose_of(page: Path) -> str:
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def run_python(page: Path) -> None:
    names: dict[str, object] = {"__name__": "__main__"}
    blocks = [block for block in blocks_of(page) if block.language == "python"]
    for block in blocks:
        # The blank lines give errors the page's line numbers.
        exec(compile("\n" * block.line + block.text, page, "exec"), names)  # noqa: S102
    print(f"\nRan {len(blocks)} samples")


if __name__ == "__main__":
    run_python(Path(sys.argv[1]))
