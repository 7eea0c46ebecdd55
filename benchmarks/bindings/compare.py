"""What the C API and the Python package cost, and what batching gives Python's threads.

    compare.py stream MODEL.dw build/benchmarks/bindings/bench_stream
    compare.py threads MODEL.dw MODEL.gguf      (needs llama-cpp-python)

The package must be installed, or PYTHONPATH be build/python. Speculation is off, so that the text
does not matter.
"""

import argparse
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import drywood

TREES = ["oak", "ash", "elm", "yew", "pine", "birch", "willow", "cedar"]


def one_stream(model: str, program: str, rounds: int, tokens: int) -> None:
    engine = drywood.Engine(model, speculate=False)
    with subprocess.Popen(
        [program, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as native:

        def run(way: str, seed: int) -> tuple[float, int]:
            if way != "Python":
                assert native.stdin and native.stdout
                print(way, seed, tokens, file=native.stdin, flush=True)
                taken, size = native.stdout.readline().split()
                return float(taken), int(size)
            start = time.perf_counter()
            reply = engine.complete(
                "Once upon a time",
                stream=True,
                temperature=1,
                ignore_eos=True,
                seed=seed,
                max_tokens=tokens,
            )
            text = "".join(reply)
            return time.perf_counter() - start, len(text.encode())

        # The ways take turns in a changing order, so that the machine's drift cancels.
        ways = ["C++", "C", "Python"]
        seconds: dict[str, list[float]] = {way: [] for way in ways}
        for seed in range(rounds + 1):
            ways.append(ways.pop(0))
            results = {way: run(way, seed) for way in ways}
            if len({size for _, size in results.values()}) != 1:
                sys.exit(f"the texts differ: {results}")
            for way in ways if seed > 0 else []:  # The first round warms up.
                seconds[way].append(results[way][0])

    for way, times in seconds.items():
        ratios = [cpp / own for cpp, own in zip(seconds["C++"], times, strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        rate = tokens / statistics.median(times)
        print(f"{way:7}{rate:6.1f} tokens/s, {middle:.1%} of C++ (quartiles {low:.1%}, {high:.1%})")


def eight_threads(model: str, gguf: str, rounds: int, tokens: int) -> None:
    import llama_cpp

    # By default it would take half the CPUs.
    cpus = len(os.sched_getaffinity(0))
    llama = llama_cpp.Llama(gguf, n_threads=cpus, n_threads_batch=cpus, verbose=False)
    turn = threading.Lock()  # A Llama has one context, and is not safe to share otherwise.
    engine = drywood.Engine(model, speculate=False)

    def ours(prompt: str) -> int:
        return len(engine.chat(prompt, max_tokens=tokens, temperature=0).tokens)

    def theirs(prompt: str) -> int:
        messages = [{"role": "user", "content": prompt}]
        with turn:
            answer = llama.create_chat_completion(messages, max_tokens=tokens, temperature=0)
        return int(answer["usage"]["completion_tokens"])

    def rate(ask: Callable[[str], int], number: int) -> float:
        prompts = [f"{number}. Write a long story about an old {tree}." for tree in TREES]
        start = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as pool:
            return sum(pool.map(ask, prompts)) / (time.perf_counter() - start)

    ours("Hello")
    theirs("Hello")
    rates = [(rate(ours, number), rate(theirs, number)) for number in range(rounds)]
    for own, other in rates:
        print(f"drywood {own:.0f} tokens/s, llama-cpp-python {other:.0f}: {own / other:.2f} times")
    print(f"Median: {statistics.median(own / other for own, other in rates):.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["stream", "threads"])
    parser.add_argument("model")
    parser.add_argument("other")
    parser.add_argument("--rounds", type=int, help="default: 40 for stream, 3 for threads")
    parser.add_argument("--tokens", type=int, default=64)
    given = parser.parse_args()
    measure, rounds = (one_stream, 40) if given.measure == "stream" else (eight_threads, 3)
    measure(given.model, given.other, given.rounds or rounds, given.tokens)


if __name__ == "__main__":
    main()
