"""A scripted server on loopback. It sends whatever bytes a test gives it."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from client import PATIENCE

HOST = "127.0.0.1"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
DONE = b"data: [DONE]\n\n"
SILENCE = b""  # As a part of a response: nothing more, until the client leaves.


@dataclass
class Call:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


Response = bytes | Iterable[bytes]


def document(value: Any, status: int = 200, headers: str = "") -> bytes:
    body = value if isinstance(value, bytes) else json.dumps(value).encode()
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def refusal(status: int, code: str | None = None, message: str = "No.") -> bytes:
    return document({"error": {"message": message, "code": code}}, status)


def event(value: Any) -> bytes:
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n".encode()


def delta(text: str | None, finish: str | None = None, **more: Any) -> dict[str, Any]:
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish, **more}]}


def stream(*pieces: str) -> bytes:
    said = b"".join(event(delta(piece)) for piece in pieces)
    return STREAM + said + event(delta(None, "stop")) + DONE


GREETING = stream("Hi")


def read_call(source: BinaryIO) -> Call | None:
    words = source.readline().decode().split()
    if not words:
        return None
    headers = {}
    while line := source.readline().decode().strip():
        name, value = line.split(":", 1)
        headers[name.lower()] = value.strip()
    return Call(words[0], words[1], headers, source.read(int(headers.get("content-length", 0))))


class Upstream(AbstractContextManager["Upstream"]):
    """Answers GET with `models`, and POST with `respond`. A connection is kept only after one piece
    of bytes that has a Content-Length."""

    def __init__(
        self,
        respond: Callable[[Call], Response] | bytes = GREETING,
        tls: tuple[Path, Path] | None = None,
        **model: Any,
    ) -> None:
        self.respond = respond
        self.models: Response = document({"data": [{"id": "m", **model}]})
        self.calls: list[Call] = []
        self.connections = 0
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if tls else None
        if self.tls and tls:
            self.tls.load_cert_chain(*tls)
        self.listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self.listener.getsockname()[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.acceptor = threading.Thread(target=self.accept, daemon=True)
        self.acceptor.start()

    def __exit__(self, *_: object) -> None:
        self.stop_listening()
        self.listener.close()

    def stop_listening(self) -> None:
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()

    def sent(self, method: str = "POST") -> list[Call]:
        return [call for call in self.calls if call.method == method]

    def await_call(self, method: str) -> Call:
        """For one whose answer the client need not have waited for."""
        deadline = time.monotonic() + PATIENCE
        while not self.sent(method) and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.sent(method)[0]

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                link, _ = self.listener.accept()
                self.connections += 1
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.serve, args=[link], daemon=True).start()

    def serve(self, plain: socket.socket) -> None:
        with plain, suppress(OSError):
            link = self.tls.wrap_socket(plain, server_side=True) if self.tls else plain
            with link, link.makefile("rb") as source:
                while (call := read_call(source)) and self.answer(call, link):
                    pass

    def answer(self, call: Call, link: socket.socket) -> bool:
        self.calls.append(call)
        response = self.models if call.method == "GET" else document({})
        if call.method == "POST":
            response = self.respond(call) if callable(self.respond) else self.respond
        if isinstance(response, bytes):
            link.sendall(response)
            return b"Content-Length" in response
        for part in response:
            if part == SILENCE:
                link.recv(1)
                break
            link.sendall(part)
        return False
