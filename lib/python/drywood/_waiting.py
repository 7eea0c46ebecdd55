"""Waits in such a way that Ctrl-C works. Python handles a signal only between calls into C."""

import concurrent.futures
import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

from . import _native

T = TypeVar("T")
OnProgress = Callable[[float], object]

_SLICE_MS = 100


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def timeout_ms() -> int:
    """How long this thread may stay in one call."""
    return _SLICE_MS if _gets_signals() else -1


def in_thread(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """A pool would make replies wait for each other, and the interpreter's exit for all of them."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=run, name="drywood", daemon=True).start()
    return future


def interruptibly(work: Callable[[_native.Handle | None], T], report: OnProgress | None) -> T:
    """Runs a blocking call that takes a progress handle. Ctrl-C cancels it, as does any exception
    from `report`, which is called on this thread."""
    if report is None and not _gets_signals():
        return work(None)
    progress = _native.create("progress", "progress_create")
    share = ctypes.c_double()
    future = None
    try:
        future = in_thread(lambda: work(progress))
        while not concurrent.futures.wait([future], _SLICE_MS / 1000).done:
            if report is not None:
                _native.call("progress_share", progress, ctypes.byref(share))
                report(share.value)
    except BaseException:
        _native.call("progress_cancel", progress)
        if future is not None:
            future.exception()  # Lets it remove its partial files.
        raise
    result = future.result()
    if report is not None:
        report(1.0)
    return result
