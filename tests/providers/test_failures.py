"""Errors, retries and the connection."""

import asyncio
import logging
import os
import socket
import ssl
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

import gofer
from gofer import Agent, Session, errors
from gofer.providers import _retry
from tests.support import needs
from tests.support.tools import use
from tests.support.vendors import (
    KEY,
    MODELS,
    Break,
    Cut,
    HttpError,
    Raw,
    Stall,
    Vendors,
    quota_spent,
)

BUNDLES = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]


def with_settings(protocol, **table):
    gofer.configure(providers={MODELS[protocol].partition(":")[0]: table})
    return gofer.model(MODELS[protocol])


@pytest.fixture
def waits(monkeypatch):
    """The back-off's sleeps, which take no time."""
    slept = []

    class Clock:
        async def sleep(delay):
            slept.append(delay)

    monkeypatch.setattr(_retry, "asyncio", Clock)
    return slept


@pytest.mark.parametrize(
    ("failure", "kind", "attempts"),
    [
        (HttpError(400, "Bad field."), errors.BadRequest, 1),
        (HttpError(401, "Bad key."), errors.AuthError, 1),
        (HttpError(403, "Not yours."), errors.AuthError, 1),
        (HttpError(404, "No such model."), errors.BadRequest, 1),
        (HttpError(413, "Too big."), errors.ContextTooLong, 1),
        (quota_spent(), errors.QuotaSpent, 1),
        (HttpError(400, "Your credit balance is too low."), errors.QuotaSpent, 1),
        (HttpError(402, "Insufficient Balance"), errors.QuotaSpent, 1),
        (HttpError(429, "Limit on tokens per day reached."), errors.QuotaSpent, 1),
        (HttpError(429, "Slow down."), errors.RateLimited, 5),
        (HttpError(429, "Slow down.", headers={"Retry-After": 3600}), errors.RateLimited, 1),
        (HttpError(500, "Oops."), errors.Overloaded, 5),
        (HttpError(529, "Overloaded."), errors.Overloaded, 5),
    ],
)
async def test_a_failure_has_its_kind_and_is_retried_only_where_that_helps(
    vendors, model, failure, kind, attempts
):
    vendors.script(failure, repeat=True)
    with pytest.raises(errors.ProviderError) as caught:
        await model.complete("Hi")
    error = caught.value
    assert (type(error), error.status, len(vendors.requests)) == (kind, failure.status, attempts)
    assert failure.message in str(error)
    assert model.name in str(error)


async def test_attempts_do_not_multiply_inside_an_agent(vendors, model):
    vendors.script(HttpError(503), repeat=True)
    with pytest.raises(errors.Overloaded):
        await Agent(model=model).run("Hi")
    assert len(vendors.requests) == 5


async def test_a_request_past_the_window_is_context_too_long(vendors, model):
    vendors.window = 100
    with pytest.raises(errors.ContextTooLong):
        await model.complete("word " * 200)


async def test_waits_grow_and_honour_retry_after(vendors, waits, monkeypatch):
    monkeypatch.setattr(_retry, "FIRST_DELAY", 0.5)
    in_30_s = formatdate(time.time() + 30, usegmt=True)
    asks = [{"Retry-After": 7}, {"retry-after-ms": 9000}, {"Retry-After": in_30_s}]
    steps = [HttpError(429, headers=headers) for headers in [*asks, {"Retry-After": "soon"}]]
    vendors.script(*steps, "OK")
    assert (await gofer.model("gpt-5").complete("Hi")).text == "OK"
    bounds = [(7, 7.7), (9, 9.9), (10, 33), (2, 4)]
    assert all(low <= wait <= high for wait, (low, high) in zip(waits, bounds, strict=True))


@pytest.mark.parametrize(
    ("period", "expected"), [("Minute", [pytest.approx(21, abs=1)]), ("Day", [])]
)
async def test_geminis_quota_for_a_minute_is_awaited_but_not_that_for_a_day(
    vendors, waits, period, expected
):
    details = f'[{{"quotaId": "GenerateRequestsPer{period}PerProject"}}, {{"retryDelay": "20s"}}]'
    body = f'{{"error": {{"message": "You exceeded your current quota.", "details": {details}}}}}'
    vendors.script(Raw(body.encode(), status=429), "OK")
    [outcome] = await asyncio.gather(
        gofer.model(MODELS["gemini"]).complete("Hi"), return_exceptions=True
    )
    assert waits == expected
    assert isinstance(outcome, gofer.Reply if expected else errors.QuotaSpent)


