"""Embeddings and reranking. NumPy is imported on first use."""

import ctypes
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _native
from ._model import Model, as_model
from ._native import PathLike, Resource, to_json
from ._waiting import OnProgress, interruptibly

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray


def _floats(memory: Any) -> "NDArray[numpy.float32]":
    import numpy

    return numpy.frombuffer(memory, numpy.float32)


class Embedder(Resource):
    """An embedding model or a cross-encoder, which threads may share.

    `model` is a `Model`, or what one is opened from. The options are `threads`, `low_priority` and
    `isa`. A call's `progress` gets the share done.
    """

    def __init__(self, model: Model | PathLike | bytes, **options: Any) -> None:
        opened = as_model(model, options)
        self._handle = _native.create("embedder", "embedder_create", opened._live, to_json(options))
        self.info: dict[str, Any] = opened.info()["embedding"]
        """Its "dimensions", "normalized", "max_tokens" and "prompts"."""

    def _run(
        self, function: str, request: dict[str, Any], progress: OnProgress | None
    ) -> "NDArray[numpy.float32]":
        values = _native.Buffer()
        given, output = to_json(request), ctypes.byref(values)
        interruptibly(
            lambda watch: _native.call(function, self._live, given, watch, output, None),
            progress,
        )
        return _floats(values.view())

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        input_type: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
        progress: OnProgress | None = None,
    ) -> "NDArray[numpy.float32]":
        """A row for each text, or one vector for a `str`.

        `input_type` names the model's prompt, such as "query" or "document". `dimensions` keeps
        only the first values. Without `truncate`, a text that is too long is an error.
        """
        given = [texts] if isinstance(texts, str) else list(texts)
        if not given:
            return _floats(bytearray()).reshape(0, dimensions or self.info["dimensions"])
        if isinstance(given[0], numbers.Number):  # The library would see one text's tokens.
            raise TypeError("texts: expected a str or a list of them, found bytes or numbers")
        request = {
            "input": given,
            "input_type": input_type,
            "dimensions": dimensions,
            "truncate": truncate,
        }
        values = self._run("embedder_embed", request, progress)
        if isinstance(texts, str):
            return values
        return values.reshape(len(given), -1)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool = False,
        progress: OnProgress | None = None,
    ) -> "NDArray[numpy.float32]":
        """A score for each document, in their order. Higher is more relevant."""
        given = [documents] if isinstance(documents, str) else list(documents)
        if not given:
            return _floats(bytearray())
        request = {"query": query, "documents": given, "truncate": truncate}
        return self._run("embedder_rerank", request, progress)
