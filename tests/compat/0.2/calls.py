"""A Python host that makes the package's documented calls, and prints what they give.

Usage: calls.py RELEASE_FOLDER [write]    With `write`, it first saves the chat that it restores.
"""

import asyncio
import sys
from pathlib import Path
from typing import Literal

import drywood
from pydantic import BaseModel

folder = Path(sys.argv[1])
engine = drywood.Engine(folder / "tiny.dw", threads=1)


class Order(BaseModel):
    wood: Literal["oak", "pine"]


def stock(wood: Literal["oak", "pine"]) -> int:
    """How many logs of this wood are in the shed."""
    return len(wood)


async def awaited() -> list[int]:
    return (await engine.chat("Elm", stream=True, seed=1, max_tokens=8)).tokens


print(engine.chat([{"role": "user", "content": "Oak"}], seed=1, max_tokens=8).tokens)
print(ascii("".join(engine.complete("Ash", stream=True, seed=1, max_tokens=8))))
print(asyncio.run(awaited()))
print(engine.chat("Order", response_format=Order, seed=1).parsed.wood)
print([round(score, 3) for score in engine.score("Oak is a", [" tree", " fish"])])
print(engine.model.detokenize(engine.model.tokenize("Dry wood")))
try:
    engine.chat("Oak", temperature=-1)
except drywood.Error as error:
    print(error.code)

if sys.argv[2:] == ["write"]:
    chat = drywood.Chat(engine, system="You sell firewood.", tools=[stock])
    asked = chat.send("Any oak?", tool_choice="required", parallel_tool_calls=False, seed=1)
    results = [call.run() for call in asked.tool_calls]
    chat.send_tool_results(results, tool_choice="none", seed=1, max_tokens=8)
    (folder / "saved/tool_chat").write_bytes(chat.save(pages=False))
chat = drywood.Chat.restore(engine, (folder / "saved/tool_chat").read_bytes(), tools=[stock])
print([message["role"] for message in chat.history()])
print(chat.send("And pine?", tool_choice="none", seed=1, max_tokens=8).tokens)

with drywood.Engine(drywood.Model(folder / "default.dw", verify=True), threads=1) as default:
    print(default.chat("Oak", seed=1, max_tokens=40).tokens)
with drywood.Embedder(folder / "embedder.dw", threads=1) as embedder:
    print(embedder.embed(["oak", "a pine"])[:, :4].tobytes().hex())
