"""The commands /model, /timezone and /compact. Each returns what the chat is told."""

from typing import Any

import gofer
from gofer import Session
from gofer._config.zones import spelled_with_zone, zone
from gofer._util import clock
from gofer.channels._preferences import Preferences
from gofer.channels._speech import model_of


async def model(session: Session[Any], preferences: Preferences, name: str) -> str:
    if session.agent._workflow_tool:
        return "A workflow serves this chat, and it has no model."
    if name:
        if chosen := _unless_default(name):
            gofer.model(chosen)  # an unknown provider is refused before it is stored
        await preferences.choose(model=chosen)
    if chosen := (await preferences.read()).model:
        return f"The model is `{chosen}`. `/model default` goes back to the agent's own."
    return f"The model is `{model_of(session.agent).name}`. `/model NAME` changes it."


async def timezone(preferences: Preferences, name: str) -> str:
    if name:
        zone(chosen := _unless_default(name))  # a wrong name is refused before it is stored
        await preferences.choose(timezone=chosen)
    now = spelled_with_zone(clock.now(), zone(await preferences.timezone()))
    return f"It is {now}." + ("" if name else " `/timezone Europe/Berlin` changes the zone.")


async def compact(session: Session[Any]) -> str:
    if await session.status() == "running" or await session.pending():
        return "I am in the middle of something. Wait for it, or /stop it first."
    if await session.messages() and await session.compact():
        return "I have shortened the conversation to a summary."
    return "There is nothing to shorten yet."


def _unless_default(name: str) -> str:
    return "" if name.lower() == "default" else name
