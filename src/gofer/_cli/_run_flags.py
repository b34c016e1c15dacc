"""What the command line said of a run. It is kept in the log, so that any process can go on."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click
from msgspec import Struct, ValidationError, convert, structs, to_builtins

import gofer
from gofer import Agent, Event, Session, Store
from gofer._cli import _remembered_answers
from gofer._cli.common import prints_aside
from gofer._project.agents import DEFAULT_AGENT, load_agent
from gofer._project.folders import agent_folders
from gofer._util.textfile import json_object, read_text, warn
from gofer.errors import UsageError
from gofer.events import GrantRevoked, SessionStarted
from gofer.extensions._approvals import MODES, mode_of
from gofer.extensions._grants import AUTO, grants_in
from gofer.tools import Checkpoints

F = TypeVar("F", bound=Callable[..., Any])
_ABOVE_ZERO = click.FloatRange(0, 1e9, min_open=True)
_FLAGS = (
    click.option("--model", "-m", metavar="NAME", help="Such as sonnet, gpt-6.2-sol or local."),
    click.option("--mode", metavar="MODE", help=f"One of: {', '.join(MODES)}."),
    click.option(
        "--add-dir",
        "add_dirs",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, resolve_path=True),
        metavar="FOLDER",
        help="Let the tools work in this folder too.",
    ),
    click.option("--web-search", flag_value=True, default=None, help="Use the vendor's search."),
    click.option("--max-cost", type=_ABOVE_ZERO, metavar="USD", help="Stop at this cost."),
    click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Stop after N replies."),
    click.option("--max-seconds", type=_ABOVE_ZERO, metavar="S", help="Stop after this time."),
)


def launch_options(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def session_options(command: F) -> F:
    latest = "Go on with this folder's latest session."
    command = click.option("--continue", "-c", "latest", is_flag=True, help=latest)(command)
    named = "Begin or go on with this session."
    return click.option("--session", "-s", "id", metavar="ID", help=named)(command)


def agent_and_prompt(words: tuple[str, ...], command: str) -> tuple[str | None, str]:
    """The agent, if one is named, and the prompt."""
    match words:
        case ():
            return None, ""
        case (word,) if word.startswith(("./", "../", "/")) and os.path.isdir(word):
            return word, ""
        case (word,):
            return (word, "") if word in agent_folders() else (None, word)
        case (name, prompt):
            return name, prompt
    raise UsageError(f'Put the prompt in quotes, as in: gofer {command} [AGENT] "Read notes.txt"')


class RunFlags(Struct, frozen=True, omit_defaults=True):
    agent: str = DEFAULT_AGENT  # a name, or a folder's absolute path
    folder: str = ""
    workspace: str | None = None  # where a program ran the session, if the command did not begin it
    trust: bool = False
    model: str | None = None
    mode: str | None = None
    schema: dict[str, Any] | None = None
    max_cost: float | None = None
    max_turns: int | None = None
    max_seconds: float | None = None
    add_dirs: tuple[str, ...] = ()
    web_search: bool = False

    def under(self, **flags: Any) -> "RunFlags":
        """With the flags that were given in place of what was kept. Added folders add up."""
        flags["add_dirs"] = tuple(dict.fromkeys((*self.add_dirs, *flags.get("add_dirs", ()))))
        return structs.replace(self, **{k: v for k, v in flags.items() if v is not None})

    def load(self) -> Agent[Any]:
        given = {"model": self.model, "mode": self.mode, "workspace": self.workspace or None}
        grants = _remembered_answers.grants()
        usual = "auto" if AUTO in grants else "ask_before_changes"
        with prints_aside():
            agent = load_agent(self.agent, defaults={"approval": usual}, **given)
        changes: dict[str, Any] = {
            "max_turns": self.max_turns or agent.max_turns,
            "output": agent.output if self.schema is None else self.schema,
            "budget": self._capped(agent.budget),
        }
        if rules := [grant for grant in grants if grant != AUTO]:
            changes["approval"] = _allowing(agent.approval, rules)
        if self.web_search:
            changes["options"] = {**agent.options, "web_search": True}
        if self.add_dirs:
            folders = [*_listed(agent.config.get("add_dirs", ())), *self.add_dirs]
            changes["config"] = {**agent.config, "add_dirs": folders}
        if self.mode and mode_of(agent.approval) != mode_of(self.mode):
            warn(f"{agent.name} is defined as read-only, so --mode does not apply.")
        if not any(isinstance(extension, Checkpoints) for extension in agent.extensions):
            changes["extensions"] = [*agent.extensions, Checkpoints()]
        return agent.replace(**changes)

    def _capped(self, budget: Any) -> Any:
        given = {"usd": self.max_cost, "seconds": self.max_seconds}
        if not (caps := {name: cap for name, cap in given.items() if cap is not None}):
            return budget
        if budget is None or isinstance(budget, Mapping):
            return gofer.Budget(**{**(budget or {}), **caps})
        return dataclasses.replace(budget, **caps)


def model_name(agent: Agent[Any]) -> str:
    """The model that the agent will use. Raises if there is none, or its name is wrong."""
    return agent._require_model().name


def _allowing(approval: Any, rules: list[str]) -> dict[str, Any]:
    table = dict(approval) if isinstance(approval, Mapping) else {"mode": approval}
    return {**table, "allow": [*_listed(table.get("allow", ())), *rules]}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value]


class Relaunched(Event):
    """The command went on with a session under other flags than those in its `meta`."""

    command: dict[str, Any]


def launch_of(events: Sequence[Event]) -> RunFlags | None:
    """The latest flags of a session; None if the command has never run it."""
    for event in reversed(events):
        if isinstance(event, Relaunched):
            return _read(event.command)
        if isinstance(event, SessionStarted):
            return _read(event.meta.get("command"))
    return None


def _read(data: Any) -> RunFlags | None:
    try:
        return convert(data, RunFlags)
    except ValidationError:  # a program may use the same key for something else
        return None


def open_session(launch: RunFlags, agent: Agent[Any], store: Store, id: str | None) -> Session[Any]:
    return Session(agent, id, store, meta={"command": to_builtins(launch)})


async def record(session: Session[Any], launch: RunFlags) -> None:
    """Before a run: log its flags, unless they are the session's latest already."""
    if (events := await session.events()) and (last := launch_of(events)) != launch:
        await session.emit(Relaunched(to_builtins(launch)))
        if last and launch.mode and launch.mode != last.mode:
            await revoke(session, AUTO)


