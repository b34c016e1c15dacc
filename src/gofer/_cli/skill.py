"""`gofer skill`."""

import json
import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from gofer._cli.common import json_option, print_rows, trust_option
from gofer._config.settings import home, project_folder
from gofer._project import scaffold
from gofer._project import trust as folder_trust
from gofer._project.folders import agent_folders, own_folders
from gofer._util.hints import did_you_mean
from gofer._util.terminal import plain
from gofer._util.textfile import shown
from gofer.errors import UsageError
from gofer.skills import Skill, Skills
from gofer.skills._discovery import shared_folders
from gofer.skills._tools import may_have_scripts, other_files
from gofer.skills._validation import PORTABLE_NAME, review

_agent_option = click.option("--agent", metavar="NAME", help="Only the skills that this agent has.")


@click.group()
def skill() -> None:
    """Make, install, check, list, show or search skills."""


@skill.command()
@click.argument("name")
@click.option("-d", "--description", required=True, help="What it does and when to use it.")
@click.option("--path", type=click.Path(path_type=Path), help="The folder to make it in.")
@trust_option
def init(name: str, description: str, path: Path | None, trust: bool) -> None:
    """Make agents/shared/skills/NAME/SKILL.md."""
    folder_trust.enter(trust)
    if not PORTABLE_NAME.fullmatch(name):
        raise UsageError(f'"{name}" cannot name a skill. Use up to 64 of a-z, 0-9 and -.')
    if not description.strip():
        raise UsageError("The description is empty. Say what the skill does and when to use it.")
    click.echo(plain(f"Made {shown(scaffold.new_skill(name, description, path))}"))


@skill.command()
@click.argument("source")
@click.argument("names", nargs=-1)
@click.option("--project", is_flag=True, help="Install in this project's .agents/skills.")
@click.option("--path", type=click.Path(path_type=Path), help="The folder to install in.")
@click.option("--force", is_flag=True, help="Replace a skill of the same name.")
@trust_option
def install(
    source: str, names: tuple[str, ...], project: bool, path: Path | None, force: bool, trust: bool
) -> None:
    """Copy the skills of a git URL or a folder, or those named, into $GOFER_HOME/skills."""
    from gofer.skills import _install

    folder_trust.enter(trust)
    into = path or (project_folder() / ".agents/skills" if project else home() / "skills")
    for found in _install.install(source, into, names, force):
        click.echo(plain(f"Installed {found.name} in {shown(into / found.name)}"))
        if may_have_scripts(found) and (variables := found.requires.get("env")):
            click.echo(plain(f"  Its scripts are given: {', '.join(variables)}. Read them first."))
        for reason in found.unmet():
            click.echo(plain(f"  The model does not see it: it {reason}."))


@skill.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@json_option
@trust_option
def validate(paths: tuple[Path, ...], as_json: bool, trust: bool) -> None:
    """Check a skill, or all in a folder. Exits 1 if one does not load."""
    folder_trust.enter(trust)
    reviews = [found for path in paths for found in review(path)]
    if as_json:
        print_rows([msgspec.structs.asdict(found) for found in reviews], [], True)
    else:
        click.echo(plain("\n".join(map(str, reviews))))
    sys.exit(1 if any(found.error for found in reviews) else 0)


@skill.command("list")
@_agent_option
@json_option
@trust_option
def list_command(agent: str | None, as_json: bool, trust: bool) -> None:
    """List skills, with the reason for each that is hidden from the model."""
    _print(_skills(agent, trust), as_json)


@skill.command()
@click.argument("name")
@_agent_option
@json_option
@trust_option
def show(name: str, agent: str | None, as_json: bool, trust: bool) -> None:
    """Print a skill."""
    skills = {found.name.lower(): found for found in reversed(_skills(agent, trust))}
    if (found := skills.get(name.lower())) is None:
        raise UsageError(f'There is no skill "{name}". {did_you_mean(name, skills)}')
    row = _row(found) | {"files": other_files(found)}
    if as_json:
        click.echo(json.dumps(row | {"body": found.body}, indent=2))
        return
    for key, value in row.items():
        if value and key not in ("available", "hidden_because"):
            click.echo(plain(f"{key}: {value if isinstance(value, str) else json.dumps(value)}"))
    click.echo(plain(f"\n{found.body}"))


@skill.command()
@click.argument("words", nargs=-1, required=True)
@_agent_option
@json_option
@trust_option
def search(words: tuple[str, ...], agent: str | None, as_json: bool, trust: bool) -> None:
    """List the skills that hold all these words, the best match first."""
    terms = " ".join(words).casefold().split()

    def scores(found: Skill) -> list[int]:
        parts = {
            4: found.name.casefold(),
            2: found.description.casefold(),
            1: found.body.casefold(),
        }
        return [sum(weight for weight, text in parts.items() if term in text) for term in terms]

    matches = [found for found in _skills(agent, trust) if all(scores(found))]
    _print(sorted(matches, key=lambda found: -sum(scores(found))), as_json)


def _skills(agent: str | None, trust: bool) -> list[Skill]:
    folder_trust.enter(trust)
    if agent:
        from gofer._project.agents import load_agent

        return Skills(*load_agent(agent).skills).all
    owners = [own_folders(folder, "skills") for folder in agent_folders().values()]
    return [found for group in (shared_folders(), *owners) for found in Skills(*group).all]


def _row(found: Skill) -> dict[str, Any]:
    unmet = found.unmet()
    return {
        "name": found.name,
        "description": found.description,
        "path": found.path and shown(found.path),
        "status": f"hidden: {'; '.join(unmet)}" if unmet else "ready",
        "available": not unmet,
        "hidden_because": unmet,
        "requires": found.requires,
        "tools": found.tools,
        "input_schema": found.input_schema,
    }


def _print(skills: list[Skill], as_json: bool) -> None:
    rows = [_row(found) for found in skills]
    for row in () if as_json else rows:
        row["description"] = row["description"][:79] + "…" * (len(row["description"]) > 79)
    print_rows(rows, ["name", "status", "description"], as_json)
    if not rows and not as_json:
        click.echo("No skills found. Make one with: gofer skill init NAME -d TEXT", err=True)
