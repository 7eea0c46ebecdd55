"""Writes blocks.json: random blocks of each GGUF type, and what the `gguf` package makes of them.

Usage: python make_goldens.py
"""

import json
import random
import zlib
from pathlib import Path

import gguf
import numpy as np

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
TYPES += ["Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]


def golden(name: str) -> dict[str, int | str]:
    """Two blocks, or 16 floats, and the FNV-1a hash of their values as float32."""
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = 16 if weights == 1 else 2
    generator = random.Random(zlib.crc32(name.encode()))
    while True:
        data = generator.randbytes(count * size)
        values = gguf.dequantize(np.frombuffer(data, np.uint8), kind)
        if np.isfinite(values).all():
            break
    digest = 0x811C9DC5
    for byte in (values + np.float32(0)).tobytes():  # Adding 0 drops the sign of a zero.
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return {"id": int(kind), "weights": values.size, "hash": digest, "bytes": data.hex()}


if __name__ == "__main__":
    text = json.dumps({name: golden(name) for name in TYPES}, indent=1)
    Path(__file__).with_name("blocks.json").write_text(text + "\n")
