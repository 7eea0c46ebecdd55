"""Engines and conversations."""

import ctypes
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _native
from ._model import Adapter, Model, as_model, handle_of
from ._native import Handle, PathLike, Resource, to_json, to_text
from ._reply import Reply, T
from ._schemas import Tool, Toolbox, constrain, result_text
from ._sources import log
from ._waiting import interruptibly

Message = Mapping[str, Any]
Schema = Mapping[str, Any]


def _ask(
    owner: object,
    start: Callable[[bytes], Handle],
    tools: Toolbox,
    response_format: object,
    stream: bool,
    fields: dict[str, Any],
) -> Reply[Any]:
    parse = constrain(fields, response_format)
    reply: Reply[Any] = Reply(start(to_json(fields)), owner, parse, tools)
    return reply if stream else reply.wait()


class Engine(Resource):
    """Generates text, and batches the requests of all threads and tasks.

    `model` is a `Model`, or what one is opened from. The options are those of the C API, such as
    `threads`, `context`, `memory` and `low_priority`.

    A request's `fields` are those of the server, such as `max_tokens`, `temperature`, `seed`,
    `stop`, `regex` and `choices`. `response_format` is a pydantic model, another type that pydantic
    knows, or a JSON Schema. With `stream`, a call returns at once; otherwise it waits for the end.
    """

    def __init__(self, model: Model | PathLike | bytes, **options: Any) -> None:
        self._chats: weakref.WeakValueDictionary[int, Chat] = weakref.WeakValueDictionary()
        self._model: Model | None = as_model(model, options)
        self._handle = _native.create("engine", "engine_create", self.model._live, to_json(options))
        for line in self.stats()["warnings"]:
            log.warning("%s", line)

    @property
    def model(self) -> Model:
        if self._model is None:
            raise _native.Error("invalid_argument", "this Engine is closed")
        return self._model

    def close(self) -> None:
        """Closes its chats too. Its unfinished replies fail as "cancelled"."""
        super().close()
        self._model = None
        for reference in self._chats.valuerefs():
            if (chat := reference()) is not None:
                chat.close()

    def _submitter(self, adapter: Adapter | None) -> Callable[[bytes], Handle]:
        return lambda request: _native.create(
            "reply", "engine_submit", self._live, request, handle_of(adapter)
        )

    def chat(
        self,
        messages: str | Iterable[Message],
        *,
        response_format: type[T] | Schema | None = None,
        tools: Iterable[Tool] | None = None,
        adapter: Adapter | None = None,
        stream: bool = False,
        **fields: Any,
    ) -> Reply[T]:
        """Answers messages in OpenAI's form, or one text of the user's. A tool is a function with
        annotations and a docstring, or a dict in OpenAI's form."""
        toolbox = Toolbox(tools)
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        fields.update(messages=messages, tools=toolbox.descriptions)
        return _ask(self, self._submitter(adapter), toolbox, response_format, stream, fields)

    def complete(
        self,
        prompt: str | Sequence[int],
        *,
        response_format: type[T] | Schema | None = None,
        adapter: Adapter | None = None,
        stream: bool = False,
        **fields: Any,
    ) -> Reply[T]:
        """Continues raw text or tokens, with no chat template."""
        fields["prompt"] = prompt
        return _ask(self, self._submitter(adapter), Toolbox(), response_format, stream, fields)

    def score(
        self,
        prompt: str | Iterable[Message],
        continuations: Iterable[str],
        *,
        adapter: Adapter | None = None,
        **fields: Any,
    ) -> list[float]:
        """The log-probability that each text follows raw text, or answers messages."""
        fields["prompt" if isinstance(prompt, str) else "messages"] = prompt
        arguments = to_json(fields), to_json(continuations), handle_of(adapter)
        scores = interruptibly(
            lambda watch: _native.fetch("engine_score", self._live, *arguments, watch), None
        )
        return list(scores.view().cast("d"))

    def set_duty(self, duty: float) -> None:
        """The most of the time that it computes, from 0.01 to 1."""
        _native.call("engine_set_duty", self._live, ctypes.c_double(duty))

    def stats(self) -> dict[str, Any]:
        return dict(_native.fetch("engine_stats", self._live).json())


