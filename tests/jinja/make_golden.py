"""Renders with transformers, and writes language.json and published.json.

Usage: make_golden.py DATA MODEL, the folders that DRYWOOD_TEST_DATA and DRYWOOD_TEST_MODEL name.
Published templates keep their own licences, so only hashes of their output are stored.
"""

import datetime
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jinja2
import transformers
from transformers.utils import chat_template_utils

HERE = Path(__file__).parent
NOW = datetime.datetime(2025, 3, 7, 14, 5, 9)
REFUSALS = (jinja2.TemplateError, ArithmeticError, SyntaxError, TypeError, ValueError)
VARIABLES = {
    "word": "héllo🔥",
    "numbers": [3, 1, 2],
    "table": {"b": 2, "a": 1},
    "people": [{"name": "Ann", "age": 30, "pet": {"kind": "cat"}}, {"name": "Bo", "age": 41}],
}
FILE_TOKENS = {"bos_token": "<BOS>", "eos_token": "<EOS>"}
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Says what it\'s like <outside> in "Zürich" or 東京.',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string"},
                "days": {"type": "array", "items": {"type": "number", "minimum": 1.0}},
            },
            "required": ["city"],
        },
    },
}


def turn(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def conversations() -> list[dict[str, Any]]:
    system = turn("system", "  Réponds en français.\n")
    question = turn("user", "Why does dry wood burn better? 薪 🔥👩‍🚒 e\u0301")
    answer = turn("assistant", "<think>\nWater…\n</think>\n\nIt   wastes\tno heat.\r\n\n ")
    again = turn("user", "\u3000 1234567 ¿Y la leña   verde?\u00a0\n\n")
    arguments = {"city": "東京", "days": [1, 2.5], "exact": True, "unit": None}
    call = {
        "id": "abcdef123",
        "type": "function",
        "function": {"name": "weather", "arguments": arguments},
    }
    asks = turn("assistant", "", tool_calls=[call])
    result = turn("tool", '{"sky": "☀️"}', tool_call_id="abcdef123")
    parts = turn("user", [{"type": "text", "text": " a "}, {"type": "image"}])
    prompt = {"add_generation_prompt": True}
    return [
        {"messages": [question], **prompt},
        {"messages": [system, question], **prompt},
        {"messages": [question, answer, again], **prompt},
        {"messages": [system, question, answer, again, answer], "add_generation_prompt": False},
        {"messages": [question], "enable_thinking": False, **prompt},
        {"messages": [question, again], "enable_thinking": True, **prompt},
        {"messages": [parts], **prompt},
        {"messages": [question], "tools": [TOOL, TOOL], **prompt},
        {"messages": [system, question, asks, result, answer, again], "tools": [TOOL], **prompt},
    ]


def render(source: str, variables: dict[str, Any]) -> str | None:
    defaults = {"tools": None, "documents": None, "add_generation_prompt": False}
    try:
        template = chat_template_utils._compile_jinja_template(source)
        return str(template.render(defaults | variables))
    except REFUSALS:
        return None


def fnv1a(text: str | None) -> str:
    if text is None:
        return "refused"
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return f"{state:016x}"


def apply(tokenizer: Any, conversation: dict[str, Any], tokenize: bool) -> str | None:
    options = {key: value for key, value in conversation.items() if key != "messages"}
    try:
        result = tokenizer.apply_chat_template(
            conversation["messages"], tokenize=tokenize, return_dict=False, **options
        )
    except REFUSALS:
        return None
    return "".join(f"{token} " for token in result) if tokenize else str(result)


def load_folder(folder: Path, model: Path) -> Any:
    """The folder's template and special tokens, on a vocabulary that every folder can use."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        shutil.copy(model / "tokenizer.json", copy)
        for file in ["tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"]:
            if (folder / file).exists():
                shutil.copy(folder / file, copy)
        return transformers.PreTrainedTokenizerFast.from_pretrained(copy)


def write(name: str, head: dict[str, Any], cases: list[Any]) -> None:
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    (HERE / name).write_text(f'{json.dumps(head)[:-1]},\n"cases": [\n{lines}\n]}}\n', "utf-8")


def write_language() -> None:
    lines = (HERE / "language.txt").read_text("utf-8").split("\n")
    sources = [
        line.replace("⏎", "\n").replace("␍", "\r") for line in lines if line and line[0] != "#"
    ]
    cases = [[source, render(source, VARIABLES)] for source in sources]
    write("language.json", {"variables": VARIABLES}, cases)


def write_published(data: Path, model: Path) -> None:
    chats = conversations()
    cases = []
    for path in sorted(data.glob("templates/*.jinja")):
        texts = [render(path.read_text("utf-8"), chat | FILE_TOKENS) for chat in chats]
        cases.append([str(path.relative_to(data)), [fnv1a(text) for text in texts]])
    for folder in sorted(path for path in data.glob("families/*") if path.is_dir()):
        tokenizer = load_folder(folder, model)
        if tokenizer.chat_template:
            hashes = [fnv1a(apply(tokenizer, chat, False)) for chat in chats]
            cases.append([str(folder.relative_to(data)), hashes])
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    head = {
        "conversations": [json.dumps(chat) for chat in chats],
        "model_texts": [fnv1a(apply(tokenizer, chat, False)) for chat in chats],
        "model_ids": [fnv1a(apply(tokenizer, chat, True)) for chat in chats[:4]],
    }
    write("published.json", head, cases)


def main() -> None:
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: NOW)):
        write_language()
        write_published(Path(sys.argv[1]), Path(sys.argv[2]))


if __name__ == "__main__":
    main()
