"""The routes for agents and sessions. A handler's docstring is its description in OpenAPI."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any

import msgspec

from gofer import Event, GoferError, Media, Runner, Session
from gofer import events as ev
from gofer._config.settings import check
from gofer._core import codec
from gofer._session import state_of
from gofer._util.threads import in_thread
from gofer.errors import SessionNotFound, StoreError, UsageError
from gofer.server import _bodies as bodies
from gofer.server._backend import Endpoint, Visit, log_of
from gofer.server._timeline import timeline
from gofer.server._wire import EventStream, Refusal

_EVENT = Annotated[dict[str, Any], msgspec.Meta(description="An event: type, seq, at and more.")]
_MAX_MARKDOWN = 400_000
_MAX_META = 16_000
_OWN_META = {"runner", "call", "command"}


async def health(visit: Visit) -> bodies.Health:
    """Say whether the store answers. It needs no token."""
    try:
        await visit.runner.store.heads(["health"])
    except StoreError:
        raise Refusal(503, "The store cannot be reached.") from None
    return bodies.Health("ok")


async def list_agents(visit: Visit) -> list[bodies.AgentInfo]:
    """List the agents."""
    found = []
    for name in visit.runner.agents:
        try:
            found.append(bodies.AgentInfo(name, visit.runner.agents[name].description))
        except GoferError as error:
            found.append(bodies.AgentInfo(name, error=str(error)))
    return found


async def read_me(visit: Visit) -> bodies.Me:
    """Say who is signed in."""
    return bodies.Me(visit.user, visit.backend.max_body)


async def parse_markdown(visit: Visit, body: bodies.Markdown) -> list[bodies.Parsed]:
    """Parse Markdown for the web page. The form of the trees may change with the page."""
    if sum(map(len, body.texts)) > _MAX_MARKDOWN:
        raise Refusal(413, f"The texts are over {_MAX_MARKDOWN:,} characters. Send fewer at once.")
    return await in_thread(_parse_all, body.texts)


def _parse_all(texts: list[str]) -> list[bodies.Parsed]:
    from gofer.server._markdown import parse  # its libraries take a while to import

    return [parse(text) for text in texts]


async def create_session(visit: Visit, body: bodies.NewSession) -> bodies.SessionState:
    """Begin a session with an agent."""
    if taken := _OWN_META & body.meta.keys():
        raise UsageError(f'gofer sets "{min(taken)}" in meta itself. Use another key.')
    if len(codec.dumps(body.meta)) > _MAX_META:
        raise UsageError(f"meta is over {_MAX_META:,} bytes. Keep it to a few labels.")
    return await visit.state(await visit.begin(body.agent, body.meta))


async def read_session(visit: Visit) -> bodies.SessionState:
    """Read a session's status, pending calls and last answer."""
    return await visit.state(await visit.open())


async def delete_session(visit: Visit) -> None:
    """Cancel a session's run, and erase it and its sub-agents' sessions."""
    session = await _open_top(visit)
    await session.delete()
    visit.backend.relay(session).close()


async def read_log(visit: Visit, query: bodies.After) -> list[dict[str, Any]]:
    """Read the stored events."""
    session = await visit.open()
    return [event.to_dict() for event in await session.events(query.after)]


async def read_timeline(visit: Visit) -> bodies.Timeline:
    """Read each run's model and tool calls, with times, tokens, costs and sub-agents."""
    session = await visit.open()
    return await timeline(visit.runner.store, session.id, await log_of(session))


async def follow_events(visit: Visit, query: bodies.After) -> EventStream:
    """Follow the log, then new events and deltas, as server-sent events. Stored ones have an id."""
    after = query.after
    if last := visit.request.headers.get("last-event-id"):
        if not (last.isascii() and last.isdigit() and len(last) < 11):
            raise UsageError(f'Last-Event-ID must be the id of an event, not "{last}".')
        after = int(last)
    session = await visit.open()
    return EventStream(_frames(visit.backend.relay(session).read(session, after)))


async def _frames(batches: AsyncGenerator[list[Event], None]) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(batches):
        yield b"retry: 1000\n\n"
        # The reader connects again, and is then told why.
        with contextlib.suppress(StoreError, SessionNotFound):
            async for batch in batches:
                yield b"".join(map(_frame, batch)) or b": still here\n\n"


def _frame(event: Event) -> bytes:
    id = b"id: %d\n" % event.seq if event.seq else b""
    return b"%sdata: %s\n\n" % (id, codec.encode(event))


async def send_message(visit: Visit, body: bodies.NewMessage) -> bodies.Receipt:
    """Store a message and start a run, which outlives this request. A repeated key is dropped."""
    key = _key(visit, body.key)
    session = await visit.open_to_run()
    if await session.status() != "running" and key not in state_of(session).message_keys:
        visit.check_room()
    media = [Media(file.media_type, file.data, name=file.name) for file in body.media]
    accepted = await session.send([body.text, *media], key=key, by=visit.user or body.by)
    if not accepted and await session.status() == "failed":  # its sender still wants an answer
        visit.backend.relay(session)
        await Runner.resume(visit.runner, session)
    await visit.start(session, body.wait)
    return bodies.Receipt(accepted, await visit.state(session))


def _key(visit: Visit, given: str | None) -> str | None:
    header = visit.request.headers.get("idempotency-key")
    return given if header is None else check(header, bodies.Short, "Idempotency-Key")


