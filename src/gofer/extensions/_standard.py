"""The extensions that every agent has."""

from typing import Any

from gofer import Agent, Extension
from gofer.extensions._approvals import Approvals


def standard_extensions(agent: Agent[Any]) -> list[Extension]:
    return [Approvals(agent.approval)]
