"""The tools with which a model reads a skill and runs its scripts."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from gofer import Context, Denied, GoferError, Media, Tool, ToolResult, ToolUse
from gofer._util.hints import did_you_mean
from gofer._util.textfile import entries, read_bytes, read_text, to_text
from gofer._util.threads import in_thread
from gofer.errors import InvalidValue
from gofer.events import Effect
from gofer.extensions._confined import ConfinedTool
from gofer.schema import Shape, array, integer, object, optional, string
from gofer.skills._discovery import is_trusted
from gofer.skills._skill import Skill, required_value

PAGE = 24_000  # characters; below the size at which a result is cut
MAX_FILE_BYTES = 5_000_000
_MAX_LISTED = 100
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_INTERPRETERS = {".py": "python3", ".sh": "bash", ".rb": "ruby", ".pl": "perl"}
_INTERPRETERS |= dict.fromkeys((".js", ".mjs", ".cjs", ".ts"), "node")


class Load(Tool):
    name = "skill"
    description = "Load a skill's instructions, or one of its other files."
    input_schema = object(
        {
            "name": string(),
            "file": optional(string("A path within the skill.")),
            "offset": optional(integer(minimum=0)),
            "input": optional({"type": "object", "description": "If the skill asks for it."}),
        }
    )
    effect = "read"

    def execute(self, input: dict[str, Any], context: Context) -> str | Media:
        skill, offset = _skill(input["name"], context), int(input.get("offset", 0))
        if input.get("file", "").lower() in ("", "skill.md"):
            preface = "" if offset else _preface(skill, input.get("input", {}), context)
            return preface + _page(skill.body, offset)
        path = _file(skill, input["file"])
        if path.suffix.lower() in _MEDIA:
            read_bytes(path, MAX_FILE_BYTES)
            return Media.from_file(path)
        return _page(read_text(path, MAX_FILE_BYTES), offset)


class RunScript(ConfinedTool):
    name = "skill_script"
    description = "Run one of a skill's scripts in the workspace."
    input_schema = object(
        {
            "name": string("The skill."),
            "script": string("A path within the skill."),
            "args": optional(array(string())),
        }
    )

    def effect_of(self, input: dict[str, Any], context: Context) -> Effect:
        return "read" if context.read_only else "once"  # the sandbox sees to it

    def is_confined(self, input: dict[str, Any], context: Context) -> bool:
        """A script that is given secrets goes beyond the sandbox."""
        from gofer.tools._bash import Bash

        skill = _offered(context).get(input["name"].lower())
        if skill is None or skill.requires.get("env"):
            return False
        return Bash().is_confined(input, _as_bash(context))

    def must_ask(self, input: dict[str, Any], context: Context) -> str | None:
        from gofer.tools._bash import Bash

        return Bash().must_ask(input, _as_bash(context))

    def preview(self, input: dict[str, Any], context: Context) -> str:
        from gofer.tools._bash import check_confined

        check_confined(_as_bash(context))
        skill = _offered(context).get(input["name"].lower())
        names = skill.requires.get("env", ()) if skill else ()
        command = shlex.join([f"{input['name']}/{input['script']}", *input.get("args", ())])
        return f"{command}\nIt is given: {', '.join(names)}" if names else command

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        from gofer.tools._bash import confined

        skill = _skill(input["name"], context)
        command, variables, folder = await in_thread(_prepare, skill, input["script"])
        command += input.get("args", ())
        has_secrets = bool(skill.requires.get("env"))
        return await confined(command, _as_bash(context), variables, [folder], has_secrets)


LOAD, RUN_SCRIPT = Load(), RunScript()


def _as_bash(context: Context) -> Context:
    """Scripts run under the shell's settings."""
    shell = Context(tool="bash")
    shell.run, shell.call_id, shell.approved = context.run, context.call_id, context.approved
    return shell


def as_command(use: ToolUse) -> ToolUse:
    """A script's call as the call of `bash` that it amounts to."""
    from gofer.tools._bash import Bash

    script = use.input["script"]
    program = _INTERPRETERS.get(os.path.splitext(script)[1].lower())
    words = [*filter(None, [program]), script, *use.input.get("args", ())]
    input = {"command": shlex.join(words)}
    return ToolUse(use.id, Bash(), input, input, _as_bash(use.context))


def _offered(context: Context) -> dict[str, Skill]:
    return context.run.data.get(LOAD, {}) if context.run else {}


def _skill(name: str, context: Context) -> Skill:
    skills, name = _offered(context), name.strip().lower()
    # Skills that came in a plugin refer to each other as "plugin:name".
    if skill := skills.get(name) or skills.get(name.rpartition(":")[2]):
        return skill
    raise GoferError(f'There is no skill "{name}". {did_you_mean(name, skills)}')


