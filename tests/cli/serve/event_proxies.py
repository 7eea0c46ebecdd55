"""Links that break or stall between two events."""

import socket

from proxy import Proxy


class EventProxy(Proxy):
    """Passes a stream event by event. Health checks pass untouched."""

    def __init__(self, target: int) -> None:
        self.events = 0
        super().__init__(target)

    def after_event(self) -> None:
        raise NotImplementedError

    def deliver(self, sink: socket.socket, data: bytearray, passed: int) -> None:
        *events, rest = data.split(b"\n\n")
        for event in events:
            sink.sendall(event + b"\n\n")
            self.events += 1
            self.after_event()
        sink.sendall(rest)


class Cutter(EventProxy):
    def after_event(self) -> None:
        raise ConnectionAbortedError


class Snag(Proxy):
    """Beside its other faults, breaks once after the first event, however short the stream is."""

    snagged = False

    def deliver(self, sink: socket.socket, data: bytearray, passed: int) -> None:
        event, end, _ = data.partition(b"\n\n")
        if self.snagged or not end:
            super().deliver(sink, data, passed)
            return
        self.snagged = True
        super().deliver(sink, event + end, passed)
        raise ConnectionAbortedError


class Dam(EventProxy):
    """Lets the role and one piece of text through. When it is closed, so is its port."""

    def after_event(self) -> None:
        if self.events == 2:
            self.closing.wait()
            raise ConnectionAbortedError
