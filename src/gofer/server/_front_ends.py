"""The front ends' protocols, for routes of your own."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response

from gofer import GoferError, Runner
from gofer._util.validate import expect
from gofer.server import _ag_ui, _ai_sdk
from gofer.server._access import Authorize
from gofer.server._app import MAX_BODY
from gofer.server._backend import AppState, Visit
from gofer.server._wire import read_body, refuse_user, respond


class FrontEnds:
    """AG-UI and the AI SDK's UI message stream, in a Starlette or FastAPI route of your own.

        front_ends = FrontEnds(runner)

        @app.post("/api/chat")
        async def chat(request: Request, user: User = Depends(signed_in)):
            return await front_ends.ai_sdk(request, "support", user=user.id)

    Your route decides who is asking. Each `user` reaches only their own chats, unless `authorize`
    says otherwise, as in `create_app`. With `user=None`, the request may reach every chat.
    Bad input and refusals are returned as responses.

    Args:
        runner: An open `Runner` that has the agents.
        authorize: Whether a user may "read" a chat, "write" to it or "answer" its pending calls.
        max_body: The most bytes that a request may have.
    """

    def __init__(
        self, runner: Runner, *, authorize: Authorize | None = None, max_body: int = MAX_BODY
    ) -> None:
        expect(runner, Runner, "runner", "a Runner")
        self._backend = AppState(runner, authorize, max_body)

    async def ag_ui(self, request: Request, agent: str, *, user: str | None) -> Response:
        """Answer an AG-UI client's POST with a stream of its events."""

        async def handle(visit: Visit) -> Response:
            body = await read_body(request, _ag_ui.RunAgentInput, self._backend.max_body)
            return await _ag_ui.respond(visit, agent, body)

        return await self._serve(request, user, handle)

    async def ai_sdk(self, request: Request, agent: str, *, user: str | None) -> Response:
        """Answer the POST of `useChat` with a UI message stream."""

        async def handle(visit: Visit) -> Response:
            body = await read_body(request, _ai_sdk.UiRequest, self._backend.max_body)
            return await _ai_sdk.respond(visit, agent, body)

        return await self._serve(request, user, handle)

    async def ai_sdk_stream(
        self, request: Request, agent: str, id: str, *, user: str | None
    ) -> Response:
        """Answer the GET with which `useChat` resumes the chat `id`: its stream, or a 204."""
        return await self._serve(request, user, lambda visit: _ai_sdk.resume(visit, agent, id))

    async def ai_sdk_messages(
        self, request: Request, agent: str, id: str, *, user: str | None
    ) -> Response:
        """The chat `id` as a JSON list of messages, for `useChat` to start from."""

        async def handle(visit: Visit) -> Response:
            return respond(await _ai_sdk.stored_messages(visit, agent, id))

        return await self._serve(request, user, handle)

    async def _serve(
        self, request: Request, user: str | None, handle: Callable[[Visit], Awaitable[Response]]
    ) -> Response:
        expect(user, str | None, "user", "a string")
        try:
            return await handle(Visit(self._backend, request, user))
        except GoferError as error:
            return refuse_user(error)
