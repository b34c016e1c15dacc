"""Whether the command may run the code and obey the settings that it finds in a folder.

Trust covers one folder and not those below it, where a repository may be cloned later.
"""

import os
from pathlib import Path

from gofer._config.settings import home, pin, project_folder, project_root, trusts_all
from gofer._project.folders import AGENT_FOLDERS, Folder
from gofer._util.atomic import write_atomically
from gofer._util.textfile import entries, read_text, warn
from gofer.errors import UsageError

FIX = "Read what it holds, then run: gofer trust (or pass --trust for this once)"


def enter(trust: bool = False) -> None:
    """Every subcommand calls this first: from here on, an untrusted folder is ignored."""
    folder = project_folder()
    trusted = trust or is_trusted(folder)
    pin(trusted, trusts_all=trust)
    if not trusted and (found := guarded(folder)):
        names = ", ".join(found[:3]) + (" and more" if found[3:] else "")
        warn(f"This folder is not trusted, so gofer ignores {names}. {FIX}")


def require(agent: Folder) -> None:
    """Refuse an agent that brings code or settings from a folder that is not trusted."""
    path, root = agent.path, project_root()
    if path is None or agent.built_in or path.parent == home() / "agents":
        return
    owners = [
        path.parents[place.count("/") + 1] for place in AGENT_FOLDERS if path.parent.match(place)
    ]
    if trusts_all() or root in owners:
        return
    # Instructions alone do nothing, unless they are a link to one of the user's own files.
    linked = any(os.path.islink(file) for file in agent.files.values())
    has_scripts = "skills" in agent.files and not _is_text(Path(agent.files["skills"]))
    if linked or has_scripts or agent.files.keys() & {"agent.toml", "agent.py", "tools"}:
        if not any(is_trusted(folder) for folder in (path, *owners)):
            owner = owners[-1] if owners else path
            fix = FIX if owner == project_folder() else f"Run: gofer trust {owner}"
            raise UsageError(f'The agent "{agent.name}" is in a folder that is not trusted. {fix}')


def guarded(folder: Path) -> list[str]:
    """What trusting this folder would bring into force."""
    files = entries(folder)
    found = [files.get(name, "") for name in ("gofer.toml", ".env", ".mcp.json")]
    tools = [folder / ".gofer" / "tools"] if folder / ".gofer" != home() else []
    for place in AGENT_FOLDERS:
        for agent in entries(folder / place).values():
            files = entries(agent)
            found += [files.get("agent.toml", ""), files.get("agent.py", "")]
            tools += [Path(files["tools"])] if "tools" in files else []
    found += [
        path for tool in tools for name, path in entries(tool).items() if name.endswith(".py")
    ]
    return [os.path.relpath(path, folder) for path in found if os.path.isfile(path)]


def is_bare(folder: Path) -> bool:
    """Whether trusting this folder would let nothing run, not even a skill's script."""
    agents = [agent for place in AGENT_FOLDERS for agent in entries(folder / place).values()]
    own = [entries(agent) for agent in agents]
    inside = [folder / parent / "skills" for parent in (".gofer", ".agents", ".claude")]
    inside += [Path(files["skills"]) for files in own if "skills" in files]
    linked = any(os.path.islink(file) for files in own for file in files.values())
    texts = (_is_text(path) for path in inside if path.parent != home())
    return not guarded(folder) and not linked and all(texts)


def _is_text(folder: Path) -> bool:
    return all(
        not file.is_symlink() and (file.is_dir() or file.suffix.lower() == ".md")
        for file in folder.rglob("*")
    )


def trusted_folders() -> list[str]:
    path = home() / "trusted"
    return [line for line in read_text(path).split("\n") if line] if os.path.exists(path) else []


def is_trusted(folder: Path) -> bool:
    return _line(folder) in trusted_folders()


def set_trusted(folder: Path, trusted: bool) -> None:
    line, path = _line(folder), home() / "trusted"
    lines = [other for other in trusted_folders() if other != line] + [line] * trusted
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, "".join(f"{line}\n" for line in lines).encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check GOFER_HOME.") from None


def _line(folder: Path) -> str:
    """A folder's real path on one line, whatever characters its name holds."""
    path = os.path.realpath(folder)
    return path if path.isprintable() else ascii(path)
