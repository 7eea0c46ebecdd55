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
TYPES += ["Q2_K", "Q3_K", "IQ3_XXS", "IQ3_S", "MXFP4"]
GRID_POINTS = {"IQ3_XXS": 256, "IQ3_S": 512}


def golden(name: str) -> dict[str, int | str]:
    """Two blocks, 16 floats or a whole grid, and the FNV-1a hash of the values as float32."""
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = 16 if weights == 1 else GRID_POINTS.get(name, 128) // 64
    generator = random.Random(zlib.crc32(name.encode()))
    while True:
        data = bytearray(generator.randbytes(count * size))
        for block in range(count if name in GRID_POINTS else 0):
            first = block * size + 2
            data[first : first + 64] = [(64 * block + i) % 256 for i in range(64)]
            if name == "IQ3_S":  # The ninth bits are mixed, and opposite in the second round.
                mixed = random.Random(block % 4).randbytes(8)
                data[first + 64 : first + 72] = [byte ^ 255 * (block // 4) for byte in mixed]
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
