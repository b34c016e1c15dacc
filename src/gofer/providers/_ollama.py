"""Ollama: Chat Completions, kept inside a window that the server would trim without a word."""

import re

from gofer._core.model import Request
from gofer.errors import BadRequest, ContextTooLong
from gofer.providers._chat import ChatCompletions
from gofer.providers._json import Json

_DEFAULT_WINDOW = 4096
_CLOUD_WINDOW = 128_000
_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 768


class Ollama(ChatCompletions):
    caches_prompts = False  # its window is small, and a prefix costs nothing but time

    def _base_url(self, given: str) -> str:
        if "://" not in given:  # OLLAMA_HOST is often the address that the server listens on
            host, slash, path = given.partition("/")
            port = "" if re.search(r":\d+$", host) else ":11434"
            given = f"http://{host}{port}{slash}{path}"
        given = re.sub(r"(?<=://)(0\.0\.0\.0|\[::\])?(?=[:/]|$)", "127.0.0.1", given, count=1)
        return f"{given.removesuffix('/v1')}/v1"

    def _needs_key(self) -> bool:
        return False

    async def context_window(self) -> int:
        """The window that the server has given this model. Asking loads the model."""
        if not self._window:
            self._window = await self._loaded_window()
        return self._window

    async def _loaded_window(self) -> int:
        if self._model.endswith(("-cloud", ":cloud")) or self._base.host == "ollama.com":
            return self._known_window or _CLOUD_WINDOW  # never loaded here, and never trimmed
        root = self._base.parent
        try:
            await self._fetch(root / "api/generate", {"model": self._model, "stream": False})
            running = await self._fetch(root / "api/ps", None)
        except BadRequest as error:
            if "model" in str(error) and "not found" in str(error).replace("page not found", ""):
                raise BadRequest(
                    f"Ollama lacks the model. Run: ollama pull {self._model}"
                ) from None
            return _DEFAULT_WINDOW  # a gateway that passes on only /v1
        names = {self._model.lower(), f"{self._model.lower()}:latest"}
        for row in (running.get("models") if isinstance(running, dict) else None) or ():
            if str(row.get("name")).lower() in names and row.get("context_length"):
                return int(row["context_length"])
        return _DEFAULT_WINDOW

    async def _write(self, request: Request, options: Json, stream: bool) -> bytes:
        body = await super()._write(request, options, stream)
        text, images = re.subn(rb";base64,[A-Za-z0-9+/=]+", b"", body)
        tokens = len(text) // _BYTES_PER_TOKEN + images * _TOKENS_PER_IMAGE
        if tokens > (window := await self.context_window()):
            raise ContextTooLong(
                f"About {tokens} tokens pass the {window} that Ollama gives {self._model}. "
                "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
            )
        return body