async def answer_call(visit: Visit, body: bodies.Answer) -> bodies.Receipt:
    """Approve, reject or answer a pending call, and go on. The first answer wins."""
    if body.action != "approve" and (body.always or body.arguments is not None):
        raise UsageError('"always" and "arguments" go with the action "approve" only.')
    session, by = await visit.open_to_run("answer"), visit.user or body.by
    try:
        if body.action == "approve":
            accepted = await session.approve(
                body.id, arguments=body.arguments, always=body.always, by=by
            )
        else:
            act = session.reject if body.action == "reject" else session.answer
            accepted = await act(body.id, body.text, by=by)
    except UsageError as error:
        raise Refusal(409, str(error)) from None
    await visit.start(session, body.wait)
    return bodies.Receipt(accepted, await visit.state(session))


async def revoke_grant(visit: Visit, body: bodies.Revoke) -> bodies.Receipt:
    """Take back what Always has allowed, so that such calls ask again."""
    session = await visit.open_to_run("read")
    state = await visit.state(session)
    if not (state.may_write or state.may_answer):
        raise Refusal(403, "You may not change this session.")
    if accepted := any(grant.rule == body.rule for grant in state.grants):
        await session.emit(ev.GrantRevoked(body.rule, visit.user or body.by))
    return bodies.Receipt(accepted, await visit.state(session))


async def send_signal(visit: Visit, body: bodies.Signal) -> bodies.Receipt:
    """Give a value to a workflow that waits for it, now or later. A repeated key is dropped."""
    session, key = await visit.open_to_run("answer"), _key(visit, body.key)
    accepted = await session.signal(body.name, body.value, key=key, by=visit.user or body.by)
    await visit.start(session, body.wait)
    return bodies.Receipt(accepted, await visit.state(session))


async def resume_run(visit: Visit, body: bodies.Resume) -> bodies.Receipt:
    """Go on after a failure, a limit or a cancel. With nothing left to do, it is not accepted."""
    session = await visit.open_to_run()
    if (status := await session.status()) not in ("running", "waiting"):
        visit.check_room()
        if body.regenerate:
            await _drop_last_answer(session)
    visit.backend.relay(session)
    accepted = await Runner.resume(visit.runner, session) and status != "running"
    await visit.start(session, body.wait)
    return bodies.Receipt(accepted, await visit.state(session))


async def _drop_last_answer(session: Session[Any]) -> None:
    """Only an answer that ends the conversation is dropped, never a call or a later message."""
    state, reply = state_of(session), state_of(session).reply
    if reply and (reply.interrupted or not state.unfinished):
        if not state.has_input_after(reply.seq):
            try:
                await session.rewind(reply.seq - 1)
            except UsageError as error:
                raise Refusal(409, str(error)) from None


async def cancel_run(visit: Visit, body: bodies.Cancel) -> bodies.Receipt:
    """Stop the run, wherever it runs or waits."""
    session = await _open_top(visit)
    return bodies.Receipt(
        await session.cancel(by=visit.user or body.by), await visit.state(session)
    )


async def fork_session(visit: Visit, body: bodies.Fork) -> bodies.SessionState:
    """Copy a session up to an event. The copy runs at its next message or answer."""
    session = await visit.open_to_run()
    try:
        return await visit.state(await session.fork(body.at))
    except UsageError as error:
        raise Refusal(409, str(error)) from None


async def _open_top(visit: Visit) -> Session[Any]:
    session = await visit.open(action="write")
    if parent := (await visit.backend.digest(session)).opening.parent:
        raise Refusal(409, f'This is a sub-agent\'s session. Do this to its parent, "{parent}".')
    return session


_ONE = "/api/sessions/{id}"
_State = bodies.SessionState
_Receipt = bodies.Receipt
ENDPOINTS = [
    Endpoint("GET", "/health", health, bodies.Health, public=True),
    Endpoint("GET", "/api/me", read_me, bodies.Me),
    Endpoint("GET", "/api/agents", list_agents, list[bodies.AgentInfo]),
    Endpoint("POST", "/api/markdown", parse_markdown, body=bodies.Markdown, promised=False),
    Endpoint("POST", "/api/sessions", create_session, _State, body=bodies.NewSession, status=201),
    Endpoint("GET", _ONE, read_session, _State),
    Endpoint("DELETE", _ONE, delete_session, status=204),
    Endpoint("GET", f"{_ONE}/log", read_log, list[_EVENT], bodies.After),
    Endpoint("GET", f"{_ONE}/timeline", read_timeline, bodies.Timeline),
    Endpoint(
        "GET",
        f"{_ONE}/events",
        follow_events,
        query=bodies.After,
        header="Last-Event-ID",
        streams=True,
    ),
    Endpoint(
        "POST",
        f"{_ONE}/messages",
        send_message,
        _Receipt,
        body=bodies.NewMessage,
        header="Idempotency-Key",
    ),
    Endpoint("POST", f"{_ONE}/answers", answer_call, _Receipt, body=bodies.Answer),
    Endpoint(
        "POST",
        f"{_ONE}/signals",
        send_signal,
        _Receipt,
        body=bodies.Signal,
        header="Idempotency-Key",
    ),
    Endpoint("POST", f"{_ONE}/revoke", revoke_grant, _Receipt, body=bodies.Revoke),
    Endpoint("POST", f"{_ONE}/resume", resume_run, _Receipt, body=bodies.Resume),
    Endpoint("POST", f"{_ONE}/cancel", cancel_run, _Receipt, body=bodies.Cancel),
    Endpoint("POST", f"{_ONE}/fork", fork_session, _State, body=bodies.Fork, status=201),
]
