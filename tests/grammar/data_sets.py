"""Reads MaskBench and the JSON Schema Test Suite, and runs `drywood match` on their cases."""

import json
import lzma
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Case:
    name: str
    schema: Any
    texts: list[str]
    valid: list[bool]


def make_case(name: str, group: dict[str, Any]) -> Case:
    texts = [json.dumps(test["data"], ensure_ascii=False) for test in group["tests"]]
    return Case(name, group["schema"], texts, [test["valid"] for test in group["tests"]])


def read_maskbench(path: Path) -> list[Case]:
    data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    return [make_case(group["id"], group) for group in map(json.loads, data.splitlines())]


def read_suite(folder: Path) -> list[Case]:
    return [
        make_case(f"{path.stem}: {group['description']}", group)
        for path in sorted(folder.glob("*.json"))
        for group in json.loads(path.read_bytes())
    ]


def match(drywood: str, model: Path, lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    text = "".join(json.dumps(line) + "\n" for line in lines)
    done = subprocess.run(
        [drywood, "match", model, "--json"], input=text.encode(), stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def match_cases(drywood: str, model: Path, cases: list[Case]) -> list[dict[str, Any]]:
    return match(drywood, model, [{"schema": case.schema, "texts": case.texts} for case in cases])


def grade(case: Case, result: dict[str, Any]) -> str:
    """One of "passes", "refused", "accepts invalid" and "rejects valid"."""
    if "error" in result:
        return "refused"
    if any(got and not valid for got, valid in zip(result["accepted"], case.valid, strict=True)):
        return "accepts invalid"
    return "passes" if result["accepted"] == case.valid else "rejects valid"
