"""Records the ids that transformers' AutoTokenizer gives for folders, in golden/configs.json.

Usage: make_config_goldens.py DATA, with the folder of DRYWOOD_TEST_DATA. Needs transformers 5.
"""

import json
import lzma
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

Json = dict[str, Any]
GOLDEN = Path(__file__).parent / "golden"
TEXTS = ["the wood", " the  ash\n", "<s>the</s> wood<s>", "the <a> wood<b>the <c><d> <e> wet"]
PAIR = ["The  CAF\u00c9 \u706bwood", "\uff57ood " + "w" * 13]
MESSAGES = [
    {"role": "user", "content": "Name a tree."},
    {"role": "assistant", "content": "Oak"},
    {"role": "user", "content": " And 2 more?\n\nThanks"},
]
# For a family whose own template is missing, or writes today's date.
TEMPLATE = (
    "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


def listed(first: int, *tokens: Json) -> Json:
    return {"added_tokens_decoder": {str(first + i): token for i, token in enumerate(tokens)}}


def small_cases() -> dict[str, tuple[str, Json]]:
    """For each case, an entry of small.json and the files beside its tokenizer.json."""
    llama = {"tokenizer_class": "LlamaTokenizer"}
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": None, "pad_token": None}
    generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
    pieces = "normalized added"  # Its stages are those of Llama 2.
    end = 524  # The size of the tokenizer "bytes".

    def case(base: str, config: Json, model_type: str = "llama", **more: Json) -> tuple[str, Json]:
        files = {"tokenizer_config": config, "config": {"model_type": model_type}} | more
        return base, {name + ".json": content for name, content in files.items()}

    gpt2 = {"tokenizer_class": "GPT2Tokenizer"} | named
    bert = {"unk_token": "<unk>", "cls_token": "<s>", "sep_token": "</s>"}
    typed = {"model_input_names": ["input_ids", "token_type_ids"]}
    return {
        "bert by default": case("cased", bert, "bert"),
        "bert cased": case(
            "uncased", bert | {"do_lower_case": False, "tokenize_chinese_chars": False}, "bert"
        ),
        "bert with accents": case("uncased", bert | {"strip_accents": False}, "bert"),
        "mpnet": case("uncased", {"unk_token": "<unk>"}, "mpnet"),
        "xlm-roberta": case("charsmap", {}, "xlm-roberta"),
        "xlm-roberta for bert": case(
            "one word",
            {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": False},
            "bert",
        ),
        "generic without types": case("uncased", generic, "bert"),
        "generic with types": case("uncased", generic | typed, "bert"),
        "legacy unset": case(pieces, llama),
        "legacy on": case(pieces, llama | {"legacy": True}),
        "legacy off": case(pieces, llama | {"legacy": False}),
        "no prefix space": case(pieces, llama | {"add_prefix_space": False}),
        "mistral keeps its stages": case("no strip", llama | {"legacy": False}, "mistral"),
        "phi3 keeps its stages": case("no strip", llama | {"legacy": False}, "phi3"),
        "no class": case("no strip", {"legacy": False, "add_prefix_space": False}),
        "wrong class": case("bytes", llama | named),
        "bos and eos flags": case("pieces", generic | {"add_bos_token": False}),
        "gpt2 with prefix space": case("bytes", gpt2 | {"add_prefix_space": True}),
        "gpt2 without prefix space": case("prefix space", gpt2),
        "listed": case(
            "bytes",
            generic
            | listed(
                end, {"content": "<a>", "special": True}, {"content": "<b>", "special": False}
            ),
        ),
        "listed with flags": case(
            "bytes",
            generic
            | listed(end, {"content": "<a>", "lstrip": True}, {"content": "<s>", "rstrip": True}),
        ),
        "listed past a gap": case("bytes", generic | listed(end + 5, {"content": "<a>"})),
        "named": case(
            "bytes",
            generic
            | {"pad_token": "<a>", "eos_token": "<b>", "image_token": "<c>"}
            | {"additional_special_tokens": ["<e>", "<d>"]},
        ),
        "older files": case(
            "bytes",
            generic,
            added_tokens={"<b>": end + 1, "<a>": end},
            special_tokens_map={
                "eos_token": "<b>",
                "pad_token": {"content": "<c>", "lstrip": True},
            },
        ),
        "older files beside a new config": case(
            "bytes",
            generic | listed(end, {"content": "<c>"}),
            added_tokens={"<a>": end},
            special_tokens_map={"eos_token": "<b>"},
        ),
    }


def observe(tokenizer: Any) -> Json:
    ids = [tokenizer.encode(text) for text in TEXTS]
    return {"ids": ids, "texts": [tokenizer.decode(one, skip_special_tokens=True) for one in ids]}


def record_small(base: str, files: Json, folder: Path) -> Json:
    variant = json.loads((GOLDEN / "small.json").read_text())[base]
    model = json.loads((GOLDEN / "inputs.json").read_text())[variant["vocabulary"]]
    # Classes that build their own model fail on this comment line.
    if "merges" in model:
        model["merges"] = [one for one in model["merges"] if not str(one).startswith("#version")]
    whole = variant["stages"] | {"model": model | variant["model"]}
    # transformers reads the ids of added tokens, which small.json leaves at 0.
    spellings = [one if isinstance(one, str) else one[0] for one in model["vocab"]]
    ids = model["vocab"] if "merges" in model else {one: id for id, one in enumerate(spellings)}
    ids, size = dict(ids), len(spellings)
    for token in whole["added_tokens"]:
        token["id"] = ids.setdefault(token["content"], size)
        size += token["id"] == size
    for name, content in (files | {"tokenizer.json": whole}).items():
        (folder / name).write_text(json.dumps(content))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    record = {"base": base, "files": files} | observe(tokenizer)
    if "merges" not in model:
        pair = tokenizer(*PAIR)
        types = pair.get("token_type_ids", [0] * len(pair["input_ids"]))
        record["pair"] = [pair["input_ids"], types]
    return record


def record_family(source: Path, folder: Path) -> Json:
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    (folder / "tokenizer.json").write_bytes(
        lzma.decompress((source / "tokenizer.json.xz").read_bytes())
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    own = tokenizer.chat_template is not None and "strftime_now" not in tokenizer.chat_template
    template = None if own else TEMPLATE
    record = observe(tokenizer)
    if tokenizer.eos_token is not None:
        chat = tokenizer.apply_chat_template(
            MESSAGES, chat_template=template, add_generation_prompt=True
        )
        record |= {"own_template": own, "chat": chat["input_ids"]}
    return record


def main() -> None:
    small, families = {}, {}
    for name, (base, files) in small_cases().items():
        with tempfile.TemporaryDirectory() as folder:
            small[name] = record_small(base, files, Path(folder))
    for packed in sorted(Path(sys.argv[1]).glob("families/*/tokenizer.json.xz")):
        with tempfile.TemporaryDirectory() as folder:
            families[packed.parent.name] = record_family(packed.parent, Path(folder))

    def lines(records: Json) -> str:
        return ",\n".join(f"{json.dumps(key)}: {json.dumps(one)}" for key, one in records.items())

    inputs = lines({"texts": TEXTS, "pair": PAIR, "messages": MESSAGES, "template": TEMPLATE})
    (GOLDEN / "configs.json").write_text(
        f'{{{inputs},\n"small": {{\n{lines(small)}}},\n"families": {{\n{lines(families)}}}}}\n'
    )


if __name__ == "__main__":
    main()