async def revoke(session: Session[Any], start: str = "") -> None:
    """Take back the session's grants that begin like this."""
    for grant in grants_in(await session.events()):
        if grant.rule.startswith(start):
            await session.emit(GrantRevoked(grant.rule))


async def begin(
    store: Store, id: str | None, latest: bool, agent: str | None, **flags: Any
) -> tuple[RunFlags, Session[Any]]:
    """The session for a new message: a new one, the one named, or this folder's latest."""
    if latest and id is not None:
        raise UsageError("Give --session or --continue, not both.")
    if latest and not (id := await last_session(store, agent)):
        raise UsageError("No session was run in this folder yet. Leave out --continue.")
    if agent and (agent == "." or "/" in agent or os.sep in agent):
        agent = os.path.abspath(os.path.expanduser(agent))
    launch = RunFlags()
    if id is not None and (events := await Session(None, id, store).events()):
        launch = launch_of(events) or RunFlags(getattr(events[0], "agent", "") or DEFAULT_AGENT)
        # A new task must ask again for what would loosen the defaults.
        mode = launch.mode if launch.mode and mode_of(launch.mode) != "full_access" else None
        launch = structs.replace(launch, schema=None, mode=mode)
    launch = launch.under(agent=agent, folder=os.getcwd(), **flags)
    session = open_session(launch, launch.load(), store, id)
    if id is not None and flags["mode"]:  # the flag beats a mode that an answer had granted
        await revoke(session, "mode=")
    return launch, session


async def last_session(store: Store, agent: str | None = None) -> str | None:
    """The session that the command last worked on in this folder, among the 200 latest."""
    name = os.path.basename(os.path.abspath(agent)) if agent else None
    for info in await store.sessions(agent=name, limit=200):
        launch = launch_of(await store.read(info.id))
        if launch and launch.folder == os.getcwd():
            return info.id
    return None


def read_schema(value: str) -> dict[str, Any]:
    """`--schema` takes a file, or the JSON itself."""
    from gofer.schema import Shape

    inline = value.lstrip().startswith("{")
    text, where = (value, "--schema") if inline else (read_text(value), value)
    schema = json_object(text, where, '{"type": "object"}')
    Shape(schema).check()
    return schema
