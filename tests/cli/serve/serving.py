"""Starts `drywood serve` on a tiny model, and talks to it with Python's own HTTP client."""

import http.client
import json
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import DRYWOOD, PATIENCE, Argument, CommandTest
from servers import HOST, wait_until

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
CONTEXT = 65536
# The tiny model is so fast that its text would come in one piece, and an endless reply would burn.
SLOWLY = ("--duty", "0.05")

TOOL_TEMPLATE = Path(__file__).parents[2] / "tools" / "template.jinja"
# Its schema allows only short calls, so random weights soon finish one.
LAMP: dict[str, Any] = {
    "name": "lamp",
    "description": "Switches a lamp",
    "parameters": {
        "type": "object",
        "properties": {"on": {"type": "boolean"}, "room": {"enum": ["hall", "attic"]}},
        "required": ["on", "room"],
    },
}

Headers = dict[str, str]


def ask(content: str = "Does dry wood burn?", **fields: Any) -> dict[str, Any]:
    """The body of a chat request, by default seeded and 40 tokens long."""
    messages = [{"role": "user", "content": content}]
    usual = {"max_tokens": 40, "ignore_eos": True, "temperature": 1, "seed": 7}
    return {"messages": messages} | usual | fields


def endless(content: str = "Go on", **fields: Any) -> dict[str, Any]:
    return ask(content, **({"max_tokens": None, "seed": None, "stream": True} | fields))


def upstream(port: int, model: str = "tiny") -> tuple[str, str]:
    return "--upstream", f"{model}=http://127.0.0.1:{port}"


@dataclass
class Event:
    id: str | None
    data: str

    @property
    def chunk(self) -> Any:
        return {} if self.data == "[DONE]" else json.loads(self.data)

    @property
    def text(self) -> str:
        choices = self.chunk.get("choices", [])
        return "".join(c["text"] if "text" in c else c["delta"].get("content", "") for c in choices)


def text_of(events: list[Event]) -> str:
    return "".join(event.text for event in events)


def content_of(answer: Any) -> str:
    return answer["choices"][0]["message"]["content"]


