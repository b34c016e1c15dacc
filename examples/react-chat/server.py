"""The server of a small React chat. In this folder:

npm install && npm run build
python server.py        # then open http://127.0.0.1:8000
"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from gofer import Agent, Runner, tool
from gofer.server import create_app


@tool(approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    return f"Order {order} is refunded."


shop = Agent(name="shop", instructions="You help the customers of a shop.", tools=[refund])


def site(runner: Runner) -> Starlette:
    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with runner:
            yield

    # Everybody is one guest here. A real site returns the id of the user who is signed in.
    gofer = create_app(runner, user=lambda request: "guest")
    page = StaticFiles(directory=Path(__file__).with_name("public"), html=True)
    return Starlette(routes=[Mount("/gofer", gofer), Mount("/", page)], lifespan=lifespan)


if __name__ == "__main__":
    uvicorn.run(site(Runner([shop], "sqlite:///chats.db")), timeout_graceful_shutdown=1)
