"""A model's file is truncated or overwritten while a command has it mapped."""

import os
import shutil
import signal
import time
from pathlib import Path

from harness import PATIENCE, Argument, ModelTest

LINE = b'{"prompt": "Oak", "max_tokens": 3, "temperature": 0}\n'
CAUSE = "the file was truncated or overwritten while in use"


def truncate(path: Path) -> None:
    os.truncate(path, 0)


def overwrite(path: Path) -> None:
    """Keeps the size, so that no access faults."""
    with path.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))


class Overwrite(ModelTest):
    def test_a_running_command_ends_with_the_cause(self) -> None:
        short = ("--json", "--max-tokens", 3)
        cases: list[tuple[str, tuple[Argument, ...]]] = [
            ("live.dw", ("batch", "live.dw", "-")),
            ("live.dw", ("run", "live.dw", *short)),
            ("live.dw", ("run", self.model, "--draft", "live.dw", *short)),
            ("copy/model.safetensors", ("batch", "copy", "-", "--float")),
        ]
        for file, command in cases:
            for change in (truncate, overwrite):
                with self.subTest(command=command, change=change):
                    shutil.copy(self.model, self.home / "live.dw")
                    shutil.copytree(self.folder, self.home / "copy", dirs_exist_ok=True)
                    process = self.start(*command)
                    self.exchange(process, LINE)
                    change(self.home / file)
                    self.assert_fails(self.finish(process, LINE), f"{file}: {CAUSE}")

    def test_a_fault_in_the_middle_of_a_step_ends_with_the_cause(self) -> None:
        live = Path(shutil.copy(self.model, self.home / "live.dw"))
        process = self.start("bench", live, "--repeat", 1000, "--generate", 2000, "--prompt", 0)
        assert process.stderr
        self.assertIn(b"Timing", process.stderr.readline())
        truncate(live)
        self.assert_fails(self.finish(process), CAUSE)

    def test_a_fault_is_named_even_if_the_file_has_lost_its_name(self) -> None:
        live = Path(shutil.copy(self.model, self.home / "live.dw"))
        process = self.start("batch", live, "-")
        self.exchange(process, LINE)
        truncate(live.rename(self.home / "moved.dw"))
        self.assert_fails(self.finish(process, LINE), "can no longer be read")

    def test_a_rename_over_the_model_does_no_harm(self) -> None:
        live = Path(shutil.copy(self.model, self.home / "live.dw"))
        process = self.start("batch", live, "-")
        first = self.exchange(process, LINE)
        self.write("new.dw", b"another model").replace(live)
        self.assertEqual(self.exchange(process, LINE)["logits_hash"], first["logits_hash"])
        process.send_signal(signal.SIGBUS)  # With another cause, the signal is not swallowed.
        self.assertNotEqual(process.wait(PATIENCE), 0)

    def test_quantizing_leaves_no_output_and_no_entry(self) -> None:
        for command in (("quantize", "copy", "out.dw"), ("info", "copy")):
            for change in (truncate, overwrite):
                with self.subTest(command=command, change=change):
                    shutil.copytree(self.folder, self.home / "copy", dirs_exist_ok=True)
                    process, drain = self.start_blocked("stderr", *command)
                    while process.poll() is None and not any(self.home.rglob("*.work")):
                        time.sleep(0.01)
                    change(self.home / "copy/model.safetensors")
                    self.assertIn(CAUSE, drain().decode())
                    self.assertEqual(process.wait(PATIENCE), 1)
                    self.assertEqual([*self.home.rglob("*.dw"), *self.home.rglob("*.partial")], [])
                    for work in self.home.rglob("*.work"):
                        work.unlink()
