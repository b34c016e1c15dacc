"""Sentence embeddings from an ONNX encoder: the mean over its tokens, at length 1."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from gofer._util.hints import missing_extra
from gofer.errors import UsageError

_MAX_TOKENS = 256


class Embedder:
    def __init__(self, model: Path, tokenizer: Path) -> None:
        try:
            runtime, tokenizers = import_module("onnxruntime"), import_module("tokenizers")
        except ImportError:
            raise UsageError(missing_extra("local-embeddings", "An ONNX model")) from None
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            reader = tokenizers.Tokenizer.from_file(str(tokenizer))
            self._session = runtime.InferenceSession(str(model), options, ["CPUExecutionProvider"])
        except Exception as error:  # neither library has a base class for its errors
            raise UsageError(f"Cannot load {model}: {error}. Download it again.") from None
        reader.padding, reader.truncation = None, tokenizers.Truncation(_MAX_TOKENS)
        self._tokenizer = reader.compile()
        self._inputs = [item.name for item in self._session.get_inputs()]

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        # One at a time: in a quantized model, a batch's other texts would change each vector.
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> list[float]:
        start = text[: _MAX_TOKENS * 32].encode(errors="replace").decode()
        ids = np.array([self._tokenizer.encode(start).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feed = {name: known.get(name, np.zeros_like(ids)) for name in self._inputs}
        mean = np.atleast_2d(self._session.run(None, feed)[0][0]).mean(axis=0)
        vector: list[float] = (mean / (np.linalg.norm(mean) or 1)).tolist()
        return vector
