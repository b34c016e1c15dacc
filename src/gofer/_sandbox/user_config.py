"""The user's settings for git and for package managers, copied without their credentials."""

import glob
import os
import re
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from gofer._sandbox.paths import is_within, leads_through, program
from gofer._sandbox.repository import Repository
from gofer._secrets import mask, remember

# Variables that name a registry, or the certificates that it is checked against.
_REGISTRY_VARIABLE = re.compile(
    r"PIP_(?:(?:EXTRA_)?INDEX_URL|FIND_LINKS|TRUSTED_HOST|NO_INDEX|CERT|REQUIRE_VIRTUALENV)"
    r"|UV_(?:(?:EXTRA_)?INDEX_URL|(?:DEFAULT_)?INDEX|FIND_LINKS|NATIVE_TLS|PYTHON"
    r"|PROJECT_ENVIRONMENT)|POETRY_(?:VIRTUALENVS_\w+|REPOSITORIES_\w+_URL)"
    r"|(?i:npm_config_(?:@[\w.-]+:)?registry|npm_config_cafile|npm_config_ignore_scripts)"
    r"|YARN_(?:NPM_)?REGISTRY(?:_SERVER)?|COREPACK_NPM_REGISTRY|GO(?:PROXY|PRIVATE|NOSUMDB)"
    r"|SSL_CERT_(?:FILE|DIR)|(?:REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO"
)
# Each file's place in the home folder, and the variable that moves it.
_REGISTRY_FILES = {
    ".npmrc": "NPM_CONFIG_USERCONFIG",
    ".yarnrc": "",
    ".yarnrc.yml": "",
    ".pip/pip.conf": "",
    ".config/pip/pip.conf": "PIP_CONFIG_FILE",
    ".config/uv/uv.toml": "UV_CONFIG_FILE",
    ".config/pypoetry/config.toml": "",
    ".config/pnpm/rc": "",
    ".cargo/config.toml": "",
}
_CREDENTIAL_LINE = re.compile(
    r"""\s*(?:[#;]|[^\s=?]*?(?:auth|token|passw|secret|credential|key)[\w"'-]*(?:\s*=|:\s|\s+"))"""
    r"|.*[{,]\s*(?:token|password)\s*=",
    re.I,
)
_LOGIN_IN_URL = re.compile(r"(?<=://)(?!git@)[^/\s]+@|(?<=[?&])\w*(?i:token|key)=[^&\s\"']+")
_REFERENCE = re.compile(r"""[^#;]*[=:]\s*["']?\$\{(\w+)\}["']?\s*""")
_CERTIFICATE_LINE = re.compile(r"^\s*(?:cert|cafile)\s*=\s*(/.*\S)", re.M)
# A list of what is copied, since other programs keep their tokens in git's settings too.
_GIT_SECTIONS = re.compile(
    r"(?:add|advice|alias|am|apply|author|blame|branch|checkout|clean|clone|column|commit|committer"
    r"|core|diff|feature|fetch|filter|format|gc|gpg|grep|hooks?|index|init|lfs|log|merge|protocol"
    r"|pull|push|rebase|rerere|safe|stash|status|submodule|tag|transfer|url|user|worktree)\."
    r"|http\.(?:.*\.)?ssl(?:cainfo|capath|verify)$"
)
_GIT_LEFT_OUT = re.compile(r"^core\.(?:fsmonitor|askpass)|token|passw|secret|authoriz", re.I)
_GIT_HOOK = re.compile(r"(?:pre|post)-[a-z-]+|[a-z-]+-msg|reference-transaction")
_GIT_PATHS = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")


@dataclass
class UserConfig:
    files: dict[str, bytes] = field(default_factory=dict)  # by their place in the home folder
    variables: dict[str, str] = field(default_factory=dict)
    readable: list[str] = field(default_factory=list)  # what the settings refer to
    git_ignores: bytes = b""  # the user's global patterns, from whichever file holds them
    hook_folders: list[str] = field(default_factory=list)  # perhaps relative to the work tree
    withheld: list[str] = field(default_factory=list)  # files that lost a credential


def gather(workspace: Path, shown: Collection[str], variables: Collection[str]) -> UserConfig:
    """A file that is `shown` keeps its tokens, as does a line that names one of the `variables`."""
    config = UserConfig()
    for name, value in os.environ.items():
        if _REGISTRY_VARIABLE.fullmatch(name):
            config.variables[name] = _LOGIN_IN_URL.sub("", value)
            if re.search("CERT|_CA|LINKS", name, re.I) and os.path.isabs(value):
                config.readable.append(value)
    for place, source in registry_files().items():
        if (data := _read(source, workspace)) is None:
            continue
        text = os.fsdecode(data)
        if os.path.realpath(source) in shown:
            _remember_tokens(text)
        else:
            text = "".join(_without_credentials(text, variables))
            config.withheld += [source] if os.fsencode(text) != data else []
        config.files[place] = os.fsencode(text)
        config.readable += _CERTIFICATE_LINE.findall(text)
    _add_git(config, workspace)
    home = os.path.realpath(Path.home())
    config.readable = [p for p in config.readable if not is_within(home, os.path.realpath(p))]
    return config


def registry_files() -> dict[str, str]:
    """The user's own file, by the place of its copy in a command's home."""
    return {
        place: os.environ.get(variable) or os.environ.get(variable.lower()) or _in_home(place)
        for place, variable in _REGISTRY_FILES.items()
    }


