"""Compares drywood's speed on one model with that of its peers.

    compare.py --drywood build/drywood --model 360M.dw --threads 2 --out results/360M \\
        --llama llama.cpp/build/bin --ik ik_llama.cpp/build/bin --gguf 360M-Q4_0.gguf

The peers are llama.cpp, ik_llama.cpp, OpenVINO GenAI and ONNX Runtime GenAI.
Writes OUT.json, OUT.md and OUT.svg. report.py joins the results of several models.

Each figure comes from a fresh process, which warms up, reads its prompt and then decodes. For the
two llama.cpp peers that is llama-batched-bench, the one program that reports both phases. In a
round, the programs take turns on each piece of work, in an order that changes every round.

The first round tries every pair of a peer's files and settings, and each row keeps the peer's
fastest. That figure counts as its first round, so the choice can only favour the peer.
"""

import argparse
import json
import os
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from programs import OURS, ROWS, Candidate, Job, ProgramError
from report import write_report

Samples = dict[Candidate, list[float]]

DEFAULT_SETTINGS = {
    "llama": ["-fa on", "-fa on -ctk q8_0 -ctv q8_0"],
    "ik": ["-rtr -ctk q8_0 -ctv q8_0"],
    "openvino": [""],
    "onnx": [""],
}


def existing(text: str) -> Path:
    """Links stay as they are, because a virtual environment's Python is one."""
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text}: no such file or folder")
    return Path(text).absolute()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, found {text}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    files: dict[str, Any] = {"type": existing, "nargs": "+", "action": "extend", "default": []}
    add("--drywood", type=existing, required=True, help="the drywood command")
    add("--model", type=existing, required=True, help="our .dw file")
    add("--setting", default="", metavar="=FLAGS", help="further flags for drywood bench")
    add("--llama", type=existing, help="llama.cpp's folder of programs")
    add("--ik", type=existing, help="ik_llama.cpp's folder of programs")
    add("--gguf", **files, help="files for both")
    add("--llama-gguf", **files, help="files for llama.cpp alone")
    add("--ik-gguf", **files, help="files for ik_llama.cpp alone")
    add("--openvino", **files, help="model folders for OpenVINO GenAI")
    add("--onnx", **files, help="model folders for ONNX Runtime GenAI")
    add("--python", type=existing, default=sys.executable, help="one that has those two")
    for peer, settings in DEFAULT_SETTINGS.items():
        text = f"a candidate setting; may be repeated (default: {settings})"
        add(f"--{peer}-setting", action="append", metavar="=FLAGS", help=text)
    add("--settings-from", type=existing, help="an earlier OUT.json, whose winners alone are tried")
    add("--threads", type=positive, default=os.cpu_count())
    add("--rounds", type=positive, default=3)
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    text = "a peer below this share of the fastest peer runs a row only once (default: 0.7)"
    add("--drop-below", type=float, default=0.7, metavar="SHARE", help=text)
    add("--wrapper", default="", help="a command that starts each process, such as taskset -c 0,1")
    add("--name", help="the model's name in the report (default: that of our file)")
    add("--out", type=Path, required=True, help="the results' path, without a suffix")
    return parser


def list_peers(options: argparse.Namespace) -> list[Candidate]:
    bench = "llama-batched-bench"
    peers = [
        ("OpenVINO", "openvino", options.python, options.openvino),
        ("ONNX Runtime", "onnx", options.python, options.onnx),
    ]
    for name, key in ("llama.cpp", "llama"), ("ik_llama.cpp", "ik"):
        if folder := getattr(options, key):
            models = options.gguf + getattr(options, f"{key}_gguf")
            if not models or not (folder / bench).exists():
                raise ProgramError(f"{name} needs a --gguf file, and {bench} in {folder}")
            peers.append((name, key, folder / bench, models))
    return [
        Candidate(name, program, model, setting)
        for name, key, program, models in peers
        for model in models
        for setting in getattr(options, f"{key}_setting") or DEFAULT_SETTINGS[key]
    ]