def _preface(skill: Skill, given: dict[str, Any], context: Context) -> str:
    lines = []
    if skill.input_schema is not None:
        try:
            checked = Shape(skill.input_schema).parse(given)
        except InvalidValue as error:
            schema = json.dumps(skill.input_schema)
            raise GoferError(f"This skill takes `input` of the schema {schema}. {error}") from None
        lines.append(f"Input: {json.dumps(checked, ensure_ascii=False)}")
    if skill.tools:
        own = {name.lower().replace("_", "") for name in context.run.tools} if context.run else ()
        lacking = [
            t for t in skill.tools if t.partition("(")[0].lower().replace("_", "") not in own
        ]
        lines.append(f"It uses the tools: {', '.join(skill.tools)}.")
        lines += [f"You do not have: {', '.join(lacking)}."] if lacking else []
    if files := other_files(skill):
        runs = ", and run scripts with `skill_script`" if may_have_scripts(skill) else ""
        lines.append(f"Its files (read one with `file`{runs}): {', '.join(files)}")
    return "\n".join([*lines, "", ""]) if lines else ""


def as_message(skill: Skill, arguments: str) -> str:
    """A skill that the user has called by name, with `$ARGUMENTS` and `$1` to `$9` filled in."""
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()

    def value(found: re.Match[str]) -> str:
        if found[1] == "ARGUMENTS":
            return arguments
        return words[int(found[1]) - 1] if int(found[1]) <= len(words) else found[0]

    body = re.sub(r"\$(ARGUMENTS\b|[1-9](?![\d,]|\.\d))", value, skill.body)
    if files := other_files(skill):
        body += f"\n\nIts files (read one with the `skill` tool): {', '.join(files)}"
    command = f"/{skill.name} {arguments}".strip()
    return f'{command}\n\nFollow this skill:\n<skill name="{skill.name}">\n{body}\n</skill>'


def _page(text: str, offset: int) -> str:
    end = offset + PAGE
    return text[offset:end] + (f"\n[Go on with offset={end}]" if len(text) > end else "")


def other_files(skill: Skill) -> list[str]:
    """Paths within the skill, the shallow ones first."""
    found: list[str] = []
    folders = [skill.folder] if skill.folder else []
    for folder in folders:
        for path in sorted(folder.iterdir()):
            if path.name[0] == "." or path.name in ("__pycache__", "node_modules"):
                continue
            if len(found) == _MAX_LISTED:
                return [*found, "and more"]
            if path.is_dir():
                folders += [] if path.is_symlink() else [path]
            elif path != skill.path:
                found.append(path.relative_to(folders[0]).as_posix())
    return found


def may_have_scripts(skill: Skill) -> bool:
    folder = skill.folder
    if folder is None or all(name.endswith((".md", ".txt")) for name in entries(folder)):
        return False
    return is_trusted(folder)


def _file(skill: Skill, name: str) -> Path:
    if skill.folder is None:
        raise GoferError(f'The skill "{skill.name}" has no other files.')
    from gofer._sandbox.paths import is_secret

    folder = skill.folder.resolve()
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder) or any(p[0] == "." for p in path.relative_to(folder).parts):
        raise Denied(f"{name} is hidden or lies outside the skill's folder.")
    if is_secret(path.as_posix()):
        raise Denied(f"{name} may hold secrets, so tools do not open it.")
    if not path.is_file():
        raise GoferError(f"The skill has no file {name}. {did_you_mean(name, other_files(skill))}")
    return path


def _prepare(skill: Skill, script: str) -> tuple[list[str], dict[str, str], str]:
    """A script's command and variables, and the folder that it must be able to read."""
    path = _file(skill, script)
    assert skill.folder is not None
    if not is_trusted(skill.folder):
        raise Denied("this skill is in a folder that is not trusted. The user can run: gofer trust")
    variables = {name: required_value(name) or "" for name in skill.requires.get("env", ())}
    folder = str(skill.folder.resolve())
    if path.suffix == ".py":  # for `from scripts.helpers import ...`
        variables |= {"PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": "1"}
    return [*_interpreter(path), str(path)], variables, folder


def _interpreter(path: Path) -> list[str]:
    """Archives and Windows lose the executable bit, so the first line is read here."""
    if path.suffix.lower() == ".md":  # an agent may write these with no approval
        raise GoferError(f"{path.name} is no script. Read it with the skill tool.")
    with path.open("rb") as file:
        first = to_text(file.readline(256), "replace")
    if first.startswith("#!"):
        return first[2:].split()
    if program := _INTERPRETERS.get(path.suffix.lower()):
        return [sys.executable if program == "python3" and not shutil.which(program) else program]
    if os.access(path, os.X_OK):
        return []
    raise GoferError(f"{path.name} is no script: it has no #! line and no known extension.")
