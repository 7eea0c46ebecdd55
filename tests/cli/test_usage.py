"""Help, wrong usage and exit statuses. None of this needs a model."""

import os
import shlex
import subprocess

from harness import DRYWOOD, CommandTest

COMMANDS = ["pull", "quantize", "run", "batch", "eval", "bench", "tokenize", "template", "info"]
COMMANDS += ["warm", "profile", "match", "score", "embed", "rerank", "serve", "cache", "completion"]

WRONG = {
    "": "a command is required",
    "burn": "no command burn",
    "quantise m out.dw": "Did you mean quantize?",
    "chat m": "`drywood run`",
    "cache": "See `drywood cache --help`",
    "cache lost": "Did you mean list?",
    "cache remove": "MODEL",
    "completion csh": "bash|zsh|fish",
    "--json run m": "before a command",
    "run -m m": "MODEL needs none",
    "run -hf acme/tiny": "write hf:ORG/NAME",
    "run m '-hot or cold?'": "Put -- before",
    "run m --grammar-file g": "Did you mean --grammar?",
    "run m --json-schema {}": "expected a file's name",
    "run m --grammar 'root ::= x'": "expected a file's name",
    "run m --ctx-size=9": "Did you mean --context?",
    "run m --seed": "--seed needs a value",
    "run m --seed 1 --seed 2": "--seed is given twice",
    "run m --temp 0": "Did you mean --temperature?",
    "run": "MODEL",
    "run m hi --flame": "--flame",
    "run m one two": '"two" is one argument too many',
    "run m ''": "empty",
    "run m --raw": "--raw",
    "run m hi --chat-template missing.jinja": "missing.jinja",
    "run m hi --raw --system s": "--system",
    "run m hi --float --kv-type f16": "--float",
    "run m hi --max-tokens -2": "--max-tokens",
    "run m hi --max-tokens 1.5": "--max-tokens",
    "run m hi --seed 18446744073709551616": "--seed",
    "run m hi --threads 100000": "--threads",
    "run m hi --context 0": "--context",
    "run m hi --temperature nan": "--temperature",
    "run m hi --temperature=-0.5": "--temperature",
    "run m hi --top-p 0": "--top-p",
    "run m hi --min-p 0,5": "--min-p",
    "run m hi --stop ''": "--stop",
    "run m hi --min-tokens -1": "--min-tokens",
    "run m hi --frequency-penalty -2.5": "from -2 to 2",
    "run m hi --dry-allowed-length 0": "--dry-allowed-length",
    "run m hi --json-schema missing.json": "missing.json",
    "run m hi --grammar /dev/null": "is empty",
    "run m hi --regex a --choice a": "excludes",
    "run m hi --choice ''": "--choice",
    "embed m --dimensions 0": "--dimensions",
    "rerank m": "QUERY",
    "score m hi": "--choice",
    "score m --choice a": "PROMPT",
    "run m hi --kv-type int4": "int8|f16",
    "run m hi --kv-memory 64Q": "64M",
    "run m hi --kv-memory -64M": "--kv-memory",
    "run m hi --kv-memory 99999999999999G": "--kv-memory",
    "run m hi --isa abacus": "abacus",
    "quantize m out.dw --bits 7": "3|4|5|6|8",
    "quantize m out.dw --effort fast --size 90M": "--effort fast cannot",
    "quantize m out.dw --effort calibrated --tune-minutes 5": "needs --effort tuned",
    "quantize m out.dw --prune-ffn 25": "0.99",
    "quantize m out.dw --effort great": "fast",
    "quantize m m/model.safetensors": ".dw",
    "batch m f --concurrency 0": "--concurrency",
    "eval m": "--text",
    "eval m --text f --chunks 0": "--chunks",
    "bench m --prompt 0 --generate 0": "nothing to measure",
    "bench m --shared": "--depth",
    "bench m --streams 0": "--streams",
    "profile m --rate 0": "--rate",
    "profile m --requests f --count 2": "--requests",
    "profile m --html ''": "--html",
    "profile m --float": "quantized",
    "pull tiny": "ORG/NAME",
    "pull ../tiny": "ORG/NAME",
    "pull a/b/c": "ORG/NAME",
    "info hf:a--b/c": "ORG/NAME",
}


class Usage(CommandTest):
    def test_each_help_has_an_example(self) -> None:
        overview = self.output("--help")
        self.assertEqual(self.output("help", "run"), self.output("run", "--help"))
        self.assertEqual(self.output("-h"), overview)
        for command in COMMANDS:
            self.assertIn(command, overview)
            example = self.output(command, "--help").split("Example:")[1]
            self.assertIn(f"drywood {command} ", " ".join(example.split()))

    def test_help_has_the_common_flags_first(self) -> None:
        for command in COMMANDS:
            flags = self.output(command, "--help").split("Example:")[1].split("\n\n", 1)[1]
            self.assertLessEqual(max(map(len, flags.splitlines())), 100)
        groups = self.output("run", "--help").split("\n\n")[4:]
        self.assertRegex(groups[0], r"(?s)^Common flags:.*--system.*--temperature")
        self.assertLess(max(group.count("\n  --") for group in groups), 12)

    def test_the_check_of_compatibility_sees_every_flag(self) -> None:
        script = 'source ../compat/common.sh; offered_flags "$0"'
        seen = subprocess.check_output(["bash", "-c", script, DRYWOOD], text=True).splitlines()
        declared = [
            f"{command} {line.split()[0]}"
            for command in (*COMMANDS, "cache list", "cache remove")
            for line in self.output("__complete", *command.split(), "--").splitlines()
        ]
        self.assertIn("cache remove --dry-run", seen)
        self.assertEqual(seen, sorted(declared))

    def test_version(self) -> None:
        self.assertRegex(self.output("--version"), r"^drywood \d+\.\d+\.\d+\n$")

    def test_wrong_usage_is_one_line_and_status_2(self) -> None:
        for line, words in WRONG.items():
            with self.subTest(line):
                outcome = self.call(*shlex.split(line))
                self.assert_fails(outcome, words, status=2)
                self.assertEqual(outcome.stderr.count(b"\n"), 1)

    def test_a_missing_model_is_named_on_one_line(self) -> None:
        self.assert_fails(self.call("info", "acme/tiny"), "hf:ORG/NAME")
        self.assert_fails(self.call("info", "hf.co/acme/tiny:Q8_0"), "write hf:acme/tiny:Q8_0")
        self.assert_fails(self.call("info", "two\nlines"), "two\\x0alines")

    def test_a_failed_write_is_status_1(self) -> None:
        with open("/dev/full", "wb") as full:
            self.assert_fails(self.call("--help", stdout=full), "stdout")
        self.assert_fails(self.call("--version", preexec_fn=lambda: os.close(1)), "stdout")
        reader, writer = os.pipe()
        os.close(reader)
        self.assert_fails(self.call("--version", stdout=writer), "stdout")
        os.close(writer)
