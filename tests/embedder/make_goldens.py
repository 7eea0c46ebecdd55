"""Writes golden.json: what sentence-transformers gives for the tiny embedders and rerankers.

Usage: make_goldens.py PATH_OF_make_tiny_model
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from sentence_transformers import CrossEncoder, SentenceTransformer

# The last is too long for every model.
TEXTS = [
    "Dry wood?",
    "",
    "Café 木火 ж, burning the wood in a stove keeps a small house warm.",
    "the quick brown fox jumps over a lazy dog, " * 5,
]
QUERY = "which wood burns best and longest in an open fireplace, oak or birch or perhaps maple?"


def rounded(values: Any) -> list[float]:
    return [round(float(value), 6) for value in values]


def sample(folder: str, reranks: bool) -> dict[str, object]:
    """Scores, or every fourth value of the vectors under each prompt."""
    if reranks:
        return {"scores": rounded(CrossEncoder(folder).predict([(QUERY, t) for t in TEXTS]))}
    model = SentenceTransformer(folder)
    calls = {"": model.encode, "query": model.encode_query, "document": model.encode_document}
    return {name: rounded(call(TEXTS)[:, ::4].flatten()) for name, call in calls.items()}


def main() -> None:
    usage = subprocess.run([sys.argv[1]], capture_output=True, text=True, check=False).stderr
    golden: dict[str, object] = {"texts": TEXTS, "query": QUERY}
    for name in usage.split("embedders:")[1].splitlines()[0].split():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.argv[1], folder, name], check=True)
            golden[name] = sample(folder, name.endswith("reranker"))
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in golden.items()]
    Path(__file__).with_name("golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
