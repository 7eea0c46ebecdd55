"""Writes golden.json: a recorded reply in each syntax, and what transformers reads in it.

Usage: make_golden.py DATA    (the folder that DRYWOOD_TEST_DATA names; needs transformers)

Where a published template writes calls, the reply is what it renders for an assistant's turn. The
other replies are written here. A prompt is kept only as its CRC-32, since its text is not ours.
"""

import json
import sys
import zlib
from pathlib import Path
from typing import Any

from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS
from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_template_utils import render_jinja_template

STRING = {"type": "string", "description": "."}
SAVE = {
    "text": STRING,
    "code": STRING,
    "count": {"type": "integer", "description": "."},
    "done": {"type": "boolean", "description": "."},
    "tags": {"type": "array", "description": ".", "items": {"type": "string"}},
    "where": {"type": "object", "description": ".", "properties": {"x": {"type": "number"}}},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Keeps a note",
            "parameters": {"type": "object", "properties": properties, "required": required},
        },
    }
    for name, properties, required in (("save", SAVE, ["text"]), ("save_all", {"a": STRING}, []))
]
# The keys are sorted, since Gemma's template sorts them.
ARGUMENTS = {
    "code": "007",
    "count": -12,
    "done": True,
    "tags": ["a]", "ö"],
    "text": 'Øl 🔥 "x" \\ }]\nend)',
    "where": {"x": 1.5},
}
CALLS = [{"name": "save", "arguments": ARGUMENTS}, {"name": "save_all", "arguments": {}}]
REASONING = "It is dry.\nSo: a < b"
USER = {"role": "user", "content": "Keep this."}
# What `make_call_id` gives for 0 and 1. Mistral's markup holds them.
IDS = ["zaTM0RIkp", "MYTXx2ox5"]

Spec = dict[str, Any]


def theirs(model_type: str) -> Spec:
    return next(dict(v) for k, v in _RESPONSE_TEMPLATE_FALLBACKS.items() if model_type in k)


def ours(calls: Spec, think: tuple[str, str] | None = None) -> Spec:
    """For the families of which transformers has no description."""
    fields = {"tool_calls": calls, "content": {"close": "<EOS>", "content": "text"}}
    if think:
        fields["reasoning_content"] = {"open": think[0], "close": think[1], "content": "text"}
    return {"start_anchor": "<START>", "fields": fields}


def listed(start: str, end: str, parser: str = "json") -> Spec:
    return {"open": start, "close": end, "content": parser}


def named(start: str, end: str, function: str = "{name}") -> Spec:
    shape = {"name": function, "arguments": "{content}"}
    return {"open_pattern": start, "close_pattern": end, "repeats": True, "content": "json"} | {
        "transform": shape
    }


THINK = ("<think>", "</think>")
LLAMA = ours(named(r'\{"name": "(?P<name>\w+)", "parameters": ', r"\}(?=<EOS>)"))
LFM = ours(listed("<|tool_call_start|>", "<|tool_call_end|>", "python-call-list"), THINK)
MISTRAL = ours(
    named(r"\[TOOL_CALLS\](?P<name>\w+)(?:\[CALL_ID\]\w+)?\[ARGS\]", r"(?=\[TOOL_CALLS\]|<EOS>)"),
    ("[THINK]", "[/THINK]"),
)
HARMONY = ours(
    named(r"(?:<\|channel\|>commentary)? to=functions\.(?P<name>\w+).*?<\|message\|>", "<EOS>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
)
HERMES = "\n".join(
    f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in CALLS
)
LIST = json.dumps(CALLS, ensure_ascii=False)
PLAIN = json.dumps(ARGUMENTS, ensure_ascii=False)


def python_calls(quote: Any) -> str:
    written = ", ".join(f"{key}={quote(value)}" for key, value in ARGUMENTS.items())
    return f"<|tool_call_start|>[save({written}), save_all()]<|tool_call_end|>"


def single(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict) else repr(value)


def double(value: Any) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)


