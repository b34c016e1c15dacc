"""What all services share: the address, the token, waiting, paging and explaining failures."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, ClassVar
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from gofer import Extension, Tool, credentials
from gofer._config.settings import section, settings, variable
from gofer._secrets import mask, remember
from gofer._secrets.current_user import acting
from gofer._util.hints import nearest
from gofer._util.textfile import warn
from gofer.errors import UsageError
from gofer.services._tools import any_request, tools_of
from gofer.services._wire import UNSURE, Broken, Call, Response, ServiceError, exchange

ATTEMPTS = 4
FIRST_DELAY, LONGEST_WAIT = 0.5, 60.0


class _Table(Struct):
    base_url: str | None = None


class Service:
    """The client of one API. Set the names in capitals, and mark methods with `@action`."""

    NAME: ClassVar[str]  # its tools' names begin with this
    BASE_URL: ClassVar[str]
    PREFIX: ClassVar[str] = ""  # the start of every path, such as "/v2"
    AUTH_NAME: ClassVar[str]
    DESCRIPTION: ClassVar[str] = ""
    DOCS_URL: ClassVar[str] = ""
    GUIDANCE: ClassVar[Mapping[int | str, str]] = {}  # what to do, by error code or status
    _BAD_TOKEN: ClassVar[tuple[str, ...]] = ()  # error codes that mean what 401 means
    _PAUSE: ClassVar[float] = 0.0  # for a rate limit that names no time, in place of backing off

    def __init__(self, token: str | None = None, *, base_url: str | None = None) -> None:
        """Without a token, each request finds that of the user who is acting."""
        for name in ("NAME", "BASE_URL", "AUTH_NAME"):
            if getattr(self, name, None) is None:
                raise UsageError(f"{type(self).__name__} must set {name}.")
        self._token = None if token is None else token.strip()
        self._base_url = base_url
        remember(self._token or "", lasting=False)

    @property
    def base_url(self) -> str:
        """The API's address: the argument, the settings, NAME_BASE_URL, or else `BASE_URL`."""
        url_variable = f"{self.NAME.upper()}_BASE_URL"
        self._point_out_misspelt_table()
        url = (
            self._base_url
            or section(f"tools.{self.NAME}", _Table).base_url
            or variable(url_variable)
            or self.BASE_URL
        ).strip()
        if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^\s?#]*)?", url):
            raise UsageError(
                f"base_url under [tools.{self.NAME}], or {url_variable}, "
                f"must be like {self.BASE_URL}."
            )
        return url.rstrip("/").removesuffix(self.PREFIX) + self.PREFIX

    def _point_out_misspelt_table(self) -> None:
        """It would be passed over, and the token would go to the default host."""
        tables = settings().tools
        if self._base_url is None and self.NAME not in tables:
            others = {name.lower(): name for name, table in tables.items() if "base_url" in table}
            if near := nearest(self.NAME, others, 0.8):
                if near == self.NAME:
                    raise UsageError(f"Write [tools.{others[near]}] as [tools.{self.NAME}].")
                warn(f"{self.NAME} ignores [tools.{others[near]}]. Is [tools.{self.NAME}] meant?")

    def tools(self) -> list[Tool | Extension]:
        """The actions and a general request tool, with what the model should know of them."""
        return tools_of(self)

    async def request(
        self, method: str, path: str, *, query: Mapping[str, Any] | None = None, body: Any = None
    ) -> Any:
        """The decoded answer to one request; raises `ServiceError`."""
        return (await self.send(Call(method.upper(), path, query or {}, body))).data

    async def items(
        self, call: Call | str, key: str | None = None, *, limit: int | None = None
    ) -> AsyncIterator[Any]:
        """The items of a listing, page after page. Each page is a list, or has one at `key`."""
        page, count = Call("GET", call) if isinstance(call, str) else call, 0
        while limit is None or limit > 0:
            response = await self.send(page)
            found = response.get(key) if key else response.data
            if not isinstance(found, list):
                raise ServiceError(f"{page.path} gave no list. Check base_url and the key.")
            for item in found:
                yield item
                if (count := count + 1) == limit:
                    return
            following = self.next_page(page, response)
            if following is None or following == page:
                return
            page = following

    async def send(self, call: Call) -> Response:
        """Wait out rate limits. After any other failure, only what reads is sent again."""
        address, reads = self._address(call.path), self.only_reads(call)
        for attempt in range(ATTEMPTS):
            wait: float | None = FIRST_DELAY * 2**attempt
            try:
                response = await exchange(call, address, self.headers(await self._find_token()))
            except Broken as broken:
                text = f"{self._title} at {self.base_url} did not answer: {broken}."
                if broken.sent and not reads:
                    raise ServiceError(f"{text} {UNSURE}") from None
                error = ServiceError(text)
            else:
                if response.status < 300 and _is_web_page(response):
                    raise ServiceError(
                        f"{self.base_url} answered with a web page. Set base_url to the address "
                        f"of the API, like {self.BASE_URL}.{'' if reads else f' {UNSURE}'}"
                    )
                if (problem := self.problem(response)) is None:
                    return response
                error = self._explain(response, *problem, reads)
                if self.is_rate_limit(response):
                    wait = _wait_asked(response) or self._PAUSE or wait
                elif reads and response.status >= 500 and response.status != 501:
                    wait = _wait_asked(response) or wait
                else:
                    wait = None
            if wait is None or wait > LONGEST_WAIT or attempt == ATTEMPTS - 1:
                break
            await asyncio.sleep(wait)
        raise error

    @staticmethod
    def path(template: str, *parts: object) -> str:
        """Fill each `{}` with a value that stays one segment of the path."""
        if any(str(part).strip() in ("", ".", "..") for part in parts):
            raise UsageError("A name or an id is empty.")
        return template.format(*(quote(str(part).strip(), safe="") for part in parts))

    # What a service may override.

    def headers(self, token: str) -> dict[str, str]:
        """The headers of every request. By default, the token as a bearer token."""
        return {"Authorization": f"Bearer {token}"}

    def only_reads(self, call: Call) -> bool:
        """Whether a request changes nothing, so that it needs no approval and may be repeated."""
        return call.method in ("GET", "HEAD")

    def problem(self, response: Response) -> tuple[str, str] | None:
        """A failure's code and message, or None for a success."""
        if response.status < 300:
            return None
        said = [response.get(key) for key in ("message", "detail", "error", "errors")]
        text = " ".join(str(part) for part in said if part) or str(response.data or "")
        return str(response.get("code") or ""), text

    def is_rate_limit(self, response: Response) -> bool:
        """Whether the request was turned away, untouched, for coming too soon."""
        spent = response.headers.get("x-ratelimit-remaining") == "0"
        return response.status == 429 or (response.status == 403 and spent)

    def next_page(self, call: Call, response: Response) -> Call | None:
        """The request for a listing's next page, or None. By default, from the `Link` header."""
        return call.following(response.link("next").get("url"))

    @property
    def _request_builder(self) -> Callable[..., Call]:
        """The function whose parameters are those of the tool NAME_request."""
        return any_request

    @property
    def _title(self) -> str:
        return type(self).__name__

    async def _find_token(self) -> str:
        # An empty token is a user who has none, so it must not fall back on the owner's.
        token = await credentials.require(self.AUTH_NAME) if self._token is None else self._token
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(
                f"{self.AUTH_NAME} is empty or holds a strange character. Copy it again."
            )
        remember(token, lasting=False)
        return token

    def _address(self, path: str) -> str:
        base, path = self.base_url, path.strip()
        if f"{path}/".startswith(f"{base}/"):
            path = path.removeprefix(base)
        elif self.PREFIX and f"/{path.lstrip('/')}".startswith(f"{self.PREFIX}/"):
            path = path.lstrip("/").removeprefix(self.PREFIX[1:])
        segments = re.split(r"[/\\]", unquote(re.split(r"[?#]", path)[0]))
        if re.match(r"//|[a-zA-Z][\w+.-]*:/", path) or ".." in segments or not path.isprintable():
            raise UsageError(f"{self._title} requests go only to paths under {base}/.")
        return f"{base}/{path.removeprefix('/')}" if path else base

    def _explain(self, response: Response, code: str, said: str, reads: bool) -> ServiceError:
        status = response.status
        advice = self.GUIDANCE.get(code) or self.GUIDANCE.get(status, "")
        if self.is_rate_limit(response):
            wait = _wait_asked(response)
            advice = f"This is a rate limit. Try again {f'in {wait:.0f} s' if wait else 'later'}."
        elif status >= 500:
            advice = f"{self._title} failed on its side. {'Try again later.' if reads else UNSURE}"
        elif not advice and (status == 401 or code in self._BAD_TOKEN):
            advice = self._renew_advice()
        label = " ".join(filter(None, ("" if status < 300 else str(status), code)))
        said = " ".join(mask(said).split())[:600].rstrip(".")
        text = f"{self._title} answered {label or 'with an error'}{f': {said}' if said else ''}."
        return ServiceError(f"{text} {advice}".strip(), status=status, code=code or None)

    def _renew_advice(self) -> str:
        who = acting.get()
        own = f" (with --user, if {who.user} has their own)" if who and who.user else ""
        return (
            f"The token is wrong, expired or not for {urlsplit(self.base_url).netloc}. "
            f"Replace it{own}: gofer auth login {self.AUTH_NAME}"
        )


def _is_web_page(response: Response) -> bool:
    """A login page, say, which would otherwise pass for an answer with no fields."""
    is_html = "text/html" in response.headers.get("content-type", "")
    return is_html and re.match(r"(?i)\W*(!doctype )?html\b", str(response.data)[:200]) is not None


def _wait_asked(response: Response) -> float | None:
    """Seconds from Retry-After, or until the reset of a limit that is spent."""
    headers = response.headers
    if re.fullmatch(r"\d+(\.\d+)?", after := headers.get("retry-after", "")):
        return float(after)
    waits = []
    for name, value in headers.items():
        if name.endswith("-reset") and headers.get(f"{name[:-5]}remaining") == "0":
            if value.isdecimal() and len(value) < 20:
                moment = int(value) / (1000 if len(value) > 11 else 1)  # Linear counts milliseconds
                waits.append(max(moment - time.time(), 0) + 1)
    return max(waits, default=None)
