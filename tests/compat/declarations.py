"""Prints a line for each promise in the given headers. A later release must print them all.

A field or enumerator carries its position, since hosts may rely on that. A class that hosts
implement carries the number of its pure virtual functions, since one more would break them.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SCOPE = re.compile(r"(?:namespace|struct|class|enum class) (?:\[\[\w+\]\] )?([\w:]+)[^(=]*$")


def members(body: str, separator: str) -> Iterator[tuple[str, str | None]]:
    """Each declaration, with its body if it is a scope. A function's body is left out."""
    start = opened = depth = 0
    for at, char in enumerate(body + separator):
        if char in "({":
            opened = opened if depth else at
            depth += 1
        elif char in ")}":
            depth -= 1
            head = body[start:opened].strip()
            if depth == 0 and char == "}" and (SCOPE.search(head) or is_function(head)):
                yield head, body[opened + 1 : at] if SCOPE.search(head) else None
                start = at + 1
        elif char == separator and depth == 0:
            if head := body[start:at].strip():
                yield head, None
            start = at + 1


def is_function(head: str) -> bool:
    while (plainer := re.sub(r"<[^<>]*>", "", head)) != head:
        head = plainer
    return "operator" in head or "(" in head.split("=")[0]


def promises(scope: str, body: str, kind: str) -> Iterator[str]:
    public = kind != "class"
    fields = pure = 0
    for declared, inner in members(body, "," if kind == "enum" else ";"):
        *labels, head = re.split(r"\b(public|protected|private): ", declared)
        public = labels[-1] != "private" if labels else public
        if not public or head == "namespace detail":
            continue
        if inner is not None and (named := SCOPE.search(head)):
            if not head.startswith("namespace"):
                yield f"{scope} {head}"
            yield from promises(f"{scope}::{named[1]}", inner, named[0].split()[0])
        elif kind == "namespace" or is_function(head) or re.match(r"(using|static|friend) ", head):
            pure += head.startswith("virtual") and head.endswith("= 0")
            yield f"{scope} {head.split(' : ')[0]}"  # Without a constructor's initialisers.
        else:
            yield f"{scope}[{fields}] {head}"
            fields += 1
    if re.search(r"\bvirtual ", body) and kind != "namespace":
        yield f"{scope} has {pure} pure virtual functions"


def main() -> None:
    text = "".join(Path(name).read_text(encoding="utf-8") for name in sys.argv[1:])
    code = " ".join(re.sub(r"//.*|^#.*", "", text, flags=re.MULTILINE).split())
    for line in sorted(set(promises("", code, "namespace"))):
        print(line.removeprefix("::drywood").removeprefix("::").strip())


if __name__ == "__main__":
    main()
