"""What a request may say, and what it gets if it is wrong."""

import http.client
import json
import random
import shutil
import socket
from typing import Any

from servers import wait_until
from serving import CHAT, TEXT, Client, ServerTest, ask, content_of, text_of, upstream

WRONG_FIELDS: list[tuple[str, Any]] = [
    ("messages", []),
    ("messages", "hello"),
    ("messages", [{"role": "judge", "content": "4"}]),
    ("messages", [{"role": "user"}]),
    ("messages", [{"role": "user", "content": "hi", "tool_calls": [{"id": "a"}]}]),
    ("messages", [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]),
    ("max_tokens", -2),
    ("top_k", -2),
    ("max_tokens", 1.5),
    ("max_tokens", "5"),
    ("temperature", -1),
    ("top_p", 2),
    ("seed", 1e300),
    ("seed", -1e300),
    ("stop", [1]),
    ("stop", ["x"] * 65),
    ("stop", "x" * 16385),
    ("stop", ["é" * 500] * 17),
    ("stop_token_ids", [5] * 1025),
    ("stream", "yes"),
    ("stream_options", {"include_usage": 1}),
    ("class", "urgent"),
    ("priority", 2**31),
    ("timeout_ms", -1),
    ("template_time", 2**62),
    ("chat_template_kwargs", []),
    ("chat_template_kwargs", {"messages": []}),
    ("stop_token_ids", [259]),
    ("model", 4),
    ("n", 0),
    ("n", 129),
    ("presence_penalty", 3),
    ("top_logprobs", 21),
    ("logit_bias", {"oak": 1}),
    ("logit_bias", {"5": 101}),
    ("logit_bias", {"259": 1}),
    ("response_format", {"type": "yaml"}),
    ("response_format", {"type": "json_schema"}),
    ("response_format", {"type": "json_object", "schema": 4}),
    ("json_schema", 4),
    ("choices", [1]),
    ("tools", [{"type": "function"}]),
    ("tool_choice", "required"),
    ("reasoning_effort", "lots"),
    ("prompt", "a field of the other route"),
]
LACKING = {"best_of": 2, "echo": True, "suffix": "end", "typ_p": 0.5}
HARMLESS = {"n": 1, "frequency_penalty": 0.0, "tools": [], "user": "ash", "audio": None}
HARMLESS |= {"response_format": {"type": "text"}, "logprobs": False, "max_completion_tokens": 40}
HARMLESS |= {"store": True, "metadata": {"a": "b"}, "service_tier": "flex", "cache_prompt": True}
HARMLESS |= {"stop": [""], "grammar": ""}
HARMLESS |= {"prompt_cache_key": "k", "safety_identifier": "s", "cache_control": {"type": "x"}}


def raw(client: Client, request: bytes) -> tuple[int, Any]:
    with client.connect() as link:
        link.sendall(request)
        with http.client.HTTPResponse(link) as response:
            response.begin()
            return response.status, json.load(response)


