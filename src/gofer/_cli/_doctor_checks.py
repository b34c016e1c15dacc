"""What `gofer doctor` looks at."""

import asyncio
import contextlib
import logging
import os
import platform
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import gofer
from gofer import Agent, GoferError, Model, Runner, providers
from gofer._cli._daemon import hosted_agents
from gofer._cli._doctor_report import Examination, Finding, Status
from gofer._cli.common import command_store
from gofer._cli.serve import Serve
from gofer._config.settings import (
    dotenv,
    home,
    pin,
    project_folder,
    project_root,
    section,
    settings,
)
from gofer._config.time_phrases import reminder_settings
from gofer._config.zones import zone
from gofer._project import trust
from gofer._project.agents import list_agents
from gofer._project.folders import agent_folders, own_folders
from gofer._project.registry import drop_ins, mcp_servers
from gofer._schedule.jobs import configured_jobs
from gofer._schedule.scheduler import Scheduler
from gofer._secrets import mask_url
from gofer._util.hints import missing_extra
from gofer._util.textfile import shown
from gofer.channels import Channel, ChannelHost, configured_channels
from gofer.credentials._config import config as credentials_config
from gofer.errors import UsageError
from gofer.memory._memory import MemorySettings
from gofer.providers._client import Client
from gofer.providers._facts import facts_of
from gofer.providers._keys import find_key, is_placeholder, names_of
from gofer.providers._live_check import OPTIONAL, check_live
from gofer.providers._vendors import VENDORS
from gofer.services import Service
from gofer.services._tools import Briefing
from gofer.skills import Skills
from gofer.skills._discovery import shared_folders

if TYPE_CHECKING:
    from gofer.mcp import Server


async def examine(trusted: bool, url: str | None, live: bool, seconds: float) -> list[Finding]:
    exam = Examination(seconds)
    logging.getLogger("gofer").addHandler(exam)
    await exam.check("version", _versions)
    await exam.check("trust", _trust, trusted)
    await exam.check("settings", _check_settings)
    await exam.check("sandbox", _sandbox, exam)
    await exam.check("tools", _tools)
    await exam.check("skills", _skills, exam)
    agents = await _agents(exam)
    await exam.check("keys", _keys)
    for service in _services(agents):
        await exam.check(f"service {service.NAME}", _service, service)
    models = await _models(exam, agents, live)
    host = await exam.check("channels", _channels)
    channels = host.channels.values() if host else ()
    await exam.check("schedules", _schedules, exam, host)
    servers = await exam.check("mcp", mcp_servers) or {}
    await asyncio.gather(
        exam.check("store", _store, url),
        exam.check("memory", _memory, live, times=4),
        *(exam.check(f"channel {c.name}", _channel, exam, c) for c in channels),
        *(exam.check(f"mcp {name}", _server, server) for name, server in servers.items()),
        *(exam.check(f"live {m.name}", _live, exam, m, times=7) for m in models if live),
    )
    return exam.findings()


def _versions() -> str:
    return f"gofer {version('gofer')}, Python {platform.python_version()}, {platform.platform()}"


def _trust(trusted: bool) -> str:
    folder = project_folder()
    pin(False)  # first, so that nothing is obeyed if this check fails
    if not (trusted or trust.is_trusted(folder)) and (found := trust.guarded(folder)):
        raise UsageError(f"This folder is not trusted: {found[0]} is ignored. {trust.FIX}")
    trust.enter(trusted)
    return f"{folder} " + ("is trusted" if project_root() else "holds no code or settings")


def _check_settings() -> str:
    section("serve", Serve)
    dotenv()
    zone(reminder_settings().timezone)
    folders = {"config.toml": home(), "gofer.toml": project_root()}
    files = [folder / name for name, folder in folders.items() if folder]
    return ", ".join(shown(file) for file in files if file.exists()) or "the defaults"


def _sandbox(exam: Examination) -> None:
    from gofer._sandbox import backend

    found = backend(settings().tools.get("bash", {}).get("sandbox", "auto"))
    exam.note("ok" if found.confines else "warn", f"{found.name}. {found.gaps}".strip(". ") + ".")


def _own_folders(kind: str) -> list[Any]:
    own = [folder for folder in agent_folders().values() if not folder.built_in]
    usable = {row.name for row in list_agents() if not row.problem}
    return [path for folder in own if folder.name in usable for path in own_folders(folder, kind)]


def _tools() -> str:
    count = len(drop_ins()) + sum(len(drop_ins([path])) for path in _own_folders("tools"))
    return f"{count} drop-in"


def _skills(exam: Examination) -> str:
    found = Skills(*_own_folders("skills"), *shared_folders()).all
    for skill in found:
        for reason in skill.unmet():
            exam.note("warn", f'"{skill.name}" is hidden from the model: it {reason}.')
    return f"{len(found)} found"


async def _agents(exam: Examination) -> list[Agent[Any]]:
    """The user's own, and the built-in ones that the settings change."""
    rows = await exam.check("agents", list_agents) or []
    names = [r.name for r in rows if not r.built_in or r.name in settings().agents]
    loaded = [await exam.check("agents", lambda n: hosted_agents()[n], name) for name in names]
    agents = [agent for agent in loaded if agent]
    if rows:
        own = ", ".join(agent.name for agent in agents) or "none of your own"
        await exam.check("agents", lambda: f"{own}; {sum(r.built_in for r in rows)} built in")
    return agents


