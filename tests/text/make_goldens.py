"""Records what the `tokenizers` library does, in golden/.

Usage: make_goldens.py DATA MODEL, with the folders of DRYWOOD_TEST_DATA and DRYWOOD_TEST_MODEL.
Needs `tokenizers<1`.
"""

import base64
import json
import lzma
import random
import struct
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


# For the stages of encoders. The last has characters that the library's Unicode versions treat
# differently from later ones.
ENCODER_TEXTS = [
    "WOOD \u0130 \u039f\u03a3 \u01c5 \u00c9the \uff57ood \ufb01 \ufdfa \u00a8 \u2460",
    "a\ufffdb\u200bc\u00add\ue000e\u0378f \u00bfthe? \u20ac$+ \U0002b820\U0002b920a",
    "w" * 12 + " " + "w" * 13 + " " + "\u00e9" * 12 + " " + "w" * 101,
    "\uff57\u0301 \uff57\u0301\u0301 e\u0301\u0301 \r\n\r \u200b\u200b the\u0903",
    "a\u1734a\u166da\U000111c9a\u1885a\u2e43a\u08e2a\u1cf2a\u1abfa\u32ffa\u08d4a\ua7cb",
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


def subword_vocabularies(texts: list[str]) -> dict[str, Json]:
    """Stretches of the texts. Unigram's scores are few and exact, so that many paths tie."""
    rng = random.Random(2)
    joined = " ".join(texts).replace("<", "").replace("\U0001f525", "")
    words = joined.lower().split()
    pieces = set("abcdefghiklmnorstuwD.,'-\u0301\u0307\u00e9\u706b\u03c3\u0264\u1734\u1100\u11611")
    while len(pieces) < 140:
        word = rng.choice(words)
        start = rng.randrange(len(word))
        pieces.add(word[start : start + rng.randint(1, 4)])
    ordered = sorted(pieces | {"the", "wood", "ww"})
    inner = ["##" + piece for piece in ordered if len(piece) == 1 or rng.random() < 0.5]
    word_pieces = ["<unk>", "<s>", "</s>", "n't", "'s", *ordered, *inner]
    opening = [MARK + piece for piece in ordered if rng.random() < 0.4]
    of_bytes = [f"<0x{byte:02X}>" for byte in range(0x80, 0xE4)]
    scored = ["!", "?", ";", "<unk>", MARK, *ordered, *opening, *of_bytes, "the"]
    return {
        "word pieces": {"vocab": {one: id for id, one in enumerate(dict.fromkeys(word_pieces))}},
        "scored": {"vocab": [[one, -rng.randint(1, 4) / 2] for one in scored]},
    }


def charsmap(rules: dict[str, str]) -> Json:
    """A Precompiled step, for rules that fit one block of the double array."""
    units = [0] * 256
    taken, bases, replacements = {0}, {0}, bytearray()

    def place(node: int, below: dict[bytes, str]) -> None:
        labels = sorted({key[0] if key else 0 for key in below})
        free = (b for b in range(256) if b not in bases and all(b ^ x not in taken for x in labels))
        base = next(free)
        bases.add(base)
        taken.update(base ^ label for label in labels)
        units[node] |= (node ^ base) << 10 | (b"" in below) << 8
        for label in labels:
            if label == 0:
                units[base] = 1 << 31 | len(replacements)
                replacements.extend(below[b""].encode() + b"\0")
            else:
                units[base ^ label] = label
                rest = {key[1:]: to for key, to in below.items() if key[:1] == bytes([label])}
                place(base ^ label, rest)

    place(0, {key.encode(): to for key, to in rules.items()})
    blob = struct.pack("<257I", 1024, *units) + replacements
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(blob).decode()}


