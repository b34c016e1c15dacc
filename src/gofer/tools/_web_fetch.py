"""`web_fetch`: a page as Markdown."""

from typing import Any

from gofer import Context, GoferError, Media, Tool, ToolResult
from gofer._util.threads import in_thread
from gofer.tools._common import COUNT, TEXT, arguments, failing_unasked, options
from gofer.tools._markdown import to_markdown
from gofer.tools._read import media_type_of
from gofer.tools._web import (
    MAX_BYTES,
    WebOptions,
    WebResponse,
    check_before_asking,
    parse_url,
    request,
)

PAGE_CHARACTERS = 20_000


class WebFetch(Tool):
    name = "web_fetch"
    description = "Read a web page, 20,000 characters at a time. Runs no JavaScript."
    input_schema = arguments({"url": TEXT}, offset=COUNT)
    effect = "read"

    def preview(self, input: dict[str, Any], context: Context) -> str:
        with failing_unasked():
            check_before_asking(parse_url(input["url"]), options(self.name, context, WebOptions))
        return ""

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        response = await request("GET", input["url"], options(self.name, context, WebOptions))
        return await in_thread(_result, response, max(int(input.get("offset", 0)), 0))


def _result(response: WebResponse, offset: int) -> ToolResult:
    is_cut, failed = len(response.body) > MAX_BYTES, response.status >= 300
    if (media_type := media_type_of(response.body)) and not failed:
        if is_cut:
            raise GoferError(f"{response.url} is over {MAX_BYTES:,} bytes.")
        name = response.url.partition("?")[0].rpartition("/")[2]
        media = Media(media_type, response.body, name=name)
        return ToolResult.success(f"{response.url} is attached.", media)
    text = response.text
    if text and ("html" in response.media_type or text[:99].lower().lstrip()[:9] == "<!doctype"):
        text = to_markdown(text, response.url)
    if failed:
        return ToolResult.failure(
            f"{response.url} answered {response.status}. {(text or '')[:500]}"
        )
    if text is None:
        raise GoferError(f"{response.url} is not text but {response.media_type or 'binary data'}.")
    page, end = text[offset : offset + PAGE_CHARACTERS], offset + PAGE_CHARACTERS
    if end < len(text):
        page += f"\n[{len(text) - end:,} more characters. For them, use offset={end}.]"
    elif is_cut:
        page += f"\n[Only the first {MAX_BYTES:,} bytes were fetched.]"
    return ToolResult.success(f"{response.url}\n\n{page or '[No text. It may need JavaScript.]'}")


web_fetch = WebFetch()
