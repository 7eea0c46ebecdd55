#!/usr/bin/env python3
"""Compares the rate of streamed answers from `drywood serve` with that of the library alone.

The library runs in `drywood batch`. The two get the same requests in turns, and must give the same
text. A share is the median of the rounds' ratios. The client shares the machine with the server.
"""

import argparse
import json
import selectors
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from clients import CHAT, HOST

Process = subprocess.Popen[bytes]
Request = dict[str, object]


@contextmanager
def running(*command: str) -> Iterator[Process]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        try:
            yield process
        finally:
            process.terminate()


def in_library(batch: Process, requests: list[Request]) -> tuple[float, list[str]]:
    assert batch.stdin and batch.stdout
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    start = time.perf_counter()
    batch.stdin.write(lines)
    batch.stdin.flush()
    answers = [batch.stdout.readline() for _ in requests]
    return time.perf_counter() - start, [json.loads(answer)["text"] for answer in answers]


def streamed_text(response: bytes) -> str:
    chunks = [json.loads(line[6:]) for line in response.split(b"\n") if line.startswith(b"data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


def over_http(port: int, requests: list[Request]) -> tuple[float, list[str]]:
    """Reads each event as it comes, but parses them only after the clock has stopped."""
    responses = [bytearray() for _ in requests]
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        links = [stack.enter_context(socket.create_connection((HOST, port))) for _ in requests]
        start = time.perf_counter()
        for link, request, response in zip(links, requests, responses, strict=True):
            body = json.dumps(request | {"stream": True})
            head = f"Host: {HOST}\r\nConnection: close\r\nContent-Length: {len(body)}"
            link.sendall(f"POST {CHAT} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            selector.register(link, selectors.EVENT_READ, (link, response))
        while selector.get_map():
            for key, _ in selector.select():
                link, response = key.data
                response += (part := link.recv(65536))
                if not part or b"data: [DONE]" in part:
                    selector.unregister(link)
        return time.perf_counter() - start, [streamed_text(bytes(each)) for each in responses]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drywood")
    parser.add_argument("model")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    settings = [options.model, "--draft", "off", "--json"]
    usual = {"max_tokens": options.tokens, "ignore_eos": True, "temperature": 0}
    numbers = count(1)
    with (
        running(options.drywood, "batch", *settings, "-") as batch,
        running(options.drywood, "serve", *settings, "--port", "0") as server,
    ):
        assert server.stdout
        port = int(json.loads(server.stdout.readline())["url"].rsplit(":", 1)[1])
        for streams in options.streams:
            times = []
            for turn in range(1 + options.rounds):  # The first only warms up.
                requests: list[Request] = [
                    {"messages": [{"role": "user", "content": f"Story {next(numbers)}:"}], **usual}
                    for _ in range(streams)
                ]
                if turn % 2:
                    library, http = in_library(batch, requests), over_http(port, requests)
                else:
                    http, library = over_http(port, requests), in_library(batch, requests)
                assert library[1] == http[1], "the texts differ"
                times.append((library[0], http[0]))
            shares = sorted(library / http for library, http in times[1:])
            rate = streams * options.tokens / statistics.median(each[0] for each in times[1:])
            print(
                f"{streams} at once: {rate:.0f} tokens a second in the library; HTTP keeps "
                f"{statistics.median(shares):.1%} ({shares[0]:.1%} to {shares[-1]:.1%})",
                flush=True,
            )


if __name__ == "__main__":
    main()
