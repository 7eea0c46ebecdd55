"""Compares drywood's constraints with llguidance's: what each gets right, and how fast.

Usage: compare.py DRYWOOD MODEL CASES [--rounds N] [--list]

MODEL is a folder with a tokenizer.json. CASES is a file of MaskBench's lines, or a folder of the
JSON Schema Test Suite. It needs llguidance, tokenizers and numpy from PyPI.

A mask's time includes advancing by the token. Times are taken over the schemas that both engines
pass. Every round starts with cold caches, and each mask and compilation keeps its best time, which
removes the interruptions of a busy machine from both engines alike.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import llguidance
import numpy as np
import tokenizers

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "grammar"))
from data_sets import Case, grade, match_cases, read_maskbench, read_suite

Results = list[dict[str, Any]]


def run_llguidance(model: Path, cases: list[Case]) -> Results:
    description = (model / "tokenizer.json").read_text(encoding="utf-8")
    encoder = tokenizers.Tokenizer.from_str(description)
    vocabulary = llguidance.LLTokenizer(description)
    mask = np.zeros((vocabulary.vocab_size + 31) // 32, dtype=np.uint32)
    address, size = mask.ctypes.data, mask.nbytes
    results: Results = []
    for case in cases:
        grammar = json.dumps({"grammars": [{"json_schema": case.schema}]})
        start = perf_counter_ns()
        compiled = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
        compile_us = (perf_counter_ns() - start) / 1000
        if compiled.is_error():
            results.append({"error": compiled.get_error()})
            continue
        accepted, mask_us = [], []
        for text in case.texts:
            matcher = compiled.deep_copy()
            allowed = True
            for token in encoder.encode(text, add_special_tokens=False).ids:
                start = perf_counter_ns()
                matcher.unsafe_compute_mask_ptr(address, size)
                allowed = matcher.consume_token(token)
                mask_us.append((perf_counter_ns() - start) / 1000)
                if not allowed:
                    break
            accepted.append(allowed and matcher.is_accepting())
        results.append({"accepted": accepted, "compile_us": compile_us, "mask_us": mask_us})
    return results


def timings(rounds: list[Results], chosen: list[int]) -> dict[str, float]:
    masks = np.min([[us for i in chosen for us in each[i]["mask_us"]] for each in rounds], axis=0)
    compiles = np.min([[each[i]["compile_us"] for i in chosen] for each in rounds], axis=0)
    return {
        "mask mean, us": masks.mean(),
        "mask p50, us": np.median(masks),
        "mask p99, us": np.percentile(masks, 99),
        "mask max, us": masks.max(),
        "compile p50, us": np.median(compiles),
        "compile p99, us": np.percentile(compiles, 99),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drywood")
    parser.add_argument("model", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--list", action="store_true", help="name the schemas that drywood misses")
    options = parser.parse_args()
    cases = (read_suite if options.cases.is_dir() else read_maskbench)(options.cases)

    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(match_cases(options.drywood, options.model, cases))
        theirs.append(run_llguidance(options.model, cases))
    our_grades, their_grades = (list(map(grade, cases, each[0])) for each in (ours, theirs))
    for case, verdict, result in zip(cases, our_grades, ours[0], strict=True):
        if options.list and verdict != "passes":
            print(f"{case.name}: {verdict} {result.get('error', '')}")

    print(f"{f'{len(cases)} schemas':20}{'drywood':>10}{'llguidance':>12}{'ratio':>8}")
    for verdict in ("passes", "refused", "rejects valid", "accepts invalid"):
        print(f"{verdict:20}{Counter(our_grades)[verdict]:10}{Counter(their_grades)[verdict]:12}")
    both = [i for i in range(len(cases)) if our_grades[i] == their_grades[i] == "passes"]
    peer = timings(theirs, both)
    for name, value in timings(ours, both).items():
        print(f"{name:20}{value:10.1f}{peer[name]:12.1f}{value / peer[name]:8.2f}")


if __name__ == "__main__":
    main()
