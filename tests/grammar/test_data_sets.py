"""MaskBench and the JSON Schema Test Suite, through `drywood match`, with published tokenizers."""

import json
import lzma
import os
import subprocess
import tempfile
import unittest
from collections import Counter
from pathlib import Path

import data_sets

DATA = Path(os.environ.get("DRYWOOD_TEST_DATA", ""))


@unittest.skipUnless(os.environ.get("DRYWOOD_TEST_DATA"), "DRYWOOD_TEST_DATA is not set")
class DataSetTest(unittest.TestCase):
    def tokenizer(self, family: str) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="drywood-grammar-")
        self.addCleanup(folder.cleanup)
        packed = DATA / "families" / family / "tokenizer.json.xz"
        Path(folder.name, "tokenizer.json").write_bytes(lzma.decompress(packed.read_bytes()))
        return Path(folder.name)

    def grades(self, family: str, cases: list[data_sets.Case]) -> list[str]:
        results = data_sets.match_cases(os.environ["DRYWOOD"], self.tokenizer(family), cases)
        return [data_sets.grade(*pair) for pair in zip(cases, results, strict=True)]

    def test_maskbench(self) -> None:
        cases = data_sets.read_maskbench(DATA / "structured" / "maskbench-open.jsonl.xz")
        grades = Counter(self.grades("llama3.2", cases))
        self.assertEqual(grades["accepts invalid"], 0)
        self.assertGreaterEqual(grades["passes"], 570)

    def test_json_schema_suite(self) -> None:
        cases = data_sets.read_suite(DATA / "structured/json-schema-test-suite/draft2020-12")
        grades = self.grades("llama2", cases)
        self.assertGreaterEqual(grades.count("passes"), 294)
        for case, grade in zip(cases, grades, strict=True):
            # The suite takes formats for annotations, so it calls a malformed date valid.
            if not (case.name.startswith("format:") and grade == "rejects valid"):
                self.assertIn(grade, ("passes", "refused"), case.name)

    def test_masks_equal_allows_with_real_vocabularies(self) -> None:
        fields = {
            "free": {"type": "string"},
            "short": {"type": "string", "minLength": 3, "maxLength": 30},
            "uri": {"type": "string", "format": "uri"},
            "name": {"type": "string", "pattern": "^[a-z_-]{1,20}$"},
            "size": {"type": "integer", "minimum": 7, "maximum": 120000},
        }
        sources = [("schema", json.dumps(field)) for field in fields.values()]
        sources += [
            ("schema", json.dumps({"type": "object", "properties": fields})),
            ("regex", r"[A-Z][a-z]*( [a-z]{1,9}){1,3}\. .{4,12}"),
            ("grammar", 'root ::= "(" ([a-z ]+ | root)* ")"'),
        ]
        lines = [json.dumps({"kind": kind, "source": text, "texts": []}) for kind, text in sources]
        for family in ("llama3.2", "llama2"):
            done = subprocess.run(
                [os.environ["GRAMMAR_WALKER"], "2", "10", self.tokenizer(family)],
                input="\n".join(lines).encode(),
                capture_output=True,
                check=False,
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            results = [json.loads(line) for line in done.stdout.splitlines()]
            self.assertEqual([len(result["walks"]) for result in results], [2] * len(sources))
