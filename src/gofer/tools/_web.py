"""Requests whose address a model chose: bounded, and kept away from private networks."""

import asyncio
import codecs
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from gofer import Denied, GoferError
from gofer._secrets import mask_url
from gofer._util.http import connector, proxy_for
from gofer._util.textfile import to_text
from gofer.errors import NothingHappened

if TYPE_CHECKING:
    import aiohttp
    from yarl import URL

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 5
USER_AGENT = "Mozilla/5.0 (compatible; gofer)"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Some versions of Python call these global. The last is Azure's metadata service.
_NOT_PUBLIC = [ipaddress.ip_network(n) for n in ("192.0.0.0/24", "fec0::/10", "168.63.129.16/32")]


class WebOptions(Struct, forbid_unknown_fields=True):
    allow_private: bool | list[str] = False  # all, or these hosts and networks
    timeout: Annotated[float, Meta(gt=0)] = 30


@dataclass
class WebResponse:
    url: str
    status: int
    headers: dict[str, str]  # names in lower case
    body: bytes  # at most one byte over MAX_BYTES

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def text(self) -> str | None:
        """None for binary data."""
        is_utf16 = self.body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if b"\0" in self.body[:1024] and not is_utf16:
            return None
        start = self.body[:2048].decode("latin-1") if "html" in self.media_type else ""
        named = re.search(
            r"charset=[\"']?([\w-]+)", f"{self.headers.get('content-type')} {start}", re.I
        )
        try:
            return to_text(self.body, "replace", named[1] if named else "utf-8")
        except (LookupError, ValueError):  # the server named no real charset
            return to_text(self.body, "replace")


async def no_headers(url: "URL") -> dict[str, str]:
    return {}


async def request(
    method: str,
    address: str,
    given: WebOptions,
    headers: Callable[["URL"], Awaitable[dict[str, str]]] = no_headers,
    body: bytes | None = None,
) -> WebResponse:
    """Reads follow redirects. Each hop is checked, and gets the headers that are meant for it."""
    import aiohttp

    url = parse_url(address)
    try:
        async with asyncio.timeout(given.timeout):
            for _ in range(MAX_REDIRECTS + 1):
                sent = {"user-agent": USER_AGENT, **await headers(url)}
                response = await _send(method, url, given, sent, body)
                target = response.headers.get("location")
                if not (target and 300 < response.status < 400 and method in ("GET", "HEAD")):
                    return response
                url = parse_url(target, url)
    except TimeoutError:
        raise GoferError(f"{url.host} did not answer within {given.timeout:g} s.") from None
    except (aiohttp.ClientConnectorError, socket.gaierror) as error:
        raise NothingHappened(f"Cannot reach {url.host}: {error.strerror}.") from None
    except (aiohttp.ClientError, ValueError, OSError) as error:
        if isinstance(error, GoferError):
            raise
        raise GoferError(f"The request to {url.host} failed: {error}") from None
    raise GoferError(f"{mask_url(address)} redirects more than {MAX_REDIRECTS} times.")


def check_before_asking(url: "URL", given: WebOptions) -> None:
    """Nobody is asked about an address that would be refused.

    No name is looked up here, since the name itself can carry data out.
    """
    host = url.raw_host or ""
    addresses = ["127.0.0.1", "::1"] if host == "localhost" else [host]
    try:
        may_work = any(_is_allowed(host, each, given.allow_private) for each in addresses)
    except ValueError:  # it is a name
        return
    if not may_work:
        raise _private(host)


def _private(host: str) -> Denied:
    return Denied(
        f"{host} is a private address. The user can list it under allow_private in this "
        "tool's settings."
    )


def parse_url(address: str, base: "URL | None" = None) -> "URL":
    from yarl import URL

    try:
        url = base.join(URL(address)) if base else URL(address.strip())
        if url.scheme in ("http", "https") and (url.raw_host or "").encode("idna") and url.port:
            return url.with_fragment(None)
    except (ValueError, IndexError):
        pass
    raise GoferError(f"{mask_url(address[:200])} is not an http:// or https:// address.")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = inner or ip.ipv4_mapped or ip.sixtofour or ip
    special = ip.is_multicast or ip.is_reserved or any(ip in network for network in _NOT_PUBLIC)
    return ip.is_global and not special


def _is_allowed(host: str, address: str, allowed: bool | list[str]) -> bool:
    if is_public(address) or allowed is True:
        return True
    for entry in allowed or ():
        try:
            if ipaddress.ip_address(address) in ipaddress.ip_network(entry, strict=False):
                return True
        except ValueError:
            if entry.lower() == host:
                return True
    return False


async def _addresses(url: "URL", given: WebOptions, proxied: bool) -> list[Any]:
    host, loop = url.raw_host or "", asyncio.get_running_loop()
    try:
        found = await loop.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
    except socket.gaierror:
        if proxied:  # on some networks only the proxy knows outside names
            return []
        raise
    addresses = [str(entry[4][0]) for entry in found]
    if not all(_is_allowed(host, address, given.allow_private) for address in addresses):
        raise _private(host)
    common = {"hostname": host, "port": url.port, "proto": 0, "flags": socket.AI_NUMERICHOST}
    return [{**common, "host": entry[4][0], "family": entry[0]} for entry in found]


def _pinned(addresses: list[Any]) -> "aiohttp.abc.AbstractResolver":
    """A second look-up could give an address other than the ones that were checked."""
    from aiohttp.abc import AbstractResolver

    class Pinned(AbstractResolver):
        async def resolve(self, *args: Any, **kwargs: Any) -> list[Any]:
            return addresses

        async def close(self) -> None:
            pass

    return Pinned()


async def _send(
    method: str, url: "URL", given: WebOptions, headers: dict[str, str], body: bytes | None
) -> WebResponse:
    import aiohttp

    proxy = proxy_for(str(url))
    addresses = await _addresses(url, given, proxy is not None)
    own = connector(resolver=None if proxy else _pinned(addresses))
    async with (
        aiohttp.ClientSession(connector=own, timeout=aiohttp.ClientTimeout()) as session,
        session.request(
            method, url, headers=headers, data=body, proxy=proxy, allow_redirects=False
        ) as reply,
    ):
        data = bytearray()
        while len(data) <= MAX_BYTES and (chunk := await reply.content.read(1 << 16)):
            data += chunk
        names = {name.lower(): value for name, value in reply.headers.items()}
        return WebResponse(
            str(url.with_user(None)), reply.status, names, bytes(data[: MAX_BYTES + 1])
        )
