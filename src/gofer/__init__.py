"""A runtime for LLM agents whose sessions are append-only logs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gofer._agent import Agent
    from gofer._config.settings import configure
    from gofer._core.context import Context
    from gofer._core.extension import Ask, Extension, NextModel, NextTool, ToolUse
    from gofer._core.function_tool import tool
    from gofer._core.model import Model, Prompt, Request
    from gofer._core.result import Result
    from gofer._core.run import Run
    from gofer._core.store import Store
    from gofer._core.tool import Tool, ToolResult
    from gofer._core.workflow import workflow
    from gofer._project.registry import ToolRegistry
    from gofer._runner import Runner
    from gofer._session import Session
    from gofer._util.threads import run_sync
    from gofer.errors import Denied, GoferError, Retry
    from gofer.events import Event, Pending
    from gofer.extensions import Budget, Compactor, Evaluator
    from gofer.messages import Media, Message, Reply, Usage
    from gofer.providers import model

__all__ = [
    "Agent",
    "Ask",
    "Budget",
    "Compactor",
    "Context",
    "Denied",
    "Evaluator",
    "Event",
    "Extension",
    "GoferError",
    "Media",
    "Message",
    "Model",
    "NextModel",
    "NextTool",
    "Pending",
    "Prompt",
    "Reply",
    "Request",
    "Result",
    "Retry",
    "Run",
    "Runner",
    "Session",
    "Store",
    "Tool",
    "ToolRegistry",
    "ToolResult",
    "ToolUse",
    "Usage",
    "configure",
    "model",
    "run_sync",
    "tool",
    "workflow",
]

# Each name is imported on first use, so that the command starts quickly.
_HOMES = {
    "_agent": "Agent",
    "_core.context": "Context",
    "_core.extension": "Extension Ask ToolUse NextModel NextTool",
    "_core.workflow": "workflow",
    "_core.function_tool": "tool",
    "_core.model": "Model Request Prompt",
    "_core.run": "Run",
    "_core.store": "Store",
    "_core.tool": "Tool ToolResult",
    "_project.registry": "ToolRegistry",
    "_core.result": "Result",
    "_runner": "Runner",
    "_session": "Session",
    "_config.settings": "configure",
    "_util.threads": "run_sync",
    "errors": "GoferError Denied Retry",
    "events": "Event Pending",
    "extensions": "Budget Compactor Evaluator",
    "messages": "Message Media Reply Usage",
    "providers": "model",
}
_PACKAGES = (
    "channels credentials errors events extensions mcp memory messages providers schema server "
    "services skills stores temporal testing tools"
)

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names.split():
                globals()[name] = value = getattr(import_module(f"gofer.{module}"), name)
                return value
        if name in _PACKAGES.split():
            return import_module(f"gofer.{name}")
        raise AttributeError(f"module 'gofer' has no attribute {name!r}")

    def __dir__():
        return __all__
