"""A reply: as a whole, as a stream, and for asyncio."""

import contextlib
import ctypes
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, cast

from . import _native
from ._native import Error
from ._schemas import Parser, Toolbox, ToolCall
from ._waiting import in_thread, timeout_ms

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")

# In the order of drywood.h.
EVENT_KINDS = (
    "none",
    "end",
    "text",
    "reasoning",
    "tool_call",
    "tool_arguments",
    "tool_call_end",
    "token",
)


class Event(NamedTuple):
    """For "text", "reasoning" and "tool_arguments", `value` is a piece of text. For "tool_call",
    "tool_call_end" and "token" it is a dict. Later releases may add kinds."""

    kind: str
    value: Any


class _AsyncLoop(Generic[T]):
    """Cancels a reply as soon as its `async for` is left. A bare asynchronous generator is closed
    only when the event loop next runs, and until then its chat would be busy."""

    def __init__(self, reply: "Reply[Any]", items: AsyncGenerator[T, None]) -> None:
        self._reply = reply
        self._items = items

    def __aiter__(self) -> "_AsyncLoop[T]":
        return self

    async def __anext__(self) -> T:
        return await anext(self._items)

    async def aclose(self) -> None:
        self._reply.cancel()  # A generator that has not begun runs nothing as it closes.
        await self._items.aclose()

    def __del__(self) -> None:
        with contextlib.suppress(Error):
            self._reply.cancel()


class Reply(Generic[T]):
    """A request in flight, or its result. Reading `text` or the like waits for the end.

    Iterating, with `for` or `async for`, gives the pieces of its text, and `await` waits for its
    end. It is cancelled when such a loop or wait is left early, and when it is collected.
    """

    def __init__(
        self, handle: _native.Handle, owner: object, parse: Parser, tools: Toolbox
    ) -> None:
        self._handle = handle
        self._owner = owner  # Otherwise an unnamed engine would go at once, and cancel this.
        self._parse = parse
        self._tools = tools
        self._record: dict[str, Any] | None = None
        self._reading = threading.Lock()

    def cancel(self) -> None:
        """Ends it at once, with the text that it has and the `finish` "cancelled"."""
        _native.call("reply_cancel", self._handle)

    def pause(self) -> None:
        _native.call("reply_set_paused", self._handle, 1)

    def resume(self) -> None:
        _native.call("reply_set_paused", self._handle, 0)

    @contextlib.contextmanager
    def _cancelled_if_left(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.cancel()
            raise

    def _ends_within(self, timeout: int) -> bool:
        if self._record is None and (result := _native.fetch("reply_wait", self._handle, timeout)):
            self._record, self._owner = result.json(), None
        return self._record is not None

    def done(self) -> bool:
        """Whether it has ended, even by failing. Text may still be unread."""
        try:
            return self._ends_within(0)
        except Error:
            return True

    def wait(self) -> "Reply[T]":
        """Raises `Error` if it fails."""
        with self._cancelled_if_left():
            while not self._ends_within(timeout_ms()):
                pass
        return self

    def __await__(self) -> Generator[Any, None, "Reply[T]"]:
        import asyncio

        with self._cancelled_if_left():
            if not self._ends_within(0):
                yield from asyncio.wrap_future(in_thread(self.wait))
        return self

    def _read(self, may_wait: bool) -> Generator[Event, None, None]:
        number, address, size = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_size_t()
        outputs = ctypes.byref(number), ctypes.byref(address), ctypes.byref(size)
        while True:
            # The text is valid only until the next event is taken. A thread that holds the lock is
            # waiting for that event, so a poll has nothing to take.
            if not self._reading.acquire(blocking=may_wait):
                return
            try:
                _native.call("reply_next", self._handle, timeout_ms() if may_wait else 0, *outputs)
                text = ctypes.string_at(address, size.value).decode()
            finally:
                self._reading.release()
            kind = EVENT_KINDS[number.value]
            if kind == "end" or (kind == "none" and not may_wait):
                return
            if kind != "none":
                is_json = kind in ("tool_call", "tool_call_end", "token")
                yield Event(kind, json.loads(text) if is_json else text)

    def poll(self) -> list[Event]:
        """The events that are new, without waiting: for a loop that draws frames."""
        events: list[Event] = []
        try:
            for event in self._read(may_wait=False):
                events.append(event)  # noqa: PERF402
        except Error:
            if not events:  # Otherwise the next call raises it.
                raise
        return events

    def events(self) -> Generator[Event, None, None]:
        """Waits for each event that has not been read yet."""
        with self._cancelled_if_left():
            yield from self._read(may_wait=True)

    def __iter__(self) -> Iterator[str]:
        return (event.value for event in self.events() if event.kind == "text")

    def async_events(self) -> AsyncIterator[Event]:
        """The same for asyncio."""
        return _AsyncLoop(self, self._async_events())

    def __aiter__(self) -> AsyncIterator[str]:
        return _AsyncLoop(self, self._async_texts())

    async def _async_events(self) -> AsyncGenerator[Event, None]:
        import asyncio

        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[Event | None] = asyncio.Queue()

        def forward() -> None:
            try:
                for event in self.events():
                    loop.call_soon_threadsafe(queue.put_nowait, event)
            finally:
                loop.call_soon_threadsafe(queue.put_nowait, None)

        with self._cancelled_if_left():
            forwarding = in_thread(forward)
            while (event := await queue.get()) is not None:
                yield event
            await asyncio.wrap_future(forwarding)

    async def _async_texts(self) -> AsyncGenerator[str, None]:
        async with contextlib.aclosing(self._async_events()) as events:
            async for event in events:
                if event.kind == "text":
                    yield event.value

    @property
    def record(self) -> dict[str, Any]:
        """All that a line of `drywood batch` has, such as "logprobs", "cached_tokens" and "ms"."""
        record = self.wait()._record
        assert record is not None
        return record

    @property
    def text(self) -> str:
        return str(self.record["text"])

    @property
    def reasoning(self) -> str:
        return str(self.record["reasoning"])

    @property
    def tokens(self) -> list[int]:
        return list(self.record["tokens"])

    @property
    def finish(self) -> str:
        """One of "stop", "length", "repetition" and "cancelled"."""
        return str(self.record["finish"])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [
            ToolCall(**call, _runner=self._tools.runners.get(call["name"]))
            for call in self.record["tool_calls"]
        ]

    @property
    def parsed(self) -> T:
        """The text as an instance of `response_format` if that is a type, or else as JSON."""
        if self.record["tool_calls"]:
            raise Error("invalid_argument", "the reply has tool calls in place of an answer")
        if self.finish == "cancelled":
            raise Error("cancelled", "the reply was cancelled, so its text is incomplete")
        if self.finish != "stop":
            raise Error(
                "limit_exceeded",
                f"the reply was cut short ({self.finish}). Raise max_tokens, or limit the lengths "
                "of the schema's strings and lists",
            )
        return cast(T, self._parse(self.text))

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the assistant's message, for the next request."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for call in self.tool_calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            function = {"name": call.name, "arguments": arguments}
            entry = {"id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(entry)
        return message

    def __repr__(self) -> str:
        if not self.done():
            return "<drywood.Reply in flight>"
        if self._record is None:
            return "<drywood.Reply that failed>"
        return f"<drywood.Reply {self.text!r}, finish={self.finish!r}>"
