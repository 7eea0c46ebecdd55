"""The commands that measure, on models with experts, recurrent layers and shared keys."""

import os
import subprocess
from pathlib import Path

from harness import CommandTest

PROFILE = ("--threads", 1, "--repeat", 1, "--context", 256, "--sensors", ".")
BRIEF = ("--count", 4, "--prompt", 8, "--generate", 4)


class Families(CommandTest):
    def tiny(self, variant: str) -> Path:
        folder, model = self.home / variant, self.home / f"{variant}.dw"
        subprocess.run([os.environ["MAKE_TINY_MODEL"], folder, variant], check=True)
        self.output("quantize", folder, model, "--effort", "fast")
        return model

    def test_a_profile_counts_only_the_experts_that_are_chosen(self) -> None:
        model = self.tiny("granite-moe")
        info = self.record("info", model)
        self.assertEqual(
            (info["experts"], info["experts_used"], info["recurrent_layers"]), (5, 2, 0)
        )
        expert = 3 * info["hidden"] * info["ffn"]
        self.assertEqual(info["parameters"] - info["active_parameters"], 2 * 3 * expert)
        row = info["active_parameters"] - 5 * info["hidden"]  # Norms multiply by no matrix.
        pair = 2 * info["layers"] * info["heads"] * info["head_size"]
        decodes = [
            s for s in self.record("profile", model, *PROFILE, *BRIEF)["sweep"] if not s["prompt"]
        ]
        for step in decodes:
            self.assertEqual(
                step["multiply_adds"], step["streams"] * (row + step["context"] * pair)
            )
        weights = {step["streams"]: step["weight_bytes"] for step in decodes}
        self.assertGreater(weights[32], 1.15 * weights[1])

    def test_a_profile_counts_states_and_fits_them_into_its_pages(self) -> None:
        model = self.tiny("qwen3.5")
        self.assertEqual(self.record("info", model)["recurrent_layers"], 2)
        found = self.record("profile", model, *PROFILE, *BRIEF, "--kv-memory", "4M")
        state = 2 * 4 * 32 * 32 * 4
        decodes = [step for step in found["sweep"] if step["prompt"] == 0]
        self.assertLess(max(step["streams"] for step in decodes), 32)
        for step in decodes:
            pages = step["context"] * found["knee"]["kv_bytes_per_token"]
            # It is read and written, and at the end of a block written once more.
            self.assertIn((step["kv_bytes"] / step["streams"] - pages) / state, (2, 3))

    def test_bench_eval_and_profile_run(self) -> None:
        text = self.write("text", b"Dry wood burns better. " * 100)
        for variant in ("granite-mamba", "lfm2-moe", "gemma4"):
            model = self.tiny(variant)
            for more in ((), ("--shared",)):
                self.output(
                    "bench",
                    model,
                    "--streams",
                    3,
                    "--depth",
                    70,
                    "--prompt",
                    40,
                    "--generate",
                    40,
                    "--repeat",
                    2,
                    "--threads",
                    1,
                    *more,
                )
            self.output("eval", model, "--text", text, "--chunks", 2, "--threads", 1)
            found = self.record("profile", model, *PROFILE, *BRIEF)
            self.assertGreater(found["knee"]["kv_bytes_per_token"], 0)
