"""Writes logprobs.json: what transformers makes of a prompt and some labels, with the tiny model.

Usage: make_golden.py MAKE_TINY_MODEL
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The driest wood of all is"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.argv[1], folder], check=True)
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(folder)

    def logprobs(text: str) -> list[float]:
        ids = tokenizer(text)["input_ids"]
        with torch.no_grad():
            rows = model(torch.tensor([ids])).logits[0].double().log_softmax(-1)
        return [round(float(rows[i, token]), 6) for i, token in enumerate(ids[1:])]

    prompt = logprobs(PROMPT)
    scores = {
        label: round(sum(logprobs(PROMPT + label)[len(prompt) :]), 6)
        for label in (" oak", " old birch", "!")
    }
    golden = {"prompt": PROMPT, "prompt_logprobs": prompt, "scores": scores}
    Path(__file__).with_name("logprobs.json").write_text(json.dumps(golden) + "\n")


if __name__ == "__main__":
    main()
