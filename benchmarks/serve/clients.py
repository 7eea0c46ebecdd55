"""The ways in which the clients of soak.py behave. Each checks what it is sent."""

import http.client
import json
import random
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

HOST, CHAT = "127.0.0.1", "/v1/chat/completions"
MAX_BODY = 100_000
PATIENCE = 120


def fetch(port: int, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as link:
        link.request(method, path, body)
        response = link.getresponse()
        return response.status, response.read()


def question(number: int, **fields: object) -> bytes:
    messages = [{"role": "user", "content": f"Tell me of tree number {number}."}]
    usual = {"max_tokens": 48, "ignore_eos": True, "temperature": 1, "seed": number}
    return json.dumps({"messages": messages} | usual | fields).encode()


def whole_text(port: int, body: bytes) -> str:
    status, answer = fetch(port, "POST", CHAT, body)
    assert status == 200, answer
    return str(json.loads(answer)["choices"][0]["message"]["content"])


def known_answers(port: int) -> list[str]:
    return [whole_text(port, question(number)) for number in range(16)]


def events(response: http.client.HTTPResponse) -> Iterator[tuple[str, str | None]]:
    """The id and the text of each. The last has no text."""
    name = ""
    for line in response:
        if line.startswith(b"id: "):
            name = line[4:].decode().strip()
        elif line == b"data: [DONE]\n":
            yield name, None
        elif line.startswith(b"data: "):
            chunk = json.loads(line[6:])
            assert "choices" in chunk, chunk
            yield name, chunk["choices"][0]["delta"].get("content", "")


class Visitor:
    def __init__(self, port: int, answers: list[str], chance: random.Random, pause: float) -> None:
        self.port, self.answers, self.chance, self.pause = port, answers, chance, pause

    def act(self) -> str:
        orderly = (self.whole, self.fresh, self.resume, self.read_slowly)
        unruly = (self.abandon, self.break_off, self.malformed, self.oversized)
        way = self.chance.choice(orderly + unruly)
        way(self.chance.randrange(len(self.answers)))
        return way.__name__

    def check(self, number: int, text: str) -> None:
        assert text == self.answers[number], f"the text differs for question {number}"

    @contextmanager
    def link(self) -> Iterator[socket.socket]:
        """With a small window. Half of them end with a reset."""
        with socket.socket() as link:
            link.settimeout(PATIENCE)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
            reset = struct.pack("ii", self.chance.randrange(2), 0)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
            link.connect((HOST, self.port))
            yield link

    @staticmethod
    def request(body: bytes, last: str = "") -> bytes:
        head = f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
        return (head + (f"Last-Event-ID: {last}\r\n" if last else "") + "\r\n").encode() + body

    @contextmanager
    def stream(self, body: bytes, last: str = "") -> Iterator[Iterator[tuple[str, str | None]]]:
        with self.link() as link, http.client.HTTPResponse(link) as response:
            link.sendall(self.request(body, last))
            response.begin()
            assert response.status == 200, response.read()
            yield events(response)

    def whole(self, number: int) -> None:
        self.check(number, whole_text(self.port, question(number)))

    def fresh(self, _: int) -> None:
        """A prompt that nobody has sent, so that the caches keep turning over."""
        content = self.chance.randbytes(100).hex()
        assert whole_text(self.port, question(0, messages=[{"role": "user", "content": content}]))

    def resume(self, number: int) -> None:
        text, last = "", ""
        while True:
            with self.stream(question(number, stream=True), last) as stream:
                for _ in range(self.chance.randint(1, 20)):
                    last, piece = next(stream)
                    if piece is None:
                        return self.check(number, text)
                    text += piece

    def read_slowly(self, number: int) -> None:
        pieces = []
        with self.stream(question(number, stream=True)) as stream:
            for _, piece in stream:
                pieces.append(piece or "")
                time.sleep(self.pause / 10)
        self.check(number, "".join(pieces))

    def abandon(self, number: int) -> None:
        """Reads nothing of a long answer, and leaves."""
        body = question(number, seed=None, max_tokens=200, stream=self.chance.random() < 0.5)
        with self.link() as link:
            link.sendall(self.request(body))
            time.sleep(self.chance.choice((0, 2 * self.pause)))

    def break_off(self, number: int) -> None:
        """Stops in the middle of its request."""
        request = self.request(question(number))
        with self.link() as link:
            link.sendall(request[: self.chance.randrange(len(request))])
            time.sleep(self.chance.uniform(0, 2 * self.pause))

    def malformed(self, number: int) -> None:
        valid = question(number)
        cut = valid[: self.chance.randrange(len(valid))]
        wrong = (cut, cut + b"\xff", b"[" * 50_000, question(number, n=0), question(number, stop=1))
        status, answer = fetch(self.port, "POST", CHAT, self.chance.choice(wrong))
        assert status == 400 and json.loads(answer)["error"]["message"], answer

    def oversized(self, _: int) -> None:
        status, answer = fetch(self.port, "POST", CHAT, bytes(MAX_BODY + 1))
        assert status == 413, answer
