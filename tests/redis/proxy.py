"""A TCP proxy on loopback that makes a link bad, for any test and any protocol."""

import queue
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

HOST = "127.0.0.1"


@dataclass
class Faults:
    delay: float = 0  # Seconds, each way.
    jitter: float = 0  # Up to this many more, at random. Order is kept.
    rate: float = 0  # Bytes a second, each way on each connection; 0 is no limit.
    cut_upload_after: int | None = None  # Bytes from the client, on one connection.
    # These count the bytes that the server has sent on one connection.
    stall_after: int | None = None  # Nothing more passes until this is set to None again.
    cut_after: int | None = None
    flip_every: int | None = None  # One bit of each nth byte is flipped.


class Proxy(AbstractContextManager["Proxy"]):
    """Listens on `port` and forwards to `target`, a port. The keywords are those of `Faults`, and
    `faults` may be changed or replaced at any time. A context manager."""

    def __init__(self, target: int, seed: int = 0, **faults: Any) -> None:
        self.target, self.faults, self.random = target, Faults(**faults), random.Random(seed)
        self.connections = 0  # Accepted so far.
        self.delivered = 0  # Bytes from the server, over all connections.
        self.closing = threading.Event()
        self.links: list[socket.socket] = []
        self.listener = socket.create_server((HOST, 0))
        self.port: int = self.listener.getsockname()[1]
        self.acceptor = spawn(self.accept)

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        sever(self.listener)
        self.acceptor.join()
        self.listener.close()
        self.cut()

    def cut(self) -> None:
        """Ends every open connection now."""
        sever(*self.links)

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                self.connections += 1
                spawn(self.serve, client)

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            for link in (client, server):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.links.append(client)
            upward = spawn(self.pump, client, server, False)
            self.pump(server, client, True)
            upward.join()
            self.links.remove(client)

    def pump(self, source: socket.socket, sink: socket.socket, downward: bool) -> None:
        # Reading goes on while earlier bytes are held back, so a delay does not limit the rate.
        in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        reader = spawn(self.read, source, in_flight)
        passed = 0
        with suppress(OSError):
            while True:
                due, data = in_flight.get()
                if self.closing.wait(due - time.monotonic()) or not data:
                    break
                if downward:
                    self.deliver(sink, bytearray(data), passed)
                elif (cut := self.faults.cut_upload_after) is None or passed + len(data) <= cut:
                    sink.sendall(data)
                else:
                    sink.sendall(data[: max(cut - passed, 0)])
                    break
                passed += len(data)
        sever(source, sink)
        reader.join()

    def read(self, source: socket.socket, out: "queue.SimpleQueue[tuple[float, bytes]]") -> None:
        link_free = 0.0
        with suppress(OSError):
            while data := source.recv(1 << 16):
                faults = self.faults
                link_free = max(link_free, time.monotonic())
                link_free += len(data) / faults.rate if faults.rate else 0
                out.put((link_free + faults.delay + self.random.uniform(0, faults.jitter), data))
        out.put((0, b""))

    def deliver(self, sink: socket.socket, data: bytearray, passed: int) -> None:
        if every := self.faults.flip_every:
            for index in range(every - 1 - passed % every, len(data), every):
                data[index] ^= 1 << self.random.randrange(8)
        while data:
            cut, stall = self.faults.cut_after, self.faults.stall_after
            room = [max(limit - passed, 0) for limit in (cut, stall) if limit is not None]
            count = min([len(data), *room])
            sink.sendall(data[:count])
            del data[:count]
            passed += count
            self.delivered += count
            if (cut is not None and passed >= cut) or (data and self.closing.wait(0.01)):
                raise ConnectionAbortedError


def spawn(body: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=body, args=arguments, daemon=True)
    thread.start()
    return thread


def sever(*links: socket.socket) -> None:
    for link in links:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
