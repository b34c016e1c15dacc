"""Turns voice notes into text."""

import asyncio
from importlib.util import find_spec
from typing import Any

import gofer
from gofer import Agent, GoferError, Media, Model
from gofer._util.hints import missing_extra
from gofer.channels._channel import Channel
from gofer.errors import UsageError

_SECONDS = 900  # a local model may have to be downloaded first
_LOCAL = "local:openai/whisper-base"
_OF_PROVIDER = {
    "openai": "openai:gpt-transcribe",
    "openai-chat": "openai-chat:gpt-transcribe",
    "groq": "groq:whisper-large-v3-turbo",
    "mistral": "mistral:voxtral-mini-latest",
}


def transcriber(channel: Channel, agent: Agent[Any]) -> Model:
    """Unless one is named, speech goes to no provider that does not get the chat's text too."""
    if isinstance(chosen := channel.transcription_model, Model):
        return chosen
    if chosen:
        return gofer.model(chosen)
    if not agent._workflow_tool and (
        own := _OF_PROVIDER.get(model_of(agent).name.partition(":")[0])
    ):
        return gofer.model(own)
    if find_spec("ctranslate2") and find_spec("av"):
        return gofer.model(_LOCAL)
    raise UsageError(
        f"Set transcription_model under [channels.{channel.name}], or use Whisper on this machine. "
        + missing_extra("whisper", "It")
    )


def model_of(agent: Agent[Any]) -> Model:
    if isinstance(agent.model, Model):
        return agent.model
    return gofer.model(agent.model, provider=agent.provider)


async def transcribe(audio: Media, channel: Channel, agent: Agent[Any]) -> str:
    """Raises `GoferError` with the reason, in words for the chat."""
    try:
        async with asyncio.timeout(_SECONDS):
            words = (await transcriber(channel, agent).transcribe(audio)).strip()
    except TimeoutError:
        raise GoferError("It took too long.") from None
    if not words:
        raise GoferError("I heard no words in it.")
    return words
