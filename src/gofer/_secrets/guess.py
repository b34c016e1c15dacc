"""Tells secrets from ordinary values, by a variable's name and by the look of its value."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

# A short value such as "postgres" is also an ordinary word, and masking it would garble files.
SHORTEST_GUESSED = 12

# Patterns stay text until they are used, since compiling them all would slow every start.
_SECRET_WORD = r"\w*(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE)S?|PASS|PWD|PAT|CREDENTIALS?"
_OTHER_WORDS = {"MONKEY", "DONKEY", "TURKEY", "HOCKEY", "HOTKEY", "HOTKEYS", "VALKEY"}
# As in OAUTH_TOKEN_URL and CACHE_KEY: the value says something about a secret, or is another key.
_DESCRIBING = set(
    """ALGORITHM ALIAS ARN AUDIENCE BACKEND CLASS CMD COLUMN COMMAND COOKIE DIR DIRECTORY DOMAIN
    EMAIL ENDPOINT ENGINE ENV EXPIRES EXPIRY FIELD FILE FILENAME FORMAT HASHER HEADER HOST ID
    ISSUER LABEL LENGTH LIFETIME LIMIT LOCATION MANAGER METHOD MODE MODEL NAME NAMESPACE PARAM
    PATH PATTERN PER POLICY PREFIX PROVIDER REGEX REGION SCOPE SCOPES SOURCE STORE STRATEGY
    SUBJECT SUFFIX TABLE TEMPLATE TIMEOUT TTL TYPE URI URL VAULT VERSION""".split()  # noqa: SIM905 (a list would take a line for each)
)
_OTHER_KEYS = {"CACHE", "FOREIGN", "OBJECT", "PARTITION", "PRIMARY", "PROJECT", "ROUTING", "SORT"}
_TEMPLATE = r"<[^<>]*>|\$\{\w+\}|\{\{[^{}]*\}\}|([a-z]{1,6}[-_]){0,3}[x*.…_-]+|password|lm-studio"
_FILL_ME_IN = (
    r"your.{0,30}(key|token|secret|password)|(key|token|secret|password).{0,6}here"
    r"|(change|replace).?(me|this|with)|placeholder|dummy|not.?(needed|required|set|used)|no.?key"
)
_URL_LOGIN = r"://([^/\s:@]*):([^/\s]+)@"
_PASSWORD_OPTION = r"(?i)[?&; ](?:password|pwd)=([^&;\s]+)"
# A token as a URL's user, as an option of a URL or a connection string, or in a header.
_INNER_TOKEN = (
    r"(?i)://([^/\s:@]+):?(?:x-oauth-basic)?@|(?:key|token|secret|sig)=([^&;,\s]+)"
    r"|\b(?:bearer|basic)(?: |%20)([\w.+/=~-]+)"
)
_SECRET_IF_GENERATED = {"AUTH", "AUTHORIZATION", "PEPPER", "SALT"}  # as a name's last word


def looks_secret(name: str) -> bool:
    """Whether a variable, header or setting of this name may hold a secret."""
    return bool(_secret_places(_words(name)))


def looks_generated(value: str) -> bool:
    """Whether a value holds a long run of letters and digits, as tokens do and words do not."""
    runs = re.findall(r"[A-Za-z0-9]{16,}|[0-9a-f-]{32,}", value)
    return any(re.search(r"\d", run) and re.search("[A-Za-z]", run) for run in runs)


def is_placeholder(value: str) -> bool:
    """Whether a value only stands where a secret would go, as "your-api-key-here" does."""
    if len(value) > 100:
        return False
    in_words = re.fullmatch(r"[A-Za-z_ .!-]+", value) and re.search(_FILL_ME_IN, value.lower())
    return bool(in_words or re.fullmatch(_TEMPLATE, value.lower()))


def holds_secret(name: str, value: str, shortest: int = SHORTEST_GUESSED) -> bool:
    """Whether the whole value of a variable is taken for a secret."""
    if len(value) < shortest and not _is_short_password(name, value):
        return False
    words = _words(name)
    if not (places := _secret_places(words)):
        may_be = "WEBHOOK" in words or not _SECRET_IF_GENERATED.isdisjoint(words[-1:])
        return may_be and looks_generated(value)
    last = places[-1]
    before = words[last - 1] if last and words[last] == "KEY" else ""
    if before in ("PUBLIC", "PUBLISHABLE") or os.path.exists(os.path.expanduser(value)):
        return False
    is_place = re.match(r"(~|\.{0,2})/[\w./-]+$|https?://", value)
    if is_place or before in _OTHER_KEYS or _DESCRIBING.intersection(words[last + 1 :]):
        return looks_generated(value)
    return True


def passwords_in(value: str) -> Iterator[str]:
    """What to mask of the passwords and tokens in a URL, a connection string or a header.

    One that could be an ordinary word is given as ":word@", to be masked in a URL alone.
    """
    for user, password in re.findall(_URL_LOGIN, value) if "@" in value else ():
        if password != user and not is_placeholder(password):
            yield from (password, unquote(password)) if _stands_out(password) else [f":{password}@"]
    for password in re.findall(_PASSWORD_OPTION, value) if "=" in value else ():
        if _stands_out(password):
            yield from (password, unquote(password))
    for groups in re.findall(_INNER_TOKEN, value) if len(value) > 16 else ():
        if looks_generated(token := "".join(groups)):
            yield from (token, unquote(token))


def _is_short_password(name: str, value: str) -> bool:
    """People choose passwords such as "hunter2!", which are short but no ordinary words."""
    if len(value) < 8 or not re.search(r"(?i)(pass|passwd|password|_pwd)$", name):
        return False
    return bool(re.search("[A-Za-z]", value) and re.search("[^A-Za-z_. -]", value))


def _stands_out(password: str) -> bool:
    return len(password) >= (SHORTEST_GUESSED if password.isalpha() else 8)


def _words(name: str) -> list[str]:
    return re.findall("[A-Z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper())


def _secret_places(words: list[str]) -> list[int]:
    if words == ["PWD"]:  # the shell's working directory
        return []
    return [
        place
        for place, word in enumerate(words)
        if word not in _OTHER_WORDS and re.fullmatch(_SECRET_WORD, word)
    ]
