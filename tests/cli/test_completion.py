"""The Tab key in real shells."""

import shlex
import subprocess

from harness import DRYWOOD, CommandTest
from terminal import SHELL_PROMPT, Terminal

# What is typed, and the line after Tab.
CASES = {
    "drywood quan": "drywood quantize",
    "drywood cache rem": "drywood cache remove",
    "drywood cache remove --keep": "drywood cache remove --keep-download",
    "drywood cache remove hf:ac": "drywood cache remove hf:acme/tiny",
    "drywood run --threads 2 oa": "drywood run --threads 2 oak.dw",
    "drywood run oak.dw --temp": "drywood run oak.dw --temperature",
    "drywood run oak.dw --checks stri": "drywood run oak.dw --checks strict",
    "drywood run oak.dw --checks=stri": "drywood run oak.dw --checks=strict",
    "drywood run oak.dw --draft=oa": "drywood run oak.dw --draft=oak.dw",
    "drywood completion z": "drywood completion zsh",
    # Neither a prompt nor a number is a file.
    "drywood run oak.dw oa": "drywood run oak.dw oa",
    "drywood run oak.dw --seed oa": "drywood run oak.dw --seed oa",
}


class Completion(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.write("oak.dw", b"")
        self.write(".cache/huggingface/hub/models--acme--tiny/refs/main", b"")

    def check(self, terminal: Terminal, setup: str) -> None:
        terminal.press(setup + "; echo set''up", "Enter")
        terminal.expect("setup")
        terminal.await_line(SHELL_PROMPT)
        for typed, line in CASES.items():
            terminal.press("C-u", typed, "Tab", "#")
            terminal.await_line(SHELL_PROMPT + line + ("#" if line == typed else " #"))

    def test_bash(self) -> None:
        self.check(Terminal(self), "source <(drywood completion bash)")

    def test_zsh(self) -> None:
        self.write("functions/_drywood", self.output("completion", "zsh").encode())
        terminal = Terminal(self, "zsh -f")
        self.check(terminal, "bindkey -e; fpath+=(~/functions); autoload compinit; compinit -uD")
        self.check(terminal, "unfunction _drywood; source <(drywood completion zsh)")

    def test_fish(self) -> None:
        for typed, line in CASES.items():
            script = "set -p PATH (dirname $argv[1]); drywood completion fish | source"
            script += f"; complete -C {shlex.quote(typed)}"
            command = ["fish", "--no-config", "-c", script, DRYWOOD]
            done = subprocess.run(
                command, env=self.env, cwd=self.home, capture_output=True, check=True
            )
            offers = [offer.split("\t")[0] for offer in done.stdout.decode().splitlines()]
            self.assertEqual(offers, [] if line == typed else line.split()[-1:], typed)
