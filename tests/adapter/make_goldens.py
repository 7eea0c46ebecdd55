"""Writes golden.json: for some tiny models, what peft saves of an adapter, and its logits with it.

The adapters' weights follow a formula, which fixture.hpp repeats, so only their shapes are kept.

Usage: make_goldens.py PATH_OF_make_tiny_model
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

LENGTH = 40
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
FFN = ["gate_proj", "up_proj", "down_proj"]
DELTA = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]

# By variant: the settings that differ from r=4, lora_alpha=6 and all linear layers.
CASES: dict[str, dict[str, Any]] = {
    "plain": {
        "r": 16,
        "rank_pattern": {"k_proj": 3, r"layers\.1\..*_proj": 21},
        "alpha_pattern": {"^model.layers.0.mlp.up_proj": 20, "up_proj": 2, "_proj": 99},
    },
    "biased-f16-sharded-linear": {"use_rslora": True, "lora_alpha": 2.5},
    "qwen3": {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1]},
    "gemma3-wrapped": {"target_modules": ATTENTION + FFN},
    "phi3": {},
    "gpt2": {"fan_in_fan_out": True},
    "granite": {},
    "granite-mamba": {"target_modules": r".*(self_attn\..*|mamba\.in_proj|shared_mlp\..*_linear)"},
    "qwen3.5": {"target_modules": ATTENTION + FFN + DELTA},
    "qwen3.5-moe": {"target_modules": r".*shared_expert(_gate|\..*_proj)"},
    "lfm2": {},
    "gemma4": {"target_modules": r".*language_model\..*(_proj|_projection|_input_gate)"},
    "gpt-oss": {"target_modules": ATTENTION},
}


def load(folder: Path) -> Any:
    wrapped = hasattr(AutoConfig.from_pretrained(folder), "vision_config")
    kind = AutoModelForImageTextToText if wrapped else AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def weights(shape: list[int], seed: int) -> torch.Tensor:
    i = torch.arange(shape[0] * shape[1])
    return ((i * i * 31 + i * (17 + 6 * seed) + seed * 101) % 251 - 125).reshape(shape) / 1024


def case(base: Path, settings: dict[str, Any]) -> dict[str, object]:
    folder = base.with_name("adapter")
    config = LoraConfig(**({"r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | settings))
    get_peft_model(load(base), config).save_pretrained(folder)
    path = folder / "adapter_model.safetensors"
    shapes = {name: list(tensor.shape) for name, tensor in sorted(load_file(path).items())}
    save_file({name: weights(shapes[name], seed) for seed, name in enumerate(shapes)}, path)
    model = PeftModel.from_pretrained(load(base), folder).eval()
    vocabulary = model.config.get_text_config().vocab_size
    tokens = [(i * i * 37 + i * 1009 + 11) % vocabulary for i in range(LENGTH)]
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([tokens])).logits[0]
    saved = json.loads((folder / "adapter_config.json").read_text())
    if isinstance(saved["target_modules"], list):
        saved["target_modules"].sort()
    return {
        "config": {key: value for key, value in saved.items() if value is not None}
        | {"base_model_name_or_path": "tiny"},
        "tensors": [[name.removeprefix("base_model.model."), *shapes[name]] for name in shapes],
        "logits": [
            [position, token, round(float(logits[position, token]), 6)]
            for position in (0, 17, LENGTH - 1)
            for token in range(0, vocabulary, vocabulary // 5)
        ],
    }


def main() -> None:
    lines = []
    for variant, settings in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            base = Path(folder, "base")
            subprocess.run([sys.argv[1], base, variant], check=True)
            entry = json.dumps(case(base, settings), separators=(",", ":"))
            lines.append(f"{json.dumps(variant)}: {entry}")
    Path(__file__).with_name("golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