def encoder_variants() -> dict[str, dict[str, Json]]:
    def plain(*types: str) -> list[Json]:
        return [{"type": name} for name in types]

    def normalizers(*steps: Json) -> Json:
        return {"normalizer": sequence("normalizers", *steps)}

    def bert(clean: bool, chinese: bool, accents: bool | None, lower: bool) -> Json:
        flags = {"clean_text": clean, "handle_chinese_chars": chinese, "lowercase": lower}
        return {"normalizer": {"type": "BertNormalizer", "strip_accents": accents} | flags}

    def items(*parts: tuple[str, int]) -> list[Json]:
        return [
            {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": type_id}}
            for name, type_id in parts
        ]

    ends = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    template = {
        "type": "TemplateProcessing",
        "single": items(("A", 1), ("end", 2)),
        "pair": items(("B", 1), ("end", 0), ("A", 0), ("end", 2)),
        "special_tokens": {"end": {"id": "end", "ids": [2, 1], "tokens": ["?", "!"]}},
    }
    greedy = {"type": "WordPiece", "unk_token": "<unk>", "continuing_subword_prefix": "##"}
    word_pieces = {
        "added_tokens": [
            added("<s>", "special"),
            added("</s>", "special"),
            added("ash", "normalized"),
        ],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": greedy | {"max_input_chars_per_word": 12},
    }
    scored = {
        "added_tokens": added_tokens()[:4],
        "pre_tokenizer": sequence(
            "pretokenizers", *plain("WhitespaceSplit"), metaspace("always", True)
        ),
        "decoder": metaspace("always", True),
        "model": {"type": "Unigram", "unk_id": 3},
    }
    rules = {"\uff57": "w", "e\u0301": "\u00e9", "\ufb01": "fi", "\u200b": "", "\r": "a", "\n": " "}
    spaces = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    roberta = {"type": "RobertaProcessing", "trim_offsets": True, "add_prefix_space": False}
    of_word_pieces: dict[str, Json] = {
        "uncased": bert(True, True, None, True)
        | {"post_processor": {"type": "BertProcessing"} | ends},
        "cased": bert(True, False, None, False) | {"post_processor": roberta | ends},
        "accents kept": bert(False, True, False, True) | {"pre_tokenizer": {"type": "Whitespace"}},
        "no subword prefix": normalizers(*plain("NFKD", "StripAccents", "Lowercase"))
        | {
            "decoder": {"type": "WordPiece", "prefix": "w", "cleanup": False},
            "model": greedy
            | {"continuing_subword_prefix": "", "max_input_chars_per_word": 1000000},
        },
    }
    of_scored: dict[str, Json] = {
        "charsmap": normalizers(charsmap(rules), spaces) | {"post_processor": template},
        "one word": normalizers(strip, *plain("NFKC"), spaces)
        | {"pre_tokenizer": metaspace("always", False)},
        "scored bytes": normalizers(*plain("NFD"), spaces | {"pattern": {"Regex": "o*"}})
        | {"model": {"type": "Unigram", "unk_id": 3, "byte_fallback": True}},
    }
    return {
        "word pieces": {name: word_pieces | one for name, one in of_word_pieces.items()},
        "scored": {name: scored | one for name, one in of_scored.items()},
    }


def framed(source: str) -> list[list[list[int]]]:
    """Ids, then types, for one text and for a pair."""
    tokenizer = Tokenizer.from_str(source)
    encodings = [tokenizer.encode("the wood"), tokenizer.encode("the wood", "a b c")]
    return [[one.ids, one.type_ids] for one in encodings]


def cuts(source: str) -> list[list[int]]:
    """Two lengths, the room, and the lengths that `longest_first` keeps."""
    tokenizer = Tokenizer.from_str(source)
    rows = []
    for first in range(6):
        for second in range(6):
            for room in (1, 4, 5):
                tokenizer.enable_truncation(room)
                types = tokenizer.encode("a " * first, "a " * second).type_ids
                rows.append([first, second, room, types.count(0), types.count(1)])
    return rows


def write(name: str, entries: Json) -> None:
    lines = [
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in entries.items()
    ]
    (GOLDEN / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    data, model = (Path(argument) for argument in sys.argv[1:])
    texts = make_texts()
    vocabularies = make_vocabularies(texts) | subword_vocabularies(texts)
    small = {}
    encoders: Json = {"texts": ENCODER_TEXTS}
    groups = {"bytes": byte_variants(), "pieces": piece_variants()} | encoder_variants()
    for vocabulary, variants in groups.items():
        for name, variant in variants.items():
            settings = {"type": "BPE"} | variant.pop("model", {})
            source = json.dumps(variant | {"model": settings | vocabularies[vocabulary]})
            small[name] = {
                "vocabulary": vocabulary,
                "model": settings,
                "stages": variant,
                "checksums": checksums(source, texts),
            }
            if settings["type"] != "BPE":
                small[name]["encoder"] = checksums(source, ENCODER_TEXTS)
                small[name]["framed"] = framed(source)
            if name == "accents kept":
                encoders["cuts"] = cuts(source)
    families = {
        file.parent.name: checksums(lzma.decompress(file.read_bytes()).decode(), texts)
        for file in sorted(data.glob("families/*/tokenizer.json.xz"))
    }
    smollm2 = checksums((model / "tokenizer.json").read_text(), texts)
    write("inputs.json", {"texts": texts} | vocabularies)
    write("small.json", small)
    write("encoders.json", encoders)
    write("published.json", {"smollm2": smollm2, "families": families})


if __name__ == "__main__":
    main()
