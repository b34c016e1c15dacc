"""With many tools, the model sees only those that it has searched for."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from gofer import Context, Event, Request, Run, Tool, tool

MOST_SHOWN = 20
MOST_FOUND = 5


class ToolsFound(Event):
    names: list[str]


def offer(run: Run, tools: Sequence[Tool]) -> None:
    if len(tools) > MOST_SHOWN:
        run.data[find_tools] = {tool.name: tool for tool in tools}
        run.add_tools(find_tools)
        groups = ", ".join(sorted({tool.name.partition("_")[0] for tool in tools})[:30])
        run.add_system_context(f"find_tools searches {len(tools)} more tools, for: {groups}.")


def narrow(run: Run, request: Request) -> Request:
    if not (hidden := run.data.get(find_tools)):
        return request
    # Found tools go last and in the order found, which keeps most of the prompt's prefix.
    found = dict.fromkeys(name for event in run.state.all(ToolsFound) for name in event.names)
    shown = [spec for spec in request.tools if spec.name not in hidden]
    return request.replace(tools=shown + [hidden[name] for name in found if name in hidden])


@tool(effect="read")
async def find_tools(query: str, context: Context) -> str:
    """Search for more tools by what they do. Those found can then be called."""
    assert context.run is not None
    tools: dict[str, Tool] = context.run.data[find_tools]
    texts = {name: _words(f"{name} {tool.description}") for name, tool in tools.items()}
    frequency = Counter(word for words in texts.values() for word in words)
    wanted = _words(query)

    def score(name: str) -> float:
        in_name = _words(name)
        rarity = {word: math.log(1 + len(tools) / frequency[word]) for word in wanted & texts[name]}
        return sum(weight * (2 if word in in_name else 1) for word, weight in rarity.items())

    best = [name for name in sorted(tools, key=score, reverse=True)[:MOST_FOUND] if score(name)]
    if not best:
        return "No tool matches. Try other words."
    await context.emit(ToolsFound(best))
    return "\n".join(f"{name}: {tools[name].description[:200]}" for name in best)


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced)}
