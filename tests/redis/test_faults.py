"""Servers and links that fail, and mocks that say what no real server would."""

import random
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from client import Store, StoreTest, pages
from proxy import Faults, Proxy, sever, spawn
from servers import HOST, RedisError, Server, encode_reply, make_certificate, read_reply

FOREVER = "timeout_ms=2000000000"


class RealServers(StoreTest):
    def proxied(self, options: str = "") -> tuple[Proxy, Store]:
        proxy = self.keep(Proxy(self.keep(Server()).port))
        return proxy, self.open(f"redis://{HOST}:{proxy.port}?{options}")

    def test_restart(self) -> None:
        server = self.keep(Server(password="again"))
        store = self.open(server.url + "/2")
        self.assert_works(store, pages(3))
        server.kill()
        server.start()
        self.assert_works(store, pages(3))  # The dead connection costs no call.
        server.kill()
        self.assert_fails(store.get("a"), "unavailable", f"{HOST}:{server.port}: cannot connect")
        server.start()
        self.await_recovery(lambda: store.put(pages(3)))
        self.assertIn(b"db2:keys=3", server.call("INFO", "keyspace"))

    def test_a_second_host_stands_in_for_a_dead_one(self) -> None:
        dead, live = self.keep(Server()), self.keep(Server())
        dead.kill()
        self.assert_works(self.open(f"{dead.url},{HOST}:{live.port}"), pages(3))

    def test_reconnection_backs_off(self) -> None:
        proxy, store = self.proxied()
        proxy.faults.cut_after = 0
        start = time.monotonic()
        while proxy.connections < 4:
            self.assertEqual(store.find("a").code, "unavailable")
            time.sleep(0.01)
        self.assertGreater(time.monotonic() - start, 0.75 * (0.1 + 0.2 + 0.4))

    def test_a_stall_ends_at_the_timeout_or_the_stop(self) -> None:
        server = self.keep(Server())
        hasty, patient = (self.open(f"{server.url}?{o}") for o in ("timeout_ms=100", FOREVER))
        entries = pages(3)
        self.assert_works(patient, entries)
        server.stall()
        self.assert_fails(hasty.get(entries), "unavailable", "no answer for 100 ms")
        self.assert_fails(patient.get(entries, stop_ms=30), "cancelled", "stopped")
        self.assert_fails(patient.put(pages(10, 1 << 20, 1), stop_ms=50), "cancelled", "stopped")
        server.resume()
        self.assert_fails(patient.get(entries, stop_ms=0), "cancelled", "stopped")
        # A stop causes no pause, and late replies are not taken for those of the next call.
        self.assert_ok(patient.get(reversed(entries)), entries)
        self.await_recovery(lambda: hasty.get(entries))

    def test_a_stop_ends_connecting_and_the_handshake(self) -> None:
        # Nobody accepts here, so the first connection is mute and the later ones never open.
        port = self.keep(socket.create_server((HOST, 0), backlog=0)).getsockname()[1]
        authority, _ = make_certificate(self.folder(), "ours")
        store = self.open(f"rediss://{HOST}:{port}?{FOREVER}&ca_file={authority}")
        for _ in range(3):
            self.assert_fails(store.get("a", stop_ms=30), "cancelled", "stopped")

    def test_a_full_server_refuses_writes_and_still_reads(self) -> None:
        server = self.keep(Server())
        store, entries = self.open(server.url), pages(3)
        self.assert_works(store, entries)
        server.call("CONFIG", "SET", "maxmemory", "1")
        self.assert_fails(store.put(pages(3, seed=1)), "out_of_memory", "maxmemory")
        self.assert_ok(store.get(entries), entries)

    def test_values_before_a_cut_are_kept(self) -> None:
        server, entries = self.keep(Server()), pages(5, 10)
        self.assert_works(self.open(server.url), entries)
        each = len(encode_reply(bytes(10)))
        proxy = self.keep(Proxy(server.port))
        for cut in range(0, each * 5, 4):
            proxy.faults.cut_after = cut
            with Store(f"redis://{HOST}:{proxy.port}") as store:
                outcome = store.get(entries)
            self.assertEqual(outcome.code, "unavailable")
            self.assertEqual(outcome.values, dict(list(entries.items())[: cut // each]))

    def test_a_slow_and_jittery_link(self) -> None:
        proxy, store = self.proxied()
        proxy.faults = Faults(delay=0.01, jitter=0.01, rate=5e6)
        self.assert_works(store, pages(20, 30_000))

    def test_tls_lets_no_flipped_bit_through(self) -> None:
        ours, entries = make_certificate(self.folder(), "ours"), pages(20, 30_000)
        proxy = self.keep(Proxy(self.keep(Server(tls=ours)).port, flip_every=300_000))
        store = self.open(f"rediss://{HOST}:{proxy.port}?ca_file={ours[0]}")
        self.assert_ok(store.put(entries))
        outcome = store.get(entries)
        self.assert_fails(outcome, "unavailable", "TLS failed")
        self.assertTrue(outcome.values and outcome.values.items() < entries.items())


class Mocks(StoreTest):
    def mock(self, behave: Callable[[socket.socket, BinaryIO], object]) -> str:
        listener = self.keep(socket.create_server((HOST, 0)))

        def serve() -> None:
            with suppress(OSError):
                while True:
                    link, _ = listener.accept()
                    with link, link.makefile("rb") as stream, suppress(OSError, RedisError):
                        behave(link, stream)

        self.addCleanup(spawn(serve).join)
        self.addCleanup(sever, listener)
        return f"redis://{HOST}:{listener.getsockname()[1]}"

    def answering(self, *replies: bytes) -> str:
        """Gives these replies to the commands in turn, and the last to all that follow."""

        def behave(link: socket.socket, stream: BinaryIO) -> None:
            left = list(replies)
            while read_reply(stream):
                reply = left.pop(0) if len(left) > 1 else left[0]
                link.sendall(reply.replace(b"PORT", b"%d" % link.getsockname()[1]))

        return self.mock(behave)

    def test_commands_are_pipelined(self) -> None:
        def behave(link: socket.socket, stream: BinaryIO) -> None:
            while commands := [read_reply(stream) for _ in range(12)]:
                reply = {b"SET": b"+OK\r\n", b"EXISTS": b":1\r\n", b"GETRANGE": b"$1\r\nx\r\n"}
                link.sendall(reply[commands[0][0]] * 12)

        self.assert_works(self.open(self.mock(behave)), dict.fromkeys(pages(12), b"x"))

    def test_writing_to_a_closed_socket_raises_no_signal(self) -> None:
        url = self.mock(lambda link, stream: read_reply(stream) and link.sendall(b"+OK\r\n"))
        self.assert_fails(self.open(url, "word").put(pages(12, 1 << 20)), "unavailable", "")

    def test_replies_are_bounded(self) -> None:
        for reply, code, words in [
            (b"$500000000\r\n" + bytes(6000), "limit_exceeded", "at most 5096 bytes"),
            (b"+" + b"x" * 6000, "limit_exceeded", "at most 5096 bytes"),
            (b"*9999\r\n" + b":1\r\n" * 2000, "limit_exceeded", "at most 5096 bytes"),
            (b"*2000000000\r\n", "limit_exceeded", "elements"),
            (b"*1\r\n" * 1000, "limit_exceeded", "levels"),
            (b"HTTP/1.1 400 Bad Request\r\n", "corrupt", "Check the port"),
            (b":1\r\n", "corrupt", "wrong kind"),
            (b"-MOVED 1 :PORT\r\n", "unavailable", "disagree"),
            (b"-ASK 1 :PORT\r\n", "unavailable", "disagree"),
            (b"-MOVED 1 ?:0\r\n", "unavailable", "MOVED 1"),
        ]:
            with self.subTest(reply[:20]), Store(self.answering(reply)) as store:
                self.assert_fails(store.get("a", 1000), code, words)

    def test_an_echoed_password_is_withheld(self) -> None:
        outcome = self.open(self.answering(b"+OK\r\n", b"-ERR hunter2\r\n"), "hunter2").get("a")
        self.assert_fails(outcome, "unavailable", "holds the password")
        self.assertNotIn("hunter2", outcome.message)

    def test_senseless_slot_maps_are_ignored(self) -> None:
        source, node = random.Random(2), b"*2\r\n$-1\r\n:PORT\r\n"
        parts = [b":0\r\n", b":16383\r\n", b":16384\r\n", b":-1\r\n", b"*0\r\n", b"+x\r\n", node]
        rows = [source.choices(parts, k=source.randrange(5)) for _ in range(400)]
        slot_map = b"*400\r\n" + b"".join(b"*%d\r\n" % len(row) + b"".join(row) for row in rows)
        store = self.open(self.answering(b"-MOVED 1 :PORT\r\n", slot_map, b"$1\r\nx\r\n"))
        self.assert_ok(store.get("a"), {"a": b"x"})
        self.assert_ok(store.get("bc"), {"b": b"x", "c": b"x"})
