"""The text stays the same when links break and replicas die.

DRYWOOD_TEST_SERVE_MODEL names a real .dw file to use in place of the tiny model.
"""

import os
import socket
from contextlib import closing
from pathlib import Path
from typing import Any

from event_proxies import Cutter, Dam, Snag
from servers import wait_until
from serving import SLOWLY, TEXT, Client, Server, ServerTest, ask, content_of, text_of, upstream


class FaultTest(ServerTest):
    pace: tuple[str, ...] = SLOWLY
    context = 8192

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        if real := os.environ.get("DRYWOOD_TEST_SERVE_MODEL"):
            cls.pace = ()
            cls.model.unlink()
            cls.model.symlink_to(Path(real).resolve())

    def long_request(self) -> dict[str, Any]:
        text = "".join(f"Ring {n} of the oak is {n * 7 % 13} mm wide. " for n in range(400))
        tokens = self.record("tokenize", self.model, stdin=text.encode())["tokens"]
        return ask(messages=None, prompt=tokens[:4000], stream=True, max_tokens=100)

    def assert_long_answer(self, events: Any, replica: Client, body: Any) -> None:
        """It was computed once, and is what the replica says when nothing is in the way."""
        self.assertEqual(replica.metric("engine_prefill_tokens_total"), 4000)
        self.assertEqual(replica.metric("engine_generated_tokens_total"), 100)
        self.assert_whole(events, text_of(replica.stream(body, path=TEXT)))


class Faults(FaultTest):
    def test_cutting_both_links_at_every_event(self) -> None:
        replica = self.serve(self.model, *self.pace)
        body = ask(max_tokens=20, stream=True)
        with Cutter(replica.port) as link:
            events = self.serve(*upstream(link.port)).event_by_event(body)
        self.assertGreaterEqual(link.events, 5)
        self.assertEqual(replica.metric("engine_generated_tokens_total"), 20)
        self.assert_whole(events, text_of(replica.stream(body)))

    def stream_across_a_death(self, heir_model: Any) -> tuple[Server, Server, Any]:
        """The first replica is killed in the middle of an unseeded stream. The heir is down
        until then, so that the stream begins on the other."""
        doomed = self.serve(self.model, *self.pace)
        with Dam(doomed.port) as dam, socket.socket() as reserved:
            # Bound and not listening, this keeps the port for the heir.
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
            gateway = self.serve(*upstream(dam.port), *upstream(port))
            gateway.await_metric("endpoint_up", 1)
            stream = self.begin(gateway, ask(max_tokens=100, seed=None, stream=True)).events()
            events = [next(stream), next(stream)]
            heir = self.serve(f"tiny={heir_model}", "--port", port)
            gateway.await_metric("endpoint_up", 2)
            doomed.kill()
        return gateway, heir, events + list(stream)

    def test_killing_a_replica(self) -> None:
        gateway, heir, events = self.stream_across_a_death(self.model)
        details = events[-2].chunk["drywood"]
        self.assertEqual((details["attempts"], gateway.metric("replays_total")), (2, 1))
        self.assertIn(str(heir.port), details["endpoint"])
        self.assert_whole(
            events, content_of(heir.answer(ask(max_tokens=100, seed=details["seed"])))
        )

    def test_another_model_does_not_finish_the_text(self) -> None:
        gateway, heir, events = self.stream_across_a_death(self.other)
        self.assertEqual(len(events), 3)
        self.assertIn("fingerprint", events[-1].chunk["error"]["message"])
        self.assertEqual(heir.metric("engine_generated_tokens_total"), 0)
        gateway.answer(ask())

    def test_a_long_prompt_over_a_jittery_link_that_breaks(self) -> None:
        """The prompt's first upload is cut, and every download after 4,500 bytes."""
        replica, body = self.serve(self.model, *self.pace), self.long_request()
        cuts = {"cut_upload_after": 5000, "cut_after": 4500}
        with Snag(replica.port, delay=0.002, jitter=0.02, **cuts) as link:
            gateway = self.serve(*upstream(link.port))
            with closing(gateway.send("POST", TEXT, body)) as call:
                wait_until(lambda: replica.metric("http_responses_total", "400"), "half a prompt")
                link.faults.cut_upload_after = None
                events = list(call.events())
        self.assertGreater(replica.metric("resumed_total"), 0)
        self.assert_long_answer(events, replica, body)
