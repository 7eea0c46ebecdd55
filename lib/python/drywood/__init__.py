"""Runs language models on CPUs with INT4 weights.

engine = drywood.Engine("hf:HuggingFaceTB/SmolLM2-360M-Instruct")
print(engine.chat("Why does dry wood burn better?").text)
"""

from . import _native
from ._embedder import Embedder
from ._engine import Chat, Engine
from ._model import Adapter, Model, quantize
from ._native import Error
from ._reply import Event, Reply
from ._schemas import ToolCall

__all__ = [
    "Adapter",
    "Chat",
    "Embedder",
    "Engine",
    "Error",
    "Event",
    "Model",
    "Reply",
    "ToolCall",
    "quantize",
]
__version__ = _native.version()
