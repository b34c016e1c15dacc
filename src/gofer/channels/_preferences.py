"""What a chat has chosen with /model and /timezone. It holds for all of the chat's threads."""

from typing import Any

import gofer
from gofer import Extension, Run, Store
from gofer._config.time_phrases import reminder_settings
from gofer.channels._records import Address, ChannelRecords, ChatRecord
from gofer.events import SessionStarted


class Preferences:
    def __init__(self, store: Store, runner: str, address: Address) -> None:
        self._records = ChannelRecords(store, runner)
        self._address = address._replace(thread="")

    @classmethod
    def of(cls, run: Run) -> "Preferences | None":
        """Those of the chat that a run belongs to, if it has one."""
        meta = chat_meta(run)
        if not (isinstance(meta.get("chat"), str) and meta.get("runner")):
            return None
        return cls(run.store, meta["runner"], Address.parse(meta["chat"]))

    async def read(self) -> ChatRecord:
        return await self._records.chats.get(str(self._address)) or ChatRecord()

    async def choose(self, **choices: str) -> None:
        def update(chat: ChatRecord) -> None:
            for name, value in choices.items():
                setattr(chat, name, value)

        await self._records.update_chat(self._address, update)

    async def timezone(self) -> str | None:
        """The name of the chat's zone, or else of the settings'. None is the machine's."""
        return (await self.read()).timezone or reminder_settings().timezone


def chat_meta(run: Run) -> dict[str, Any]:
    """The `meta` of the conversation, also from within a sub-agent."""
    while run.parent:
        run = run.parent
    first = run.state.events[0]
    return first.meta if isinstance(first, SessionStarted) else {}


class _ChosenModel(Extension):
    """Answers a chat with the model that /model has named. Its jobs keep their agent's."""

    order = -200  # before those that look at the model

    async def start(self, run: Run) -> None:
        if run.parent or "schedule" in chat_meta(run):
            return
        if (preferences := Preferences.of(run)) and (name := (await preferences.read()).model):
            run.model = gofer.model(name)


CHOSEN_MODEL = _ChosenModel()
