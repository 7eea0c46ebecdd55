"""Runs the built command in a home of its own, with no network unless a test brings a mock hub."""

import json
import os
import random
import resource
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

DRYWOOD = os.environ["DRYWOOD"]
PATIENCE = 120  # Seconds. Only a hang takes this long.

Argument = str | Path | int
Outcome = subprocess.CompletedProcess[bytes]

# A background job ignores SIGINT, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        self.launcher = [DRYWOOD]
        self.home = Path(tempfile.mkdtemp(prefix="drywood-cli-")).resolve()
        self.addCleanup(shutil.rmtree, self.home)
        kept = ("PATH", "LD_LIBRARY_PATH", "SAN_OPTIONS")
        self.env = {name: value for name, value in os.environ.items() if name.endswith(kept)}
        self.env.pop("HF_TOKEN_PATH", None)
        self.env.update(HOME=str(self.home), HF_HUB_OFFLINE="1")

    def start(self, *arguments: Argument, **options: Any) -> "subprocess.Popen[bytes]":
        streams: dict[str, Any] = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        process = subprocess.Popen(
            [*self.launcher, *map(str, arguments)],
            env=self.env,
            cwd=self.home,
            **(streams | options),
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process: "subprocess.Popen[bytes]", stdin: bytes = b"") -> Outcome:
        out, err = process.communicate(stdin, timeout=PATIENCE)
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def call(self, *arguments: Argument, stdin: bytes = b"", **options: Any) -> Outcome:
        return self.finish(self.start(*arguments, **options), stdin)

    def output(self, *arguments: Argument, stdin: bytes = b"") -> str:
        outcome = self.call(*arguments, stdin=stdin)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        return outcome.stdout.decode()

    def records(self, *arguments: Argument, stdin: bytes = b"") -> list[Any]:
        lines = self.output(*arguments, "--json", stdin=stdin).split("\n")
        self.assertEqual(lines.pop(), "")
        return [json.loads(line) for line in lines]

    def record(self, *arguments: Argument, stdin: bytes = b"") -> Any:
        (only,) = self.records(*arguments, stdin=stdin)
        return only

    def exchange(self, process: "subprocess.Popen[bytes]", line: bytes) -> Any:
        """Writes a line, keeps stdin open, and waits for one line of JSON."""
        assert process.stdin and process.stdout
        process.stdin.write(line)
        process.stdin.flush()
        self.assertTrue(select.select([process.stdout], [], [], PATIENCE)[0], "no answer")
        return json.loads(process.stdout.readline())

    def start_blocked(
        self, stream: str, *arguments: Argument
    ) -> tuple["subprocess.Popen[bytes]", Callable[[], bytes]]:
        """`stream` is a full pipe, so the command cannot get past its first write to it.

        The function that is returned empties the pipe, and gives all that the command writes there.
        """
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        filling = os.write(writer, bytes(1 << 20))
        os.set_blocking(writer, True)
        process = self.start(*arguments, **{stream: writer})
        os.close(writer)

        def drain() -> bytes:
            with open(reader, "rb") as pipe:
                return pipe.read()[filling:]

        return process, drain

    def interrupt(self, stream: str, *arguments: Argument, stdin: bytes = b"") -> tuple[int, bytes]:
        """Presses Ctrl-C before the first write to `stream`. Returns the status and what it got."""
        process, drain = self.start_blocked(stream, *arguments)
        assert process.stdin
        with process.stdin:
            process.stdin.write(stdin)
        while process.poll() is None and not catches_sigint(process.pid):
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        written = drain()
        return process.wait(PATIENCE), written

    def assert_fails(self, outcome: Outcome, words: str, status: int = 1) -> None:
        """The cause is the last line of stderr, and there is no result."""
        self.assertEqual(outcome.returncode, status, outcome.stderr)
        self.assertFalse(outcome.stdout)
        cause = outcome.stderr.decode().splitlines()[-1]
        self.assertTrue(cause.startswith("drywood: "), outcome.stderr)
        self.assertIn(words, cause)

    def write(self, name: str, content: bytes) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def adapter(self, name: str, **config: object) -> Path:
        """A LoRA adapter for the down projections of the tiny model."""
        numbers = random.Random(name)
        header, data = {}, b""
        for layer in range(2):
            for part, shape in (("A", (4, 104)), ("B", (72, 4))):
                values = [numbers.uniform(-0.4, 0.4) for _ in range(shape[0] * shape[1])]
                start, data = len(data), data + struct.pack(f"<{len(values)}f", *values)
                key = f"base_model.model.model.layers.{layer}.mlp.down_proj.lora_{part}.weight"
                header[key] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
        text = json.dumps(header).encode()
        self.write(f"{name}/adapter_model.safetensors", struct.pack("<Q", len(text)) + text + data)
        return self.write(f"{name}/adapter_config.json", json.dumps(config).encode()).parent


class ModelTest(CommandTest):
    """Has a tiny random model as `folder`, and quantized as `model`. Tests leave both unchanged."""

    folder: Path
    model: Path

    @classmethod
    def setUpClass(cls) -> None:
        shared = Path(tempfile.mkdtemp(prefix="drywood-cli-"))
        cls.addClassCleanup(shutil.rmtree, shared)
        cls.folder, cls.model = shared / "tiny", shared / "tiny.dw"
        subprocess.run([os.environ["MAKE_TINY_MODEL"], cls.folder], check=True)
        command: list[str | Path] = [DRYWOOD, "quantize", cls.folder, cls.model, "--effort=fast"]
        subprocess.run(command, check=True, capture_output=True)

    def copy_folder(self, name: str = "copy") -> Path:
        return Path(shutil.copytree(self.folder, self.home / name))

    def entries(self) -> list[Path]:
        """The quantized models in the cache."""
        return list(self.home.glob(".cache/drywood/*/*.dw"))


def without_cuts(stderr: bytes) -> str:
    """All but the notes that say why an answer was cut."""
    lines = stderr.decode().splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("The answer was cut"))


def limit_file_size() -> None:
    """Stands in for a full disk in a child process."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def catches_sigint(pid: int) -> bool:
    with open(f"/proc/{pid}/status") as status:
        caught = next(line for line in status if line.startswith("SigCgt"))
    return bool(int(caught.split()[1], 16) >> (signal.SIGINT - 1) & 1)
