"""The table `[credentials]`."""

import re
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from gofer._config.settings import section, settings
from gofer.errors import UsageError

ORDER = ("environment", "file", "resolver", "database", "oauth")
# Where a token endpoint wants the client's secret, and how it wants the other fields.
Style = Literal["form", "basic", "basic_json"]


class OAuthApp(Struct, frozen=True):
    client_id: str
    token_url: str
    authorize_url: str | None = None
    device_url: str | None = None
    scopes: list[str] = []
    port: int = 0  # of the command's callback on 127.0.0.1; 0 takes a free one
    style: Style = "form"


class Config(Struct):
    order: list[str] | None = None
    per_user: list[str] = []
    shared: list[str] = []
    oauth: dict[str, OAuthApp] = {}


_checked: tuple[object, Config] = (None, Config())


def config() -> Config:
    global _checked
    in_force = settings()
    if _checked[0] is not in_force:
        _checked = in_force, _load()
    return _checked[1]


def plain_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def checked_name(name: str) -> str:
    """The name is not shown, since a wrong one is often the secret itself."""
    name = plain_name(name)
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise UsageError("A credential's name is up to 64 letters, digits and _: github_token.")
    return name


def _load() -> Config:
    found = section("credentials", Config)
    found.order = found.order and [name.strip().lower() for name in found.order]
    found.per_user = list(map(checked_name, found.per_user))
    found.shared = list(map(checked_name, found.shared))
    found.oauth = {checked_name(name): app for name, app in found.oauth.items()}
    for key in ("per_user", "shared", "oauth"):
        # "github" would be obeyed as a credential that nobody asks for.
        if not all("_" in name for name in getattr(found, key)):
            fix = "Write github_token, not github."
            raise UsageError(f'[credentials]: "{key}" takes full names, which have a _. {fix}')
    if both := sorted({*found.per_user} & {*found.shared}):
        raise UsageError(f"[credentials]: {both[0]} is in both per_user and shared. Choose one.")
    for name, app in found.oauth.items():
        where = f"[credentials.oauth.{name}]"
        if not (app.authorize_url or app.device_url):
            raise UsageError(f"{where}: set authorize_url, device_url or both.")
        for url in (app.token_url, app.authorize_url, app.device_url):
            if url is not None and not _is_private(url):
                raise UsageError(f'{where}: "{url}" must begin with https://.')
    return found


def _is_private(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    local = parts.hostname in ("127.0.0.1", "localhost", "::1")
    return bool(parts.hostname) and (parts.scheme == "https" or (parts.scheme == "http" and local))
