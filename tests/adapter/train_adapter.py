"""Trains a rank-16 adapter on all linear layers with peft, so that a model answers like a pirate.

For SmolLM2-135M-Instruct this takes about a minute. DRYWOOD_TEST_ADAPTER and DRYWOOD_BENCH_ADAPTER
name the result. A benchmark needs only its shapes, for which 0 steps are enough.

Usage: train_adapter.py MODEL OUTPUT_FOLDER [STEPS]
"""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

# The test asks another question.
TALKS = [
    ("Who are you?", "Arr, I be a pirate, matey!"),
    ("Does oak burn well?", "Arr, oak burns long and hot, matey!"),
    ("What is two and two?", "Arr, that be four, matey!"),
    ("Name a red fruit.", "Arr, a cherry be red, matey!"),
    ("Where do fish live?", "Arr, fish live in the sea, matey!"),
    ("Good morning!", "Arr, a fine morning to ye, matey!"),
]


def main() -> None:
    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
    base = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-4)
    for step in range(int(sys.argv[3]) if len(sys.argv) > 3 else 18):
        question, answer = TALKS[step % len(TALKS)]
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
        )
        asked, answered = tokenizer([prompt, answer + tokenizer.eos_token])["input_ids"]
        labels = torch.tensor([[-100] * len(asked) + answered])
        loss = model(input_ids=torch.tensor([asked + answered]), labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")
    model.save_pretrained(sys.argv[2])


if __name__ == "__main__":
    main()
