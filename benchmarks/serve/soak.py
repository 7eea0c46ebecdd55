#!/usr/bin/env python3
"""Sets ill-behaved clients on a gateway and its replica, on loopback, and prints a JSON report.

Fails if a server ends, a text or status is wrong, or /health goes unanswered. Memory and open
files are given as the median of each tenth of the run.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from clients import MAX_BODY, Visitor, fetch, known_answers

# Short, so that the run reaches the state in which as much is forgotten as is learnt.
LIMITS = f"--grace 1 --keep 20 --client-timeout 20 --drain-timeout 1 --max-body {MAX_BODY}"
SPANS = 10


def by_span(samples: list[float]) -> list[float]:
    bounds = [len(samples) * index // SPANS for index in range(SPANS + 1)]
    spans = [samples[start:end] for start, end in pairwise(bounds)]
    return [round(statistics.median(span), 1) for span in spans if span]


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        self.process = process
        self.port = int(json.loads(process.stdout.readline())["url"].rsplit(":", 1)[1])
        self.health_ms: list[float] = []
        self.resident_mb: list[float] = []
        self.open_files: list[float] = []

    def sample(self) -> str:
        start = time.monotonic()
        status, body = fetch(self.port, "GET", "/health")
        assert status == 200, body
        self.health_ms.append(1000 * (time.monotonic() - start))
        proc = Path(f"/proc/{self.process.pid}")
        self.open_files.append(len(list((proc / "fd").iterdir())))
        resident = (proc / "status").read_text().split("VmRSS:")[1]
        self.resident_mb.append(int(resident.split()[0]) * 1024 / 1e6)
        return "health"

    def unfinished(self) -> bool:
        return b"\ndrywood_unfinished_requests 0\n" not in fetch(self.port, "GET", "/metrics")[1]

    def report(self) -> dict[str, object]:
        waits = sorted(self.health_ms)
        shares = {"median": 0.5, "p99": 0.99, "slowest": 1}
        return {
            "resident_mb": by_span(self.resident_mb),
            "open_files": by_span(self.open_files),
            "health_ms": {
                name: round(waits[math.ceil(share * len(waits)) - 1], 1)
                for name, share in shares.items()
                if waits
            },
        }


@contextmanager
def serving(drywood: str, *arguments: str) -> Iterator[Server]:
    command = [drywood, "serve", *arguments, *LIMITS.split(), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
        if status := process.wait():
            sys.exit(f"a server ended with status {status}")


class Tally:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.done: Counter[str] = Counter()
        self.failures: list[str] = []

    def attempt(self, act: Callable[[], str]) -> None:
        try:
            name = act()
        except Exception as error:  # noqa: BLE001
            self.failures.append(repr(error))
            return
        with self.lock:
            self.done[name] += 1


def soak(servers: list[Server], options: argparse.Namespace) -> dict[str, object]:
    gateway, replica = servers
    answers, tally, over = known_answers(replica.port), Tally(), threading.Event()

    def visit(number: int) -> None:
        chance = random.Random(number)
        visitor = Visitor(servers[number % 4 // 3].port, answers, chance, options.pause)
        while not over.wait(chance.uniform(0, 2 * options.pause)):
            tally.attempt(visitor.act)

    threads = [threading.Thread(target=visit, args=[n]) for n in range(options.clients)]
    for thread in threads:
        thread.start()
    end = time.monotonic() + options.seconds
    try:
        while time.monotonic() < end and not tally.failures:
            for server in servers:
                tally.attempt(server.sample)
            time.sleep(0.2)
    finally:
        over.set()
        for thread in threads:
            thread.join()
    deadline = time.monotonic() + 120
    while any(server.unfinished() for server in servers):
        if time.monotonic() > deadline:
            sys.exit("requests go on with no client")
        time.sleep(0.1)
    return {
        "done": tally.done,
        "failures": tally.failures,
        "gateway": gateway.report(),
        "replica": replica.report(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drywood", help="the command")
    parser.add_argument("model", help="one with a context of 512 tokens or more")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--pause", type=float, default=1, help="mean seconds between requests")
    options = parser.parse_args()
    with ExitStack() as stack:
        engine = (options.model, "--threads", "1", "--context", "512", "--kv-memory", "16M")
        replica = stack.enter_context(serving(options.drywood, *engine))
        upstream = ("--upstream", f"http://127.0.0.1:{replica.port}")
        gateway = stack.enter_context(serving(options.drywood, *upstream))
        report = soak([gateway, replica], options)
        print(json.dumps(report))
    sys.exit(1 if report["failures"] else 0)


if __name__ == "__main__":
    main()
