"""Tool calls, reasoning, echo and tokenizing in each API, directly and through a gateway."""

import json
import shutil
import time
from contextlib import closing
from typing import Any

from serving import (
    CHAT,
    LAMP,
    SLOWLY,
    TEXT,
    TOOL_TEMPLATE,
    Server,
    ServerTest,
    ask,
    endless,
    upstream,
)

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"


def lamp(**fields: Any) -> dict[str, Any]:
    usual = {"tools": [{"type": "function", "function": LAMP}], "tool_choice": "required"}
    usual |= {"reasoning_budget": 6, "max_tokens": 500, "ignore_eos": False}
    return ask("Light!", **(usual | fields))


def join_chunks(chunks: list[Any]) -> tuple[str, list[Any]]:
    """The reasoning and the calls, put together as a client does."""
    reasoning, calls = "", []
    for delta in (choice["delta"] for chunk in chunks for choice in chunk.get("choices", [])):
        reasoning += delta.get("reasoning_content", "")
        for piece in delta.get("tool_calls", []):
            if piece.pop("index") == len(calls):
                calls.append(piece)
            else:
                assert piece.keys() == {"function"} and piece["function"].keys() == {"arguments"}
                calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
    return reasoning, calls


class Apis(ServerTest):
    def both(self) -> tuple[Server, Server]:
        origin = self.serve(self.model, "--chat-template", TOOL_TEMPLATE)
        return origin, self.serve(*upstream(origin.port))

    def test_calls_are_the_same_whole_streamed_resumed_and_in_a_batch(self) -> None:
        origin, gateway = self.both()
        (choice,) = origin.answer(lamp())["choices"]
        message = choice["message"]
        self.assertEqual((choice["finish_reason"], message["content"]), ("tool_calls", None))
        expected = message["reasoning_content"], message["tool_calls"]
        for server in (origin, gateway):
            self.assertEqual(server.answer(lamp())["choices"], [choice])
            for events in (
                server.stream(lamp(stream=True)),
                server.event_by_event(lamp(stream=True)),
            ):
                self.assertEqual(join_chunks([event.chunk for event in events]), expected)
                self.assertEqual(events[-2].chunk["choices"][0]["finish_reason"], "tool_calls")

        line = json.dumps(lamp()).encode()
        record = self.record("batch", self.model, "-", "--chat-template", TOOL_TEMPLATE, stdin=line)
        self.assertEqual(record["reasoning"], message["reasoning_content"])
        self.assertEqual(
            [call["arguments"] for call in record["tool_calls"]],
            [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]],
        )

    def test_a_cut_call_is_not_a_call(self) -> None:
        for server in self.both():
            (choice,) = server.answer(lamp(max_tokens=60))["choices"]
            self.assertEqual(choice["finish_reason"], "length")
            self.assertNotIn("tool_calls", choice["message"])
            body = {"input": "Light!", "tools": [LAMP | {"type": "function"}], "stream": True}
            body |= {
                "tool_choice": "required",
                "max_output_tokens": 48,
                "reasoning": {"effort": "none"},
            }
            chunks = [event.chunk for event in server.stream(body, path=RESPONSES)]
            kinds = [chunk["type"].removeprefix("response.") for chunk in chunks]
            self.assertIn("function_call_arguments.delta", kinds)
            self.assertNotIn("output_item.done", kinds)
            self.assertEqual((kinds[-1], chunks[-1]["response"]["output"]), ("incomplete", []))

    def test_each_spelling_of_a_choice(self) -> None:
        server = self.serve(self.model, "--chat-template", TOOL_TEMPLATE)
        tools = [{"type": "function", "function": LAMP | {"name": name}} for name in "abcd"]
        named = {"type": "function", "function": {"name": "c"}}
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
        for choice in (named, allowed):
            message = server.answer(lamp(tools=tools, tool_choice=choice))["choices"][0]["message"]
            self.assertEqual({call["function"]["name"] for call in message["tool_calls"]}, {"c"})
        old = lamp(tools=None, tool_choice=None, functions=[LAMP], function_call={"name": "lamp"})
        (choice,) = server.answer(old)["choices"]
        self.assertEqual(choice["finish_reason"], "function_call")
        old["messages"] += [
            choice["message"],
            {"role": "function", "name": "lamp", "content": "lit"},
        ]
        self.assertEqual(
            server.answer(old)["choices"][0]["message"]["function_call"]["name"], "lamp"
        )
        self.assert_error(server.post(lamp(tool_choice=named)), 400, "invalid_argument", '"c"')

    def test_what_clients_really_send(self) -> None:
        server = self.serve(self.model, "--chat-template", TOOL_TEMPLATE)
        unset = {
            "properties": {"enum": {"const": None, "enum": None}},
            "required": ["enum"],
            "items": None,
        }
        tools = [{"type": "function", "function": {"name": "f", "parameters": unset}}]
        body = lamp(
            tools=tools, reasoning={"enabled": False}, reasoning_budget=None, ignore_eos=True
        )
        message = server.answer(body)["choices"][0]["message"]
        self.assertNotIn("reasoning_content", message)
        (call,) = message["tool_calls"]
        self.assertEqual(call["function"]["arguments"], '{"enum": null}')
        call["function"]["arguments"] = '{"enum": nu'
        body["messages"] += [
            message,
            {"role": "tool", "tool_call_id": call["id"], "content": "Cut."},
        ]
        self.assertEqual(server.post(body)[0], 200)

    def test_the_three_chat_apis_give_the_model_one_prompt(self) -> None:
        arguments = {"on": True, "room": "hall"}
        call = {"name": "lamp", "arguments": json.dumps(arguments)}
        user = {"role": "user", "content": "Light!"}
        chat = {
            "tools": [{"type": "function", "function": LAMP}],
            "messages": [
                {"role": "system", "content": "Be brief."},
                user,
                {"role": "assistant", "content": "So.", "reasoning_content": "Dark.",
                 "tool_calls": [{"id": "1", "type": "function", "function": call}]},
                {"role": "tool", "tool_call_id": "1", "content": "lit"},
            ],
        }  # fmt: skip
        responses = {
            "instructions": "Be brief.",
            "tools": [LAMP | {"type": "function"}, {"type": "web_search"}],
            "input": [
                user,
                {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Dark."}]},
                {"role": "assistant", "content": [{"type": "output_text", "text": "So."}]},
                {"type": "function_call", "call_id": "1"} | call,
                {"type": "function_call_output", "call_id": "1", "output": "lit"},
            ],
        }  # fmt: skip
        messages = {
            "system": [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: 1", "Be brief.")],
            "thinking": {"type": "adaptive"},
            "tools": [{"name": "lamp", "description": LAMP["description"], "input_schema": LAMP["parameters"]}],
            "messages": [
                user,
                {"role": "assistant", "content": [
                    {"type": "thinking", "thinking": "Dark.", "signature": ""},
                    {"type": "text", "text": "So.", "cache_control": {"type": "ephemeral"}},
                    {"type": "tool_use", "id": "1", "name": "lamp", "input": arguments}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "lit"}]},
            ],
        }  # fmt: skip
        for server in self.both():
            one = {"max_tokens": 1, "temperature": 0}
            answers = [
                server.answer(body | one, path=path)
                for body, path in ((chat, CHAT), (responses, RESPONSES), (messages, MESSAGES))
            ]
            self.assertEqual(len({answer["drywood"]["logits_hash"] for answer in answers}), 1)
            self.assertEqual(answers[1]["drywood"]["ignored"], ["tools[].web_search"])
            count = answers[0]["usage"]["prompt_tokens"]
            self.assertEqual(server.answer(chat, path="/tokenize")["count"], count)
            for body, path in (
                (messages, MESSAGES + "/count_tokens"),
                (responses, RESPONSES + "/input_tokens"),
            ):
                self.assertEqual(server.answer(body, path=path)["input_tokens"], count)

    def test_several_prompts_with_echo_are_scored_as_harnesses_expect(self) -> None:
        for server in self.both():
            prompts = [
                server.answer({"content": text}, path="/tokenize")["tokens"]
                for text in ("Öl", "Dry oak")
            ]
            body = {
                "prompt": prompts,
                "echo": True,
                "logprobs": 1,
                "max_tokens": 1,
                "temperature": 0,
            }
            # The likeliest next token is the stop token, which must have its entry too.
            answer = server.answer(body | {"n": 2, "logit_bias": {"2": 100}}, path=TEXT)
            self.assertEqual(
                [c["text"] for c in answer["choices"]], ["Öl", "Öl", "Dry oak", "Dry oak"]
            )
            self.assertEqual(answer["usage"]["prompt_tokens"], 10)
            scores = answer["choices"][2]["logprobs"]
            self.assertEqual(scores["tokens"], [*"Dry oak", ""])
            self.assertEqual((scores["token_logprobs"][0], scores["top_logprobs"][0]), (None, None))
            expected = self.record("score", self.model, "D", "--raw", "--choice", "ry oak")[
                "logprobs"
            ]
            self.assertAlmostEqual(sum(scores["token_logprobs"][1:-1]), expected[0], places=4)

            plain = {"prompt": ["Oak", "Ash"], "echo": True, "max_tokens": 9, "seed": 1}
            whole = [choice["text"] for choice in server.answer(plain, path=TEXT)["choices"]]
            events = server.stream(plain | {"stream": True}, path=TEXT)
            self.assert_whole(events, "".join(whole))
            self.assertEqual([text[:3] for text in whole], plain["prompt"])

    def test_tokenizing_in_both_spellings(self) -> None:
        for server in self.both():
            tokens = server.answer(
                {"prompt": "ö<|im_end|>", "add_special_tokens": False}, path="/tokenize"
            )["tokens"]
            self.assertEqual(tokens, [3 + 0xC3, 3 + 0xB6, 2])
            pieces = server.answer({"content": "aö", "with_pieces": True}, path="/v1/tokenize")[
                "tokens"
            ]
            self.assertEqual([item["piece"] for item in pieces], ["a", [0xC3], [0xB6]])
            text = server.answer({"tokens": tokens}, path="/detokenize")
            self.assertEqual(text, {"content": "ö<|im_end|>", "prompt": "ö<|im_end|>"})
            self.assertEqual(server.get("/tokenizer_info")[1]["eos_token"], "<|im_end|>")
            self.assert_error(
                server.post({"tokens": [259]}, path="/detokenize"),
                400,
                "invalid_argument",
                "tokens",
            )


class Habits(ServerTest):
    def test_fields_are_honoured_refused_together_or_listed(self) -> None:
        server = self.serve(self.model)
        refused = server.post(
            ask(mirostat=2, typical_p=1, use_beam_search=True, audio={"voice": "x"})
        )
        for name in ("mirostat", "use_beam_search", "audio"):
            self.assert_error(refused, 400, "unsupported", name)
        self.assertNotIn("typical_p", refused[1]["error"]["message"])
        self.assert_error(
            server.post(ask(repeat_penalty=1.1, repeat_last_n=64)), 400, "unsupported"
        )

        for _ in range(2):
            answer = server.answer(ask(flavour="oak", repeat_last_n=64, user="x", mirostat=0))
            self.assertEqual(answer["drywood"]["ignored"], ["flavour"])
        self.assertEqual(server.log.read_text().count("flavour"), 1)
        self.assertEqual(server.log.read_text().count('400 to POST "/v1/chat/completions"'), 2)

        ours = server.answer(ask(repetition_penalty=2, regex="[ab]{9}"))["choices"]
        for theirs in ({"guided_regex": "[ab]{9}"}, {"structured_outputs": {"regex": "[ab]{9}"}}):
            self.assertEqual(server.answer(ask(repeat_penalty=2, **theirs))["choices"], ours)

    def test_a_cache_salt_keeps_caches_apart(self) -> None:
        server = self.serve(self.model)
        usages = [server.answer(ask(cache_salt=salt))["usage"] for salt in "aba"]
        cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages]
        self.assertEqual(cached, [0, 0, usages[0]["prompt_tokens"] - 1])

    def test_paths_names_and_keys(self) -> None:
        server = self.serve(self.model, "--any-model", "--api-key", "oak")
        for path in ("/chat/completions", "//v1//chat/completions/", "/v1/v1/messages?beta=true"):
            answer = server.answer(ask(model="gpt-4o"), {"x-api-key": "oak"}, path)
            self.assertEqual(answer["model"], "tiny")
        status, answer = server.post(ask(), {"x-api-key": "ash"}, MESSAGES)
        self.assertEqual(
            (status, answer["type"], answer["error"]["type"]),
            (401, "error", "authentication_error"),
        )

    def test_cors(self) -> None:
        page = "http://localhost:3000"
        server = self.serve(self.model, "--cors", page.upper() + "/")

        def headers(method: str, body: Any, origin: str = page) -> tuple[int, Any]:
            asked = {
                "Origin": origin,
                "Access-Control-Request-Headers": "content-type, x-stainless-os",
            }
            with closing(server.send(method, CHAT, body, asked)) as call:
                return call.response.status, call.response.headers

        status, preflight = headers("OPTIONS", None)
        self.assertEqual(
            (status, preflight["Access-Control-Allow-Headers"]),
            (204, "content-type,x-stainless-os"),
        )
        for body, expected in ((ask(stream=True), 200), ({}, 400)):
            status, found = headers("POST", body)
            self.assertEqual(
                (status, found["Access-Control-Allow-Origin"], found["Vary"]),
                (expected, page, "Origin"),
            )
        for method, body in (("OPTIONS", None), ("POST", ask())):
            status, found = headers(method, body, "http://localhost:3001")
            self.assertEqual((status, found["Access-Control-Allow-Origin"]), (403, None))
        self.assertEqual(self.call("serve", self.model, "--cors", "localhost").returncode, 2)

    def test_a_reply_outlasts_pauses_that_its_upstream_does_not(self) -> None:
        origin = self.serve(self.model, *SLOWLY, "--grace", "0")
        gateway = self.serve(*upstream(origin.port), "--grace", "600")
        body, last = endless(seed=1, stop_on_repetition=False), {}
        for pauses in range(1, 5):
            with closing(gateway.send("POST", CHAT, body, last)) as call:
                for event in call.events():
                    self.assertIsNotNone(event.id, event)
                    last = {"Last-Event-ID": event.id}
                    if (
                        origin.metric("unfinished_requests")
                        == 1
                        == origin.metric("endpoint_running")
                    ):
                        break
            origin.await_metric("abandoned_total", pauses)

    def test_a_gateway_describes_its_own_model(self) -> None:
        plain = self.serve(self.model).get("/tokenizer_info")[1]
        folder = self.home / "other"
        shutil.copytree(self.model.with_suffix(""), folder)
        shutil.copy(TOOL_TEMPLATE, folder / "chat_template.jinja")
        origin = self.serve(f"a={self.model}", f"b={folder}")
        info = self.serve(*upstream(origin.port, "b")).get("/tokenizer_info")[1]
        self.assertEqual(info, plain | {"chat_template": TOOL_TEMPLATE.read_text()})

    def test_a_request_rests_while_its_client_is_gone(self) -> None:
        origin = self.serve(self.model, *SLOWLY, "--grace", "600")
        for server in (origin, self.serve(*upstream(origin.port), "--grace", "600")):
            body = endless(f"Go on, {server.port}", stop_on_repetition=False)
            with closing(server.send("POST", CHAT, body)) as call:
                last = next(call.events()).id
            origin.await_metric("endpoint_running", 0)
            generated = origin.metric("engine_generated_tokens_total")
            time.sleep(0.3)
            self.assertEqual(origin.metric("engine_generated_tokens_total"), generated)
            with closing(server.send("POST", CHAT, body, {"Last-Event-ID": last})) as call:
                for _ in call.events():
                    if origin.metric("engine_generated_tokens_total") > generated:
                        break
                else:
                    self.fail("the stream ended")
