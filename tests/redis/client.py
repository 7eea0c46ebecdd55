"""A drywood Redis store in a process of its own, as driver.cpp serves it."""

import os
import random
import re
import subprocess
import tempfile
import unittest
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from servers import PATIENCE, wait_until

T = TypeVar("T")
RESULT_HEADER = (Path(__file__).parents[2] / "include/drywood/result.hpp").read_text()
ERROR_CODES = re.findall(r"^  (\w+),", RESULT_HEADER, re.MULTILINE)


@dataclass
class Outcome:
    code: str = "ok"
    message: str = ""
    values: dict[str, bytes] = field(default_factory=dict)  # In the order of their arrival.


def pages(count: int, size: int = 100, seed: int = 0) -> dict[str, bytes]:
    source = random.Random(seed)
    return {source.randbytes(32).hex(): source.randbytes(size) for _ in range(count)}


class Store(AbstractContextManager["Store"]):
    def __init__(self, *arguments: str) -> None:
        pipe = subprocess.PIPE
        command = [os.environ["REDIS_DRIVER"], *arguments]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.opened = self.read([])
        self.description = self.output.readline().decode().strip()

    def __exit__(self, *_: object) -> None:
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.kill()
        assert self.process.returncode == 0, self.process.returncode

    def read(self, names: list[str]) -> Outcome:
        outcome = Outcome()
        while (words := self.output.readline().decode().strip().split(" ", 2))[0].isdigit():
            name = names[int(words[0])]
            assert name not in outcome.values, "a value came twice"
            outcome.values[name] = self.output.read(int(words[1]))
        if words != ["ok"]:
            assert words[0] == "error", f"the driver ended with {self.process.wait()}"
            outcome.code, outcome.message = ERROR_CODES[int(words[1])], words[2]
        return outcome

    def call(
        self, verb: str, entries: dict[str, bytes], max_bytes: int = 0, stop_ms: int = -1
    ) -> Outcome:
        self.input.write(f"{verb} {len(entries)} {max_bytes} {stop_ms}\n".encode())
        for name, value in entries.items():
            self.input.write(f"{name} {len(value)}\n".encode() + value)
        self.input.flush()
        return self.read(list(entries))

    def put(self, entries: dict[str, bytes], stop_ms: int = -1) -> Outcome:
        return self.call("put", entries, 0, stop_ms)

    def get(self, names: Iterable[str], max_bytes: int = 1 << 20, stop_ms: int = -1) -> Outcome:
        return self.call("get", dict.fromkeys(names, b""), max_bytes, stop_ms)

    def find(self, names: Iterable[str]) -> Outcome:
        return self.call("find", dict.fromkeys(names, b""))


class StoreTest(unittest.TestCase):
    def keep(self, thing: AbstractContextManager[T]) -> T:
        self.addCleanup(thing.__exit__, None, None, None)
        return thing.__enter__()

    def folder(self) -> Path:
        return Path(self.keep(tempfile.TemporaryDirectory()))

    def open(self, *arguments: str) -> Store:
        store = self.keep(Store(*arguments))
        self.assert_ok(store.opened)
        return store

    def assert_ok(self, outcome: Outcome, values: dict[str, bytes] | None = None) -> None:
        self.assertEqual((outcome.code, outcome.message), ("ok", ""))
        self.assertTrue(outcome.values == (values or {}), f"{len(outcome.values)} values came")

    def assert_fails(self, outcome: Outcome, code: str, words: str) -> None:
        self.assertEqual(outcome.code, code, outcome.message)
        self.assertIn(words, outcome.message)

    def assert_works(self, store: Store, entries: dict[str, bytes]) -> None:
        self.assert_ok(store.put(entries))
        self.assert_ok(store.find(entries), dict.fromkeys(entries, b""))
        self.assert_ok(store.get(entries), entries)

    def await_recovery(self, call: Callable[[], Outcome]) -> None:
        wait_until(lambda: call().code == "ok", "the store's recovery")
