"""Writes converted.json: what llama.cpp's converter makes of the tiny models of newer families.

The files are too large to keep, so each is described by its keys and by where its weights lie in
the folder. To find that out, a copy of the folder whose weights are their own numbers is converted
too. A description is written only if it gives the converter's real file again.

Usage: python make_converted.py PATH_OF_make_tiny_model LLAMA_CPP_SOURCE [FOLDER_TO_KEEP_FILES_IN]
"""

import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file


class Case(NamedTuple):
    variant: str
    architecture: str
    # More members for config.json. They undo what GGUF cannot hold, or give what it needs.
    config: str = ""
    fused: bool = False


MTP = '"mtp_num_hidden_layers":1,'
MAMBA = '"rms_norm_eps":1e-5,"mamba_d_conv":4,'
CASES = [
    Case("granite-moe", "GraniteMoeForCausalLM"),
    Case("granite-mamba", "GraniteMoeHybridForCausalLM", MAMBA),
    Case("granite-mamba-groups", "GraniteMoeHybridForCausalLM", MAMBA),
    Case("qwen3-moe", "Qwen3MoeForCausalLM"),
    Case(
        "qwen3-moe-unnormalized",
        "Qwen3MoeForCausalLM",
        '"norm_topk_prob":true,"mlp_only_layers":null,',
    ),
    Case("qwen3.5", "Qwen3_5ForConditionalGeneration", MTP),
    Case("qwen3.5-moe", "Qwen3_5MoeForCausalLM", MTP),
    Case("qwen3.5-moe", "Qwen3_5MoeForCausalLM", MTP, fused=True),
    Case("lfm2", "Lfm2ForCausalLM", '"conv_bias":false,'),
    Case("lfm2-moe", "Lfm2MoeForCausalLM", '"routed_scaling_factor":1.0,'),
    Case("gemma4", "Gemma4ForConditionalGeneration"),
    Case("gemma4-moe", "Gemma4ForCausalLM"),
    Case("gpt-oss", "GptOssForCausalLM"),
    Case("ministral3", "Mistral3ForConditionalGeneration"),
]

Floats: TypeAlias = NDArray[np.float32]
Places: TypeAlias = NDArray[np.int64]


def convert(folder: Path, fused: bool) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The keys and tensors of the folder as a GGUF file, without a tokenizer."""
    conversion = importlib.import_module("conversion")
    gguf = importlib.import_module("gguf")
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    path = folder / "model.gguf"
    model = conversion.get_model_class(architecture)(
        folder, gguf.LlamaFileType.ALL_F32, path, fuse_gate_up_exps=fused, fuse_qkv=fused
    )
    getattr(model, "impl", model).set_vocab = lambda: None
    model.write()
    file = gguf.GGUFReader(path)
    keys = {
        name: field.contents()
        for name, field in file.fields.items()
        if name == "general.architecture" or not name.startswith(("GGUF.", "general."))
    }
    return keys, {t.name: np.array(t.data).reshape(t.shape[::-1]) for t in file.tensors}


def number_weights(folder: Path) -> Floats:
    """Makes weight i, counted in the order of the names, hold 2 i + 2. Returns what they held."""
    shards = {path: load_file(path) for path in folder.glob("*.safetensors")}
    values: list[Floats] = []
    for name, path in sorted((key, shard) for shard in shards for key in shards[shard]):
        tensor = shards[path][name]
        first = sum(map(len, values))
        values.append(tensor.float().flatten().numpy().copy())
        numbers = 2.0 * torch.arange(first + 1, first + 1 + tensor.numel()).reshape(tensor.shape)
        shards[path][name] = numbers.log() if name.endswith("A_log") else numbers
    for path, tensors in shards.items():
        save_file(tensors, path)
    return np.concatenate(values)


def strided_pieces(places: Places) -> list[list[int]]:
    """Each piece is a first place, and then a count and a stride for each loop, innermost first."""
    pieces = []
    while len(places):
        piece, size = [int(places[0])], 1
        while 2 * size <= len(places):
            blocks = places[: len(places) // size * size].reshape(-1, size)
            stride = int(blocks[1, 0] - blocks[0, 0])
            regular = (blocks == blocks[0] + stride * np.arange(len(blocks))[:, None]).all(axis=1)
            count = len(blocks) if regular.all() else int(regular.argmin())
            if count == 1:
                break
            piece += [count, stride]
            size *= count
        pieces.append(piece)
        places = places[size:]
    return pieces


def describe(name: str, real: Floats, numbered: Floats, weights: Floats) -> list[Any]:
    """The shape, what was done to the weights, and their places."""
    shape, real, numbered = list(real.shape), real.flatten(), numbered.flatten()
    if np.array_equal(real, numbered):
        values, counts = np.unique(real, return_counts=True)
        assert np.array_equal(np.repeat(values, counts), real), name
        return [shape, "runs", [[float(f"{v:.9g}"), int(n)] for v, n in zip(values, counts)]]
    places = (np.abs(numbered) / 2 - 1.25).round().astype(np.int64)
    if numbered[0] < 0:
        change, wanted = "-exp", -np.exp(weights[places])
    elif numbered[0] % 2 == 1:
        change, wanted = "+1", weights[places] + 1
    else:
        change, wanted = "", weights[places]
    assert np.allclose(wanted, real, rtol=2e-7 if change == "-exp" else 0, atol=0), name
    return [shape, change, strided_pieces(places)]


def describe_case(case: Case, folder: Path) -> dict[str, Any]:
    subprocess.run([sys.argv[1], folder, case.variant, case.config], check=True)
    config = json.loads((folder / "config.json").read_text())
    config["architectures"] = [case.architecture]
    (folder / "config.json").write_text(json.dumps(config))
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        weights = number_weights(Path(copy))
        numbered = convert(Path(copy), case.fused)[1]
    keys, real = convert(folder, case.fused)
    tensors = {name: describe(name, real[name], numbered[name], weights) for name in sorted(real)}
    return {"variant": case.variant, "config": case.config, "keys": keys, "tensors": tensors}


def main() -> None:
    sys.path[:0] = [sys.argv[2], f"{sys.argv[2]}/gguf-py"]
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        root = Path(sys.argv[3] if len(sys.argv) > 3 else scratch)
        lines = [
            json.dumps(describe_case(case, root / str(index)), separators=(",", ":"))
            for index, case in enumerate(CASES)
        ]
    Path(__file__).with_name("converted.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
