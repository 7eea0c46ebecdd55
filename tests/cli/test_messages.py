"""What the command tells its user: cut answers, ignored input and settings, and remedies."""

import json
import os
from typing import Any

from harness import PATIENCE, Argument, ModelTest
from mock_hub import REPOSITORY, MockHub

SHORT = ("--max-tokens", 4, "--temperature", 0)
# Rewards the tokens that it has seen so much that an answer soon goes round in a cycle.
STUCK = ("--temperature", 0, "--repetition-penalty", "0.001")
HINT = b"--prompt-file -"


class Messages(ModelTest):
    def said(self, *arguments: Argument, stdin: bytes = b"") -> tuple[Any, str]:
        outcome = self.call(*arguments, "--json", stdin=stdin)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        return json.loads(outcome.stdout), outcome.stderr.decode()

    def state(self, *arguments: Argument, stdin: bytes = b"") -> Any:
        return self.record("run", self.model, *arguments, *SHORT, stdin=stdin)["logits_hash"]

    def edit(self, name: str, **changes: object) -> None:
        path = self.home / name
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def endless_model(self, name: str) -> str:
        """Its template writes no stop token, which `STUCK` would reward as well."""
        (self.copy_folder(name) / "chat_template.jinja").write_text("{{ messages[-1].content }}")
        return name

    def test_run_says_why_an_answer_was_cut(self) -> None:
        long, short = self.endless_model("long"), self.endless_model("short")
        self.edit("short/config.json", max_position_embeddings=256)
        cases: list[tuple[tuple[Argument, ...], str]] = [
            ((self.model, *SHORT), "cut by --max-tokens 4"),
            ((long, "--context", 256, "--max-tokens", 999), "Raise --context, up to 2048"),
            ((short, "--max-tokens", 999), "the most that this model has"),
        ]
        for flags, words in cases:
            flags += () if "--temperature" in flags else STUCK
            self.assertIn(words, self.said("run", *flags, "Oak")[1])
            self.assertIn(words, self.said("run", *flags, stdin=b"Oak\n")[1])
        text = self.record("run", self.model, "Oak", *SHORT)["text"]
        self.assertEqual(self.said("run", self.model, "Oak", *SHORT, "--stop", text[0])[1], "")

    def test_an_answer_without_a_limit_ends_when_it_is_stuck(self) -> None:
        model = "endless.dw"
        self.output("quantize", self.endless_model("copy"), model, "--effort=fast")
        for flags in (STUCK, (*STUCK, "--max-tokens", -1)):
            for prompt, stdin in ((["Oak"], b""), ([], b"Oak\n")):
                result, said = self.said("run", model, *prompt, *flags, stdin=stdin)
                self.assertEqual(result["finish"], "repetition")
                self.assertIn("kept repeating itself", said)
            lines = b'{"prompt": "Oak"}\n{"prompt": "Oak", "max_tokens": 2000}'
            lines += b'\n{"prompt": "Oak", "max_tokens": -1}'
            finishes = [r["finish"] for r in self.records("batch", model, "-", *flags, stdin=lines)]
            self.assertEqual(finishes, ["repetition", "length", "repetition"])

    def test_minus_one_means_none(self) -> None:
        def sample(*flags: Argument) -> Any:
            return self.record("run", self.model, "Oak", "--raw", "--temperature=50", *flags)

        seeds = {sample("--max-tokens=1", "--seed", -1)["seed"] for _ in range(3)}
        self.assertEqual(len(seeds), 3)
        none, off, few = (sample("--context=32", "--seed=1", "--top-k", k) for k in (-1, 0, 2))
        self.assertTrue(none["tokens"] == off["tokens"] != few["tokens"])
        endless = sample("--context=32", "--seed=1", "--top-k=0", "--max-tokens", -1)
        self.assertEqual(endless["tokens"], off["tokens"])

    def test_a_prompt_follows_the_prompt_file(self) -> None:
        joined = self.state("Oak is hard.\n\nWhy?")
        file = self.write("p.txt", b"Oak is hard.\r\n")
        self.assertEqual(self.state("Why?", "--prompt-file", file), joined)
        self.assertEqual(self.state("Why?", "--prompt-file", "-", stdin=b"Oak is hard."), joined)
        raw = self.state("--raw", "Why?", "--prompt-file", file)
        self.assertEqual(raw, self.state("--raw", "Oak is hard.\nWhy?"))
        warmed = self.record("warm", self.model, "Why?", "--prompt-file", file, "--store", "kv")
        run = self.record("run", self.model, "Why?", "--prompt-file", file, *SHORT)
        self.assertEqual(warmed["prompt_tokens"], run["prompt_tokens"])

    def test_ignored_stdin_gets_one_hint_and_stays_unread(self) -> None:
        file = self.write("p.txt", b"Oak")
        commands: list[tuple[Argument, ...]] = [
            ("run", self.model, "Hi", *SHORT),
            ("run", self.model, "--prompt-file", file, *SHORT),
            ("warm", self.model, "Hi", "--store", "kv"),
        ]
        for command in commands:
            for text, hints in ((b"", 0), (b"piped", 1)):
                reader, writer = os.pipe()  # It stays open, so a read could block for good.
                with open(reader, "rb", 0) as source, open(writer, "wb", 0) as sink:
                    sink.write(text)
                    process = self.start(*command, stdin=source)
                    said = process.communicate(timeout=PATIENCE)[1]
                    self.assertEqual((process.returncode, said.count(HINT)), (0, hints))
                    sink.close()
                    self.assertEqual(source.read(), text)
        with file.open("rb") as source:
            process = self.start(*commands[1], stdin=source)
            self.assertNotIn(HINT, process.communicate(timeout=PATIENCE)[1])

    def test_a_model_without_a_template_takes_one_from_the_flag(self) -> None:
        folder = self.copy_folder()
        (folder / "chat_template.jinja").unlink(missing_ok=True)
        self.edit("copy/tokenizer_config.json", chat_template=None)
        outcome = self.call("run", "copy", "Oak")
        self.assert_fails(outcome, "drywood: copy: there is no chat template")
        self.assert_fails(outcome, "--chat-template FILE")
        flag = (
            "--chat-template",
            self.write("t.jinja", b"\xef\xbb\xbfQ: {{ messages[0].content }}\r\n"),
        )
        chat = b'{"messages": [{"role": "user", "content": "Oak"}]}'
        for model in ("copy", self.model):
            self.assertEqual(self.output("template", model, *flag, stdin=chat), "Q: Oak")
            run = self.record("run", model, "Oak", *flag, *SHORT)
            batch = self.record("batch", model, "-", *flag, *SHORT, stdin=chat)
            raw = self.record("run", model, "--raw", "Q: Oak", *SHORT)
            self.assertEqual({run["logits_hash"], batch["logits_hash"]}, {raw["logits_hash"]})
        self.write("t.jinja", b"{% if %}")
        self.assert_fails(self.call("run", "copy", "Oak", *flag), "t.jinja", 2)

    def test_remedies_name_flags_that_exist(self) -> None:
        long = "0" * 3000
        cases: list[tuple[tuple[Argument, ...], str]] = [
            (("run", self.model, long), "this model has no longer context"),
            (("run", self.model, long[:99], "--context", 64), "raise --context, up to 2048"),
            (("run", self.model, "Hi", "--context", 9999), "drywood: --context: expected"),
            (("run", self.model, long[:1500], "--kv-memory", "100K"), "--kv-memory"),
            (("run", self.model, "Hi", "--memory", "1K"), "Raise --memory, or lower --context"),
            (("run", self.model, "Hi", "--draft", "mine.dw", "--kv-memory", 1), "--kv-memory"),
            (("quantize", self.folder, "o.dw", "--drop-layers", 99), "drywood: --drop-layers: "),
            (("quantize", self.folder, "o.dw", "--size", 1), "--prune-ffn"),
        ]
        self.write("mine.dw", self.model.read_bytes())
        for command, words in cases:
            with self.subTest(words):
                self.assert_fails(self.call(*command), words)
        line = json.dumps({"prompt": long[:99]}).encode()
        outcome = self.call("batch", self.model, "-", "--context", 64, stdin=line)
        self.assertIn("raise --context", json.loads(outcome.stdout)["error"])

    def test_errors_name_an_hf_model_and_not_the_cache(self) -> None:
        files = {file.name: file.read_bytes() for file in self.folder.iterdir()}
        for broken, command in (("tokenizer.json", "tokenize"), ("model.safetensors", "info")):
            hub = MockHub(self, files | {broken: b"broken"})
            hub.commit = "de"[command == "info"] * 40
            outcome = self.call(command, f"hf:{REPOSITORY}")
            self.assert_fails(outcome, f"drywood: hf:{REPOSITORY}/{broken}")
            self.assertNotIn(b".cache", outcome.stderr)

    def test_an_ignored_setting_is_shown_once(self) -> None:
        self.copy_folder()
        self.write("copy/generation_config.json", b'{"num_beams": 4}')
        (sentence,) = self.record("info", "copy")["ignored_settings"]
        self.assertIn("num_beams", sentence)
        self.assertEqual(self.record("info", self.model)["ignored_settings"], [])
        for command in (
            ("quantize", "copy", "out.dw"),
            ("run", "out.dw", "Oak", *SHORT),
            ("run", "copy", *SHORT),
            ("batch", "copy", "-", *SHORT),
        ):
            outcome = self.call(*command, stdin=b'{"prompt": "Oak"}\n' * 2)
            self.assertEqual(outcome.stderr.decode().count(sentence), 1, command)
