"""What a confined command gets of this machine: folders to read, and variables."""

import os
import subprocess
import sys
from pathlib import Path

from gofer._config.settings import home, project_folder
from gofer._sandbox.paths import is_within, program

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix /snap /sys /home/linuxbrew"
_SYSTEM_SECRETS = "shadow shadow- gshadow gshadow- ssl/private sudoers sudoers.d krb5.keytab"
# Version managers reach past the folder that they put on PATH.
_MANAGERS = {
    "PYENV_ROOT": ".pyenv",
    "NVM_DIR": ".nvm",
    "RUSTUP_HOME": ".rustup",
    "RBENV_ROOT": ".rbenv",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "SDKMAN_DIR": ".sdkman",
    "MISE_DATA_DIR": ".local/share/mise",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
}
_IN_HOME = (
    ".cargo/registry .cargo/git go/pkg/mod .m2/repository .tool-versions .local/pipx "
    ".local/share/pipx .local/share/uv/tools"
)
# Not all of a bin folder's parent, which may be the home folder or another project.
_BESIDE_BIN = "lib lib64 libexec include pyvenv.cfg conda-meta ssl pkg go.env VERSION conf"
_PASSED = "PATH LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME VIRTUAL_ENV CONDA_PREFIX JAVA_HOME "
_PASSED += "GOROOT PYENV_VERSION RUSTUP_TOOLCHAIN CI"
_FOR_NETWORK = "HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_FILE"
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true"}


def readable(workspace: Path) -> list[str]:
    """System and toolchain folders, none inside another."""
    user = Path.home()
    found = [*_SYSTEM.split(), *_managers().values(), *(f"{user}/{p}" for p in _IN_HOME.split())]
    found.append(os.path.realpath("/etc/resolv.conf"))
    for entry in (*os.get_exec_path(), f"{sys.base_prefix}/bin"):
        # The agent could point a folder of the workspace anywhere.
        if os.path.isabs(entry) and not is_within(entry := os.path.normpath(entry), workspace):
            found += _toolchain(entry)
    found += [os.path.realpath(path) for path in found if not is_within(path, workspace)]
    kept: list[str] = []
    for path in sorted(set(found)):
        covered = any(is_within(path, other) for other in (*kept, str(workspace)))
        if not covered and not is_within(user, path) and os.path.exists(path):
            kept.append(path)
    return kept


def hidden(workspace: str) -> list[str]:
    keys = Path("/etc/ssh").glob("*_key") if os.access("/etc/ssh", os.R_OK) else ()
    # The project may lie around the workspace and in a system folder, such as /usr/src/app.
    dotenv = project_folder() / ".env"
    own = [dotenv] if os.path.isfile(dotenv) and not is_within(dotenv, workspace) else []
    system = (f"/etc/{name}" for name in _SYSTEM_SECRETS.split())
    return [*map(str, (home(), *own, *keys)), *system]


def environment(network: bool) -> dict[str, str]:
    names = f"{_PASSED} {_FOR_NETWORK if network else ''}".split()
    passed = {name: os.environ[name] for name in names if name in os.environ}
    return {"HOME": str(Path.home()), **_UNATTENDED, **_managers(), **passed}


def git_identity(workspace: Path) -> dict[str, str]:
    """Who commits. The user's own git settings stay outside, as they may hold tokens."""
    if not (git := program("git", workspace)):
        return {}
    command = [git, "config", "--get-regexp", r"^user\.(name|email)$"]
    env = {k: v for k, v in os.environ.items() if k in ("HOME", "XDG_CONFIG_HOME")}
    try:
        found = subprocess.run(command, cwd=workspace, env=env, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    pairs = [line.partition(" ") for line in os.fsdecode(found.stdout).splitlines()]
    return {
        f"GIT_{role}_{key.removeprefix('user.').upper()}": value
        for key, _, value in pairs
        for role in ("AUTHOR", "COMMITTER")
    }


def _managers() -> dict[str, str]:
    paths = {k: os.environ.get(k) or str(Path.home() / v) for k, v in _MANAGERS.items()}
    return {name: path for name, path in paths.items() if os.path.isdir(path)}


def _toolchain(folder: str) -> list[str]:
    prefix, name = os.path.split(folder)
    if name != "bin":
        return [folder]
    found = [folder, *(f"{prefix}/{name}" for name in _BESIDE_BIN.split())]
    if not prefix.endswith("/.local") and prefix != str(Path.home()):
        found.append(f"{prefix}/share")
    python = os.path.dirname(os.path.realpath(f"{folder}/python"))
    if os.path.exists(f"{prefix}/pyvenv.cfg") and python != os.path.realpath(folder):
        found += _toolchain(python)
    return found
