"""Writes rules.json: what transformers' logit processors make of a row, token by token."""

import json
import math
import random
from pathlib import Path

import torch
from transformers.generation import logits_process as hf

PROMPT = 5
STOP = 0


def main() -> None:
    rng = random.Random(1)
    logits = [n / 4 for n in rng.sample(range(-20, 20), 8)]
    context = [rng.randrange(1, 5) for _ in range(24)]
    # The same rules stand in processors_test.cpp.
    processors = hf.LogitsProcessorList(
        [
            hf.SequenceBiasLogitsProcessor([[[2], 1.5], [[1, 3], -2.0]]),
            hf.RepetitionPenaltyLogitsProcessor(2.0),
            hf.NoRepeatNGramLogitsProcessor(3),
            hf.NoBadWordsLogitsProcessor([[4, 5]], STOP),
            hf.MinLengthLogitsProcessor(7, STOP),
            hf.MinNewTokensLengthLogitsProcessor(PROMPT, 4, STOP),
            hf.SuppressTokensLogitsProcessor([6]),
            hf.SuppressTokensAtBeginLogitsProcessor([7], PROMPT),
        ]
    )
    rows = []
    for size in range(PROMPT, len(context) + 1):
        scores = processors(torch.tensor([context[:size]]), torch.tensor([logits]))[0].tolist()
        rows.append([None if score == -math.inf else score for score in scores])
    golden = {"logits": logits, "context": context, "rows": rows}
    text = json.dumps(golden, separators=(",", ":"))
    Path(__file__).with_name("rules.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
