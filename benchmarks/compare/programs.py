"""The rows of the comparison, and how each program is made to measure them."""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Phase = Literal["prefill", "decode"]
Speeds = dict[Phase, float]  # Tokens a second, over all streams.

OURS = "drywood"
HERE = Path(__file__).resolve().parent
SCRIPTS = {"OpenVINO": "openvino_bench.py", "ONNX Runtime": "onnxruntime_bench.py"}


@dataclass(frozen=True)
class Job:
    """One process: each stream reads `depth` tokens, and then all decode `generate` together."""

    depth: int
    generate: int
    streams: int = 1
    # We answer the prompts for prose, with default settings and sampling in the time. The peers,
    # which do not speculate by default, decode as in any other job.
    prose: bool = False


@dataclass(frozen=True)
class Row:
    title: str
    job: Job
    phase: Phase


ROWS = {
    "prefill": Row("prefill, 512 tokens", Job(512, 1), "prefill"),
    "decode": Row("decode", Job(1, 64), "decode"),
    "prose": Row("prose, default settings", Job(32, 96, prose=True), "decode"),
    "streams4": Row("decode, 4 streams", Job(1, 32, 4), "decode"),
    "streams8": Row("decode, 8 streams", Job(128, 32, 8), "decode"),
    "streams16": Row("decode, 16 streams", Job(128, 32, 16), "decode"),
    "long-prefill": Row("prefill, 4,096 tokens", Job(4096, 32), "prefill"),
    "long-decode": Row("decode at depth 4,096", Job(4096, 32), "decode"),
}


class ProgramError(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    """A program with one model and one setting."""

    name: str
    program: Path
    model: Path
    setting: str

    def model_bytes(self) -> int:
        files = self.model.iterdir() if self.model.is_dir() else [self.model]
        return max(file.stat().st_size for file in files)

    def command(self, job: Job, threads: int) -> list[str]:
        shape = ["--depth", job.depth, "--generate", job.generate, "--streams", job.streams]
        shape += ["--threads", threads]
        words: list[object]
        if self.name == OURS and job.prose:
            words = ["batch", self.model, "-", "--json", "--concurrency", 1, "--threads", threads]
            words += ["--max-tokens", job.generate]
        elif self.name == OURS:
            words = ["bench", self.model, "--json", "--prompt", 0, "--repeat", 1, *shape]
        elif self.name in SCRIPTS:
            words = ["-B", HERE / SCRIPTS[self.name], self.model, *shape]
        else:
            words = ["-m", self.model, "-t", threads, "-tb", threads]
            words += ["-c", job.streams * (job.depth + job.generate + 256) // 256 * 256]
            words += ["-npp", job.depth, "-ntg", job.generate, "-npl", job.streams]
        return [str(self.program), *map(str, words), *shlex.split(self.setting)]

    def measure(self, job: Job, threads: int, wrapper: list[str]) -> Speeds:
        command = wrapper + self.command(job, threads)
        # ik_llama.cpp leaves a log in its working folder.
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                command,
                input=prose_requests(),
                capture_output=True,
                cwd=folder,
                errors="replace",
                check=False,
            )
        speeds = read_speeds(done.stdout + "\n" + done.stderr) if done.returncode == 0 else None
        if speeds is None:
            cause = " / ".join(done.stderr.strip().splitlines()[-3:])[-400:]
            raise ProgramError(
                f"no result (status {done.returncode}): {shlex.join(command)}: {cause}"
            )
        print(
            f"{self.name} {self.model.name} {self.setting}: {job.streams} x {job.depth} deep: "
            f"prefill {speeds['prefill']:.1f}, decode {speeds['decode']:.1f}",
            file=sys.stderr,
        )
        return speeds


def bench_parser(description: str) -> argparse.ArgumentParser:
    """The arguments that a `Candidate` gives to a peer's script."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder")
    for name in "--depth", "--generate", "--streams", "--threads":
        parser.add_argument(name, type=int, required=True)
    return parser


def prose_requests() -> str:
    prompts = re.findall(
        r"^\[prose\]\n(.*)", (HERE / "../engine/prompts.txt").read_text(), re.MULTILINE
    )
    return "".join(
        json.dumps({"messages": [{"role": "user", "content": prompt}]}) + "\n" for prompt in prompts
    )


def read_speeds(output: str) -> Speeds | None:
    """From the JSON of `drywood batch` or `bench`, or from the table of llama-batched-bench."""
    replies = [json.loads(line) for line in output.splitlines() if '"prompt_tokens"' in line]
    if replies:
        read = sum(reply["prompt_tokens"] - reply["cached_tokens"] for reply in replies)
        written = sum(len(reply["tokens"]) - 1 for reply in replies)
        return {
            "prefill": 1000 * read / sum(reply["ms"]["prefill"] for reply in replies),
            "decode": 1000 * written / sum(reply["ms"]["decode"] for reply in replies),
        }
    heading: list[str] = []
    for line in output.splitlines():
        if line.startswith("{") and '"depth_tps"' in line:
            record = json.loads(line)
            return {"prefill": record["depth_tps"], "decode": record["decode_tps"]}
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if "S_PP t/s" in cells:
            heading = cells
        elif heading and len(cells) == len(heading) and cells[0].isdigit():
            named = dict(zip(heading, cells, strict=True))
            return {"prefill": float(named["S_PP t/s"]), "decode": float(named["S_TG t/s"])}
    return None
