"""Names resolve by a stand-in, and a socket can connect only to the test's own server."""

import asyncio
import gzip
import os
import random
import socket

import pytest
from aiohttp import web

import gofer
from gofer import Agent
from gofer.testing import ScriptedModel, call
from gofer.tools import _web_search
from gofer.tools._markdown import to_markdown
from gofer.tools._web import is_public
from tests.support.tools import use

SITE = {"allow_private": ["site.test"]}


class Site:
    def __init__(self):
        self.requests, self.lookups = [], []
        self.reply = lambda request: web.Response(text="inside")

    def url(self, host="site.test"):
        return f"http://{host}:{self.port}"

    async def handle(self, request):
        await request.read()
        self.requests.append(request)
        reply = self.reply(request)
        return await reply if asyncio.iscoroutine(reply) else reply


@pytest.fixture(autouse=True)
async def site(monkeypatch):
    site, real_lookup, real_connect = Site(), socket.getaddrinfo, socket.socket.connect
    runner = web.ServerRunner(web.Server(site.handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    site.port = runner.addresses[0][1]

    def lookup(host, port, family=0, type=0, proto=0, flags=0):
        site.lookups.append(host)
        address = "127.0.0.1" if host.endswith(".test") else host
        return real_lookup(address, port, family, type, proto, socket.AI_NUMERICHOST)

    def connect(self, address):
        assert address == ("127.0.0.1", site.port)
        return real_connect(self, address)

    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "SEARXNG_URL":
            monkeypatch.delenv(name)
    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    monkeypatch.setattr(socket.socket, "connect", connect)
    yield site
    await runner.cleanup()


def redirect(to):
    return lambda request: web.Response(status=302, headers={"Location": to})


def test_only_global_addresses_are_public():
    private = (
        "10.0.0.1 172.16.0.1 192.168.1.1 127.0.0.2 0.0.0.0 169.254.0.1 100.64.0.1 224.0.0.1 :: ::1 "
        "192.0.0.200 fd00::1 fe80::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1"
    )
    assert not [address for address in private.split() if is_public(address)]
    assert all(map(is_public, ["1.2.3.4", "2a00::1", "64:ff9b::102:304"]))


@pytest.mark.parametrize("tool", ["web_fetch", "http"])
@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "inner.test",
        "2130706433",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
        "site.test@inner.test",
    ],
)
async def test_a_private_address_is_refused_directly_and_after_a_redirect(site, tool, host):
    assert (await use(tool, SITE, url=site.url(host))).outcome == "denied"
    assert site.requests == []
    site.reply = redirect(site.url(host))
    assert (await use(tool, SITE, url=site.url())).outcome == "denied"
    assert len(site.requests) == 1


@pytest.mark.parametrize("tool", ["web_fetch", "http"])
@pytest.mark.parametrize(
    ("url", "allowed", "told"),
    [
        ("http://127.0.0.1:1/", False, "allow_private"),
        ("http://LOCALHOST:1/", ["site.test"], "allow_private"),
        ("http://[::1]:1/", ["127.0.0.0/8"], "allow_private"),
        ("file:///notes.txt", True, "not an http"),
        ("http://localhost:1/", ["127.0.0.0/8"], None),
        ("http://localhost:1/", ["localhost"], None),
        ("http://inner.test/", False, None),
    ],
)
async def test_nobody_is_asked_about_an_address_that_is_sure_to_be_refused(
    site, tool, url, allowed, told
):
    gofer.configure(tools={tool: {"allow_private": allowed}})
    model = ScriptedModel(call(tool, url=url), "Done.")
    result = await Agent(model, tools=[tool], approval={"ask": [tool]}).run("Fetch it.")
    if told:
        [end] = [event for event in result.events if event.type == "tool_ended"]
        assert told in end.text
    assert result.status == ("done" if told else "waiting")
    assert site.lookups == []