async def _with_keys() -> dict[str, str]:
    """The providers that have a real key, and the credential that holds it."""
    found = {}
    for provider in dict.fromkeys([*VENDORS, *settings().providers]):
        key = await find_key(names_of(provider, providers._vendor(provider)))
        if key and not is_placeholder(key.value):
            found[provider] = key.name
    return found


async def _keys() -> str:
    return ", ".join(dict.fromkeys((await _with_keys()).values())) or "none is set"


def _services(agents: list[Agent[Any]]) -> list[Service]:
    found = (e.service for a in agents for e in a._extensions if isinstance(e, Briefing))
    return list({service.NAME: service for service in found}.values())


async def _service(service: Service) -> str:
    address, name = service.base_url, service.AUTH_NAME
    if name in credentials_config().per_user:
        return f"{address}, with each user's own {name}"
    await service._find_token()
    return f"{address}, with {name}"


async def _models(exam: Examination, agents: list[Agent[Any]], live: bool) -> list[Model]:
    """Those that can be asked: the default, the agents', and with `live` one of each provider."""
    found: dict[str, Model] = {}

    async def add(purpose: str, name: Any, provider: str | None) -> str | None:
        model = name if isinstance(name, Model) else gofer.model(name, provider=provider)
        await _require_key(model)
        if facts_of(*model.name.partition(":")[::2]).retired and isinstance(model, Client):
            exam.note("warn", f"Its vendor has retired {model.name}. Name a newer model.")
        if model.name == "local":
            purpose += ". It is the small embedded one: for a better one, set a provider's key"
        return f"{model.name}, {purpose}" if found.setdefault(model.name, model) is model else None

    async def add_providers() -> None:
        for provider in await _with_keys():
            tried = any(name.startswith(f"{provider}:") for name in found)
            if not tried and providers._vendor(provider).default_model:
                await add("", None, provider)

    named = [agent for agent in agents if agent.model or agent.provider]
    # A project whose agents all name a model does without a default one.
    if not agents or len(named) < len(agents) or settings().default_model:
        await exam.check("model", add, "the default", None, None)
    for agent in named:
        await exam.check("model", add, f"for {agent.name}", agent.model, agent.provider)
    if live:
        await exam.check("model", add_providers)
    return list(found.values())


async def _require_key(model: Model) -> None:
    if isinstance(model, Client):
        await model.check_access()


async def _live(exam: Examination, model: Model) -> None:
    for check, problem in await check_live(model):
        if problem:  # with the name, or two models that fail alike would be reported once
            status: Status = "warn" if check in OPTIONAL else "fail"
            exam.note(status, f"{check} on {model.name}: {problem}")
        else:
            exam.note("ok", check)


async def _store(url: str | None) -> str:
    store, key = command_store(url), os.urandom(8).hex()
    try:
        await store.swap("doctor", key, None, b"1")
        await store.swap("doctor", key, b"1", None)
    finally:
        await store.close()
    where = url or settings().store or str(home() / "sessions.db")
    return f"{mask_url(where).partition('?')[0]} can be written"


async def _memory(live: bool) -> str:
    if not (name := section("memory", MemorySettings).embedding_model):
        return "search by words"
    if name.startswith("local:") and "gguf" not in name.lower() and not find_spec("onnxruntime"):
        raise UsageError(missing_extra("local-embeddings", name))
    model = gofer.model(name)
    await _require_key(model)
    if live:
        await model.embed(["Hello"])
    return f"search by words and by {model.name}"


def _channels() -> ChannelHost:
    return ChannelHost(Runner(hosted_agents()), configured_channels())


def _schedules(exam: Examination, host: ChannelHost | None) -> str:
    jobs = configured_jobs(hosted_agents())
    if host:
        Scheduler(host.runner, host, jobs)
        fallback = reminder_settings().deliver
        for text in filter(None, {fallback, *(job.schedule.deliver for job in jobs)}):
            address = host._checked(text)
            channel = host.channels[address.channel]
            heard = set(map(str, (*channel.users, *channel.chats)))
            # On Telegram a private chat has its user's id, and a bot cannot begin one.
            if channel.name == "telegram" and not heard & {"*", address.chat}:
                exam.note("warn", f'"{text}" is not among the users or chats. Is that id right?')
    return ", ".join(f"{job.name} ({job.schedule.when})" for job in jobs) or "none"


async def _channel(exam: Examination, channel: Channel) -> str:
    await channel.open()
    try:
        found = await channel.check()
    except GoferError as error:
        problem = f"[channels.{channel.name}]: {error}"
        if "token" in problem and "_TOKEN" not in problem:
            problem += f" Check {channel.name.upper().replace('-', '_')}_BOT_TOKEN."
        raise GoferError(problem) from None
    finally:
        with contextlib.suppress(Exception):
            await channel.stop()
    if not (channel.users or channel.chats):
        exam.note("warn", f"{channel.name} hears nobody. Write to it: the log says what to add.")
    return found


async def _server(server: "Server") -> str:
    try:
        return f"{len(await server.tools())} tools"
    finally:
        await server.close()
