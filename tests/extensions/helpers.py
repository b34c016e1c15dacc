"""Tools and shorthands that these tests share."""

from gofer import Reply, Usage, tool
from gofer import events as ev


def echo(request):
    return request.messages[-1].text


def ends(result):
    return [(e.name, e.outcome) for e in result.events if isinstance(e, ev.ToolEnded)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def costing(*parts, input=0, output=0):
    return Reply.of(*parts, usage=Usage(input, output))


@tool(effect="read")
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


class Desk:
    """Tools that only note what they were asked to do."""

    def __init__(self):
        self.done = []
        self.tools = [self.bash, self.write, self.read, self.refund]

    @tool
    async def bash(self, command: str) -> str:
        self.done.append(command)
        return "ran"

    @tool
    async def write(self, path: str, text: str = "") -> str:
        self.done.append(path)
        return "written"

    @tool(effect="read")
    async def read(self, path: str) -> str:
        self.done.append(path)
        return "contents"

    @tool(approval=True)
    async def refund(self, order: str, cents: int = 100) -> str:
        self.done.append((order, cents))
        return "paid"
