"""The embedded model: a GGUF file on llama.cpp, or an ONNX embedding model, on this machine."""

from functools import cache
from importlib.util import find_spec
from pathlib import PurePath

from gofer._core.model import Model
from gofer._util.hints import missing_extra
from gofer.errors import UsageError


@cache  # agents and sub-agents share the loaded weights
def local_model(name: str = "") -> Model:
    """The default model, a GGUF file, a folder, or OWNER/REPO[:QUANTIZATION] on the hub."""
    if "whisper" in PurePath(name).name.lower():
        return _whisper(name)
    if not all(map(find_spec, ("xllamacpp", "huggingface_hub", "gguf"))):
        raise UsageError(missing_extra("local", "The embedded model"))
    from gofer._local.model import LocalModel

    return LocalModel(name)


def _whisper(name: str) -> Model:
    if not all(map(find_spec, ("ctranslate2", "av", "safetensors", "huggingface_hub"))):
        raise UsageError(missing_extra("whisper", "Whisper"))
    from gofer._local.whisper import Whisper

    return Whisper(name)