class Requests(ServerTest):
    def test_a_field_is_honoured_or_refused(self) -> None:
        server = self.serve(self.model)
        for name, value in WRONG_FIELDS:
            with self.subTest(name=name, value=value):
                outcome = server.post(ask(**{name: value}))
                self.assert_error(outcome, 400, "invalid_argument", name)
                self.assertEqual(outcome[1]["error"]["param"], name)
        for name, value in LACKING.items():
            self.assert_error(server.post(ask(**{name: value})), 400, "unsupported", name)
        self.assert_error(server.post(ask(max_completion_tokens=9)), 400, "invalid_argument")
        self.assert_error(server.post(ask(timeout_ms=0)), 504, "deadline_exceeded")
        for prompt in ("", [], ["a", ""], [259], [-1], [[5], 6]):
            self.assert_error(server.post({"prompt": prompt}, path=TEXT), 400, "invalid_argument")
        self.assertEqual(
            content_of(server.answer(ask(**HARMLESS))), content_of(server.answer(ask()))
        )

    def test_each_option_reaches_the_engine(self) -> None:
        server = self.serve(self.model)
        plain = ask(ignore_eos=False)
        texts = set()
        options = {"seed": 2**64 - 1, "temperature": 0, "top_k": 3, "top_p": 0.3, "min_p": 0.5}
        for name, value in (options | {"repetition_penalty": 0.5, "max_tokens": 3}).items():
            body = plain | {name: value}
            answer = server.answer(body | {"return_tokens": True})
            self.assertEqual(answer["drywood"]["tokens"], self.alone(body)["tokens"], name)
            texts.add(content_of(answer))
        self.assertEqual(len(texts), 7)
        self.assertEqual(server.answer(ask(seed=-2))["drywood"]["seed"], 2**64 - 2)

        whole = server.answer(ask(return_tokens=True))
        text, tokens = content_of(whole), whole["drywood"]["tokens"]
        letter = next(c for c in text[5:] if c.isascii())
        stopped = server.answer(ask(stop=letter))
        self.assertEqual(content_of(stopped), text.partition(letter)[0])
        self.assertEqual(stopped["choices"][0]["finish_reason"], "stop")
        short = server.answer(ask(stop_token_ids=[tokens[9]]))
        self.assertEqual(short["usage"]["completion_tokens"], tokens.index(tokens[9]))

    def test_a_line_of_a_batch_takes_the_same_fields(self) -> None:
        server = self.serve(self.model)
        common = HARMLESS | {"model": "tiny", "return_tokens": True, "priority": 3}
        for path, body in (
            (CHAT, ask(add_generation_prompt=False, stop_token_ids=[9], **common)),
            (TEXT, ask(messages=None, prompt=[5, 6], top_p=0, **common) | {"logprobs": None}),
        ):
            expected = server.answer(body, path=path)["drywood"]
            found = self.record("batch", self.model, "-", stdin=json.dumps(body).encode())
            for name in ("tokens", "logprobs", "logits_hash"):
                self.assertEqual(found[name], expected[name])

    def test_ways_to_write_a_prompt(self) -> None:
        server = self.serve(self.model)
        options = {"temperature": 0, "ignore_eos": True}
        ids = [byte + 3 for byte in b"Oak"]
        prompts = ("Oak", ["Oak"], ids, [ids])
        answers = [server.answer({"prompt": p} | options, path=TEXT) for p in prompts]
        self.assertEqual(len({answer["drywood"]["logits_hash"] for answer in answers}), 1)
        self.assertEqual(answers[0]["usage"]["completion_tokens"], 16)

        def prompt_tokens(body: Any) -> int:
            return server.answer(body)["usage"]["prompt_tokens"]

        parts = [{"type": "text", "text": "O"}, {"type": "text", "text": "ak"}]
        base = prompt_tokens(ask("Oak"))
        self.assertEqual(prompt_tokens(ask(parts)), base + 1)
        self.assertEqual(prompt_tokens(ask("Oak<|im_end|>")), base + len("<|im_end|>"))
        self.assertEqual(prompt_tokens(ask("Oak", add_generation_prompt=False)), base - 11)
        self.assertEqual(prompt_tokens(b"\xef\xbb\xbf" + json.dumps(ask("Oak")).encode()), base)
        self.assertEqual(prompt_tokens(iter([json.dumps(ask("Oak")).encode(), b"\r\n"])), base)

    def test_messages_as_clients_send_them_back(self) -> None:
        server = self.serve(self.model)
        parts = [{"type": "text", "text": text, "cache_control": {"type": "x"}} for text in "ab"]
        echo: dict[str, Any] = {"reasoning_content": "Hm", "reasoning": "Hm", "refusal": None}
        echo |= {"tool_calls": [], "annotations": [], "audio": None, "function_call": None}
        dressed = [
            {"role": "user", "content": parts, "name": "Ash"},
            {"role": "assistant", "content": "Oak"} | echo,
            {"role": "assistant", "content": None, "tool_calls": None},
        ]
        texts = (("user", "a\nb"), ("assistant", "Oak"), ("assistant", ""))
        plain = ask(messages=[{"role": r, "content": text} for r, text in texts], ignore_eos=False)
        expected = self.alone(plain)["logits_hash"]
        body = plain | {"messages": dressed, "store": True}
        self.assertEqual(server.answer(body)["drywood"]["logits_hash"], expected)
        self.assertEqual(self.alone(body)["logits_hash"], expected)

    def test_logprobs_have_each_tokens_own_bytes(self) -> None:
        replica = self.serve(self.model)
        body = ask("x" * 2000, logprobs=True, return_tokens=True, temperature=50)
        answer = replica.answer(body)
        items = answer["choices"][0]["logprobs"]["content"]
        pairs = [(t - 3, i["bytes"]) for t, i in zip(answer["drywood"]["tokens"], items) if t > 2]
        self.assertTrue(any(byte > 127 for byte, _ in pairs))
        self.assertEqual([found for _, found in pairs], [[byte] for byte, _ in pairs])

        # The gateway's own engine has too few pages for the prompt, so the replica answers.
        gateway = self.serve(self.model, *upstream(replica.port), "--kv-memory", "64K")
        wait_until(lambda: gateway.get("/v1/models/tiny")[1]["drywood"]["fingerprint"], "a probe")
        passed_on = gateway.answer(body)
        self.assertIn(str(replica.port), passed_on["drywood"]["endpoint"])
        self.assertEqual(passed_on["choices"], answer["choices"])

    def test_template_variables_keep_their_order(self) -> None:
        folder = self.home / "folder"
        shutil.copytree(self.model.with_suffix(""), folder)
        template = "{{ wood | tojson }}{{ strftime_now('%Y') }}"
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        server = self.serve(folder)
        wood = {"oak": '"},:\\', "ash": [1, {}]}
        chat = server.answer(ask(chat_template_kwargs={"wood": wood}, template_time=10**9))
        same = ask(prompt=json.dumps(wood) + "2001", messages=None)
        self.assertEqual(content_of(chat), server.answer(same, path=TEXT)["choices"][0]["text"])

    def test_a_template_from_the_command_line(self) -> None:
        template = self.write("short.jinja", b"{{ messages[0].content }}!")
        for memory in ((), ("--memory", "1G", "--kv-memory", "20M")):
            server = self.serve(self.model, "--chat-template", template, *memory)
            self.assertEqual(server.answer(ask("Oak"))["usage"]["prompt_tokens"], 4)
        told = [s.get("/v1/models/tiny")[1]["drywood"] for s in (server, self.serve(self.model))]
        self.assertNotEqual(told[0]["settings"], told[1]["settings"])

    def test_chats_with_a_model_that_cannot_chat_harm_nobody(self) -> None:
        for name, config in (("none", {}), ("broken", {"chat_template": "{% if messages"})):
            folder = self.home / name
            shutil.copytree(self.model.with_suffix(""), folder)
            (folder / "tokenizer_config.json").write_text(json.dumps(config))
            server = self.serve(folder, "--small", self.model)
            for kind in ("core", "auto") * 3:
                self.assert_error(server.post(ask(**{"class": kind})), 400, "unsupported", name)
            server.answer(ask(**{"class": "non-core"}))
            server.answer({"prompt": "Oak"}, path=TEXT)
            self.assertEqual(server.metric("endpoint_failures_total"), 0)
            self.assertIn("only /v1/completions", server.log.read_text())

    def test_bad_bodies(self) -> None:
        server = self.serve(self.model)
        bodies = {
            b"": "not JSON",
            b"[]": "an object",
            b'{"messages": "\xff"}': "not JSON",
            b'{"messages": "\\ud800"}': "not JSON",
            b"{}\0": "zero byte",
            b"[" * 100_000: "nested",
            b"[" + b"0," * 300_001: "values",
        }
        for body, words in bodies.items():
            self.assert_error(server.post(body), 400, "invalid_argument", words)
        chance = random.Random(1)
        valid = json.dumps(ask("é", stop=["a"], chat_template_kwargs={"a": [1]}, max_tokens=2))
        for _ in range(300):
            body = bytearray(valid.encode())
            at = chance.randrange(len(body))
            body[at : at + chance.randrange(3)] = chance.choice(b'{}[]",:\\-e0\xc3').to_bytes(
                1, "big"
            )
            body = body.replace(b"ignore_eos", b"logprobs")
            self.assertIn(server.post(bytes(body))[0], (200, 400), body)

    def test_bad_http(self) -> None:
        server = self.serve(self.model)
        post = f"POST {CHAT} HTTP/1.1\r\n".encode()
        for request, status, code in (
            (b"\x16\x03\x01 hello\r\n\r\n", 400, "malformed_request"),
            (post + b"Content-Length: -1\r\n\r\n", 400, "malformed_request"),
            (post + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ", 400, "malformed_request"),
            (post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, "malformed_request"),
            (post + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 413, "body_too_large"),
            (post + b"Content-Length: 2\r\nContent-Encoding: gzip\r\n\r\n{}", 415, "unsupported"),
            (post + (b"A: " + b"b" * 1000 + b"\r\n") * 40 + b"\r\n", 431, "headers_too_large"),
            (post + b"\r\n", 400, "invalid_argument"),
            (f"GET {CHAT} HTTP/1.1\r\n\r\n".encode(), 405, "method_not_allowed"),
            (b"GET /v1/moderations HTTP/1.1\r\n\r\n", 404, "path_not_found"),
            (b"GET /v1/models/%ff%0d%0a HTTP/1.1\r\n\r\n", 404, "model_not_found"),
        ):
            with self.subTest(request[:80]):
                self.assert_error(raw(server, request), status, code)
        self.assertEqual(server.get("/v1/models/")[1]["object"], "list")

    def test_connections_are_reused_and_old_clients_served(self) -> None:
        server = self.serve(self.model)
        body = json.dumps(ask(stream=True)).encode()
        call = self.begin(server, body, {"Content-Type": "application/x-www-form-urlencoded"})
        text, link = text_of(list(call.events())), call.connection.sock
        call.connection.request("POST", CHAT, json.dumps(ask()))
        self.assertEqual(content_of(json.load(call.connection.getresponse())), text)
        self.assertIs(call.connection.sock, link)
        with server.connect() as old, old.makefile("rb") as reply:
            old.sendall(
                b"POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % (CHAT.encode(), len(body))
            )
            old.sendall(body)
            self.assertTrue(reply.read().endswith(b"data: [DONE]\n\n"))

    def test_each_key_is_a_tenant(self) -> None:
        keys = self.write("keys", b"\xef\xbb\xbf# Ours\r\nash\r\n\r\n  elm\t# Bo's\r\nf#r # Al's")
        server = self.serve(self.model, "--api-key", "oak", "--api-key-file", keys)
        self.assertEqual(server.get("/health")[0], 200)
        for path in ("/v1/models", "/metrics", "/anything"):
            self.assert_error(server.get(path), 401, "invalid_api_key")
        for wrong in ("Bearer oa", "Bearer oaks", "Bearer # Ours", "Basic oak", "Bearer", "oak"):
            self.assert_error(server.post(ask(), {"Authorization": wrong}), 401, "invalid_api_key")

        tenants = [{"Authorization": f"bearer {key}"} for key in ("oak", "ash", "elm", "f#r")]
        tenants += [tenants[0] | {"Drywood-Tenant": "a"}, tenants[1] | {"Drywood-Tenant": "a"}]
        for cached in (False, True):
            for tenant in tenants:
                usage = server.answer(ask(), tenant)["usage"]
                self.assertEqual(usage["prompt_tokens_details"]["cached_tokens"] > 0, cached)

        key = {"Idempotency-Key": "same"}
        first = server.stream(ask(stream=True), tenants[0] | key)[0]
        foreign = server.post(ask(stream=True), tenants[1] | {"Last-Event-ID": first.id})
        self.assert_error(foreign, 404, "stream_not_found")
        deletion = server.send("DELETE", "/v1/requests/same", headers=tenants[1]).outcome()
        self.assert_error(deletion, 404, "request_not_found")
        self.assertNotEqual(server.stream(ask(stream=True), tenants[1] | key)[0], first)

    def test_without_keys_it_is_for_this_machine_and_not_for_web_pages(self) -> None:
        server = self.serve(self.model)
        self.assertEqual(server.host, "127.0.0.1")
        self.assert_error(
            server.post(ask(), {"Origin": "https://a.example"}), 403, "origin_refused"
        )

    def test_without_keys_a_foreign_name_is_refused_on_loopback(self) -> None:
        server = self.serve(self.model, "--allow-host", "LLM.example")
        own = ("localhost:1", "LocalHost.", "a.localhost", "10.0.0.1:80", "[::1]:80", "drywood")
        for host in (*own, "llm.example:443"):
            server.answer(ask(max_tokens=1), {"Host": host})
        foreign = ("a.example", "localhost.a.example", "127.0.0.1.a.example:80", "alocalhost")
        for host in (*foreign, "drywood:8080", "a.llm.example"):
            for path in ("/health", "/metrics", "/v1/models"):
                outcome = server.send("GET", path, headers={"Host": host}).outcome()
                self.assert_error(outcome, 403, "host_refused", "--allow-host")
        for origin in ("http://a.example", "null"):
            simple = {"Origin": origin, "Content-Type": "text/plain"}
            self.assert_error(server.post(ask(), simple), 403, "origin_refused")
        keyed = self.serve(self.model, "--api-key", "oak")
        keyed.answer(ask(), {"Host": "a.example", "Authorization": "Bearer oak"})

    def test_a_bad_start_names_its_cause(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            self.assert_fails(self.call("serve", self.model, "--port", port), "already in use")
        for arguments, words, status in (
            ((), "MODEL or --upstream", 2),
            (("missing.dw",), "missing.dw", 1),
            ((self.model, self.model), "NAME=MODEL", 2),
            ((self.model, "--small", "tiny"), "another model", 2),
            ((self.model, "--class", "auto"), "--small", 2),
            ((self.model, "--api-key", ""), "--api-key", 2),
            ((self.model, "--api-key-file", self.write("empty", b"\n")), "found none", 1),
            ((self.model, "--upstream-ca-file", "ca.pem"), "need --upstream", 2),
            ((self.model, "--grace", "soon"), "--grace", 2),
        ):
            self.assert_fails(self.call("serve", *arguments, "--port", 0), words, status)
