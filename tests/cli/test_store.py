"""--store and warm, from one process to the next, with folders and real Redis servers."""

import json
import shutil
import threading
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from harness import Argument, ModelTest, limit_file_size, without_cuts
from proxy import Proxy
from servers import Cluster, Server, make_certificate, wait_until

T = TypeVar("T")

PROMPT = "".join(f"{i}," for i in range(100))[:200]  # A token for each byte: six full pages.
STORED = 192
ANSWER = ["--raw", PROMPT, "--max-tokens", "6", "--seed", "1", "--threads", "1", "--json"]
# What is fetched must not depend on the machine's load.
PATIENT = ["--store-wait-ms", "100000"]
SECRET = "a secret of enough bytes"


class StoreTest(ModelTest):
    expected: Any = None

    def keep(self, context: AbstractContextManager[T]) -> T:
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()

    def cached(
        self, store: Argument, *flags: Argument, patient: bool = True, **options: Any
    ) -> int:
        """Runs the prompt, and checks that the answer is the one without a store."""
        if StoreTest.expected is None:
            StoreTest.expected = json.loads(self.output("run", self.model, *ANSWER))
        flags += tuple(PATIENT if patient else [])
        outcome = self.call("run", self.model, *ANSWER, "--store", store, *flags, **options)
        self.warnings = without_cuts(outcome.stderr)
        self.assertEqual(outcome.returncode, 0, self.warnings)
        found = json.loads(outcome.stdout)
        for field in ("text", "tokens", "logits_hash"):
            self.assertEqual(found[field], StoreTest.expected[field])
        return int(found["cached_tokens"])

    def warm(self, store: Argument, *flags: Argument) -> Any:
        return self.record("warm", self.model, "--raw", PROMPT, "--store", store, *PATIENT, *flags)


