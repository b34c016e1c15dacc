"""Subclasses of Agent whose own members have names that gofer took later."""

import copy
from dataclasses import dataclass, field

from gofer import Agent
from gofer.testing import ScriptedModel, call


class Methods(Agent):
    def workflow(self):
        return "a method"

    @staticmethod
    def handoffs():
        return "a static method"


class Constants(Agent):
    workflow, handoffs = "refunds", ("billing",)


class Inherited(Constants): ...


class Counters:
    workflow, handoffs = "from a mixin", 3


class MixedIn(Agent, Counters): ...


class Properties(Agent):
    @property
    def workflow(self):
        return f"the flow of {self.name}"

    @property
    def handoffs(self):
        return self.counted

    @handoffs.setter
    def handoffs(self, count):
        self.counted = count + 1

    def __post_init__(self):
        super().__post_init__()
        self.handoffs = 1


class Attributes(Agent):
    def __init__(self, model=None, **options):
        self.workflow = "set before"
        super().__init__(model, **options)
        self.handoffs = ["set after"]
        self.approval_mode, self.uses_model = "by hand", "always"
        self._workflow = self._policy = self._session = "mine"


@dataclass(frozen=True, eq=False)
class Fields(Agent):
    workflow: str | None = "a default"
    handoffs: list[int] = field(default_factory=lambda: [1, 2])


@dataclass(frozen=True, eq=False)
class Derived(Agent):
    def __post_init__(self):
        super().__post_init__()
        object.__setattr__(self, "workflow", self.name.upper())
        object.__setattr__(self, "handoffs", {})


def tool_names(request):
    return f"Tools: {[tool.name for tool in request.tools]}"


def show(agent):
    members = [each() if callable(each) else each for each in (agent.workflow, agent.handoffs)]
    boss = Agent(ScriptedModel(call(agent.name, task="Go"), lambda r: r.messages[-1].text))
    answers = agent.run_sync("Hi").text, boss.replace(tools=[agent]).run_sync("Hi").text
    print(type(agent).__name__, members, answers)


model = ScriptedModel(tool_names, repeat=True)
for kind in Methods, Constants, Inherited, MixedIn, Properties, Attributes, Fields, Derived:
    agent = kind(model, name="first")
    for each in agent, agent.replace(name="second"), copy.copy(agent):
        show(each)
show(Fields(model, name="given", workflow=None, handoffs=[3]).replace(name="again"))
print(Constants.workflow, Methods.workflow.__name__)
