"""A model behind HTTP: keys, time limits, retries and the two kinds of reply."""

import asyncio
import contextlib
import io
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, ClassVar, NamedTuple, Protocol

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from gofer._core.model import Model, Prompt, Request
from gofer._secrets import looks_secret, mask, mask_url, remember
from gofer._util import http
from gofer._util.time_limit import TimeLimit
from gofer.credentials._chain import withheld
from gofer.errors import BadRequest, GoferError, ProviderError, Unreachable, UsageError
from gofer.events import TextDelta, ThinkingDelta
from gofer.messages import Reply
from gofer.providers import _json, _retry
from gofer.providers._facts import facts_of, prompt_window
from gofer.providers._failures import Refused
from gofer.providers._keys import ApiKey, Key, find_key, given_key, is_placeholder, names_of
from gofer.providers._reply_parts import Reader
from gofer.providers._request_body import Writer
from gofer.providers._sse import Events
from gofer.providers._vendors import VENDORS, Vendor, url_variable

_wire = logging.getLogger("gofer.wire")
_JSON = "application/json"
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_LARGEST_REPLY = 256 << 20
_LARGEST_BATCH = 300_000  # OpenAI embeds that many tokens at once, and none is under a byte
_LARGEST_WRITE = 1 << 20  # aiohttp sends a larger body in pieces only if it is a file

_MISSHAPEN = (*_json.UNREADABLE, LookupError, TypeError, AttributeError, OverflowError)
_FAILURES = (Refused, ProviderError, aiohttp.ClientError, HttpProcessingError, OSError, *_MISSHAPEN)


class EventParser(Protocol):
    def feed(self, data: bytes) -> list[bytes]: ...
    def close(self) -> list[bytes]: ...


class _Access(NamedTuple):
    headers: dict[str, str]
    authorized: bool


