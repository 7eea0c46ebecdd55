"""run, batch and the sample program."""

import json
import os
import subprocess
from typing import Any

from harness import Argument, ModelTest

SHORT = ("--max-tokens", 12, "--temperature", 0)
FIELDS = ("text", "tokens", "finish", "prompt_tokens", "logits_hash")


def essence(result: dict[str, Any]) -> list[Any]:
    """What must not depend on scheduling."""
    return [result[field] for field in FIELDS]


def lines(*requests: object) -> bytes:
    return "".join(json.dumps(request) + "\n" for request in requests).encode()


class Generate(ModelTest):
    def answer(self, *arguments: Argument, stdin: bytes = b"") -> list[Any]:
        return essence(self.record("run", self.model, *arguments, *SHORT, stdin=stdin))

    def test_json_and_the_stream_agree(self) -> None:
        result = self.record("run", self.model, "Oak", *SHORT)
        self.assertEqual((len(result["tokens"]), result["finish"]), (12, "length"))
        self.assertEqual(result["cached_tokens"], 0)
        self.assertEqual(set(result["ms"]), {"queue", "io", "prefill", "decode", "first_token"})
        self.assertEqual(self.output("run", self.model, "Oak", *SHORT), result["text"] + "\n")

    def test_compute_flags_change_no_bit(self) -> None:
        flags = "--threads 3 --chunk 5 --isa portable --kv-memory 1.5M --context 100"
        self.assertEqual(self.answer("Oak", *flags.split()), self.answer("Oak"))
        self.assertNotEqual(self.answer("Oak", "--kv-type", "f16"), self.answer("Oak"))
        self.assertEqual(
            len(self.record("run", self.folder, "Oak", "--float", *SHORT)["tokens"]), 12
        )

    def test_drafts_change_no_bit(self) -> None:
        # So hot that the noise decides. Lookup finds the second reply in the first.
        hot = {"prompt": "Oak", "temperature": 200, "top_k": 0, "seed": 1}
        text = lines({**hot, "max_tokens": 60}, {**hot, "max_tokens": 61})
        batch = ("batch", self.model, "-", "--concurrency", 1, "--draft")
        plain = self.records(*batch, "off", stdin=text)
        self.assertEqual({(r["drafted_tokens"], r["accepted_tokens"]) for r in plain}, {(0, 0)})
        for draft, guessed in (("lookup", 1), (self.model, 0)):
            results = self.records(*batch, draft, stdin=text)
            self.assertEqual([*map(essence, results)], [*map(essence, plain)])
            self.assertGreater(results[guessed]["accepted_tokens"], 0)

    def test_a_prompt_is_the_template_s_rendering(self) -> None:
        messages = [{"role": "system", "content": "Be dry"}, {"role": "user", "content": "info"}]
        variables = lines({"messages": messages, "add_generation_prompt": True})
        rendered = self.output("template", self.model, stdin=variables).encode()
        self.assertEqual(
            self.answer("--raw", "--prompt-file", "-", stdin=rendered),
            self.answer("info", "--system", "Be dry"),
        )

    def test_a_prompt_may_begin_with_a_dash(self) -> None:
        result = json.loads(self.output("run", "--json", *SHORT, "--", self.model, "--help"))
        self.assertEqual(essence(result), self.answer("--prompt-file", "-", stdin=b"--help"))

    def test_sampling_flags(self) -> None:
        def sample(*flags: Argument) -> Any:
            return self.record(
                "run", self.model, "Oak", "--max-tokens=12", "--temperature=5", *flags
            )

        fresh = sample()
        self.assertEqual(sample("--seed", fresh["seed"])["tokens"], fresh["tokens"])
        greedy = self.answer("Oak")
        self.assertNotEqual(essence(sample("--seed", 1)), greedy)
        for flag in ("--top-k=1", "--top-p=1e-6", "--min-p=1"):
            self.assertEqual(essence(sample(flag)), greedy)
        self.assertNotEqual(self.answer("Oak", "--repetition-penalty", "0.01"), greedy)

    def test_stop_strings(self) -> None:
        run: list[Argument] = ["run", self.model, "Oak", "--max-tokens=60", "--temperature=5"]
        text = self.record(*run, "--seed=1")["text"]
        stop = next(c for c in text[3:] if c.isascii() and c.isalnum())
        result = self.record(*run, "--seed=1", "--stop", "[x,y]", "--stop", stop, "--stop", "end")
        self.assertEqual((result["text"], result["finish"]), (text.split(stop)[0], "stop"))

    def test_prompt_files(self) -> None:
        windows = self.write("p.txt", b"\xef\xbb\xbf\r\n Oak\r\n\r\nAsh\r\n\r\n")
        self.assertEqual(self.answer("--prompt-file", windows), self.answer(" Oak\n\nAsh"))
        for content, words in (
            ("Oak".encode("utf-16"), "UTF-16"),
            ("Oak".encode("utf-16-le"), "UTF-16"),
            (b"Oak\0", "zero byte"),
            (b"\n\n", "is empty"),
            (b"0" * 3000, "2048"),
        ):
            outcome = self.call("run", self.model, "--prompt-file", self.write("p.txt", content))
            self.assert_fails(outcome, words)

    def test_a_failed_write_ends_the_answer(self) -> None:
        with open("/dev/full", "wb") as full:
            self.assert_fails(self.call("run", self.model, "Oak", *SHORT, stdout=full), "stdout")

    def test_chat_remembers_and_drops_old_turns_when_full(self) -> None:
        turns = self.records("run", self.model, *SHORT, "--context=256", stdin=b"Oak\r\n\n" * 12)
        sizes = [turn["prompt_tokens"] for turn in turns]
        self.assertEqual(essence(turns[0]), self.answer("Oak"))
        self.assertEqual(len(turns), 12)
        self.assertTrue(sizes[0] < sizes[1] < sizes[2] and max(sizes) < 256)
        self.assertTrue(any(turn["cached_tokens"] for turn in turns))

    def test_ctrl_c_during_an_answer_keeps_the_chat(self) -> None:
        status, out = self.interrupt(
            "stdout", "run", self.model, "--json", *SHORT, stdin=b"Oak\nAsh\n"
        )
        turns = [json.loads(line) for line in out.splitlines()]
        self.assertEqual((status, len(turns), turns[1]["finish"]), (0, 2, "length"))

    def test_batch_gives_each_request_its_solo_answer_in_input_order(self) -> None:
        requests = lines(
            {"prompt": "Oak", "at_ms": 60},
            {"messages": [{"role": "user", "content": "Ash"}], "stop": None},
            {"prompt": "Elm", "max_tokens": 5.0, "temperature": 3, "seed": 7, "stop": ["zz"]},
        )
        seeded = "Elm --raw --max-tokens 5 --temperature 3 --seed 7 --stop zz"
        solo = [
            self.answer("Oak", "--raw"),
            self.answer("Ash"),
            essence(self.record("run", self.model, *seeded.split())),
        ]
        untidy = b"\xef\xbb\xbf" + requests.replace(b"\n", b"\r\n \r\n")
        for text, concurrency in ((requests, 1), (untidy, 8)):
            file = self.write("requests.jsonl", text)
            results = self.records("batch", self.model, file, "--concurrency", concurrency, *SHORT)
            self.assertEqual([*map(essence, results)], solo)

    def test_a_bad_line_fails_only_itself(self) -> None:
        bad = {
            b'{"prompt": "Oak"': "not JSON: column 17",
            b'{"prompt": "caf\xe9"}': "UTF-8",
            b'{"prompt": "Oak"}\0': "zero byte",
            b"[" * 50_000 + b"]" * 50_000: "nested over 64 deep",
            b"[]": "found array. Write one whole object on each line",
            b"{}": "exactly one",
            b'{"prompt": "Oak", "messages": []}': "exactly one",
            b'{"prompt": ""}': "empty",
            b'{"prompt": 7}': "prompt: expected a string",
            b'{"prompt": "Oak", "maxTokens": 3}': 'unknown key "maxTokens"',
            b'{"prompt": "Oak", "max_tokens": -2}': "max_tokens",
            b'{"prompt": "Oak", "max_tokens": "3"}': "max_tokens",
            b'{"prompt": "Oak", "temperature": -1}': "temperature",
            b'{"prompt": "Oak", "at_ms": 1e30}': "at_ms",
            b'{"prompt": "Oak", "stop": [1]}': "stop[0]",
            b'{"messages": [{"role": "user"}]}': '"content" is missing',
            b'{"prompt": "' + b"0" * 3000 + b'"}': "2048",
        }
        text = b"\n".join([*bad, b'{"prompt": "Oak"}'])
        *errors, good = self.records("batch", self.model, "-", *SHORT, stdin=text)
        self.assertEqual(len(errors), len(bad))
        for number, (result, words) in enumerate(zip(errors, bad.values()), 1):
            self.assertTrue(result["error"].startswith(f"line {number}: "), result)
            self.assertIn(words, result["error"])
        self.assertEqual(essence(good), self.answer("Oak", "--raw"))

    def test_batch_takes_more_lines_than_an_engine_queues_by_default(self) -> None:
        text = lines(*({"prompt": str(i), "max_tokens": 1} for i in range(1500)))
        results = self.records("batch", self.model, "-", "--concurrency", 4, stdin=text)
        self.assertEqual([r["prompt_tokens"] for r in results], [len(str(i)) for i in range(1500)])

    def test_the_sample_program(self) -> None:
        hello = os.environ["DRYWOOD_HELLO"]
        self.assertTrue(subprocess.run([hello, self.model], capture_output=True, check=True).stdout)
        missing = subprocess.run([hello, self.home / "no.dw"], capture_output=True, check=False)
        self.assertTrue(missing.returncode == 1 and b"no.dw" in missing.stderr)
