import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofer._core import codec
from gofer.errors import StoreError
from gofer.events import RunEnded
from tests.support.needs import ROOT

SAMPLE = ROOT / "tests/stores/format_1/sample.jsonl"
RECORDS = SAMPLE.read_bytes().splitlines()


@pytest.mark.parametrize(
    "record",
    [b'{"type": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", b'{"type": "x", "at": NaN}', b"", b"7"],
    ids=["deep", "nan", "empty", "number"],
)
def test_a_damaged_record_is_a_store_error(record):
    with pytest.raises(StoreError, match="damaged"):
        codec.decode(record)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(RECORDS), st.integers(0, 300), st.integers(0, 9), st.binary(max_size=4))
def test_a_changed_record_is_refused_or_can_be_stored_again(record, start, length, patch):
    event = None
    with contextlib.suppress(StoreError):
        event = codec.decode(record[:start] + patch + record[start + length :])
    assert event is None or codec.decode(codec.encode(event)) == event


@pytest.mark.parametrize("number", ["1e999", "NaN", "-Infinity"])
def test_a_number_that_json_lacks_is_null_when_read_and_when_written(number):
    assert codec.decode(f'{{"type": "x", "a": [{number}, 1.5]}}').data == {"a": [None, 1.5]}
    for text in ("whole", "half \ud83d"):
        assert b'"output":null' in codec.encode(RunEnded("done", text=text, output=float(number)))
    with pytest.raises(StoreError, match="damaged"):
        codec.decode(
            f'{{"type": "tool_ended", "call_id": "", "name": "", "outcome": "failed", '
            f'"duration": {number}}}'
        )
