"""The one HTTP client: a connection pool for each event loop, closed when the loop ends."""

import asyncio
import atexit
import contextlib
import os
import socket
from collections.abc import AsyncGenerator
from functools import cache
from typing import TYPE_CHECKING, Any

from gofer.errors import UsageError

if TYPE_CHECKING:
    import ssl

    import aiohttp

# aiohttp reads this once, when it is imported. A later value needs a context of its own.
_FIRST_BUNDLE = os.environ.get("SSL_CERT_FILE")
_LARGEST_READ = 1 << 16
_clients: dict[asyncio.AbstractEventLoop, tuple["aiohttp.ClientSession", object]] = {}


async def client() -> "aiohttp.ClientSession":
    """Shared, with no cookies, no pool limit and no total timeout. Pass `proxy=proxy_for(url)`."""
    loop = asyncio.get_running_loop()
    if (found := _clients.get(loop)) is None:
        for closed in [other for other in _clients if other.is_closed()]:
            _abandon(closed)
        keeper = _keep(loop)
        found = _clients[loop] = await anext(keeper), keeper
    return found[0]


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.parse import urlsplit
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    host = parts.hostname or ""
    if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    if _is_in_ranges(host, proxies.get("no", "")):
        return None
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if proxy and proxy.lower().startswith("socks"):
        raise UsageError("SOCKS proxies are not supported. Name an HTTP proxy in HTTPS_PROXY.")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_in_ranges(host: str, no_proxy: str) -> bool:
    """Whether an address lies in one of NO_PROXY's ranges, such as 10.0.0.0/8."""
    from ipaddress import ip_address, ip_network

    for entry in no_proxy.replace(",", " ").split():
        with contextlib.suppress(ValueError):  # either may be a name
            if ip_address(host) in ip_network(entry.replace("[", "").replace("]", ""), False):
                return True
    return False


def connector(**options: Any) -> "aiohttp.TCPConnector":
    """For every client session, so that all trust the bundle that the environment names."""
    import aiohttp

    ssl = certificates() or True
    return aiohttp.TCPConnector(limit=0, ssl=ssl, socket_factory=_new_socket, **options)


def _new_socket(address: "aiohttp.AddrInfoType") -> socket.socket:
    is_replaced = socket.socket.__module__ != "socket"  # by gevent, or by a test's guard
    return (socket.socket if is_replaced else _socket_with_small_reads())(*address[:3])


@cache
def _socket_with_small_reads() -> type[socket.socket]:
    """asyncio asks for 256 KiB at each read, and glibc maps and unmaps a buffer of that size.

    Without TLS, as with a local model or a gateway, that is a tenth of a turn's CPU time.
    """

    class Socket(socket.socket):
        __slots__ = ()

        def recv(self, size: int, flags: int = 0, /) -> bytes:
            return super().recv(min(size, _LARGEST_READ), flags)

    return Socket


def certificates() -> "ssl.SSLContext | None":
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        if (path := os.environ.get(name)) and path != _FIRST_BUNDLE:
            return _trusting(name, path)
    return None


@cache  # reading a bundle takes tens of milliseconds
def _trusting(name: str, path: str) -> "ssl.SSLContext":
    import ssl

    context = ssl.create_default_context()
    try:
        context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    except OSError as error:
        raise UsageError(f"{name}: no certificates in {path}: {error.strerror}.") from None
    return context


async def _keep(loop: asyncio.AbstractEventLoop) -> AsyncGenerator["aiohttp.ClientSession"]:
    # A loop closes its async generators as it shuts down: the only hook that asyncio offers.
    import aiohttp

    session = aiohttp.ClientSession(
        connector=connector(),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
    )
    try:
        yield session
    finally:
        _clients.pop(loop, None)
        await session.close()


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    session, _ = _clients.pop(loop)
    with contextlib.suppress(RuntimeError):
        if session.connector:
            session.connector._close()
    session.detach()


@atexit.register
def _abandon_all() -> None:
    for loop in [loop for loop in _clients if not loop.is_running()]:
        _abandon(loop)
