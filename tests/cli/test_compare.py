"""benchmarks/compare, against a peer whose speeds are known."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from harness import DRYWOOD, ModelTest

SCRIPTS = Path(__file__).resolve().parents[2] / "benchmarks" / "compare"

# Prints llama-batched-bench's table. Its setting gives the two speeds, which grow with each call.
PEER = """#!/bin/sh
echo "$*" >>"$0.calls"
[ $# -eq 16 ] || { echo "unknown flag" >&2; exit 1; }
calls=$(grep -cxF -- "$*" "$0.calls")
echo "|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |"
echo "|-------|--------|------|--------|----------|----------|----------|----------|"
echo "|   512 |      1 |    1 |    513 |    1.000 | $((${15} * calls)).00 | 1.000 | $((${16} * calls)).00 |"
"""


class Compare(ModelTest):
    def compare(self, *flags: str) -> "subprocess.CompletedProcess[str]":
        for folder in "llama", "ik":
            self.write(f"{folder}/llama-batched-bench", PEER.encode()).chmod(0o755)
        self.write("small.gguf", b"GGUF")
        command = [sys.executable, "-B", SCRIPTS / "compare.py", "--drywood", DRYWOOD]
        command += ["--model", self.model, "--gguf", "small.gguf", "--rows", "prefill", "decode"]
        command += ["--threads", "1", "--name", "a<b", "--out", "out/1.7B", *flags]
        return subprocess.run(
            command, cwd=self.home, env=self.env, capture_output=True, text=True, check=False
        )

    def rows(self, *flags: str) -> Any:
        outcome = self.compare(*flags)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        return json.loads((self.home / "out/1.7B.json").read_text())[0]["rows"]

    def test_each_row_is_against_the_best_setting_of_the_fastest_peer(self) -> None:
        settings = [f"--ik-setting={flags}" for flags in ("100 5", "50 10", "broken")]
        rows = self.rows("--ik=ik", *settings, "--llama=llama", "--llama-setting=20 12")
        prefill, decode = rows["prefill"], rows["decode"]
        ik = prefill["programs"]["ik_llama.cpp"]
        self.assertEqual((ik["samples"], ik["median"], ik["spread"]), ([100, 200, 300], 200, 1))
        self.assertEqual(prefill["programs"]["llama.cpp"]["samples"], [20])
        self.assertEqual(decode["programs"]["ik_llama.cpp"]["setting"], "50 10")
        self.assertEqual(decode["fastest_peer"], "llama.cpp")
        self.assertEqual(decode["ratio"], decode["programs"]["drywood"]["median"] / 24)
        self.assertIn("whose file is smaller", (self.home / "out/1.7B.md").read_text())
        self.assertIn("a<b", ElementTree.parse(self.home / "out/1.7B.svg").getroot().itertext())

        again = self.rows("--ik=ik", *settings, "--rounds=1", "--settings-from=out/1.7B.json")
        self.assertEqual([trial["setting"] for trial in again["decode"]["trials"]], ["", "50 10"])

    def test_a_peer_that_never_runs_is_an_error(self) -> None:
        outcome = self.compare("--ik=ik", "--ik-setting=broken")
        self.assertEqual(outcome.returncode, 1)
        self.assertIn("unknown flag", outcome.stderr)
        self.assertIn("no setting of ik_llama.cpp", outcome.stderr)
