"""`drywood match`, with a tokenizer and no weights."""

import json
import os
import subprocess

from harness import CommandTest


class MatchTest(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        subprocess.run([os.environ["MAKE_TINY_MODEL"], self.home / "model"], check=True)
        (self.home / "model" / "model.safetensors").unlink()

    def test_each_line_gets_verdicts_or_an_error(self) -> None:
        lines = [
            '{"schema": {"maximum": 0.300000000000000001}, "texts": ["0.300000000000000001", "1"]}',
            json.dumps({"regex": "a+é", "texts": ["aaé", "", "b"]}),
            json.dumps({"grammar": 'root ::= "a"*', "texts": [""]}),
            json.dumps({"choices": ["yes", "no"], "texts": ["no", "n"]}),
            "",
            json.dumps({"schema": {"items": {"uniqueItems": True}}, "texts": []}),
            json.dumps({"regex": "a", "grammar": "a", "texts": []}),
            "{",
        ]
        (self.home / "cases.jsonl").write_text("\n".join(lines), encoding="utf-8")
        results = self.records("match", "model", "cases.jsonl")
        self.assertEqual(
            [result["accepted"] for result in results[:4]],
            [[True, False], [True, False, False], [True], [True, False]],
        )
        self.assertGreater(results[0]["compile_us"], 0)
        self.assertEqual(results[2]["mask_us"], [])
        tokens = [self.record("tokenize", "model", stdin=text)["tokens"] for text in (b"no", b"n")]
        self.assertEqual(len(results[3]["mask_us"]), sum(map(len, tokens)))
        errors = [result["error"] for result in results[4:]]
        self.assertEqual([error[:6] for error in errors], ["line 6", "line 7", "line 8"])
        self.assertIn("#/items/uniqueItems", errors[0])

    def test_a_schema_is_taken_as_it_is_written(self) -> None:
        big = 2**64 + 1
        deep = "[" * 63 + "]" * 63
        lines = [
            '{"schema": true, "texts": ["1"]}',
            f'{{"texts": ["{big}", "{big - 1}"], "sch\\u0065ma" : {{"const": {big}}} }}',
            '{"schema": {"const": null, "default": ' + deep + '}, "texts": ["null", "0"]}',
            '{"schema": null, "regex": "\\"schema\\":", "texts": ["\\"schema\\":"]}',
            '{"schema": false, "texts": ["1"]}',
            '{"schema": {]}, "texts": []}',
            '{"schema": {}}',
        ]
        results = self.records("match", "model", stdin="\n".join(lines).encode())
        self.assertEqual(
            [result.get("accepted") for result in results],
            [[True], [True, False], [True, False], [True], None, None, None],
        )
        self.assertIn("no value satisfies", results[4]["error"])
        self.assertEqual(results[6]["error"], 'line 7: "texts" is missing')

    def test_people_are_shown_where_a_text_was_refused(self) -> None:
        line = json.dumps({"regex": "[0-9]{2}", "texts": ["12", "1?", "1"]})
        self.assertEqual(
            self.output("match", "model", stdin=line.encode()).splitlines(),
            [
                "line 1, text 1: accepted",
                'line 1, text 2: refused at token 2: "?" after "1"',
                "line 1, text 3: refused, since it ends early",
            ],
        )
