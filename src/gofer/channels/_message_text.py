"""Makes of an incoming message what the model reads, and what its sender must be told."""

from typing import Any

from gofer import GoferError, Media, Session
from gofer.channels import _files, _speech
from gofer.channels._channel import Attachment, Channel, IncomingMessage


class Reading:
    """After `read_files`, `parts` follow the message's text, and `problems` go to the chat."""

    def __init__(
        self, channel: Channel, message: IncomingMessage, session: Session[Any], key: str
    ) -> None:
        self.parts: list[str | Media] = []
        self.problems: list[str] = []
        self.spoken: list[str] = []  # the transcripts
        self.has_content = bool(message.text.strip())
        self._channel, self._message, self._session, self._key = channel, message, session, key
        if message.unreadable:
            self._problem(f"I cannot read {message.unreadable}.")

    async def read_files(self) -> None:
        """A file that fails does not keep the rest of the message from the model."""
        for number, file in enumerate(self._message.files):
            try:
                self.parts.append(await self._read(file, f"{self._key}:{number}"))
                self.has_content = True
            except GoferError as error:
                self._problem(str(error))

    async def _read(self, file: Attachment, key: str) -> str | Media:
        fetched = await _files.fetch(file)
        if fetched.media_type.lower().startswith("audio/"):
            try:
                words = await _speech.transcribe(fetched, self._channel, self._session.agent)
            except GoferError as error:
                self._problem(f"I cannot transcribe {fetched.name}. {error}")
            else:
                self.spoken.append(words)
                return f"\n\n[The recording {fetched.name}, transcribed by a machine:]\n{words}"
        return await _files.take_in(fetched, self._session, key)

    def _problem(self, text: str) -> None:
        self.problems.append(text)
        self.parts.append(f"\n\n[Part of the message is missing. The sender was told: {text}]")
