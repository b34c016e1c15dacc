import pytest

from gofer import Agent, Session
from gofer.errors import UsageError


def with_file(data):
    return {"role": "user", "content": [{"type": "file", "file": {"file_data": data}}]}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"role": "user", "parts": [{"text": "Hi"}]}, "lacks 'content'"),
        ({"role": "user", "content": 0}, "neither text nor a list"),
        ({"role": "user", "content": {"total": 3}}, "neither text nor a list"),
        ({"role": "assistant", "content": None, "function_call": {"name": "f"}}, "tool_calls"),
        (with_file("JVBERi0x"), "needs an address"),
        (with_file("data:application/pdf;base64,@@"), "not base64"),
    ],
)
def test_what_would_be_lost_or_garbled_is_refused(entry, cause):
    with pytest.raises(UsageError, match=rf"history\[0\].*{cause}"):
        Session(Agent(), history=[entry])


@pytest.mark.parametrize(
    "url", ["data:text/plain,a%20bc", "data:text/plain;BASE64,YSBi\r\nYw%3D%3D"]
)
async def test_a_data_url_is_read_in_either_encoding(url):
    session = Session(Agent(), history=[with_file(url)])
    await session.create()
    (message,) = await session.messages()
    assert [(part.media_type, part.data) for part in message.parts] == [("text/plain", b"a bc")]