class Call:
    """A request that has been sent. The response is read on demand."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self.connection = connection
        self.received: http.client.HTTPResponse | None = None

    @property
    def response(self) -> http.client.HTTPResponse:
        self.received = self.received or self.connection.getresponse()
        return self.received

    def close(self) -> None:
        if self.received:
            self.received.close()
        self.connection.close()

    def outcome(self) -> tuple[int, Any]:
        with closing(self):
            return self.response.status, json.load(self.response)

    def events(self) -> Iterator[Event]:
        """The whole ones, until the stream ends or is cut."""
        assert self.response.status == 200, self.outcome()
        fields: dict[str, str] = {}
        with suppress(http.client.IncompleteRead, ConnectionError):
            while line := self.response.readline():
                if line == b"\n":
                    yield Event(fields.get("id"), fields["data"])
                    fields = {}
                else:
                    name, _, value = (
                        line.decode(errors="replace").removesuffix("\n").partition(": ")
                    )
                    fields[name] = value


@dataclass
class Client:
    port: int
    headers: Headers = field(default_factory=dict)
    host: str = HOST
    tls: ssl.SSLContext | None = None

    def send(self, method: str, path: str, body: Any = None, headers: Any = None) -> Call:
        if self.tls:
            link = http.client.HTTPSConnection(
                self.host, self.port, timeout=PATIENCE, context=self.tls
            )
        else:
            link = http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        link.request(method, path, data, self.headers | (headers or {}))
        return Call(link)

    def get(self, path: str) -> tuple[int, Any]:
        return self.send("GET", path).outcome()

    def post(self, body: Any, headers: Any = None, path: str = CHAT) -> tuple[int, Any]:
        return self.send("POST", path, body, headers).outcome()

    def answer(self, body: Any, headers: Any = None, path: str = CHAT) -> Any:
        status, answer = self.post(body, headers, path)
        assert status == 200, answer
        return answer

    def stream(self, body: Any, headers: Any = None, path: str = CHAT) -> list[Event]:
        with closing(self.send("POST", path, body, headers)) as call:
            return list(call.events())

    def event_by_event(self, body: Any, headers: Any = None, path: str = CHAT) -> list[Event]:
        """Reads a stream, and cuts the connection after each event."""
        events: list[Event] = []
        while not events or events[-1].data != "[DONE]":
            last = {"Last-Event-ID": events[-1].id} if events else {}
            with closing(self.send("POST", path, body, (headers or {}) | last)) as call:
                events.append(next(call.events()))
            assert events[-1].id, events[-1]
        return events

    def metrics(self) -> str:
        with closing(self.send("GET", "/metrics")) as call:
            assert call.response.status == 200
            return call.response.read().decode()

    def metric(self, name: str, label: str = "") -> float:
        """The sum of the samples that have `label`."""
        samples = [line.rsplit(" ", 1) for line in self.metrics().splitlines()]
        return sum(
            float(value)
            for sample, value in samples
            if sample.partition("{")[0] == f"drywood_{name}" and label in sample
        )

    def await_metric(self, name: str, value: float) -> None:
        wait_until(lambda: self.metric(name) == value, f"{name} = {value}")

    def connect(self) -> socket.socket:
        return socket.create_connection((self.host, self.port), PATIENCE)


class Server(Client):
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self.process, self.log, self.killed = process, log, False
        assert process.stdout
        line = process.stdout.readline()
        assert line, log.read_text()
        self.url: str = json.loads(line)["url"]
        host, port = self.url.removeprefix("http://").rsplit(":", 1)
        super().__init__(int(port), host=host)

    def kill(self) -> None:
        self.killed = True
        self.process.kill()
        self.process.wait()


class ServerTest(CommandTest):
    """Has a tiny model with a long context as `model`, and one with other weights as `other`."""

    model: Path
    other: Path
    context = CONTEXT

    @classmethod
    def setUpClass(cls) -> None:
        shared = Path(tempfile.mkdtemp(prefix="drywood-serve-"))
        cls.addClassCleanup(shutil.rmtree, shared)
        folder, cls.model, cls.other = shared / "tiny", shared / "tiny.dw", shared / "other.dw"
        subprocess.run([os.environ["MAKE_TINY_MODEL"], folder], check=True)
        config = json.loads((folder / "config.json").read_text())
        config["max_position_embeddings"] = CONTEXT
        (folder / "config.json").write_text(json.dumps(config))
        for path, bits in ((cls.model, "4"), (cls.other, "8")):
            command = [DRYWOOD, "quantize", folder, path, "--bits", bits, "--effort=fast"]
            subprocess.run(command, check=True, capture_output=True)

    def serve(self, *arguments: Argument, **options: Any) -> Server:
        """Unless it is killed, it must end well at the end of the test."""
        usual = {"--port": 0, "--threads": 1, "--drain-timeout": 0, "--context": self.context}
        flags = [word for pair in usual.items() if pair[0] not in arguments for word in pair]
        descriptor, log = tempfile.mkstemp(dir=self.home)
        process = self.start("serve", *arguments, *flags, "--json", stderr=descriptor, **options)
        os.close(descriptor)
        server = Server(process, Path(log))
        self.addCleanup(self.stop, server)
        return server

    def stop(self, server: Server) -> None:
        if not server.killed:
            server.process.terminate()
            self.assertEqual(server.process.wait(PATIENCE), 0, server.log.read_text())

    def begin(self, client: Client, body: Any, headers: Any = None) -> Call:
        call = client.send("POST", CHAT, body, headers)
        self.addCleanup(call.close)
        return call

    def alone(self, body: dict[str, Any], model: Path | None = None) -> Any:
        """What `drywood batch` answers, with no server. Its reply ends at EOS."""
        line = {name: value for name, value in body.items() if name not in ("ignore_eos", "stream")}
        return self.record("batch", model or self.model, "-", stdin=json.dumps(line).encode())

    def assert_error(
        self, outcome: tuple[int, Any], status: int, code: str | None, words: str = ""
    ) -> None:
        self.assertEqual(outcome[0], status, outcome)
        error = outcome[1]["error"]
        self.assertEqual(list(error), ["message", "type", "param", "code"])
        self.assertEqual(error["code"], code, error)
        self.assertIn(words, error["message"])

    def assert_whole(self, events: list[Event], text: str) -> None:
        """They are one stream's, with no gap or repeat, and spell `text`."""
        self.assertEqual(events[-1].data, "[DONE]")
        self.assertEqual(text_of(events), text)
        name, first = str(events[0].id).rsplit(":", 1)
        ids = [f"{name}:{int(first) + index}" for index in range(len(events))]
        self.assertEqual([event.id for event in events], ids)
