"""The command built for Windows, under Wine, against the one built for this machine.

tests/windows.sh runs this.
"""

import json
import os
import pty
import select
import shutil
import signal
import socket
import termios
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from harness import DRYWOOD, PATIENCE, Argument, ModelTest
from mock_hub import REPOSITORY, MockHub
from servers import HOST, make_certificate
from servers import Server as Redis
from serving import Server, ask, content_of, text_of, upstream

# No code page but UTF-8 has all of these.
FOREIGN = "Bäcker 木 дуб 🪵"
SEEDED = ("--max-tokens", "8", "--seed", "1", "--threads", "2")


class UnderWine(ModelTest):
    def setUp(self) -> None:
        super().setUp()
        self.env |= {name: value for name, value in os.environ.items() if name.startswith("WINE")}
        self.env |= {"LC_ALL": "C.UTF-8", "XDG_CACHE_HOME": str(self.home / ".cache")}
        self.env["DRYWOOD_CACHE"] = str(self.home / FOREIGN / "cache")
        self.env["HF_HOME"] = str(self.home / FOREIGN / "hub")
        self.launcher = ["wine", os.environ["DRYWOOD_EXE"]]

    def on_linux(self, *arguments: Argument, stdin: bytes = b"") -> list[Any]:
        windows, self.launcher = self.launcher, [DRYWOOD]
        records = self.records(*arguments, stdin=stdin)
        self.launcher = windows
        return records

    def assert_as_on_linux(self, *arguments: Argument, stdin: bytes = b"") -> list[Any]:
        found = self.records(*arguments, *SEEDED, stdin=stdin)
        expected = self.on_linux(*arguments, *SEEDED, stdin=stdin)
        self.assertTrue(found)
        for ours, theirs in zip(found, expected, strict=True):
            for field in ("text", "prompt_tokens", "logits_hash"):
                self.assertEqual(ours[field], theirs[field])
        return found

    def serve(self, *arguments: Argument) -> Server:
        log = self.home / f"log{len(list(self.home.glob('log*')))}"
        with log.open("wb") as errors:
            process = self.start("serve", *arguments, "--port", 0, "--json", stderr=errors)
        return Server(process, log)

    def test_logits_with_foreign_arguments(self) -> None:
        for model in os.environ["DRYWOOD_MODELS"].splitlines():
            with self.subTest(model):
                (answer,) = self.assert_as_on_linux("run", model, f'{FOREIGN} "burns" well?')
                print(Path(model).name, answer["logits_hash"], flush=True)
        self.write("a file", b"")
        self.assert_as_on_linux("run", self.model, "*")

    def test_foreign_paths(self) -> None:
        self.copy_folder(FOREIGN + "/tiny")
        self.output("quantize", FOREIGN + "\\tiny", FOREIGN + ".dw", "--effort=fast")
        self.assertEqual((self.home / (FOREIGN + ".dw")).read_bytes(), self.model.read_bytes())
        self.write(FOREIGN + ".txt", FOREIGN.encode() + b"\r\n\x1a and on")
        self.assert_as_on_linux("run", FOREIGN + ".dw", "--prompt-file", FOREIGN + ".txt")
        self.assert_fails(self.call("run", FOREIGN + ".gone", "Hi"), FOREIGN + ".gone: no such")

    def test_a_download_is_quantized_once(self) -> None:
        hub = MockHub(self, {file.name: file.read_bytes() for file in self.folder.iterdir()})
        run = ("run", "hf:" + REPOSITORY, "Hi", *SEEDED)
        first = self.record(*run)
        (entry,) = (self.home / FOREIGN / "cache").glob("*/*.dw")
        made, requests = entry.stat().st_ino, len(hub.seen)
        self.assertEqual(self.record(*run)["logits_hash"], first["logits_hash"])
        self.assertEqual((entry.stat().st_ino, len(hub.seen)), (made, requests))

    def test_pipes(self) -> None:
        line = json.dumps({"prompt": FOREIGN}, ensure_ascii=False).encode() + b"\r\n"
        answers = self.assert_as_on_linux("batch", self.model, "-", stdin=3 * line)
        self.assert_as_on_linux("run", self.model, stdin=f"{FOREIGN}\nAnd ash?\n".encode())
        self.assertNotIn("\r", self.output("info", self.model))
        self.launcher.insert(1, os.environ["THROUGH_PIPE"])
        batch = self.start("batch", self.model, "-", *SEEDED)
        for _ in range(2):
            self.assertEqual(self.exchange(batch, line)["text"], answers[0]["text"])
        self.assertEqual(self.finish(batch).returncode, 0)

    def test_a_console(self) -> None:
        terminal, device = pty.openpty()
        self.addCleanup(os.close, terminal)
        chat = self.start("run", self.model, *SEEDED, "--json", stdin=device, stderr=device)
        os.close(device)
        shown = b""
        while b">" not in shown:
            self.assertTrue(select.select([terminal], [], [], PATIENCE)[0], shown)
            shown += os.read(terminal, 4096)
        # Wine takes the terminal over at the first read. Until then, Linux would alter the Enter.
        while chat.poll() is None and termios.tcgetattr(terminal)[3] & termios.ICANON:
            time.sleep(0.005)
        os.write(terminal, "Bäcker 木\r".encode())
        assert chat.stdout
        (expected,) = self.on_linux("run", self.model, "Bäcker 木", *SEEDED)
        self.assertTrue(select.select([chat.stdout], [], [], PATIENCE)[0], "no answer")
        self.assertEqual(json.loads(chat.stdout.readline())["logits_hash"], expected["logits_hash"])
        os.write(terminal, b"\x04")
        self.assertEqual(chat.wait(PATIENCE), 0)

    def test_the_server(self) -> None:
        shutil.copy(self.model, self.home / "tiny.dw")
        server = self.serve("tiny.dw", "--memory", "1Gi", "--grace", 0)
        gateway = self.serve(*upstream(server.port))
        body = ask(FOREIGN, max_tokens=8, seed=1)
        expected, self.launcher = server.answer(body), [DRYWOOD]
        linux = self.serve("tiny.dw").answer(body)
        self.launcher = ["wine", os.environ["DRYWOOD_EXE"]]
        self.assertEqual(expected["drywood"]["logits_hash"], linux["drywood"]["logits_hash"])
        self.assertEqual(text_of(gateway.stream(body | {"stream": True})), content_of(linux))
        self.assertEqual(server.post(body, {"Host": "elsewhere.example"})[0], 403)
        taken = self.call("serve", "tiny.dw", "--port", server.port)
        self.assert_fails(taken, "cannot listen")

        # Wine makes Ctrl-C of SIGINT. A client that says nothing must not delay the end.
        with closing(server.connect()):
            for running in (gateway, server):
                running.process.send_signal(signal.SIGINT)
                self.assertEqual(running.process.wait(30), 0, running.log.read_text())

    def test_redis_over_tls(self) -> None:
        (self.home / FOREIGN).mkdir()
        tls = make_certificate(self.home / FOREIGN, "ours")
        prompt = ("--raw", "0123456789" * 10, "--store-wait-ms", 100000, "--store")
        with Redis(password="secret", tls=tls) as redis:
            url = f"{redis.url}?ca_file={tls[0]}"
            self.record("warm", self.model, *prompt, url)
            (answer,) = self.on_linux("run", self.model, *SEEDED, *prompt, url)
            self.assertEqual(answer["cached_tokens"], 96)
            (answer,) = self.assert_as_on_linux("run", self.model, *prompt, url)
            self.assertEqual(answer["cached_tokens"], 96)

            # The end of the command cancels a call that would wait for far longer.
            redis.stall()
            self.record(
                "run",
                self.model,
                *SEEDED,
                *prompt[:2],
                "--store-read-only",
                "--store",
                url + "&timeout_ms=1000000",
            )
        with socket.socket() as unused:
            unused.bind((HOST, 0))
            url = f"redis://{HOST}:{unused.getsockname()[1]}"
            self.assert_fails(self.call("warm", self.model, *prompt, url), "cannot connect")
