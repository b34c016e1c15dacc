"""Copies skills from a folder or a git repository."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gofer._secrets import looks_secret, mask_url
from gofer._util.hints import did_you_mean
from gofer._util.textfile import shown, warn
from gofer.errors import UsageError
from gofer.skills._discovery import PLACES, skill_files
from gofer.skills._skill import Skill, parse

MAX_BYTES = 50_000_000
_URL = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:", re.I)
# The address of a folder in GitHub's or GitLab's web pages.
_WEB_PAGE = re.compile(r"(https?://[^/]+/.+?/.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*)")
_FOLDER_NAME = re.compile(r"\w[\w. -]{0,99}")
_LEFT_OUT = (".git", "__pycache__", "node_modules")


def install(source: str, into: Path, names: Sequence[str], replace: bool) -> list[Skill]:
    """Install the named skills of a source, or all of them. All are checked before any is."""
    try:
        with _opened(source) as (root, start):
            skills = _chosen(_skills_in(start, root), names, source)
            plans = [(_place(skill, into, replace), _files(skill, root)) for skill in skills]
            return [Skill.load(_copy(files, place)) for place, files in plans]
    except OSError as error:
        raise UsageError(f"Cannot install {error.filename or source}: {error.strerror}.") from None
    except RecursionError:
        raise UsageError(f"Cannot install {source}: its folders are nested too deep.") from None


@contextmanager
def _opened(source: str) -> Iterator[tuple[Path, Path]]:
    """The folder that no link may leave, and where in it to look."""
    local = _real(os.path.expanduser(source))
    is_bare_repository = (local / "objects").is_dir() and (local / "HEAD").is_file()
    if not _URL.match(source) and not is_bare_repository:
        if not local.exists():
            raise UsageError(f"{source} is neither a folder nor a git URL, such as https://...")
        yield (local.parent if local.is_file() else local), local
        return
    page = _WEB_PAGE.fullmatch(source)
    url, branch, inside = page.groups() if page else (source, "", "")
    with tempfile.TemporaryDirectory(prefix="gofer-") as scratch:
        # A skill at the top that states no name is called after its repository.
        name = re.split("[/:]", url.rstrip("/").removesuffix(".git"))[-1].strip(".") or "skill"
        _clone(url if _URL.match(url) else str(local), branch, root := Path(scratch, name))
        if (root / ".gitmodules").exists():
            warn("Left out its submodules. If a skill needs them, install from a full checkout.")
        yield root.resolve(), root / inside


def _real(path: str | Path) -> Path:
    """Before Python 3.13, `Path.resolve` raises RuntimeError for a loop of links."""
    return Path(os.path.realpath(path))


def _clone(url: str, branch: str, folder: Path) -> None:
    if not shutil.which("git"):
        raise UsageError("Installing from a URL needs git. Install it, or give a folder.")
    # git's credential helpers read GH_TOKEN and the like, but no model's key.
    env = {
        k: v for k, v in os.environ.items() if k.startswith(("GIT", "GH_")) or not looks_secret(k)
    }
    command = ["git", "clone", "--quiet", "--depth=1", *[f"--branch={branch}"] * bool(branch)]
    options = {"env": env, "stdin": subprocess.DEVNULL, "text": True, "errors": "replace"}
    done = subprocess.run([*command, "--", url, folder], capture_output=True, **options)  # type: ignore[call-overload]
    if done.returncode:
        raise UsageError(mask_url(f"Cannot clone {url}: {done.stderr.strip()}"))


def _skills_in(start: Path, root: Path) -> dict[str, Skill]:
    found: dict[str, Skill] = {}
    for folder in (start, *(start / place for place in PLACES)):
        for file in skill_files(folder):
            if not _real(file).is_relative_to(root):
                warn(f"Skipped {file.name} in {file.parent.name}: it links out of the source.")
                continue
            try:
                skill = parse(file)
            except UsageError as error:
                if file.name.lower() == "skill.md" or file == start:  # not just any Markdown
                    warn(f"Skipped {error}")
            else:
                if found.setdefault(skill.name.lower(), skill).body != skill.body:
                    warn(f'Skipped {shown(file)}: another skill there is called "{skill.name}".')
    return found


def _chosen(found: dict[str, Skill], names: Sequence[str], source: str) -> list[Skill]:
    if not found:
        raise UsageError(f"{mask_url(source)} holds no skill that loads. It needs a SKILL.md.")
    for name in names:
        if name.lower() not in found:
            raise UsageError(f'There is no skill "{name}" there. {did_you_mean(name, found)}')
    return [found[name] for name in dict.fromkeys(map(str.lower, names or found))]


def _place(skill: Skill, into: Path, replace: bool) -> Path:
    if not _FOLDER_NAME.fullmatch(skill.name):
        raise UsageError(f'The skill\'s name "{skill.name}" cannot name a folder. Change it.')
    place = into / skill.name
    if skill.path and _real(skill.path).is_relative_to(_real(into) / skill.name):
        raise UsageError(f"{shown(place)} is the source itself. Name other skills, or use --path.")
    if os.path.lexists(place) and not replace:
        raise UsageError(f"{shown(place)} exists already. To replace it, add --force.")
    return place


def _files(skill: Skill, root: Path) -> dict[Path, Path]:
    """Each file by its path within the skill."""
    assert skill.path is not None
    if skill.folder is None:
        return {Path("SKILL.md"): skill.path}
    files, size = {}, 0
    for folder, inner, names in os.walk(skill.folder):
        inner[:] = [name for name in inner if name not in _LEFT_OUT]
        for path in (Path(folder, name) for name in (*inner, *names) if name not in _LEFT_OUT):
            within = path.relative_to(skill.folder)
            if os.path.isfile(path) and path.resolve().is_relative_to(root):
                files[within] = path
                size += path.stat().st_size
            elif path.is_symlink():
                warn(f"Left out {skill.name}/{within}: it links to a folder, or out of the source.")
        if size > MAX_BYTES:
            raise UsageError(f'The skill "{skill.name}" is over {MAX_BYTES:,} bytes.')
    return files


def _copy(files: dict[Path, Path], place: Path) -> Path:
    """The skill appears whole or not at all."""
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=place.parent) as scratch:
        for within, path in files.items():
            (copy := Path(scratch, "new", within)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            copy.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        if os.path.lexists(place):
            place.rename(Path(scratch, "old"))
        Path(scratch, "new").rename(place)
    return place
