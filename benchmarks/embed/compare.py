"""Texts a second and cosines of drywood, sentence-transformers, ONNX Runtime and llama.cpp.

Programs take turns in each round, and the median counts. The ratio is to the fastest peer whose
every text has a cosine of 0.999 with sentence-transformers. With --scale it measures drywood
alone, for the time and the peak memory of 10,000 and of 100,000 queries.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import programs
import texts
from programs import Clock, Program, Vectors

LEAST_COSINE = 0.999


def timed(program: Program, lines: list[str], clock: Clock) -> tuple[float, Vectors]:
    begun = clock()
    if program.is_process:
        program.embed(lines[:1])
    started = clock()
    vectors = program.embed(lines)
    return clock() - started - (started - begun), vectors


def compare(
    title: str, lines: list[str], entrants: list[Program], rounds: int, clock: Clock
) -> None:
    """The first is drywood, and the second is the reference."""
    times: dict[str, list[float]] = {program.name: [] for program in entrants}
    vectors = {}
    for _ in range(rounds):
        for program in entrants:
            seconds, vectors[program.name] = timed(program, lines, clock)
            times[program.name].append(seconds)
    print(
        f"\n| {len(lines)} {title} | Texts a second | Mean cosine | Worst cosine |\n|---|---|---|---|"
    )
    speeds = {name: len(lines) / statistics.median(all_) for name, all_ in times.items()}
    faithful = []
    for name, speed in speeds.items():
        cosines = programs.cosines(vectors[name], vectors[entrants[1].name])
        print(f"| {name} | {speed:.1f} | {cosines.mean():.5f} | {cosines.min():.5f} |")
        if name != "drywood" and cosines.min() >= LEAST_COSINE:
            faithful.append(name)
    best = max(faithful, key=lambda name: speeds[name])
    print(f"\ndrywood is {speeds['drywood'] / speeds[best]:.2f}x {best}", flush=True)


def scale(options: argparse.Namespace) -> None:
    print("| Queries | Seconds | Peak memory |\n|---|---|---|")
    for count in (10_000, 100_000):
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write("\n".join(texts.queries(options.corpus, count)))
            file.flush()
            # A child's peak includes the memory of whatever forked it, so a small program does.
            command = ["/usr/bin/time", "-f", "%e %U %S %M", options.drywood, "embed"]
            command += [options.model, file.name, "--threads", str(options.threads)]
            done = subprocess.run(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
            )
        wall, user, system, kibibytes = map(float, done.stderr.split()[-4:])
        seconds = user + system if options.cpu_time else wall
        print(f"| {count:,} | {seconds:.1f} | {kibibytes / 1024:.0f} MiB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drywood", type=Path, help="the command")
    parser.add_argument("model", help="the folder of a sentence-transformers model")
    parser.add_argument("corpus", type=Path, help="such as wiki.test.raw")
    parser.add_argument("--onnx", type=Path, nargs="*", default=[], help="exports of the model")
    parser.add_argument("--llama-embed", type=Path, help="llama_embed.cpp, built")
    parser.add_argument("--gguf", type=Path, nargs="*", default=[], help="its files of the model")
    parser.add_argument("--batches", type=int, nargs="*", default=[8, 32], help="sizes to try")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--queries", type=int, default=500)
    parser.add_argument("--passages", type=int, default=80)
    parser.add_argument("--cpu-time", action="store_true", help="in place of the wall clock")
    parser.add_argument("--scale", action="store_true")
    options = parser.parse_args()
    if options.scale:
        scale(options)
        return

    import torch
    from sentence_transformers import SentenceTransformer

    threads = options.threads
    torch.set_num_threads(threads)
    reference = SentenceTransformer(options.model, device="cpu")
    entrants = [programs.drywood(options.drywood, options.model, threads)]
    entrants += [programs.sentence_transformers(reference, size) for size in options.batches]
    for path in options.onnx:
        entrants += [programs.onnx_runtime(path, reference, threads, n) for n in options.batches]
    for path in options.gguf:
        limit = reference.max_seq_length
        entrants.append(programs.llama_cpp(options.llama_embed, path, threads, limit))
    queries = texts.queries(options.corpus, options.queries)
    passages = texts.passages(options.corpus, options.passages)
    for program in entrants:
        program.embed(queries[:32])  # drywood quantizes the model now, and the others warm up.
    clock = programs.cpu_clock if options.cpu_time else time.perf_counter
    compare("queries", queries, entrants, options.rounds, clock)
    compare("passages", passages, entrants, options.rounds, clock)


if __name__ == "__main__":
    main()
