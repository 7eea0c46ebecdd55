"""Names on the hub, the cache that is shared with the command, and the manual's samples."""

import os
import shutil
import subprocess
from pathlib import Path

from common import ROOT, PackageTest


class SourcesTest(PackageTest):
    def snapshot(self, repository: str) -> Path:
        """A folder that huggingface_hub finds in its cache, since it is offline."""
        name = "models--" + repository.replace("/", "--")
        folder = self.write(f".cache/huggingface/hub/{name}/refs/main", b"c" * 40).parents[1]
        snapshot = folder / "snapshots" / ("c" * 40)
        snapshot.mkdir(parents=True)
        return snapshot

    def test_the_manuals_samples(self) -> None:
        self.tiny("plain", self.snapshot("HuggingFaceTB/SmolLM2-135M-Instruct"))
        self.tiny("bert", self.snapshot("sentence-transformers/all-MiniLM-L6-v2"))
        self.tiny("bert_reranker", self.snapshot("cross-encoder/ms-marco-MiniLM-L6-v2"))
        source = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
        outcome = self.script(source, ROOT / "tests/docs/pages.py", ROOT / "docs/python.md")
        self.assertRegex(outcome.stdout, r"Ran [1-9]\d* samples\n$")
        self.assertIn("Quantizing hf:HuggingFaceTB/SmolLM2-135M-Instruct", outcome.stderr)
        self.assertEqual(len(self.entries()), 3)
        self.assertEqual(self.call("info", "hf:HuggingFaceTB/SmolLM2-135M-Instruct").stderr, b"")

    def test_gguf_files_and_mistakes(self) -> None:
        subprocess.run([os.environ["MAKE_TINY_GGUF"], self.home], check=True)
        snapshot = self.snapshot("acme/tiny")
        for name in ("tiny-Q4_0.gguf", "mmproj-Q4_0.gguf", "a-Q8_0.gguf", "b-Q8_0.gguf"):
            shutil.copy(self.home / "q4_0.gguf", snapshot / name)
        shutil.copy(self.home / "q4_0.gguf", self.home / "blob")
        self.write("-broken/config.json", b"{")
        alien = self.copy_folder("alien") / "config.json"
        alien.write_text(alien.read_text().replace('"llama"', '"alien"'))
        source = """
            import sys, drywood
            for name in sys.argv[1:]:
                try:
                    print(drywood.Model(name).info()["fingerprint"])
                except drywood.Error as error:
                    print(error.code, str(error).splitlines()[0])
        """
        fingerprint = self.record("info", "q4_0.gguf")["fingerprint"]
        expected = {
            "blob": fingerprint,
            "hf:acme/tiny/tiny-Q4_0.gguf": fingerprint,
            "hf:acme/tiny:q4_0": fingerprint,
            "hf:acme/tiny:Q8_0": "fits 2 GGUF files",
            "hf:acme/tiny": "no safetensors weights",
            "hf:acme/tiny/": "expected hf:ORG/NAME",
            "-broken": "config.json",
            "alien": "unsupported ",
            "hf:acme/absent": "unavailable hf:acme/absent",
        }
        lines = self.script(source, *expected).stdout.splitlines()
        for line, words in zip(lines, expected.values(), strict=True):
            self.assertIn(words, line)

    def test_the_command(self) -> None:
        source = "import runpy; runpy.run_module('drywood', run_name='__main__')"
        self.assertEqual(self.script(source, "--version").stdout, self.output("--version"))
