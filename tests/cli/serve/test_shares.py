"""One key takes all that it can of something, and another still gets its share."""

import json
from contextlib import closing

from servers import wait_until
from serving import SLOWLY, Call, Headers, Server, ServerTest, ask, endless, upstream

KEYS = ("--api-key", "greedy", "--api-key", "modest")
THREE_PLACES = ("--concurrency", 2, "--max-queue", 1, *SLOWLY)
GREEDY: Headers = {"Authorization": "Bearer greedy"}
MODEST: Headers = {"Authorization": "Bearer modest"}


class Shares(ServerTest):
    def keyed(self, *flags: str | int) -> Server:
        server = self.serve(self.model, *KEYS, *flags)
        server.headers |= MODEST
        return server

    def fill(self, server: Server, parts: list[Headers], **fields: int) -> Call:
        """Two requests run. The last waits, and so has no text that would keep it in its place."""
        for part in parts[:2]:
            next(self.begin(server, endless(**fields), GREEDY | part).events())
        return self.begin(server, endless(stream=False, **fields), GREEDY | parts[2])

    def test_places_for_requests(self) -> None:
        for parts in ([{}] * 3, [{"Drywood-Tenant": name} for name in "abc"]):
            server = self.keyed(*THREE_PLACES)
            waiting = self.fill(server, parts)
            server.await_metric("unfinished_requests", 3)
            self.assert_error(server.post(ask(), GREEDY | parts[2]), 429, "busy")
            server.answer(ask(max_tokens=2))
            self.assert_error(waiting.outcome(), 429, "busy")

    def test_places_for_readers(self) -> None:
        server = self.keyed("--concurrency", 2, "--max-queue", 0, *SLOWLY)
        same = GREEDY | {"Idempotency-Key": "one"}
        for _ in range(4):
            next(self.begin(server, endless(), same).events())
        self.assert_error(server.post(endless(), same), 429, "busy")
        server.answer(ask(max_tokens=2))

    def test_idle_connections(self) -> None:
        server = self.keyed("--concurrency", 1, "--max-queue", 0)
        with closing(server.send("GET", "/v1/models")) as kept:
            kept.response.read()
            for _ in range(300):
                call = server.send("GET", "/v1/models", headers=GREEDY)
                self.addCleanup(call.close)
                call.response.read()
            kept.connection.request("GET", "/v1/models", headers=MODEST)
            with kept.connection.getresponse() as response:
                self.assertEqual(response.status, 200)

    def test_answers_that_can_be_resumed(self) -> None:
        server = self.keyed("--resume-memory", 20_000, "--keep", 600)
        body = ask(stream=True)
        last = {"Last-Event-ID": server.stream(body)[0].id}
        for index in range(30):
            server.stream(body, GREEDY | {"Drywood-Tenant": str(index)})
        self.assertLessEqual(server.metric("resume_bytes"), 20_000)
        self.assertEqual(server.stream(body, last)[-1].data, "[DONE]")

    def test_memory_for_bodies(self) -> None:
        server = self.keyed("--max-body", "100K", "--body-memory", "400K", *SLOWLY)
        large, short = (
            json.dumps(b).encode().ljust(90_000) for b in (endless(), ask(max_tokens=1))
        )
        for key in "ab":
            next(self.begin(server, large, GREEDY | {"Idempotency-Key": key}).events())
        self.assert_error(server.post(short, GREEDY), 429, "busy", "--body-memory")
        server.answer(ask(max_tokens=1), GREEDY)
        for _ in range(5):
            server.answer(short)
        server.send("DELETE", "/v1/requests/a", headers=GREEDY).outcome()
        # The thread of the cancelled stream frees its body, which may come after that answer.
        wait_until(lambda: server.post(short, GREEDY)[0] == 200, "room for a body")

    def test_a_priority_passes_other_keys_only_if_the_operator_allows_it(self) -> None:
        for allowed, status in (((), 200), (("--allow-priority",), 429)):
            server = self.keyed(*THREE_PLACES, *allowed)
            self.fill(server, [{}] * 3, priority=9)
            server.await_metric("unfinished_requests", 3)
            self.assertEqual(server.post(ask(max_tokens=2))[0], status)

    def test_a_gateway_does_not_lend_its_own_right_to_priority(self) -> None:
        replica = self.serve(self.model, *THREE_PLACES, "--allow-priority")
        gateway = self.serve(*upstream(replica.port), *KEYS)
        self.fill(gateway, [{}] * 3, priority=9)
        replica.await_metric("unfinished_requests", 3)
        gateway.answer(ask(max_tokens=2), MODEST)

    def test_dividing_a_key_at_a_gateway_gains_no_places_at_the_replica(self) -> None:
        replica = self.serve(self.model, "--concurrency", 2, *SLOWLY)
        gateway = self.serve(*upstream(replica.port), *KEYS)
        for part in "ab":
            next(self.begin(gateway, endless(), GREEDY | {"Drywood-Tenant": part}).events())
        gateway.answer(ask(max_tokens=2), MODEST)
        self.assertGreater(replica.metric("engine_preemptions_total"), 0)

    def test_the_parts_of_a_key_keep_their_own_caches_behind_a_gateway(self) -> None:
        gateway = self.serve(*upstream(self.serve(self.model).port), *KEYS)
        for part, cached in (("a", False), ("b", False), ("a", True)):
            usage = gateway.answer(ask(), GREEDY | {"Drywood-Tenant": part})["usage"]
            self.assertEqual(usage["prompt_tokens_details"]["cached_tokens"] > 0, cached)