class _Virtualenvs(msgspec.Struct, frozen=True):
    path: str = "{cache-dir}/virtualenvs"


class PoetrySettings(msgspec.Struct, rename="kebab"):
    cache_dir: str = ""
    virtualenvs: _Virtualenvs = _Virtualenvs()


def poetry_settings(workspace: Path) -> PoetrySettings:
    """The user's own. A project's `poetry.toml` is not read, since a command can write it."""
    data = _read(_in_home(".config/pypoetry/config.toml"), workspace)
    try:
        return msgspec.toml.decode(data, type=PoetrySettings) if data else PoetrySettings()
    except (msgspec.DecodeError, UnicodeError):  # Poetry itself will say what is wrong
        return PoetrySettings()


def _in_home(place: str) -> str:
    if place.startswith(".config/") and (moved := os.environ.get("XDG_CONFIG_HOME")):
        return moved + place.removeprefix(".config")
    return f"{Path.home()}/{place}"


def _read(path: str, workspace: Path) -> bytes | None:
    """Never from the workspace, where a command could swap the file for a link to a secret."""
    if leads_through(path, workspace) or not os.path.isfile(path):
        return None
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def _without_credentials(text: str, variables: Collection[str]) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        reference = _REFERENCE.fullmatch(line)
        if (reference and reference[1] in variables) or not _CREDENTIAL_LINE.match(line):
            yield mask(_LOGIN_IN_URL.sub("", line))


def _remember_tokens(text: str) -> None:
    for line in text.splitlines():
        for login in _LOGIN_IN_URL.findall(line):
            remember(re.split("[:=]", login.removesuffix("@"), maxsplit=1)[-1])
        if (found := _CREDENTIAL_LINE.match(line)) and line.lstrip()[0] not in "#;":
            if (value := line[found.end() :].strip(" \"'")) and "${" not in value:
                remember(value)


def _add_git(config: UserConfig, workspace: Path) -> None:
    for place in (".config/git/ignore", ".config/git/attributes"):
        if (data := _read(_in_home(place), workspace)) is not None:
            config.files[place] = data
    config.git_ignores = config.files.get(".config/git/ignore", b"")
    # Left to run on after its command, git's housekeeping would be killed with its locks held.
    lines = [_git_entry("gc.autodetach", "false")]
    for scope, file, key, value in _git_settings(workspace):
        # A command may have written a setting that is kept in the workspace, as dotfiles are.
        is_users = scope == "global" and key in _GIT_PATHS and not leads_through(file, workspace)
        if key in _GIT_PATHS:
            value = os.path.expanduser(value)
        if key == "core.hookspath" and os.path.isabs(value) and not is_within(value, workspace):
            config.readable += _hooks(value, with_helpers=is_users)
        if key == "core.hookspath" and (is_users or scope != "global"):
            config.hook_folders.append(value)
        entry = f"{key} {value}"
        if scope != "global" or not _GIT_SECTIONS.match(key) or mask(entry) != entry:
            continue
        if _LOGIN_IN_URL.search(entry) or (key not in _GIT_PATHS and _GIT_LEFT_OUT.search(entry)):
            continue
        if is_users and os.path.isabs(value) and os.path.isfile(value):
            config.readable.append(value)
        if is_users and key == "core.excludesfile":
            config.git_ignores = _read(value, workspace) or b""
        lines.append(_git_entry(key, value))
    config.files[".gitconfig"] = os.fsencode("".join(lines))


def ignore_in_git(config: UserConfig, found: Repository, paths: list[str]) -> None:
    """`git add -A` would fail on these, since the command cannot read them."""

    def literal(path: str) -> str:
        return re.sub(r"[][*?\\ ]", r"\\\g<0>", path).replace("\n", "?")

    patterns = "".join(f"\n{literal(path.removeprefix(found.top))}" for path in paths)
    config.files[".config/git/closed"] = config.git_ignores + os.fsencode(patterns)
    setting = _git_entry("core.excludesfile", "~/.config/git/closed")
    config.files[".config/git/here"] = os.fsencode(setting)
    include = _git_entry(f"includeif.gitdir:{literal(found.git_dir)}.path", "~/.config/git/here")
    config.files[".gitconfig"] += os.fsencode(include)


def _hooks(folder: str, with_helpers: bool) -> list[str]:
    """git skips in silence a hook that it cannot see. Hooks are often links into dotfiles."""
    paths = (Path(folder, name) for name in glob.glob("*-*", root_dir=folder, include_hidden=True))
    programs = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]
    if with_helpers:
        return [folder, *map(str, programs)]
    return [str(path) for path in programs if _GIT_HOOK.fullmatch(path.name)]


def _git_settings(workspace: Path) -> Iterator[tuple[str, str, str, str]]:
    """Each setting's scope, file, key and value.

    git resolves `include` and `includeIf`, and runs no program to list its settings.
    """
    if not (git := program("git", workspace)):
        return
    names = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
    env = {name: os.environ[name] for name in names if name in os.environ}
    command = [git, "config", "--list", "--show-scope", "--show-origin", "-z"]
    try:
        found = subprocess.run(command, cwd=workspace, env=env, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return
    fields = os.fsdecode(found.stdout).split("\0")
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        yield scope, origin.removeprefix("file:"), key, value if has_value else "true"


def _git_entry(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{heading}]\n\t{name} = {quoted(value)}\n"
