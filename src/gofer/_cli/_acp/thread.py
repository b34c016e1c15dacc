"""One session in an editor: its turns, its mode, and its questions to the user."""

import asyncio
import contextlib
import json
from pathlib import Path
from typing import Any, Literal

import acp
from acp import schema
from pydantic import ValidationError

from gofer import Agent, Pending, Result, Store
from gofer._cli._acp.updates import Updates, message_of
from gofer._cli._run_flags import RunFlags, open_session, record
from gofer._util.threads import spawn
from gofer.errors import InvalidValue, UsageError
from gofer.extensions._approvals import MODES, mode_of
from gofer.mcp import Prompt, Server, prompts
from gofer.messages import Input
from gofer.skills import Skills
from gofer.skills._extension import slash_commands
from gofer.skills._tools import as_message

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
_REASONS: dict[str, StopReason] = {"refusal": "refusal", "length": "max_tokens"}


class Thread:
    def __init__(
        self,
        editor: acp.Client,
        has_forms: bool,
        store: Store,
        id: str | None,
        launch: RunFlags,
        servers: list[Server],
    ) -> None:
        self._editor, self._has_forms = editor, has_forms
        self._launch, self._servers = launch, servers
        self._agent = self._load(launch)
        self._skills = slash_commands(Skills(*self._agent.skills))
        self.session = open_session(launch, self._agent, store, id)
        self._updates = Updates(editor, self.session.id, Path(launch.workspace or "."))
        self._turn: asyncio.Task[StopReason] | None = None
        self._commands: asyncio.Future[list[Prompt]] | None = None

    @property
    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=m, name=m.replace("_", " ").capitalize()) for m in MODES]
        current = mode_of(self._agent.approval)
        return schema.SessionModeState(current_mode_id=current, available_modes=modes)

    async def set_mode(self, mode: str) -> None:
        """A run under way keeps its mode until it next asks or ends."""
        launch = self._launch.under(mode=mode_of(mode))
        agent = self._load(launch)
        if mode_of(agent.approval) != launch.mode:
            raise UsageError(f"{agent.name} is defined as read-only, so its mode stays.")
        self._launch, self._agent = launch, agent
        if self._turn is None:
            await self._apply_mode()

    async def open(self) -> None:
        """Store a new session, or show the editor all of an earlier one."""
        await self.session.create()
        self._updates.replay(await self.session.events())
        self.session.on_event(self._updates.show)
        for pending in await self.session.pending():
            if pending.kind == "input":
                self._ask_in_words(pending)
        await self._updates.flush()
        self._commands = spawn(self._offer_commands())

    async def prompt(self, blocks: list[Any]) -> StopReason:
        if self._turn:
            raise UsageError("This session is still at work. Wait for it, or cancel it.")
        self._turn = turn = asyncio.create_task(self._take_turn(message_of(blocks)))
        try:
            return await turn
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # the editor has left, and what waits for an answer can go on waiting
            if await self.session.cancel():
                await self.session.resume(retry=False)
            return "cancelled"
        finally:
            self._turn = None
            await self._updates.flush()

    def cancel(self) -> None:
        if self._turn and not self._turn.cancelling():
            self._turn.cancel()

    async def close(self) -> None:
        if turn := self._turn:
            self.cancel()
            await asyncio.wait([turn])
        if self._commands:
            self._commands.cancel()
        await asyncio.gather(*(server.close() for server in self._servers))

    def _load(self, launch: RunFlags) -> Agent[Any]:
        agent = launch.load()
        return agent.replace(tools=[*agent.tools, *self._servers]) if self._servers else agent

    async def _offer_commands(self) -> list[Prompt]:
        """Skills and the servers' prompts, which are known once the servers have started."""
        found = await prompts(self._agent)
        if found or self._skills:
            self._updates.commands(self._skills, found)
        return found

    async def _apply_mode(self) -> None:
        if self.session.agent is not self._agent:
            session = open_session(self._launch, self._agent, self.session.store, self.session.id)
            await session.events()  # so that only new ones are shown
            session.on_event(self._updates.show)
            self.session = session
        await record(self.session, self._launch)

    async def _take_turn(self, message: Input) -> StopReason:
        await self._apply_mode()
        question = next((p for p in await self.session.pending() if p.kind == "input"), None)
        if question and isinstance(message, str):
            if not await self._take_answer(question, message):
                return "end_turn"
            result = await self._resume()
        else:
            result = await self.session.run(await self._expand(message))
        while result.status == "waiting":
            await self._updates.flush()
            if not result.pending:
                if await self.session.status() != "running":
                    self._updates.say("\n\n(The session waits for a time or a signal.)")
                    return "end_turn"
                result = await self._resume()  # a call is at work in the background
                continue
            pending = result.pending[0]
            if pending.kind == "approval":
                await self._ask_permission(pending)
            elif not (self._has_forms and await self._ask_with_form(pending)):
                self._ask_in_words(pending)
                return "end_turn"
            result = await self._resume()
        if result.status == "limit":
            self._updates.say(f"\n\n{result.reason}")
            return "max_turn_requests"
        return (
            "cancelled" if result.status == "cancelled" else _REASONS.get(result.reason, "end_turn")
        )

    async def _resume(self) -> Result[Any]:
        await self._apply_mode()
        return await self.session.resume(retry=False)

    async def _expand(self, message: Input) -> Input:
        if isinstance(message, str) and message.startswith("/") and self._commands:
            name, *rest = message.split(maxsplit=1)
            if skill := self._skills.get(name.lower()):
                command, text = as_message(skill, "".join(rest)).split("\n\n", 1)
                return [command, f"\n\n{text}"]
            for prompt in await asyncio.shield(self._commands):
                if name == f"/{prompt.name}":
                    return await prompt.render("".join(rest))
        return message

    async def _ask_permission(self, pending: Pending) -> None:
        call = self._updates.for_permission(pending)
        rule = pending.grants[0] if pending.grants else None  # the narrowest
        always = f"Always allow {rule or pending.name}"
        options = [
            schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=always, kind="allow_always"),
            schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        await self._updates.flush()
        answer = await self._editor.request_permission(
            session_id=self.session.id, tool_call=call, options=options
        )
        if not isinstance(answer.outcome, schema.AllowedOutcome):
            raise asyncio.CancelledError  # the editor says so when the user stops the turn
        if answer.outcome.option_id == "allow":
            await self.session.approve(pending.id)
        elif answer.outcome.option_id == "always":
            await self.session.approve(pending.id, always=rule or True)
        else:
            await self.session.reject(pending.id)

    async def _ask_with_form(self, pending: Pending) -> bool:
        """False if the editor cannot show this question as a form, or its answer does not fit."""
        wanted = pending.schema or {"type": "string"}
        is_form = wanted.get("type") == "object"
        form = wanted if is_form else {"properties": {"answer": wanted}, "required": ["answer"]}
        malformed = ValidationError, TypeError  # the library raises either
        with contextlib.suppress(*malformed, acp.RequestError, InvalidValue, UsageError):
            mode = schema.ElicitationFormSessionMode(
                session_id=self.session.id,
                requested_schema=schema.ElicitationSchema.model_validate(form | {"type": "object"}),
            )
            answer = await self._editor.create_elicitation(message=pending.question, mode=mode)
            if isinstance(answer, schema.AcceptElicitationResponse):
                value = answer.content or {} if is_form else (answer.content or {}).get("answer")
                text = json.dumps(value) if pending.schema else str(value or "")
                await self.session.answer(pending.id, text)
            else:
                await self.session.reject(pending.id)
            return True
        return False

    def _ask_in_words(self, pending: Pending) -> None:
        shape = f"\n\nAnswer with JSON that fits:\n```json\n{json.dumps(pending.schema)}\n```"
        self._updates.say(
            f"\n\n{pending.name} asks: {pending.question}{shape if pending.schema else ''}"
            '\n\nYour next message is the answer. Send "skip" to give none.'
        )

    async def _take_answer(self, question: Pending, text: str) -> bool:
        try:
            if text.strip().lower() == "skip":
                await self.session.reject(question.id)
            else:
                await self.session.answer(question.id, text)
        except (InvalidValue, UsageError) as error:
            self._updates.say(str(error))
            self._ask_in_words(question)
            return False
        return True
