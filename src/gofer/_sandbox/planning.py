"""Turns what a command may do into the plan that a sandbox follows."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from gofer._sandbox import git_guard, host, repository, user_config, work_tree
from gofer._sandbox.backends import Backend
from gofer._sandbox.command import Command
from gofer._sandbox.path_scan import Survey
from gofer._sandbox.paths import is_secret, is_within, leads_through, program
from gofer._sandbox.plan import Plan
from gofer._sandbox.repository import Repository
from gofer._sandbox.space import all_jobs
from gofer._sandbox.user_config import UserConfig
from gofer.errors import UsageError

_GIT = re.compile(r"(?<![\w.-])git\s")
_CACHES = {"PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv", "npm_config_cache": "npm"}
# Without the network, these would try again for a minute before they said so.
_NO_RETRIES = dict.fromkeys(("npm_config_fetch_retries", "PIP_RETRIES", "UV_HTTP_RETRIES"), "0")
_GIT_WRAPPER = """#!/bin/sh
for word do case $word in {subcommands}) exec {guard} "$@";; esac; done
exec {git} "$@"
"""


def prepare(
    command: Command, chosen: Backend, scratch: str, lasts: bool, stack: contextlib.ExitStack
) -> tuple[Plan, list[Survey]]:
    """The plan, and a survey of each folder in which secret and protected paths are guarded.

    The `stack` is closed when the command has ended.
    """
    root, space = command.workspace, None if command.is_private else command.space
    session = space.folder if space else Path(scratch)
    plan = Plan(
        workspace=str(root),
        network=command.network,
        scratch=scratch,
        temporary=f"{session}/tmp",
        only_looks=command.only_looks,
        shared=f"{scratch if command.read_only else session}/shared",
        environment=host.environment(root, command.network),
        lasts=lasts,
    )
    for folder in (plan.home, plan.temporary, plan.shared):
        os.makedirs(folder, exist_ok=True)
    named = _real([*command.readable, *command.writable, *command.may_read, *command.may_write])
    config = user_config.gather(root, named, command.variables)
    plan.environment |= host.user_environment() if command.as_user else config.variables
    if not chosen.confines:
        plan.environment |= command.variables
        return plan, []
    plan.environment |= {} if command.network else _NO_RETRIES
    found = repository.to_open(root)
    opened = _open_paths(plan, command, found, config.readable)
    if found and not any(is_within(found.top, path) for path in opened):
        _close_untracked(plan, found, opened, config, stack)
    surveys = _guard(plan, command, chosen, found, named, config.withheld)
    plan.withheld = config.withheld
    _furnish_home(plan, chosen, config.files)
    if found and not command.read_only:
        _wrap_git(plan, command, found)
    plan.environment |= command.variables
    return plan, surveys


def _real(paths: Iterable[str | Path]) -> list[str]:
    return [p for path in paths if os.path.exists(p := os.path.realpath(os.path.expanduser(path)))]


def _open_paths(
    plan: Plan, command: Command, found: Repository | None, referred_to: list[str]
) -> set[str]:
    """Fill in what is readable and writable. Returns the paths that are wanted with all in them."""
    own = [plan.workspace]
    for path in sorted(_real([*command.may_write, *([found.common_dir] if found else ())])):
        if not any(is_within(path, folder) for folder in own):
            own.append(path)
    own += _real(command.writable)
    referred_to = [p for p in referred_to if not any(leads_through(p, folder) for folder in own)]
    needed = [*host.readable(command.workspace), *referred_to, *_real(referred_to)]
    needed += _real(command.may_read)
    needed += repository.other_worktrees(found) if found else []
    needed = [os.path.normpath(path) for path in needed if os.path.exists(path)]
    plan.readable += _real(command.readable)  # first, as nothing can be mounted on a link in them
    opened = {*own, *needed, *plan.readable}
    for path in sorted({*needed, *([found.top] if found else ())}):
        if not any(is_within(path, folder) for folder in (*own, *plan.readable)):
            plan.readable.append(path)
    (plan.readable if command.read_only else plan.writable).extend(own)
    return opened


def _close_untracked(
    plan: Plan, found: Repository, opened: set[str], config: UserConfig, stack: contextlib.ExitStack
) -> None:
    tracked = stack.enter_context(work_tree.tracked_files(found, plan.workspace))
    hooks = (os.path.normpath(os.path.join(found.top, folder)) for folder in config.hook_folders)
    opened = opened | {folder for folder in hooks if not is_within(found.top, folder)}
    plan.around = found.top
    plan.tracked, plan.untracked = work_tree.divide(found.top, plan.workspace, tracked, opened)
    user_config.ignore_in_git(config, found, plan.untracked)


def _guard(
    plan: Plan,
    command: Command,
    chosen: Backend,
    found: Repository | None,
    named: list[str],
    withheld: list[str],
) -> list[Survey]:
    """Fill in what is hidden and protected."""
    surveys = _surveys(plan, command, chosen, found)
    secrets = [*host.hidden(plan.workspace), *withheld]
    secrets += [path for survey in surveys for path in (*survey.secret, *survey.linked_secrets)]
    shown = [*plan.readable, *plan.writable]
    for path in sorted(set(_real(secrets)) - {*shown, *named}):
        if any(is_within(path, folder) for folder in shown):
            if not any(is_within(path, folder) for folder in plan.hidden):
                plan.hidden.append(path)
    for path in _real(command.may_read):  # a file that was asked for, in a hidden folder
        if any(is_within(path, folder) for folder in plan.hidden):
            plan.readable.append(path)
    plan.roots = [survey.root for survey in surveys]
    plan.opened = [path for path in named if is_secret(path) or not os.path.isdir(path)]
    writable = [survey for survey in surveys if plan.can_write(survey.root)]
    plan.protected = [path for survey in writable for path in survey.protected]
    # No job can make a secret file anyway, and a folder named .env is a virtual environment.
    plan.reserved = [path for survey in writable for path in survey.reserved if not is_secret(path)]
    plan.pinned_by_jobs = [f for job in all_jobs() for f in job.pinned if plan.can_write(f)]
    for path in () if chosen.guards_existing else plan.hidden:
        if any(is_within(path, survey.root) for survey in writable):
            if os.path.isdir(path) and os.access(path, os.R_OK):
                raise UsageError(
                    f"Landlock cannot guard {path} inside a writable folder. Install bubblewrap, "
                    "or work in another folder."
                )
            if os.path.isfile(path):
                plan.left_to_broker.append(path)
    if plan.judges_opens:
        plan.opened += {path for survey in surveys for path in survey.known_to_git} - {*plan.hidden}
    return surveys


def _surveys(
    plan: Plan, command: Command, chosen: Backend, found: Repository | None
) -> list[Survey]:
    writable = {plan.workspace}
    for path in sorted(filter(os.path.isdir, _real(command.may_write))):
        if not is_secret(path) and not any(is_within(path, folder) for folder in writable):
            writable.add(path)
    roots = writable | {p for p in _real(command.may_read) if os.path.isdir(p) and not is_secret(p)}
    if found:
        roots.add(found.top)
        if not any(is_within(found.common_dir, folder) for folder in writable):
            roots.add(found.common_dir)
            writable.add(found.common_dir)

    def allowed(name: str, path: str) -> bool:
        return command.allowed(name) or any(is_within(need, path) for need in command.may_write)

    jobs = command.space.running if command.space else []
    earlier = {survey.root: survey for job in reversed(jobs) for survey in job.surveys}
    # A job sees no tracked secret file, since the user may add to one while it runs.
    index = f"{found.git_dir}/index" if found and _GIT.search(command.text) else None
    return [
        Survey(
            root,
            allowed,
            guarded=chosen.guards_existing or command.read_only or root not in writable,
            by_name=plan.lasts and chosen.guards_jobs,
            index=None if plan.lasts else index,
            prefix=".git/" if found and root == found.common_dir else "",
            skipped=writable - {root},
            earlier=earlier.get(root),
        )
        for root in sorted(roots)
    ]


def _furnish_home(plan: Plan, chosen: Backend, files: dict[str, bytes]) -> None:
    """The command's home is new each time, and holds the user's settings."""
    plan.furnished = files
    for place, content in files.items():
        (path := Path(plan.home, place)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    temporary = "/tmp"
    if not chosen.mounts:  # the real home and /tmp cannot be swapped, so it is sent elsewhere
        home = os.path.realpath(Path.home())
        plan.environment["HOME"], temporary = plan.home, plan.temporary
        for target in sorted({*plan.readable, *plan.writable}):
            if target == home:
                plan.environment["HOME"] = home
            elif is_within(target, home):
                link = Path(plan.home, os.path.relpath(target, home))
                if not any(map(os.path.islink, link.parents[: -len(Path(plan.home).parts)])):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    if not os.path.lexists(link):
                        link.symlink_to(target)
    plan.environment["TMPDIR"] = temporary
    if plan.writable:
        plan.environment |= {name: f"{temporary}/.cache/{tool}" for name, tool in _CACHES.items()}


def _wrap_git(plan: Plan, command: Command, found: Repository) -> None:
    git, python = program("git", command.workspace), f"{sys.base_prefix}/bin/python3"
    if not git or not os.path.exists(python):
        return
    (folder := Path(plan.home, ".sandbox")).mkdir()
    for name in ("git_guard.py", "paths.py"):
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    settings = {
        "git": git,
        "top": found.top,
        "config": f"{found.common_dir}/config",
        "writable": sorted(plan.writable, key=len, reverse=True),
        "protected": plan.protected,
        "unlocked": list(command.may_write),
    }
    (folder / "git.json").write_text(json.dumps(settings))
    inside = f"{plan.environment['HOME']}/.sandbox"
    guard = shlex.join([python, "-I", "-S", f"{inside}/git_guard.py", f"{inside}/git.json"])
    subcommands = git_guard.SUBCOMMANDS.replace(" ", "|")
    script = _GIT_WRAPPER.format(subcommands=subcommands, guard=guard, git=shlex.quote(git))
    (folder / "git").write_bytes(os.fsencode(script))
    (folder / "git").chmod(0o755)
    plan.environment["PATH"] = f"{inside}:{plan.environment.get('PATH', os.defpath)}"
