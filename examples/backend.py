"""A support agent in a web app, on the app's PostgreSQL. A refund waits for staff.

    DATABASE_URL=postgresql://... python examples/backend.py

Customers chat at /support/, and staff find the refunds in the Inbox there. The app's own login is
left out. It would set X-User.
"""

import os
from contextlib import asynccontextmanager

import psycopg
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from gofer import Agent, Context, Runner, tool
from gofer.server import create_app

DATABASE_URL = os.environ["DATABASE_URL"]
STAFF = {"ann", "ben"}


@tool(approval=True)
async def refund(order: str, cents: int, context: Context) -> str:
    """Pay an order back."""
    async with await psycopg.AsyncConnection.connect(DATABASE_URL) as db:
        await db.execute("INSERT INTO refunds VALUES (%s, %s, %s)", (context.user, order, cents))
    return f"Paid {cents} cents back."


agent = Agent("claude-sonnet-5-5", name="support", instructions="Help customers.", tools=[refund])
runner = Runner([agent], DATABASE_URL)


def who(request):
    return request.headers.get("X-User")


def may(user, action, info):
    """Without this, customers could approve their own refunds, and staff could not see them."""
    if action == "answer":
        return user in STAFF and user != info.user
    return user == info.user or (action == "read" and user in STAFF)


@asynccontextmanager
async def lifespan(app):
    with psycopg.connect(DATABASE_URL) as db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (customer text, number text, cents int)")
    async with runner:  # it takes up whatever the last deployment left unfinished
        yield


support = create_app(runner, user=who, authorize=may)
app = Starlette(routes=[Mount("/support", support)], lifespan=lifespan)

if __name__ == "__main__":
    uvicorn.run(app, port=int(os.environ.get("PORT", "8080")), timeout_graceful_shutdown=5)