class Chat(Resource):
    """A conversation that keeps its history, with one reply in flight at a time.

    The options are `system`, `history`, `overflow`, `chat_template_kwargs` and `tenant`. A turn
    takes what `Engine.chat` does, apart from tools and an adapter.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        tools: Iterable[Tool] | None = None,
        adapter: Adapter | None = None,
        **options: Any,
    ) -> None:
        toolbox = Toolbox(tools)
        given = to_json({**options, "tools": toolbox.descriptions})
        self._open(engine, toolbox, "chat_create", engine._live, given, handle_of(adapter))

    def _open(self, engine: Engine, tools: Toolbox, function: str, *arguments: object) -> "Chat":
        try:
            self._handle = _native.create("chat", function, *arguments)
        finally:
            del arguments  # As in `_native.call`.
        self._engine = engine
        self._tools = tools
        engine._chats[id(self)] = self
        return self

    def _turn(
        self,
        function: str,
        arguments: Sequence[bytes],
        response_format: object,
        stream: bool,
        fields: dict[str, Any],
    ) -> Reply[Any]:
        def start(options: bytes) -> Handle:
            return _native.create("reply", function, self._live, *arguments, options)

        return _ask(self, start, self._tools, response_format, stream, fields)

    def send(
        self,
        message: str,
        *,
        response_format: type[T] | Schema | None = None,
        stream: bool = False,
        **fields: Any,
    ) -> Reply[T]:
        """The message and its answer join the history when the reply ends, or is cancelled after
        it has some text."""
        return self._turn("chat_send", [to_text(message)], response_format, stream, fields)

    def send_tool_results(
        self,
        results: Iterable[object],
        *,
        response_format: type[T] | Schema | None = None,
        stream: bool = False,
        **fields: Any,
    ) -> Reply[T]:
        """Takes one for each call in the last answer. All but a `str` becomes JSON."""
        if isinstance(results, (str, Mapping)):
            raise TypeError("results: expected a list, with a result for each call")
        texts = to_json([result_text(result) for result in results])
        return self._turn("chat_send_tool_results", [texts], response_format, stream, fields)

    def regenerate(
        self,
        *,
        response_format: type[T] | Schema | None = None,
        stream: bool = False,
        **fields: Any,
    ) -> Reply[T]:
        """Answers the last message again."""
        return self._turn("chat_regenerate", [], response_format, stream, fields)

    def continue_reply(self, *, stream: bool = False, **fields: Any) -> Reply[Any]:
        """Goes on with the last message, which must be the assistant's."""
        return self._turn("chat_continue_reply", [], None, stream, fields)

    def append(self, message: Message) -> None:
        """Adds a message, and generates nothing."""
        _native.call("chat_append", self._live, to_json(message))

    def set_system(self, system: str) -> None:
        _native.call("chat_set_system", self._live, to_text(system))

    def history(self) -> list[dict[str, Any]]:
        """The finished turns, without the system prompt."""
        return list(_native.fetch("chat_history", self._live).json())

    def fork(self) -> "Chat":
        """A second conversation that goes on from this one, and shares its cached pages."""
        return Chat.__new__(Chat)._open(self._engine, self._tools, "chat_fork", self._live)

    def save(self, *, pages: bool = True) -> bytes:
        """Without `pages` it is little larger than the text, and can be restored on any model."""
        return bytes(_native.fetch("chat_save", self._live, to_json({"pages": pages})).view())

    @staticmethod
    def restore(
        engine: Engine,
        snapshot: bytes,
        *,
        tools: Iterable[Tool] | None = None,
        adapter: Adapter | None = None,
        tenant: str = "",
    ) -> "Chat":
        """A snapshot describes its tools, but `ToolCall.run` needs their functions as `tools`."""
        data = bytes(memoryview(snapshot))
        given = data, ctypes.c_size_t(len(data)), to_json({"tenant": tenant}), handle_of(adapter)
        return Chat.__new__(Chat)._open(
            engine, Toolbox(tools), "chat_restore", engine._live, *given
        )
