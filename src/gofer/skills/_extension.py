"""Puts skills' names in the prompt, and gives the model the tools to use them."""

import os
from functools import cached_property
from pathlib import Path

from gofer import Extension, Run, ToolUse
from gofer._util.hints import did_you_mean
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.events import UserMessage
from gofer.extensions._approvals import Approvals
from gofer.skills._discovery import discover, shared_folders
from gofer.skills._skill import Skill
from gofer.skills._tools import LOAD, RUN_SCRIPT, as_command, may_have_scripts

MAX_DESCRIPTION = 1024
_HEADING = (
    "Skills are methods for particular tasks. When one fits the task, load it with the `skill` "
    "tool before you begin, and follow it."
)


class Skills(Extension):
    """Takes `Skill` objects, paths of skills or of folders of them, and names of shared skills.

    The files are read once, at the first run.
    """

    def __init__(self, *skills: "str | Path | Skill | Skills") -> None:
        self._sources: list[Path | Skill] = []
        shared = None
        for entry in skills:
            if isinstance(entry, Skills):
                self._sources += entry._sources
            elif isinstance(entry, Skill):
                self._sources.append(entry)
            elif not isinstance(entry, str | Path):
                raise UsageError(f"{entry!r} is no skill. Give a path, a name or a Skill.")
            else:
                if isinstance(entry, str) and shared is None:
                    shared = discover(shared_folders()) if "/" not in entry else None
                self._sources.append(_source(entry, shared or {}))

    @cached_property
    def all(self) -> list[Skill]:
        """Every skill that loads, those with unmet needs included."""
        return list(discover(self._sources).values())

    @cached_property
    def _offer(self) -> "_Offer":
        return _Offer(self.all)

    @cached_property
    def _small_offer(self) -> "_Offer":
        """A small model has room only for the skills that its agent names."""
        shared = shared_folders()
        return _Offer(list(discover(s for s in self._sources if s not in shared).values()))

    async def start(self, run: Run) -> None:
        name = "_small_offer" if run.model.small else "_offer"
        offer: _Offer = vars(self).get(name) or await in_thread(getattr, self, name)
        skills = offer.skills | offer.called_by_user(run)
        if skills:
            run.data[LOAD] = skills | run.data.get(LOAD, {})
            if offer.skills:
                run.add_system_context(offer.prompt)
            run.add_tools(LOAD, *[RUN_SCRIPT] * offer.has_scripts)

    async def check_tool(self, run: Run, use: ToolUse) -> None:
        """A script must not do what a deny rule forbids the shell."""
        for policy in run.extensions if use.tool is RUN_SCRIPT else ():
            if isinstance(policy, Approvals):
                await policy.check_tool(run, as_command(use))


def slash_commands(skills: Skills) -> dict[str, Skill]:
    """The skills that a user can call by name, those that a model may not pick included."""
    return {f"/{s.name.lower().replace(' ', '-')}": s for s in skills.all if not s._missing()}


class _Offer:
    def __init__(self, skills: list[Skill]) -> None:
        self.skills = {skill.name.lower(): skill for skill in skills if not skill.unmet()}
        lines = (f"- {s.name}: {s.description[:MAX_DESCRIPTION]}" for s in self.skills.values())
        self.prompt = "\n".join([_HEADING, *lines])
        self._manual = [s for s in skills if s.manual and not s._missing()]
        self.has_scripts = any(map(may_have_scripts, [*self.skills.values(), *self._manual]))

    def called_by_user(self, run: Run) -> dict[str, Skill]:
        """A skill that a model may not pick is open to it once the user has called it."""
        return {
            skill.name.lower(): skill
            for skill in self._manual
            if any(f'<skill name="{skill.name}">' in e.text for e in run.state.all(UserMessage))
        }


def _source(entry: str | Path, shared: dict[str, Skill]) -> Path | Skill:
    if isinstance(entry, str) and entry.lower() in shared:
        return shared[entry.lower()]
    if os.path.exists(path := os.path.abspath(os.path.expanduser(entry))):
        return Path(path)
    hint = did_you_mean(str(entry), shared) if shared else "Give the path of its folder or file."
    raise UsageError(f'There is no skill "{entry}". {hint}')
