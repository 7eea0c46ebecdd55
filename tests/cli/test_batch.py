"""`batch` as a stream."""

import contextlib
import json
import os
import select

from harness import PATIENCE, ModelTest

OAK = b'{"prompt": "Oak", "max_tokens": 3, "temperature": 0}'


class Batch(ModelTest):
    def test_answers_each_line_while_stdin_is_open(self) -> None:
        process = self.start("batch", self.model, "-")
        first = self.exchange(process, OAK + b"\r")
        self.assertEqual(len(first["tokens"]), 3)
        # This LF completes the CRLF that the last write began.
        self.assertIn("line 2: not JSON", self.exchange(process, b"\na,b\n")["error"])
        self.assertEqual(
            self.exchange(process, b"\xef\xbb\xbf" + OAK + b"\n")["text"], first["text"]
        )
        outcome = self.finish(process)
        self.assertEqual((outcome.returncode, outcome.stderr), (0, b"1 of 3 requests failed\n"))

    def test_reads_only_so_far_beyond_a_request_that_is_not_done(self) -> None:
        process = self.start("batch", self.model, "-")
        self.exchange(process, OAK + b"\n")
        assert process.stdin
        pipe = process.stdin.fileno()
        os.set_blocking(pipe, False)
        line = json.dumps({"prompt": "x" * 4000, "at_ms": 86_400_000}).encode() + b"\n"
        written = 0
        while written < 64 << 20 and select.select([], [pipe], [], 2)[1]:
            with contextlib.suppress(BlockingIOError):
                written += os.write(pipe, line)
        self.assertLess(written, 20 << 20)
        self.assertIsNone(process.poll())

    def test_later_lines_run_while_an_earlier_one_waits(self) -> None:
        prompt = {"prompt": "Oak and ash. " * 20, "max_tokens": 1}
        store = self.home / "kv"
        process = self.start("batch", self.model, "-", "--concurrency", 1, "--store", store)
        assert process.stdin and process.stdout
        waiting = json.dumps({"prompt": "Elm", "at_ms": 86_400_000}).encode() + b"\n"
        process.stdin.write(waiting + b"{}\n" * 2000 + json.dumps(prompt).encode() + b"\n")
        process.stdin.flush()
        for _ in range(PATIENCE * 20):
            self.assertFalse(select.select([process.stdout], [], [], 0.05)[0], "out of order")
            if any(store.rglob("*.dwkv")):
                return
        self.fail("the last line was never computed")

    def test_a_line_past_the_limit_fails_only_itself(self) -> None:
        text = b'{"prompt": "' + b"x" * (9 << 20) + b'"}\n' + OAK
        long, good = self.records("batch", self.model, "-", stdin=text)
        self.assertEqual(long, {"error": "line 1: longer than the limit of 8 MiB"})
        self.assertEqual(len(good["tokens"]), 3)

    def test_fails_if_no_request_succeeds(self) -> None:
        outcome = self.call("batch", self.model, "-", stdin=b"a,b\n1,2\n")
        self.assertEqual((outcome.returncode, outcome.stdout.count(b'"error"')), (1, 2))
        self.assertIn(b"drywood: 2 of 2 requests failed; line 1: not JSON", outcome.stderr)
        self.assert_fails(self.call("batch", self.model, "-", stdin=b"\n"), "stdin has no requests")
        for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
            text = OAK.decode().encode(encoding)
            self.assert_fails(self.call("batch", self.model, "-", stdin=text), "UTF-16")

    def test_a_closed_stdout_ends_it_while_stdin_is_open(self) -> None:
        process = self.start("batch", self.model, "-")
        assert process.stdin and process.stdout
        process.stdout.close()
        process.stdin.write(OAK + b"\n")
        process.stdin.flush()
        self.assertEqual(process.wait(PATIENCE), 1)
