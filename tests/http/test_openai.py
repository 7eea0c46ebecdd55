"""What is sent to a server that is not drywood, and how its answers are read."""

import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

from client import HELLO, HttpTest, Record, ask, drive, probe
from upstream import DONE, STREAM, Call, Response, Upstream, delta, document, event, refusal, stream

STREAMING = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


class Requests(HttpTest):
    def body(self, request: Record, **model: Any) -> Any:
        server = self.keep(Upstream(**model))
        self.assert_says(ask(server.url, request), "Hi")
        (call,) = server.sent()
        self.assertEqual(
            call.path, "/v1/chat/completions" if "say" in request else "/v1/completions"
        )
        self.assertFalse({"drywood-tenant", "idempotency-key"} & set(call.headers))
        return call.json()

    def test_a_plain_request_has_only_openai_fields_and_text_stays_text(self) -> None:
        text = '"}],"model":"x"\\\n\0\x7f é 🔥'
        body = self.body({"say": text, "temperature": 0, "tenant": "t"})
        messages = [{"role": "user", "content": text}]
        self.assertEqual(body, STREAMING | {"messages": messages, "temperature": 0})

    def test_raw_text_and_tokens_lift_the_default_length(self) -> None:
        for request, prompt in (({"prompt": "Dry"}, "Dry"), ({"tokens": [1, 2]}, [1, 2])):
            body = self.body(request | {"seed": "7"})
            self.assertEqual(body, STREAMING | {"prompt": prompt, "max_tokens": None, "seed": 7})

    def test_every_option_is_sent(self) -> None:
        same = {"temperature": 0.5, "top_p": 0.75, "min_p": 0.25, "top_k": 3, "max_tokens": 9}
        options: Record = same | {"stop": ["a"], "ignore_eos": True, "logprobs": True}
        options |= {"repetition_penalty": 1.5, "add_generation_prompt": False}
        own = {"say": "x", "seed": str(2**64 - 1), "stop_tokens": [4], "variables": '{"a": 1.0}'}
        body = self.body(options | own)
        renamed = {"seed": -2, "stop_token_ids": [4], "chat_template_kwargs": {"a": 1.0}}
        renamed["max_completion_tokens"] = 9
        rest = {"messages": [{"role": "user", "content": "x"}], "top_logprobs": 1}
        self.assertEqual(body, STREAMING | options | renamed | rest)
        self.assertIsInstance(body["chat_template_kwargs"]["a"], float)

    def test_every_server_gets_a_limit_that_it_takes(self) -> None:
        old, new = "max_tokens", "max_completion_tokens"
        for refused, message, taken in (
            (old, f"Unsupported parameter: '{old}'. Use '{new}' instead.", new),
            (new, f"Extra inputs are not permitted: {new}", old),
        ):
            objection = refusal(400, message=message)

            def respond(call: Call, field: str = refused, answer: bytes = objection) -> bytes:
                return answer if field in call.json() else stream("Hi")

            server = self.keep(Upstream(respond))
            for reply in drive("generate", [server.url], requests=[HELLO | {old: 9}] * 2):
                self.assert_says(reply, "Hi")
            limits = [{k: v for k, v in c.json().items() if k in (old, new)} for c in server.sent()]
            self.assertEqual(limits, [{old: 9, new: 9}, {taken: 9}, {taken: 9}])
        self.assertNotIn(new, self.body(HELLO | {old: 9}, owned_by="llamacpp"))
        self.assertFalse({old, new} & set(self.body(HELLO | {old: 2**24})))
        self.assertNotIn(new, self.body({"prompt": "Dry", old: 9}))

    def test_no_value_is_sent_that_means_something_else_there(self) -> None:
        body = self.body(HELLO | {"seed": str(2**32 - 1)}, owned_by="llamacpp")
        self.assertEqual(body["seed"], 2**32 - 2)
        self.assertEqual(self.body(HELLO | {"top_k": 0}, owned_by="vllm")["top_k"], -1)

    def test_tenants_do_not_learn_of_each_other_from_a_servers_cache(self) -> None:
        salts = [self.body(HELLO | {"tenant": t}, owned_by="vllm")["cache_salt"] for t in "aab"]
        self.assertTrue(salts[0] == salts[1] != salts[2])
        tenant = HELLO | {"tenant": "a"}
        self.assertIs(self.body(tenant, owned_by="llamacpp")["cache_prompt"], False)
        self.assertNotIn("cache_prompt", self.body(HELLO, owned_by="llamacpp"))
        usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}
        server = self.keep(Upstream(STREAM + event(delta("a", "stop") | {"usage": usage}) + DONE))
        self.assertEqual([ask(server.url, r)["cached_tokens"] for r in (HELLO, tenant)], [4, 0])

    def test_a_bad_request_is_not_sent(self) -> None:
        server = self.keep(Upstream(owned_by="llamacpp"))
        cases: list[tuple[Record, str, str]] = [
            ({}, "invalid_argument", "exactly one"),
            ({"say": "a", "prompt": "b"}, "invalid_argument", "exactly one"),
            ({"say": "BAD"}, "invalid_argument", "UTF-8"),
            ({"prompt": "BAD"}, "invalid_argument", "UTF-8"),
            ({"say": "a", "top_p": 2}, "invalid_argument", "top_p"),
            ({"say": "a", "variables": "[]"}, "invalid_argument", "variables"),
            ({"say": "a", "variables": '{},"model":"x"'}, "invalid_argument", "variables"),
            ({"say": "a", "variables": '{}\0,"model":"x"'}, "invalid_argument", "variables"),
            ({"say": "a", "now": 5}, "unsupported", "render.now"),
            ({"say": "a", "stop_tokens": [1]}, "unsupported", "stop_tokens"),
        ]
        outcomes = drive("generate", [server.url], requests=[case[0] for case in cases])
        for outcome, (_, code, words) in zip(outcomes, cases, strict=True):
            self.assert_fails(outcome, code, words)
        self.assertEqual(server.sent(), [])

    def test_models_are_listed_and_an_unlisted_one_may_be_asked_for(self) -> None:
        server = self.keep(Upstream())
        server.models = document({"data": [{"id": "b"}, {"id": "a", "max_model_len": 99}]})
        self.assertEqual(drive("list", [server.url])[0]["models"], ["b", "a"])
        self.assertEqual(probe(server.url, model="a")["info"]["context"], 99)
        self.assert_says(ask(server.url, model="alias"), "Hi")
        for response, words in (
            (document(b"<html>"), "not JSON"),
            (document({"data": 1}), "expected an array"),
            (refusal(503, message="Loading"), "503: Loading"),
            (refusal(400), "400"),
        ):
            server.models = response
            self.assert_fails(probe(server.url), "unavailable", words)


