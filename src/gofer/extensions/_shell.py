"""Reads a shell command well enough to hold it against rules.

It errs on one side: what it cannot see through is never allowed by a rule, and always denied.
"""

import re
from collections.abc import Iterator

UNKNOWN = "\0"  # stands for text that only the running shell will know
MAX_LENGTH, _MAX_DEPTH, _MAX_WRAPPED_WORDS = 100_000, 16, 200
_MAX_READINGS = 40 * MAX_LENGTH  # in characters; wrappers of wrappers multiply them

_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "while", "until", "do"}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "source", "."}
# These run their arguments: as a script, or as a program and its arguments.
_EVALUATORS = _SHELLS | {"eval", "trap", "alias", "watch", "su", "ssh", "flock", "script"}
_WRAPPERS = _EVALUATORS | set(
    "env sudo doas command builtin exec nice ionice nohup setsid stdbuf time timeout xargs find "  # noqa: SIM905
    "parallel busybox chroot strace taskset unshare coproc function".split()
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[[^\]]*\])?\+?=")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
# After {NAME}, a redirection sets that variable.
_HARMLESS = re.compile(r"(?<!\})(?:[0-9]?>&[12]|(?:[0-9&]?>>?|<) ?/dev/null)(?=[ \t\n;|&)]|\Z)")
_REDIRECTION = re.compile(r"(?:\{\w+\}|[0-9]*+)(?:\\\n)*+(<<<|<<-?|<[>&]?|>[>&|]?)(?!\()|&>>?")
_ORDINARY = re.compile(r"[^ \t\n;&|()<>\\'\"$`]+")
_ARRAY = re.compile(r"""\((?:[^()<>;&|'"`\\#]|"[^"\n`\\(]*"|'[^'\n]*')*\)""")
_BRACES = re.compile(r"\{(?=.*(?:,|\.\.))", re.S)


