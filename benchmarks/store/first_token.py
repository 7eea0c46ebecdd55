"""Time to the first token after a stored prefix, against computing it. See docs/performance.md.

Each run is a new process with the default settings, and must give the answer of a run without a
store. Such runs alternate with the cases. Cases that cross a link need root.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/redis"))

from links import Hosts, inside, running
from servers import Server

WORDS = "the dry wood of an old oak will burn long and hot when it is cut in spring"
QUESTION = " Why does dry wood burn better?"

# What goes before the command, and what after it.
Setting = tuple[list[str], list[str]]


class Bench:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self.stack = options, stack
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # These words are a token each in common vocabularies; the result has the true count.
        words = random.Random(1).choices(WORDS.split(), k=options.prefix)
        self.prefix = "".join(" " + word for word in words)
        self.secret = self.home / "secret"
        self.secret.write_text("a secret for the benchmark")
        self.server = stack.enter_context(Server())
        self.sealed = ["--store", self.server.url + "/1", "--store-secret-file", str(self.secret)]
        self.folder = ["--store", str(self.home / "pages")]
        self.call("warm", self.prefix, ([], [*self.folder, "--store", self.server.url]))
        if "sealed" in options.cases:
            self.call("warm", self.prefix, ([], self.sealed))
        keys = self.server.keys()
        self.values = {key: self.server.call("GET", key) for key in keys}
        self.hosts: Hosts | None = None

    def call(self, command: str, prompt: str, setting: Setting, *flags: str) -> Any:
        options = self.options
        line = [options.drywood, command, options.model, "--raw", "--prompt-file", "-", "--json"]
        line += [
            "--threads",
            str(options.threads),
            *(["--isa", options.isa] if options.isa else []),
        ]
        line = [*setting[0], *line, *flags, *setting[1]]
        done = subprocess.run(line, input=prompt, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return json.loads(done.stdout)

    def ask(self, setting: Setting) -> Any:
        start = time.perf_counter()
        found = self.call("run", self.prefix + QUESTION, setting, "--max-tokens=4", "--seed=1")
        return found | found["ms"] | {"process": (time.perf_counter() - start) * 1000}

    @contextmanager
    def local(
        self, change: Callable[[bytes], bytes] | None, *settings: str, stalled: bool = False
    ) -> Iterator[Setting]:
        """A fresh server on loopback, with the changed values or with none."""
        with Server(*settings) as server:
            for key, value in self.values.items():
                if change:
                    server.call("SET", key, change(value))
            if stalled:
                server.stall()
            yield [], ["--store", server.url]

    @contextmanager
    def remote(
        self, link: Callable[[Hosts], AbstractContextManager[str]], kill_after: float | None = None
    ) -> Iterator[Setting]:
        """A server at the far end of a link, with all the values."""
        self.hosts = self.hosts or Hosts(self.stack)
        self.server.call("SAVE")
        redis = ["redis-server", "--protected-mode", "no", "--dir", str(self.server.folder)]
        with (
            link(self.hosts) as address,
            running(*inside(self.hosts.server), *redis, "--save", "") as server,
        ):
            assert server.stdout
            if not any(b"Ready to accept" in line for line in server.stdout):
                sys.exit("redis-server did not start")
            if kill_after:
                threading.Timer(kill_after, server.kill).start()
            yield inside(self.hosts.client), ["--store", f"redis://{address}"]


def flip(value: bytes) -> bytes:
    return value[:-1] + bytes([value[-1] ^ 1])


def shaped(hosts: Hosts) -> AbstractContextManager[str]:
    return hosts.shaped("200mbit")


CASES: dict[str, Callable[[Bench], AbstractContextManager[Setting]]] = {
    "folder": lambda bench: nullcontext(([], bench.folder)),
    "redis": lambda bench: nullcontext(([], ["--store", bench.server.url])),
    "sealed": lambda bench: nullcontext(([], bench.sealed)),
    "empty": lambda bench: bench.local(None),
    "full": lambda bench: bench.local(None, "--maxmemory", "1"),
    "stalled": lambda bench: bench.local(bytes, stalled=True),
    "flipped": lambda bench: bench.local(flip),
    "truncated": lambda bench: bench.local(lambda value: value[:-1]),
}
LINK_CASES: dict[str, Callable[[Bench], AbstractContextManager[Setting]]] = {
    "200mbit": lambda bench: bench.remote(shaped),
    "killed": lambda bench: bench.remote(shaped, kill_after=0.5),
    "delay": lambda bench: bench.remote(lambda hosts: hosts.lossy(0.04, 0.02, 0)),
    "loss": lambda bench: bench.remote(lambda hosts: hosts.lossy(0.04, 0.02, 0.05)),
}


def measure(bench: Bench, names: Sequence[str]) -> dict[str, list[Any]]:
    """A run's `ratio` is against the mean of the computing runs just before and after it."""
    computed = [bench.ask(([], []))]
    results: dict[str, list[Any]] = {name: [] for name in names}
    for _ in range(bench.options.rounds):
        for name, runs in results.items():
            with (CASES | LINK_CASES)[name](bench) as setting:
                run = bench.ask(setting)
            for field in ("text", "tokens", "logits_hash"):
                if run[field] != computed[0][field]:
                    sys.exit(f"{name}: the answer differs in {field}")
            computed.append(bench.ask(([], [])))
            base = statistics.mean(other["first_token"] for other in computed[-2:])
            runs.append(run | {"ratio": run["first_token"] / base})
            print(f"{name}: {run['first_token']:.0f} ms against {base:.0f}", file=sys.stderr)
    usual = statistics.median(run["first_token"] for run in computed)
    return {"compute": [run | {"ratio": run["first_token"] / usual} for run in computed]} | results


def report(results: dict[str, list[Any]]) -> None:
    print(f"{results['compute'][0]['prompt_tokens']} tokens in the prompt; medians, times in ms")
    columns = ("first_token", "io", "process", "cached_tokens")
    print(f"{'case':10}", *(f"{name:>13}" for name in columns), " of computing (least, most)")
    for name, runs in results.items():
        cells = (f"{statistics.median(run[column] for run in runs):13.0f}" for column in columns)
        ratios = [run["ratio"] for run in runs]
        spread = f"({min(ratios):.3f}, {max(ratios):.3f})"
        print(f"{name:10}", *cells, f"{statistics.median(ratios):13.3f}", spread)


def main() -> None:
    every = [*CASES, *LINK_CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drywood", default="build/drywood")
    parser.add_argument("--model", required=True)
    parser.add_argument("--prefix", type=int, default=2048, help="tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--isa", help="the default is the CPU's best")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=every, default=every)
    options = parser.parse_args()
    if os.geteuid() != 0 and set(options.cases) & set(LINK_CASES):
        print("Skipped, since they need root:", *LINK_CASES, file=sys.stderr)
        options.cases = [name for name in options.cases if name in CASES]
    with ExitStack() as stack:
        report(measure(Bench(options, stack), options.cases))


if __name__ == "__main__":
    main()
