"""Scores tool calls on cases of the Berkeley Function Calling Leaderboard.

Usage: bfcl.py CASES.jsonl (--url URL | --transformers FOLDER) [--concurrency N] [--list]

A line of CASES has `messages` and `tools` in OpenAI's form, and `answer`, with the accepted values
of each expected call. --url asks any OpenAI-compatible server, greedily. --transformers runs the
float model, greedy and unconstrained, and reads calls in the Hermes syntax. It needs jsonschema
from PyPI, and for the latter torch and transformers.

A reply is malformed if a call does not parse, names no tool or breaks its schema, or if a call's
markup is in its text. Like the leaderboard's own checker, this compares strings loosely.
"""

import argparse
import itertools
import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonschema

Case = dict[str, Any]
MAX_TOKENS = 512


@dataclass
class Answer:
    text: str
    calls: list[tuple[str, Any]]
    parsed: bool = True


def ask_server(url: str, case: Case) -> Answer:
    body = {key: case[key] for key in ("messages", "tools")}
    body |= {"temperature": 0, "max_tokens": MAX_TOKENS, "parallel_tool_calls": True}
    request = urllib.request.Request(
        url.rstrip("/") + "/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request) as response:
            message = json.load(response)["choices"][0]["message"]
        calls = [call["function"] for call in message.get("tool_calls") or []]
        return Answer(
            message["content"] or "", [(c["name"], json.loads(c["arguments"])) for c in calls]
        )
    except (urllib.error.HTTPError, json.JSONDecodeError) as error:
        return Answer(str(error), [], parsed=False)


def read_hermes(text: str) -> Answer:
    pattern = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
    try:
        calls = [json.loads(found) for found in pattern.findall(text)]
        return Answer(pattern.sub("", text), [(call["name"], call["arguments"]) for call in calls])
    except (json.JSONDecodeError, KeyError, TypeError):
        return Answer(text, [], parsed=False)


def ask_transformers(folder: Path, cases: list[Case], batch: int) -> Iterator[Answer]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for first in range(0, len(cases), batch):
        prompts = [
            tokenizer.apply_chat_template(
                case["messages"], tools=case["tools"], add_generation_prompt=True, tokenize=False
            )
            for case in cases[first : first + batch]
        ]
        inputs = tokenizer(prompts, return_tensors="pt", padding=True, add_special_tokens=False)
        outputs = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        for row in outputs[:, inputs["input_ids"].shape[1] :]:
            yield read_hermes(tokenizer.decode(row, skip_special_tokens=True))


def is_well_formed(case: Case, answer: Answer) -> bool:
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in case["tools"]}
    return (
        answer.parsed
        and "tool_call>" not in answer.text
        and all(
            name in schemas and jsonschema.Draft202012Validator(schemas[name]).is_valid(arguments)
            for name, arguments in answer.calls
        )
    )


def same_value(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return same_arguments(given, wanted)
    if isinstance(wanted, list):
        return (
            isinstance(given, list)
            and len(given) == len(wanted)
            and all(map(same_value, given, wanted))
        )
    if isinstance(wanted, str) and isinstance(given, str):
        loose = [re.sub(r"[ ,./\-_*^]", "", s).lower().replace("'", '"') for s in (given, wanted)]
        return loose[0] == loose[1]
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)


def same_arguments(given: Any, accepted: dict[str, list[Any]]) -> bool:
    return (
        isinstance(given, dict)
        and given.keys() <= accepted.keys()
        and all(
            any(same_value(given[key], value) for value in values) if key in given else "" in values
            for key, values in accepted.items()
        )
    )


def is_right(case: Case, answer: Answer) -> bool:
    return len(answer.calls) == len(case["answer"]) and any(
        all(
            name in wanted and same_arguments(arguments, wanted[name])
            for (name, arguments), wanted in zip(order, case["answer"], strict=True)
        )
        for order in itertools.permutations(answer.calls)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--url")
    source.add_argument("--transformers", type=Path)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--list", action="store_true", help="print each reply that is not right")
    options = parser.parse_args()
    cases = [json.loads(line) for line in options.cases.read_text(encoding="utf-8").splitlines()]
    # Cases of one kind and size share a batch with the least padding.
    cases.sort(key=lambda case: (case["category"], len(json.dumps(case["tools"]))))

    start = time.perf_counter()
    if options.url:
        with ThreadPoolExecutor(options.concurrency) as pool:
            answers = list(pool.map(lambda case: ask_server(options.url, case), cases))
    else:
        answers = list(ask_transformers(options.transformers, cases, options.concurrency))
    seconds = time.perf_counter() - start

    right = malformed = 0
    for case, answer in zip(cases, answers, strict=True):
        right += is_right(case, answer)
        malformed += not is_well_formed(case, answer)
        if options.list and not is_right(case, answer):
            print(case["id"], answer, case["answer"])
    print(f"{right} of {len(cases)} right, {malformed} malformed, in {seconds:.1f} s")


if __name__ == "__main__":
    main()
