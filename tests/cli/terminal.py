"""A real terminal for a test: a shell in a tmux server of its own, on a socket in the test's home."""

import re
import shlex
import subprocess
import time
from collections.abc import Callable

from harness import DRYWOOD, PATIENCE, CommandTest

SHELL_PROMPT = "ready% "


class Terminal:
    def __init__(self, test: CommandTest, shell: str = "bash --norc --noprofile") -> None:
        """The shell has `drywood` on its path."""
        self.test = test
        self.log = test.write("terminal/log", b"")
        self.seen = 0
        self.socket = self.log.with_name("socket")
        self.log.with_name("drywood").symlink_to(DRYWOOD)
        self.env = test.env | {"SHELL": "/bin/sh", "HISTFILE": ""}
        self.env["PATH"] = f"{self.log.parent}:{test.env['PATH']}"
        start = f"PS1={shlex.quote(SHELL_PROMPT.replace('%', '%%' if 'zsh' in shell else '%'))}"
        test.addCleanup(self.tmux, "kill-server")
        self.tmux(
            *("new-session", "-d", "-x", "100", "-y", "30", f"exec env {start} {shell}", ";"),
            *("pipe-pane", f"exec cat >>{shlex.quote(str(self.log))}"),
        )
        self.await_line(SHELL_PROMPT)

    def tmux(self, *arguments: str, stdin: bytes = b"") -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", str(self.socket), *arguments]
        return subprocess.run(
            command, env=self.env, cwd=self.test.home, input=stdin, capture_output=True, check=True
        ).stdout.decode()

    def press(self, *keys: str) -> None:
        """Each is one of tmux's names for a key, or else text."""
        self.tmux("send-keys", "--", *keys)

    def paste(self, text: str) -> None:
        """Line ends become CR, as in most terminals, unless the text has CRLF."""
        flags = "-pr" if "\r\n" in text else "-p"
        self.tmux("load-buffer", "-", ";", "paste-buffer", flags, stdin=text.encode())

    def screen(self) -> str:
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def poll(self, done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not done():
            if time.monotonic() > deadline:
                self.test.fail(f"waited in vain for {what!r} on this screen:\n{self.screen()}")
            time.sleep(0.005)

    def expect(self, pattern: str) -> str:
        """Waits for output that matches, and returns all the bytes since the last match."""
        wanted = re.compile(pattern.encode())
        self.poll(lambda: wanted.search(self.log.read_bytes(), self.seen), pattern)
        written = self.log.read_bytes()
        found = wanted.search(written, self.seen)
        assert found
        start, self.seen = self.seen, found.end()
        return written[start : self.seen].decode(errors="backslashreplace")

    def await_line(self, text: str) -> None:
        """Waits until the screen ends with this line, as the terminal has drawn it."""
        wanted = "\n" + text.rstrip()
        self.poll(lambda: ("\n" + self.screen()).rstrip().endswith(wanted), text)
