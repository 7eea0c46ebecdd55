"""drywood's additions to the API, against a scripted server that misbehaves at will."""

from collections.abc import Callable, Iterator
from typing import Any

from client import HELLO, HttpTest, ask, drive, probe
from upstream import (
    DONE,
    SILENCE,
    STREAM,
    Call,
    Response,
    Upstream,
    delta,
    document,
    event,
    refusal,
)

INFO = {"fingerprint": "f", "settings": "s", "context": 64, "greedy": True, "heat": 0.5}
LOAD = {"running": 1, "queued": 2, "max_running": 3, "cache_tokens": 4}
DETAILS = {"tokens": [5, 6], "logprobs": [-1, -2], "logits_hash": "f" * 16, "ms": {"prefill": 7}}
PIECES = ("Dry", " wood", " é")
TEXT = "".join(PIECES)

Step = Callable[[Call], Response] | bytes


def events(call: Call, pieces: tuple[str, ...] = PIECES) -> list[bytes]:
    """Those after the call's Last-Event-ID."""
    key = call.headers["idempotency-key"] + ":tag"
    last_key, last = call.headers.get("last-event-id", f"{key}:-1").rsplit(":", 1)
    assert last_key == key
    closing = [delta(None, "stop") | {"drywood": DETAILS}, {"usage": {"prompt_tokens": 9}}]
    data = [*map(event, [delta(""), *map(delta, pieces), *closing]), DONE]
    return [f"id: {key}:{n}\n".encode() + data[n] for n in range(int(last) + 1, len(data))]


def whole(call: Call) -> list[bytes]:
    return [STREAM, *events(call)]


def first(count: int, *then: bytes) -> Step:
    return lambda call: [STREAM, *events(call)[:count], *then]


def listing(**changes: Any) -> bytes:
    return document({"data": [{"id": "m", "drywood": {"protocol": 1} | INFO | LOAD | changes}]})


class DrywoodTest(HttpTest):
    def server(self, *steps: Step, **changes: Any) -> Upstream:
        """Takes a step for each request, and repeats the last."""
        script = list(steps)

        def respond(call: Call) -> Response:
            step = script.pop(0) if len(script) > 1 else script[0]
            return step(call) if callable(step) else step

        server = self.keep(Upstream(respond))
        server.models = listing(**changes)
        return server


class Additions(DrywoodTest):
    def test_the_health_check(self) -> None:
        self.assertEqual(probe(self.server().url)["info"], INFO | LOAD)
        self.assertEqual(probe(self.server(protocol=2).url)["info"]["fingerprint"], "")
        self.assert_fails(probe(self.server(available=False).url), "unavailable", "no working")
        self.assert_fails(probe(self.server(queued=-1).url), "unavailable", "queued")
        self.assert_fails(probe(self.server().url, model="x"), "unavailable", 'no model "x"')

    def test_what_only_drywood_is_told_and_tells(self) -> None:
        server = self.server(whole)
        reply = ask(server.url, HELLO | {"priority": -3, "now": 86400, "logprobs": True})
        self.assert_says(reply, TEXT)
        for field in ("tokens", "logprobs", "logits_hash"):
            self.assertEqual(reply[field], DETAILS[field])
        self.assertEqual((reply["prefill"], reply["prompt_tokens"]), (7, 9))
        own = {"class": "core", "priority": -3, "template_time": 86400, "return_tokens": True}
        body = server.sent()[0].json()
        self.assertEqual(body, body | own | {"seed": int(reply["seed"])})
        self.assertEqual(server.sent("DELETE"), [])

    def test_repetition_and_a_tenants_priority_pass_both_ways(self) -> None:
        def stuck(call: Call) -> list[bytes]:
            details = b'"drywood": {"finish": "repetition", '
            parts = [part.replace(b'"drywood": {', details) for part in whole(call)]
            return [part.replace(b'"stop"', b'"length"') for part in parts]

        server = self.server(stuck)
        options = {"max_tokens": 9, "stop_on_repetition": True, "tenant_priority": 4}
        self.assertEqual(ask(server.url, HELLO | options)["finish"], "repetition")
        body = server.sent()[0].json()
        self.assertEqual(body, body | options)
        self.assertNotIn("priority", body)

    def test_tenants_stay_apart_and_inside_their_header(self) -> None:
        server = self.server(whole)
        tenants = ["a b", "a~20b", "a%20b", "a\r\nX: y", "é", "x" * 257]
        replies = drive("generate", [server.url], requests=[HELLO | {"tenant": t} for t in tenants])
        self.assert_fails(replies[-1], "unsupported", "tenant")
        words = [call.headers["drywood-tenant"] for call in server.sent()]
        self.assertEqual(words, ["a~20b", "a~7e20b", "a~2520b", "a~0d~0aX:~20y", "~c3~a9"])

    def test_a_stop_withdraws_the_request(self) -> None:
        pipe = self.cancel_pipe()

        def respond(_: Call) -> Iterator[bytes]:
            pipe.write_text("")
            yield SILENCE

        server = self.server(respond)
        reply = ask(server.url, HELLO | {"cancel_pipe": str(pipe), "tenant": "t"})
        self.assertEqual(reply["code"], "cancelled")
        key, withdrawal = server.sent()[0].headers["idempotency-key"], server.await_call("DELETE")
        self.assertEqual(withdrawal.path, f"/v1/requests/{key}")
        self.assertEqual(withdrawal.headers["drywood-tenant"], "t")


