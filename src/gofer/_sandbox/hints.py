"""Says what the sandbox had to do with a command's outcome, and what to ask for."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gofer._sandbox.backends import Backend
from gofer._sandbox.command import Command
from gofer._sandbox.paths import is_secret, is_within, upwards
from gofer._sandbox.plan import Plan

_OFFLINE = re.compile(
    r"name resolution|not resolve|Network is unreachable|EAI_AGAIN|ENOTFOUND|ENETUNREACH|dns error"
    r"|Name or service not known|Failed to establish a new connection|no such host|dial (?:tcp|udp)"
    r"|\(from versions: none\)"  # all that pip says when it is not to try again
)
_NO_ANSWER = re.compile(r"Connection refused|ECONNREFUSED|Failed to connect|Couldn't connect")
_NO_LOGIN = re.compile(r"\b(?:E?40[13]|ENEEDAUTH|Unauthorized)\b|User for .*:|No matching distr")
_NEEDS_USER = re.compile(
    r"gpg failed to sign|\(publickey|Host key verification failed|could not read Username"
    r"|docker\.sock|no new privileges|gh auth login"
)
_NOT_WRITTEN = re.compile(r"Read-only file system|EROFS|Device or resource busy|could not write")
_HIDDEN_FROM_GIT = "can only add regular files|unsupported file type"
_REFUSED = re.compile(rf"{_NOT_WRITTEN.pattern}|Permission denied|EACCES|{_HIDDEN_FROM_GIT}")
_MISSING = re.compile(r"No such file|ENOENT|not found|does not exist|Cannot find")
_NO_MODULE = re.compile(r"Cannot find (?:module|package)|No module named|Failed to resolve")
_WRITING = re.compile(r"creat|touch|remov|mkdir|writ|lock|unlink|renam|mov|install", re.I)
_PATH = re.compile(r"""['"‘]([^'"’\n]+)['"’]|([^\s'"‘’:(),]*[/.][^\s'"‘’:(),]+)""")
_DETACHES = re.compile(r"(?<![&>|<])&(?![&>])\s*(?:$|\w|\))|\bnohup\s", re.M)
_NAMES_TMP = re.compile(r"(?<![\w./}-])/tmp(?![\w.-]|/gofer-)")
_HIDES_STATUS = re.compile(r"[|;\n]")
_NO_TMP = "This sandbox cannot use /tmp. Use $TMPDIR, which lasts for the session."


def notes(
    command: Command, plan: Plan, chosen: Backend, output: str, status: int | None
) -> list[str]:
    found = []
    if chosen.confines:
        if status != 0 or (_HIDES_STATUS.search(command.text) and not command.only_looks):
            found += [cause] if (cause := _cause(command, plan, chosen, output, status)) else []
        if lost := next(_left_in_home(plan), None):
            found.append(f"~/{lost} was not kept: each command has a new, temporary home folder.")
    if _DETACHES.search(re.sub(r"'[^']*'|\"[^\"]*\"|<<(?s:.*)", "", command.text)):
        if not re.search(r"\b(?:wait|kill)\b", command.text):
            found.append("What & started has ended with the command. Use background=true.")
    if re.search(r"kill: %\d+: no such job", output):
        found.append("To stop a background job, send kill %N alone, as the whole command.")
    return found


def _ask(*needs: str) -> str:
    return f"needs={json.dumps(needs, ensure_ascii=False)}"


def _cause(
    command: Command, plan: Plan, chosen: Backend, output: str, status: int | None
) -> str | None:
    lines = [line[:500] for line in output.splitlines()[-200:]]
    refusals = [line for line in lines if _REFUSED.search(line)]
    if "warning: Update of config-file failed" in lines and status == 0:
        return "git did its work. Only its tidying of .git/config was left out, which does no harm."
    for line in (*reversed(refusals), *filter(_MISSING.search, lines)) if plan.untracked else ():
        if cause := _untracked(line, plan):
            return cause
    for line in reversed(refusals):
        if cause := _refused(line, command, plan, chosen):
            return cause
    if not chosen.mounts and (refusals or _MISSING.search(output)):
        said = [command.text, *(lines if refusals else ())]  # a traceback quotes the code
        if any(_NAMES_TMP.search(text.replace(plan.workspace, "")) for text in said):
            return _NO_TMP
    if _NEEDS_USER.search(output):
        return f"The sandbox hides the user's keys and services. To use them: {_ask('no_sandbox')}."
    if not plan.network and _OFFLINE.search(output):
        return f"The sandbox has no network. Run it again with {_ask('network')}."
    if not plan.network and _NO_ANSWER.search(output):
        return (
            "The sandbox has no network, and its localhost has only this session's background "
            f"jobs. To reach any other server: {_ask('network')}."
        )
    if plan.network and plan.withheld and _NO_LOGIN.search(output):
        needs = _ask("network", *(f"read:{path}" for path in plan.withheld))
        return f"The user's registry tokens are hidden. If the registry wants a login: {needs}."
    for line in filter(_MISSING.search, lines):
        for path in _paths(line, plan):
            if os.path.exists(path) and not _is_shown(path, plan):
                return f"{path} exists, but outside the sandbox. Ask with {_ask(f'read:{path}')}."
    if status is None and not plan.network and not command.only_looks:
        return f"The sandbox has no network. If the command was waiting for it: {_ask('network')}."
    if any(map(_NOT_WRITTEN.search, refusals)):
        return _read_only(command) or f"The sandbox refused a write. Ask with {_ask('write:PATH')}."
    if status and plan.untracked and _NO_MODULE.search(output):
        return (
            "Outside the workspace, what git does not track is closed, such as another package's "
            f"build. If that was the cause: {_ask('read:PATH')}."
        )
    return None


def _untracked(line: str, plan: Plan) -> str | None:
    closed = set(plan.untracked)
    if line.startswith("error: "):  # git names a file from the top of the work tree
        plan = replace(plan, workspace=plan.around)
    for path in () if _NOT_WRITTEN.search(line) else filter(os.path.exists, _paths(line, plan)):
        if place := next(filter(closed.__contains__, upwards(os.path.realpath(path))), None):
            if place in plan.hidden:
                continue  # a secret, which has a note of its own
            return (
                f"{place} is closed: it lies outside the workspace, and git does not track it, or "
                f"only since a command ran. To read it: {_ask(f'read:{place}')}."
            )
    return None


def _refused(line: str, command: Command, plan: Plan, chosen: Backend) -> str | None:
    protected = [*plan.protected, *plan.reserved]
    for path in _paths(line, plan):
        name = os.path.relpath(path, plan.workspace) if is_within(path, plan.workspace) else path
        is_new_secret = is_secret(name) and not os.path.isdir(path) and plan.can_write(path)
        if plan.lasts and is_new_secret and not os.path.lexists(path):
            return f"A background job cannot make {name}, a secret's name. Use the foreground."
        if plan.is_brokered and plan.around and is_new_secret and not os.path.lexists(path):
            ask = _ask(f"read:{plan.around}")
            return f"To make {name}, a secret's name, in a subfolder of this repository: {ask}."
        if any(is_within(path, secret) for secret in plan.hidden):
            for_git = f" For git, add: -- ':!{name}'" if "git " in command.text else ""
            ask = _ask(f"read:{name}")
            advice = f"If the command cannot do without it: {ask}.{for_git}"
            return f"{name} is hidden, as it may hold secrets. {advice}"
        if any(is_within(path.removesuffix(".lock"), guarded) for guarded in protected):
            ask = _ask(f"write:{name.removesuffix('.lock')}")
            return f"{name} holds settings or code that git or gofer runs. To change it: {ask}."
        if os.path.isfile(path) and os.access(path, os.X_OK) and _is_shown(path, plan):
            continue  # the program that reports the error
        if command.read_only and is_within(path, plan.workspace):
            if _NOT_WRITTEN.search(line) or (not chosen.mounts and _WRITING.search(line)):
                return _read_only(command)
        elif not any(is_within(path, folder) for folder in (*plan.writable, plan.temporary)):
            folder = _folder_to_open(Path(path))
            if not chosen.mounts and str(folder) == "/tmp" and not os.path.isfile(path):
                return _NO_TMP
            if os.path.exists(path) and not _is_shown(path, plan) and not _WRITING.search(line):
                ask = f"{_ask(f'read:{path}')}, or with write: to change it"
                return f"{path} is outside the sandbox. Ask with {ask}."
            if os.access(folder, os.W_OK) and str(folder) != "/":
                ask = f"{path} is outside the workspace. Ask with {_ask(f'write:{folder}')}."
                return _read_only(command) or ask
    return None


def _folder_to_open(path: Path) -> Path:
    """A whole virtual environment or repository, or the next write would fail elsewhere."""
    folders = [folder for folder in (path, *path.parents) if os.path.isdir(folder)]
    for folder in folders:
        if not is_within(Path.home(), folder):
            if any(os.path.exists(folder / name) for name in ("pyvenv.cfg", ".git")):
                return folder
    return folders[0]


def _read_only(command: Command) -> str | None:
    if command.only_looks:
        return f"This command seemed only to look, so it ran read-only. Add {_ask('write:.')}."
    return "This session is read-only." if command.read_only else None


def _paths(line: str, plan: Plan) -> Iterator[str]:
    """The paths in an error message, less the program's own, which comes first."""
    for found in _PATH.finditer(line):
        if found.start() or not line[found.end() :].startswith(": "):
            if "://" not in (path := found[1] or found[2]) and not path.startswith("//"):
                path = os.path.normpath(os.path.join(plan.workspace, os.path.expanduser(path)))
                yield path.replace(plan.home, str(Path.home()), 1)


def _is_shown(path: str, plan: Plan) -> bool:
    shown = (*plan.readable, *plan.writable, plan.temporary, "/proc", "/dev")
    return any(is_within(path, folder) or is_within(folder, path) for folder in shown)


def _left_in_home(plan: Plan) -> Iterator[str]:
    """Files that the command meant to keep, unlike the caches of its programs."""
    for folder, folders, files in os.walk(plan.home):
        if folder.endswith("/.local"):
            folders[:] = {"bin", "lib"}.intersection(folders)
        else:
            folders[:] = [name for name in folders if name[0] != "." or name == ".local"]
        for path in (Path(folder, name) for name in files):
            place = str(path.relative_to(plan.home))
            unchanged = 0, len(plan.furnished.get(place, b""))  # mount points are empty
            if os.path.isfile(path) and not path.is_symlink():
                if path.stat().st_size not in unchanged:
                    yield place
