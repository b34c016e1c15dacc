"""The two places where gofer itself keeps secrets: the owner's file, and a store for users."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator, Set
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from gofer._config.settings import home
from gofer._secrets import remember
from gofer._secrets.current_user import acting
from gofer._util import textfile
from gofer._util.atomic import write_atomically
from gofer._util.records import Records
from gofer._util.threads import in_thread
from gofer.credentials._config import Style, plain_name
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer._core.store import Store

_LOGIN_SUFFIX = "_login"  # of a credential that holds a whole login, and changes at each refresh
_RECHECK = 2.0  # seconds until the first user's token that another process saved is noticed


class OAuthGrant(Struct, frozen=True, tag="oauth", omit_defaults=True):
    """It names its own server, so that no project's settings can send it elsewhere."""

    access_token: str
    token_url: str
    client_id: str
    refresh_token: str | None = None
    renew_at: float | None = None
    expires_at: float | None = None
    claimed_until: float = 0.0  # someone is refreshing it
    style: Style = "form"

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


class Attempt(Struct, frozen=True, tag="attempt"):
    """A login that waits for the browser to come back."""

    state: str
    verifier: str
    redirect_uri: str
    expires_at: float


Entry = str | OAuthGrant | Attempt


class SecretsFile:
    writes = 0  # by this process, which sees its own at once

    def __init__(self, path: str) -> None:
        self.path = path
        self._seen: tuple[object, dict[str, Entry]] = (None, {})

    def entries(self) -> dict[str, Entry]:
        try:
            info = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise UsageError(f"Cannot read {self.path}: {error.strerror}.") from None
        stamp = (info.st_ino, info.st_mtime_ns, info.st_size)
        if stamp != self._seen[0]:
            if info.st_mode & 0o077 and os.name != "nt":
                textfile.warn(f"Others can read your secrets. Run: chmod 600 {self.path}")
            self._seen = stamp, self._read()
        return self._seen[1]

    async def get(self, name: str) -> Entry | None:
        return self.entries().get(name)

    async def swap(self, name: str, old: Entry | None, new: Entry | None) -> bool:
        try:
            return await in_thread(self._swap, name, old, new)
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None

    def _read(self) -> dict[str, Entry]:
        text = textfile.read_prose(self.path).strip() or "{}"
        try:
            found = msgspec.json.decode(text, type=dict[str, Entry])
        except msgspec.DecodeError as error:
            raise UsageError(
                f"{self.path} is not a JSON object of names and secrets ({error}). "
                "Mend it, or delete it and run gofer auth login again."
            ) from None
        entries = {plain_name(k): v.strip() if isinstance(v, str) else v for k, v in found.items()}
        for name, entry in entries.items():  # a tool could show the whole file
            if isinstance(entry, str):
                remember(entry, lasting=not name.endswith(_LOGIN_SUFFIX))
            elif isinstance(entry, OAuthGrant):
                remember(entry.access_token, lasting=False)
                remember(entry.refresh_token or "", lasting=False)
        return entries

    def _swap(self, name: str, old: Entry | None, new: Entry | None) -> bool:
        path = os.path.realpath(self.path)  # a link into a folder of dotfiles stays a link
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with _locked(f"{path}.lock"):
            entries = self._read() if os.path.exists(path) else {}
            if entries.get(name) != old:
                return False
            kept = {key: entry for key, entry in (entries | {name: new}).items() if entry}
            write_atomically(
                Path(path), msgspec.json.format(msgspec.json.encode(kept)) + b"\n", 0o600
            )
            self._seen = (None, {})
            SecretsFile.writes += 1
        return True


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(handle, msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


class StoreVault:
    """One user's secrets in a store. They are read anew each time, so a logout counts at once."""

    def __init__(self, user: str, store: "Store") -> None:
        self._store = store
        self._records: Records[Entry] = Records(store, "credentials", Entry)
        self._user = user

    async def get(self, name: str) -> Entry | None:
        return await self._records.get(self._key(name))

    async def swap(self, name: str, old: Entry | None, new: Entry | None) -> bool:
        if isinstance(new, str | OAuthGrant):
            await self._store.swap("credential-names", name, None, b"per user")
            _kept_in(self._store).names.add(name)
        return await self._records.swap(self._key(name), old, new)

    def _key(self, name: str) -> str:
        return f"{name} {self._user!a}"


Vault = SecretsFile | StoreVault


class _Kept(Struct):
    names: set[str] = set()
    until: float = 0.0


_kept: WeakKeyDictionary["Store", _Kept] = WeakKeyDictionary()


async def kept_by_users(store: "Store") -> Set[str]:
    """The credentials that any user has ever saved there."""
    kept = _kept_in(store)
    if kept.until <= time.monotonic():
        kept.names.update(await store.records("credential-names"))
        kept.until = time.monotonic() + _RECHECK
    return kept.names


def last_kept_by_users(store: "Store") -> Set[str]:
    return _kept_in(store).names


def _kept_in(store: "Store") -> _Kept:
    return _kept.get(store) or _kept.setdefault(store, _Kept())


def owners_file() -> SecretsFile:
    folder = os.environ.get("GOFER_HOME", "")
    return _file(folder if os.path.isabs(folder) else (folder, os.environ.get("HOME")))


@cache  # building the path would cost more than the rest of a look-up
def _file(place: object) -> SecretsFile:
    return SecretsFile(str(home() / "credentials"))


def login_name(server: str) -> str:
    """The credential that holds the login to an MCP server."""
    return f"mcp_{re.sub(r'[^a-z0-9]', '_', server.lower())[:50]}{_LOGIN_SUFFIX}"


def current_vault() -> Vault:
    who = acting.get()
    return owners_file() if who is None or who.user is None else StoreVault(who.user, who.store)


async def put(vault: Vault, name: str, new: Entry | None) -> bool:
    """Set an entry whatever it holds. Returns whether it held anything."""
    while True:
        old = await vault.get(name)
        if old == new or await vault.swap(name, old, new):
            return old is not None
