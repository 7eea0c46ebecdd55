"""Models, their adapters, and the quantizer."""

import array
import ctypes
from collections.abc import Iterable
from typing import Any

from . import _native, _sources
from ._native import PathLike, Resource, to_json, to_path
from ._waiting import OnProgress, interruptibly


class Model(Resource):
    """Weights, a tokenizer and a chat template, which any number of engines may share.

    `source` is a `.dw` file or its bytes, a Hugging Face folder, a GGUF file, or "hf:ORG/NAME".
    The last three are quantized on first use, with `threads`, and cached. `quantize=False` opens
    them as slow float models. The options are `context`, `chat_template`, `map` and `verify`.
    """

    def __init__(
        self,
        source: PathLike | bytes,
        *,
        quantize: bool = True,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        given = to_json(options)
        if isinstance(source, bytes):
            size = ctypes.c_size_t(len(source))
            self._handle = _native.create("model", "model_from_bytes", source, size, given)
        else:
            path = _sources.quantized(source, threads) if quantize else _sources.locate(source)
            self._handle = _native.create("model", "model_open", to_path(path), given)

    def info(self) -> dict[str, Any]:
        """What `drywood info` prints."""
        return dict(_native.fetch("model_info", self._live).json())

    def tokenize(self, text: str, **options: bool) -> list[int]:
        """The options are `add_special` and `parse_special`."""
        tokens = _native.fetch(
            "model_tokenize", self._live, _native.to_text(text), to_json(options)
        )
        return list(tokens.view().cast("i"))

    def detokenize(self, tokens: Iterable[int], **options: bool) -> str:
        """The options are `keep_special` and `continuation`."""
        given = array.array("i", iter(tokens))  # Unlike ctypes, it refuses what does not fit.
        ids = (ctypes.c_int32 * len(given)).from_buffer(given)
        count = ctypes.c_size_t(len(given))
        text = _native.fetch("model_detokenize", self._live, ids, count, to_json(options))
        return str(text.view(), "utf-8")


def as_model(model: Model | PathLike | bytes, options: dict[str, Any]) -> Model:
    """Opens it for an engine or an embedder with these options."""
    if isinstance(model, Model):
        return model
    return Model(model, threads=options.get("threads"), context=options.get("context"))


class Adapter(Resource):
    """A LoRA adapter for `model`, from a folder that PEFT saved."""

    def __init__(self, model: Model, folder: PathLike) -> None:
        self._handle = _native.create("adapter", "adapter_open", model._live, to_path(folder))


def handle_of(adapter: Adapter | None) -> _native.Handle | None:
    if adapter is not None and not isinstance(adapter, Adapter):
        raise TypeError("adapter: expected drywood.Adapter(engine.model, folder)")
    return None if adapter is None else adapter._live


def quantize(
    source: PathLike, output: PathLike, *, progress: OnProgress | None = None, **options: Any
) -> dict[str, Any]:
    """Makes a `.dw` file from a Hugging Face folder, a GGUF file or "hf:ORG/NAME".

    The options and the report are those of `drywood quantize`. `progress` gets the share done.
    """
    arguments = to_path(_sources.locate(source)), to_path(output), to_json(options)
    report = interruptibly(lambda watch: _native.fetch("quantize", *arguments, watch), progress)
    return dict(report.json())
