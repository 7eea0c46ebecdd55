"""Writes golden.json: the tokens that transformers' processors keep, and seeded draws.

The draws follow docs/formats.md in plain Python, with no shortcuts.
"""

import json
import math
import random
from pathlib import Path
from typing import Any

import torch
from transformers.generation import logits_process as hf

MASK = 2**64 - 1
STRIDE = 0x9E3779B97F4A7C15
DEFAULTS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
SETTINGS: list[dict[str, Any]] = [
    {},
    {"top_k": 1},
    {"top_k": 5},
    {"top_k": 100},
    {"top_p": 0.01},
    {"top_p": 0.5},
    {"top_p": 0.9, "temperature": 0.5},
    {"top_p": 0.75, "temperature": 2.0},
    {"min_p": 0.25},
    {"min_p": 1.0},
    {"min_p": 0.1, "temperature": 0.5},
    {"top_k": 8, "top_p": 0.7},
    {"top_p": 0.8, "min_p": 0.3},
    {"top_k": 6, "repetition_penalty": 3.0},
    {"top_k": 20, "repetition_penalty": 0.25, "temperature": 2.0},
    {"top_k": 12, "top_p": 0.9, "min_p": 0.2, "repetition_penalty": 1.5, "temperature": 0.75},
]


def mix(x: int) -> int:
    x &= MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def noise(seed: int, position: int, token: int) -> float:
    bits = mix(mix(mix(seed + STRIDE) + STRIDE * position) + STRIDE * (token + 1))
    return -math.log(-math.log(1 - ((bits >> 12) + 0.5) / 2**52))


def process(logits: list[float], context: list[int], options: dict[str, Any]) -> list[float]:
    steps = [
        hf.RepetitionPenaltyLogitsProcessor(options["repetition_penalty"]),
        hf.TemperatureLogitsWarper(options["temperature"]),
        hf.TopKLogitsWarper(options["top_k"] or len(logits)),
        hf.TopPLogitsWarper(options["top_p"]),
        hf.MinPLogitsWarper(options["min_p"]),
    ]
    scores = hf.LogitsProcessorList(steps)(torch.tensor([context]), torch.tensor([logits]))
    return [float(score) for score in scores[0]]


def main() -> None:
    rng = random.Random(1)
    lines = []
    for setting in SETTINGS:
        options = DEFAULTS | setting
        logits = [n / 64 for n in rng.sample(range(-96, 96), 24)]
        context = [rng.randrange(24) for _ in range(rng.randrange(8, 16))]
        scores = process(logits, context, options)
        kept = [token for token, score in enumerate(scores) if score > -math.inf]
        draws = [
            max((scores[token] + noise(seed, len(context), token), token) for token in kept)[1]
            for seed in range(16)
        ]
        case = {"logits": logits, "context": context, "kept": kept, "draws": draws}
        lines.append(json.dumps(options | case, separators=(",", ":")))
    Path(__file__).with_name("golden.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
