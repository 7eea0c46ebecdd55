"""Writes splits.json: the pieces into which llama.cpp cuts a text under each pre-tokenizer's name.

Every stretch of the text is a token that any two of its parts merge into, so a piece is one token.

Usage: python make_golden_splits.py LLAMA_TOKENIZE
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
from transformers.convert_slow_tokenizer import bytes_to_unicode

TEXT = "We'RE aB it's 12345,x!\n\n  (a|b) हिंदी 漢字。\t+=/\r\n ok  "
# Not tekken, pixtral or gpt-4o, whose classes of letters llama.cpp only approximates.
NAMES = """gpt-2 a.x-4.0 granite-docling mellum trillion olmo smollm refact starcoder exaone
minerva-7b dbrx qwen2 deepseek-r1-qwen megrez kormo qwen35 llama-bpe llama3 llama-v3 falcon3 lfm2
midm-2.0 smaug-bpe seed-coder poro-chat viking deepseek-coder"""


def piece_sizes(program: str, name: str) -> str:
    """The bytes in each piece."""
    spelled = "".join(bytes_to_unicode()[byte] for byte in TEXT.encode())
    ends = range(len(spelled) + 1)
    tokens = sorted({spelled[first:end] for end in ends for first in range(end)})
    with tempfile.TemporaryDirectory() as folder:
        model, text = Path(folder, "m.gguf"), Path(folder, "text")
        text.write_bytes(TEXT.encode())
        writer = gguf.GGUFWriter(model, "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(name)
        writer.add_token_list(tokens)
        writer.add_token_merges([f"{t[:at]} {t[at:]}" for t in tokens for at in range(1, len(t))])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        flags = ["--ids", "--no-bos", "--no-escape", "--no-parse-special", "--log-disable"]
        ids = json.loads(subprocess.check_output([program, "-m", model, "-f", text, *flags]))
    return " ".join(str(len(tokens[index])) for index in ids)


if __name__ == "__main__":
    sizes = {name: piece_sizes(sys.argv[1], name) for name in NAMES.split()}
    golden = {"text": TEXT, "sizes": sizes}
    Path(__file__).with_name("splits.json").write_text(json.dumps(golden, indent=1) + "\n")
