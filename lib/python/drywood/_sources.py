"""From the name of a model to its files."""

import fnmatch
import glob
import json
import logging
import os
import re
import subprocess
from pathlib import Path

from ._native import ERROR_CODES, Error, PathLike, command

log = logging.getLogger("drywood")

_FOLDER_FILES = ["*.json", "*.jinja", "vocab.txt", "model*.safetensors", "[0-9]*/model.safetensors"]
_OTHER_FILES = ["onnx/*", "openvino/*", "original/*", "*mmproj*", "mtp-*"]
_PART = re.compile(r"-(\d{5})-of-(?=\d{5}\.gguf$)")


def _is_on_hub(source: PathLike) -> bool:
    return isinstance(source, str) and source.startswith("hf:")


def _gguf_patterns(file: str | None, tag: str | None) -> list[str]:
    if file is not None:
        return [_PART.sub("-?????-of-", glob.escape(file))]
    if tag is not None:
        word = "".join(f"[{c.lower()}{c.upper()}]" for c in tag)
        return [f"*[-._]{word}.gguf", f"*[-._]{word}[-.]*.gguf"]
    return []


def _download(name: str) -> Path:
    parsed = re.fullmatch(r"hf:([\w.-]+(?:/[\w.-]+)?)(?:/(.+\.gguf)|:([\w.-]+))?", name)
    if parsed is None:
        raise Error("invalid_argument", f"{name}: expected hf:ORG/NAME[:TAG|/FILE.gguf]")
    import huggingface_hub
    from huggingface_hub.errors import RepositoryNotFoundError

    ggufs = _gguf_patterns(parsed[2], parsed[3])
    try:
        folder = Path(
            huggingface_hub.snapshot_download(
                parsed[1], allow_patterns=ggufs or _FOLDER_FILES, ignore_patterns=_OTHER_FILES
            )
        )
    except RepositoryNotFoundError as error:
        raise Error("not_found", f"{name}: {error}") from error
    except Exception as error:  # Its versions use several HTTP libraries, each with its own errors.
        raise Error("unavailable", f"{name}: {error}") from error
    if not ggufs:
        if any(folder.glob("*.safetensors")):
            return folder
        raise Error("not_found", f"{name} has no safetensors weights. For GGUF, add /FILE.gguf")

    def is_wanted(file: str) -> bool:
        part = _PART.search(file)
        return (
            (part is None or int(part[1]) == 1)
            and any(fnmatch.fnmatchcase(file, pattern) for pattern in ggufs)
            and not any(fnmatch.fnmatchcase(file, pattern) for pattern in _OTHER_FILES)
        )

    files = [file for file in folder.rglob("*") if is_wanted(file.relative_to(folder).as_posix())]
    if len(files) != 1:
        raise Error("not_found", f"{name} fits {len(files)} GGUF files. Name one as /FILE.gguf")
    return files[0]


def locate(source: PathLike) -> PathLike:
    """Downloads "hf:ORG/NAME" if need be. Any other source is a path already."""
    return _download(str(source)) if _is_on_hub(source) else source


def _needs_quantizing(path: PathLike) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return os.path.isdir(path)
    with open(path, "rb") as file:
        return file.read(4) == b"GGUF"


def quantized(source: PathLike, threads: int | None) -> PathLike:
    """The `.dw` file for a source. The command keeps the cache of those, so that a model is
    quantized once for it and for Python, and by one process at a time."""
    path = locate(source)
    if not _needs_quantizing(path):
        return path
    name, environment = os.path.abspath(path), None
    if _is_on_hub(source):
        from huggingface_hub.constants import HF_HUB_CACHE

        name, environment = str(source), {**os.environ, "HF_HUB_OFFLINE": "1"}
        environment["HF_HUB_CACHE"] = HF_HUB_CACHE
    return _cache_entry([name, f"--threads={threads or 0}"], environment)


def _cache_entry(arguments: list[str], environment: dict[str, str] | None) -> str:
    with subprocess.Popen(
        [command(), "info", "--json", "--path", *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout is not None and process.stderr is not None
        cause = None
        try:
            # The result is one short line, so its pipe cannot fill meanwhile.
            for line in map(str.rstrip, process.stderr):
                if line.startswith("drywood: "):
                    cause = line.removeprefix("drywood: ")
                else:
                    log.warning("%s", line)
            result = process.stdout.read()
        except BaseException:
            process.terminate()  # It keeps its checkpoint, so the next run resumes.
            raise
    if process.returncode != 0:
        code = ERROR_CODES[json.loads(result)["error_code"] - 1] if result else "internal"
        raise Error(code, cause or f"quantizing ended with the status {process.returncode}")
    return str(json.loads(result)["path"])