class Resuming(DrywoodTest):
    def test_a_cut_at_any_byte_costs_one_more_try_of_the_same_request(self) -> None:
        bodies: dict[str, list[bytes]] = {}

        def respond(call: Call) -> Response:
            tries = bodies.setdefault(call.headers["idempotency-key"], [])
            tries.append(call.body)
            return [b"".join(whole(call))[: len(bodies) if len(tries) == 1 else None]]

        size = len(STREAM) + sum(map(len, events(Call("", "", {"idempotency-key": "k" * 32}, b""))))
        for reply in drive("generate", [self.server(respond).url], requests=[HELLO] * (size - 1)):
            self.assert_says(reply, TEXT)
            self.assertEqual((reply["tokens"], reply["prompt_tokens"]), ([5, 6], 9))
        self.assertEqual(len(bodies), size - 1)
        for tries in bodies.values():
            self.assertEqual(tries, tries[:1] * 2)

    def test_a_cut_after_every_event(self) -> None:
        server = self.server(first(1))
        self.assert_says(ask(server.url), TEXT)
        self.assertEqual(len(server.sent()), 7)

    def test_a_silent_link_is_replaced(self) -> None:
        server = self.server(first(2, SILENCE), whole)
        self.assert_says(ask(server.url, silence_timeout=200), TEXT)

    def test_what_a_proxy_or_a_full_server_says_meanwhile_is_waited_out(self) -> None:
        waits = [document(b"<html>", 502), refusal(408), refusal(429, "busy"), STREAM + b": w\n"]
        self.assert_says(ask(self.server(first(2), *waits, whole).url), TEXT)

    def test_events_that_come_again_are_skipped(self) -> None:
        def from_the_start(call: Call) -> Response:
            del call.headers["last-event-id"]
            return whole(call)

        self.assert_says(ask(self.server(first(3), from_the_start).url), TEXT)

    def test_wrong_events_end_the_reply(self) -> None:
        cases: list[tuple[Step, str]] = [
            (lambda call: [STREAM, *events(call)[1:]], "left out"),
            (STREAM + b"id: other:tag:2\n" + event(delta("x")), "another request"),
            (lambda call: [STREAM, events(call)[0].replace(b":tag", b":new")], "another request"),
            (
                lambda call: [STREAM, events(call)[0].replace(b":tag:2", b":tag:")],
                "another request",
            ),
            (STREAM + event(delta("x")), "no id"),
            (STREAM + event({"error": {"message": "Fire", "code": "internal"}}), "Fire"),
        ]
        for step, words in cases:
            reply = ask(self.server(first(2), step).url)
            self.assert_fails(reply, "unavailable", words)
            self.assertEqual(reply["text"], "Dry")

    def test_a_refusal_is_not_tried_again(self) -> None:
        for status, code in ((429, "busy"), (503, "unavailable"), (504, "deadline_exceeded")):
            server = self.server(refusal(status, code))
            self.assert_fails(ask(server.url), code, str(status))
            self.assertEqual(len(server.sent()), 1)

    def test_it_gives_up(self) -> None:
        server = self.server(first(2), STREAM)
        self.assert_fails(ask(server.url, resume_timeout=100), "unavailable", "ended before")
        server = self.server(first(2), whole)
        self.assert_fails(ask(server.url, resume_timeout=0), "unavailable", "ended before")
        self.assertEqual(len(server.sent()), 1)

    def test_a_lost_stream_is_replayed_only_with_the_same_text(self) -> None:
        lost = refusal(404, "stream_not_found")

        def replay(*pieces: str) -> Step:
            return lambda call: [STREAM, *events(call, pieces)]

        self.assert_says(ask(self.server(first(3), lost, replay("D", "ry wood é")).url), TEXT)
        for other in (replay("Wet wood"), replay("Dry")):
            reply = ask(self.server(first(3), lost, other).url)
            self.assert_fails(reply, "unavailable", "differs")
            self.assertEqual(reply["pieces"], ["Dry", " wood"])

        def upgraded(_: Call) -> Response:
            server.models = listing(settings="new")
            return lost

        server = self.server(first(3), upgraded, whole)
        self.assert_fails(ask(server.url), "unavailable", "same text")
        server = self.server(*[first(2), lost] * 4)
        self.assert_fails(ask(server.url), "unavailable", "404")

    def test_a_router_finishes_a_dead_replicas_reply_on_its_twin(self) -> None:
        def die(call: Call) -> Response:
            dying.stop_listening()
            # The router may still hold a connection from a health check, which is dead too.
            return [STREAM, *events(call)[:3]] if len(dying.sent()) == 1 else []

        dying, twin = self.server(die, heat=0, running=0, queued=0), self.server(whole)
        (reply,) = drive("route", [dying.url, twin.url], requests=[HELLO])
        self.assert_says(reply, TEXT)
        self.assertEqual(dying.sent()[0].body, twin.sent()[0].body)
