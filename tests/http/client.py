"""drywood::http in a process of its own, as driver.cpp serves it."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Record = dict[str, Any]
PATIENCE = 120  # Seconds. Only a hang takes this long.
RESULT_HEADER = (Path(__file__).parents[2] / "include/drywood/result.hpp").read_text()
ERROR_CODES = re.findall(r"^  (\w+),", RESULT_HEADER, re.MULTILINE)
FINISHES = ["stop", "length", "cancelled", "error", "repetition"]
HELLO = {"say": "Hello"}


def drive(action: str, urls: list[str], env: dict[str, str] | None = None, **job: Any) -> list[Any]:
    """The outcomes, with their codes and finishes by name."""
    patient = {"timeout": PATIENCE * 1000, "resume_timeout": PATIENCE * 1000}
    kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    output = subprocess.run(
        [os.environ["HTTP_DRIVER"]],
        input=json.dumps({"action": action, "urls": urls} | patient | job).encode(),
        stdout=subprocess.PIPE,
        env=kept | (env or {}),
        timeout=PATIENCE,
        check=True,
    ).stdout
    outcomes = [json.loads(line) for line in output.splitlines()]
    for outcome in outcomes:
        outcome["code"] = "ok" if outcome["code"] is None else ERROR_CODES[outcome["code"]]
        if "finish" in outcome:
            outcome["finish"] = FINISHES[outcome["finish"]]
    return outcomes


def ask(url: str, request: Record = HELLO, **job: Any) -> Any:
    (outcome,) = drive("generate", [url], requests=[request], **job)
    return outcome


def probe(url: str, **job: Any) -> Any:
    (outcome,) = drive("probe", [url], **job)
    return outcome


class HttpTest(unittest.TestCase):
    def keep(self, thing: AbstractContextManager[T]) -> T:
        self.addCleanup(thing.__exit__, None, None, None)
        return thing.__enter__()

    def folder(self) -> Path:
        return Path(self.keep(tempfile.TemporaryDirectory()))

    def cancel_pipe(self) -> Path:
        """A request that names it as `cancel_pipe` is cancelled when it is written to."""
        pipe = self.folder() / "cancel"
        os.mkfifo(pipe)
        return pipe

    def assert_says(self, outcome: Record, text: str) -> None:
        self.assertEqual((outcome["code"], outcome["message"]), ("ok", ""))
        self.assertEqual((outcome["text"], "".join(outcome["pieces"])), (text, text))

    def assert_fails(self, outcome: Record, code: str, words: str) -> None:
        self.assertEqual(outcome["code"], code, outcome["message"])
        self.assertIn(words, outcome["message"])
        self.assertNotIn("\n", outcome["message"])
