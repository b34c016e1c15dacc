"""An MCP server's prompts: messages that a user fills in and sends, as slash commands."""

import shlex
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from gofer.errors import UsageError
from gofer.mcp._content import content_parts
from gofer.messages import Input, Media

if TYPE_CHECKING:
    from mcp import types

Fetch = Callable[[str, dict[str, str]], Awaitable["types.GetPromptResult"]]


class Prompt:
    """A message template of an MCP server. `Server.prompts()` lists them.

        [review] = await server.prompts()
        await session.run(await review.render("src/app.py"))

    `name` is SERVER:PROMPT, and `usage` shows the arguments, such as "FILE [STYLE]".
    """

    def __init__(self, server: str, spec: "types.Prompt", fetch: Fetch) -> None:
        self._remote_name, self._fetch = spec.name, fetch
        self._required = {item.name: bool(item.required) for item in spec.arguments or ()}
        self.name = "-".join(f"{server}:{spec.name}".split())
        self.description = spec.description or spec.title or ""
        self.usage = " ".join(
            name.upper() if required else f"[{name.upper()}]"
            for name, required in self._required.items()
        )

    async def render(self, arguments: str | Mapping[str, str] = "") -> Input:
        """The message to send, for arguments by name or as typed after a slash command.

        Typed words fill the arguments in order, quotes keep words together, `name=value` names
        one, and the last argument takes the rest of the line.
        """
        values = self._read(arguments) if isinstance(arguments, str) else dict(arguments)
        if missing := [
            name for name, needed in self._required.items() if needed and name not in values
        ]:
            raise UsageError(f"{missing[0].upper()} is missing. Usage: /{self.name} {self.usage}")
        messages = (await self._fetch(self._remote_name, values)).messages
        dialogue = any(message.role != "user" for message in messages)
        parts: list[str | Media] = []
        for message in messages:
            [part] = content_parts([message.content])
            if isinstance(part, str):
                part = f"{message.role}: {part}" if dialogue else part
                part = f"\n\n{part}" if parts else part
            parts.append(part)
        texts = [part for part in parts if isinstance(part, str)]
        return "".join(texts) if len(texts) == len(parts) else parts

    def _read(self, line: str) -> dict[str, str]:
        values: dict[str, str] = {}
        names = {name.lower(): name for name in self._required}
        words = shlex.shlex(line, posix=True)
        # Apostrophes, backslashes and # are ordinary in what people type.
        words.quotes, words.escape, words.commenters, words.whitespace_split = '"', "", "", True
        while rest := line[words.instream.tell() :].strip():  # type: ignore[attr-defined]
            free = [name for name in self._required if name not in values]
            key, equals, _ = rest.partition("=")
            named = names.get(key.lower()) if equals else None
            if not free:
                raise UsageError(f"Too many arguments. Usage: /{self.name} {self.usage}".strip())
            if len(free) == 1 and named in (None, free[0]):
                rest = rest[len(key) + 1 :] if named else rest
                quoted = rest.count('"') == 2 and rest[0] == rest[-1] == '"'
                return values | {free[0]: rest[1:-1] if quoted else rest}
            try:
                word = words.get_token() or ""
            except ValueError:
                raise UsageError(
                    f"A quote is not closed. Usage: /{self.name} {self.usage}"
                ) from None
            values[named or free[0]] = word[len(key) + 1 :] if named else word
        return values

    def __repr__(self) -> str:
        return f"<Prompt {self.name}>"
