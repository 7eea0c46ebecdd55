"""Prints a line for each public name and parameter of the Python package.

A later release must print them all. A positional parameter carries its position.
"""

import inspect
from collections.abc import Iterator

import drywood


def promises(name: str, thing: object) -> Iterator[str]:
    yield name
    if inspect.isclass(thing):
        for member, value in inspect.getmembers(thing):
            inherited = hasattr(tuple, member) or hasattr(Exception, member)
            made_by_host = thing not in (drywood.Reply, drywood.ToolCall)
            if (member == "__init__" and made_by_host) or not (member.startswith("_") or inherited):
                yield from promises(f"{name}.{member}", value)
    elif inspect.isfunction(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            position = f"[{place}]" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            if not parameter.name.startswith("_"):
                yield f"{name}{position} {parameter.replace(annotation=parameter.empty)}"


for public in drywood.__all__:
    print(*promises(public, getattr(drywood, public)), sep="\n")