@pytest.mark.parametrize("allowed", [True, ["127.0.0.0/8"], ["SITE.test"]])
async def test_an_allowed_name_is_looked_up_once(site, allowed):
    assert (await use("web_fetch", {"allow_private": allowed}, url=site.url())).text.endswith(
        "inside"
    )
    assert site.lookups == ["site.test"]


async def test_a_proxy_is_used_and_is_no_way_past_the_guard(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url("127.0.0.1"))
    assert (await use("web_fetch", url="http://inner.test/")).outcome == "denied"
    assert (await use("web_fetch", url="http://outer.invalid/")).text.endswith("inside")
    assert [request.host for request in site.requests] == ["outer.invalid"]


@pytest.mark.parametrize(
    "url", ["file:///f", "", "http://", "http://[", "http://a.invalid", "http://a..b"]
)
async def test_a_bad_address_is_a_plain_error(url):
    end = await use("web_fetch", url=url)
    assert end.outcome == "failed" and "Error" not in end.text


async def test_a_page_becomes_markdown(site):
    html = """<meta charset="latin-1"><title>Café</title><style>p {}</style><nav><nav>a</nav>b</nav>
    <h2>Menu</h2><p>See  <a href="/more">the <b>list</b></a> &amp; <code>x</code>.
    <script>no</script>
    <ol><li>One<ul><li>Inner</ul><li><p>Two</ol><pre>if a:\n    b &lt; c</pre>
    <table><tr><th>K<th>V</tr><tr><td>a<td><p>1</td></tr></table>The end"""
    site.reply = lambda _: web.Response(body=html.encode("latin-1"), content_type="text/html")
    assert (await use("web_fetch", SITE, url=site.url())).text.partition("\n\n")[2] == (
        f"# Café\n\n## Menu\n\nSee [the **list**]({site.url()}/more) & `x`.\n1. One\n  - Inner\n"
        "2. Two\n\n```\nif a:\n    b < c\n```\n\n| K | V |\n| --- | --- |\n| a | 1 |\n\nThe end"
    )


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<nav><a href=a>Home</a><main><p>The text", "The text"),
        ("<div role=navigation><div>a</div>b</div><div>c</div>", "c"),
        ("<pre><div>a</div><div>  b</div></pre>", "```\na\n  b\n```"),
        ("<pre>\na\n</pre>", "```\na\n```"),
        ("<a href=/p><h2>Title</h2></a>", "[Title ](http://site.test/p)"),
        ("<a href=a>1<a href=b>2</a>", "[1](http://site.test/a)[2](http://site.test/b)"),
        ("<base href=/docs/><a href=x>x</a>", "[x](http://site.test/docs/x)"),
        ("<i class=icon></i>10<sup>2</sup>", "10^2"),
        ("<table><tr><td>a|b<td>c</table>", "| a\\|b | c |\n| --- | --- |"),
        ("<del>$40</del> <ins>$25</ins> <s>out</s>", "~~$40~~ $25 ~~out~~"),
        ("<pre><del>a</del>b</pre>", "```\n~~a~~b\n```"),
        ("<ol start=0><li>a<li value=7>b<li>c", "0. a\n7. b\n8. c"),
        ("<ol reversed><li>a<ol type=a><li>x<li>y</ol><li>b</ol>", "2. a\n  a. x\n  b. y\n1. b"),
        ("<ol type=I start=49><li>a-b</ol>", "XLIX. a-b"),
        (
            "<table><tr><th rowspan=2>Plan<th colspan=2>Price<tr><th>EU<th>US"
            "<tr><td>A<td colspan=2 rowspan=2><b>9</b><tr><td>B<tr><td>C<td>1<td>2</table>End",
            "| Plan | Price | Price |\n| --- | --- | --- |\n| Plan | EU | US |\n"
            "| A | **9** | **9** |\n| B | **9** | **9** |\n| C | 1 | 2 |\n\nEnd",
        ),
        (
            f"<table><tbody><tr><td>a<td>b<td rowspan=0>{'x' * 90}<tr><td>c</tbody><tr><td>d</tr>",
            f"| a | b | {'x' * 90} |\n| --- | --- | --- |\n| c |  | (as above) |\n| d |",
        ),
    ],
)
def test_markup_as_sites_write_it_keeps_its_meaning(html, markdown):
    assert to_markdown(html, "http://site.test/") == markdown