@pytest.mark.parametrize("fault", [Cut(), Cut(cleanly=False), Break(), Cut(""), Break("")])
async def test_a_broken_stream_is_retried_and_never_an_answer(vendors, model, fault):
    vendors.script(fault, "Whole.")
    assert (await model.complete("Hi")).text == "Whole."

    vendors.script(fault, "Whole.")
    shown = ""
    async for event in Session(Agent(model=model)).stream("Hi"):
        if event.type == "text_delta":
            shown += event.text
        elif event.type == "reply_discarded":
            shown = ""
    assert shown == "Whole."


async def test_a_stream_that_breaks_after_text_is_left_to_the_caller(vendors, model):
    vendors.script(Cut("Half an"), "Whole.")
    shown = []
    with pytest.raises(errors.Unreachable) as caught:
        async for delta in model.stream("Hi"):
            shown.append(delta.text)
    assert (shown, caught.value.retryable) == (["Half ", "an"], True)


async def test_a_stall_ends_in_an_error_that_names_the_setting(vendors, protocol):
    model = with_settings(protocol, timeout=0.1, retries=0)
    vendors.script(Stall(), repeat=True)
    with pytest.raises(errors.Unreachable, match=r"stalled.*timeout"):
        await model.complete("Hi")
    with pytest.raises(errors.Unreachable, match=r"stalled.*timeout"):
        _ = [item async for item in model.stream("Hi")]


async def test_a_cancelled_stream_leaves_the_model_usable(vendors, model):
    vendors.script(Stall(), "OK")
    began = asyncio.Event()

    async def read():
        async for _ in model.stream("Hi"):
            began.set()

    task = asyncio.create_task(read())
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await model.complete("Hi")).text == "OK"


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
@pytest.mark.parametrize(
    "body", [b"", b"{}", b"[]", b"<html>Log in</html>", b"data: {\n\n", b"\xff"]
)
async def test_junk_is_an_error_and_never_an_answer(vendors, protocol, body, content_type):
    vendors.script(Raw(body, content_type))
    with pytest.raises(errors.ProviderError):
        await with_settings(protocol, retries=0).complete("Hi")


async def test_an_error_page_becomes_one_short_line(vendors):
    page = b"<html><h1>Bad\x1b[2J gateway</h1>\n" + b"<p>x</p>" * 9000
    vendors.script(Raw(page, "text/html", 502))
    with pytest.raises(errors.Overloaded, match="gateway") as caught:
        await with_settings("chat", retries=0).complete("Hi")
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 1100


async def test_a_reply_past_the_limit_is_refused(vendors, model, monkeypatch):
    monkeypatch.setattr("gofer.providers._client._LARGEST_REPLY", 1000)
    vendors.script("x" * 2000)
    with pytest.raises(errors.ProviderError, match="larger than"):
        await model.complete("Hi")


async def test_a_closed_port_is_unreachable(vendors):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(errors.Unreachable, match=f"Cannot reach .* at {url}"):
            await with_settings("chat", base_url=url).complete("Hi")


async def test_a_redirect_does_not_carry_the_key_away(vendors, model):
    with Vendors() as elsewhere:
        vendors.script(Raw(b"", status=307, headers={"Location": f"{elsewhere.url}/v1/messages"}))
        with pytest.raises(errors.BadRequest, match="Redirects are not followed"):
            await model.complete("Hi")
        assert elsewhere.connections == 0


async def test_one_connection_serves_turn_after_turn(vendors, model):
    for _ in range(3):
        await model.complete("Hi")
    assert vendors.connections == 1


async def test_the_key_is_read_for_each_request_and_never_shown(vendors, model, monkeypatch):
    await model.complete("Hi")
    for name in ("ANTHROPIC", "OPENAI", "GEMINI"):
        monkeypatch.setenv(f"{name}_API_KEY", "a-wrong-key")
    with pytest.raises(errors.AuthError, match=r"Set \w+_API_KEY") as caught:
        await model.complete("Hi")
    assert [asked.key for asked in vendors.requests] == [KEY, "a-wrong-key"]
    assert "a-wrong-key" not in str(caught.value)


