"""How close drywood comes to sentence-transformers, in float and with the default file.

An embedding model gets cosines, and a cross-encoder rank correlations over 20 documents.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import programs
import texts
from sentence_transformers import CrossEncoder, SentenceTransformer

SETTINGS = {"float": ["--float"], "default": []}


def check_embedder(options: argparse.Namespace, model: str) -> None:
    lines = texts.queries(options.corpus, 200) + texts.passages(options.corpus, 30)
    wanted = SentenceTransformer(model, device="cpu").encode(lines, batch_size=8)
    for name, flags in SETTINGS.items():
        found = programs.drywood(options.drywood, model, options.threads, *flags).embed(lines)
        cosines = programs.cosines(found, wanted)
        print(f"{model}, {name}: mean cosine {cosines.mean():.6f}, worst {cosines.min():.6f}")


def rank_correlation(a: Any, b: Any) -> float:
    return float(np.corrcoef(np.argsort(np.argsort(a)), np.argsort(np.argsort(b)))[0, 1])


def check_reranker(options: argparse.Namespace, model: str) -> None:
    """Each query is cut from one of its documents."""
    reference = CrossEncoder(model, device="cpu")
    found: dict[str, list[float]] = {name: [] for name in SETTINGS}
    for seed in range(8):
        documents = texts.cut(options.corpus, 20, 20, 50, seed + 100)
        query = " ".join(documents[0].split()[4:11])
        wanted = reference.predict([(query, document) for document in documents])
        for name, flags in SETTINGS.items():
            command = [options.drywood, "rerank", model, "--json", "--threads", options.threads]
            lines = programs.run_on_lines([*command, *flags, "--", query], documents).splitlines()
            found[name].append(rank_correlation([json.loads(x)["score"] for x in lines], wanted))
    for name, values in found.items():
        print(
            f"{model}, {name}: mean rank correlation {np.mean(values):.4f}, worst {min(values):.4f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drywood", type=lambda name: Path(name).absolute(), help="the command")
    parser.add_argument("corpus", type=Path, help="such as wiki.test.raw")
    parser.add_argument("models", nargs="+", help="folders")
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    for model in options.models:
        is_embedder = (Path(model) / "1_Pooling").exists()
        (check_embedder if is_embedder else check_reranker)(options, model)


if __name__ == "__main__":
    main()