def test_no_markup_breaks_the_converter():
    chance = random.Random(1)
    tags = [
        "a href=x",
        "a href='http://['",
        "pre",
        "li",
        "ol",
        "ul",
        "tr",
        "td",
        "td colspan=2 rowspan=3",
        "del",
        "table",
        "nav",
        "b",
        "img alt",
        "script",
        "h1",
    ]
    pieces = [f"<{s}{t}>" for t in tags for s in ("", "/")] + [
        "<![",
        "<!--",
        "&#x110000;",
        "<",
        "\x00",
        "x",
    ]
    for _ in range(2000):
        text = to_markdown("start " + "".join(chance.choices(pieces, k=20)), "http://site.test")
        assert text.startswith("start") and "\0" not in text


def test_huge_spans_do_not_blow_a_page_up():
    html = "<table><tr>" + "<td colspan=999 rowspan=9999>x" * 2000 + "<tr><td>y" * 20_000
    text = to_markdown(html)
    assert len(text) < 3 * len(html) and text.count("y") == 20_000


async def test_long_pages_are_paged_and_a_compression_bomb_is_cut(site):
    body = gzip.compress(b"a" * 20_000 + b"b" * 30_000_000, 1)
    site.reply = lambda _: web.Response(body=body, headers={"Content-Encoding": "gzip"})
    assert (await use("web_fetch", SITE, url=site.url())).text.endswith("use offset=20000.]")
    last = (await use("web_fetch", SITE, url=site.url(), offset=4_999_990)).text
    assert last.endswith("b\n[Only the first 5,000,000 bytes were fetched.]")


async def test_errors_loops_stalls_and_media(site):
    for reply, told in [
        (lambda _: web.Response(status=404, text="Gone"), "answered 404. Gone"),
        (redirect("/again"), "more than 5 times"),
        (redirect("file:///f"), "not an http"),
        (lambda _: web.Response(body=b"\0\1"), "not text"),
        (lambda _: web.Response(body=b"%PDF-1.4"), "is attached"),
    ]:
        site.reply = reply
        assert told in (await use("web_fetch", SITE, url=site.url())).text
    site.reply = lambda _: asyncio.sleep(600)
    assert "within 0.2 s" in (await use("web_fetch", SITE | {"timeout": 0.2}, url=site.url())).text


async def test_http_sends_a_configured_key_to_its_origin_alone(site, monkeypatch):
    monkeypatch.setenv("SHOP", "shop-key-123")
    headers = {site.url(): {"Authorization": "Bearer ${SHOP}"}}
    gofer.configure(tools={"http": {"allow_private": True, "headers": headers}})
    site.reply = lambda r: web.Response(status=201, text=r.headers["Authorization"])
    text = (await use("http", url=site.url(), method="post", body={"a": 1})).text
    assert text.startswith("HTTP 201") and text.endswith("Bearer [secret]")
    [sent] = site.requests
    assert (sent.content_type, await sent.read()) == ("application/json", b'{"a": 1}')
    site.reply = redirect(site.url("other.test"))
    await use("http", url=site.url(), headers={"X-Own": "1"})
    sent = [(r.headers.get("Authorization"), r.headers.get("X-Own")) for r in site.requests[1:3]]
    assert sent == [("Bearer shop-key-123", "1"), (None, None)]


async def test_http_asks_before_a_change_and_refuses_a_forged_header(site):
    calls = [call("http", url=site.url()), call("http", url=site.url(), method="DELETE")]
    agent = Agent(ScriptedModel(calls), tools=["http"], config=SITE, approval="ask_before_changes")
    assert [p.preview for p in (await agent.run("Go.")).pending] == [f"DELETE {site.url()}"]
    assert (await use("http", SITE, url=site.url(), headers={"A": "1\r\nB: 2"})).outcome == "failed"
    assert [request.method for request in site.requests] == ["GET"]


