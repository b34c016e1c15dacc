"""AWS's binary event stream, from bytes that are split anywhere.

botocore has a parser, but Bedrock with a bearer token must work without botocore.
"""

import struct
from binascii import crc32

from gofer.providers._json import encode

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and their checksum
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by type; the rest state theirs


class Frames:
    """Gives each event as the JSON object {NAME: PAYLOAD}. An error's name ends in "Exception"."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        held, events = self._held, []
        held += data
        while len(held) >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(held)
            if crc32(held[:8]) != checksum or length < _PRELUDE.size + headers_length + 4:
                raise ValueError("a frame of the stream is damaged")
            if len(held) < length:
                break
            frame = bytes(held[:length])
            del held[:length]
            if crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
                raise ValueError("a frame of the stream is damaged")
            payload_at = _PRELUDE.size + headers_length
            events.append(_event(_headers(frame[_PRELUDE.size : payload_at]), frame[payload_at:-4]))
        return events

    def close(self) -> list[bytes]:
        return []


def _event(headers: dict[str, str], payload: bytes) -> bytes:
    name = headers.get(":event-type", "")
    if headers.get(":message-type", "event") != "event":
        name = headers.get(":exception-type") or headers.get(":error-code", "")
        name = f"{name.removesuffix('Exception')}Exception"
        payload = payload or encode({"message": headers.get(":error-message")})
    return b"{%b:%b}" % (encode(name), payload or b"{}")


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        type_at = at + 1 + data[at]
        name, size = data[at + 1 : type_at], _VALUE_SIZES.get(data[type_at])
        at = type_at + 1
        if size is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
            headers[name.decode()] = data[at : at + size].decode(errors="replace")
        at += size
    return headers
