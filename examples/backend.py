"""A support agent in a web app, on the app's PostgreSQL. A refund waits for a person.

    DATABASE_URL=postgresql://... python examples/backend.py

The app's own login is left out. It would set X-User, and let only staff reach /staff.
"""

import os

import psycopg
from aiohttp import web
from msgspec import to_builtins

from gofer import Agent, Context, GoferError, Runner, tool
from gofer.errors import SessionNotFound, UsageError

DATABASE_URL = os.environ["DATABASE_URL"]


@tool(approval=True)
async def refund(order: str, cents: int, context: Context) -> str:
    """Pay an order back."""
    async with await psycopg.AsyncConnection.connect(DATABASE_URL) as db:
        await db.execute("INSERT INTO refunds VALUES (%s, %s, %s)", (context.user, order, cents))
    return f"Paid {cents} cents back."


agent = Agent("claude-sonnet-4", name="support", instructions="Help customers.", tools=[refund])
runner = Runner([agent], DATABASE_URL)
routes = web.RouteTableDef()


@routes.post("/chats/{id}")
async def chat(request):
    user = request.headers["X-User"]
    session = await runner.session(request.match_info["id"], "support", user=user)
    result = await runner.run(session, await request.text())
    return web.json_response({"text": result.text, "pending": to_builtins(result.pending)})


@routes.post("/staff/chats/{id}/approve/{call}")
async def approve(request):
    session = await runner.session(request.match_info["id"])
    first = await session.approve(request.match_info["call"], by=request.headers["X-User"])
    return web.json_response({"text": (await runner.run(session)).text, "first": first})


@routes.get("/staff/chats/{id}/audit")
async def audit(request):
    session = await runner.session(request.match_info["id"])
    return web.json_response(to_builtins(await session.events()))


@web.middleware
async def explain(request, handler):
    try:
        return await handler(request)
    except GoferError as error:
        status = {SessionNotFound: 404, UsageError: 400}.get(type(error), 503)
        return web.json_response({"error": str(error)}, status=status)


async def lifetime(app):
    with psycopg.connect(DATABASE_URL) as db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (customer text, number text, cents int)")
    async with runner:  # it takes up whatever the last deployment left unfinished
        yield


if __name__ == "__main__":
    app = web.Application(middlewares=[explain])
    app.add_routes(routes)
    app.cleanup_ctx.append(lifetime)
    web.run_app(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8080")))