NEW = "newer-families/"
# The syntax, its reasoning's opening, the template, where the reply ends, and the oracle.
RENDERED = [
    ("hermes", "", "templates/qwen2.5.jinja", "<|im_end|>", theirs("qwen2")),
    ("hermes", "<think>", "templates/qwen3.jinja", "<|im_end|>", theirs("qwen3")),
    ("qwen-xml", "<think>", NEW + "qwen3.5-27b/chat_template.jinja", "<|im_end|>", theirs("qwen3_5")),
    ("qwen-xml", "<think>", NEW + "nemotron-3-nano-30b-a3b/chat_template.jinja", "<|im_end|>", theirs("qwen3_5")),
    ("llama-3", "", "templates/llama-3.1.jinja", "<|eot_id|>", LLAMA),
    ("llama-3", "", "templates/llama-3.2.jinja", "<|eot_id|>", LLAMA),
    ("mistral-list", "", "templates/mistral-nemo.jinja", "</s>", ours(listed("[TOOL_CALLS]", "<EOS>"))),
    ("gemma-4", "<|channel>thought", NEW + "gemma-4-e2b-it/chat_template.jinja", "<|tool_response>", theirs("gemma4")),
    ("gpt-oss", "<|channel|>analysis<|message|>", NEW + "gpt-oss-20b/chat_template.jinja", "<|call|>", HARMONY),
]  # fmt: skip
# The same with the reply itself in place of its end. The template is empty if the data has none.
WRITTEN = [
    ("hermes", "<think>", "templates/smollm3.jinja", f"<think>\n{REASONING}\n</think>\n{HERMES}", theirs("qwen3")),
    ("generic", "", "templates/gemma-3.jinja", f"I will.\n{HERMES}", theirs("qwen2")),
    ("mistral", "[THINK]", NEW + "ministral-3-3b/chat_template.jinja",
     f"[THINK]{REASONING}[/THINK][TOOL_CALLS]save[ARGS]{PLAIN}[TOOL_CALLS]save_all[ARGS]{{}}", MISTRAL),
    ("mistral-ids", "", "",
     f"[TOOL_CALLS]save[CALL_ID]{IDS[0]}[ARGS]{PLAIN}[TOOL_CALLS]save_all[CALL_ID]{IDS[1]}[ARGS]{{}}", MISTRAL),
    ("granite-3", "", "", f"<|tool_call|>{LIST}", ours(listed("<|tool_call|>", "<EOS>"))),
    ("phi-4", "", "templates/phi-4-mini.jinja", f"<|tool_call|>{LIST}<|/tool_call|>",
     ours(listed("<|tool_call|>", "<|/tool_call|>"))),
    ("phi-4", "", "", f"functools{LIST}", ours(listed("functools", "<EOS>"))),
    ("lfm2", "", "templates/lfm2.jinja", python_calls(double), LFM),
    ("lfm2.5", "<think>", NEW + "lfm2-1.2b/chat_template.lfm2.5.jinja",
     f"<think>{REASONING}</think>{python_calls(single)}", LFM),
    ("gpt-oss", "<|channel|>analysis<|message|>", "",
     "<|channel|>commentary to=functions.save <|constrain|>json<|message|>"
     + json.dumps(ARGUMENTS, ensure_ascii=False, indent=2), HARMONY),
]  # fmt: skip


def render(template: str, messages: list[Any]) -> str:
    variables = {"bos_token": "<s>", "eos_token": "</s>", "date_string": "1 May"}
    rendered, _ = render_jinja_template(
        [messages], tools=TOOLS, chat_template=template, add_generation_prompt=True, **variables
    )
    return str(rendered[0])


def exchange(syntax: str, reasons: bool) -> list[Any]:
    calls = CALLS[:1] if syntax in ("llama-3", "gpt-oss") else CALLS
    content = "I will." if syntax in ("hermes", "qwen-xml") else ""
    answer: dict[str, Any] = {"role": "assistant", "content": content, "tool_calls": []}
    if reasons:
        answer |= {"reasoning_content": REASONING, "thinking": REASONING}
    results = []
    for call, name in zip(calls, IDS, strict=False):
        answer["tool_calls"].append({"id": name, "type": "function", "function": call})
        results.append({"role": "tool", "content": "Kept.", "tool_call_id": name})
    return [USER, answer, *results]


def read(syntax: str, opening: str, template: str, reply: str, spec: Spec, prompt: str = "") -> Any:
    own = spec["start_anchor"] == "<START>"
    end = "<EOS>" if own else "<turn|>" if syntax == "gemma-4" else "<|im_end|>"
    prefix = "" if own else prompt
    message = parse_response(reply + end, spec, prefix=prefix, tools=TOOLS)
    calls = [call.get("function", call) for call in message["tool_calls"]]
    return {
        "syntax": syntax,
        "reasoning_open": opening,
        "template": template,
        "opened": prompt.endswith("<think>\n"),
        "reply": reply,
        "reasoning": message.get("reasoning_content", ""),
        "text": message.get("content", ""),
        "calls": [{"name": call["name"], "arguments": call["arguments"]} for call in calls],
    }


def main() -> None:
    cases = []
    for syntax, opening, name, end, spec in RENDERED:
        # A fixed date stands in for today's, which gpt-oss writes.
        source = (Path(sys.argv[1]) / name).read_text(encoding="utf-8")
        template = source.replace('strftime_now("%Y-%m-%d")', '"DATE"')
        prompt, whole = render(template, [USER]), render(template, exchange(syntax, bool(opening)))
        assert whole.startswith(prompt), name
        reply = whole[len(prompt) :].partition(end)[0]
        case = read(syntax, opening, name, reply, spec, prompt)
        cases.append(case | {"crc": zlib.crc32(whole.encode())})
    cases += [read(*row) for row in WRITTEN]
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    text = f'{{"tools": {json.dumps(TOOLS)},\n"cases": [\n{lines}]}}\n'
    Path(__file__).with_name("golden.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
