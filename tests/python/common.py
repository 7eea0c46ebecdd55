"""What the tests of the Python package share."""

import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import drywood
from harness import PATIENCE, ModelTest

ROOT = Path(__file__).resolve().parents[2]
# At the least duty, the tiny model takes many seconds for this.
ENDLESS: dict[str, Any] = {"max_tokens": 2000, "ignore_eos": True}
SEEDED: dict[str, Any] = {"max_tokens": 30, "ignore_eos": True, "temperature": 1}


class PackageTest(ModelTest):
    def setUp(self) -> None:
        super().setUp()
        self.engine = drywood.Engine(self.model, threads=1)
        self.addCleanup(self.engine.close)

    def tiny(self, variant: str, folder: Path | None = None) -> Path:
        folder = folder or self.home / variant
        subprocess.run([os.environ["MAKE_TINY_MODEL"], folder, variant], check=True)
        return folder

    @contextmanager
    def assert_error(self, code: str, words: str = "") -> Iterator[None]:
        with self.assertRaises(drywood.Error) as caught:
            yield
        self.assertEqual(caught.exception.code, code, caught.exception)
        self.assertIn(words, str(caught.exception))

    def wait_until(self, condition: Callable[[], object]) -> None:
        end = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), end)
            time.sleep(0.002)

    def script(self, source: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs it in a new interpreter, with this test's home, and requires success."""
        outcome = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(source), *arguments],
            env=self.env
            | {
                "PYTHONPATH": str(Path(drywood.__file__).parents[1]),
                "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",
            },
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        return outcome
