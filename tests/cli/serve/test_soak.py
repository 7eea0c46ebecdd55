"""A few seconds of benchmarks/serve/soak.py."""

import json
import subprocess
import sys
from pathlib import Path

from harness import DRYWOOD
from serving import ServerTest

SOAK = Path(__file__).parents[3] / "benchmarks/serve/soak.py"
WAYS = "whole fresh resume read_slowly abandon break_off malformed oversized health"


class Soak(ServerTest):
    def test_64_unruly_clients(self) -> None:
        command = [sys.executable, "-B", SOAK, DRYWOOD, self.model, "--seconds=2", "--pause=0.3"]
        outcome = subprocess.run(command, env=self.env, capture_output=True, check=False)
        self.assertEqual(outcome.returncode, 0, outcome)
        self.assertCountEqual(json.loads(outcome.stdout)["done"], WAYS.split())