class Client(Model):
    """A subclass names its writer and reader, and its paths."""

    writer: ClassVar[type[Writer]]
    reader: type[Reader]
    stream_type: ClassVar[str] = "text/event-stream"
    events: ClassVar[type[EventParser]] = Events
    has_cloud_login: ClassVar[bool] = False  # without a key, `_cloud_headers` signs in
    embedding_batch: ClassVar[int] = 0  # the most texts in one request, if it embeds at all

    def __init__(
        self, provider: str, model: str, vendor: Vendor, key: ApiKey | None = None
    ) -> None:
        """Without `key`, the current user's is looked up for each request."""
        self.name = f"{provider}:{model}"
        self._provider, self._model, self._vendor, self._key = provider, model, vendor, key
        self._credentials, self._further_attempts = names_of(provider, vendor), vendor.retries
        self._facts = facts_of(provider, model)
        self._writer = self.writer(provider, model, self._facts)
        address, mark, query = vendor.base_url.strip().partition("?")
        self._base = _checked(self._base_url(address.rstrip("/")) + mark + query, provider)
        self._login_failure: UsageError | None = None
        self._last_access: tuple[Key, _Access] | None = None  # the latest key that was checked
        self._proxy = http.proxy_for(str(self._base))
        self._urls = self._url(self._path(False)), self._url(self._path(True))
        self._whole_reply_seconds = 2 * vendor.timeout
        self._timeouts = (
            aiohttp.ClientTimeout(sock_connect=30),
            aiohttp.ClientTimeout(sock_read=vendor.timeout, sock_connect=30),
        )
        windows = vendor.context_window
        self._window = windows.get(model) if isinstance(windows, dict) else windows
        self._known_window = self._window or prompt_window(self._facts)
        native = vendor.native_output
        self.native_output = self._enforces_schemas() if native is None else native
        remember(key if isinstance(key, str) else "")
        self._has_own_header = False
        for header, value in vendor.headers.items():
            if looks_secret(header.replace("-", "_")) or "authorization" in header.lower():
                remember(value.rpartition(" ")[2])
            self._has_own_header |= header.lower() in _KEY_HEADERS

    def _path(self, stream: bool) -> str:
        raise NotImplementedError

    def _enforces_schemas(self) -> bool:
        return self._facts.native_output

    async def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        raise NotImplementedError

    def _base_url(self, given: str) -> str:
        return given

    def _headers(self, key: Key | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key.value}"} if key else {}

    async def _cloud_headers(self, url: URL, body: bytes | None) -> dict[str, str]:
        """The headers from the cloud's own credentials. Raises `UsageError` if there are none."""
        raise NotImplementedError

    async def _resolved(self, url: URL) -> URL:
        """The address, with any part that only the credentials can tell."""
        return url

    def _learn(self, request: Request, options: _json.Json, refusal: str) -> bool:
        return self._writer.give_way(request, options, refusal)

    def _is_slow(self, options: _json.Json) -> bool:
        """Whether a whole reply could take so long that an idle connection is dropped."""
        return self._facts.thinks_unasked or bool(
            options.get("thinking") or options.get("web_search")
        )

    def _options(self, request: Request) -> _json.Json:
        options = {**self._vendor.options, **request.options}
        if not options:
            return options
        if not isinstance(limit := options.get("max_tokens"), int | None):
            raise UsageError(f"The option max_tokens is a whole number, not {limit!r}.")
        if options.get("cache_control") is False:  # TOML has no None
            options["cache_control"] = None
        if not isinstance(options.get("cache_control"), dict | None):
            raise UsageError('The option cache_control is false, or a table such as {"ttl": "1h"}.')
        return options

    async def _write(self, request: Request, options: _json.Json, stream: bool) -> bytes:
        return self._writer.write(request, options, stream, self.native_output)

    async def context_window(self) -> int | None:
        return self._known_window

    def _complete(self, prompt: Prompt) -> Coroutine[Any, Any, Reply]:
        return self.complete(prompt)  # which needs no check that it gives a reply

    async def complete(self, prompt: Prompt) -> Reply:
        request = Request.of(prompt)
        options = self._options(request)
        stream = self._is_slow(options)
        for attempt in count():
            body = await self._write(request, options, stream)
            try:
                with TimeLimit(math.inf if stream else self._whole_reply_seconds):
                    response = await self._ask(request, body, stream)
                    try:
                        reader = self.reader(self._writer, request)
                        if self._is_stream(response):
                            async for _ in self._events(response, reader):
                                pass
                        else:
                            reader.whole(await _read(response))
                    finally:
                        if not response.closed:  # one that came whole has released itself
                            response.release()
                return reader.reply()
            except _FAILURES as error:
                if not await self._gives_way(error, request, options, stream, body):
                    await self._wait(error, attempt)
        raise AssertionError

    async def stream(self, prompt: Prompt) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        request = Request.of(prompt)
        options = self._options(request)
        for attempt in count():
            body = await self._write(request, options, True)
            reader, shown = self.reader(self._writer, request), False
            try:
                async with await self._ask(request, body, True) as response:
                    if self._is_stream(response):
                        async for deltas in self._events(response, reader):
                            shown = True
                            for delta in deltas:
                                yield delta
                    else:
                        reader.whole(await _read(response))
                reply = reader.reply()
                break
            except _FAILURES as error:
                if shown:  # only the caller can take back what it has shown, and ask again
                    raise self._explain(error) from None
                if not await self._gives_way(error, request, options, True, body):
                    await self._wait(error, attempt)
        if not shown and reply.thinking:
            yield ThinkingDelta(reply.thinking)
        if not shown and reply.text:
            yield TextDelta(reply.text)
        yield reply

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        if not (size := self.embedding_batch):
            return await super().embed(texts)
        listed = isinstance(texts, Iterable) and not isinstance(texts, str)
        texts = list(texts) if listed else texts
        if not listed or not all(isinstance(text, str) for text in texts):
            raise UsageError('embed takes a list of strings, such as ["one", "two"].')
        vectors: list[list[float]] = []
        for batch in _batches(texts, size):
            vectors += await self._embed(batch)
        if len(vectors) != len(texts):
            raise ProviderError(f"{self.name} gave {len(vectors)} vectors for {len(texts)} texts.")
        return vectors

    async def _fetch(self, url: URL, body: _json.Json | None, decoder: Any = _json.ANY) -> Any:
        """One JSON exchange, with retries: a POST, or without a body a GET."""
        return await self._exchange(url, None if body is None else _json.encode(body), decoder)

    async def _exchange(self, url: URL, body: bytes | None, decoder: Any, kind: str = _JSON) -> Any:
        for attempt in count():
            try:
                with TimeLimit(self._whole_reply_seconds):
                    response = await self._send(url, body, False, {"Content-Type": kind})
                    async with response:
                        return _json.decode(decoder, await _read(response))
            except _FAILURES as error:
                await self._wait(error, attempt)
        raise AssertionError

    def _url(self, path: str) -> URL:
        path, _, query = path.partition("?")
        base = self._base  # some gateways need a query, such as Azure's api-version
        whole = base.with_path(base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
        return whole.update_query(query)

    def _ask(
        self, request: Request, body: bytes, stream: bool
    ) -> Awaitable[aiohttp.ClientResponse]:
        headers = {"Content-Type": _JSON, **self._writer.headers(request)}
        return self._send(self._urls[stream], body, stream, headers)

    async def _send(
        self, url: URL, body: bytes | None, stream: bool, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        access = await self._access(url := await self._resolved(url), body)
        kind, headers = headers["Content-Type"], {**headers, **access.headers}
        if self._vendor.headers:
            headers = _overridden(headers, self._vendor.headers)
        if _wire.isEnabledFor(logging.DEBUG):
            shown = (body or b"").decode() if kind == _JSON else kind
            _wire.debug("%s %s", mask_url(str(url)), mask(shown))
        response = await (await http.client()).request(
            "POST" if body else "GET",
            url,
            data=io.BytesIO(body) if body and len(body) > _LARGEST_WRITE else body,
            headers=headers,
            proxy=self._proxy,
            timeout=self._timeouts[stream],
            allow_redirects=False,
        )
        if response.status < 300:
            return response
        async with response:
            if not access.authorized and response.status in (401, 403):
                failure, self._login_failure = self._login_failure, None
                if failure or response.status == 401:
                    raise failure or self._no_key()
            raise Refused(await _read(response), response.status, response.headers)

    async def _access(self, url: URL, body: bytes | None) -> _Access:
        key = await (given_key(self._key) if self._key else find_key(self._credentials))
        if (last := self._last_access) and last[0] == key:
            return last[1]
        if key and not (key.value.isascii() and key.value.isprintable()):
            raise UsageError(f"The API key holds a character that no key has. {self._key_advice()}")
        if key and key.name and self._needs_key() and is_placeholder(key.value):
            if not self.has_cloud_login:
                raise UsageError(f"{key.name.upper()} holds a placeholder. {self._key_advice()}")
            key = None
        if key or self._has_own_header:
            access = _Access(self._headers(key), True)
            self._last_access = (key, access) if key else None
            return access
        # The cloud's login is the process's, which a user who must bring a key does not get.
        if self.has_cloud_login and not self._login_failure and not withheld(self._credentials[0]):
            try:
                return _Access(await self._cloud_headers(url, body), True)
            except UsageError as failure:
                if self._needs_key():
                    raise
                self._login_failure = failure
        if self._needs_key():
            raise self._no_key()
        return _Access(self._headers(None), False)

    async def check_access(self) -> None:
        """Raise what a request would raise for want of credentials, without sending one."""
        await self._access(await self._resolved(self._urls[False]), None)

    def _is_stream(self, response: aiohttp.ClientResponse) -> bool:
        """`response.content_type` would parse the parameters too, at every turn."""
        kind = response.headers.get("Content-Type", "").partition(";")[0]
        return kind.strip().lower() == self.stream_type

    async def _events(self, response: aiohttp.ClientResponse, reader: Reader) -> AsyncIterator[Any]:
        """The deltas of each piece of a stream."""
        events, content = self.events(), response.content
        while not reader.closed:
            data = await content.readany()
            _check_size(content)
            if deltas := reader.feed(events.feed(data) if data else events.close()):
                yield deltas
            if not data:
                break
        if not (reader.closed or reader.finished):
            raise Unreachable(f"The reply of {self.name} ended early.")
        if deltas := reader.flush():
            yield deltas
        if not content.is_eof():  # only a connection that was read to its end is used again
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async with asyncio.timeout(0.25):
                    await content.readany()

    async def _gives_way(
        self, failure: Exception, request: Request, options: _json.Json, stream: bool, sent: bytes
    ) -> bool:
        """Whether the request can do without what was refused. Another may have found that out."""
        error = self._explain(failure)
        if type(error) is not BadRequest:
            return False
        if await self._write(request, options, stream) != sent:
            return True
        learned = self._learn(request, options, str(error))
        return learned and await self._write(request, options, stream) != sent

    async def _wait(self, failure: Exception, attempt: int) -> None:
        """Return when another attempt makes sense, else raise."""
        error, retries = self._explain(failure), self._further_attempts
        if not isinstance(error, ProviderError) or not await _retry.wait(error, attempt, retries):
            raise error from None

    def _explain(self, error: Exception) -> GoferError:
        if isinstance(error, GoferError):
            return error
        if isinstance(error, Refused):
            explained = error.explain(self.name, self._key_advice())
            if self._facts.retired and explained.status in (404, 410):
                explained.args = (f"{explained} Its vendor has retired this model.",)
            return explained
        at = f"{self.name} at {self._base.origin()}"
        if isinstance(error, aiohttp.ClientSSLError):
            advice = "For a private certificate authority, set SSL_CERT_FILE."
            return ProviderError(f"No secure connection to {at}: {error}. {advice}")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
            advice = "Check the network, the proxy and the base URL."
            return Unreachable(f"Cannot reach {at}: {mask_url(str(error))}. {advice}")
        if isinstance(error, TimeoutError):
            return Unreachable(
                f"{at} stalled. To wait longer, set timeout in its [providers] table."
            )
        if isinstance(error, aiohttp.ClientError | OSError | HttpProcessingError):
            return Unreachable(f"The connection to {at} broke before the reply's end.")
        return Unreachable(f"Cannot read the reply of {at}: {error}. Check the base URL.")

    def _needs_key(self) -> bool:
        """A server of the user's own may need none: it is asked."""
        row = VENDORS.get(self._provider)
        return row is not None and row.base_url == self._vendor.base_url.rstrip("/")

    def _no_key(self) -> UsageError:
        return UsageError(f"No API key for {self._provider}. {self._key_advice()}")

    def _key_advice(self) -> str:
        if self._key:
            return "Check the api_key that was given to gofer.model."
        name = self._credentials[0]
        return f"Set {name.upper()} or run: gofer auth login {name.removesuffix('_api_key')}"


def _checked(address: str, provider: str) -> URL:
    if not address:
        raise UsageError(
            f"No address for {provider}. "
            f"Set {url_variable(provider)}, or base_url under [providers.{provider}]."
        )
    with contextlib.suppress(ValueError):
        if (url := URL(address)).scheme in ("http", "https") and url.host and not url.password:
            return url
    raise UsageError(
        f'The base URL of {provider} is "{mask_url(address)}". '
        "It must start with http:// or https://, and hold no password."
    )


def _overridden(headers: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """The user's own headers take the place of those with the same name, in any letter case."""
    given = {name.lower() for name in own}
    return {name: text for name, text in headers.items() if name.lower() not in given} | own


def _batches(texts: Sequence[str], most: int) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for text in texts:
        size = len(text.encode(errors="replace"))
        if batch and (len(batch) == most or total + size > _LARGEST_BATCH):
            yield batch
            batch, total = [], 0
        batch.append(text)
        total += size
    if batch:
        yield batch


async def _read(response: aiohttp.ClientResponse) -> bytes:
    pieces, content = [], response.content
    while not content.at_eof():
        pieces.append(await content.readany())
        _check_size(content)
    return b"".join(pieces)


def _check_size(content: aiohttp.StreamReader) -> None:
    if content.total_bytes > _LARGEST_REPLY:
        raise ProviderError(f"The reply is larger than {_LARGEST_REPLY >> 20} MB.")
