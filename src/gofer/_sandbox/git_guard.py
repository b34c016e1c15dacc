"""Runs in place of git in the sandbox, and refuses a checkout that could only be half done.

git goes on when it cannot write a file, and leaves the tree between two commits. This is a
courtesy and no boundary: the sandbox keeps those files as they are either way.

Usage: python git_guard.py SETTINGS_FILE ARGUMENT... It imports only `paths`, copied beside it.
"""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
from typing import Any

SUBCOMMANDS = (
    "checkout switch merge rebase pull reset restore stash cherry-pick revert worktree branch"
)
_RENAMES = {"-m", "-M", "--move", "-c", "-C", "--copy"}  # of a branch, and so of its settings
_TAKES_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")


class _Git:
    def __init__(self, command: list[str]) -> None:
        self._command = command

    def __call__(self, *words: str) -> list[str]:
        """The lines of its output, or its fields under -z. A failure has none."""
        done = subprocess.run([*self._command, *words], capture_output=True, input=b"")
        text = "" if done.returncode else os.fsdecode(done.stdout)
        return [item for item in text.split("\0" if "-z" in words else "\n") if item]

    def commit(self, word: str) -> str | None:
        for name in ("@{-1}",) if word == "-" else (word, f"origin/{word}"):
            if found := self("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"):
                return found[0]
        return None

    def diff(self, *words: str) -> list[str]:
        return self("diff", "--name-only", "--no-renames", "--no-relative", "-z", *words)


def _rewritten(git: _Git, action: str, arguments: list[str]) -> list[str]:
    """The files that the command would write or remove, relative to the top of the work tree."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    options = {word for word in arguments[:cut] if word.startswith("-") and word != "-"}
    words = [word for word in arguments[:cut] if word not in options]
    named = {word: git.commit(word) for word in words[:8]}
    commits = [commit for commit in named.values() if commit]
    paths = arguments[cut + 1 :] or [word for word in words if not named.get(word)]
    if action == "stash":
        return _stashed(git, words, arguments[cut + 1 :])
    if action == "restore":
        only_index = options & {"--staged", "-S"} and not options & {"--worktree", "-W"}
        commits += [o.partition("=")[2] for o in options if o.startswith("--source=")]
        return [] if only_index else git.diff(*commits[:1], "--", *paths)
    if action == "reset":
        is_hard = options & {"--hard", "--merge", "--keep"}
        return git.diff(*(commits or ["HEAD"])[:1]) if is_hard else []
    if action in ("checkout", "switch"):
        if action == "checkout" and paths and not options & {"-b", "-B", "--orphan"}:
            return git.diff(*commits[:1], "--", *paths)
        start = [] if options & {"-f", "--force", "--discard-changes"} else ["HEAD"]
        return git.diff(*start, (commits or ["HEAD"])[-1])
    if action in ("cherry-pick", "revert"):
        ranges = [word for word in words if ".." in word]
        spans = [*ranges, *(f"{commit}^..{commit}" for commit in commits)]
        return [path for span in spans for path in git.diff(span)]
    if action == "pull":
        git("fetch", *words)
        commits = ["FETCH_HEAD"] if words else []
    elif options & {"--abort", "--continue", "--skip", "--quit"}:
        return []
    # A rebase first goes back to the other side, and so also rewrites this side's own files.
    between = ".." if action == "rebase" or options & {"--rebase", "-r"} else "..."
    return [path for c in commits or ["@{upstream}"] for path in git.diff(f"HEAD{between}{c}")]


def _stashed(git: _Git, words: list[str], paths: list[str]) -> list[str]:
    verb = words[0] if words else "push"
    if verb in ("pop", "apply"):
        return git("stash", "show", "--name-only", "-z", *words[1:])
    return [] if verb in ("list", "show", "drop", "clear") else git.diff("HEAD", "--", *paths)


def _starts_tracking(git: _Git, arguments: list[str]) -> bool:
    """Whether a checkout makes a branch from a remote one, which git notes in its settings."""
    if {"--no-track", "--detach", "--"}.intersection(arguments) or not arguments:
        return False
    name = git("rev-parse", "--verify", "--quiet", "--symbolic-full-name", arguments[-1])
    if any(re.fullmatch(r"-[qf]*[bBcCt]|--track.*", word) for word in arguments):
        return any(each.startswith("refs/remotes/") for each in name)
    return not name and bool(git("for-each-ref", f"refs/remotes/*/{arguments[-1]}"))


def _worktree_files(git: _Git, top: str, arguments: list[str]) -> list[str]:
    """The absolute paths that `git worktree add` or `remove` would write or remove."""
    words = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-") and before not in ("-b", "-B", "--reason")
    ]
    if len(words) < 2 or words[0] not in ("add", "remove"):
        return []
    folder = os.path.realpath(os.path.join(top, *git("rev-parse", "--show-prefix"), words[1]))
    commit = git.commit(words[2]) if words[2:] else None
    names = git("ls-tree", "-r", "--full-tree", "--name-only", "-z", commit or "HEAD")
    files = [f"{folder}/{name}" for name in names]
    if words[0] == "remove":
        own = git("-C", folder, "rev-parse", "--absolute-git-dir")
        files += [f"{folder}/.git", *(f"{git_dir}/commondir" for git_dir in own)]
    return files


def _needs(files: list[str], settings: dict[str, Any]) -> list[str]:
    """What the command would have to ask for, to write all of these."""
    rules = runpy.run_path(os.path.join(os.path.dirname(__file__), "paths.py"))
    is_within, needs = rules["is_within"], set()
    for file in files:
        root = next((folder for folder in settings["writable"] if is_within(file, folder)), None)
        if any(is_within(file, path) for path in settings["protected"]):
            needs.add(next(path for path in settings["protected"] if is_within(file, path)))
        elif root is None:
            if is_within(file, settings["top"]):
                needs.add(settings["top"])
        elif not any(is_within(file, path) for path in settings["unlocked"]):
            parts = os.path.relpath(file, root).split("/")
            for end in range(1, len(parts) + 1):
                name = "/".join(parts[:end])
                if rules["is_protected"](name, end < len(parts)):
                    is_new = not os.path.lexists(f"{root}/{name}")
                    needs.update([f"{root}/{name}"] if is_new else [])
                    break
    return [f"write:{path}" for path in sorted(needs)]


def main(settings_file: str, *arguments: str) -> None:
    with open(settings_file) as file:
        settings = json.load(file)
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in _TAKES_VALUE else 1
    git, top = _Git([settings["git"], *arguments[:at]]), settings["top"]
    action, *rest = arguments[at:] or [""]
    if action in SUBCOMMANDS.split() and git("rev-parse", "--show-toplevel") == [top]:
        if action == "worktree":
            files = _worktree_files(git, top, rest)
        elif action == "branch":
            files = [settings["config"]] if _RENAMES.intersection(rest) else []
        else:
            files = [f"{top}/{name}" for name in _rewritten(git, action, rest)]
        if action in ("checkout", "switch") and _starts_tracking(git, rest):
            files.append(settings["config"])
        if needs := _needs(files, settings):
            sys.exit(
                f"git {action} was not started: it would change files that the sandbox guards, "
                f"and stop half way. Run it again with needs={json.dumps(needs)}."
            )
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    os.execv(settings["git"], [settings["git"], *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
