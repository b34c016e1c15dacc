"""What a confined command gets of this machine: folders to read, and variables."""

import base64
import hashlib
import os
import sys
from pathlib import Path

from gofer._config.settings import home, project_folder
from gofer._sandbox.paths import is_secret, is_within
from gofer._sandbox.user_config import poetry_settings, registry_files
from gofer._secrets import looks_secret, mask_url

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
    ".local/share/pipx .local/share/uv/tools .local/share/pypoetry"
)
# Not all of a bin folder's parent, which may be the home folder or another project.
_BESIDE_BIN = "lib lib64 libexec include pyvenv.cfg conda-meta ssl pkg go.env VERSION conf"
_PASSED = "PATH LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME VIRTUAL_ENV CONDA_PREFIX JAVA_HOME "
_PASSED += "GOROOT PYENV_VERSION RUSTUP_TOOLCHAIN CI GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL "
_PASSED += "GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL"
_FOR_NETWORK = "HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_FILE"
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat"}
_UNATTENDED |= {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "PIP_NO_INPUT": "1"}


def readable(workspace: Path) -> list[str]:
    """System and toolchain folders, none inside another."""
    user = Path.home()
    found = [*_SYSTEM.split(), *_managers().values(), *(f"{user}/{p}" for p in _IN_HOME.split())]
    found += [os.path.realpath("/etc/resolv.conf"), *_project_environments(workspace)]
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


def holds_secrets(path: str, workspace: str) -> bool:
    """Whether a command sees this real path only when it is asked for by name."""
    places = map(os.path.realpath, (*hidden(workspace), *registry_files().values()))
    return is_secret(path) or any(is_within(path, place) for place in places)


def environment(workspace: Path, network: bool) -> dict[str, str]:
    names = f"{_PASSED} {_FOR_NETWORK if network else ''}".split()
    passed = {name: os.environ[name] for name in names if name in os.environ}
    folders = {"HOME": str(Path.home()), **_managers(), **_poetry_variables(workspace)}
    return folders | _UNATTENDED | passed


def user_environment() -> dict[str, str]:
    """For a command that was let out of the sandbox: all but the secrets, as in their shell."""
    plain = {k: v for k, v in os.environ.items() if not looks_secret(k) and mask_url(v) == v}
    return plain | _UNATTENDED


def _project_environments(workspace: Path) -> list[str]:
    """The virtual environments that Poetry and uv keep for this project outside of it."""
    folder = _poetry_folder(workspace)
    found = [os.environ.get(name, "") for name in ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV")]
    found = [path for path in found if os.path.isabs(path) and not is_within(path, workspace)]
    if os.path.isdir(folder):
        found.append(f"{folder}/envs.toml")
        for project in (workspace, *workspace.parents):
            # Poetry names each after a digest of its project's path.
            digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project)).digest())
            found += map(str, folder.glob(f"*-{digest[:8].decode()}-py*"))
    return [*found, *(path for venv in found for path in _toolchain(f"{venv}/bin"))]


def _poetry_folder(workspace: Path) -> Path:
    """Where Poetry keeps its environments, by the user's variables and settings."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    if sys.platform == "darwin":
        cache = "~/Library/Caches"
    settings = poetry_settings(workspace)
    cache = os.environ.get("POETRY_CACHE_DIR") or settings.cache_dir or f"{cache}/pypoetry"
    folder = os.environ.get("POETRY_VIRTUALENVS_PATH") or settings.virtualenvs.path
    return Path(os.path.expanduser(folder.replace("{cache-dir}", cache)))


def _poetry_variables(workspace: Path) -> dict[str, str]:
    """Left to itself, Poetry would look in the command's temporary home folder."""
    folder = _poetry_folder(workspace)
    return {"POETRY_VIRTUALENVS_PATH": str(folder)} if os.path.isdir(folder) else {}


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
