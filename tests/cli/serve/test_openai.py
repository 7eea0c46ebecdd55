"""The official clients of OpenAI and Prometheus, unchanged."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Any

import jsonschema
import openai
from harness import PATIENCE
from openai.types import Completion, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families
from proxy import Proxy
from serving import SLOWLY, ServerTest, ask

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Ist Öl 🔥?"}]
OPTIONS = {"max_tokens": 60, "temperature": 0.9, "top_p": 0.95, "seed": 3}


class OpenAI(ServerTest):
    def client(self, url: str, api_key: str = "oak", **options: Any) -> openai.OpenAI:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=api_key, **options)
        self.addCleanup(client.close)
        return client

    def assert_shape(self, kind: Any, value: Any) -> None:
        """The client does not validate what it reads, but its types can."""
        kind.model_validate(value.to_dict(), strict=True)

    def test_chat(self) -> None:
        chat = self.client(self.serve(self.model, *SLOWLY).url).chat.completions
        expected = self.alone({"messages": MESSAGES} | OPTIONS)
        whole = chat.create(model="tiny", messages=MESSAGES, logprobs=True, **OPTIONS)
        self.assert_shape(ChatCompletion, whole)
        (choice,) = whole.choices
        self.assertEqual(choice.message.content, expected["text"])
        self.assertEqual(choice.finish_reason, expected["finish"])
        self.assertEqual(whole.usage.prompt_tokens, expected["prompt_tokens"])
        self.assertEqual(whole.usage.completion_tokens, len(expected["tokens"]))
        self.assertEqual(whole.drywood["logits_hash"], expected["logits_hash"])
        self.assertEqual("".join(item.token for item in choice.logprobs.content), expected["text"])

        usage = {"include_usage": True}
        stream = chat.create(
            model="tiny", messages=MESSAGES, stream=True, stream_options=usage, **OPTIONS
        )
        *chunks, last = stream
        for chunk in (*chunks, last):
            self.assert_shape(ChatCompletionChunk, chunk)
        self.assertEqual(chunks[0].choices[0].delta.role, "assistant")
        self.assertEqual(
            "".join(c.choices[0].delta.content or "" for c in chunks), expected["text"]
        )
        self.assertEqual(chunks[-1].choices[0].finish_reason, expected["finish"])
        self.assertEqual(last.usage.total_tokens, whole.usage.total_tokens)
        self.assertEqual(
            last.usage.prompt_tokens_details.cached_tokens, last.usage.prompt_tokens - 1
        )

        with chat.stream(model="tiny", messages=MESSAGES, **OPTIONS) as helper:
            pieces = [event.delta for event in helper if event.type == "content.delta"]
        self.assertEqual("".join(pieces), expected["text"])

        turn = [*MESSAGES, choice.message, {"role": "user", "content": "Why?"}]
        following = chat.create(model="tiny", messages=turn, max_completion_tokens=1)
        self.assertGreaterEqual(
            following.usage.prompt_tokens_details.cached_tokens, whole.usage.prompt_tokens
        )

    def test_text_and_models(self) -> None:
        client = self.client(self.serve(self.model, f"org/fine={self.other}").url)
        models = list(client.models.list())
        self.assertEqual([model.id for model in models], ["tiny", "org/fine"])
        self.assert_shape(Model, client.models.retrieve("org/fine"))
        for name, path in (("tiny", self.model), ("org/fine", self.other)):
            expected = self.alone({"prompt": "Oak is"} | OPTIONS, path)
            whole = client.completions.create(model=name, prompt="Oak is", logprobs=0, **OPTIONS)
            self.assert_shape(Completion, whole)
            self.assertEqual((whole.model, whole.choices[0].text), (name, expected["text"]))
            self.assertEqual(whole.drywood["logits_hash"], expected["logits_hash"])
            self.assertEqual(len(whole.choices[0].logprobs.token_logprobs), len(expected["tokens"]))
            stream = client.completions.create(model=name, prompt="Oak is", stream=True, **OPTIONS)
            self.assertEqual("".join(chunk.choices[0].text for chunk in stream), expected["text"])

    def test_constraints(self) -> None:
        create = self.client(self.serve(self.model).url).chat.completions.create
        options = {"model": "tiny", "messages": MESSAGES, "temperature": 1, "max_tokens": 2000}
        members = {"wood": {"enum": ["oak", None]}, "rings": {"const": 2**63 + 1}}
        schema = {"type": "object", "properties": members, "required": [*members]}
        schema["additionalProperties"] = False
        wanted = {"type": "json_schema", "json_schema": {"name": "log", "schema": schema}}
        for choice in create(response_format=wanted, n=3, seed=1, **options).choices:
            self.assertEqual(choice.finish_reason, "stop")
            jsonschema.validate(json.loads(choice.message.content, parse_float=Decimal), schema)
        cut = create(response_format={"type": "json_object"}, **options | {"max_tokens": 1})
        self.assertEqual(cut.choices[0].finish_reason, "length")
        self.assertIn(cut.choices[0].message.content.strip(), ("", "{"))
        for field in {"regex": "oak|ash"}, {"choices": ["oak"]}, {"grammar": 'root ::= "ash"'}:
            stream = create(extra_body=field, stream=True, **options)
            self.assertIn("".join(c.choices[0].delta.content or "" for c in stream), ("oak", "ash"))
        for field, words in (
            ({"json_schema": {"$ref": "#/missing"}}, "missing"),
            ({"regex": "a", "choices": ["a"]}, "only one"),
        ):
            for streamed in False, True:
                with self.assertRaisesRegex(openai.BadRequestError, words):
                    create(extra_body=field, stream=streamed, **options)

    def test_logit_control(self) -> None:
        create = self.client(self.serve(self.model).url).chat.completions.create

        def answer(messages: Any = MESSAGES, **more: Any) -> Any:
            return create(model="tiny", messages=messages, max_tokens=5, temperature=0, **more)

        a, b = (str(byte + 3) for byte in b"ab")
        self.assertEqual(answer(logit_bias={a: 100}).choices[0].message.content, "aaaaa")
        either = {"choices": ["a", "b"]}
        for banned, left in ((a, "b"), (b, "a")):
            reply = answer(logit_bias={banned: -100}, extra_body=either)
            self.assertEqual(reply.choices[0].message.content, left)
        least = answer(logit_bias={a: 50}, extra_body={"regex": "a*", "min_tokens": 5})
        self.assertEqual(least.usage.completion_tokens, 5)
        begun = [*MESSAGES, {"role": "assistant", "content": "Yes"}]
        continued = answer(begun, extra_body={"continue_final_message": True})
        self.assertEqual(continued.usage.prompt_tokens, answer().usage.prompt_tokens + 3)

    def test_choices_stream_with_their_logprobs(self) -> None:
        server = self.serve(self.model)
        client = self.client(server.url)
        body = {"model": "tiny", "messages": MESSAGES, "logprobs": True, "top_logprobs": 3}
        body |= OPTIONS | {"n": 2}
        whole = client.chat.completions.create(**body)
        self.assert_shape(ChatCompletion, whole)
        chunks = list(client.chat.completions.create(stream=True, **body))
        for chunk in chunks:
            self.assert_shape(ChatCompletionChunk, chunk)
        for index, choice in enumerate(whole.choices):
            expected = self.alone({"messages": MESSAGES} | OPTIONS | {"seed": 3 + index})
            self.assertEqual((choice.index, choice.message.content), (index, expected["text"]))
            parts = [c.choices[0] for c in chunks if c.choices[0].index == index]
            self.assertEqual("".join(p.delta.content or "" for p in parts), expected["text"])
            self.assertTrue(parts[1].logprobs.content)
            streamed = [item for p in parts if p.logprobs for item in p.logprobs.content]
            for ours, its in zip(streamed, choice.logprobs.content, strict=True):
                self.assertEqual((ours.bytes, ours.top_logprobs), (its.bytes, its.top_logprobs))
                self.assertEqual(len(ours.top_logprobs), 3)
                self.assertGreaterEqual(ours.top_logprobs[0].logprob, ours.logprob)
        counts = [len(choice.logprobs.content) for choice in whole.choices]
        self.assertEqual(whole.usage.completion_tokens, sum(counts))

        body |= {"stream": True, "max_tokens": 8}
        key = {"Idempotency-Key": "cut"}
        self.assertEqual(server.event_by_event(body, key), server.stream(body, key))

        text = client.completions.create(model="tiny", prompt="Oak is", logprobs=2, **OPTIONS)
        self.assert_shape(Completion, text)
        scores = text.choices[0].logprobs
        self.assertEqual([len(top) for top in scores.top_logprobs], [2] * len(scores.tokens))

    def test_many_at_once_with_heartbeats(self) -> None:
        url = self.serve(self.model, "--concurrency", 2, "--heartbeat", 0.01, *SLOWLY).url

        async def both_ways(chat: Any, seed: int) -> None:
            options = {"model": "tiny", "messages": MESSAGES} | OPTIONS | {"seed": seed}
            stream = await chat.create(stream=True, **options)
            text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
            self.assertEqual(text, (await chat.create(**options)).choices[0].message.content)

        async def crowd() -> None:
            async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="oak") as client:
                await asyncio.gather(*(both_ways(client.chat.completions, n) for n in range(6)))

        asyncio.run(crowd())

    def test_errors_become_its_exceptions(self) -> None:
        url = self.serve(self.model, "--api-key", "oak", "--context", 64).url
        with self.assertRaises(openai.AuthenticationError):
            self.client(url, "ash").models.list()
        create = self.client(url).chat.completions.create
        with self.assertRaises(openai.NotFoundError) as caught:
            create(model="gpt-4o", messages=MESSAGES)
        self.assertEqual(caught.exception.code, "model_not_found")
        with self.assertRaises(openai.BadRequestError) as caught:
            create(model="tiny", messages=MESSAGES, n=129)
        self.assertEqual(caught.exception.param, "n")
        for stream in (False, True):
            with self.assertRaises(openai.BadRequestError) as caught:
                create(model="tiny", messages=MESSAGES * 3, stream=stream)
            self.assertEqual(caught.exception.code, "context_length_exceeded")

    def test_a_stream_that_fails_raises(self) -> None:
        server = self.serve(self.model, *SLOWLY)
        stream = self.client(server.url).chat.completions.create(
            model="tiny", messages=MESSAGES, stream=True, extra_body={"ignore_eos": True}
        )
        next(stream)
        server.process.terminate()
        with self.assertRaisesRegex(openai.APIError, "shutting down"):
            list(stream)
        self.assertEqual(server.process.wait(), 0)

    def test_its_own_retry_is_not_computed_again(self) -> None:
        """The client sends no key. Here its first connection breaks while the request waits."""
        server = self.serve(self.model, "--concurrency", 1, "--grace", 600, *SLOWLY)
        blocker = self.begin(
            server, ask(max_tokens=None, stream=True), {"Idempotency-Key": "first"}
        )
        next(blocker.events())

        noticed = threading.Event()

        class Link(Proxy):
            def serve(self, client: Any) -> None:
                if self.connections > 1:
                    noticed.wait(PATIENCE)
                super().serve(client)

        def break_the_link_once() -> None:
            server.await_metric("unfinished_requests", 2)
            link.cut()
            server.await_metric("unread_requests", 1)
            noticed.set()
            server.await_metric("retried_total", 1)
            server.send("DELETE", "/v1/requests/first").outcome()

        with Link(server.port) as link, ThreadPoolExecutor() as pool:
            breaker = pool.submit(break_the_link_once)
            create = self.client(f"http://127.0.0.1:{link.port}").chat.completions.create
            create(model="tiny", messages=MESSAGES, max_tokens=5, temperature=1)
            breaker.result()
        self.assertEqual(link.connections, 2)
        self.assertEqual(server.metric("endpoint_requests_total"), 2)

    def test_metrics(self) -> None:
        name = 'a "quoted" \\ name'
        server = self.serve(f"{name}={self.model}")
        answers = [server.answer(ask(seed=seed)) for seed in range(3)]
        server.post(ask(n=0))
        families = list(text_string_to_metric_families(server.metrics()))

        def value(sample_name: str, **labels: str) -> float:
            (found,) = (
                sample.value
                for family in families
                for sample in family.samples
                if sample.name == f"drywood_{sample_name}"
                and labels.items() <= sample.labels.items()
            )
            return found

        self.assertEqual(value("http_responses_total", status="400"), 1)
        self.assertEqual(value("requests_total", model=name, finish="length"), 3)
        self.assertEqual(value("tokens_total", kind="completion"), 120)
        self.assertEqual(value("engine_generated_tokens_total"), 120)
        for phase in ("queue", "io", "prefill", "decode"):
            seconds = sum(answer["drywood"]["ms"][phase] for answer in answers) / 1000
            self.assertAlmostEqual(value("phase_seconds_sum", phase=phase), seconds, places=5)
            self.assertEqual(value("phase_seconds_bucket", phase=phase, le="250"), 3)
        self.assertEqual(value("first_token_seconds_count"), 3)
