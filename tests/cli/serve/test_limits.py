"""Too much, too many and too slow, and the server's end."""

import json
import os
import resource
import signal
import socket
from contextlib import ExitStack

from harness import PATIENCE
from servers import wait_until
from serving import CHAT, SLOWLY, ServerTest, ask, endless


class Limits(ServerTest):
    def test_a_large_body_gets_413(self) -> None:
        server = self.serve(self.model, "--max-body", 1000)
        fitting = json.dumps(ask()).encode().ljust(1000)
        server.answer(fitting)
        for body in (fitting + b" ", iter([fitting, b" "]), bytes(5_000_000)):
            self.assert_error(server.post(body), 413, "body_too_large", "1000")

    def test_a_full_queue_gets_429(self) -> None:
        server = self.serve(self.model, "--concurrency", 1, "--max-queue", 1, *SLOWLY)
        next(self.begin(server, endless(), {"Idempotency-Key": "running"}).events())
        waiting = self.begin(server, ask())
        server.await_metric("unfinished_requests", 2)
        for stream in (False, True):
            refused = self.begin(server, ask("One more", stream=stream))
            self.assertEqual(refused.response.getheader("Retry-After"), "1")
            self.assert_error(refused.outcome(), 429, "busy")
        self.assertEqual(server.get("/health")[1]["status"], "ok")
        server.send("DELETE", "/v1/requests/running").outcome()
        self.assertEqual(waiting.outcome()[0], 200)
        server.answer(ask("One more"))

    def test_a_request_that_stops_arriving_gets_408(self) -> None:
        server = self.serve(self.model, "--client-timeout", 2)
        head = f"POST {CHAT} HTTP/1.1\r\nContent-Length: 9\r\n".encode()
        with server.connect() as in_head, server.connect() as in_body, server.connect() as idle:
            in_head.sendall(head)
            in_body.sendall(head + b"\r\n{")
            for link in (in_head, in_body):
                with link.makefile("rb") as reply:
                    self.assertIn(b" 408 ", reply.readline())
            self.assertEqual(idle.recv(1), b"")

    def test_a_client_that_stops_reading_is_dropped(self) -> None:
        server = self.serve(self.model, "--client-timeout", 2, "--grace", 0, *SLOWLY)
        body = json.dumps(endless()).encode()
        with socket.socket() as link:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            link.connect((server.host, server.port))
            link.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode())
            link.sendall(body)
            server.answer(ask())
            server.await_metric("abandoned_total", 1)

    def test_idle_connections_do_not_lock_others_out(self) -> None:
        server = self.serve(self.model, "--concurrency", 1, "--max-queue", 1, *SLOWLY)
        stream = self.begin(server, endless(), {"Idempotency-Key": "kept"}).events()
        next(stream)
        with ExitStack() as stack:
            idle = [stack.enter_context(server.connect()) for _ in range(300)]
            self.assertEqual(server.get("/health")[0], 200)
            self.assertEqual(idle[0].recv(1), b"")
        server.send("DELETE", "/v1/requests/kept").outcome()
        self.assertEqual(list(stream)[-1].chunk["error"]["code"], "cancelled")

    def test_descriptors_beyond_those_of_select(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
        with ExitStack() as stack:
            files = [stack.enter_context(open(os.devnull)).fileno() for _ in range(1030)]
            server = self.serve(self.model, close_fds=True, pass_fds=range(3, max(files)))
        server.answer(ask())

    def test_a_drain_finishes_what_has_begun(self) -> None:
        flags = ("--concurrency", 1, "--drain-timeout", 600, "--heartbeat", 0.01)
        server = self.serve(self.model, *flags, *SLOWLY)
        body = ask(stream=True, ignore_eos=False)
        next(self.begin(server, endless(), {"Idempotency-Key": "ahead"}).events())
        staying = self.begin(server, body)
        cut_off = self.begin(server, body, {"Idempotency-Key": "back"})
        self.assertEqual(cut_off.response.readline(), b": waiting\n")
        server.await_metric("unfinished_requests", 3)
        server.process.terminate()
        wait_until(lambda: server.get("/health")[1]["status"] == "draining", "the drain")
        self.assertEqual(server.get("/health")[0], 503)
        self.assert_error(server.post(ask("Late")), 503, "unavailable", "shutting down")
        cut_off.close()
        back = self.begin(server, body, {"Idempotency-Key": "back"})
        self.assertEqual(back.response.status, 200)
        server.send("DELETE", "/v1/requests/ahead").outcome()
        for call in (staying, back):
            self.assert_whole(list(call.events()), self.alone(body)["text"])
        self.assertEqual(server.process.wait(PATIENCE), 0)

    def test_a_second_signal_ends_it_at_once(self) -> None:
        server = self.serve(self.model, "--drain-timeout", 600, *SLOWLY)
        next(self.begin(server, endless()).events())
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: server.get("/health")[0] == 503, "the drain")
        server.process.terminate()
        self.assertEqual(server.process.wait(PATIENCE), -signal.SIGTERM)
        server.kill()
