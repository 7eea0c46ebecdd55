"""Writes the golden file, from the formats in docs/formats.md. Needs `xxhash`.

Users keep snapshots, so a line that has been released must never change.
"""

import struct
from pathlib import Path

import xxhash

FINGERPRINT = b"0123456789abcdef" * 2
ROOT = struct.pack("<QQ", 1, 2)
TEXTS = ["Be brief.", '{"tone": "dry"}', "drop_oldest", "user", "Héllo\0?", "assistant", ""]
TOKENS = list(range(100, 164))
PAGE = bytes(range(256)) * 5  # One int8 head of size 16.


def digest(data: bytes) -> bytes:
    return int(xxhash.xxh3_128_intdigest(data)).to_bytes(16, "little")


def counts(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def pack(tokens: list[int]) -> bytes:
    return struct.pack(f"<{len(tokens)}i", *tokens)


def key(parent: bytes, tokens: list[int]) -> bytes:
    return digest(parent + digest(pack(tokens)))


def snapshot(kind: int, texts: list[str]) -> bytes:
    data = b"DWSNAPSH" + struct.pack("<II", 1, kind) + FINGERPRINT + counts(len(texts))
    data += b"".join(counts(len(text)) + text for text in map(str.encode, texts))
    data += counts(32) + pack(TOKENS[:32]) + ROOT + counts(len(PAGE), 1, 0) + PAGE
    return data + digest(data)


parent = key(ROOT, TOKENS[:32])
value = (
    b"DWPG" + struct.pack("<I", 1) + counts(len(PAGE)) + ROOT + parent + pack(TOKENS[32:]) + PAGE
)
name = digest(digest(b"page 1") + ROOT)[::-1] + key(parent, TOKENS[32:])[::-1]
lines = {
    "sequence": snapshot(1, []),
    "chat": snapshot(2, TEXTS),
    "page": digest(value) + value,
    "name": name.hex().encode(),
}
text = "".join(f"{label} {data.hex()}\n" for label, data in lines.items())
Path(__file__).with_name("golden.txt").write_text(text)
