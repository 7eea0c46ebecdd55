"""The chat in a real terminal, and what reaches a terminal of a model's text."""

import json
import os
import pty
import random
import re
import shlex
import signal
from pathlib import Path
from typing import Any

from harness import Argument, ModelTest
from terminal import SHELL_PROMPT, Terminal

PROMPT = r"(?:(?<=[\r\n])|(?<=\x1b\[0m))(result)?>"
DIM = "\x1b[2m"
TEMPLATE = Path(__file__).parents[1] / "tools" / "template.jinja"
WITH_PID = """sh -c 'echo $$ >pid; exec "$@"' -"""
HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\rd\x08e\x7ff"


class Chat(ModelTest):
    def open(self, *flags: Argument, before: str = "") -> str:
        if not hasattr(self, "terminal"):
            self.terminal = Terminal(self)
        if "--max-tokens" not in flags:
            flags += ("--max-tokens", 3, "--min-tokens", 3)
        line = shlex.join(map(str, ("drywood", "run", self.model, "--threads", 1, *flags)))
        self.terminal.press(f"{before} {line}", "Enter")
        return self.terminal.expect("ends the chat") + self.until_prompt()

    def enter(self, *keys: str) -> str:
        """Ends a line, and returns what comes before the next prompt."""
        self.terminal.press(*keys, "Enter")
        return self.terminal.expect(r"\n") + self.until_prompt()

    def until_prompt(self) -> str:
        return self.terminal.expect(PROMPT)

    def send(self, *keys: str) -> str:
        self.terminal.press(*keys, "Enter")
        return self.terminal.expect(r"context \d+ of \d+") + self.until_prompt()

    def saved(self) -> Any:
        path = self.home / "saved.json"
        path.unlink(missing_ok=True)
        self.terminal.press("/save saved.json", "Enter")
        self.terminal.expect("Saved")
        self.until_prompt()
        return json.loads(path.read_text())

    def said(self, role: str = "user") -> list[str]:
        return [line["content"] for line in self.saved()["messages"] if line["role"] == role]

    def kill(self, number: int) -> None:
        os.kill(int((self.home / "pid").read_text()), number)

    def close(self, *keys: str) -> None:
        self.terminal.press(*keys)
        self.terminal.expect(SHELL_PROMPT)
        self.terminal.press("echo status $?", "Enter")
        self.assertTrue(self.terminal.expect(r"status \d+\r").endswith("status 0\r"))

    def test_editing_and_history(self) -> None:
        self.open(before="LC_ALL=C TERM=not-in-terminfo")
        self.terminal.press("Bcker 木x", "BSpace", "Home", "Right", "ä", "F5", "End", "!")
        self.terminal.await_line("> Bäcker 木!")
        self.assertRegex(self.send(), r"3 tokens at [\d.]+/s; read \d+ at [\d.]+/s")
        self.send("Up", "C-Left", "Home", "DC", "H")
        self.send("draft " * 300, "Up", "Up", "Down", "Down", "kept")
        self.send("C-r", "Bä", "End", "?")
        expected = ["Bäcker 木!", "Häcker 木!", "draft " * 300 + "kept", "Bäcker 木!?"]
        self.assertEqual(self.said(), expected)
        self.terminal.press("/reg", "Tab")
        self.terminal.await_line("> /regenerate")
        self.close("C-u", "C-d")
        self.assertEqual(list(self.home.glob(".*")), [])

    def test_a_paste_is_one_turn(self) -> None:
        self.open("--context", 256)
        numbers = random.Random(1)
        long = "".join(numbers.choice(["oak ", "\t", "é木", "\n", "\\"]) for _ in range(9000))
        self.terminal.press("/system ")
        self.terminal.paste(f"<{long}>")
        self.terminal.expect(r"\[text 1: \d+ lines")
        self.enter()
        self.assertEqual(self.said("system"), [f"<{long}>"])
        self.enter('/system ""')
        pastes = ["/exit\n\tnow", '"""A docstring.\nMore', "  indented\r\nC:\\"]
        for text in pastes:
            self.terminal.paste(text)
            self.send()
        self.send("Up")
        self.assertEqual(self.said(), [text.replace("\r", "") for text in pastes + pastes[-1:]])

    def test_line_breaks_and_slashes(self) -> None:
        self.open()
        self.send("one", "M-Enter", "w", "Up", "End", "!", "Down", "Home", "t", "C-e", "o")
        self.send("three\\", "Enter", "four")
        self.send('"""/five', "Enter", "Enter", 'six"""')
        self.assertIn("no command /sytem. Did you mean /system?", self.enter("/sytem x"))
        self.assertIn("takes nothing", self.enter("/clear the air"))
        self.send(" /exit")
        self.send("Up")
        self.send("/usr/bin is?")
        expected = ["one!\ntwo", "three\nfour", "/five\n\nsix", "/exit", "/exit", "/usr/bin is?"]
        self.assertEqual(self.said(), expected)
        self.assertIn("/regenerate", self.enter("/help"))
        self.close("/exit", "Enter")

    def test_ctrl_c_keeps_the_conversation(self) -> None:
        self.open()
        self.send("Oak")
        self.terminal.press("half a li", "C-c", "C-c")
        self.terminal.expect("/exit ends the chat")
        self.until_prompt()
        self.send("Ash")
        self.assertEqual(self.said(), ["Oak", "Ash"])

    def test_keys_during_an_answer(self) -> None:
        # This answer would outlast the test by far.
        self.model = self.copy_folder()
        config = json.loads((self.model / "config.json").read_text())
        self.write(
            "copy/config.json", json.dumps(config | {"max_position_embeddings": 99999}).encode()
        )
        flags = (
            "--max-tokens",
            99000,
            "--min-tokens",
            99000,
            "--regex",
            "(wood )+",
            "--duty",
            "0.1",
        )
        self.open(*flags, before=WITH_PID)
        self.terminal.press("Oak", "Enter")
        self.terminal.expect("wood")
        self.terminal.press("Left", "C-c")
        shown = self.terminal.expect("Stopped after") + self.until_prompt()
        self.assertNotIn("^[", shown)
        self.assertTrue(self.said("assistant")[0].startswith("wood"))
        self.terminal.press("Elm", "Enter")
        self.terminal.expect("wood")
        # This is longer than a terminal's own line. Ctrl-C would discard it, unlike the signal.
        self.terminal.press("/system ")
        self.terminal.paste("x" * 5000 + "\ny")
        self.terminal.press("Enter")
        self.kill(signal.SIGINT)
        self.terminal.expect("prompt is set")
        self.until_prompt()
        self.assertEqual(self.said("system"), ["x" * 5000 + "\ny"])

    def test_settings_regenerate_save_and_load(self) -> None:
        self.open("--system", "Be brief")
        self.assertIn("no message", self.enter("/regenerate"))
        self.assertRegex(self.enter("/set"), r"(?s)max_tokens +3.*dry_base +1.75")
        for line, words in {
            "temperature hot": "expected a number",
            "top_p 7": "top_p",
            "temperatur 1": "Did you mean temperature?",
            "stream true": "no setting",
            "regex (": "regex",
            "tool_choice required": "no tools",
        }.items():
            self.assertRegex(self.enter(f"/set {line}"), f"drywood: .*{re.escape(words)}")
        for line in ("seed 5", "top-k=7", "temperature .5", "top_k default", "stop 55"):
            self.enter(f"/set {line}")
        self.send("Oak")
        first = self.saved()
        self.assertEqual((self.home / "saved.json").stat().st_mode & 0o777, 0o600)
        answer = first["messages"].pop()["content"]
        self.assertEqual(list(first), ["seed", "temperature", "stop", "messages"])
        flags = ("--max-tokens", 3, "--min-tokens", 3)
        alone = self.record("batch", self.model, "-", *flags, stdin=json.dumps(first).encode())
        self.assertEqual(answer, alone["text"])
        self.assertIn("the same answer", self.send("/regenerate"))
        self.enter("/set regex pin")
        self.enter("/set max_tokens 9")
        self.enter("/set min_tokens 0")
        self.send("/regenerate")
        self.assertEqual(self.said("assistant"), ["pin"])
        before = self.saved()
        self.enter("/save other.json")
        self.enter("/clear")
        self.assertEqual(self.saved()["messages"], [{"role": "system", "content": "Be brief"}])
        self.close("C-d")
        self.open()
        self.enter("/set top_k 3")  # It belongs to the conversation that is left.
        (self.home / "other.json").chmod(0o644)
        self.terminal.press("/load oth", "Tab")
        self.assertIn("Loaded 2 messages", self.enter())
        self.assertEqual(self.saved(), before)
        self.enter("/save other.json")
        self.assertEqual((self.home / "other.json").stat().st_mode & 0o777, 0o600)

    def test_a_request_that_another_program_wrote(self) -> None:
        call = {"id": "a", "type": "function", "function": {"name": "weigh", "arguments": "{}"}}
        messages = [{"role": "user", "content": "Oak"}, {"role": "assistant", "tool_calls": [call]}]
        request = {"model": "m", "n_predict": 7, "max_tokens": None, "messages": messages}
        file = self.write("my request.json", json.dumps(request).encode())
        self.open()
        self.assertRegex(self.enter(r"/load my\ request.json"), r'(?s)not use its "model".*weigh')
        self.enter("/set repeat_penalty = 1.5")
        saved = self.saved()
        self.assertEqual((saved["max_tokens"], saved["repetition_penalty"]), (7, 1.5))
        self.assertIn("exists", self.enter("/save my request.json"))
        self.assertEqual(json.loads(file.read_text()), request)

    def test_errors_lose_nothing(self) -> None:
        self.open("--context", 256)
        self.send("Oak")
        before = self.saved()
        notes = self.write("notes.txt", b"mine")
        self.write("bad.json", b'{"seed": 1, "top_p": 9, "messages": []}')
        for line in ("load nothing", "load notes.txt", "load bad.json", "load .", "load"):
            self.assertIn("drywood: ", self.enter(f"/{line}"))
        for line in ("save no/folder", "save .", "save notes.txt"):
            self.assertIn("drywood: ", self.enter(f"/{line}"))
        self.terminal.paste("木 " * 400)
        self.terminal.press("Enter")
        self.terminal.expect("drywood: .*context")
        self.until_prompt()
        self.assertEqual((self.saved(), notes.read_bytes()), (before, b"mine"))
        self.assertIn("exists", self.enter("/save notes.txt"))
        self.assertIn("Saved", self.enter("/save notes.txt"))
        turns = [f"{turn} " + "木" * 20 for turn in range(4)]
        shown = [self.send(turn) for turn in turns]
        self.assertIn("no longer sees", shown[-1] + shown[-2])
        self.assertEqual(self.said(), ["Oak", *turns])

    def test_history_on_disk(self) -> None:
        self.open("--history", "history")
        self.send("Oak", "M-Enter", "Ash")
        self.close("secret", "C-c", "C-d")
        history = self.home / "history"
        self.assertEqual(
            (history.read_text(), history.stat().st_mode & 0o777), ('"Oak\\nAsh"\n', 0o600)
        )
        self.open(before="DRYWOOD_HISTORY=history")
        self.send("Up")
        self.assertEqual(self.said(), ["Oak\nAsh"])
        self.close("C-d")
        self.terminal.press(f"drywood run {self.model} --history saved.json", "Enter")
        self.terminal.expect("is not the history of a chat")

    def test_reasoning_and_tools(self) -> None:
        tools = self.write("tools.json", b'{"name": "lamp"}')
        flags: tuple[Argument, ...] = ("--chat-template", TEMPLATE, "--tools", tools, "--seed", 1)
        flags += ("--tool-choice", "required", "--reasoning-budget", 4, "--max-tokens", 200)
        for before, dim in (("", True), ("NO_COLOR=1", False)):
            self.open(*flags, before=before)
            self.enter("/set parallel_tool_calls false")
            shown = self.send("Light!")
            reasoning = shown.split('{"name": "lamp"')[0]
            self.assertEqual((DIM in reasoning, "[reasoning]" in reasoning), (dim, not dim))
            self.assertEqual((DIM in shown, shown.endswith("result>")), (dim, True))
            self.send("lit")
            self.assertEqual(self.said("tool"), ["lit"])
            self.close("C-d")

    def test_a_dumb_terminal_gets_no_escapes(self) -> None:
        self.open(before="TERM=dumb")
        shown = self.send("Oak") + self.send('"""a', "Enter", 'b"""')
        self.terminal.press("half", "C-c")
        self.terminal.expect(r"\^C")
        shown += self.send("Ash")
        self.assertNotIn("\x1b", shown)
        self.assertEqual(self.said(), ["Oak", "a\nb", "Ash"])
        self.close("C-d")

    def test_the_terminal_is_given_back(self) -> None:
        # Unlike Bash, this shell does not mend the terminal's modes itself.
        self.terminal = Terminal(self, "dash -i")

        def modes() -> str:
            self.terminal.expect(SHELL_PROMPT)
            self.terminal.press("stty -g", "Enter")
            return self.terminal.expect(r"(:\w+){9,}\r").split()[-1]

        self.terminal.press("Enter")
        usual = modes()
        self.open(before=WITH_PID)
        self.terminal.press("Oa", "C-z")
        self.terminal.expect(r"\x1b\[\?2004l")
        self.assertEqual(modes(), usual)
        self.terminal.press("fg", "Enter")
        self.terminal.expect("> Oa")
        self.send("k")
        self.assertEqual(self.said(), ["Oak"])
        self.kill(signal.SIGTERM)
        self.terminal.expect(r"\x1b\[\?2004l")
        self.assertEqual(modes(), usual)
        self.open()
        self.terminal.press("C-d")
        self.assertEqual(modes(), usual)


