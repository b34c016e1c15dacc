"""An audited support agent with a hook, an event of its own, an approval and a budget.

It runs without a key, on a scripted model. For a real one, pass model="claude-sonnet-5-5".
"""

import asyncio

from gofer import Agent, Budget, Context, Denied, Event, Session, ToolUse, tool
from gofer.extensions import Audit
from gofer.testing import ScriptedModel, call


class RefundPaid(Event):
    order: str
    cents: int


@tool(approval=True)
async def refund(order: str, cents: int, context: Context) -> str:
    """Pay an order back."""
    await context.emit(RefundPaid(order, cents))
    return f"Paid, with the reference {context.call_key[:8]}."


def cap_refunds(use: ToolUse) -> None:
    if use.name == "refund" and use.input["cents"] > 10_000:
        raise Denied("Refunds end at $100.")


agent = Agent(
    model=ScriptedModel(
        call("refund", order="A-7", cents=25_000),
        call("refund", order="A-7", cents=10_000),
        "I have refunded $100, which is the most that I can.",
    ),
    name="support",
    instructions="You help the customers of a shop.",
    tools=[refund],
    hooks={"before_tool": cap_refunds},
    budget=Budget(tokens=50_000, seconds=60),
    extensions=[Audit("audit.jsonl")],
)


async def main() -> None:
    session = Session(agent, store="sqlite:///support.db", user="customer-12")
    session.on_event(lambda event: print(f"Paid {event.cents} cents on {event.order}"), RefundPaid)
    result = await session.run("Order A-7 arrived broken. I want my $250 back.")
    while result.status == "waiting":
        for pending in result.pending:  # this may as well happen tomorrow, in another process
            print(f"Approving {pending.name} {pending.arguments}")
            await session.approve(pending.id, by="shift-lead")
        result = await session.resume()
    print(result.text)


if __name__ == "__main__":
    asyncio.run(main())