async def test_brave_is_used_with_a_key(site, monkeypatch):
    def brave(request):
        if request.headers.get("X-Subscription-Token") != "right-key":
            return web.json_response({"type": "ErrorResponse"}, status=422)
        hit = {"title": request.query["q"], "url": "https://a.test", "description": "A &amp; B"}
        return web.json_response({"web": {"results": [hit]}})

    site.reply = brave
    monkeypatch.setitem(_web_search._ENDPOINTS, "brave", site.url())
    monkeypatch.setenv("BRAVE_API_KEY", "right-key")
    assert (await use("web_search", query="é&x=1")).text == "é&x=1\nhttps://a.test\nA & B"
    monkeypatch.setenv("BRAVE_API_KEY", "wrong-key")
    assert "BRAVE_API_KEY" in (await use("web_search", query="x")).text


async def test_braves_limits_are_waited_out_or_named(site, monkeypatch):
    def limited(limit, remaining):
        headers = {"Limit": limit, "Remaining": remaining, "Reset": "1, 86400"}
        return web.Response(status=429, headers={f"X-RateLimit-{k}": v for k, v in headers.items()})

    found = web.json_response({"web": {"results": [{"title": "T", "url": "https://a.test"}]}})
    answers = [limited("1, 0", "0, 0"), found, limited("1, 2000", "1, 0")]
    site.reply = lambda _: answers.pop(0)
    monkeypatch.setitem(_web_search._ENDPOINTS, "brave", site.url())
    monkeypatch.setenv("BRAVE_API_KEY", "right-key")
    assert (await use("web_search", query="é" * 400)).text == "T\nhttps://a.test"
    assert "Try again in 86,400 s" in (await use("web_search", query="x")).text
    for query in ("x" * 401, "a " * 51):
        assert "400 characters and 50 words" in (await use("web_search", query=query)).text
    assert len(site.requests) == 3


async def test_searxngs_failed_engines_are_no_empty_result(site, monkeypatch):
    monkeypatch.setenv("SEARXNG_URL", site.url())
    answer = {"results": [], "unresponsive_engines": [["bing", "timeout"]]}
    site.reply = lambda _: web.json_response(answer)
    assert "engines failed: bing (timeout)" in (await use("web_search", query="x")).text
    answer["unresponsive_engines"] = []
    assert (await use("web_search", query="x")).text == "No results."


async def test_searxng_is_used_with_an_address(site, monkeypatch):
    monkeypatch.setenv("SEARXNG_URL", f"{site.url()}/")
    hits = [{"title": "T", "url": "https://a.test", "content": None}] * 30
    site.reply = lambda _: web.json_response({"results": hits})
    assert (await use("web_search", {"results": 1}, query="a b")).text == "T\nhttps://a.test"
    assert site.requests[0].path_qs == "/search?q=a+b&format=json"
    site.reply = lambda _: web.Response(status=403)
    assert "search.formats" in (await use("web_search", query="x")).text


async def test_duckduckgo_needs_no_key_and_its_challenge_is_no_empty_result(site, monkeypatch):
    monkeypatch.setitem(_web_search._ENDPOINTS, "duckduckgo", site.url())
    site.reply = lambda _: web.Response(
        text="""<a class="result__a" href="https://duckduckgo.com/y.js?ad=1">Ad</a>
        <a class="result__a" href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F&amp;rut=1">The
        <b>title</b></a><a class="result__snippet">Some <b>words</b>.</a>"""
    )
    assert (await use("web_search", query="x")).text == "The title\nhttps://a.test/\nSome words."
    site.reply = lambda _: web.Response(status=202, text='<div class="anomaly-modal">')
    assert "limits programs" in (await use("web_search", query="x")).text
