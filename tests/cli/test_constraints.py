"""Constraints, penalties and log-probabilities in `run` and `batch`, and `score`."""

import json
from typing import Any

from harness import Argument, ModelTest


class Constraints(ModelTest):
    def batch(self, lines: list[dict[str, Any]], *flags: Argument) -> list[Any]:
        text = "\n".join(json.dumps({"prompt": "Oak", "seed": 1} | line) for line in lines)
        return self.records("batch", self.model, "-", *flags, stdin=text.encode())

    def test_each_flag_constrains_an_answer_and_a_chat(self) -> None:
        self.write("s.json", b'\xef\xbb\xbf{\r\n"type": "boolean"}\r\n')
        self.write("g.gbnf", b'\xef\xbb\xbfroot ::= "<" x\r\nx ::= [ab]\r\n')
        for flags, pattern in [
            (["--json-schema", "s.json"], r"^\s*(true|false)\s*$"),
            (["--grammar", "g.gbnf"], "^<[ab]$"),
            (["--regex", "[0-9]{3}"], "^[0-9]{3}$"),
            (["--choice", "[a,b]", "--choice", "-c d"], r"^(\[a,b\]|-c d)$"),
        ]:
            with self.subTest(flags[0]):
                answers = self.records("run", self.model, "Hi", *flags)
                answers += self.records("run", self.model, *flags, stdin=b"Hi\nMore\n")
                self.assertEqual([answer["finish"] for answer in answers], ["stop"] * 3)
                for answer in answers:
                    self.assertRegex(answer["text"], pattern)

    def test_a_schema_in_its_openai_wrapper_still_binds(self) -> None:
        named = {"name": "n", "strict": True, "schema": {"const": "oak"}}
        form = {"type": "json_schema", "json_schema": named}
        annotated = {"const": "oak", "schema": {"const": "elm"}}
        for saved in named, form, {"response_format": form}, annotated:
            with self.subTest(saved):
                self.write("s.json", json.dumps(saved).encode())
                run = ("run", self.model, "Hi", "--json-schema", "s.json", "--max-tokens", 80)
                self.assertEqual(json.loads(self.record(*run)["text"]), "oak")

    def test_an_answer_that_is_cut_does_not_pass_for_valid(self) -> None:
        run: list[Argument] = ["run", self.model, "--regex", "[0-9]{40}", "--max-tokens", 2]
        for outcome in self.call(*run, "Hi"), self.call(*run, stdin=b"Hi\n"):
            self.assertEqual(outcome.returncode, 1)
            self.assertIn(b"--max-tokens 2", outcome.stderr)
            self.assertIn(b"its constraint", outcome.stderr.splitlines()[-1])
        self.assertEqual(self.record(*run, "Hi")["finish"], "length")

    def test_a_bad_constraint_fails_before_any_request(self) -> None:
        self.write("s.json", b'{"items": {"uniqueItems": true}}')
        for command in ["run", self.model], ["batch", self.model, "-"]:
            outcome = self.call(*map(str, command), "--json-schema", "s.json")
            self.assert_fails(outcome, "#/items/uniqueItems")

    def test_no_token_is_drafted_that_only_the_tokenizer_has(self) -> None:
        file = self.copy_folder() / "tokenizer.json"
        tokenizer = json.loads(file.read_text())
        plain = tokenizer["added_tokens"][0] | {"special": False}
        tokenizer["added_tokens"] += [
            plain | {"id": 259 + n, "content": f"zq{n}x"} for n in range(400)
        ]
        file.write_text(json.dumps(tokenizer))
        self.output("quantize", file.parent, "more.dw", "--effort=fast")
        answer = self.record("run", "more.dw", "Hi", "--regex", "(zq330x[ab]){20}")
        self.assertRegex(answer["text"], "^(zq330x[ab]){20}$")

    def test_min_tokens_puts_off_the_end(self) -> None:
        answer = self.record("run", self.model, "Hi", "--regex", "~{0,9}", "--min-tokens", 9)
        self.assertEqual(answer["text"], "~" * 9)

    def test_penalties_may_be_negative(self) -> None:
        def distinct(penalty: str) -> int:
            flags = ["--frequency-penalty", penalty, "--presence-penalty", penalty]
            flags += ["--temperature", "0", "--min-tokens", "40", "--max-tokens", "40"]
            return len(set(self.record("run", self.model, "Hi", *flags)["tokens"]))

        self.assertLess(distinct("-1.5"), distinct("1.5"))

    def test_a_line_replaces_the_constraint_of_the_flags(self) -> None:
        free = {"response_format": {"type": "text"}, "max_tokens": 4}
        lines: list[dict[str, Any]] = [{}, {"regex": "ash"}, {"choices": ["fir"]}, free, {"n": 2}]
        *constrained, lifted, several = self.batch(lines, "--choice", "elm")
        self.assertEqual([result["text"] for result in constrained], ["elm", "ash", "fir"])
        self.assertEqual(lifted["tokens"], self.batch([free])[0]["tokens"])
        self.assertIn("line 5: n: only 1", several["error"])

    def test_a_line_gets_the_logprobs_that_it_asks_for(self) -> None:
        asked = {"prompt": [40, 41, 42], "top_logprobs": 2, "prompt_logprobs": 2}
        plain, full = self.batch([{}, asked], "--max-tokens", 3, "--temperature", 0)
        self.assertFalse([key for key in plain if "logprobs" in key])
        self.assertEqual([len(top) for top in full["top_logprobs"]], [2, 2, 2])
        self.assertEqual([top[0]["token"] for top in full["top_logprobs"]], full["tokens"])
        self.assertEqual([top[0]["logprob"] for top in full["top_logprobs"]], full["logprobs"])
        self.assertEqual([entry["token"] for entry in full["prompt_logprobs"]], [41, 42])
        self.assertEqual([len(top) for top in full["prompt_top_logprobs"]], [2, 2])

    def test_scores_are_the_logprobs_of_generation(self) -> None:
        messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Oak"}]
        chat = {"prompt": None, "messages": messages}
        cases: list[tuple[list[str], dict[str, Any]]] = [
            (["--raw"], {}),
            (["--system", "Be brief"], chat),
        ]
        for flags, line in cases:
            lines = [line | {"choices": [text], "return_tokens": True} for text in ("7", "~~")]
            expected = [sum(result["logprobs"]) for result in self.batch(lines)]
            score = ["score", str(self.model), "Oak", "--choice", "7", "--choice", "~~", *flags]
            logprobs = self.record(*score)["logprobs"]
            for found, wanted in zip(logprobs, expected, strict=True):
                self.assertAlmostEqual(found, wanted, places=4)
            self.assertEqual(
                self.output(*score).split(),
                [f"{logprobs[0]:.4f}", '"7"', f"{logprobs[1]:.4f}", '"~~"'],
            )
