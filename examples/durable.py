"""A workflow that survives a kill. Kill it while it packs, and run it again: it charges once."""

import asyncio
import os

from gofer import Context, Session, tool, workflow


def charge(order: str) -> None:  # a plain step runs at most once
    print("Charged", order)


@tool(effect="idempotent")  # this one may run again after a crash
async def pack(order: str) -> None:
    print("Packing. Try: kill -9", os.getpid())
    await asyncio.sleep(10)


@workflow
async def fulfil(order: str, context: Context) -> str:
    await context.call(charge, order)  # or call an agent
    await context.call(pack, order)
    return f"Shipped {order}"


session = Session(fulfil, "order-7", "sqlite:///orders.db")
result = session.run_sync("A-7", key="checkout")  # the same key resumes
print(result.output)
