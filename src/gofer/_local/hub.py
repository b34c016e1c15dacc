"""From a model's name to its files on this machine. Everything here blocks."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gofer.errors import GoferError, UsageError

logger = logging.getLogger("gofer")
DEFAULT = "Qwen/Qwen3-1.7B-GGUF"
FALLBACK = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:[:/](.+))?")
_CONVERTIBLE = re.compile(r"HuggingFaceTB/SmolLM2-[\w.]+-Instruct")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_QUANTIZATIONS = ("q4_k_m", "q4_0", "q8_0")
_ONNX = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
Choice = Callable[[Collection[str]], list[str]]


class HubRefused(UsageError):
    """The hub has no such repository, or will not serve it."""


def files_of(name: str) -> list[Path]:
    """A GGUF file and any further shards, or an ONNX file and its tokenizer."""
    if not name:
        return _default()
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return [_checked(path.resolve())]
    if os.path.isdir(path):
        if found := _in_folder(path.resolve(), _choose):
            return found
        raise UsageError(f"{name} holds no GGUF file, and no ONNX model with a tokenizer.json.")
    match = _REPOSITORY.fullmatch(name)
    if match is None or match[1].lower().endswith(".gguf"):
        raise UsageError(f'There is no file "{name}". Use local:FILE.gguf or local:OWNER/REPO.')
    if _CONVERTIBLE.fullmatch(name):
        return [_converted(name)]
    return _fetch(match[1], lambda names: _choose(names, match[2] or ""))


def _default() -> list[Path]:
    if found := _cached(DEFAULT, _choose):
        return found
    if not _converted_path(FALLBACK).exists():
        try:
            return _fetch(DEFAULT, _choose)
        except HubRefused:
            pass
    logger.warning("The hub refused %s, so the embedded model is %s.", DEFAULT, FALLBACK)
    return [_converted(FALLBACK)]


def _checked(file: Path) -> Path:
    try:
        with file.open("rb") as stream:
            if stream.read(4) == b"GGUF":
                return file
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    raise UsageError(f"{file} is not a GGUF file. Download it again, or name another.")


def _choose(names: Collection[str], wanted: str = "") -> list[str]:
    """The files to load out of a repository's; none if it has no model that fits."""
    fitting = sorted(name for name in names if wanted.lower() in name.lower())
    models = [name for name in fitting if name.endswith(".gguf") and "mmproj" not in name]
    if not models:
        onnx = [name for name in _ONNX if name in fitting]
        return [onnx[0], "tokenizer.json"] if onnx and "tokenizer.json" in names else []
    liked = (name for kind in _QUANTIZATIONS for name in models if kind in name.lower())
    first = next(liked, models[0])
    if shard := _SHARD.search(first):
        stem, numbers = first[: shard.start()], range(1, int(shard[1]) + 1)
        return [f"{stem}-{number:05}-of-{shard[1]}.gguf" for number in numbers]
    return [first]


def _in_folder(folder: Path, choose: Choice) -> list[Path]:
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    chosen = choose(present)
    return [folder / name for name in chosen] if present.issuperset(chosen) else []


def _cached(repository: str, choose: Choice) -> list[Path]:
    """Without a word to the hub, so that a model once fetched works offline."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    found = (_in_folder(snapshot, choose) for snapshot in folder.glob("snapshots/*"))
    return next(filter(None, found), [])


def _fetch(repository: str, choose: Choice) -> list[Path]:
    if found := _cached(repository, choose):
        return found
    import huggingface_hub as hub

    with _hub_errors(repository):
        entries = hub.list_repo_tree(repository, recursive=True)
        sizes = {entry.path: getattr(entry, "size", 0) for entry in entries}
    if not (chosen := choose(sizes)):
        raise UsageError(f"{repository} has no such GGUF file. Try one whose name ends in -GGUF.")
    megabytes = sum(sizes.get(name, 0) for name in chosen) / 1e6
    logger.warning("Downloading %s (%s MB), once.", repository, f"{megabytes:,.0f}")
    with _hub_errors(repository):
        # The client draws the progress bar, and names a file only once it is whole.
        return [Path(str(hub.hf_hub_download(repository, name))) for name in chosen]


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client lets the errors of its HTTP library through
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            fix = "Check the name; for a gated model, set HF_TOKEN."
            raise HubRefused(f"The hub refused {repository} (HTTP {status}). {fix}") from None
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        fix = "Run it again, or name a file: local:FILE.gguf"
        raise GoferError(f"Cannot download {repository}: {cause}. {fix}") from None


def _converted_path(repository: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "gofer" / f"{repository.rpartition('/')[2]}-Q8_0.gguf"


def _converted(repository: str) -> Path:
    target = _converted_path(repository)
    if target.exists():
        return target
    from filelock import FileLock

    from gofer._local.convert import FILES, convert

    folder = _fetch(repository, lambda _: list(FILES))[0].parent
    draft = target.with_suffix(".part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                logger.warning("Converting it to %s, once.", target)
                convert(folder, draft)
                with draft.open("rb+") as stream:
                    os.fsync(stream.fileno())
                draft.replace(target)
    except OSError as error:
        raise GoferError(f"Cannot write {target}: {error}. XDG_CACHE_HOME moves it.") from None
    return target
