"""The methods that an editor calls."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import acp
from acp import RequestError, schema

from gofer import GoferError, Session, Store
from gofer._cli._acp.thread import Thread
from gofer._cli._run_flags import RunFlags, launch_of
from gofer._cli.common import command_store
from gofer._project import trust
from gofer._secrets import mask
from gofer._util.textfile import warn
from gofer.errors import SessionNotFound, UsageError
from gofer.mcp import Server

_PAGE = 200


class EditorAgent:
    def __init__(self, flags: dict[str, Any], store_url: str | None) -> None:
        self._flags = flags
        self._store_url = store_url
        self._store: Store | None = None
        self._threads: dict[str, Thread] = {}
        self._has_forms = False

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        questions = client_capabilities and client_capabilities.elicitation
        self._has_forms = bool(questions and questions.form is not None)
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
            session_capabilities=schema.SessionCapabilities(list=schema.SessionListCapabilities()),
        )
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            agent_info=schema.Implementation(name="gofer", version=version("gofer")),
            auth_methods=[],
        )

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_protocol_error():
            self._enter(cwd)
            thread = self._open(None, RunFlags(), cwd, mcp_servers)
            await thread.open()
        return schema.NewSessionResponse(session_id=thread.session.id, modes=thread.modes)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_protocol_error():
            events = await (await Session.load(session_id, self._enter(cwd))).events()
            if earlier := self._threads.pop(session_id, None):
                await earlier.close()
            launch = launch_of(events) or RunFlags()
            # As in the terminal, what would loosen the defaults is not carried over.
            mode = None if launch.mode == "full_access" else launch.mode
            kept = RunFlags(launch.agent, model=launch.model, mode=mode)
            thread = self._open(session_id, kept, cwd, mcp_servers)
            await thread.open()
        return schema.LoadSessionResponse(modes=thread.modes)

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_protocol_error():
            if cursor and not re.fullmatch("[0-9]{1,9}", cursor):
                raise UsageError("This cursor is not one that gofer gave.")
            store, offset = self._enter(cwd or os.getcwd()), int(cursor or 0)
            rows = await store.sessions(limit=_PAGE, offset=offset)
        found = []
        for row in rows:
            launch = row.meta.get("command")
            folder = isinstance(launch, dict) and (launch.get("workspace") or launch.get("folder"))
            if (
                folder
                and row.title
                and (not cwd or os.path.realpath(cwd) == os.path.realpath(folder))
            ):
                updated = datetime.fromtimestamp(row.updated, UTC).isoformat()
                info = {"session_id": row.id, "cwd": folder, "title": row.title}
                found.append(schema.SessionInfo(**info, updated_at=updated))
        more = str(offset + _PAGE) if len(rows) == _PAGE else None
        return schema.ListSessionsResponse(sessions=found, next_cursor=more)

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        with _as_protocol_error():
            await self._thread(session_id).set_mode(mode_id)
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _as_protocol_error():
            return schema.PromptResponse(stop_reason=await self._thread(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self._threads.get(session_id):
            thread.cancel()

    async def close(self) -> None:
        for thread in self._threads.values():
            await thread.close()
        if self._store:
            await self._store.close()

    def _enter(self, cwd: str) -> Store:
        """The first folder that the editor names is the project, whose settings count."""
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise UsageError(f'cwd must be the absolute path of a folder, not "{cwd}".')
        if self._store is None:
            os.chdir(cwd)
            trust.enter(self._flags["trust"])
            self._store = command_store(self._store_url)
        return self._store

    def _open(self, id: str | None, kept: RunFlags, cwd: str, servers: list[Any] | None) -> Thread:
        launch = kept.under(**self._flags, folder=os.getcwd(), workspace=cwd)
        own = []
        for given in servers or ():
            try:
                own.append(_server(given, cwd))
            except UsageError as error:  # an editor offers all of its servers, wanted or not
                warn(str(error))
        thread = Thread(self._editor, self._has_forms, self._enter(cwd), id, launch, own)
        self._threads[thread.session.id] = thread
        return thread

    def _thread(self, session_id: str) -> Thread:
        if session_id not in self._threads:
            raise SessionNotFound(f'The session "{session_id}" is not open. Load it first.')
        return self._threads[session_id]


def _server(given: Any, cwd: str) -> Server:
    if isinstance(given, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in given.env}
        return Server(given.name, command=given.command, args=given.args, env=env, cwd=cwd)
    if isinstance(given, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {header.name: header.value for header in given.headers}
        return Server(given.name, url=given.url, headers=headers, transport=given.type)
    raise UsageError(f'The MCP server "{given.name}" needs a command or a url.')


@contextlib.contextmanager
def _as_protocol_error() -> Iterator[None]:
    """Editors show an error's message, so the cause goes there."""
    try:
        yield
    except SessionNotFound as error:
        raise RequestError(RequestError.resource_not_found().code, str(error)) from None
    except GoferError as error:
        kind = (
            RequestError.invalid_params
            if isinstance(error, UsageError)
            else RequestError.internal_error
        )
        raise RequestError(kind().code, mask(str(error))) from None
