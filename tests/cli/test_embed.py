"""The commands embed and rerank."""

import json
import os
import subprocess
from pathlib import Path

from harness import CommandTest, ModelTest
from mock_hub import REPOSITORY, MockHub

GOLDEN = json.loads((Path(__file__).parents[1] / "embedder" / "golden.json").read_text())


class EmbedTest(CommandTest):
    def make(self, name: str) -> Path:
        subprocess.run([os.environ["MAKE_TINY_MODEL"], self.home / name, name], check=True)
        return self.home / name

    def test_vectors_are_those_of_sentence_transformers(self) -> None:
        model = self.make("embedding_gemma")
        line = GOLDEN["texts"][0].encode()
        for flags, margin in ((["--float"], 1e-5), ([], 0.02)):
            found = self.record("embed", model, "--prompt=query", *flags, stdin=line)["embedding"]
            for value, wanted in zip(found[::4], GOLDEN["embedding_gemma"]["query"], strict=False):
                self.assertAlmostEqual(value, wanted, delta=margin)
        plain = self.output("embed", model, "--prompt=query", stdin=line)
        self.assertEqual([float(word) for word in plain.split()], found)
        short = self.record("embed", model, "--dimensions=7", stdin=line)["embedding"]
        self.assertEqual(len(short), 7)

        # The cache notices a change in a stage's folder.
        self.write("embedding_gemma/1_Pooling/config.json", b'{"pooling_mode": "max"}')
        changed = self.record("embed", model, "--prompt=query", stdin=line)["embedding"]
        self.assertNotEqual(changed, found)

    def test_files_as_people_save_them(self) -> None:
        model = self.make("bert")
        clean = self.records("embed", model, stdin=b"oak\nash\n")
        saved = self.records("embed", model, self.write("a.txt", b"\xef\xbb\xbfoak\r\n \r\nash"))
        self.assertEqual([r["embedding"] for r in saved], [r["embedding"] for r in clean])
        self.assertEqual([r["line"] for r in saved], [1, 3])
        self.assertEqual(self.records("embed", model), [])
        self.assert_fails(self.call("embed", model, stdin=b"oak\ncaf\xe9"), "line 2: not UTF-8")
        self.assert_fails(self.call("embed", model, stdin="oak".encode("utf-16")), "UTF-16")

        process = self.start("embed", model, "--json")
        self.assertEqual(self.exchange(process, b"oak\n"), clean[0])
        self.assertEqual(self.exchange(process, b"ash\n"), clean[1])

    def test_a_long_text_is_refused_before_any_output_or_cut(self) -> None:
        model = self.make("bert")
        path = self.write("a.txt", b"a\n" * 9000 + b"\n" + b"?" * 200)
        outcome = self.call("embed", model, path)
        self.assert_fails(outcome, "a.txt line 9002: the text has 202 tokens")
        self.assert_fails(outcome, "--truncate")
        outcome = self.call("embed", model, "--truncate", stdin=b"?" * 200)
        self.assertEqual((outcome.returncode, outcome.stdout.count(b"\n")), (0, 1))
        self.assertIn(b"cut to 96 tokens: 1", outcome.stderr)

    def test_a_download_brings_the_stages_and_the_word_pieces(self) -> None:
        folder = self.make("bert_modes")
        files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.*")}
        hub = MockHub(self, files)
        wanted = self.record("embed", folder, "--float", stdin=b"oak")
        self.assertEqual(self.record("embed", f"hf:{REPOSITORY}", "--float", stdin=b"oak"), wanted)
        hub.seen.clear()
        self.record("embed", f"hf:{REPOSITORY}", "--float", stdin=b"oak")
        self.assertEqual(hub.seen, [])
        next(self.home.glob(".cache/huggingface/hub/*/snapshots/*/2_Dense/*.json")).unlink()
        self.assertEqual(self.record("embed", f"hf:{REPOSITORY}", "--float", stdin=b"oak"), wanted)

    def test_rerank(self) -> None:
        model = self.make("bert_reranker")
        lines = "\n".join(GOLDEN["texts"]).encode()
        arguments = ("rerank", model, GOLDEN["query"], "--truncate", "--float")
        records = self.records(*arguments, stdin=lines)
        self.assertEqual([record["line"] for record in records], [1, 3, 4])
        for record in records:
            wanted = GOLDEN["bert_reranker"]["scores"][record["line"] - 1]
            self.assertAlmostEqual(record["score"], wanted, delta=1e-4)
        best = max(records, key=lambda record: record["score"])
        first = self.output(*arguments, stdin=lines).splitlines()[0]
        self.assertTrue(first.endswith(GOLDEN["texts"][best["line"] - 1]))
        self.assert_fails(self.call("rerank", model, " "), "QUERY", 2)
        self.assert_fails(self.call("embed", model), "Use it to rerank")
        self.assert_fails(self.call("run", model, "Hi"), "Use it to rerank")
        self.assertEqual(self.record("info", model)["task"], "rerank")


class LanguageModelTest(ModelTest):
    def test_is_refused_before_it_is_quantized(self) -> None:
        self.assert_fails(self.call("embed", self.folder), "a language model")
        self.assertEqual(self.entries(), [])
