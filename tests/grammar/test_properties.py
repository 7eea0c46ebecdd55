"""Random constraints against independent judges, in both directions.

Each text that a random walk finishes must be valid, and each random text must get the judge's
verdict. The walker itself checks that masks equal `allows`, that rollbacks restore them, and that
there is no dead end. SEED and ROUNDS in the environment give other and longer runs.
"""

import itertools
import json
import os
import re
import subprocess
import unittest
from collections.abc import Callable
from fractions import Fraction
from random import Random
from typing import Any

import generators
import jsonschema

SEED = int(os.environ.get("SEED", "1"))
ROUNDS = int(os.environ.get("ROUNDS", "400"))

Judge = Callable[[str], bool]
Trial = tuple[str, list[str], Judge]


def is_integer(_: Any, value: Any) -> bool:
    return type(value) is int or (isinstance(value, Fraction) and value.denominator == 1)


BASE = jsonschema.Draft202012Validator
Validator = jsonschema.validators.extend(
    BASE, type_checker=BASE.TYPE_CHECKER.redefine("integer", is_integer)
)


def unique_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(members)) != len(members):
        raise ValueError(f"a key is repeated in {members}")
    return dict(members)


def exact_json(text: str) -> Any:
    return json.loads(text, parse_float=Fraction, object_pairs_hook=unique_members)


def schema_judge(source: str) -> Judge:
    # Python's `$` also matches before a last line break.
    validator = Validator(exact_json(source.replace('$"', '\\\\Z"')))
    return lambda text: bool(validator.is_valid(exact_json(text)))


def python_regex(source: str) -> "re.Pattern[str]":
    source = re.sub(r"(?<!\\)\.", "[^\n\r\u2028\u2029]", source).replace("$", r"\Z")
    return re.compile(source, re.ASCII)


def grammar_judge(rules: dict[str, list[list[str]]], longest: int) -> Judge:
    """Lists all short texts of the grammar, and takes longer ones on trust."""
    texts: dict[str, set[str]] = {"a": {"a"}, "b": {"b"}} | {rule: set() for rule in rules}
    before = 0
    while (known := sum(map(len, texts.values()))) > before:
        before = known
        for rule, productions in rules.items():
            for symbols in productions:
                starts = {""}
                for symbol in symbols:
                    starts = {a + b for a in starts for b in texts[symbol] if len(a + b) <= longest}
                texts[rule] |= starts
    return lambda text: len(text) > longest or text in texts["root"]


class PropertyTest(unittest.TestCase):
    def setUp(self) -> None:
        self.random = Random(SEED)

    def check(self, kind: str, trials: list[Trial], least_finished: float) -> None:
        lines = [{"kind": kind, "source": source, "texts": texts} for source, texts, _ in trials]
        done = subprocess.run(
            [os.environ["GRAMMAR_WALKER"], "3", "160"],
            input="".join(json.dumps(line) + "\n" for line in lines).encode(),
            capture_output=True,
            check=False,
        )
        self.assertEqual(done.returncode, 0, done.stderr.decode(errors="replace"))
        refused = 0
        walks: list[str | None] = []
        for (source, texts, judge), line in zip(trials, done.stdout.splitlines(), strict=True):
            result = json.loads(line)
            error = result.get("error", "")
            if error and not re.search("no (value|text) (satisfies|matches)", error):
                self.assertRegex(error, "enforced|over [0-9]+|too much work", source)
                refused += 1
                continue
            verdicts = result.get("accepted", [False] * len(texts))
            for text, verdict in zip(texts, verdicts, strict=True):
                self.assertEqual(verdict, judge(text), f"{text!r} under {source}")
            for text in result.get("walks", []):
                self.assertTrue(text is None or judge(text), f"{text!r} came of {source}")
                walks.append(text)
        self.assertLess(refused, 0.15 * len(trials))
        self.assertGreater(len(walks), 1.5 * len(trials))
        self.assertLess(walks.count(None), (1 - least_finished) * len(walks))

    def test_schemas_against_jsonschema(self) -> None:
        trials = []
        for _ in range(ROUNDS):
            source = json.dumps(generators.random_schema(self.random))
            texts = [
                json.dumps(generators.random_value(self.random), ensure_ascii=i % 2 == 0)
                for i in range(30)
            ]
            trials.append((source, texts, schema_judge(source)))
        self.check("schema", trials, 0.9)

    def regex_trial(self, as_pattern: bool) -> Trial:
        source = generators.random_regex(self.random)
        if self.random.random() < 0.2:
            ahead = self.random.choice("=!") + generators.random_regex(self.random, 0)
            source = f"^(?{ahead})({source})"
        texts = [generators.random_text(self.random, "aabbc1.é😀\n") for _ in range(30)]
        regex = python_regex(source)
        if not as_pattern:
            return source, texts, lambda text: bool(regex.fullmatch(text))
        schema = json.dumps({"type": "string", "pattern": source, "minLength": 2, "maxLength": 9})
        texts = [json.dumps(text) for text in texts]
        return schema, texts, lambda t: 2 <= len(s := json.loads(t)) <= 9 and bool(regex.search(s))

    def test_regexes_against_python(self) -> None:
        self.check("regex", [self.regex_trial(False) for _ in range(ROUNDS // 2)], 0.9)

    def test_patterns_against_python(self) -> None:
        self.check("schema", [self.regex_trial(True) for _ in range(ROUNDS // 2)], 0.99)

    def test_grammars_against_enumeration(self) -> None:
        texts = ["".join(t) for size in range(6) for t in itertools.product("ab", repeat=size)]
        trials = []
        for _ in range(ROUNDS // 4):
            rules = generators.random_grammar(self.random)
            source = "\n".join(
                f"{rule} ::= "
                + " | ".join(
                    " ".join(s if s in rules else f'"{s}"' for s in p) for p in productions
                )
                for rule, productions in rules.items()
            )
            trials.append((source, texts, grammar_judge(rules, 6)))
        self.check("grammar", trials, 0.5)
