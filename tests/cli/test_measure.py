"""eval and bench."""

import json
import math
import os
import random
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

from harness import ModelTest


def digits(count: int, seed: int = 0) -> bytes:
    """Text in which each byte is one token."""
    return bytes(random.Random(seed).choices(b"0123456789", k=count))


class Eval(ModelTest):
    def perplexity(self, text: bytes, *flags: str) -> float:
        return float(
            self.record("eval", self.model, "--text", "-", *flags, stdin=text)["perplexity"]
        )

    def uniform_model(self) -> Path:
        """With the last norm's gain at zero, all logits are zero."""
        folder = Path(shutil.copytree(self.folder, self.home / "uniform"))
        content = bytearray((folder / "model.safetensors").read_bytes())
        data = 8 + struct.unpack_from("<Q", content)[0]
        begin, end = json.loads(content[8:data])["model.norm.weight"]["data_offsets"]
        content[data + begin : data + end] = bytes(end - begin)
        (folder / "model.safetensors").write_bytes(content)
        return folder

    def test_a_model_that_knows_nothing_has_the_perplexity_of_its_vocabulary(self) -> None:
        uniform = self.uniform_model()
        result = self.record("eval", uniform, "--float", "--text", "-", stdin=digits(1100))
        self.assertAlmostEqual(result["perplexity"], self.record("info", self.model)["vocabulary"])
        self.assertEqual(
            [result[key] for key in ("chunks", "positions", "kld", "top1")], [2, 510, None, None]
        )

    def test_chunks_are_independent_and_the_rest_is_dropped(self) -> None:
        first, second = digits(512, 1), digits(512, 2)
        alone = self.perplexity(first), self.perplexity(second)
        self.assertNotEqual(*alone)
        self.assertEqual(self.perplexity(first + second, "--chunks", "1"), alone[0])
        both = self.perplexity(first + second + digits(511))
        self.assertAlmostEqual(both / math.sqrt(alone[0] * alone[1]), 1, places=9)
        self.assertNotEqual(self.perplexity(first[:-1] + b"x"), alone[0])

    def test_scheduling_and_file_form_change_nothing(self) -> None:
        text = digits(300) + b"\n" + digits(300)
        windows = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
        flags = "--threads 3 --chunk 7 --isa portable --kv-memory 64Mi"
        self.assertEqual(self.perplexity(windows, *flags.split()), self.perplexity(text))

    def test_divergence_falls_as_bits_rise(self) -> None:
        text = self.write("text", digits(512))
        self.output("quantize", self.folder, "8.dw", "--bits", 8)
        four, eight, same = (
            self.record("eval", model, "--text", text, "--against", reference)
            for model, reference in (
                (self.model, self.folder),
                ("8.dw", self.folder),
                ("8.dw",) * 2,
            )
        )
        self.assertTrue(four["kld"] > eight["kld"] > 0)
        self.assertTrue(0 < four["top1"] < eight["top1"] <= 1)
        self.assertEqual((same["kld"], same["top1"]), (0, 1))
        original = self.record("eval", self.folder, "--float", "--text", text)
        self.assertEqual(four["base_perplexity"], original["perplexity"])

    def test_unfit_text_is_refused(self) -> None:
        for text, words in (
            (digits(511) + b"\n", "too little text: 511 tokens"),
            (digits(600).decode().encode("utf-16"), "UTF-16"),
            (digits(600) + b"caf\xe9", "UTF-8"),
        ):
            self.assert_fails(self.call("eval", self.model, "--text", self.write("t", text)), words)
        self.assert_fails(self.call("eval", self.model, "--text", "absent.txt"), "absent.txt")


class Bench(ModelTest):
    def test_reports_both_phases_and_what_ran(self) -> None:
        flags = "--prompt 9 --generate 3 --depth 70 --streams 3 --isa portable --kv-type f16"
        result = self.record("bench", self.model, *flags.split())
        self.assertTrue(result["prefill_tps"] > 0 and result["decode_tps"] > 0)
        self.assertEqual((result["isa"], result["kv_type"]), ("portable", "f16"))

    def test_shared_streams_hold_their_prefix_once(self) -> None:
        def run(*flags: str | int) -> Any:
            return self.record("bench", self.model, "--prompt=0", "--generate=2", *flags)

        one, apart = (run("--depth=256", "--streams", count) for count in (1, 4))
        together = run("--depth=256", "--streams=4", "--shared", "--unfused")
        no_prefix = run("--streams=3")
        self.assertEqual(apart["kv_bytes"], 4 * one["kv_bytes"])
        self.assertEqual(together["kv_bytes"], one["kv_bytes"] + no_prefix["kv_bytes"])
        self.assertTrue(together["depth_tps"] > 0 and no_prefix["depth_tps"] is None)

    def test_zero_skips_a_phase(self) -> None:
        self.assertIsNone(
            self.record("bench", self.model, "--prompt=0", "--generate=2")["prefill_tps"]
        )
        text = self.output("bench", self.folder, "--float", "--prompt=2", "--generate=0")
        self.assertTrue("prefill_tps" in text and "decode_tps" not in text)

    def test_a_longrope_model_opens_with_the_context_that_the_work_needs(self) -> None:
        subprocess.run([os.environ["MAKE_TINY_MODEL"], self.home / "phi", "phi3"], check=True)
        info = self.record("info", "phi")
        self.assertEqual((info["context"], info["max_context"]), (128, 2048))
        self.assertGreater(
            self.record("bench", "phi", "--prompt=129", "--generate=0")["prefill_tps"], 0
        )

    def test_work_that_does_not_fit_is_refused(self) -> None:
        self.assert_fails(self.call("bench", self.model, "--depth", 2000), "context of 2048")
        self.assertEqual(self.call("bench", self.model, "--kv-memory", "1k").returncode, 1)
