"""Compares drywood's ids and speed with those of `tokenizers` 1.0 or later, on one thread.

Each text is encoded whole, and in pieces of 200 characters. Both sides remember words, so each
round starts with a fresh tokenizer, and times a first pass and a second. Rates are the best of
the rounds, in MB for each CPU second. Fails if any id differs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tokenizers

PIECE = 200
Run = tuple[list[float], list[int]]


def run_drywood(timer: "subprocess.Popen[str]", texts: list[str]) -> Run:
    assert timer.stdin and timer.stdout
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "texts")
        file.write_bytes("\0".join(texts).encode())
        print(file, file=timer.stdin, flush=True)
        first, second, *ids = timer.stdout.readline().split()
    return [float(first), float(second)], list(map(int, ids))


def run_library(tokenizer: tokenizers.Tokenizer, texts: list[str]) -> Run:
    encode = tokenizer.compile().encode
    seconds = []
    for _ in range(2):
        results = []
        start = time.process_time()
        for text in texts:
            results.append(encode(text, add_special_tokens=False, encode_special_tokens=True))
        seconds.append(time.process_time() - start)
    return seconds, [token for result in results for token in result.ids]


def compare(
    timer: "subprocess.Popen[str]", tokenizer: tokenizers.Tokenizer, texts: list[str], rounds: int
) -> tuple[bool, str]:
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    runs = [(run_drywood(timer, texts), run_library(tokenizer, texts)) for _ in range(rounds)]
    equal = all(ours[1] == theirs[1] for ours, theirs in runs)
    line = "ids equal" if equal else "ids DIFFERENT"
    for index, name in enumerate(("first", "second")):
        ours, theirs = (megabytes / min(run[side][0][index] for run in runs) for side in (0, 1))
        line += f"; {name} {ours:.0f} against {theirs:.0f}, {ours / theirs:.2f}x"
    return equal, line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timer", help="the program time_tokenizer")
    parser.add_argument("folders", type=Path, nargs="+", help="each holds a tokenizer.json")
    parser.add_argument("--texts", type=Path, nargs="+", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tokenizers.set_max_threads(1)
    differing = 0
    for folder in options.folders:
        tokenizer = tokenizers.Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.truncation = tokenizer.padding = None
        pipe = subprocess.PIPE
        with subprocess.Popen([options.timer, folder], stdin=pipe, stdout=pipe, text=True) as timer:
            for file in options.texts:
                text = file.read_bytes().decode().replace("\0", "")
                pieces = [text[at : at + PIECE] for at in range(0, len(text), PIECE)]
                for name, texts in (("whole", [text]), ("pieces", pieces)):
                    equal, line = compare(timer, tokenizer, texts, options.rounds)
                    differing += not equal
                    print(f"{folder.name}, {file.name}, {name}: {line}", flush=True)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