async def test_a_missing_key_says_how_to_set_one(vendors, monkeypatch):
    from gofer.providers._vendors import VENDORS, Vendor

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    words = "^No API key for anthropic. Set ANTHROPIC_API_KEY or run: gofer auth login anthropic$"
    with pytest.raises(errors.UsageError, match=words):  # a server of one's own is asked
        await gofer.model("sonnet").complete("Hi")
    monkeypatch.setitem(VENDORS, "anthropic", Vendor(vendors.url, "anthropic"))
    with pytest.raises(errors.UsageError, match=words):  # the vendor's is not
        await gofer.model("sonnet").complete("Hi")
    assert len(vendors.requests) == 1


async def test_a_key_that_was_pasted_badly_is_refused(vendors, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-one\nX-Two: 2")
    with pytest.raises(errors.UsageError, match="character"):
        await gofer.model("gpt-5").complete("Hi")


async def test_the_exact_request_can_be_logged_with_secrets_masked(vendors, model, caplog):
    with caplog.at_level(logging.DEBUG, "gofer.wire"):
        await model.complete(f"My key is {KEY}.")
    assert vendors.requests[0].raw.decode().replace(KEY, "[secret]") in caplog.text
    assert KEY not in caplog.text


async def test_the_environments_proxy_is_used_unless_the_host_is_exempt(vendors, monkeypatch):
    from gofer._util.http import proxy_for

    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", vendors.url.replace("http://", "me:pw@"))
    url = vendors.url.replace("127.0.0.1", "vendor.localhost")
    await with_settings("chat", base_url=url).complete("Hi")
    assert vendors.requests[0].path == f"{url}/chat/completions"
    assert vendors.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="
    assert proxy_for(vendors.url) is None
    monkeypatch.setenv("no_proxy", "vendor.localhost")
    assert proxy_for(url) is None


@pytest.fixture
def private_server(monkeypatch):
    """A stand-in whose certificate only cert.pem vouches for."""
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
    make += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run([needs.program("openssl"), *make.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for name in BUNDLES:
        monkeypatch.delenv(name, raising=False)
    with Vendors(tls=context) as server:
        yield server


def test_ssl_cert_file_is_trusted_by_a_process_that_starts_with_it(private_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", private_server.url)
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    ask = "import asyncio, gofer; print(asyncio.run(gofer.model('gpt-5').complete('Hi')).text)"
    assert subprocess.check_output([sys.executable, "-c", ask], text=True) == "OK\n"


@pytest.mark.parametrize("variable", BUNDLES)
async def test_the_web_tools_trust_the_same_authorities(private_server, monkeypatch, variable):
    def get():
        return use("http", {"allow_private": ["127.0.0.1"]}, url=f"{private_server.url}/api/ps")

    assert (await get()).outcome == "failed"
    monkeypatch.setenv(variable, os.path.abspath("cert.pem"))
    assert (await get()).text.startswith("HTTP ")


@pytest.mark.parametrize("variable", BUNDLES)
def test_a_private_authority_is_trusted_only_when_it_is_named(
    private_server, monkeypatch, tmp_path, variable
):
    model = with_settings("chat", base_url=private_server.url)
    with pytest.raises(errors.ProviderError, match="set SSL_CERT_FILE"):
        asyncio.run(model.complete("Hi"))
    monkeypatch.setenv(variable, str(tmp_path / "cert.pem"))
    assert asyncio.run(model.complete("Hi")).text == "OK"
    monkeypatch.setenv(variable, str(tmp_path / "missing.pem"))
    with pytest.raises(errors.UsageError, match=f"{variable}: no certificates"):
        asyncio.run(model.complete("Hi"))


async def test_a_guard_on_sockets_sees_a_models_connection(vendors, monkeypatch):
    made = []

    class Guarded(socket.socket):
        def connect(self, address):
            made.append(address[0])
            super().connect(address)

    model = gofer.model("openai-chat:gpt-4o")
    monkeypatch.setattr(socket, "socket", Guarded)
    assert (await model.complete("Hi")).text == "OK"
    assert made == ["127.0.0.1"]


def test_a_model_can_be_made_while_a_function_stands_in_for_sockets():
    program = (
        "import asyncio, socket, gofer\n"
        "socket.socket = lambda *arguments: 1 / 0\n"
        "print(gofer.model('openai-chat:gpt-4o').name)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"openai-chat:gpt-4o"
