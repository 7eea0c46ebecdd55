"""Makes a full-size checkpoint with random weights, to time a model whose weights are not at hand.

    random_checkpoint.py CONFIG.json TOKENIZER_FOLDER OUT

Only the text model is written. The tokenizer may be any that is no larger than the vocabulary.
"""

import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM


def random_tensor(name: str, shape: torch.Size, noise: torch.Tensor) -> torch.Tensor:
    if len(shape) == 1 and not name.endswith(("A_log", "dt_bias")):
        return torch.ones(shape, dtype=noise.dtype)
    # Drawing billions of numbers would take minutes, and no program gains from the repeats.
    return noise.repeat(shape.numel() // len(noise) + 1)[: shape.numel()].reshape(shape)


def main() -> None:
    config_file, tokenizer, out = map(Path, sys.argv[1:])
    config = AutoConfig.from_pretrained(config_file).get_text_config()
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(out)
    for file in tokenizer.glob("tokenizer*"):
        shutil.copyfile(file, out / file.name)
    noise = (0.02 * torch.randn(100_003, generator=torch.manual_seed(0))).bfloat16()
    tensors = {
        name: random_tensor(name, tensor.shape, noise)
        for name, tensor in model.state_dict().items()
        if name != "lm_head.weight" or not config.tie_word_embeddings
    }
    save_file(tensors, out / "model.safetensors")


if __name__ == "__main__":
    main()
