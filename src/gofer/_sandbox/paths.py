"""Which paths are secret and which are protected, for the file tools and the shell alike.

Paths are relative to the workspace, with forward slashes. Letter case is ignored, as some file
systems ignore it.
"""

import os
import re
import sys
from collections.abc import Iterator

SECRET_FOLDERS = frozenset({".ssh", ".aws", ".gnupg", ".kube"})
_SECRET_FILE = re.compile(
    r"(?:.*\.env|\.env[._-](?!(?:.*\.)?(?:example|sample|template|dist)$).*|\.envrc|\.dev\.vars"
    r"|[._]netrc|\.pypirc|\.pgpass|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519))",
    re.I | re.S,
)
_EDITORS_COPY = re.compile(r"#(.*)#|(.*)~|\.(.*)\.sw[a-p]", re.S)  # autosave, backup, swap file
# What git or gofer would later run or obey outside the sandbox.
_PROTECTED = re.compile(
    r"(?:(?:.*/)?(?:gofer\.toml|\.gofer|\.mcp\.json"
    r"|\.git/(?:(?:modules|worktrees)/.+/)?(?:hooks|config|config\.worktree|commondir))"
    r"|(?:app/)?agents/[^/]+/(?:agent\.toml|agent\.py|instructions\.md|tools)|\.env)(?:/.*)?",
    re.I | re.S,
)
# A skill's scripts are given the secrets that the skill asks for.
_SKILLS = re.compile(r"(?:(?:app/)?agents/[^/]+|\.agents|\.claude)/skills(?:/.*)?", re.I | re.S)
_LEADS_TO_PROTECTED = re.compile(
    r"app|\.agents|\.claude|(?:app/)?agents(?:/[^/]+)?|(?:.*/)?\.git/worktrees(?:/[^/]+)?", re.I
)
# git takes any folder with such a file for a repository, and obeys the `config` beside it.
_HEAD = "(?i:HEAD)" if sys.platform in ("darwin", "win32") else "HEAD"
_STRAY_HEAD = re.compile(rf"(?!(?:.*/)?\.git/)(?:.*/)?{_HEAD}", re.S)
# Unless it is a link, only an entry of such a name can be the first secret or protected one.
MAY_MATTER = re.compile(
    r"[._]|id_|.*\.(?:env|toml)$|(?:agent\.py|instructions\.md|tools|skills|head|hooks|commondir)$"
    r"|config|#|.*~$",
    re.I | re.S,
)


def is_secret_name(name: str, is_folder: bool = False) -> bool:
    if is_folder:
        return name.lower() in SECRET_FOLDERS
    originals = copy.groups("") if (copy := _EDITORS_COPY.fullmatch(name)) else ()
    return any(map(_SECRET_FILE.fullmatch, (name, *originals)))


def is_secret(path: str) -> bool:
    """Whether the file at this path holds secrets, by its name or its folder's."""
    *folders, name = path.lower().split("/")
    return is_secret_name(name) or not SECRET_FOLDERS.isdisjoint([*folders, name])


def is_protected(path: str, is_folder: bool = False, is_link: bool = False) -> bool:
    if path.lower().startswith(".env/") or (is_folder and path.lower() == ".env"):
        return False  # a virtual environment
    if not is_folder and path.rpartition("/")[2].lower() == ".git":
        return True  # it points git to settings elsewhere
    return bool(
        _PROTECTED.fullmatch(path)
        or (_SKILLS.fullmatch(path) and (is_folder or not path.lower().endswith(".md")))
        or (not is_folder and _STRAY_HEAD.fullmatch(path))
        or (is_link and _LEADS_TO_PROTECTED.fullmatch(path))
    )


def is_within(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> bool:
    return f"{path}{os.sep}".startswith(f"{str(folder).rstrip(os.sep)}{os.sep}")


def upwards(path: str) -> Iterator[str]:
    """A path, and each folder above it but the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def leads_through(path: str, folder: str | os.PathLike[str]) -> bool:
    """Whether a command that can write the folder could make the path lead anywhere."""
    waiting, seen = [os.path.abspath(path)], set[str]()
    while waiting:
        for step in set(upwards(waiting.pop())) - seen:
            seen.add(step)
            place = os.path.join(os.path.realpath(os.path.dirname(step)), os.path.basename(step))
            if is_within(place, folder):
                return True
            if os.path.islink(place):
                waiting.append(os.path.join(os.path.dirname(place), os.readlink(place)))
    return False


def program(name: str, workspace: os.PathLike[str]) -> str | None:
    """A program to run unconfined, so never one that the agent could have written."""
    import shutil  # late, since the launcher imports this file for each command

    folders = [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not is_within(folder, workspace)
        and not is_within(os.path.realpath(folder), workspace)
    ]
    return shutil.which(name, path=os.pathsep.join(folders))
