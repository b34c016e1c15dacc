import html
import json
import os
import random
from pathlib import Path
from urllib.parse import quote

import pytest

from gofer import (
    Agent,
    Context,
    GoferError,
    Model,
    Reply,
    Session,
    _secrets,
    configure,
    credentials,
)
from gofer._secrets import StreamMasker, mask_message
from gofer.events import TextDelta, ThinkingDelta, ToolOutputDelta
from gofer.messages import Thinking
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call

TOKEN = "tok-9fQ2xLm7Rb4Zc8Vn1Kd6Hs3Wp5"
PEM = (
    "-----BEGIN KEY-----\nMIIBVgIBADANBg+kqhkiG9w0BAQ\nAoGBAKj34GkxFhD90vcNLYL/\n-----END KEY-----"
)


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    known = _secrets.Known()
    monkeypatch.setattr(_secrets, "_known", known)
    monkeypatch.setattr(_secrets, "_variables", variables := _secrets.Variables(known))
    monkeypatch.setattr("gofer._config.settings.configure_masking", variables.configure)


async def seen(value, user=None):
    """What the model reads of a tool's result."""

    def show():
        return value() if callable(value) else value

    model = ScriptedModel(call("show"), "Done")
    await Session(Agent(model, tools=[show]), user=user).run("Go")
    return model.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    "name",
    [
        "PGPASSWORD",
        "NGROK_AUTHTOKEN",
        "MYSQL_PWD",
        "SMTP_PASS",
        "GITHUB_PAT",
        "SECRETKEY",
        "API_KEY2",
        "API_KEYS",
        "SECRET_KEY_BASE",
        "stripeApiKey",
        "npm_config__authToken",
        "GPG_PASSPHRASE",
        "API_KEY_PROD",
    ],
)
async def test_variables_named_like_secrets_are_masked(name, monkeypatch):
    monkeypatch.setenv(name, "correct horse battery")
    assert await seen("It is correct horse battery.") == "It is [secret]."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CACHE_KEY_PREFIX", "shop-production"),
        ("OAUTH_TOKEN_URL", "https://login.shop.example/oauth2/token"),
        ("API_KEY_HEADER", "X-Shop-Api-Key"),
        ("SECRET_NAME", "prod/shop/database"),
        ("SSH_KEY", "/run/secrets/missing_key"),
        ("PARTITION_KEY", "customer_number"),
        ("STRIPE_PUBLISHABLE_KEY", "pk_live_51H8xq2Lm7Rb4Zc8Vn1"),
        ("TOKEN_MODEL", "text-embedding-3-small"),
        ("PASSWORD_RESET_EMAIL", "support@shop.example"),
        ("SECRET_STORE", "aws-secrets-manager"),
        ("DB_PASSWORD", "shop_dev"),
        ("DB_PASSWORD", "12345678"),
        ("SMTP_AUTH", "login-over-starttls"),
        ("GIT_REMOTE", "ssh://deployment-robot@git.example/shop"),
        ("REPORT_URL", "https://shop.example/report?sort_key=customer_number"),
        ("KEYCLOAK_REALM", "shop-customers"),
        ("TOKENIZER_MODEL", "bert-base-uncased"),
        ("OPENAI_API_KEY", "your-api-key-here"),
        ("OPENAI_API_KEY", "sk-xxxxxxxxxxxxxxxx"),
        ("OPENAI_API_KEY", "sk-no-key-required"),
        ("DB_PASSWORD", "<database password>"),
        ("DATABASE_URL", "postgresql://postgres:postgres@localhost/shop"),
    ],
)
async def test_ordinary_values_stay(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert await seen(f"x = {value}") == f"x = {value}"


async def test_a_short_password_that_is_no_word_is_masked(monkeypatch):
    monkeypatch.setenv("SMTP_PASSWORD", "hunter2!")
    assert await seen("It is hunter2!") == "It is [secret]"


@pytest.mark.parametrize(
    "value",
    [
        "https://%s@git.example/shop.git",
        "https://%s:@git.example/shop.git",
        "https://api.example/v1?units=metric&api_key=%s",
        "AccountName=shop;AccountKey=%s;EndpointSuffix=example",
        "Authorization=Bearer %s,team=shop",
    ],
)
async def test_a_token_inside_any_variable_is_masked(value, monkeypatch):
    monkeypatch.setenv("UPSTREAM", value % TOKEN)
    assert await seen(f"{TOKEN} of {value % TOKEN}") == f"[secret] of {value % '[secret]'}"


@pytest.mark.parametrize(
    "name",
    ["AWS_ACCESS_KEY_ID", "COSMOS_PRIMARY_KEY", "SLACK_WEBHOOK_URL", "BASIC_AUTH", "ID_SALT"],
)
async def test_a_generated_value_is_masked_under_a_doubtful_name(name, monkeypatch):
    monkeypatch.setenv(name, TOKEN)
    assert await seen(TOKEN) == "[secret]"


@pytest.mark.parametrize(
    ("url", "text", "masked"),
    [
        ("postgresql://app:s3cr%40t-pw@db/shop", "as s3cr@t-pw", "as [secret]"),
        ("redis://:hunter@db", "hunter at redis://:hunter@db", "hunter at redis://:[secret]@db"),
        ("Server=db;Password=Tr0ub4dor;", "Password=Tr0ub4dor;", "Password=[secret];"),
    ],
)
async def test_the_password_of_a_url_in_any_variable_is_masked(url, text, masked, monkeypatch):
    monkeypatch.setenv("DATABASE", url)
    assert await seen(text) == masked


@pytest.mark.parametrize(
    "escape", [json.dumps, lambda s: json.dumps(json.dumps(s)), repr, quote, html.escape]
)
async def test_an_escaped_secret_is_masked(escape, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", secret := 'pä"ss\\w/rd <&> 77')
    assert (await seen(escape(secret))).strip("\"'\\") == "[secret]"


async def test_a_key_is_masked_in_a_dict_and_line_by_line(monkeypatch):
    monkeypatch.setenv("APP_PRIVATE_KEY", PEM)
    assert await seen({"key": PEM}) == '{"key":"[secret]"}'
    numbered = "\r\n".join(f"{n}: {line}" for n, line in enumerate(PEM.splitlines()))
    assert await seen(numbered) == (
        "0: -----BEGIN KEY-----\r\n1: [secret]\r\n2: [secret]\r\n3: -----END KEY-----"
    )


async def test_a_cut_token_is_masked_but_not_the_words_of_a_password(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    monkeypatch.setenv("DB_PASSWORD", "production-database-password")
    text = f"{TOKEN[:20]}… …{TOKEN[-18:]} production-database"
    assert await seen(text) == "[secret]… …[secret] production-database"
    other = f"{TOKEN[:17]}AnotherId {TOKEN[-16:]}0"
    assert await seen(other) == other


@pytest.mark.parametrize("before", [None, "an-older-value-0123"])
async def test_a_secret_that_a_tool_has_just_set_is_masked(before, monkeypatch):
    monkeypatch.setenv("API_TOKEN", before or "")
    if before is None:
        monkeypatch.delenv("API_TOKEN")

    def rotate():
        os.environ["API_TOKEN"] = TOKEN
        return TOKEN

    assert await seen(rotate) == "[secret]"


async def test_a_setting_is_judged_as_a_variable_is():
    given = {
        "token": "pw-12345",
        "token_url": "https://shop.example/token",
        "db": "x://a:b3b3b3b3@c",
    }
    for name, value in given.items():
        _secrets.remember_setting(name, value)
    assert await seen(" ".join(given.values())) == (
        "[secret] https://shop.example/token x://a:[secret]@c"
    )


async def test_settings_name_the_exceptions(monkeypatch):
    monkeypatch.setenv("DEMO_KEY", "shown-in-every-demo")
    monkeypatch.setenv("LICENCE", "plain words")
    assert await seen("shown-in-every-demo, plain words") == "[secret], plain words"
    configure(masking={"secret": ["licence"], "not_secret": ["DEMO_*"]})
    assert await seen("shown-in-every-demo, plain words") == "shown-in-every-demo, [secret]"


async def test_a_key_in_dotenv_is_masked_in_the_first_message():
    Path(".env").write_text(f"SHOP_API_KEY={TOKEN}\nMAIL_TOKEN=your-token-here\n")
    model = ScriptedModel("Done")
    await Agent(model).run(f"Is {TOKEN} like your-token-here?")
    assert model.requests[0].messages[0].text == "Is [secret] like your-token-here?"


async def test_a_users_secret_garbles_nothing_of_another_user():
    with credentials.acting_as("ann", MemoryStore()):
        await credentials.save("notion_token", "quarterly report")
        await credentials.save("github_token", TOKEN)
    text = f"quarterly report {TOKEN}"
    assert await seen(text, "ann") == mask_message(text, "ann") == "[secret] [secret]"
    assert await seen(text, "bob") == str(GoferError(text)) == "quarterly report [secret]"
    model = ScriptedModel("Done")
    await Session(Agent(model), user="bob").run(text)
    assert model.requests[0].messages[0].text == text


def test_a_stream_is_masked_wherever_it_is_cut(monkeypatch):
    for name, value in {"A_TOKEN": TOKEN, "B_TOKEN": f"{TOKEN}-more", "C_KEY": PEM}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("D_KEY", "5 begins as another ends")
    monkeypatch.setenv("DATABASE", "redis://:hunter@db")
    pieces = [TOKEN, "-more", PEM, TOKEN[:22], "tok", " ", "5 begins", "redis://:hunter@db", "é"]
    dice, masker = random.Random(3), StreamMasker()
    for _ in range(300):
        text = "".join(dice.choices(pieces, k=6))
        cuts = sorted(dice.choices(range(len(text)), k=dice.choice([1, 5, len(text)])))
        shown = [masker.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join(shown) + masker.flush() == _secrets.mask(text)


def test_a_stream_holds_back_only_what_may_be_a_secret(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    masker = StreamMasker()
    assert [*map(masker.feed, ["Hello", " tok-9", "0 and", " to"])] == [
        "Hello",
        " ",
        "tok-90 and",
        " ",
    ]
    assert masker.flush() == "to"


async def test_deltas_and_thinking_are_masked(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    text = f"It is {TOKEN}, not to"

    class Spelling(Model):
        async def stream(self, prompt):
            for kind in (ThinkingDelta, TextDelta):
                for letter in text:
                    yield kind(letter)
            yield Reply.of(Thinking(text), text)

    events = [event async for event in Agent(Spelling()).stream("Go")]
    for kind in (ThinkingDelta, TextDelta):
        assert "".join(e.text for e in events if type(e) is kind) == "It is [secret], not to"
    assert TOKEN not in repr(events)


async def test_a_tools_streamed_output_is_masked(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)

    async def build(context: Context):
        for piece in ("Using ", TOKEN[:9], TOKEN[9:], " to"):
            context.progress(piece)

    agent = Agent(ScriptedModel(call("build"), "Done"), tools=[build])
    shown = [e.text async for e in agent.stream("Go") if type(e) is ToolOutputDelta]
    assert "".join(shown) == "Using [secret] to"
