"""Python's types as JSON Schemas, and its functions as tools. Pydantic is imported on first use."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._native import Error, plain

Tool = Callable[..., Any] | Mapping[str, Any]
Parser = Callable[[str], Any]


def _adapter(annotation: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(annotation)


def _tightened(schema: Any) -> Any:
    """Closes objects, or a model could go on with keys that pydantic would drop. Titles only
    repeat the names, and would lengthen a prompt."""
    if isinstance(schema, list):
        return [_tightened(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: value for key, value in schema.items() if key != "title"}
    for key in result.keys() & {"properties", "patternProperties", "$defs"}:
        result[key] = {name: _tightened(value) for name, value in result[key].items()}
    nested = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
    for key in result.keys() & nested:
        result[key] = _tightened(result[key])
    if "properties" in result:
        result.setdefault("additionalProperties", False)
    return result


def constrain(fields: dict[str, Any], response_format: object) -> Parser:
    """Adds the format to a request's fields. Returns what parses the reply's text."""
    if response_format is None:
        return json.loads
    parse: Parser = json.loads
    if not isinstance(response_format, Mapping):
        adapter = _adapter(response_format)
        response_format, parse = _tightened(adapter.json_schema()), adapter.validate_json
    assert isinstance(response_format, Mapping)
    if response_format.get("type") not in ("text", "json_object", "json_schema"):
        response_format = {"type": "json_schema", "schema": response_format}
    fields["response_format"] = response_format
    return parse


def _plain_function(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Pydantic finds the names in quoted annotations only for a plain function, not for a method,
    and refuses wrappers such as `functools.cache`. The result's type may exist only for mypy."""

    @functools.wraps(tool)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return tool(*arguments, **keywords)

    annotations = getattr(tool, "__annotations__", {})
    call.__annotations__ = {name: kind for name, kind in annotations.items() if name != "return"}
    return call


class Toolbox:
    """The descriptions of some tools, and the functions behind those that have one."""

    def __init__(self, tools: Iterable[Tool] | None = None) -> None:
        self.descriptions: list[Mapping[str, Any]] = []
        self.runners: dict[str, Parser] = {}
        for tool in tools or ():
            self.descriptions.append(tool if isinstance(tool, Mapping) else self._add(tool))

    def _add(self, function: Callable[..., Any]) -> Mapping[str, Any]:
        name = getattr(function, "__name__", None)
        if name is None:
            raise TypeError(f"tools: expected a named function or a dict, found {function!r}")
        adapter = _adapter(function if inspect.isclass(function) else _plain_function(function))
        parameters = _tightened(adapter.json_schema())
        if parameters.get("type") == "array":
            raise TypeError(f"tools: {name} must take all its arguments by name")
        parameters.pop("description", None)
        self.runners[name] = adapter.validate_json  # For a function, validating is calling.
        return {"name": name, "description": inspect.getdoc(function), "parameters": parameters}


def result_text(result: object) -> str:
    if isinstance(result, str):
        return result
    if inspect.isawaitable(result):
        raise TypeError("a tool's result is still to be awaited: write `await call.run()`")
    import pydantic_core

    text = pydantic_core.to_json(result, by_alias=False, inf_nan_mode="null", fallback=plain)
    return str(text, "utf-8")


@dataclass(frozen=True)
class ToolCall:
    """A call whose `arguments` are valid under its tool's schema."""

    id: str
    name: str
    arguments: dict[str, Any]
    _runner: Parser | None = field(default=None, repr=False, compare=False)

    def run(self) -> Any:
        """Calls the function, with the arguments as its annotations have them. Await the result if
        it is a coroutine function."""
        if self._runner is None:
            raise Error("invalid_argument", f"the tool {self.name} was not given as a function")
        return self._runner(json.dumps(self.arguments))

    def message(self, result: object) -> dict[str, Any]:
        """The message that gives the model a result. All but a `str` becomes JSON."""
        return {"role": "tool", "tool_call_id": self.id, "content": result_text(result)}
