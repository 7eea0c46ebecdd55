"""Fails if two files define a type of one name in one namespace.

The linker would take the functions of either for both, and say nothing.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFINITION = re.compile(r"(?:class|struct|enum class) ([\w:]+)(?: final)? [:{]")


def types_in(path: Path) -> Iterator[str]:
    """Those outside anonymous namespaces. clang-format starts each at the start of a line."""
    namespaces: list[str] = []
    previous_declares = False
    for line in path.read_text(encoding="utf-8").splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace") or (line == "}" and previous_declares):
            namespaces.pop()
        elif (defined := DEFINITION.match(line)) and "" not in namespaces:
            yield "::".join([*namespaces, defined[1]])
        # A namespace of one declaration gets no closing comment.
        previous_declares = re.fullmatch(r"(class|struct) \w+;", line) is not None


def main() -> int:
    places = defaultdict(list)
    for folder in ("lib", "examples"):
        for path in sorted((ROOT / folder).rglob("*.[ch]pp")):
            for name in types_in(path):
                places[name].append(str(path.relative_to(ROOT)))
    clashes = {name: paths for name, paths in places.items() if len(paths) > 1}
    for name, paths in clashes.items():
        print(f"{name} is defined in {' and '.join(paths)}", file=sys.stderr)
    return 1 if clashes or not places else 0


if __name__ == "__main__":
    sys.exit(main())