class Folders(StoreTest):
    def test_a_second_process_reuses_pages(self) -> None:
        self.assertEqual([self.cached("kv"), self.cached("kv")], [0, STORED])
        self.assertEqual(self.warnings, "")
        lines = "".join(json.dumps({"prompt": PROMPT + end}) + "\n" for end in "ab").encode()
        batch = ("batch", self.model, "-", "--max-tokens", 3, "--seed", 1)
        found = self.records(*batch, "--store", "kv", *PATIENT, stdin=lines)
        for stored, alone in zip(found, self.records(*batch, stdin=lines), strict=True):
            self.assertEqual(stored["logits_hash"], alone["logits_hash"])
            self.assertGreaterEqual(stored["cached_tokens"], STORED)
        # The later request may find that the pages have come already.
        self.assertGreater(max(stored["ms"]["io"] for stored in found), 0)

    def test_a_folder_keeps_its_size_until_a_writer_gives_another(self) -> None:
        def pages(prompt: str, *flags: Argument) -> int:
            brief = ("--raw", prompt + PROMPT, "--max-tokens", 1)
            self.output("run", self.model, *brief, "--store", "kv", *flags)
            return len(list((self.home / "kv").glob("*.dwkv")))

        self.assertLess(pages("a", "--store-size", "30K"), 6)
        self.assertLess(pages("b", "--store-size", "1G", "--store-read-only"), 6)
        self.assertLess(pages("c"), 6)
        self.assertGreater(pages("d", "--store-size", "4Gi"), 6)

    def test_warm_publishes_a_prompt_or_a_system_prompt(self) -> None:
        for _ in range(2):
            self.assertEqual(self.warm("kv"), {"prompt_tokens": 200, "stored_pages": 6})
        small = ("--store", "small", "--store-size", "30K")
        self.assert_fails(self.call("warm", self.model, PROMPT, *small), "more room")
        self.assertEqual(self.cached("kv"), STORED)

        self.write("prompt.txt", b"\xef\xbb\xbf\r\n" + PROMPT.encode() + b"\r\n")
        store = ("--store", "kv", *PATIENT)
        for warmed, asked in [
            (("--prompt-file", "prompt.txt"), (PROMPT + " Well?",)),
            (("--system", PROMPT), ("--system", PROMPT, "Well?")),
        ]:
            self.record("warm", self.model, *warmed, *store)
            found = self.record("run", self.model, *asked, "--max-tokens", 1, *store)
            self.assertEqual(found["cached_tokens"], STORED)

    def test_another_model_type_tenant_or_secret_gives_no_hit(self) -> None:
        self.warm("kv")

        def hits(model: Argument, *flags: Argument) -> int:
            if model != self.model:
                self.output("quantize", model, "copy.dw", "--effort=fast")
                model = "copy.dw"
            flags += ("--store", "kv", "--store-read-only", *PATIENT)
            return int(json.loads(self.output("run", model, *ANSWER, *flags))["cached_tokens"])

        copy = shutil.copytree(self.folder, self.home / "copy")
        self.assertEqual(hits(copy), STORED)
        config = json.loads((copy / "config.json").read_text())
        (copy / "config.json").write_text(json.dumps(config | {"rope_theta": 10001.0}))
        self.assertEqual(hits(copy), 0)
        shutil.copy(self.folder / "config.json", copy)
        weights = bytearray((copy / "model.safetensors").read_bytes())
        weights[-1] ^= 0x80  # A sign, so that rounding keeps the change.
        (copy / "model.safetensors").write_bytes(weights)
        self.assertEqual(hits(copy), 0)

        self.assertEqual(hits(self.model, "--kv-type", "f16"), 0)
        self.assertEqual(hits(self.model, "--tenant", "other"), 0)
        self.assertEqual(hits(self.model, "--store-secret-file", self.write("s", b"x" * 16)), 0)

    def test_a_damaged_model_may_not_use_the_pages_of_its_fingerprint(self) -> None:
        damaged = bytearray(self.model.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        outcome = self.call("run", self.write("damaged.dw", damaged), *ANSWER, "--store", "kv")
        self.assert_fails(outcome, "checksum")

    def test_damaged_files_are_computed_and_replaced(self) -> None:
        self.warm("kv")
        first, second, *_ = (self.home / "kv").glob("*.dwkv")
        first.write_bytes(first.read_bytes()[:-1] + b"?")
        second.write_bytes(b"")
        self.assertEqual([self.cached("kv"), self.cached("kv")], [STORED - 64, STORED])

    def test_the_size_cap_and_a_full_disk(self) -> None:
        self.assertEqual(self.cached("kv", "--store-size", "30K"), 0)
        sizes = [file.stat().st_size for file in (self.home / "kv").iterdir()]
        self.assertTrue(10_000 < sum(sizes) <= 30_000, sizes)
        self.assertEqual(self.cached("full", preexec_fn=limit_file_size), 0)
        self.assertIn("cannot write to the store", self.warnings)

    def test_wrong_use(self) -> None:
        warm = ("warm", self.model)
        self.assert_fails(self.call(*warm, "hi"), "--store", status=2)
        self.assert_fails(self.call(*warm, "--store", "kv"), "PROMPT", status=2)
        self.assert_fails(self.call(*warm, "hi", "--store", ""), "--store", status=2)
        self.assert_fails(self.call(*warm, "hi", "--store", self.model), "folder")
        for secret, words in [(self.write("short", b"abc\n"), "16 bytes"), ("none", "none")]:
            outcome = self.call(*warm, "hi", "--store", "kv", "--store-secret-file", secret)
            self.assert_fails(outcome, words)
        for flag, url in [
            ("--store", "Redis://:hunter2@127.0.0.1"),
            ("--store", "redis:/:hunter2@127.0.0.1"),
            ("--store", "redis//:hunter2@127.0.0.1"),
            ("--store", "edge:hunter2@127.0.0.1:6379"),
            ("--store", "redis://:hunter2@127.0.0.1:99999"),
            ("--stor", "redis://:hunter2@127.0.0.1"),
        ]:
            outcome = self.call(*warm, "hi", flag, url)
            self.assert_fails(outcome, flag, status=2)
            self.assertNotIn(b"hunter2", outcome.stderr)


class Redis(StoreTest):
    def test_tls_a_password_and_a_folder_in_front(self) -> None:
        tls = make_certificate(self.home, "ours")
        server = self.keep(Server(password="hunter2", tls=tls))
        url = f"{server.url}?ca_file={tls[0]}"
        self.assertEqual(self.cached(url.replace("hunter2", "hunter3")), 0)
        self.assertIn("refused the user or the password", self.warnings)
        self.assertNotIn("hunter", self.warnings)
        self.warm(url)
        self.env["DRYWOOD_STORE_PASSWORD"] = "hunter2"
        self.assertEqual(self.cached("near", "--store", url.replace(":hunter2@", "")), STORED)
        self.assertEqual(self.cached("near"), STORED)

    def test_a_secret_hides_pages_and_stops_forged_ones(self) -> None:
        plain, server = self.keep(Server()), self.keep(Server())
        self.warm(plain.url)
        self.warm(server.url, "--store-secret-file", self.write("s", SECRET.encode() + b"\r\n"))
        keys = server.keys()
        self.assertFalse(set(keys) & set(plain.keys()))
        self.assertIn(b"DWPG", plain.call("GET", plain.keys()[0]))
        self.assertNotIn(b"DWPG", server.call("GET", keys[0])[:64])

        self.env["DRYWOOD_STORE_SECRET"] = SECRET + "!"
        self.assertEqual(self.cached(server.url), 0)
        self.env["DRYWOOD_STORE_SECRET"] = SECRET
        self.assertEqual(self.cached(server.url), STORED)
        server.call("COPY", keys[0], keys[1], "REPLACE")
        server.call("SET", keys[2], plain.call("GET", plain.keys()[0]))
        self.assertEqual([self.cached(server.url), self.cached(server.url)], [STORED - 64, STORED])
        self.env["DRYWOOD_STORE_SECRET"] = ""
        self.assert_fails(self.call("warm", self.model, "hi", "--store", server.url), "secret")

    def test_warming_again_renews_the_expiry(self) -> None:
        server = self.keep(Server())
        self.warm(f"{server.url}?expiry_s=100")
        self.warm(f"{server.url}?expiry_s=9000")
        keys = server.keys()
        self.assertGreater(min(server.call("TTL", key) for key in keys), 100)

    def test_a_cluster_while_a_slot_moves(self) -> None:
        cluster = self.keep(Cluster())
        self.assertEqual([self.cached(cluster.url), self.cached(cluster.url)], [0, STORED])
        url = cluster.url + "?prefix={moving}"
        self.warm(url)
        slot = cluster.slot_of("{moving}")
        move = cluster.begin_move(slot)
        self.assertEqual(move.carry(3), 3)
        self.assertEqual(self.cached(url), STORED)
        self.assertIn(b"errorstat_ASK", move.source.call("INFO", "errorstats"))
        move.finish()

        enough = threading.Event()

        def keep_moving() -> None:
            while not enough.wait(0.01):
                move = cluster.begin_move(slot)
                while move.carry(1):
                    pass
                move.finish()

        mover = threading.Thread(target=keep_moving)
        mover.start()
        self.addCleanup(mover.join)
        self.addCleanup(enough.set)
        # A page whose key outruns its redirections is computed, so only the answers are certain.
        self.assertGreater(sum(self.cached(url) for _ in range(3)), 0)

    def test_flipped_truncated_and_mistyped_values(self) -> None:
        server = self.keep(Server())
        self.warm(server.url)
        flipped, cut, listed, *_ = server.keys()
        server.call("SETBIT", flipped, 9999, 1 - server.call("GETBIT", flipped, 9999))
        server.call("SET", cut, server.call("GET", cut)[:-1])
        server.call("DEL", listed)
        server.call("RPUSH", listed, "x")
        self.assertEqual([self.cached(server.url), self.cached(server.url)], [STORED - 96, STORED])

    def test_a_bad_link(self) -> None:
        server = self.keep(Server())
        self.warm(server.url)
        size = server.call("STRLEN", server.keys()[0])
        for faults, cached in [
            ({"delay": 0.01, "jitter": 0.02}, STORED),
            ({"cut_after": size * 5 // 2}, 64),
            ({"flip_every": size // 2}, 0),
        ]:
            with self.subTest(faults), Proxy(server.port, **faults) as proxy:
                url = f"redis://127.0.0.1:{proxy.port}"
                self.assertEqual(self.cached(url, "--store-read-only"), cached)

    def test_a_stalled_or_killed_server(self) -> None:
        server = self.keep(Server())
        self.warm(server.url)
        server.stall()
        forever = server.url + "?timeout_ms=1000000"
        self.assertEqual(self.cached(forever, "--store-read-only", patient=False), 0)
        self.assertEqual(self.cached(server.url + "?timeout_ms=50"), 0)
        self.assertIn("no answer", self.warnings)

        with Proxy(server.port) as proxy:
            killer = threading.Thread(
                target=lambda: (wait_until(lambda: proxy.connections, "a client"), server.kill())
            )
            killer.start()
            self.assertEqual(self.cached(f"redis://127.0.0.1:{proxy.port}"), 0)
            killer.join()
            self.assertIn("cannot read from the store", self.warnings)
            outcome = self.call(
                "warm", self.model, PROMPT, "--store", f"redis://127.0.0.1:{proxy.port}"
            )
            self.assert_fails(outcome, "cannot write to the store")

    def test_a_full_server(self) -> None:
        server = self.keep(Server())
        self.record("warm", self.model, "--raw", PROMPT[:100], "--store", server.url)
        server.call("CONFIG", "SET", "maxmemory", 1)
        self.assertEqual(self.cached(server.url), 96)
        self.assertIn("OOM", self.warnings)
        self.assert_fails(self.call("warm", self.model, PROMPT, "--store", server.url), "OOM")