def earlier_winners(path: Path, row: str, peers: list[Candidate]) -> list[Candidate]:
    """A peer or file that the earlier run did not choose from keeps all its candidates."""
    earlier = json.loads(path.read_text())[0]["rows"].get(row, {"programs": {}, "trials": []})
    tried = {(trial["name"], trial["file"]) for trial in earlier["trials"]}
    chosen = []
    for peer in peers:
        if (peer.name, peer.model.name) not in tried:
            chosen.append(peer)
        elif (won := earlier["programs"][peer.name])["file"] == peer.model.name:
            chosen.append(Candidate(peer.name, peer.program, peer.model, won["setting"]))
    return list(dict.fromkeys(chosen))


def run_round(
    number: int, entrants: dict[str, list[Candidate]], options: argparse.Namespace
) -> dict[str, dict[Candidate, float]]:
    """Runs each job once for all the rows that it serves."""
    jobs: dict[Job, dict[Candidate, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row, candidates in entrants.items():
        for candidate in candidates:
            jobs[ROWS[row].job][candidate].append(row)
    results: dict[str, dict[Candidate, float]] = {row: {} for row in entrants}
    for job, served in jobs.items():
        order = list(served)
        turn = number % len(order)
        for candidate in order[turn:] + order[:turn]:
            try:
                speeds = candidate.measure(job, options.threads, shlex.split(options.wrapper))
            except ProgramError as error:
                if number > 0 or candidate.name == OURS:
                    raise
                print(f"left out: {error}", file=sys.stderr)
                continue
            for row in served[candidate]:
                results[row][candidate] = speeds[ROWS[row].phase]
    return results


def keep_fastest(row: str, tried: list[Candidate], trials: dict[Candidate, float]) -> Samples:
    kept = {}
    for name in dict.fromkeys(candidate.name for candidate in tried):
        own = [candidate for candidate in trials if candidate.name == name]
        if not own:
            raise ProgramError(f"no setting of {name} ran the row {row}")
        best = max(own, key=trials.__getitem__)
        kept[best] = [trials[best]]
    return kept


def contenders(samples: Samples, drop_below: float) -> list[Candidate]:
    fastest = max(max(speeds) for one, speeds in samples.items() if one.name != OURS)
    return [
        one
        for one, speeds in samples.items()
        if one.name == OURS or max(speeds) >= min(drop_below, 1) * fastest
    ]


def describe(candidate: Candidate) -> dict[str, Any]:
    return {
        "name": candidate.name,
        "file": candidate.model.name,
        "bytes": candidate.model_bytes(),
        "setting": candidate.setting,
    }


def compare(options: argparse.Namespace) -> None:
    ours = Candidate(OURS, options.drywood, options.model, options.setting)
    peers = list_peers(options)
    if not peers:
        raise ProgramError("name a peer: --llama, --ik, --openvino or --onnx")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    earlier = options.settings_from
    entrants = {
        row: [ours, *(earlier_winners(earlier, row, peers) if earlier else peers)]
        for row in ROWS
        if row in options.rows
    }
    trials = run_round(0, entrants, options)
    samples = {row: keep_fastest(row, entrants[row], trials[row]) for row in entrants}
    for number in range(options.rounds):
        if number > 0:
            entrants = {row: contenders(samples[row], options.drop_below) for row in samples}
            for row, speeds in run_round(number, entrants, options).items():
                for candidate, speed in speeds.items():
                    samples[row][candidate].append(speed)
        rows = {
            row: {
                "title": ROWS[row].title,
                "programs": {c.name: describe(c) | {"samples": s} for c, s in samples[row].items()},
                "trials": [describe(c) | {"speed": s} for c, s in trials[row].items()],
            }
            for row in samples
        }
        name = options.name or options.model.stem
        # After every round, so that an interrupted run leaves what it has.
        write_report([{"model": name, "threads": options.threads, "rows": rows}], options.out)
    print(Path(f"{options.out}.md").read_text(), end="")


if __name__ == "__main__":
    try:
        compare(make_parser().parse_args())
    except (ProgramError, OSError) as failure:
        sys.exit(f"compare.py: {failure}")
