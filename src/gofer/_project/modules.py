"""Imports a user's Python file from wherever it lies."""

import os
import re
import sys
import threading
import traceback
import zlib
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

from gofer._config.settings import project_root
from gofer._util.signals import raise_if_signalled
from gofer._util.textfile import shown
from gofer.errors import GoferError, UsageError

_lock = threading.RLock()
_stamps: dict[str, tuple[int, int]] = {}


class _Loader(SourceFileLoader):
    """Keeps no bytecode, which would miss an edit made within the same second."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError


def import_file(path: Path) -> ModuleType:
    """The file as a module, run again only if it has changed. Its errors name it and the line."""
    package = f"_gofer_folder_{zlib.crc32(os.fsencode(path.parent)):x}"
    name = f"{package}.{path.stem}"
    with _lock:
        try:
            stamp = (info := path.stat()).st_mtime_ns, info.st_size
            if _stamps.setdefault(name, stamp) != stamp or name not in sys.modules:
                _stamps[name] = stamp
                sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
                _execute(name, path)
        except (Exception, SystemExit) as error:
            sys.modules.pop(name, None)
            raise_if_signalled(error)
            raise UsageError(explain(error, path)) from error
        return sys.modules[name]


def _execute(name: str, path: Path) -> None:
    loader, folder, before = _Loader(name, str(path)), str(path.parent), set(sys.modules)
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    _reach_project(path)
    borrowed = folder not in sys.path
    sys.path += [folder] * borrowed
    try:
        loader.exec_module(module)
    finally:
        if borrowed:
            sys.path.remove(folder)
            _forget_neighbours(folder, sys.modules.keys() - before)


def _forget_neighbours(folder: str, imported: set[str]) -> None:
    """Two folders may each have a `_helpers.py` or a `tools/` of their own."""
    own = set()
    for name in imported:
        top = name.partition(".")[0]
        file = getattr(sys.modules[name], "__file__", None) or ""
        if top in imported and file.startswith(os.path.join(folder, top)):
            own.add(top)
    for name in imported:
        if name.partition(".")[0] in own:
            del sys.modules[name]


def _reach_project(path: Path) -> None:
    """Let the file import the project's own modules, if it names one.

    Never otherwise: an agent may write there, and libraries try to import optional modules.
    """
    if (root := project_root()) and str(root) not in sys.path:
        found = re.findall(rb"^[ \t]*(?:from|import) +(\w+)", path.read_bytes(), re.MULTILINE)
        for name in map(os.fsdecode, found):
            if (root / name).is_dir() or (root / f"{name}.py").is_file():
                if name not in sys.modules and find_spec(name) is None:
                    return sys.path.append(str(root))
    return None


def explain(error: BaseException, path: Path) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    text = str(error) if isinstance(error, GoferError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines, text = [error.lineno], f"{type(error).__name__}: {error.msg}"
    if text.startswith(shown(path)):
        return text
    return f"{shown(path)}:{lines[-1]}: {text}" if lines else f"{shown(path)}: {text}"
