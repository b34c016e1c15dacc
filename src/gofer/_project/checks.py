"""The tools with which built-in agents check skills and agents. They run none of their code."""

import ast
from pathlib import Path

from gofer import Agent, Context, Denied, GoferError, tool
from gofer._project.definition import file_layer
from gofer._project.folders import folder_at, own_folders
from gofer._project.modules import explain
from gofer._project.registry import python_files
from gofer._util.textfile import read_bytes, read_prose
from gofer.skills._validation import review


@tool(effect="read")
def validate_skill(path: str, context: Context) -> str:
    """Check a skill's folder or file, or every skill in a folder."""
    return "\n".join(map(str, review(_inside(path, context))))


@tool(effect="read")
def check_agent(path: str, context: Context) -> str:
    """Check an agent folder's encodings, settings and Python syntax. Tool names are not checked."""
    if (folder := folder_at(_inside(path, context))) is None:
        raise GoferError(f"{path} has no instructions.md, agent.toml or agent.py.")
    names = ("instructions.md", "agent.toml", "agent.py")
    files = [Path(folder.files[name]) for name in names if name in folder.files]
    files += [file for tools in own_folders(folder, "tools") for file in python_files(tools)]
    lines = []
    for file in files:
        try:
            _check(_inside(str(file), context))
            lines.append(f"{file.name}: ok")
        except (GoferError, SyntaxError, ValueError) as error:
            lines.append(explain(error, file))
    return "\n".join(lines)


def _check(file: Path) -> None:
    if file.suffix.lower() == ".py":
        ast.parse(read_bytes(file), str(file))
    elif file.suffix.lower() == ".toml":
        values = file_layer(str(file))[1]
        Agent(**{key: values[key] for key in values.keys() & {"approval", "budget", "compactor"}})
    else:
        read_prose(file)


def _inside(path: str, context: Context) -> Path:
    real = (context.workspace / path).resolve()
    if not real.is_relative_to(context.workspace):
        raise Denied(f"{path} lies outside the workspace.")
    return real
