#!/usr/bin/env python3
"""Sets ill-behaved clients on a gateway and its replica, on loopback, and prints a JSON report.

Fails if a server ends, a text or status is wrong, or /health goes unanswered. Time during which the
processes are suspended, as by Ctrl-Z, does not count.
"""

import argparse
import json
import random
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from clients import MAX_BODY, Visitor, fetch, known_answers

# Short, so that the run reaches the state in which as much is forgotten as is learnt.
LIMITS = f"--grace 1 --keep 20 --client-timeout 20 --drain-timeout 1 --max-body {MAX_BODY}"
AFTERMATH = 5  # Seconds after a suspension in which the timeouts that it caused still show.
SPANS = 10


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        self.process = process
        self.port = int(json.loads(process.stdout.readline())["url"].rsplit(":", 1)[1])
        self.health_ms: list[float] = []
        self.resident_mb: list[float] = []
        self.idle_descriptors = self.descriptors()

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def sample(self) -> str:
        start = time.monotonic()
        status, body = fetch(self.port, "GET", "/health")
        assert status == 200, body
        self.health_ms.append(1000 * (time.monotonic() - start))
        resident = Path(f"/proc/{self.process.pid}/status").read_text().split("VmRSS:")[1]
        self.resident_mb.append(int(resident.split()[0]) * 1024 / 1e6)
        return "health"

    def unfinished(self) -> bool:
        return b"\ndrywood_unfinished_requests 0\n" not in fetch(self.port, "GET", "/metrics")[1]

    def report(self) -> dict[str, object]:
        size = max(len(self.resident_mb) // SPANS, 1)
        spans = [self.resident_mb[at : at + size] for at in range(0, size * SPANS, size)]
        return {
            "resident_mb": [round(statistics.median(span), 1) for span in spans if span],
            "health_ms_median": round(statistics.median(self.health_ms), 1),
            "descriptors_left": self.descriptors() - self.idle_descriptors,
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
        self.woken = float("-inf")
        signal.signal(signal.SIGCONT, lambda *_: setattr(self, "woken", time.monotonic()))

    def attempt(self, act: Callable[[], str]) -> None:
        start = time.monotonic()
        try:
            name = act()
        except Exception as error:  # noqa: BLE001
            time.sleep(1)  # For the main thread to see the signal.
            if start > self.woken + AFTERMATH or "text differs" in str(error):
                return self.failures.append(repr(error))
            name = "timed_out_by_suspension"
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
    elapsed = slowest = 0.0
    try:
        while elapsed < options.seconds and not tally.failures:
            start = time.monotonic()
            for server in servers:
                tally.attempt(server.sample)
            waited = time.monotonic() - start
            time.sleep(0.2)
            if tally.woken < start:
                elapsed += time.monotonic() - start
                slowest = max(slowest, waited)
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
        "seconds": round(elapsed, 1),
        "done": tally.done,
        "failures": tally.failures,
        "health_ms_slowest": round(1000 * slowest, 1),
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
