"""Records what the `tokenizers` library does, in golden/.

Usage: make_goldens.py DATA MODEL, with the folders of DRYWOOD_TEST_DATA and DRYWOOD_TEST_MODEL.
Needs `tokenizers<1`.
"""

import json
import lzma
import random
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]
GOLDEN = Path(__file__).parent / "golden"
MARK = "\u2581"

SENTENCES = [
    "",
    " ",
    "Dry wood burns hotter than the wet wood that they're selling; I'LL stack it.",
    "  the start, the  middle and the end  ",
    "caf\u00e9 cafe\u0301 na\u00efve \u212b q\u0307\u0323 \u0958 it'\u017f a\u0301\u1df9",
    "\u5e72\u67f4\u70c8\u706b\u3002\u305f\u304d\u3073 \uc7a5\uc791 \u1100\u1161\u11a8 \uac00\u11a7",
    "\u0434\u0440\u043e\u0432\u0430 \u062d\u0637\u0628 \u0932\u0915\u0921\u093c\u0940",
    "\U0001f525\U0001f525 \U0001f469\u200d\U0001f692 \u2764\ufe0f \U0001f1f3\U0001f1f4",
    "1 22 333 4444 1234567890 3.14 \u0663\u0664 \u00b2\u00bd x86",
    "a\n\nb\r\n \n\tc" + " " * 41 + "d\u00a0\u3000e \u180e\u180e f\x1c\x85\x0b\x00g",
    "if (log--b) { HTTPStack/camelCase(-1); }\n",
    f"{MARK}the{MARK}{MARK}wood <0x41>",
    "<s>the <s> wood</s></s> <|end|>\n  next<|user|> the",
    "<|im_start|>user\nhi<|im_end|>\n<|endoftext|><|eot_id|><bos>[INST] <think>",
    "ash cash ash_ ash. \u00e9ash ash\u0301 the \t<left> <right>\n\n <right><left> <s>>",
]
FRAGMENTS = [
    *["the", "wood", "ash", "e\u0301", "\u00e9", "\u706b", "\U0001f525", "'s", "7", "42", "-", "-"],
    *[" ", " ", " ", "\n", "\t", "\u3000", MARK, "<s>", "</s>", "<s", ">", "<left>", "<right>"],
]


def make_texts() -> list[str]:
    rng = random.Random(1)
    return SENTENCES + ["".join(rng.choices(FRAGMENTS, k=16)) for _ in range(25)]


def checksum(tokenizer: Tokenizer, text: str) -> str:
    """FNV-1a of the record that `observe` in golden_test.cpp makes."""
    special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    tokenizer.encode_special_tokens = True
    plain = tokenizer.encode(text, add_special_tokens=False).ids
    tokenizer.encode_special_tokens = False
    parsed = tokenizer.encode(text, add_special_tokens=True).ids
    arbitrary = [byte + index % 3 * 150 for index, byte in enumerate(text.encode())]
    record = ""
    for ids in (plain, parsed, arbitrary):
        record += "".join(f"{id} " for id in ids)
        # The library's own skipping misses a special token that its normalizer changes.
        for kept in (ids, [id for id in ids if id not in special]):
            record += tokenizer.decode(kept, skip_special_tokens=False) + "|"
    value = 0x811C9DC5
    for byte in record.encode():
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return f"{value:08x}"


def checksums(source: str, texts: list[str]) -> str:
    tokenizer = Tokenizer.from_str(source)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return " ".join(checksum(tokenizer, text) for text in texts)


def train(pre_tokenizer: Any, texts: list[str], **options: Any) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": model["merges"]}


def make_vocabularies(texts: list[str]) -> dict[str, Json]:
    """Trained without splitting, so that merges cross any boundary that a wrong split misses."""
    texts = [text.replace("<", "") for text in texts]
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    of_bytes = train(byte_level, texts, vocab_size=520, initial_alphabet=byte_level.alphabet())
    of_bytes["vocab"]["\u0120burns"] = len(of_bytes["vocab"])  # No merge leads to it.
    of_bytes["merges"] = ["#version: 0.2"] + [" ".join(pair) for pair in of_bytes["merges"]]
    of_pieces = train(
        pre_tokenizers.Metaspace(split=False),
        [text.replace("\n", "") for text in texts],
        vocab_size=450,
        initial_alphabet=sorted(set(f"{MARK}\u00e9\u706bthewodasrnb'-247>")),
        limit_alphabet=20,
        # Without 0xF0, an emoji cannot fall back to bytes.
        special_tokens=["<unk>", "<s>"] + [f"<0x{b:02X}>" for b in range(256) if b != 0xF0],
    )
    of_pieces["merges"].append(of_pieces["merges"][0])
    return {"bytes": of_bytes, "pieces": of_pieces}


def added(content: str, *flags: str) -> Json:
    names = ("special", "normalized", "single_word", "lstrip", "rstrip")
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def sequence(key: str, *steps: Json) -> Json:
    return {"type": "Sequence", key: list(steps)}


def replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"String": pattern}, "content": content}


def byte_level_step(use_regex: bool = False, prefix: bool = False) -> Json:
    flags = {"add_prefix_space": prefix, "trim_offsets": False, "use_regex": use_regex}
    return {"type": "ByteLevel"} | flags


def split(pattern: Json, behavior: str, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def metaspace(scheme: str, cuts: bool) -> Json:
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": cuts}


def added_tokens(*flags: str) -> list[Json]:
    return [
        added("<s>", "special", *flags),
        added("</s>", "special", *flags),
        added("<s>>", *flags),
        added("<left>", "special", "lstrip", *flags),
        added("<right>", "rstrip", *flags),
        added("ash", "single_word", *flags),
        added("cafe\u0301", "normalized"),
        added("\t", *flags),
    ]


def byte_variants() -> dict[str, Json]:
    def after(*steps: Json) -> Json:
        return {"pre_tokenizer": sequence("pretokenizers", *steps, byte_level_step())}

    words = r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|[\s\d]+"
    variants: dict[str, Json] = {
        "bytes": {"pre_tokenizer": byte_level_step(True), "added_tokens": added_tokens()[:3]},
        "prefix space": {"pre_tokenizer": byte_level_step(True, True)},
        "whole words": after(split({"Regex": words}, "Isolated"))
        | {"model": {"ignore_merges": True}, "normalizer": {"type": "NFC"}},
        "each digit": after({"type": "Digits", "individual_digits": True}),
        "digit runs": after({"type": "Digits", "individual_digits": False}),
        "empty matches": after(split({"Regex": r"o*|^t|e$"}, "Isolated")),
        "lookahead": after(split({"Regex": r"(?=[ow])"}, "MergedWithNext")),
    }
    for behavior in ("Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"):
        variants[behavior] = after(split({"String": " "}, behavior))
        variants[f"{behavior} inverted"] = after(split({"Regex": r"[o\s]"}, behavior, True))
    common = {"decoder": byte_level_step(), "added_tokens": added_tokens()}
    return {name: common | variant for name, variant in variants.items()}


def piece_variants() -> dict[str, Json]:
    steps: list[Json] = [replace(MARK, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    prepend = sequence("normalizers", {"type": "Prepend", "prepend": MARK}, replace(" ", MARK))
    around = [{"SpecialToken": {"id": name, "type_id": 0}} for name in ("open", "close")]
    template = {
        "type": "TemplateProcessing",
        "single": [around[0], {"Sequence": {"id": "A", "type_id": 0}}, around[1]],
        "pair": [],
        "special_tokens": {
            "open": {"id": "open", "ids": [1], "tokens": ["<s>"]},
            "close": {"id": "close", "ids": [0, 1], "tokens": ["<unk>", "<s>"]},
        },
    }
    variants: dict[str, Json] = {
        "pieces": {
            "normalizer": prepend,
            "post_processor": sequence("processors", byte_level_step(), template),
        },
        "normalized added": {"normalizer": prepend, "added_tokens": added_tokens("normalized")},
        "no strip": {"normalizer": replace(" ", MARK), "decoder": sequence("decoders", *steps)},
        "first": {"pre_tokenizer": metaspace("first", False)},
        "always": {
            "pre_tokenizer": metaspace("always", True),
            "decoder": metaspace("always", True),
            "model": {"unk_token": "<unk>"},
        },
        "never": {
            "pre_tokenizer": metaspace("never", True),
            "decoder": metaspace("never", True),
            "model": {"unk_token": "<unk>", "fuse_unk": True},
        },
        "bare": {"decoder": None, "model": {}},
    }
    common = {
        "decoder": sequence("decoders", *steps, strip),
        "added_tokens": added_tokens(),
        "model": {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
    }
    return {name: common | variant for name, variant in variants.items()}


def write(name: str, entries: Json) -> None:
    lines = [
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in entries.items()
    ]
    (GOLDEN / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    data, model = (Path(argument) for argument in sys.argv[1:])
    texts = make_texts()
    vocabularies = make_vocabularies(texts)
    small = {}
    for vocabulary, variants in (("bytes", byte_variants()), ("pieces", piece_variants())):
        for name, variant in variants.items():
            settings = {"type": "BPE"} | variant.pop("model", {})
            source = json.dumps(variant | {"model": settings | vocabularies[vocabulary]})
            small[name] = {
                "vocabulary": vocabulary,
                "model": settings,
                "stages": variant,
                "checksums": checksums(source, texts),
            }
    families = {
        file.parent.name: checksums(lzma.decompress(file.read_bytes()).decode(), texts)
        for file in sorted(data.glob("families/*/tokenizer.json.xz"))
    }
    smollm2 = checksums((model / "tokenizer.json").read_text(), texts)
    write("inputs.json", {"texts": texts} | vocabularies)
    write("small.json", small)
    write("published.json", {"smollm2": smollm2, "families": families})


if __name__ == "__main__":
    main()