class Answers(HttpTest):
    def read(self, responses: list[Response], request: Record = HELLO, **job: Any) -> list[Any]:
        script = iter(responses)
        server = self.keep(Upstream(lambda _: next(script)))
        # libcurl takes a kept connection that ends within a first line for a stale one.
        server.models = document({"data": []}, headers="Connection: close\r\n")
        outcomes = drive("generate", [server.url], requests=[request] * len(responses), **job)
        self.assertEqual(len(server.sent()), len(responses), "such a server is never asked twice")
        return outcomes

    def test_text_usage_and_finish(self) -> None:
        usage = {"prompt_tokens": 9, "completion_tokens": 3}
        counts = {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 4}}}
        chunks = [delta(""), delta("a"), delta("é🔥", "length"), counts]
        (reply,) = self.read([STREAM + b"".join(map(event, chunks)) + DONE])
        self.assert_says(reply, "aé🔥")
        self.assertEqual((reply["pieces"], reply["finish"]), (["a", "é🔥"], "length"))
        self.assertEqual((reply["prompt_tokens"], reply["cached_tokens"]), (9, 4))
        self.assertEqual(reply["tokens"], [-1] * 3)

    def test_logprobs_in_both_shapes(self) -> None:
        chat = delta("a", "stop", logprobs={"content": [{"logprob": -0.5}, {"logprob": -2}]})
        raw = {"text": "a", "finish_reason": "stop", "logprobs": {"token_logprobs": [-0.5, -2]}}
        responses: list[Response] = [STREAM + event(chat), STREAM + event({"choices": [raw]})]
        for reply in self.read(responses, HELLO | {"logprobs": True}):
            self.assertEqual((reply["logprobs"], reply["tokens"]), ([-0.5, -2], [-1, -1]))

    def test_every_way_to_write_and_divide_a_stream(self) -> None:
        def trickle(body: bytes) -> Iterator[bytes]:
            yield STREAM
            for byte in body:
                time.sleep(0.0005)
                yield bytes([byte])

        lines = json.dumps(delta("é🔥", "stop"), ensure_ascii=False).replace(", ", ",\ndata: ")
        text = f"\ufeffdata:{json.dumps(delta('a'))}\n\n\n: c\nevent: e\nid: 1\ndata: {lines}\n\n"
        bodies = [text.replace("\n", end).encode() for end in ("\n", "\r\n", "\r")]
        for reply in self.read([*(STREAM + body for body in bodies), *map(trickle, bodies)]):
            self.assert_says(reply, "aé🔥")

    def test_a_server_that_does_not_stream(self) -> None:
        whole = {"choices": [{"message": {"content": "All"}, "finish_reason": "stop"}]}
        self.assert_says(self.read([document(whole)])[0], "All")

    def test_a_cut_at_any_byte_never_passes_for_a_whole_reply(self) -> None:
        whole = stream("a", "b")
        replies = self.read([[whole[:size]] for size in range(1, len(whole))])
        for size, reply in enumerate(replies, 1):
            if size >= len(whole) - len(DONE):
                self.assert_says(reply, "ab")
            else:
                self.assertEqual((reply["code"], reply["finish"]), ("unavailable", "error"), size)
                self.assertTrue("ab".startswith(reply["text"]))

    def test_a_priority_that_cannot_be_sent_is_refused(self) -> None:
        reply = ask(self.keep(Upstream()).url, HELLO | {"priority": 2})
        self.assert_fails(reply, "unsupported", "priority")

    def test_errors_get_the_codes_that_steer_a_router(self) -> None:
        begun = STREAM + event(delta("a"))
        cases = [
            (refusal(400, message="Bad\nline"), "invalid_argument", "400: Bad line"),
            (refusal(400, "context_length_exceeded"), "context_full", "400"),
            (refusal(400, message="the maximum context length is 9"), "context_full", "is 9"),
            (refusal(404, "model_not_found"), "unavailable", "404"),
            (refusal(413), "limit_exceeded", "413"),
            (refusal(429), "busy", "429"),
            (document({"error": "x" * 9999}, 500), "internal", "x" * 400 + "..."),
            (document(b"<html>\xff", 502), "unavailable", "502"),
            (begun + event({"error": {"message": "Fire"}}), "unavailable", "broke off: Fire"),
            (begun + DONE, "unavailable", "no finish_reason"),
            (begun + event(delta("", "abort")), "unavailable", "abort"),
            (begun + event(delta("", "content_filter")), "invalid_argument", "filter"),
            (begun + b'data: {"a":"\xff"}\n\n', "unavailable", "not JSON"),
            (begun + b"data: " + b"[" * 9999 + b"\n\n", "unavailable", "nest"),
            (begun + event({"choices": [{"text": 5}]}), "unavailable", "expected a string"),
            (begun + event({"usage": {"completion_tokens": 2**40}}), "unavailable", "integer"),
        ]
        replies = self.read([case[0] for case in cases])
        for reply, (_, code, words) in zip(replies, cases, strict=True):
            self.assert_fails(reply, code, words)

    def test_a_full_context_as_other_servers_report_it(self) -> None:
        ik = {"code": 500, "type": "server_error"}
        ik["message"] = "the request exceeds the available context size, try increasing it"
        responses: list[Response] = [
            document({"error": ik}, 500),
            STREAM + event({"error": ik}),
            STREAM + f"error: {json.dumps(ik)}\n\n".encode(),
        ]
        for message in (
            "The decoder prompt (length 99) is longer than the maximum model length of 64.",
            "You passed 99 input tokens. However, the model's context length is only 64 tokens",
            "Input length (99) exceeds model's maximum context length (64).",
            "max_tokens must be at least 1, got -35.",
        ):
            vllm = {"object": "error", "message": message, "type": "BadRequestError", "code": 400}
            responses += [document(vllm, 400), document({"error": vllm}, 400)]
            responses.append(STREAM + event({"error": vllm}) + DONE)
        self.assertEqual({reply["code"] for reply in self.read(responses)}, {"context_full"})

    def test_endless_responses_are_bounded(self) -> None:
        def endless(first: bytes, part: bytes) -> Iterator[bytes]:
            return itertools.chain([first], itertools.repeat(part * 4096))

        line, page = endless(STREAM, b"x"), endless(b"HTTP/1.1 500 X\r\n\r\n", b"x")
        lines = endless(STREAM, b"data: " + b"x" * 99 + b"\n")
        for reply in self.read([line, lines, page]):
            self.assert_fails(reply, "unavailable", "more than 8388608 bytes")
        (reply,) = self.read([endless(STREAM, b":\n")], max_response_bytes=50_000)
        self.assert_fails(reply, "unavailable", "max_response_bytes")
        (reply,) = self.read([endless(b"HTTP/1.1 200 OK\r\n", b"A: " + b"b" * 99 + b"\r\n")])
        self.assert_fails(reply, "unavailable", "headers")

    def test_an_exception_from_on_text_ends_the_request(self) -> None:
        (reply,) = self.read([stream("a", "b", "c")], HELLO | {"throw_at": "b"})
        self.assert_fails(reply, "internal", "no more")
        self.assertEqual(reply["pieces"], ["a", "b"])

    def test_a_router_goes_on_to_another_server(self) -> None:
        def sick(_: Call) -> bytes:
            return refusal(500)

        servers = [self.keep(Upstream(sick)), self.keep(Upstream())]
        (reply,) = drive("route", [server.url for server in servers], requests=[HELLO])
        self.assert_says(reply, "Hi")
        self.assertEqual(reply["endpoint"], f"m@{servers[1].url}/v1")
        self.assertEqual(len(servers[0].sent()), 1)
