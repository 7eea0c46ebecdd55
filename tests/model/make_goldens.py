"""Writes golden.json: logits from transformers for the tiny models and for SmolLM2-135M-Instruct.

Usage: make_goldens.py PATH_OF_make_tiny_model
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText


def variants(program: str) -> list[str]:
    """The program lists them after its usage."""
    usage = subprocess.run([program], capture_output=True, text=True, check=False).stderr
    return usage.split("variants:")[1].split()


def sample(name: str, length: int) -> dict[str, object]:
    """A few logits at a few positions, after the tokens that model_test.cpp makes the same way."""
    wrapped = hasattr(AutoConfig.from_pretrained(name), "vision_config")
    model, loading = (
        AutoModelForImageTextToText if wrapped else AutoModelForCausalLM
    ).from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    # A tensor under a wrong name would leave transformers with random weights in its place.
    towers = ("vision", "visual", "multi_modal")
    missing = [key for key in loading["missing_keys"] if not any(part in key for part in towers)]
    if missing:
        raise ValueError(f"{name} lacks {missing}")
    vocabulary = model.config.get_text_config().vocab_size
    tokens = [(i * i * 37 + i * 1009 + 11) % vocabulary for i in range(length)]
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0]
    ids = [*range(0, vocabulary, vocabulary // 5), vocabulary - 1]
    return {
        "length": length,
        "logits": [
            [position, token, round(float(logits[position, token]), 6)]
            for position in (0, 1, 31, 32, length * 2 // 3, length - 1)
            for token in ids
        ],
    }


def main() -> None:
    golden = {"SmolLM2-135M-Instruct": sample("HuggingFaceTB/SmolLM2-135M-Instruct", 40)}
    for variant in variants(sys.argv[1]):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.argv[1], folder, variant], check=True)
            golden[variant] = sample(folder, 300)
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in golden.items()]
    Path(__file__).with_name("golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
