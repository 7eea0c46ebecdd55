"""Runs the samples of docs/python.md in order, in the current folder."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "python.md"


def main() -> None:
    text = PAGE.read_text(encoding="utf-8")
    names: dict[str, object] = {"__name__": "__main__"}
    blocks = list(re.finditer(r"```python\n(.*?)```", text, re.DOTALL))
    for block in blocks:
        # The blank lines give errors the page's line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, PAGE, "exec"), names)  # noqa: S102
    print(f"\nRan {len(blocks)} samples")


if __name__ == "__main__":
    main()
