"""A real llama-server as the upstream, on a tiny random model. Its own answers to plain HTTP
requests are the expected ones."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from client import PATIENCE, HttpTest, Record, ask, drive, probe
from upstream import HOST, Upstream

PROGRAM = os.environ.get("DRYWOOD_TEST_LLAMA_SERVER") or shutil.which("llama-server") or ""
KEY = "test-key"
GREEDY: Record = {"temperature": 0, "max_tokens": 12}
CHAT: Record = {"messages": [{"role": "user", "content": "Hello"}]}


@unittest.skipUnless(PROGRAM, "DRYWOOD_TEST_LLAMA_SERVER is not set, and PATH has no llama-server")
class LlamaServer(HttpTest):
    url: str

    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        subprocess.run([os.environ["MAKE_TINY_GGUF"], folder.name], check=True)
        # Bound and not listening, this keeps the port for the server.
        keeper = socket.socket()
        cls.addClassCleanup(keeper.close)
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):  # Older servers set the second.
            keeper.setsockopt(socket.SOL_SOCKET, option, 1)
        keeper.bind((HOST, 0))
        port = keeper.getsockname()[1]
        cls.url = f"http://{HOST}:{port}"
        flags = f"--host {HOST} --port {port} --api-key {KEY} -a m -c 256 -np 1 -t 1".split()
        log = Path(folder.name, "log")
        with log.open("w") as output:
            command = [PROGRAM, "-m", f"{folder.name}/ascii.gguf", *flags]
            server = subprocess.Popen(command, stdout=output, stderr=output)
        cls.addClassCleanup(server.wait)
        cls.addClassCleanup(server.kill)
        deadline = time.monotonic() + PATIENCE
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if cls.fetch("/health")["status"] == "ok":
                    return
            time.sleep(0.05)
        raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')}")

    @classmethod
    def fetch(cls, path: str, body: Record | None = None) -> Any:
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(
            urllib.request.Request(cls.url + path, data, headers), None, PATIENCE
        ) as f:
            return json.load(f)

    def route(self, *requests: Record, before: str = "", **job: Any) -> list[Any]:
        urls = [before, self.url] if before else [self.url]
        return drive("route", urls, requests=requests, api_key=KEY, **job)

    def test_its_models_and_its_key(self) -> None:
        self.assertEqual(drive("list", [self.url], api_key=KEY)[0]["models"], ["m"])
        self.assertEqual(probe(self.url, api_key=KEY)["info"]["fingerprint"], "")
        self.assert_fails(ask(self.url, api_key="wrong"), "unavailable", "check the API key")

    def test_a_chat(self) -> None:
        own = self.fetch("/v1/chat/completions", CHAT | GREEDY)
        (reply,) = self.route({"say": "Hello"} | GREEDY)
        self.assert_says(reply, own["choices"][0]["message"]["content"])
        self.assertEqual((reply["finish"], len(reply["tokens"])), ("length", 12))
        self.assertEqual(reply["prompt_tokens"], own["usage"]["prompt_tokens"])
        self.assertGreater(reply["cached_tokens"], 0)
        # Not through a router, which joins pieces that come faster than they are taken.
        self.assertEqual(len(ask(self.url, {"say": "Hello"} | GREEDY, api_key=KEY)["pieces"]), 12)

    def test_raw_text_tokens_and_a_stop_string(self) -> None:
        text = self.fetch("/v1/completions", {"prompt": "Dry"} | GREEDY)["choices"][0]["text"]
        tokens = self.fetch("/tokenize", {"content": "Dry"})["tokens"]
        raw, ids, stopped = self.route(
            {"prompt": "Dry"} | GREEDY,
            {"tokens": tokens} | GREEDY,
            {"prompt": "Dry", "temperature": 0, "stop": [text[5:8]]},
        )
        self.assert_says(raw, text)
        self.assert_says(ids, text)
        self.assert_says(stopped, text[: text.index(text[5:8])])
        self.assertEqual(stopped["finish"], "stop")

    def test_seeds_and_penalties_reach_it(self) -> None:
        base = {"prompt": "Dry", "max_tokens": 40}
        for ours, its in (
            ({"temperature": 2, "seed": "5"}, {"temperature": 2, "seed": 5}),
            ({"temperature": 0, "repetition_penalty": 9}, {"temperature": 0, "repeat_penalty": 9}),
        ):
            text = self.fetch("/v1/completions", base | its)["choices"][0]["text"]
            reply, plain = self.route(base | ours, base | {"temperature": 0})
            self.assert_says(reply, text)
            self.assertNotEqual(plain["text"], text)

    def test_it_can_be_the_small_model(self) -> None:
        own = self.fetch("/v1/chat/completions", CHAT | GREEDY | {"logprobs": True})["choices"][0]
        large = self.keep(Upstream())
        request = {"say": "Hello", "logprobs": True} | GREEDY
        (kept,) = self.route(request, before=large.url, auto=0)
        self.assert_says(kept, own["message"]["content"])
        self.assertGreater(kept["confidence"], 0)
        for ours, its in zip(kept["logprobs"], own["logprobs"]["content"], strict=True):
            self.assertAlmostEqual(ours, its["logprob"], delta=0.01)
        (escalated,) = self.route(request, before=large.url, auto=1)
        self.assert_says(escalated, "Hi")

    def test_a_prompt_that_is_too_long(self) -> None:
        (reply,) = self.route({"prompt": "a" * 5000})
        self.assert_fails(reply, "context_full", "context")
