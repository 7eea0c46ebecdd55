"""Each program that embeds, behind one interface."""

import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Vectors: TypeAlias = npt.NDArray[np.float32]
Clock = Callable[[], float]


@dataclass(frozen=True)
class Program:
    name: str
    embed: Callable[[list[str]], Vectors]
    is_process: bool = False  # Its time to start is measured and taken off.


def cpu_clock() -> float:
    """This process and its children. It suits one thread on a busy machine."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def run_on_lines(command: list[Any], texts: list[str]) -> str:
    """The name of a file with the texts is the last argument."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write("\n".join(texts))
        file.flush()
        words = [*map(str, command), file.name]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def process(name: str, command: list[Any]) -> Program:
    """A program that prints the numbers of all vectors."""

    def embed(texts: list[str]) -> Vectors:
        return np.array(run_on_lines(command, texts).split(), np.float32).reshape(len(texts), -1)

    return Program(name, embed, True)


def drywood(program: Path, model: str, threads: int, *flags: str) -> Program:
    command = [program.absolute(), "embed", model, "--threads", threads, "--truncate", *flags]
    return process("drywood", command)


def sentence_transformers(model: Any, batch: int) -> Program:
    return Program(
        f"sentence-transformers, batch {batch}", lambda texts: model.encode(texts, batch_size=batch)
    )


def onnx_runtime(path: Path, reference: Any, threads: int, batch: int) -> Program:
    """Mean pooling. Texts are sorted by their tokens, so that batches have little padding."""
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    tokenizer = Tokenizer.from_str(reference.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(reference.max_seq_length)

    def embed(texts: list[str]) -> Vectors:
        lists = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(texts)), key=lambda i: len(lists[i]))
        vectors: dict[int, Vectors] = {}
        for start in range(0, len(order), batch):
            part = order[start : start + batch]
            ids = np.zeros((len(part), len(lists[part[-1]])), np.int64)
            mask = np.zeros_like(ids)
            for row, index in enumerate(part):
                ids[row, : len(lists[index])] = lists[index]
                mask[row, : len(lists[index])] = 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            rows = session.run(None, inputs)[0]
            pooled = mask[:, None, :].astype(np.float32) @ rows
            vectors.update(zip(part, pooled[:, 0], strict=True))
        return np.stack([vectors[i] for i in range(len(texts))])

    return Program(f"ONNX Runtime, {path.name}, batch {batch}", embed)


def llama_cpp(program: Path, model: Path, threads: int, batch: int) -> Program:
    return process(f"llama.cpp, {model.name}", [program.absolute(), model, threads, batch])


def cosines(a: Vectors, b: Vectors) -> Vectors:
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    result: Vectors = (a * b).sum(axis=1) / lengths
    return result
