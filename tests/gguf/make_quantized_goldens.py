"""Writes quantized.json: logits from transformers for tiny folders in MXFP4 and in FP8.

quantized_folder_test.cpp gives the folders the same codes and scales.

Usage: python make_quantized_goldens.py PATH_OF_make_tiny_model
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Tensors = dict[str, torch.Tensor]


def pattern(shape: list[int], count: int, first: int = 0) -> torch.Tensor:
    index = torch.arange(math.prod(shape))
    return (first + (index * index * 37 + index * 1009 + 11) % 65521 % count).reshape(shape)


def as_mxfp4(tensors: Tensors) -> None:
    for name, stack in tensors.items():
        if name.endswith("_proj"):
            shape = [stack.shape[0], stack.shape[2], stack.shape[1] // 32]
            blocks, scales = pattern([*shape, 16], 256).byte(), pattern(shape, 8, 117).byte()
            tensors[name] = convert_moe_packed_tensors(blocks, scales).float().contiguous()


def as_fp8(tensors: Tensors, block: list[int] | None) -> None:
    for name, matrix in tensors.items():
        if name.endswith("_proj.weight"):
            rows, columns = matrix.shape
            high, wide = block or (rows, columns)
            codes = pattern([rows, columns], 254)
            values = (codes + codes // 127).byte().view(torch.float8_e4m3fn).float()
            scales = pattern([-(-rows // high), -(-columns // wide)], 8, 1) / 8192
            spread = scales.repeat_interleave(high, 0).repeat_interleave(wide, 1)
            tensors[name] = values * spread[:rows, :columns]


def last_logits(kind: str, folder: Path) -> list[float]:
    mxfp4 = kind == "mxfp4"
    subprocess.run([sys.argv[1], folder, "gpt-oss" if mxfp4 else "ministral3"], check=True)
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    if mxfp4:
        as_mxfp4(tensors)
    else:
        as_fp8(tensors, [48, 32] if kind == "fp8-blocks" else None)
    save_file(tensors, path, {"format": "pt"})
    model = (AutoModelForCausalLM if mxfp4 else AutoModelForImageTextToText).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    logits = model(torch.arange(20, 32)[None]).logits[0, -1, :24]
    return [round(float(logit), 6) for logit in logits]


def main() -> None:
    lines = []
    for kind in ("mxfp4", "fp8", "fp8-blocks"):
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            lines.append(f'"{kind}": {json.dumps(last_logits(kind, Path(folder)))}')
    Path(__file__).with_name("quantized.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
