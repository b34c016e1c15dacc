"""What a tool knows of the call that it serves."""

import os
from collections.abc import Awaitable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gofer._config.settings import settings
from gofer._secrets import looks_secret, mask, remember
from gofer.credentials import find_local
from gofer.events import Event, ToolOutputDelta

if TYPE_CHECKING:
    from gofer._core.run import Run


class Context:
    """Given to `execute`, and to a function with a parameter of this type.

    `Context()` serves to call a tool without an agent.
    """

    __slots__ = ("_config", "_key", "_workspace", "approved", "call_id", "run", "tool")

    def __init__(
        self,
        *,
        workspace: str | Path | None = None,
        config: Mapping[str, Any] | None = None,
        tool: str = "",
    ) -> None:
        self.run: Run | None = None
        self.tool = tool
        self.call_id = ""
        self.approved = False  # a person has approved this very call
        self._workspace = workspace
        self._config = config
        self._key = ""

    @property
    def workspace(self) -> Path:
        if self.run:
            return self.run.workspace
        return Path(self._workspace or ".").expanduser().resolve()

    @property
    def read_only(self) -> bool:
        return self.run is not None and self.run.read_only

    @property
    def session_id(self) -> str | None:
        return self.run.session_id if self.run else None

    @property
    def user(self) -> str | None:
        return self.run.user if self.run else None

    @property
    def call_key(self) -> str:
        """The same on every attempt at this call and on no other: an idempotency key."""
        if not self._key:
            import hashlib

            seed = self.run._call_seed(self.call_id) if self.run else os.urandom(16)
            self._key = hashlib.sha256(seed).hexdigest()[:32]
        return self._key

    @property
    def config(self) -> Mapping[str, Any]:
        """The agent's `config`, then `[tools.NAME]` in the settings, then local credentials."""
        given = self.run.agent.config if self.run else self._config or {}
        own = given.get(self.tool)
        tables = settings().tools.get(self.tool, {}), given, own if isinstance(own, dict) else {}
        return _Config({key: value for table in tables for key, value in table.items()})

    def emit(self, event: Event) -> Awaitable[None]:
        """Add an event of your own to the log, from any thread. Await it to know it is stored."""
        return self.run.emit(event) if self.run else _Nothing()

    def progress(self, text: str) -> None:
        """Show output while the tool runs. It is not stored."""
        if self.run:
            self.run.emit(ToolOutputDelta(self.call_id, mask(text)))


class _Nothing:
    def __await__(self) -> Any:
        return iter(())


class _Config(Mapping[str, Any]):
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> Any:
        if key in self._values:
            value = self._values[key]
            if isinstance(value, str) and looks_secret(key):
                remember(value)
            return value
        if (secret := find_local(key)) is None:
            raise KeyError(
                f"{key} (set it in the settings under [tools], or as {key.upper()}; "
                "for a user's own, await credentials.require)"
            )
        return secret

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
