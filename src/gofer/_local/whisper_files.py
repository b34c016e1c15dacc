"""Gets a Whisper model into CTranslate2's format, without PyTorch. Everything here blocks."""

import json
import logging
import os
import shutil
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gofer._local import hub
from gofer.errors import GoferError, UsageError

logger = logging.getLogger("gofer")
_READY = ["model.bin", "config.json", "tokenizer.json"]  # as faster-whisper's models come
_ORIGINAL = ["model.safetensors", "config.json", "tokenizer.json", "generation_config.json"]


def model_folder(source: str) -> Path:
    """The folder that CTranslate2 loads, for a folder or OWNER/REPO on the hub."""

    def choose(names: Collection[str]) -> list[str]:
        if "model.bin" not in names:
            return _ORIGINAL
        return [*_READY, "vocabulary.json" if "vocabulary.json" in names else "vocabulary.txt"]

    if (folder := Path(os.path.expanduser(source))).is_dir():
        if not hub._in_folder(folder := folder.resolve(), choose):
            raise UsageError(f"{source} holds no Whisper model. It needs {', '.join(_ORIGINAL)}.")
    elif hub._REPOSITORY.fullmatch(source):
        folder = hub._fetch(source, choose)[0].parent
    else:
        raise UsageError(f'There is no folder "{source}". Try local:openai/whisper-base.')
    return folder if (folder / "model.bin").exists() else _converted(folder)


def _converted(folder: Path) -> Path:
    from filelock import FileLock

    weights = (folder / "model.safetensors").stat()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gofer")
    target = cache / f"whisper-{folder.name[:12]}-{weights.st_size}-{weights.st_mtime_ns}"
    draft = Path(f"{target}.part")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                logger.warning("Converting Whisper to %s, once.", target)
                draft.mkdir(exist_ok=True)
                _convert(folder, draft)
                draft.rename(target)
    except OSError as error:
        raise GoferError(f"Cannot write {target}: {error}. XDG_CACHE_HOME moves it.") from None
    return target


def _convert(source: Path, target: Path) -> None:
    try:
        spec = _specification(source)
        spec.validate()
    except OSError:
        raise
    except Exception as error:  # the libraries have no base class for their errors
        raise UsageError(f"{source} is no Whisper model, or is damaged: {error!r}") from None
    spec.optimize(quantization="int8")
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")


def _specification(source: Path) -> Any:
    sizes = json.loads((source / "config.json").read_bytes())
    generation = json.loads((source / "generation_config.json").read_bytes())
    spec = import_module("ctranslate2.specs").WhisperSpec(
        sizes["encoder_layers"],
        sizes["encoder_attention_heads"],
        sizes["decoder_layers"],
        sizes["decoder_attention_heads"],
    )
    _Weights(source / "model.safetensors").fill(spec)
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    tokenizer = import_module("tokenizers").Tokenizer.from_file(str(source / "tokenizer.json"))
    tokens = enumerate(map(tokenizer.compile().id_to_token, range(sizes["vocab_size"])))
    # The empty token must stay: by it, CTranslate2 knows a model of many languages.
    spec.register_vocabulary([f"<|{id}|>" if token is None else token for id, token in tokens])
    return spec


class _Weights:
    """Hands the tensors of a Transformers checkpoint to CTranslate2's layers."""

    def __init__(self, file: Path) -> None:
        tensors = import_module("safetensors.numpy").load_file(file)
        self._tensors = {name.removeprefix("model."): value for name, value in tensors.items()}

    def fill(self, spec: Any) -> None:
        self._linear(spec.encoder.conv1, "encoder.conv1")
        self._linear(spec.encoder.conv2, "encoder.conv2")
        embeddings = self._tensors["decoder.embed_tokens.weight"]
        spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings
        for name, half in ("encoder", spec.encoder), ("decoder", spec.decoder):
            half.position_encodings.encodings = self._tensors[f"{name}.embed_positions.weight"]
            self._norm(half.layer_norm, f"{name}.layer_norm")
            for number, layer in enumerate(half.layer):
                path = f"{name}.layers.{number}"
                self._attention(layer.self_attention, f"{path}.self_attn", ["qkv"])
                if name == "decoder":
                    self._attention(layer.attention, f"{path}.encoder_attn", ["q", "kv"])
                self._norm(layer.ffn.layer_norm, f"{path}.final_layer_norm")
                self._linear(layer.ffn.linear_0, f"{path}.fc1")
                self._linear(layer.ffn.linear_1, f"{path}.fc2")

    def _attention(self, spec: Any, path: str, fused: list[str]) -> None:
        """`fused` says which of the query, key and value projections share a matrix."""
        self._norm(spec.layer_norm, f"{path}_layer_norm")
        self._linear(spec.linear[-1], f"{path}.out_proj")
        for linear, letters in zip(spec.linear[:-1], fused, strict=True):
            self._linear(linear, *(f"{path}.{letter}_proj" for letter in letters))

    def _linear(self, spec: Any, *paths: str) -> None:
        weights = [self._tensors[f"{path}.weight"] for path in paths]
        no_bias = np.zeros(len(weights[0]), weights[0].dtype)  # the keys have none
        spec.weight = np.concatenate(weights)
        spec.bias = np.concatenate([self._tensors.get(f"{path}.bias", no_bias) for path in paths])

    def _norm(self, spec: Any, path: str) -> None:
        spec.gamma, spec.beta = self._tensors[f"{path}.weight"], self._tensors[f"{path}.bias"]
