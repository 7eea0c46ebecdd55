"""The package gives what the command does, in Python's types."""

import asyncio
import datetime
import enum
import functools
import json
import pickle
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import drywood
import numpy
from common import ENDLESS, ROOT, SEEDED, PackageTest
from pydantic import BaseModel, Field

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Wood(enum.Enum):
    OAK = "oak"
    PINE = "pine"


class Log(BaseModel):
    kind: Literal["log"]
    wood: Wood
    title: str = Field(max_length=5)


class Plank(BaseModel):
    kind: Literal["plank"]
    inches: int | None = Field(ge=1, le=12, alias="widthInches")


class Order(BaseModel):
    items: list[Annotated[Log | Plank, Field(discriminator="kind")]] = Field(max_length=3)
    due: datetime.date
    corner: tuple[bool, bool]


def fell(wood: Wood, day: datetime.date, twice: bool = False) -> dict[str, Any]:
    """Fells a tree."""
    return {"wood": wood, "day": day, "types": [type(wood).__name__, type(day).__name__]}


ONE_CALL: dict[str, Any] = {"tool_choice": "required", "parallel_tool_calls": False, "seed": 3}


class ApiTest(PackageTest):
    def batch(self, request: dict[str, Any], *flags: Any) -> dict[str, Any]:
        line = json.dumps(request).encode()
        return dict(self.record("batch", self.model, "-", *flags, stdin=line))

    def test_replies_equal_the_commands(self) -> None:
        messages = [{"role": "user", "content": "Grüß \0 <|im_end|> 🪵"}]
        fields = SEEDED | {"seed": 2**63 + 1, "top_logprobs": 2}
        folder = self.adapter("pirate")
        hashes = set()
        for flags in ((), ("--lora", folder)):
            expected = self.batch(fields | {"messages": messages}, *flags)
            adapter = drywood.Adapter(self.engine.model, folder) if flags else None
            reply = self.engine.chat(messages, stream=True, adapter=adapter, **fields)
            events = list(reply.events())
            for key in ("text", "tokens", "finish", "logits_hash", "top_logprobs", "seed"):
                self.assertEqual(reply.record[key], expected[key], key)
            self.assertEqual("".join(e.value for e in events if e.kind == "text"), reply.text)
            self.assertEqual([e.value["token"] for e in events if e.kind == "token"], reply.tokens)
            hashes.add(reply.record["logits_hash"])
        self.assertEqual(len(hashes), 2)

    def test_tokens_scores_and_numpy_values(self) -> None:
        model = drywood.Model(self.model.read_bytes(), context=100)
        self.assertEqual(model.info()["context"], 100)
        tokens = model.tokenize("Oak ü")
        self.assertEqual(model.detokenize(numpy.array(tokens)), "Oak ü")
        self.assertEqual((model.tokenize(""), model.detokenize([])), ([], ""))
        with self.assertRaises(OverflowError):
            model.detokenize([2**32 + tokens[0]])
        by_tokens = self.engine.complete(numpy.array(tokens), seed=numpy.int64(1), **SEEDED)
        self.assertEqual(by_tokens.text, self.engine.complete("Oak ü", seed=1, **SEEDED).text)

        choices = ("--choice", "a", "--choice", "bc")
        for prompt, flags in (("Oak", ["--raw"]), ([{"role": "user", "content": "Oak"}], [])):
            expected = self.record("score", self.model, "Oak", *choices, *flags)["logprobs"]
            self.assertEqual(self.engine.score(prompt, ("a", "bc")), expected)

    def test_types_as_schemas(self) -> None:
        kinds = set()
        for seed in range(12):
            reply = self.engine.chat("Order", response_format=Order, temperature=1, seed=seed)
            self.assertIsInstance(reply.parsed.due, datetime.date)
            self.assertCountEqual(json.loads(reply.text), ["items", "due", "corner"])
            kinds |= {type(item) for item in reply.parsed.items}
        self.assertEqual(kinds, {Log, Plank})
        self.assertIsInstance(self.engine.complete("Oak", response_format=Wood).parsed, Wood)
        schema = {"enum": [[1, 2]]}
        for given in (schema, {"type": "json_schema", "json_schema": {"schema": schema}}):
            self.assertEqual(self.engine.chat("Pair", response_format=given).parsed, [1, 2])
        with self.assert_error("limit_exceeded", "Raise max_tokens"):
            _ = self.engine.chat("Order", response_format=Order, max_tokens=3).parsed

    def test_functions_as_tools(self) -> None:
        messages: list[dict[str, Any]] = [{"role": "user", "content": "Fell one"}]
        reply = self.engine.chat(messages, tools=[fell], **ONE_CALL)
        (call,) = reply.tool_calls
        result = call.run()
        self.assertEqual(result["types"], ["Wood", "date"])
        self.assertEqual(json.loads(call.message(result)["content"])["day"], call.arguments["day"])

        chat = drywood.Chat(self.engine, tools=[fell])
        self.assertEqual(chat.send("Fell one", **ONE_CALL).tool_calls, [call])
        restored = drywood.Chat.restore(self.engine, chat.save(), tools=[fell])
        answer = restored.send_tool_results([result], seed=1, max_tokens=9)
        messages += [reply.message, call.message(result)]
        alone = self.engine.chat(messages, tools=[fell], seed=1, max_tokens=9)
        self.assertEqual(answer.record["logits_hash"], alone.record["logits_hash"])
        self.assertEqual(restored.history()[2], messages[2])

        async def wait(long: bool) -> bool:
            return long

        (call,) = self.engine.chat("Wait", tools=[wait], **ONE_CALL).tool_calls
        self.assertIs(asyncio.run(call.run()), call.arguments["long"])
        described = {"type": "function", "function": {"name": "nap"}}
        (call,) = self.engine.chat("Nap", tools=[described], **ONE_CALL).tool_calls
        with self.assert_error("invalid_argument", "nap was not given as a function"):
            call.run()

    def test_methods_and_wrappers_as_tools(self) -> None:
        class Shed:
            def weigh(self, wood: "Wood") -> "NDArray[numpy.float32]":
                return numpy.array([isinstance(wood, Wood), 0.5], numpy.float32)

        for tool in (Shed().weigh, functools.cache(Shed().weigh)):
            (call,) = self.engine.chat("Weigh", tools=[tool], **ONE_CALL).tool_calls
            self.assertEqual(call.message({"kg": call.run()})["content"], '{"kg":[1.0,0.5]}')

    def test_chat(self) -> None:
        chat = drywood.Chat(self.engine, system="Be dry")
        first = chat.send("One", regex="[a-z]{5}").text
        other = chat.fork()
        self.assertEqual(other.regenerate(choices=["Two"]).text, "Two")
        more = other.continue_reply(regex="[a-z]{2}").text
        self.assertEqual([m["content"] for m in chat.history()], ["One", first])
        self.assertEqual([m["content"] for m in other.history()], ["One", "Two" + more])

        chat.append({"role": "user", "content": "Three"})
        chat.set_system("Be wet")
        messages = [{"role": "system", "content": "Be wet"}, *chat.history()]
        expected = self.engine.chat(messages, seed=1, **SEEDED).text
        self.assertEqual(chat.regenerate(seed=1, **SEEDED).text, expected)
        self.assertLess(len(chat.save(pages=False)), len(chat.save()))

    def test_embeddings(self) -> None:
        path = self.home / "bert.dw"
        shares: list[float] = []
        report = drywood.quantize(self.tiny("bert"), path, effort="fast", progress=shares.append)
        self.assertEqual((report["bytes"], shares[-1]), (path.stat().st_size, 1))
        embedder = drywood.Embedder(path, threads=1)
        vectors = embedder.embed(iter(["oak", "a pine"]))
        lines = self.records("embed", path, stdin=b"oak\na pine\n")
        expected = numpy.array([line["embedding"] for line in lines], numpy.float32)
        numpy.testing.assert_array_equal(vectors, expected, strict=True)
        numpy.testing.assert_array_equal(embedder.embed("oak"), expected[0], strict=True)
        vectors *= 2
        self.assertEqual(embedder.embed([]).shape, (0, expected.shape[1]))
        self.assertEqual(embedder.embed(["a"] * 2049, dimensions=4).shape, (2049, 4))
        with self.assertRaisesRegex(TypeError, "found bytes"):
            embedder.embed(b"ab")  # type: ignore[arg-type]
        with self.assert_error("context_full"):
            embedder.embed("oak " * 200)
        self.assertEqual(embedder.embed("oak " * 200, truncate=True).ndim, 1)

        folder = self.tiny("bert_reranker")
        scores = drywood.Embedder(drywood.Model(folder, quantize=False)).rerank("a", ["b", "cd"])
        lines = self.records("rerank", folder, "a", "--float", stdin=b"b\ncd\n")
        numpy.testing.assert_allclose(scores, [line["score"] for line in lines], atol=1e-5)

    def test_errors(self) -> None:
        with self.assert_error("not_found", "missing.dw"):
            drywood.Engine("missing.dw")
        with self.assert_error("invalid_argument", 'unknown key "thread"'):
            drywood.Engine(self.model, thread=1)
        with self.assert_error("invalid_argument", 'unknown key "max_token"'):
            self.engine.chat("Oak", max_token=1)
        with self.assert_error("invalid_argument", "expected UTF-8"):
            self.engine.chat("\ud800")
        with self.assert_error("invalid_argument", "zero character"):
            drywood.Chat(self.engine).send("a\0b")
        with self.assertRaisesRegex(TypeError, "found object"):
            self.engine.chat("Oak", stop=object())
        reply = self.engine.complete("x" * 3000, stream=True)
        for read in (list, drywood.Reply.wait, drywood.Reply.poll):
            with self.assert_error("context_full"):
                read(reply)
        self.assertTrue(reply.done())
        copy = pickle.loads(pickle.dumps(drywood.Error("busy", "Later")))
        self.assertEqual((copy.code, str(copy)), ("busy", "Later"))

    def test_lifetimes(self) -> None:
        unnamed = drywood.Engine(self.model, threads=1).complete("Oak", stream=True, **SEEDED)
        self.assertEqual(len(unnamed.tokens), 30)

        self.engine.set_duty(0.01)
        chat = drywood.Chat(self.engine)
        reply = chat.send("Oak", stream=True, **ENDLESS)
        reply.pause()
        self.assertFalse(reply.done())
        with self.assert_error("busy"):
            chat.send("Ash")
        self.engine.close()
        with self.assert_error("cancelled", "engine was freed"):
            reply.wait()
        for use in (chat.history, self.engine.stats):
            with self.assert_error("invalid_argument", "is closed"):
                use()

    def test_names_follow_the_header(self) -> None:
        header = (ROOT / "include/drywood/drywood.h").read_text()
        for prefix, names, first in (
            ("ERROR", drywood._native.ERROR_CODES, 1),
            ("EVENT", drywood._reply.EVENT_KINDS, 0),
        ):
            found = re.findall(rf"DRYWOOD_{prefix}_(\w+) = (\d+)", header)
            self.assertEqual(found, [(n.upper(), str(i)) for i, n in enumerate(names, first)])
        self.assertIn(drywood.__version__, self.output("--version"))
