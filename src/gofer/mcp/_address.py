"""Where an MCP server is, and the variables in its address."""

import os
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gofer import credentials
from gofer._config.settings import project_root
from gofer._secrets import looks_secret, remember
from gofer._secrets.current_user import acting
from gofer.errors import UsageError

Transport = Literal["auto", "http", "sse"]
_VARIABLE = re.compile(r"\$\{(?:env:|input:)?(\w+(?:-\w+)*)(?::-([^}]*))?\}")
_HOME = re.compile(r"^(--?[\w-]+=)?~(?=$|[/\\])")


class OAuthOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """For an authorization server that does not let clients register themselves."""

    client_id: str = ""
    client_secret: str = ""
    client_metadata_url: str = ""
    issuer: str = ""
    scopes: list[str] | None = None
    port: int = 0  # of the callback on 127.0.0.1; 0 takes a free one


class ServerAddress(Struct, frozen=True, forbid_unknown_fields=True):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    timeout: float = 60.0
    transport: Transport = "auto"
    oauth: OAuthOptions = OAuthOptions()

    @property
    def takes_login(self) -> bool:
        """Whether this is a URL that has no credentials of its own."""
        in_url = re.match(r"\w+://[^/?#]*@", self.url)
        return bool(self.url) and not in_url and "authorization" not in map(str.lower, self.headers)


def with_folders(text: str) -> str:
    """Fill in a leading `~`, and the names that editors have for folders."""
    if "${" in text:
        root = project_root() or Path.cwd()
        folders = {
            "workspaceFolder": str(root),
            "workspaceFolderBasename": root.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        for name, value in folders.items():
            text = text.replace(f"${{{name}}}", value)
    return _HOME.sub(lambda found: f"{found[1] or ''}{Path.home()}", text)


async def expand(text: str, *, shared: bool = False) -> str:
    """Fill in folders, credentials and variables. What users share gets no user's secret."""
    text, values = with_folders(text), {}
    for found in _VARIABLE.finditer(text):
        name, default = found.groups()
        value = await _value(name, shared) or default
        if value is None:
            whose = "" if current_user() is None else f' for the user "{current_user()}"'
            raise UsageError(f"it needs the variable {name}, which is not set{whose}")
        values[found[0]] = value
    return _VARIABLE.sub(lambda found: values[found[0]], text)


async def expand_table(table: dict[str, str], *, shared: bool = False) -> dict[str, str]:
    """`expand` for each value of `env` or `headers`. The secrets among them are masked."""
    expanded = {key: await expand(value, shared=shared) for key, value in table.items()}
    for key, value in expanded.items():
        if looks_secret(key.replace("-", "_")) or key.lower() == "authorization":
            remember(value.rpartition(" ")[2], lasting=shared)
    return expanded


def current_user() -> str | None:
    """The user on whose behalf this task acts, if any."""
    who = acting.get()
    return who.user if who else None


async def _value(name: str, shared: bool) -> str | None:
    if name in os.environ and not looks_secret(name):
        return os.environ[name]
    if current_user() is None:
        return await credentials.find(name) or os.environ.get(name)
    if shared:
        return credentials.find_local(name) or os.environ.get(name)
    # The chain alone decides, so that a user who must bring a secret never gets the process's.
    return await credentials.find(name)