class Script:
    """`commands` holds the words of each simple command, those in substitutions included.

    It is `plain` if these are all that it does: no substitution, variable or redirection.
    `writes` says that it redirects output to a file.
    """

    def __init__(self, text: str, depth: int = 0) -> None:
        self.commands: list[list[str]] = []
        self.plain, self.writes = True, False
        self._text, self._at, self._depth = text, 0, depth
        self._arithmetic = text.find("((")
        try:
            if len(text) > MAX_LENGTH:
                raise ValueError
            self._list(nested=False)
        except ValueError:
            self.commands.append([UNKNOWN])
            self.plain = False

    def readings(self) -> Iterator[str]:
        """Every command that may come to run, less paths, wrappers and leading options."""
        room = _MAX_READINGS
        for reading in self._readings():
            yield reading
            if (room := room - len(reading)) < 0:
                yield UNKNOWN
                return

    def _readings(self) -> Iterator[str]:
        for words in self.commands:
            yield " ".join(words)
            first = next((n for n, word in enumerate(words) if not _is_prefix(word)), len(words))
            if words := words[first:]:
                yield from self._unwrapped(words)

    def _unwrapped(self, words: list[str]) -> Iterator[str]:
        program = _program(words[0])
        yield from _without_options(program, words[1:])
        if program not in _WRAPPERS:
            return
        if len(words) > _MAX_WRAPPED_WORDS:
            yield UNKNOWN
            return
        first = 0
        if program == "find":
            first = next((n for n, w in enumerate(words) if w.startswith(("-exec", "-ok"))), -1)
        evaluated = False
        for index in range(first, len(words)) if first >= 0 else ():
            name, rest = _program(words[index]), words[index + 1 :]
            # What follows the wrapped program is mostly its arguments, which may well be unknown.
            if UNKNOWN not in name or _may_precede_program(words[first:index]):
                yield from _without_options(name, rest)
                if "xargs" in words[:index]:  # which adds arguments from its input
                    yield f"{' '.join([name, *rest])} {UNKNOWN}"
            if name in _SHELLS and _reads_its_input(rest):
                yield UNKNOWN
            splits = name == "env" and any(re.match(r"-\w*S|--split", word) for word in rest)
            if (name in _EVALUATORS or splits) and not evaluated:
                evaluated = True
                for word in [" ".join(rest)] if name == "eval" else rest:
                    code = word.partition("=")[2] if name == "alias" else word
                    if name == "eval" or not code.isalnum():
                        yield from Script(code, self._depth + 4)._readings()

    def _list(self, nested: bool) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ValueError
        text = self._text
        words: list[str] = []
        documents: list[tuple[str, bool, bool]] = []
        ended_in_sh = False  # `a &>f b` is one command in bash, and two in sh
        while self._at < len(text):
            char = text[self._at]
            ended_in_sh = bool(words) and (ended_in_sh or text.startswith("&>", self._at))
            if char in " \t" or text.startswith("\\\n", self._at):
                self._at += 1 + (char == "\\")
            elif char == "#":
                self._at = self._line_end()
            elif found := _HARMLESS.match(text, self._at):
                self._at = found.end()
            elif found := _REDIRECTION.match(text, self._at):
                self._redirection(found, documents)
            elif text.startswith("=(", self._at - 1) and not _ARRAY.match(text, self._at):
                raise ValueError  # after an error in an array, bash goes on at the next line
            elif char in "\n;&|()":
                self._at += 1
                self.commands += [words] if words else []
                words = []
                if char == "\n":
                    self._documents(documents)
                elif char in "()":
                    self.plain = False
                    if char == "(":
                        self._list(nested=True)
                    elif nested:
                        self._depth -= 1
                        return
            elif ended_in_sh:
                raise ValueError
            else:
                words.append(self._word())
                if nested and words[-1] == "case":  # its patterns end in a ) that closes nothing
                    raise ValueError
        self.commands += [words] if words else []
        if nested:
            raise ValueError

    def _redirection(self, found: re.Match[str], documents: list[tuple[str, bool, bool]]) -> None:
        self.plain, self._at = False, found.end()
        self.writes = self.writes or ">" in found[0]
        if self._text.startswith("\\\n", self._at):  # the operator may go on in the next line
            raise ValueError
        while self._text.startswith((" ", "\t", "\\\n"), self._at):
            self._at += 1 + (self._text[self._at] == "\\")
        start, target = self._at, self._word()
        if (operator := found[1]) in ("<<", "<<-"):
            # In arithmetic, << is a shift, and the lines after it are commands.
            line = self._text.rfind("\n", 0, start) + 1
            if 0 <= self._arithmetic < start or self._text.find("[", line, start) >= 0:
                raise ValueError
            documents.append((target, operator == "<<-", self._text[start : self._at] == target))

    def _documents(self, documents: list[tuple[str, bool, bool]]) -> None:
        while documents:
            marker, indented, expands = documents.pop(0)
            while True:
                if self._at >= len(self._text):
                    raise ValueError
                end = self._line_end()
                line = self._text[self._at : end]
                if (line.lstrip("\t") if indented else line) == marker:
                    self._at = end + 1
                    break
                if expands:
                    self._quoted("\n")
                else:
                    self._at = end + 1

    def _word(self) -> str:
        text, word, bare = self._text, "", ""
        while self._at < len(text):
            char = text[self._at]
            if found := _ORDINARY.match(text, self._at):
                word, bare, self._at = word + found[0], bare + found[0], found.end()
            elif text.startswith(("<(", ">("), self._at):
                self.plain, self._at = False, self._at + 2
                self._list(nested=True)
                word += UNKNOWN
            elif char == "'":
                end = text.index("'", self._at + 1)
                word, self._at = word + text[self._at + 1 : end], end + 1
            elif char == '"':
                self._at += 1
                word += self._quoted('"')
            elif char == "\\":
                word, self._at = word + text[self._at + 1 : self._at + 2].strip("\n"), self._at + 2
            elif char in "$`":
                word += self._expansion(quoted=False)
            else:
                break
        if "}" in bare and _BRACES.match(bare, bare.find("{")):
            self.plain, word = False, word.replace("{", UNKNOWN, 1)
        return word

    def _quoted(self, closer: str) -> str:
        text, pieces = self._text, []
        while self._at < len(text):
            char = text[self._at]
            if char in "$`":
                pieces.append(self._expansion(quoted=True))
                continue
            self._at += 1
            if char == closer:
                return "".join(pieces)
            if char == "\\" and text[self._at : self._at + 1] in ("$", "`", '"', "\\", "\n"):
                char, self._at = text[self._at].strip("\n"), self._at + 1
            pieces.append(char)
        raise ValueError

    def _expansion(self, quoted: bool) -> str:
        text, start = self._text, self._at
        self.plain, self._at = False, start + 1
        if text[start] == "`":
            end = text.index("`", start + 1)
            if "\\" in (inner := text[start + 1 : end]):
                raise ValueError
            self.commands += Script(inner, self._depth).commands
            self._at = end + 1
        elif text.startswith("$((", start) and (end := text.find("))", start)) > 0:
            if re.fullmatch(r"[\w +*/%-]*", text[start + 3 : end].replace("$", "")):
                self._at = end + 2
            else:
                self._at += 1
                self._list(nested=True)
        elif text.startswith("$(", start):
            self._at += 1
            self._list(nested=True)
        elif text.startswith("${", start):
            self._at = text.index("}", start) + 1
            if re.search(r"""[`'"\\(]|@P|\$\{|^[\s|]""", text[start + 2 : self._at]):
                raise ValueError
        elif text.startswith("$'", start) and not quoted:
            if not (found := re.compile(r"\$'(?:[^'\\]|\\.)*'", re.S).match(text, start)):
                raise ValueError
            self._at = found.end()
        elif found := _VARIABLE.match(text, self._at):
            self._at = found.end()
        elif text.startswith("$\\\n", start):
            raise ValueError
        elif quoted or not text.startswith('$"', start):
            return "$"
        return UNKNOWN

    def _line_end(self) -> int:
        end = self._text.find("\n", self._at)
        return len(self._text) if end < 0 else end


def _is_prefix(word: str) -> bool:
    return word in _KEYWORDS or _ASSIGNMENT.match(word) is not None


def _may_precede_program(words: list[str]) -> bool:
    """Whether these can all be wrappers, their options and the options' values."""
    return all(
        word[:1] in "-0123456789"
        or before.startswith("-")
        or _is_prefix(word)
        or _program(word) in _WRAPPERS
        for before, word in zip(["", *words], words, strict=False)
    )


def _program(word: str) -> str:
    name = word.rpartition("/")[2]
    return UNKNOWN if name not in ("[", "[[") and re.search(r"[*?\[\0]", name) else name


def _reads_its_input(arguments: list[str]) -> bool:
    files = [word for word in arguments if not word.startswith("-")]
    return not files or "-s" in arguments or files[0].startswith(("/dev/", "/proc/"))


def _without_options(program: str, arguments: list[str]) -> Iterator[str]:
    """`git -C x push` is also `git push`."""
    yield " ".join([program, *arguments])
    for index in range(1, min(len(arguments), 16)):
        if not any(word.startswith("-") for word in arguments[max(index - 2, 0) : index]):
            break
        yield " ".join([program, *arguments[index:]])
