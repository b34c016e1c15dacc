"""An order goes through a fan-out of agents, an approval, a three-day timer and a webhook."""

import asyncio
from datetime import timedelta

from gofer import Agent, Context, tool, workflow
from gofer.server import create_app

reviewers = [
    Agent(name=topic, instructions=f"Review this order for {topic} problems, in one sentence.")
    for topic in ("fraud", "stock", "customs")
]


@tool(approval=True)
def charge(order: str, reviews: list[str]) -> None:
    """Take the customer's money."""
    print(f"Charged {order}", flush=True)


def ship(order: str) -> None:
    print(f"Shipped {order}", flush=True)


@workflow
async def fulfil(order: str, context: Context) -> str:
    reviews = await asyncio.gather(*(context.call(agent, order) for agent in reviewers))
    await context.call(charge, order, reviews)  # waits for a person
    await context.sleep(timedelta(days=3))  # the customer may still change their mind
    await context.call(ship, order)
    parcel = await context.wait("delivered")  # the carrier calls POST /api/sessions/ID/signals
    return f"{order} was signed for by {parcel['signed_by']}."


# Run it with: uvicorn examples.order:app. Kill it whenever you like, and start it again.
app = create_app([fulfil], "sqlite:///orders.db")
