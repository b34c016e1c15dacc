"""Server-sent events, from bytes that are split anywhere."""


class Events:
    """Gives the data of each event. Every vendor repeats an event's name in its data."""

    def __init__(self) -> None:
        self._held: list[bytes] = [b""]
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in data:
            if not data:
                return []
            data = data.removeprefix(b"\n") if self._after_cr else data
            self._after_cr = data.endswith(b"\r")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._held.append(data)
        # One huge event is joined once, not once for each piece.
        if data[-2:] != b"\n\n" and b"\n\n" not in data:
            if not data:
                self._held.pop()
            if data[:1] != b"\n" or self._held[-2][-1:] != b"\n":
                return []
        *events, rest = b"".join(self._held).split(b"\n\n")
        self._held = [rest]
        return [
            found
            for event in events
            # 10 is a line feed; looking for a number is several times faster than for bytes.
            if (found := event[6:] if event[:6] == b"data: " and 10 not in event else _data(event))
        ]

    def close(self) -> list[bytes]:
        """The last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n\n")


def _data(event: bytes) -> bytes:
    if event.lstrip(b"\n")[:1] == b"{" and b'"error"' in event:
        return event  # Gemini breaks off a stream with a bare JSON error
    lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join(
        [line[5:].removeprefix(b" ") for line in lines if line[:5] in (b"data:", b"data")]
    )
