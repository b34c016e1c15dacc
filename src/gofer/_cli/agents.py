"""`gofer list` and `gofer new`."""

import re

import click
import msgspec

from gofer._cli.common import json_option, print_rows, trust_option
from gofer._config.settings import project_folder
from gofer._project import trust as folder_trust
from gofer._project.agents import list_agents
from gofer._util.terminal import plain
from gofer._util.textfile import shown, warn
from gofer.errors import UsageError


@click.command("list")
@json_option
@trust_option
def list_command(as_json: bool, trust: bool) -> None:
    """List the project's agents, your own and the built-in ones. None of their code runs."""
    folder_trust.enter(trust)
    rows = [msgspec.structs.asdict(row) for row in list_agents()]
    for row in () if as_json else rows:
        row["source"] = "built in" if row["built_in"] else shown(row["path"] or "settings")
        if row["problem"] and folder_trust.FIX in row["problem"]:
            row["description"] = "(not trusted)"
        elif row["problem"]:
            warn(row["problem"])
            row["description"] = "(does not load)"
    print_rows(rows, ["name", "source", "description"], as_json)


@click.command()
@click.argument("name")
@click.option("-d", "--description", default="", help="What the agent is for.")
@trust_option
def new(name: str, description: str, trust: bool) -> None:
    """Make the folder agents/NAME, with an agent that runs as it stands."""
    from gofer._project.scaffold import new_agent

    if not re.fullmatch(r"[^\W_][\w-]{0,63}", name) or name.lower() == "shared":
        raise UsageError(
            f'"{name}" cannot name an agent. Use up to 64 letters, digits, - and _, not "shared".'
        )
    folder_trust.enter(trust)
    # With nothing there to obey, all that this trusts is what the user writes from now on.
    trusted = folder_trust.is_trusted(project_folder())
    adopt = not trusted and folder_trust.is_bare(project_folder())
    folder = new_agent(name, description)
    if adopt:
        folder_trust.set_trusted(project_folder(), True)
    lines = [
        f"Made {shown(folder)}" + (", and trusted this folder." if adopt else "."),
        f"  Its prompt:          {shown(folder / 'instructions.md')}",
        f"  Its tools:           {shown(folder / 'tools')}/*.py",
        f"  Every agent's tools: {shown(folder.parent / 'shared' / 'tools')}/*.py",
        f'Try: {"" if adopt or trusted else "gofer trust && "}gofer run {name} "Hello"',
    ]
    click.echo(plain("\n".join(lines)))
