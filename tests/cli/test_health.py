"""The flags for heat and integrity, against a mock tree of sensors."""

import json
import shutil
import struct
from typing import Any

from harness import Argument, ModelTest, without_cuts

ASK = ("Hello", "--max-tokens", 40, "--seed", 1, "--threads", 1)
LOAD = ("--threads", 1, "--repeat", 1, "--context", 128, "--count", 4, "--prompt", 8)


class Health(ModelTest):
    def board(self, temperature: bytes, flags: bytes) -> tuple[Argument, ...]:
        self.write("sys/class/thermal/thermal_zone0/temp", temperature)
        self.write("sys/devices/platform/soc/soc:firmware/get_throttled", flags)
        return "--sensors", "sys"

    def answer(self, *flags: Argument) -> tuple[Any, str]:
        outcome = self.call("run", self.model, *ASK, "--json", *flags)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        found = json.loads(outcome.stdout)
        return (found["tokens"], found["logits_hash"]), without_cuts(outcome.stderr)

    def test_no_setting_changes_the_text(self) -> None:
        expected, said = self.answer("--checks", "off", "--sensors", ".")
        self.assertEqual(said, "")
        strained = self.board(b"60000\n", b"50005\n")
        found, said = self.answer(*strained, "--checks", "strict", "--max-celsius", 70)
        self.assertEqual(found, expected)
        self.assertEqual([said.count("under-voltage"), said.count("throttling")], [1, 1])
        broken = self.board(b"hot\n", b"")
        found, said = self.answer(*broken, "--duty", 0.5, "--max-celsius", 70)
        self.assertEqual(found, expected)
        self.assertIn("no temperature sensor can be read", said)

    def test_nothing_is_printed_from_a_damaged_file(self) -> None:
        damaged = shutil.copy(self.model, self.home / "bad.dw")
        content = bytearray(damaged.read_bytes())
        (length,) = struct.unpack_from("<Q", content)
        tensors = json.loads(content[8 : 8 + length])
        name = next(name for name in tensors if "down" in name)
        content[8 + length + tensors[name]["data_offsets"][0]] ^= 1
        damaged.write_bytes(content)
        for checks in ("off", "strict"):  # The weights are always checked before their first use.
            self.assert_fails(self.call("run", damaged, *ASK, "--checks", checks), name)
        self.assert_fails(self.call("info", damaged, "--verify"), name)

    def test_the_load_test_logs_heat_and_throttling(self) -> None:
        flags = ("--max-celsius", 90, "--checks", "strict", "--html", "p.html")
        found = self.record("profile", self.model, *LOAD, *self.board(b"82500\n", b"4\n"), *flags)
        health, steps = found["load"]["health"], found["load"]["steps"]
        self.assertEqual(
            {(step["celsius"], step["throttled"], step["under_voltage"]) for step in steps},
            {(82.5, True, False)},
        )
        self.assertLess(steps[0]["duty"], 1)
        keys = ("max_celsius", "throttled_share", "under_voltage_share", "arithmetic_faults")
        self.assertEqual([health[key] for key in keys], [82.5, 1, 0, 0])
        self.assertGreater(health["audited_tokens"], sum(s["generated_tokens"] for s in steps))
        self.assertIn("Cool the board", found["verdict"]["changes"][0]["text"])
        page = (self.home / "p.html").read_text()
        self.assertIn("CPU temperature", page)
        self.assertIn("82.5, throttled", page)

    def test_the_load_test_logs_missing_sensors_as_null(self) -> None:
        load = self.record("profile", self.model, *LOAD, "--sensors", ".")["load"]
        self.assertEqual({step["celsius"] or step["throttled"] for step in load["steps"]}, {None})
        self.assertIsNone(load["health"]["max_celsius"])
        self.assertIsNone(load["health"]["throttled_share"])

    def test_bad_flags(self) -> None:
        for flag, value in (
            ("--duty", 50),
            ("--duty", 0),
            ("--max-celsius", 158),
            ("--max-celsius", "nan"),
            ("--checks", "on"),
            ("--sensors", "missing"),
        ):
            with self.subTest(flag=flag, value=value):
                self.assert_fails(self.call("run", self.model, "Hi", flag, value), flag, 2)
        outcome = self.call("run", self.folder, "Hi", "--float", "--checks", "strict")
        self.assert_fails(outcome, "need a quantized model")
