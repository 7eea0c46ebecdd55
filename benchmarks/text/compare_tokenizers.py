"""Compares drywood's ids and speed with those of the `tokenizers` library, on one thread.

Usage: compare_tokenizers.py DRYWOOD TEXT_FILE FOLDER...

Each folder holds a tokenizer.json. Times are CPU seconds. drywood's is that of the whole command,
output included, less that of the same command on no text. Fails if any id differs.
"""

import json
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_drywood(program: str, folder: str, text: bytes) -> tuple[list[int], float]:
    before = children_seconds()
    command = [program, "tokenize", folder, "--json"]
    output = subprocess.run(command, input=text, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output)["tokens"], children_seconds() - before


def run_library(folder: str, text: bytes) -> tuple[list[int], float]:
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    decoded = text.decode()
    if hasattr(tokenizer, "compile"):  # From version 1 on.
        tokenizer.truncation = tokenizer.padding = None
        encode = partial(tokenizer.compile().encode, encode_special_tokens=True)
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        encode = tokenizer.encode
    before = time.process_time()
    ids = encode(decoded, add_special_tokens=False).ids
    return ids, time.process_time() - before


def main() -> int:
    program, text_file, *folders = sys.argv[1:]
    text = Path(text_file).read_bytes()
    differing = 0
    for folder in folders:
        expected, theirs = run_library(folder, text)
        found, ours = run_drywood(program, folder, text)
        ours -= run_drywood(program, folder, b"")[1]
        differing += found != expected
        verdict = "equal" if found == expected else "DIFFERENT"
        print(
            f"{Path(folder).name}: {len(expected)} ids {verdict}; {ours:.2f} s against {theirs:.2f} s",
            flush=True,
        )
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
