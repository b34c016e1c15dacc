"""Reads a Sentry error, files a Linear issue once you approve, and posts the link to Slack.

Log in first (gofer auth login sentry; likewise linear, slack and a model's provider), then:

    python examples/incident.py SHOP-1A ENG "#incidents"
"""

import asyncio
import sys

from gofer import Agent, Session

agent = Agent(
    name="incident",
    instructions=(
        "Read the Sentry issue. Unless Linear has an issue for it, create one with the likely "
        "cause and the link to Sentry. Then post one line with Linear's link to the channel."
    ),
    tools=["sentry", "linear", "slack"],
    approval={"mode": "ask_before_changes", "allow": ["slack_post"]},
)


async def main(issue: str, team: str, channel: str) -> None:
    session = Session(agent, store="sqlite:///incidents.db")
    result = await session.run(f"Sentry issue: {issue}\nLinear team: {team}\nChannel: {channel}")
    while result.status == "waiting":
        for pending in result.pending:
            answer = await asyncio.to_thread(input, f"{pending.preview}\nApprove? [y/N] ")
            if answer.strip().lower() in ("y", "yes"):
                await session.approve(pending.id)
            else:
                await session.reject(pending.id)
        result = await session.resume()
    print(result.text)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
