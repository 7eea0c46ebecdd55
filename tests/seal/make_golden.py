"""Writes the golden file, from the format in docs/formats.md. Needs `cryptography`."""

import hmac
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SECRET, NAME, VALUE = b"sixteen bytes ok", b"page-1", b"The keys and values of a page."


def derive(purpose: bytes) -> bytes:
    return bytes(HKDF(SHA256(), 32, salt=b"drywood seal 1", info=purpose).derive(SECRET))


header = bytes([1, *range(24)])
key = hmac.digest(derive(b"values"), header + NAME, "sha256")
sealed = header + ChaCha20Poly1305(key).encrypt(bytes(12), VALUE, None)
hidden = hmac.digest(derive(b"names"), NAME, "sha256").hex()
Path(__file__).with_name("golden.txt").write_text(f"{hidden} {sealed.hex()}\n")
