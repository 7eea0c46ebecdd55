"""The baseline for --prune-ffn: removes each layer's channels of least norm, and refits nothing.

Usage: prune_by_norm.py SOURCE OUT SHARE

SOURCE is a Llama-style Hugging Face folder with one safetensors file. Needs torch and safetensors.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def prune(source: Path, out: Path, share: float) -> None:
    config = json.loads((source / "config.json").read_text())
    count = round((1 - share) * config["intermediate_size"] / 32) * 32
    weights = load_file(source / "model.safetensors")
    for layer in range(config["num_hidden_layers"]):
        gate, up, down = (
            f"model.layers.{layer}.mlp.{role}_proj.weight" for role in ("gate", "up", "down")
        )
        channels = torch.cat([weights[gate], weights[up], weights[down].T], dim=1)
        kept = channels.float().norm(dim=1).topk(count).indices.sort().values
        weights[gate], weights[up] = weights[gate][kept], weights[up][kept]
        weights[down] = weights[down][:, kept].contiguous()
    shutil.copytree(source, out, ignore=shutil.ignore_patterns("model.safetensors", "config.json"))
    save_file(weights, out / "model.safetensors")
    (out / "config.json").write_text(json.dumps(config | {"intermediate_size": count}))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    prune(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
