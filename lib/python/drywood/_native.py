"""Calls the C API through ctypes, which releases the GIL for each call.

No C code calls Python, so neither a fork nor the interpreter's exit can catch a callback halfway.
"""

import ctypes
import functools
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self

PathLike = str | os.PathLike[str]

# In the order of drywood.h, from 1.
ERROR_CODES = (
    "invalid_argument",
    "not_found",
    "io",
    "corrupt",
    "unsupported",
    "limit_exceeded",
    "out_of_memory",
    "context_full",
    "cancelled",
    "deadline_exceeded",
    "busy",
    "internal",
    "unavailable",
)


class Error(Exception):
    """A failure. Branch on `code`, such as "context_full", since the wording may change."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def _find(*names: str) -> str | None:
    # An editable install has the sources in one folder, and the built files in another.
    folders = sys.modules[__name__.rpartition(".")[0]].__path__
    paths = (Path(folder, "native", name) for folder in folders for name in names)
    return next((str(path) for path in paths if path.exists()), None)


def _load() -> ctypes.CDLL:
    path = _find("libdrywood_shared.so", "libdrywood_shared.dylib", "drywood_shared.dll")
    if path is None:
        raise ImportError(
            "drywood's library has not been built. Run `pip install .` in the checkout"
        )
    return ctypes.CDLL(path)


_library = _load()


def command() -> str:
    """The path of the `drywood` command."""
    path = _find("drywood", "drywood.exe")
    if path is None:
        raise Error(
            "unsupported",
            "this package was built without the drywood command, which also keeps the cache of "
            "quantized models. Make a .dw file with drywood.quantize(), and open that",
        )
    return path


@functools.cache
def _function(name: str, result: Any = ctypes.c_void_p) -> Any:
    function = _library["drywood_" + name]
    function.restype = result
    return function


def version() -> str:
    return str(_function("version", ctypes.c_char_p)(), "ascii")


class Handle(ctypes.c_void_p):
    """Frees what it points to. Each call refers to its arguments, so that is never in use."""

    def __init__(self, kind: str) -> None:
        # It is kept here because the module's names may be gone at exit.
        self._free = _function(kind + "_free", None)

    def __del__(self) -> None:
        if self:
            self._free(self)


class Buffer(Handle):
    def __init__(self) -> None:
        super().__init__("buffer")

    def view(self) -> Any:
        """The bytes in place. They keep this buffer alive."""
        size = _function("buffer_size", ctypes.c_size_t)(self)
        memory: Any = (ctypes.c_char * size).from_address(_function("buffer_data")(self))
        memory.owner = self
        return memoryview(memory).cast("B")

    def json(self) -> Any:
        return json.loads(bytes(self.view()))


def call(name: str, *arguments: object) -> None:
    """An `int` is passed as C's. A size or a double must come as a ctypes value."""
    address = _function(name)(*arguments)
    del arguments  # Otherwise a traceback would keep these handles alive after `close`.
    if address is None:
        return
    error = Handle("error")
    error.value = address
    code = _function("error_code", ctypes.c_int)(error)
    raise Error(ERROR_CODES[code - 1], _function("error_message", ctypes.c_char_p)(error).decode())


def create(kind: str, name: str, *arguments: object) -> Handle:
    """Calls a function whose last parameter gets a handle."""
    handle = Handle(kind)
    try:
        call(name, *arguments, ctypes.byref(handle))
    finally:
        del arguments
    return handle


def fetch(name: str, *arguments: object) -> Buffer:
    """The same for a buffer."""
    buffer = Buffer()
    try:
        call(name, *arguments, ctypes.byref(buffer))
    finally:
        del arguments
    return buffer


def plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return value.tolist()
    if hasattr(value, "model_dump"):  # Pydantic's models, such as the messages of OpenAI's client.
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"expected a value that JSON can hold, found {type(value).__name__}")


def to_json(value: object) -> bytes:
    return to_text(json.dumps(value, ensure_ascii=False, default=plain))


def to_text(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, found {type(text).__name__}")
    # The library refuses a lone surrogate, with the name of the argument.
    return _terminated(text.encode(errors="surrogatepass"))


def to_path(path: PathLike) -> bytes:
    return _terminated(os.fsencode(path))


def _terminated(text: bytes) -> bytes:
    if b"\0" in text:
        raise Error("invalid_argument", "this text has a zero character, which C takes for its end")
    return text


class Resource:
    """Frees its memory and threads when it is closed, leaves a `with` block, or is collected."""

    _handle: Handle | None = None

    def close(self) -> None:
        """A call that another thread is in ends first, without being waited for."""
        self._handle = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _live(self) -> Handle:
        handle = self._handle
        if handle is None:
            raise Error("invalid_argument", f"this {type(self).__name__} is closed")
        return handle
