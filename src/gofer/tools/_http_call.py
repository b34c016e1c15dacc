"""`http`: a call to an API. Its keys come from the settings, so the model never holds them."""

import json
import re
from typing import TYPE_CHECKING, Any

from gofer import Context, Denied, Tool, credentials
from gofer._secrets import looks_secret, mask, remember
from gofer.events import Effect
from gofer.tools._common import TEXT, arguments, cut, failing_unasked, options
from gofer.tools._web import WebOptions, check_before_asking, parse_url, request

if TYPE_CHECKING:
    from yarl import URL

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
_SHOWN_HEADERS = ("content-type", "location", "link", "retry-after", "etag")
_CREDENTIAL = re.compile(r"\$\{(\w+)\}")


class HttpOptions(WebOptions, forbid_unknown_fields=True):
    headers: dict[str, dict[str, str]] = {}  # by origin


class Http(Tool):
    name = "http"
    description = "Call an HTTP API."
    input_schema = arguments(
        {"url": TEXT},
        method={"type": "string", "enum": _METHODS},
        headers={"type": "object", "additionalProperties": TEXT},
        body=TEXT,
    )

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(arguments)
        if isinstance(arguments.get("body"), dict | list):
            arguments["body"] = json.dumps(arguments["body"])
        if isinstance(arguments.get("method"), str):
            arguments["method"] = arguments["method"].upper()
        return super().parse(arguments)

    def effect_of(self, input: dict[str, Any], context: Context) -> Effect:
        # Some servers take another method from a header.
        overridden = any("method" in name.lower() for name in input.get("headers", {}))
        return "read" if _method(input) in ("GET", "HEAD") and not overridden else "once"

    def preview(self, input: dict[str, Any], context: Context) -> str:
        with failing_unasked():
            check_before_asking(parse_url(input["url"]), options(self.name, context, HttpOptions))
        return cut(f"{_method(input)} {input['url']}\n{input.get('body', '')}".strip())

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        given, first = options(self.name, context, HttpOptions), parse_url(input["url"])
        own = {name.lower(): value for name, value in input.get("headers", {}).items()}
        if "host" in own:
            raise Denied("The Host header comes from the URL.")
        if body := input.get("body", ""):
            is_json = body.lstrip().startswith(("{", "["))
            own.setdefault("content-type", "application/json" if is_json else "text/plain")

        async def headers(url: "URL") -> dict[str, str]:
            return (own if _same_origin(url, first) else {}) | await _configured(given, url)

        data = body.encode(errors="replace") or None
        response = await request(_method(input), input["url"], given, headers, data)
        lines = [f"{n}: {response.headers[n]}" for n in _SHOWN_HEADERS if n in response.headers]
        if (text := response.text) is None:
            text = f"[{len(response.body):,} bytes of binary data]"
        return "\n".join([f"HTTP {response.status}", *lines, "", cut(mask(text))]).rstrip()


def _method(input: dict[str, Any]) -> str:
    return str(input.get("method") or ("POST" if input.get("body") else "GET"))


def _same_origin(a: "URL", b: "URL") -> bool:
    return (a.scheme, a.raw_host, a.port) == (b.scheme, b.raw_host, b.port)


async def _configured(given: HttpOptions, url: "URL") -> dict[str, str]:
    found = {}
    for origin, headers in given.headers.items():
        for name, value in headers.items() if _same_origin(parse_url(origin), url) else ():
            for credential in _CREDENTIAL.findall(value):
                secret = await credentials.require(credential.lower())
                value = value.replace(f"${{{credential}}}", secret)
            if name.lower() == "authorization" or looks_secret(name.replace("-", "_")):
                remember(value.rpartition(" ")[2])
            found[name.lower()] = value
    return found


http = Http()
