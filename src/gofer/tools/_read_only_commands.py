"""Guesses whether a shell command only looks.

Such a command runs unasked on a read-only workspace, with no network. So a wrong guess makes a
command fail or costs a question, and cannot change anything.
"""

import re
from functools import lru_cache

from gofer.extensions._shell import Script

_ALWAYS = re.compile(
    r"ls|cat|head|tail|wc|nl|tac|od|hexdump|strings|file|stat|du|df|pwd|cd|echo|printf|true|false"
    r"|:|test|\[\[?|which|type|whoami|id|uname|nproc|date|basename|dirname|realpath|readlink|seq"
    r"|[ef]?grep|rg|ag|cut|tr|paste|column|comm|cmp|diff|jq|rev|fold|(?:md5|sha\d+)sum|cloc|tokei"
    r"|sleep|for|done|fi|\}"
)
# Programs that only look, unless an argument matches.
_UNLESS = {
    "find": r"-(?:delete|exec|execdir|ok|okdir|fprint\w*|fls)",
    "fd": r"-\w*[xX]\w*|--exec.*",
    "sed": r"-[a-zA-Z]*[if].*|--in-place.*|(?:.*[\s;/\d${gp])?[wW] .*",
    "awk": r"-[if].*|.*(?:system|print[^;}]*[>|]|\|\s*getline).*",
    "sort": r"-\w*o.*|--output.*",
    "tree": r"-o",
    "uniq": r"[^-\d].*",
}
_GIT = re.compile(
    r"(?:status|diff|log|show|blame|grep|shortlog|describe|rev-parse|rev-list|ls-files|ls-tree"
    r"|cat-file|merge-base|show-ref|for-each-ref|check-ignore|diff-tree|name-rev"
    r"|(?:stash|worktree) list|stash show|submodule status|remote get-url"
    r"|(?:branch|tag) (?:-l|--list|--contains|--merged|--no-merged)"
    r"|config(?: --\w+)? (?:-l|--list|--get\S*))(?: .*)?"
    r"|(?:branch|tag|remote)(?: (?:-[avr]+|--(?:all|verbose|show-current|sort=\S+)))*"
    r"|reflog(?: (?:show|-\S+|\d+))*|config [\w.-]+\.\w+",
    re.S,
)
_GIT_OPTIONS = re.compile(r"(?:(?:--no-pager|-P|--no-optional-locks|-C \S+) )*")
_PACKAGES = re.compile(r"(?:pip3?|python3? -m pip) (?:list|show|freeze)(?: (?!-o|--outd)\S+)*")
_BEFORE_PROGRAM = re.compile(r"!|\{|if|then|elif|else|do|(?:LC_\w+|LANG|NO_COLOR)=.*")


@lru_cache(64)
def only_looks(command: str) -> bool:
    script = Script(command)
    return not script.writes and bool(script.commands) and all(map(_looks, script.commands))


def _looks(words: list[str]) -> bool:
    first = next((n for n, w in enumerate(words) if not _BEFORE_PROGRAM.fullmatch(w)), None)
    if first is None:
        return True
    program, *arguments = words[first:]
    if program == "xargs":
        start = next((n for n, w in enumerate(arguments) if w[:1] not in "-{0123456789"), 0)
        return arguments[start : start + 1] != ["xargs"] and _looks(arguments[start:])
    if program == "git" and arguments != ["--version"]:
        rest = _GIT_OPTIONS.sub("", " ".join(arguments), count=1)
        return bool(_GIT.fullmatch(rest)) and not re.search(r" (?:--output|-[dD]\b|--delete)", rest)
    if arguments == ["--version"] or (program == "command" and arguments[:1] == ["-v"]):
        return "/" not in program
    if program in _UNLESS:
        return not any(re.fullmatch(_UNLESS[program], word[:2000], re.S) for word in arguments)
    return bool(_ALWAYS.fullmatch(program) or _PACKAGES.fullmatch(" ".join(words[first:])))
