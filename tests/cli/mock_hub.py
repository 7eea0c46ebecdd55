"""A Hugging Face hub on loopback, with one repository and a separate host for large files."""

import contextlib
import hashlib
import json
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from posixpath import dirname
from time import monotonic
from typing import Any

from harness import PATIENCE, CommandTest

REPOSITORY = "acme/tiny"


def is_large(name: str) -> bool:
    return name.endswith((".safetensors", ".gguf"))


def blob_name(name: str, content: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Seen:
    host: str  # "hub" or "cdn"
    path: str
    authorization: str | None
    range: str | None
    time: float = field(default_factory=monotonic)


class MockHub:
    def __init__(
        self, test: CommandTest, files: dict[str, bytes], tls: ssl.SSLContext | None = None
    ) -> None:
        """Serves until the test ends, and points the test's commands here."""
        self.files = files
        self.commit = "c" * 40
        self.hashes: dict[str, str] = {}  # Listed in place of the true ones.
        self.gate: str | None = None  # The token that files need.
        self.faults: list[str] = []  # One is used up by each request for a large file.
        self.refusals: list[tuple[int, dict[str, str]]] = []  # The next answers of the hub.
        self.seen: list[Seen] = []
        self.stalled = threading.Event()
        self.released = threading.Event()
        self.url = self.serve(test, "hub", tls)
        self.cdn_url = self.serve(test, "cdn", tls)
        test.addCleanup(self.released.set)
        test.env.update(HF_ENDPOINT=self.url + "/", HF_HUB_OFFLINE="0")

    def serve(self, test: CommandTest, host: str, tls: ssl.SSLContext | None) -> str:
        handler = type("Bound", (Handler,), {"hub": self, "host": host})
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        test.addCleanup(server.server_close)
        test.addCleanup(server.shutdown)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def listing(self, folder: str = "") -> list[dict[str, Any]]:
        below = {dirname(name) for name in self.files} - {""} if not folder else set()
        entries: list[dict[str, Any]] = [{"type": "directory", "path": name} for name in below]
        for name, content in self.files.items():
            if dirname(name) != folder:
                continue
            facts = {"oid": self.hashes.get(name, blob_name(name, content)), "size": len(content)}
            pointer = {"oid": "0" * 40, "lfs": facts} if is_large(name) else {}
            entries.append({"type": "file", "path": name, **facts, **pointer})
        return entries

    def large_requests(self) -> list[Seen]:
        return [seen for seen in self.seen if seen.host == "cdn"]


class Handler(BaseHTTPRequestHandler):
    hub: MockHub
    host: str

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def answer(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        for name, value in ({"Content_Length": str(len(body))} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # A client may want only the start.
            self.wfile.write(body)

    def do_GET(self) -> None:
        hub = self.hub
        authorization = self.headers["Authorization"]
        hub.seen.append(Seen(self.host, self.path, authorization, self.headers["Range"]))
        resolve = f"/{REPOSITORY}/resolve/{hub.commit}/"
        name = self.path.removeprefix(resolve).removeprefix("/")
        tree = f"/api/models/{REPOSITORY}/tree/{hub.commit}"
        if self.host == "cdn":
            self.send_large(hub.files[name], hub.faults.pop(0) if hub.faults else "")
        elif hub.refusals:
            status, headers = hub.refusals.pop(0)
            self.answer(status, b"No.", **headers)
        elif self.path == f"/api/models/{REPOSITORY}/revision/main":
            self.answer(200, json.dumps({"sha": hub.commit}).encode())
        elif self.path == tree:
            link = f'<{hub.url}{tree}?cursor=2>; rel="next"'
            self.answer(200, json.dumps(hub.listing()[:2]).encode(), Link=link)
        elif self.path == tree + "?cursor=2":
            self.answer(200, json.dumps(hub.listing()[2:]).encode())
        elif self.path.startswith(tree + "/"):
            self.answer(200, json.dumps(hub.listing(self.path.removeprefix(tree + "/"))).encode())
        elif not self.path.startswith(resolve):
            self.answer(401, b"Invalid username or password.")
        elif hub.gate and authorization != f"Bearer {hub.gate}":
            self.answer(401, b"Restricted.", X_Error_Code="GatedRepo")
        elif is_large(name):
            self.answer(302, b"Found.", Location=f"{hub.cdn_url}/{name}")
        else:
            self.answer(200, hub.files[name])

    def send_large(self, content: bytes, fault: str) -> None:
        if fault == "busy":
            return self.answer(503, b"Try later.")
        if fault == "circle":
            return self.answer(302, Location=self.path)
        changed = {"damage": content[:-1] + b"?", "excess": content + b"more"}
        body = changed.get(fault, content)
        status, headers = 200, {}
        if self.headers["Range"] and fault != "no range":
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content_Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        sent = body[: len(body) // 2] if fault in ("cut", "stall") else body
        self.answer(status, sent, Content_Length=str(len(body)), **headers)
        if fault == "stall":
            self.hub.stalled.set()
            self.hub.released.wait(PATIENCE)