class ControlCharacters(ModelTest):
    def on_terminal(self, *arguments: Argument, stdin: bytes = b"") -> str:
        screen, device = pty.openpty()
        self.addCleanup(os.close, screen)
        self.call(*arguments, stdin=stdin, stdout=device, stderr=device)
        os.write(device, b"\0")
        os.close(device)
        shown = b""
        while not shown.endswith(b"\0"):
            shown += os.read(screen, 4096)
        text = shown[:-1].decode().replace("\r\n", "\n")
        self.assertNotRegex(text, "[\0-\x08\x0b-\x1f\x7f-\x9f]")
        return text

    def test_a_terminal_sees_them_spelled_out_and_a_pipe_gets_them(self) -> None:
        run = ("run", self.model, "Oak", "--choice", HOSTILE)
        self.assertEqual(self.output(*run), HOSTILE + "\n")
        self.assertIn(r"a\x1b]0;title\x07b\u009b2Jc", self.on_terminal(*run))
        self.assertEqual(json.loads(self.on_terminal(*run, "--json"))["text"], HOSTILE)
        line = json.dumps({"prompt": "Oak", "choices": [HOSTILE]}).encode()
        self.assertEqual(
            json.loads(self.on_terminal("batch", self.model, "-", stdin=line))["text"], HOSTILE
        )

    def test_files_and_their_names(self) -> None:
        template = self.write("hostile.jinja", HOSTILE.encode())
        self.assertIn("title", self.on_terminal("template", template, stdin=b'{"messages": []}'))
        self.assertIn(r"\u009b", self.on_terminal("info", HOSTILE))
        self.assertIn(r"\x9b", self.on_terminal("info", os.fsdecode(b"\x9b2J")))
