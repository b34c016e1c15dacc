"""One exchange with a service. The token goes to the service's own origin and nowhere else."""

import asyncio
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import Struct

from gofer import GoferError
from gofer._util import http
from gofer._util.textfile import to_text
from gofer.errors import UsageError

if TYPE_CHECKING:
    import aiohttp

SECONDS = 60
LARGEST = 20_000_000
UNSURE = "The change may have been made all the same: check before you repeat it."
_REDIRECTS = 5


class ServiceError(GoferError):
    """A service refused or failed. `code` is its own name for the failure."""

    def __init__(
        self, message: str = "", *, status: int | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Broken(Exception):
    """No whole answer came. Unless `sent`, the service has not seen the request."""

    def __init__(self, why: object, sent: bool) -> None:
        super().__init__(str(why) or f"no answer in {SECONDS} s")
        self.sent = sent


class Call(Struct, frozen=True):
    """A request. `body` is sent as JSON, and `form` as a form."""

    method: str
    path: str
    query: Mapping[str, Any] = {}
    body: Any = None
    form: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = {}

    def replace(self, **changes: Any) -> "Call":
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)

    def following(self, link: str | None) -> "Call | None":
        """The next page. Only the link's query is taken, so it cannot lead to another host."""
        query = parse_qs(urlsplit(link or "").query, keep_blank_values=True)
        return self.replace(path=self.path.partition("?")[0], query=query) if query else None


class Response(Struct, frozen=True):
    """`data` is the decoded JSON, or else the text. Headers' names are in lower case."""

    status: int
    headers: dict[str, str]
    data: Any

    def get(self, key: str) -> Any:
        """A field of the answer, or None if it is absent or the answer is no object."""
        return self.data.get(key) if isinstance(self.data, dict) else None

    def link(self, relation: str) -> dict[str, str]:
        """An entry of the `Link` header: its attributes, and its address as "url"."""
        for url, rest in re.findall(r"<([^<>]*)>([^<]*)", self.headers.get("link", "")):
            attributes = dict(re.findall(r';\s*(\w+)="?([^";,]*)', rest))
            if attributes.get("rel") == relation:
                return attributes | {"url": url}
        return {}


async def exchange(call: Call, address: str, headers: Mapping[str, str]) -> Response:
    import aiohttp

    try:
        async with asyncio.timeout(SECONDS):
            return await _follow(call, address, {**headers, **call.headers})
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise Broken(error, sent=False) from None
    except ValueError as error:  # a port out of range, half of a surrogate pair
        raise UsageError(f"The request to {address} cannot be sent: {error}") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Broken(error, sent=True) from None


async def _follow(call: Call, address: str, headers: dict[str, str]) -> Response:
    from yarl import URL

    url, data = URL(address).extend_query(_pairs(call.query)), None
    if call.form is not None:
        data = URL().with_query(_pairs(call.form)).raw_query_string.encode()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    elif call.body is not None:
        data = msgspec.json.encode(call.body)
        headers["Content-Type"] = "application/json"
    client, fetches = await http.client(), call.method == "GET"
    for _ in range(_REDIRECTS + 1):
        async with client.request(
            call.method,
            url,
            data=data,
            headers=headers,
            proxy=http.proxy_for(str(url)),
            allow_redirects=False,
            middlewares=(_send_once,),
        ) as reply:
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return await _read(reply)
        target = url.join(URL(reply.headers["Location"], encoded=True))
        home = (target.scheme, target.host, target.port) == (url.scheme, url.host, url.port)
        if fetches and not home and target.scheme in (url.scheme, "https"):
            headers = {}  # a download, whose address carries its own signature
        elif not home or not (fetches or reply.status >= 307):
            break
        url = target
    done = not fetches and reply.status in (302, 303)  # how a web server says "saved, now look"
    raise ServiceError(
        f"{address} redirects to {target.with_query(None)}, which was not followed. "
        f"Check base_url, and whether the thing was renamed.{f' {UNSURE}' * done}",
        status=reply.status,
    )


async def _send_once(
    request: "aiohttp.ClientRequest", send: "aiohttp.ClientHandlerType"
) -> "aiohttp.ClientResponse":
    # Left to itself, aiohttp sends a PUT or a DELETE again when the connection drops.
    import aiohttp

    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise Broken(error, sent=True) from None


async def _read(reply: "aiohttp.ClientResponse") -> Response:
    data = bytearray()
    async for chunk in reply.content.iter_any():
        data += chunk
        if len(data) > LARGEST:
            raise ServiceError(f"The answer is larger than {LARGEST:,} bytes. Ask for less.")
    headers = {name.lower(): ", ".join(reply.headers.getall(name)) for name in reply.headers}
    if not data:
        return Response(reply.status, headers, None)
    if "json" not in reply.content_type:
        return Response(reply.status, headers, to_text(bytes(data), "replace"))
    try:
        return Response(reply.status, headers, msgspec.json.decode(data))
    except (msgspec.DecodeError, UnicodeError):
        raise Broken(f"its answer ({reply.status}) is not valid JSON", sent=True) from None


def _pairs(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, item if isinstance(item, str) else msgspec.json.encode(item).decode())
        for name, value in values.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]
