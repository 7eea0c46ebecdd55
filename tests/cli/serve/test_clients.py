"""OpenAI's and Anthropic's clients finish tasks with a real model, and validate what they read."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import anthropic
import openai
import pydantic
from harness import DRYWOOD
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from serving import LAMP, TOOL_TEMPLATE, ServerTest

WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "The name of the city"}},
        "required": ["city"],
    },
}
QUESTION = "What is the weather in Oslo?"
FORECAST = '{"temperature": "17 degrees", "sky": "rain"}'
PERSON = "Extract the name and age as JSON: Ingrid is 34 years old."


class Person(pydantic.BaseModel):
    name: str
    age: int


def validate(kind: Any, value: pydantic.BaseModel) -> None:
    """The clients do not validate what they read, but their types can."""
    pydantic.TypeAdapter(kind).validate_python(value.model_dump(exclude_unset=True))


def for_anthropic(function: dict[str, Any]) -> Any:
    return {key: function[key] for key in ("name", "description")} | {
        "input_schema": function["parameters"]
    }


class ClientTest(ServerTest):
    def clients(self, *arguments: Any) -> tuple[openai.OpenAI, anthropic.Anthropic]:
        url = self.serve(*arguments).url
        theirs = (
            openai.OpenAI(base_url=f"{url}/v1", api_key="oak"),
            anthropic.Anthropic(base_url=url, api_key="oak"),
        )
        for client in theirs:
            self.addCleanup(client.close)
        return theirs


class GraniteTest(ClientTest):
    """Has the model that DRYWOOD_TEST_TOOL_MODEL names as `model`, under the name "granite"."""

    @classmethod
    def setUpClass(cls) -> None:
        if not (source := os.environ.get("DRYWOOD_TEST_TOOL_MODEL")):
            raise unittest.SkipTest("DRYWOOD_TEST_TOOL_MODEL is not set")
        cls.context, cls.model = 4096, Path(source)
        if cls.model.is_dir():
            cls.model = Path(tempfile.mkdtemp(prefix="drywood-clients-")) / "granite.dw"
            cls.addClassCleanup(shutil.rmtree, cls.model.parent)
            command = [DRYWOOD, "quantize", source, cls.model, "--effort", "fast", "--bits", "8"]
            subprocess.run(command, check=True, capture_output=True)

    def granite(self) -> str:
        return f"granite={self.model}"


class Tasks(GraniteTest):
    def test_openai_parse(self) -> None:
        client, _ = self.clients(self.granite())
        messages = [{"role": "user", "content": PERSON}]
        chat = client.chat.completions.parse(
            model="granite", messages=messages, response_format=Person
        )
        self.assertEqual(chat.choices[0].message.parsed, Person(name="Ingrid", age=34))
        response = client.responses.parse(model="granite", input=PERSON, text_format=Person)
        self.assertEqual(response.output_parsed, Person(name="Ingrid", age=34))

    def test_openai_streamed_tool_loop(self) -> None:
        client, _ = self.clients(self.granite())
        messages: list[Any] = []
        known = 0
        for city in ("Oslo", "Rome", "Lima"):
            messages.append({"role": "user", "content": f"What is the weather in {city}?"})
            for finish in ("tool_calls", "stop"):
                with client.chat.completions.stream(
                    model="granite",
                    messages=messages,
                    tools=[{"type": "function", "function": WEATHER}],
                    stream_options={"include_usage": True},
                ) as stream:
                    for event in stream:
                        if event.type == "chunk":
                            validate(ChatCompletionChunk, event.chunk)
                    answer = stream.get_final_completion()
                # All that the model has seen or written is cached.
                self.assertEqual(answer.usage.prompt_tokens_details.cached_tokens, known)
                known = answer.usage.total_tokens
                self.assertEqual(answer.choices[0].finish_reason, finish)
                messages.append(message := answer.choices[0].message)
                for call in message.tool_calls or []:
                    self.assertEqual(json.loads(call.function.arguments), {"city": city})
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": FORECAST})
            self.assertIn("17", messages[-1].content)

    def test_openai_responses(self) -> None:
        client, _ = self.clients(self.granite())
        asked = {"model": "granite", "tools": [WEATHER | {"type": "function"}]}
        items: list[Any] = [{"role": "user", "content": QUESTION}]
        (call,) = client.responses.create(input=items, **asked).output
        self.assertEqual((call.name, json.loads(call.arguments)), ("get_weather", {"city": "Oslo"}))
        items += [
            call,
            {"type": "function_call_output", "call_id": call.call_id, "output": FORECAST},
        ]
        with client.responses.stream(input=items, **asked) as stream:
            self.assertIn("17", stream.get_final_response().output_text)

    def test_anthropic(self) -> None:
        _, client = self.clients(self.granite())
        messages: list[Any] = [{"role": "user", "content": QUESTION}]
        asked = {"model": "granite", "tools": [for_anthropic(WEATHER)], "messages": messages}
        with client.messages.stream(max_tokens=200, **asked) as stream:
            answer = stream.get_final_message()
        (call,) = answer.content
        self.assertEqual((answer.stop_reason, call.input), ("tool_use", {"city": "Oslo"}))
        self.assertEqual(
            client.messages.count_tokens(**asked).input_tokens, answer.usage.input_tokens
        )
        result = {"type": "tool_result", "tool_use_id": call.id, "content": FORECAST}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
        self.assertIn("17", client.messages.create(max_tokens=200, **asked).content[0].text)

        messages[:] = [
            {"role": "user", "content": "Count to five."},
            {"role": "assistant", "content": "1, 2,"},
        ]
        answer = client.messages.create(
            model="granite", max_tokens=20, messages=messages, stop_sequences=["5"]
        )
        self.assertEqual((answer.content[0].text, answer.stop_sequence), (" 3, 4, ", "5"))

    def test_the_example_agent(self) -> None:
        command = [os.environ["DRYWOOD_TOOL_AGENT"], self.model, "How many swords are in stock?"]
        self.assertIn(b"3", subprocess.run(command, check=True, capture_output=True).stdout)


class Shapes(ClientTest):
    """The tiny model has reasoning, which Granite lacks."""

    def test_responses(self) -> None:
        client, _ = self.clients(
            self.model, "--chat-template", TOOL_TEMPLATE, "--reasoning-budget", 6
        )
        for more in (
            {"tools": [LAMP | {"type": "function", "strict": True}], "tool_choice": "required"},
            {},
        ):
            asked = {
                "model": "tiny",
                "input": "Light!",
                "max_output_tokens": 300,
                "temperature": 0,
            } | more
            whole = client.responses.create(**asked)
            validate(Response, whole)
            self.assertEqual(
                [item.type for item in whole.output[:2]],
                ["reasoning", "function_call" if more else "message"],
            )
            events = list(client.responses.create(stream=True, **asked))
            for number, event in enumerate(events):
                validate(ResponseStreamEvent, event)
                self.assertEqual(event.sequence_number, number)
            done = [event.item for event in events if event.type == "response.output_item.done"]
            self.assertEqual(done, events[-1].response.output)
            self.assertEqual(
                *(
                    [item.model_dump(exclude={"id"}) for item in items]
                    for items in (done, whole.output)
                )
            )

    def test_messages(self) -> None:
        _, client = self.clients(self.model, "--chat-template", TOOL_TEMPLATE)
        asked = {
            "model": "tiny",
            "messages": [{"role": "user", "content": "Light!"}],
            "max_tokens": 300,
        }
        asked |= {"tools": [for_anthropic(LAMP)], "tool_choice": {"type": "tool", "name": "lamp"}}
        self.assertEqual(
            [block.type for block in client.messages.create(**asked).content], ["tool_use"]
        )
        asked["thinking"] = {"type": "enabled", "budget_tokens": 6}
        whole = client.messages.create(**asked)
        validate(anthropic.types.Message, whole)
        self.assertEqual([block.type for block in whole.content], ["thinking", "tool_use"])
        for event in client.messages.create(stream=True, **asked):
            validate(anthropic.types.RawMessageStreamEvent, event)
        with client.messages.stream(**asked) as stream:
            streamed = stream.get_final_message().content
        self.assertEqual(
            (streamed[0].thinking, streamed[1].input),
            (whole.content[0].thinking, whole.content[1].input),
        )
        with self.assertRaisesRegex(anthropic.NotFoundError, "no model"):
            client.messages.create(**asked | {"model": "ash"})
