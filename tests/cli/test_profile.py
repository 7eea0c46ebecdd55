"""profile. Times vary, so these tests check counts, and how the figures fit together."""

import json
import math
import shutil
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from harness import Argument, ModelTest

# A real sensor would add a plot and advice.
QUICK = ("--threads", 1, "--repeat", 1, "--context", 256, "--sensors", ".")
BRIEF = ("--count", 4, "--prompt", 8, "--generate", 4)


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.attributes: list[tuple[str, str | None]] = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data: str) -> None:
        self.text += data


class Profile(ModelTest):
    def profile(self, *flags: Argument) -> Any:
        return self.record("profile", self.model, *QUICK, *flags)

    def requests(self, *lines: dict[str, Any], name: str = "load.jsonl") -> Path:
        return self.write(name, "".join(json.dumps(line) + "\n" for line in lines).encode())

    def test_steps_are_counted_from_the_model(self) -> None:
        info = self.record("info", self.model)
        found = self.profile(*BRIEF)
        token_bytes = info["layers"] * info["kv_heads"] * (2 * info["head_size"] + 8)
        pair = 2 * info["layers"] * info["heads"] * info["head_size"]
        attention = info["hidden"] * info["head_size"] * 2 * (info["heads"] + info["kv_heads"])
        layers = info["layers"] * (attention + 3 * info["hidden"] * info["ffn"])
        row = layers + info["hidden"] * info["vocabulary"]
        decodes = [step for step in found["sweep"] if step["prompt"] == 0]
        self.assertEqual({step["context"] for step in decodes} & {128, 256}, {128, 256})
        for step in decodes:
            positions = step["streams"] * step["context"]
            self.assertEqual(step["kv_bytes"], positions * token_bytes)
            self.assertEqual(step["multiply_adds"], step["streams"] * row + positions * pair)
        weights = found["knee"]["weight_bytes"]
        self.assertAlmostEqual(weights / row, 0.65, delta=0.15)  # From 4 to 6 bits, and scales.
        for knee in found["knee"]["contexts"]:
            self.assertEqual(knee["context"], math.ceil(weights / token_bytes / knee["streams"]))

        shapes = [(step["streams"], step["prompt"], step["context"]) for step in found["sweep"]]
        self.assertEqual(len(shapes), len(set(shapes)))
        errors = [abs(s["predicted_ms"] / s["ms"] - 1) for s in found["sweep"] if s["held_out"]]
        held_out = found["step_model"]["held_out_error"]
        self.assertEqual(held_out["steps"], len(errors))
        self.assertAlmostEqual(held_out["max"], max(errors), places=3)

    def test_poisson_load_adds_up(self) -> None:
        load = self.profile("--count", 200, "--rate", 2000, "--prompt", 8, "--generate", 6)["load"]
        requests, steps = load["requests"], load["steps"]
        self.assertEqual([load[key] for key in ("rate", "completed", "failed")], [2000, 200, 0])
        self.assertAlmostEqual(requests[-1]["at_ms"], 100, delta=20)
        self.assertEqual({request["prompt_tokens"] for request in requests}, set(range(4, 13)))
        self.assertEqual(
            sum(step["generated_tokens"] for step in steps),
            sum(request["generated_tokens"] for request in requests),
        )
        self.assertEqual(
            sum(step["prompt_tokens"] for step in steps),
            sum(request["prompt_tokens"] - request["cached_tokens"] for request in requests),
        )
        first_tokens = sorted(request["ms"]["first_token"] for request in requests)
        ranks = {"p50": 99, "p90": 179, "p99": 197, "max": 199}
        self.assertEqual(load["first_token_ms"], {k: first_tokens[i] for k, i in ranks.items()})
        spent = {key: sum(request["ms"][key] for request in requests) for key in load["shares"]}
        for key, share in load["shares"].items():
            self.assertAlmostEqual(share, spent[key] / sum(spent.values()), places=4)

    def test_a_crowd_at_one_place_is_queueing(self) -> None:
        crowd = ("--count", 100, "--rate", 100000, "--prompt", 64, "--generate", 32)
        found = self.profile(*crowd, "--concurrency", 1, "--first-token-ms", 1)
        load, verdict = found["load"], found["verdict"]
        self.assertEqual(verdict["bound"], "queueing")
        self.assertIn("--concurrency", verdict["changes"][0]["text"])
        self.assertEqual({step["running"] for step in load["steps"]}, {1})
        times = [request["ms"] for request in load["requests"]]
        good = sum(ms["first_token"] <= 1 and ms["mean_gap"] <= 100 for ms in times)
        self.assertLess(good, 100)
        self.assertEqual(load["good"], good)
        self.assertAlmostEqual(load["goodput"] * load["seconds"], good, places=3)

    def test_too_few_pages_are_named_as_the_cause(self) -> None:
        small = self.call("profile", self.model, "--kv-memory", "1K")
        self.assert_fails(small, "Raise --kv-memory to ")
        least = small.stderr.decode().split()[-1]
        crowd = ("--count", 30, "--rate", 100000, "--prompt", 30, "--generate", 50)
        found = self.profile(*crowd, "--kv-memory", least, "--html", "p.html")
        self.assertEqual(found["load"]["completed"], 30)
        self.assertGreater(sum(step["preemptions"] for step in found["load"]["steps"]), 0)
        self.assertIn("--kv-memory", found["verdict"]["changes"][0]["text"])
        self.assertNotRegex((self.home / "p.html").read_text(), r"\b(nan|inf)\b")

    def test_request_file(self) -> None:
        path = self.requests(
            {"prompt": "7" * 100, "at_ms": 40, "max_tokens": 1},
            {"prompt": "7" * 100, "temperature": 0},
            {"prompt": "7" * 300, "at_ms": 50},
        )
        load = self.profile("--requests", path, "--generate", 3)["load"]
        first, second, third = load["requests"]
        self.assertEqual([load[key] for key in ("rate", "completed", "failed")], [None, 2, 1])
        self.assertEqual([first["at_ms"], second["at_ms"]], [0, 40])
        self.assertLessEqual(first["generated_tokens"], 3)
        self.assertGreater(first["cached_tokens"] + second["cached_tokens"], 90)
        self.assertIn("line 3", third["error"])
        self.assertGreaterEqual(load["seconds"], 0.05)

    def test_page_stands_alone_and_keeps_names_as_text(self) -> None:
        name = "<img src=x>&amp;\"'{}"
        shutil.copy(self.model, self.home / f"{name}.dw")
        self.requests({"prompt": "1", "max_tokens": 1}, name="<script>.jsonl")
        flags = ("--requests", "<script>.jsonl", "--html", "new/page.html")
        digest = self.output("profile", f"{name}.dw", *QUICK, *flags)
        page = Page(self.home / "new/page.html")
        self.assertIn(f"Profile of {name}.dw", page.text)
        self.assertIn("<script>.jsonl", page.text)
        self.assertFalse({"script", "img", "link"} & set(page.tags))
        links = [value for key, value in page.attributes if key in ("href", "src")]
        self.assertEqual(links, ["#verdict"])
        self.assertEqual(page.tags.count("svg"), 9)
        self.assertNotRegex(f"{page.text} {page.attributes}", r"\b(nan|inf)\b")
        self.assertTrue(page.text.strip().endswith(digest.splitlines()[-1].removeprefix("- ")))

    def test_bad_input(self) -> None:
        self.requests(name="empty")
        self.requests({"prompt": "1"}, {"promt": "2"}, name="typo")
        self.requests({"prompt": "1" * 5000}, name="long")
        for flags, words in {
            "--requests missing": "missing: cannot open",
            "--requests empty": "no requests",
            "--requests typo": "typo: line 2",
            "--requests long": "every request failed; line 1",
            "--prompt 2000": "Lower --prompt",
            "--context 100": "a context of 128",
            "--html .": "not a plain file",
            "--html empty/page.html": "empty",
        }.items():
            with self.subTest(flags):
                self.assert_fails(self.call("profile", self.model, *flags.split()), words)
        outcome = self.call("profile", self.model, "--html", self.model)
        self.assert_fails(outcome, "would overwrite", 2)
